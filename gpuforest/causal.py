"""The local linear causal forest."""

import warnings
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends.layout import Array, Labels, LocalData, Training
from gpuforest.backends.runtime import Runtime
from gpuforest.base import as_shares, warn_of_gaps
from gpuforest.data.dataset import Dataset
from gpuforest.data.table import open_table
from gpuforest.data.vectors import read_numbers, read_weights
from gpuforest.local.features import Features
from gpuforest.local.model import EffectModel, LocalModel
from gpuforest.local.ridge import Penalty
from gpuforest.local_forest import LocalForest
from gpuforest.local_linear import LocalLinearForestRegressor

# Effects are harder to split on than means, so three quarters of a tree's rows choose its splits.
# Against a half, that lowers the error and lifts the coverage of 95% intervals by about a tenth.
_CHOOSING = 0.75
# The treatment's variance given x, over the most that it could be: for a binary treatment, that at
# a propensity of 0.05 draws a warning, and scores never divide by less than that at 0.01.
_POOR_OVERLAP, _LEAST_OVERLAP = 4 * 0.05 * 0.95, 4 * 0.01 * 0.99


class AverageEffect(NamedTuple):
    estimate: float
    std_error: float


def effect_scores(effects: Array, y: Array, t: Array, variances: Array) -> Array:
    """Doubly robust scores, from centred y and t, and the variance of t given x."""
    return effects + t * (y - effects * t) / variances


def average_score(scores: np.ndarray, weights: np.ndarray, units: np.ndarray) -> AverageEffect:
    """A weighted mean, and its standard error with the rows of a unit taken together."""
    estimate = np.average(scores, weights=weights)
    _, units = np.unique(units, return_inverse=True)
    deviations = np.bincount(units, weights * (scores - estimate)) / weights.sum()
    if (count := len(deviations)) < 2:
        raise ValueError("An average effect needs at least two rows or groups of positive weight.")
    return AverageEffect(
        float(estimate), float(np.sqrt(deviations @ deviations * count / (count - 1)))
    )


class LocalLinearCausalForest(LocalForest):
    """The effect of a binary or continuous treatment as a function of x, with standard errors.

    It assumes that x holds whatever drives both the treatment and the outcome. Its trees are always
    honest, and split where the effect changes.

    Parameters are those of `LocalLinearForestRegressor`, without `split_rule` and `honest`.
    `min_samples_leaf` counts the rows on each side of a node's mean treatment, and
    "auto" is the fourth root of n, and at least 5.
    ``linear_features=[]`` gives the plain causal forest.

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

    def __init__(
        self,
        n_estimators: int = 500,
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

    def _fit(
        self,
        runtime: Runtime,
        table: Any,
        seed: int,
        y: Any,
        sample_weight: Any,
        groups: Any,
        **given: Any,
    ) -> None:
        to_host, xp = runtime.backend.to_host, runtime.xp
        data, y, t, outcome_mean, propensity = self._read(
            runtime, table, seed, y, sample_weight, groups, **given
        )
        low, high = float(t.min()), float(t.max())
        binary = bool(((t == low) | (t == high)).all())
        if (
            binary
            and not (
                abs(data.keep(runtime, propensity) - (low + high) / 2) <= 0.500001 * (high - low)
            ).all()
        ):
            raise ValueError(
                f"propensity must lie between the treatment's values, {low:g} and {high:g}."
            )
        y, t = y - outcome_mean, t - propensity
        if binary:
            variances, most = (propensity - low) * (high - propensity), (high - low) ** 2 / 4
        else:
            variances = self._expected(runtime, data, seed + 3, t**2, linear=False)
            most = float(data.keep(runtime, t**2).mean())
        if not most > 0:
            raise ValueError("The treatment never varies from its propensity.")
        if poor := float((data.keep(runtime, variances) < _POOR_OVERLAP * most).mean()):
            warnings.warn(
                f"Poor overlap: for {poor:.1%} of the rows, x all but decides the treatment, so "
                "their effects are poorly identified.",
                stacklevel=4,
            )

        _, gains, strengths = self._fit_forest(
            runtime,
            data,
            seed,
            xp.stack([y, t], axis=1),
            split_rules={"effect": Labels.EFFECTS},
            # Leaves that are tuned for error would carry a bias that intervals do not cover.
            leaf_sizes=(max(5, round(data.n_units**0.25)),),
            choosing=_CHOOSING,
        )
        # A label is t² times the effect's error, and an interaction explains t times it.
        columns = to_host(self._fitted.models[0].features.columns)
        self._set_importances(
            gains, columns, strengths.explained[len(columns) + 1 :] * float((t**2).mean())
        )

        queries = self._fitted.forest.out_of_bag(runtime)
        effects = runtime.stack(self._estimates(runtime, queries), queries.size)[:, 0]
        # Scores are valid with any effect that has not seen the row, so gaps take the overall one.
        effects = xp.where(
            xp.isnan(effects),
            data.keep(runtime, t * y).sum() / data.keep(runtime, t * t).sum(),
            effects,
        )
        self.scores_ = to_host(
            effect_scores(effects, y, t, xp.maximum(variances, _LEAST_OVERLAP * most))
        )
        self.propensity_, self.outcome_mean_ = to_host(propensity), to_host(outcome_mean)

    def _read(
        self,
        runtime: Runtime,
        table: Any,
        seed: int,
        y: Any,
        sample_weight: Any,
        groups: Any,
        treatment: Any,
        outcome_mean: Any,
        propensity: Any,
    ) -> tuple[Dataset, Array, Array, Array, Array]:
        """The data, y, the treatment, and their expectations given x."""
        backend, rows = runtime.backend, table.shape[0]
        y, t = (
            read_numbers(backend, y, rows, "y"),
            read_numbers(backend, treatment, rows, "treatment"),
        )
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
        if t.min() == t.max():
            raise ValueError(f"The treatment never varies among the n_samples={data.n_kept} rows.")
        if propensity is None:
            propensity = self._expected(runtime, data, seed + 2, t, linear=False)
        if outcome_mean is None:
            # The treatment's rough share of y is centred by the propensity itself. An error in the
            # propensity is then in both centrings and cancels, where it would shrink the effects.
            centred, outcome = data.keep(runtime, t - propensity), data.keep(runtime, y)
            covariance = (centred * (outcome - outcome.mean())).sum()
            rough = float(covariance) / max(float((centred**2).sum()), 1e-300)
            rest = self._expected(runtime, data, seed + 1, y - rough * t, linear=True)
            outcome_mean = rest + rough * propensity
        return data, y, t, outcome_mean, propensity

    def _expected(
        self, runtime: Runtime, data: Dataset, seed: int, target: Array, linear: bool
    ) -> Array:
        """The target's mean given x, out of bag. A plain forest stays within its range."""
        forest = LocalLinearForestRegressor(
            max(32, self.n_estimators // 4), linear_features="auto" if linear else []
        )
        forest._fit_data(runtime, data, seed, target)
        queries = forest._fitted.forest.out_of_bag(runtime)
        expected = runtime.stack(forest._estimates(runtime, queries), queries.size)[:, 0]
        return runtime.xp.where(runtime.xp.isnan(expected), target.mean(), expected)

    def _local_model(
        self, runtime: Runtime, features: Features, values: Array, training: Training, rows: Array
    ) -> LocalModel:
        y, t = training.targets.T
        design = EffectModel.design(runtime, features, values, t)
        unset = Penalty(0.0, runtime.xp.ones(design.shape[1]), relative=True)
        return EffectModel(features, LocalData(design, y.copy(), training.weights), 0.0, unset)

    def _relevance(self, gains: np.ndarray, columns: list[int]) -> Array:
        """Slopes of an effect are mostly noise; those of columns that are split on, less so."""
        own = as_shares(gains[columns]) ** 2 if gains[columns].any() else np.ones(len(columns))
        return np.concatenate([own, [0.0], own])

    def _estimate(self, X: Any, out_of_bag: bool = False) -> Array:
        effects = super()._estimate(X, out_of_bag)
        with self._runtime(self.device_).backend.activate():
            what = "neighbours that differ in treatment"
            return effects if out_of_bag else warn_of_gaps(effects, what)

    def average_treatment_effect(self, subset: ArrayLike | None = None) -> AverageEffect:
        """The average effect over the training rows, as ``(estimate, std_error)``.

        `subset` is a mask or the positions of some of them. It must depend on x alone.
        """
        check_is_fitted(self)
        runtime, rows = self._runtime(self.device_), np.arange(len(self.scores_))
        with runtime.backend.activate():
            weights = runtime.backend.to_host(self._fitted.weights)
            units = runtime.backend.to_host(self._fitted.forest.sampling.units)
        weights, units = (
            weights if weights.size else np.ones(len(rows)),
            units if units.size else rows,
        )
        if subset is not None:
            try:
                rows = rows[np.asarray(subset)].ravel()
            except IndexError as error:
                raise ValueError(
                    f"subset must be a mask or positions of {len(rows)} rows: {error}"
                ) from error
        if len(rows := rows[units[rows] >= 0]) == 0:
            raise ValueError("subset has no rows of positive weight.")
        return average_score(self.scores_[rows], weights[rows], units[rows])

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
        effects, runtime = self.predict(X), self._runtime(self.device_)
        backend, given = (
            runtime.backend,
            (sample_weight, groups, treatment, outcome_mean, propensity),
        )
        judge = LocalLinearCausalForest(categorical_features=self.categorical_features)
        with backend.activate():
            data, outcome, t, *expected = judge._read(runtime, open_table(X, backend), 0, y, *given)
            losses = (outcome - expected[0] - (t - expected[1]) * backend.asarray(effects)) ** 2
            weights = data.keep(runtime, data.weights) if data.weights.size else None
            return -float(runtime.xp.average(data.keep(runtime, losses), weights=weights))
