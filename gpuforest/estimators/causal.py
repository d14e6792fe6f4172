"""The local linear causal forest."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.copies import cluster_copies
from gpuforest.data.dataset import Dataset
from gpuforest.data.table import open_table
from gpuforest.data.vectors import read_numbers, read_weights
from gpuforest.estimators.local_forest import BaseLocalForest
from gpuforest.estimators.standard_errors import StandardErrorsMixin
from gpuforest.inference.averages import AverageEffect, average_score, effect_scores
from gpuforest.local.equation import Equation
from gpuforest.training.blending import train_forests
from gpuforest.training.centring import expected, expected_outcome
from gpuforest.training.fitted import FittedModel

# Effects are harder to split on than means, so three quarters of a tree's rows choose its splits.
# Against a half, that lowers the error and lifts the coverage of 95% intervals by about a tenth.
_HONESTY_FRACTION = 0.75
_LEAST_LEAF = 5
_SCORING_TREES = 500  # of the forest whose centring `score` uses, whichever model it scores
# The treatment's variance given x, over the most that it could be: for a binary treatment, that at
# a propensity of 0.05 draws a warning, and scores never divide by less than that at 0.01.
_POOR_OVERLAP, _LEAST_OVERLAP = 4 * 0.05 * 0.95, 4 * 0.01 * 0.99
_ROUNDING = 1e-6  # by which a propensity in float32 may pass the treatment's values


class _Study(NamedTuple):
    """A table with its outcome and treatment, and their expectations given x."""

    data: Dataset
    y: Array
    t: Array
    outcome_mean: Array
    propensity: Array


class LocalLinearCausalForest(BaseLocalForest, StandardErrorsMixin):
    """The effect of a binary or continuous treatment as a function of x, with standard errors.

    It assumes that x holds whatever drives both the treatment and the outcome. Its trees are always
    honest, and split where the effect changes.

    Parameters are those of `LocalLinearForestRegressor`, without `split_rule`, `additive`,
    `n_stages`, `blend` and `honest`. `min_samples_leaf` counts the rows on each side of a node's
    mean treatment, and "auto" is the fourth root of n, and at least 5. ``linear_features=[]`` gives
    the plain causal forest.

    Attributes
    ----------
    scores_ : array of shape (n,)
        Doubly robust scores, whose mean estimates the average effect.
    propensity_, outcome_mean_ : array of shape (n,)
        The expected treatment and outcome given x, by which they were centred.
    ridge_, min_samples_leaf_, linear_features_, best_params_, tuning_results_, device_
        As for `LocalLinearForestRegressor`.
    feature_importances_ : array of shape (p,)
        Each column's share of the variation in the effect that splits and slopes explain.
    """

    _kind = "causal forest"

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

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        outcome_mean: ArrayLike | None = None,
        propensity: ArrayLike | None = None,
    ) -> Self:
        """Centre y and the treatment, and grow the forest.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for the regressors.
        treatment : array of shape (n,)
        outcome_mean, propensity : number or array of shape (n,), optional
            The expected y and treatment given x, if known, as in an experiment. Otherwise each
            comes from a forest of its own, out of bag.
        """
        given = {"treatment": treatment, "outcome_mean": outcome_mean, "propensity": propensity}
        return self._fit_whole(X, y, sample_weight, groups, **given)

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
        to_host, xp = runtime.backend.to_host, runtime.xp
        study = self._read(
            runtime, table, self._most_trees, seed, y, sample_weight, groups, **given
        )
        data, y, t = study.data, study.y - study.outcome_mean, study.t - study.propensity
        variances = self._treatment_variances(runtime, study, seed)
        # Leaves that are tuned for error would carry a bias that intervals do not cover.
        leaf = max(_LEAST_LEAF, round(data.n_clusters**0.25))
        settings = self._settings(seed, (leaf,), _HONESTY_FRACTION)
        forests = train_forests(
            runtime,
            data,
            Equation(y[:, None], t[:, None]),
            settings,
            n_stages=1 if self._bare else None,
        )
        self._publish(runtime, forests[0])

        effects = sum(forest.fits(runtime)[:, 0] for forest in forests)
        # Scores are valid with any effect that has not seen the row, so gaps take the overall one.
        overall = data.keep(runtime, t * y).sum() / data.keep(runtime, t * t).sum()
        self.scores_ = to_host(
            effect_scores(xp.where(xp.isnan(effects), overall, effects), y, t, variances)
        )
        self.propensity_, self.outcome_mean_ = (
            to_host(study.propensity),
            to_host(study.outcome_mean),
        )
        return FittedModel(data.bin_mapper, forests, [])

    def _read(
        self,
        runtime: Runtime,
        table: Any,
        n_trees: int,
        seed: int,
        y: Any,
        sample_weight: Any,
        groups: Any,
        treatment: Any,
        outcome_mean: Any,
        propensity: Any,
    ) -> _Study:
        backend, rows = runtime.backend, table.shape[0]
        y = read_numbers(backend, y, rows, "y")
        t = read_numbers(backend, treatment, rows, "treatment")
        outcome_mean, propensity = (
            None
            if given is None
            else read_numbers(
                backend, np.full(rows, given) if np.isscalar(given) else given, rows, name
            )
            for given, name in ((outcome_mean, "outcome_mean"), (propensity, "propensity"))
        )
        weights = read_weights(backend, sample_weight, rows)
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        y, t = data.mask(runtime, y), data.mask(runtime, t)
        data = cluster_copies(runtime, data, runtime.xp.stack([y, t], axis=1))
        if t.min() == t.max():
            raise ValueError(f"The treatment never varies among the n_samples={data.n_kept} rows.")
        if propensity is None:
            propensity = expected(runtime, data, t, n_trees, seed + 2, linear=False)
        if outcome_mean is None:
            outcome_mean = expected_outcome(runtime, data, y, t, propensity, n_trees, seed + 1)
        return _Study(data, y, t, outcome_mean, propensity)

    def _treatment_variances(self, runtime: Runtime, study: _Study, seed: int) -> Array:
        """Given x, as the scores divide by them."""
        data, _, t, _, propensity = study
        low, high = float(t.min()), float(t.max())
        if ((t == low) | (t == high)).all():
            kept, slack = data.keep(runtime, propensity), _ROUNDING * (high - low)
            if ((kept < low - slack) | (kept > high + slack)).any():
                raise ValueError(
                    f"propensity must lie between the treatment's values, {low:g} and {high:g}."
                )
            variances, most = (propensity - low) * (high - propensity), (high - low) ** 2 / 4
        else:
            squares = (t - propensity) ** 2
            variances = expected(runtime, data, squares, self._most_trees, seed + 3, linear=False)
            most = float(data.keep(runtime, squares).mean())
        if not most > 0:
            raise ValueError("The treatment never varies from its propensity.")
        if poor := float((data.keep(runtime, variances) < _POOR_OVERLAP * most).mean()):
            warnings.warn(
                f"Poor overlap: for {poor:.1%} of the rows, x all but decides the treatment, so "
                "their effects are poorly identified.",
                stacklevel=7,
            )
        return runtime.xp.maximum(variances, _LEAST_OVERLAP * most)

    def average_treatment_effect(self, subset: ArrayLike | None = None) -> AverageEffect:
        """The average effect over the training rows, as ``(estimate, std_error)``.

        `subset` is a mask or the positions of some of them. It must depend on x alone.
        """
        check_is_fitted(self)
        runtime, rows = self._runtime(), np.arange(len(self.scores_))
        with runtime.backend.activate():
            weights = runtime.backend.to_host(self._model.first.weights)
            clusters = runtime.backend.to_host(self._model.first.forest.sampling.clusters)
        weights, clusters = (
            weights if weights.size else np.ones(len(rows)),
            clusters if clusters.size else rows,
        )
        if subset is not None:
            try:
                rows = rows[np.asarray(subset)].ravel()
            except IndexError as error:
                raise ValueError(
                    f"subset must be a mask or positions of {len(rows)} rows: {error}"
                ) from error
        if len(rows := rows[clusters[rows] >= 0]) == 0:
            raise ValueError("subset has no rows of positive weight.")
        return average_score(self.scores_[rows], weights[rows], clusters[rows])

    def score(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        outcome_mean: ArrayLike | None = None,
        propensity: ArrayLike | None = None,
    ) -> float:
        """Minus the mean of (y - t × effect)² on new rows, with y and the treatment t centred.

        Arguments are as for `fit`. The centring uses these rows alone and a fixed seed, so it is
        the same for models that are compared on them.
        """
        effects, runtime = self.predict(X), self._runtime()
        backend, given = (
            runtime.backend,
            (sample_weight, groups, treatment, outcome_mean, propensity),
        )
        with backend.activate():
            study = self._read(runtime, open_table(X, backend), _SCORING_TREES, 0, y, *given)
            data, t = study.data, study.t - study.propensity
            losses = (study.y - study.outcome_mean - t * backend.asarray(effects)) ** 2
            weights = data.keep(runtime, data.weights) if data.weights.size else None
            return -float(runtime.xp.average(data.keep(runtime, losses), weights=weights))
