"""What the causal and the instrumental forest share: their parameters, and how they fit."""

from typing import Any

from gpuforest.backends.runtime import Runtime
from gpuforest.data.containers import on_host, open_table
from gpuforest.data.dataset import Dataset
from gpuforest.data.vectors import read_weights
from gpuforest.estimators.local_forest import BaseLocalForest
from gpuforest.estimators.summaries import SummariesMixin
from gpuforest.training.blending import train_forests
from gpuforest.training.fitted import FittedModel
from gpuforest.training.study import Study

# Effects are harder to split on than means, so three quarters of a tree's rows choose its splits.
# Against a half, that lowers the error and lifts the coverage of 95% intervals by about a tenth.
_HONESTY_FRACTION = 0.75
_SCORING_TREES = 500  # of the forest whose centring `score` uses, whichever model it scores


class BaseEffectForest(BaseLocalForest, SummariesMixin):
    def __init__(
        self,
        n_estimators: int | str = "auto",
        *,
        max_features: float | str | None = 1.0,
        max_depth: int | None = None,
        max_samples: float = 0.5,
        min_samples_leaf: float | str = "auto",
        ridge: float | str = "auto",
        penalty: str = "adaptive",
        linear_features: Any = "auto",
        split_features: Any = "all",
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        categorical_features: Any = "from_dtype",
        max_memory: float | None = None,
        verbose: bool | int | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def _train(
        self,
        runtime: Runtime,
        table: Any,
        seed: int,
        y: Any,
        sample_weight: Any,
        groups: Any,
        **given: Any,
    ) -> FittedModel:
        data = self._dataset(runtime, table, sample_weight, groups)
        study = Study.read(runtime, data, self._most_trees, seed, y, given)
        data, divisors = study.centring.data, study.divisors()
        settings = self._settings(seed, (study.leaf_size(),), _HONESTY_FRACTION)
        n_stages = 1 if self._bare else None
        forests = train_forests(runtime, data, study.equation(), settings, n_stages=n_stages)
        self._publish(runtime, forests[0])

        effects = study.filled(runtime.backend.to_host(sum(each.fits(runtime) for each in forests)))
        shape = [effects.shape[1]] if effects.shape[1] > 1 else []
        self.effects_ = effects.reshape(-1, *shape)
        self.scores_ = study.scores(effects, divisors).reshape(-1, *shape)
        self.outcome_, self.outcome_mean_ = study.outcome, study.outcome_mean
        self.treatment_, self.arms_ = study.treatment
        expected = study.propensity
        self.propensity_ = study.treatment.chances(expected) if shape else expected[:, 0]
        if study.instrument and study.instrument_mean is not None:
            self.instrument_ = study.instrument.values
            self.instrument_mean_ = study.instrument_mean[:, 0]
        return FittedModel(data.bin_mapper, forests, shape)

    def _dataset(self, runtime: Runtime, table: Any, sample_weight: Any, groups: Any) -> Dataset:
        weights = read_weights(runtime.backend, sample_weight, table.shape[0])
        return Dataset.read(runtime, table, self.categorical_features, weights, groups)

    def _score(self, X: Any, y: Any, sample_weight: Any, groups: Any, **given: Any) -> float:
        effects, runtime = on_host(self.predict(X)), self._runtime()
        with runtime.backend.activate():
            table = open_table(X, runtime.backend, self._model.bin_mapper.schema)
            data = self._dataset(runtime, table, sample_weight, groups)
            study = Study.read(runtime, data, _SCORING_TREES, 0, y, given)
        if study.treatment.arms != self.arms_:
            raise ValueError(f"The treatment has the arms {study.treatment.arms}, unlike in fit.")
        return -study.loss(effects.reshape(len(effects), -1))
