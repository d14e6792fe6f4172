"""What the causal and the instrumental forest share: how they centre a study, and fit it."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.runtime import Runtime
from gpuforest.data.copies import cluster_copies
from gpuforest.data.dataset import Dataset
from gpuforest.data.table import on_host, open_table
from gpuforest.data.treatments import Treatment
from gpuforest.data.vectors import read_numbers, read_weights
from gpuforest.estimators.local_forest import BaseLocalForest
from gpuforest.estimators.standard_errors import StandardErrorsMixin
from gpuforest.estimators.summaries import SummariesMixin
from gpuforest.inference import overlap
from gpuforest.inference.scores import arm_scores, dose_scores
from gpuforest.local.equation import Equation
from gpuforest.training.blending import train_forests
from gpuforest.training.centring import Centring
from gpuforest.training.fitted import FittedModel

# Effects are harder to split on than means, so three quarters of a tree's rows choose its splits.
# Against a half, that lowers the error and lifts the coverage of 95% intervals by about a tenth.
_HONESTY_FRACTION = 0.75
_USUAL_LEAF, _WEAKEST_CORRELATION = 5, 0.25
_RARITY = 0.75  # the power of a rare arm's variance by which leaves shrink; set for 90% coverage
_SCORING_TREES = 500  # of the forest whose centring `score` uses, whichever model it scores


class _Study(NamedTuple):
    """A table's outcome, treatment and any instrument, with their expectations given x."""

    centring: Centring
    outcome: np.ndarray
    outcome_mean: np.ndarray
    treatment: Treatment
    propensity: np.ndarray  # (n, k)
    instrument: Treatment | None
    instrument_mean: np.ndarray | None  # (n, 1)

    def centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """y (n,), and t and z (n, k). Without an instrument, z is t."""
        t = self.treatment.columns - self.propensity
        z = self.instrument.columns - self.instrument_mean if self.instrument else t
        return self.outcome - self.outcome_mean, t, z


class BaseEffectForest(BaseLocalForest, StandardErrorsMixin, SummariesMixin):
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
        backend = runtime.backend
        study = self._read(
            runtime, table, self._most_trees, seed, y, sample_weight, groups, **given
        )
        data, kept, (y, t, z) = study.centring.data, study.centring.kept, study.centred()
        divisors = _divisors(study)
        columns = [data.mask(runtime, backend.asarray(each)) for each in (y[:, None], t, z)]
        equation = Equation(columns[0], columns[1], columns[2] if study.instrument else None)
        settings = self._settings(seed, (_leaf_size(study),), _HONESTY_FRACTION)
        forests = train_forests(
            runtime, data, equation, settings, n_stages=1 if self._bare else None
        )
        self._publish(runtime, forests[0])

        effects = backend.to_host(sum(forest.fits(runtime) for forest in forests))
        # Scores are valid with any effect that has not seen the row, so gaps take the overall one.
        overall = np.linalg.lstsq(z[kept].T @ t[kept], z[kept].T @ y[kept])[0]
        effects = np.where(np.isnan(effects), overall, effects)
        scores = np.full(effects.shape, np.nan)
        scores[kept] = _scores(study, effects, divisors)

        shape = [t.shape[1]] if t.shape[1] > 1 else []
        self.effects_, self.scores_ = (each.reshape(-1, *shape) for each in (effects, scores))
        self.outcome_, self.outcome_mean_ = study.outcome, study.outcome_mean
        self.treatment_, self.arms_ = study.treatment
        self.propensity_ = (
            study.treatment.chances(study.propensity) if shape else study.propensity[:, 0]
        )
        if study.instrument and study.instrument_mean is not None:
            self.instrument_, self.instrument_mean_ = (
                study.instrument.values,
                study.instrument_mean[:, 0],
            )
        return FittedModel(data.bin_mapper, forests, shape)

    def _read(
        self,
        runtime: Runtime,
        table: Any,
        n_trees: int,
        seed: int,
        y: Any,
        sample_weight: Any,
        groups: Any,
        outcome_mean: Any,
        **given: Any,
    ) -> _Study:
        """`given` has the treatment and any instrument, with their expectations or None."""
        backend, rows = runtime.backend, table.shape[0]
        y, weights = read_numbers(backend, y, rows, "y"), read_weights(backend, sample_weight, rows)
        if outcome_mean is not None:
            outcome_mean = (
                np.full(rows, outcome_mean) if np.isscalar(outcome_mean) else outcome_mean
            )
            outcome_mean = backend.to_host(
                read_numbers(backend, outcome_mean, rows, "outcome_mean")
            )
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        names = {"treatment": "propensity", "instrument": "instrument_mean"}
        factors = {
            name: Treatment.read(backend, given[name], rows, data.kept, name)
            for name in names
            if name in given
        }
        if len(factors) > 1 and any(each.columns.shape[1] > 1 for each in factors.values()):
            raise ValueError(
                "The treatment and the instrument must be numbers, or two labels each."
            )
        y = backend.to_host(data.mask(runtime, y))
        columns = np.column_stack([y, *(each.values for each in factors.values())])
        centring = Centring(
            runtime, cluster_copies(runtime, data, backend.asarray(columns)), n_trees, seed
        )
        # What the user gave is checked before any forest is grown.
        means = {
            name: _given_mean(centring, factor, given[names[name]], names[name])
            for name, factor in factors.items()
            if given[names[name]] is not None
        }
        for name, factor in factors.items():
            if name not in means:
                means[name] = centring.treatment(factor)
            for own, mean in zip(factor.columns.T, means[name].T, strict=True):
                kept, is_arm = centring.kept, factor.doses is not None
                overlap.refuse_decided(centring.sample, own[kept], mean[kept], is_arm, name)
        treatment, propensity = factors["treatment"], means["treatment"]
        if outcome_mean is None:
            outcome_mean = centring.outcome(y, treatment.columns, propensity)
        instrument = factors.get("instrument"), means.get("instrument")
        return _Study(centring, y, outcome_mean, treatment, propensity, *instrument)

    def _score(self, X: Any, y: Any, sample_weight: Any, groups: Any, **given: Any) -> float:
        effects, runtime = on_host(self.predict(X)), self._runtime()
        with runtime.backend.activate():
            table = open_table(X, runtime.backend)
            study = self._read(runtime, table, _SCORING_TREES, 0, y, sample_weight, groups, **given)
            weights, kept = study.centring.sample.weights, study.centring.kept
        if study.treatment.arms != getattr(self, "arms_", None):
            raise ValueError(f"The treatment has the arms {study.treatment.arms}, unlike in fit.")
        y, t, z = (each[kept] for each in study.centred())
        if study.instrument:  # the rest of the treatment is confounded
            t = z * (weights @ (t * z)) / (weights @ z**2)
        return -float(weights @ (y - (t * effects[kept].reshape(t.shape)).sum(axis=1)) ** 2)


def _given_mean(centring: Centring, factor: Treatment, given: Any, name: str) -> np.ndarray:
    kept = centring.kept
    expected = factor.read_expected(centring.runtime.backend, given, centring.data.kept, name)
    for own, mean in zip(factor.columns.T, expected.T, strict=True):
        overlap.refuse_contradicted(centring.sample, own[kept], mean[kept], name)
    if factor.doses is not None:
        overlap.refuse_impossible(factor.places[kept], factor.chances(expected[kept]), name)
    return expected


def _leaf_size(study: _Study) -> int:
    """Not tuned: leaves that are best for the error carry a bias that intervals do not cover.

    A leaf needs that many rows of each arm, so a rare arm would make it wide, and biased. An
    instrument carries less evidence in each row than the treatment would, and needs more of them.
    """
    sample, kept, factor = (
        study.centring.sample,
        study.centring.kept,
        study.instrument or study.treatment,
    )
    size = max(_USUAL_LEAF, sample.n_clusters**0.25)
    if factor.doses is not None:
        share = np.bincount(factor.places[kept]).min() / len(sample.weights)
        size *= (4 * share * (1 - share)) ** _RARITY
    if study.instrument:
        _, t, z = (each[kept].ravel() for each in study.centred())
        size /= max(abs(np.corrcoef(t, z)[0, 1]), _WEAKEST_CORRELATION)
    return max(1, round(size))


def _divisors(study: _Study) -> np.ndarray:
    """For the rows that are kept, what scores divide by. Warns where that is small."""
    centring, kept, (_, t, z) = study.centring, study.centring.kept, study.centred()
    if study.instrument is None and study.treatment.doses is not None:
        divisors = study.treatment.chances(study.propensity[kept])
        shares = np.bincount(study.treatment.places[kept], centring.sample.weights)
        warning = overlap.poor_overlap((divisors / shares).min(axis=1))
    else:
        warning = study.instrument and overlap.weak_instrument(
            centring.sample, t[kept, 0], z[kept, 0]
        )
        divisors = centring.covariance(t[:, 0], z[:, 0])[kept]
        warning = warning or overlap.poor_overlap(divisors / (centring.sample.weights @ divisors))
    if warning:
        warnings.warn(warning, stacklevel=7)
    return divisors


def _scores(study: _Study, effects: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Of the rows that are kept."""
    kept, treatment = study.centring.kept, study.treatment
    y, t, z, effects = (each[kept] for each in (*study.centred(), effects))
    residuals = y - (t * effects).sum(axis=1)
    if divisors.ndim == 1:
        return dose_scores(effects, residuals, z[:, 0], divisors)
    return arm_scores(effects, residuals / treatment.step, treatment.places[kept], divisors)
