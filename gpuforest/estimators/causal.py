"""The local linear causal forest."""

from typing import Any, Self

from numpy.typing import ArrayLike

from gpuforest.estimators.effects import BaseEffectForest


class LocalLinearCausalForest(BaseEffectForest):
    """The effect of a treatment as a function of x, with standard errors.

    It assumes that x holds whatever drives both the treatment and the outcome. Its trees are always
    honest, and split where the effect changes. With k > 2 arms, effects have k - 1 columns, each
    against the control.

    Parameters are those of `LocalLinearForestRegressor`, without `split_rule`, `additive`,
    `n_stages`, `blend` and `honest`. `min_samples_leaf` counts the rows on each side of a node's
    mean treatment, and "auto" is the fourth root of the rows or groups. That is at least 5, but
    less for a rare arm and up to four times as much for a weak instrument.
    ``linear_features=[]`` gives the plain causal forest.

    Attributes
    ----------
    arms_ : list or None
        The arms' labels, the control first. None if the treatment is a number.
    effects_, scores_ : array of shape (n,) or (n, k - 1)
        Effects out of bag, and doubly robust scores, whose mean estimates the average effect. A
        score is NaN if its row has no weight, or x leaves no doubt about its treatment.
    outcome_, treatment_ : array of shape (n,)
        As they were read. An arm is its place in `arms_`.
    outcome_mean_, propensity_ : array of shape (n,)
        Their expectations given x. With k > 2 arms, `propensity_` has each one's chance, (n, k).
    n_estimators_, ridge_, min_samples_leaf_, linear_features_, best_params_, tuning_results_,
    device_
        As for `LocalLinearForestRegressor`.
    feature_importances_ : array of shape (p,)
        Each column's share of the variation in the effect that splits and slopes explain.
    """

    _kind = "causal forest"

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
            Numbers are a dose, and effects are for one unit of it. Text or categories are arms, of
            which the first is the control. Text is sorted, but "control", "placebo" or "untreated"
            comes first.
        outcome_mean, propensity : number or array of shape (n,), optional
            The expected y and treatment given x, if known, as in an experiment. Otherwise each
            comes from a forest of its own, out of bag. For arms, `propensity` may have the chance
            of each, as (k,) or (n, k); with more than two it must.
        """
        given = {"treatment": treatment, "outcome_mean": outcome_mean, "propensity": propensity}
        return self._fit_whole(X, y, sample_weight, groups, **given)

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
        given = {"treatment": treatment, "outcome_mean": outcome_mean, "propensity": propensity}
        return self._score(X, y, sample_weight, groups, **given)
