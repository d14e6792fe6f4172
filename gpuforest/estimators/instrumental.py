"""The local linear instrumental forest."""

from typing import Any, Self

from numpy.typing import ArrayLike

from gpuforest.estimators.effects import BaseEffectForest


class LocalLinearInstrumentalForest(BaseEffectForest):
    """The effect of a treatment that people choose, as a function of x, from an instrument.

    Given x, the instrument must be as good as random, move the treatment in one direction, and
    reach the outcome in no other way. Effects are those on the rows that it moves. `fit` warns if
    it is weak.

    Parameters and attributes are those of `LocalLinearCausalForest`, with one treatment.
    `min_samples_leaf` counts the rows on each side of a node's mean instrument. The average
    effect's `target` is "all", or "overlap", which is two-stage least squares given x.

    Attributes
    ----------
    instrument_, instrument_mean_ : array of shape (n,)
        The instrument as it was read, and its expectation given x.
    """

    _kind = "instrumental forest"

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike,
        instrument: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        outcome_mean: ArrayLike | None = None,
        propensity: ArrayLike | None = None,
        instrument_mean: ArrayLike | None = None,
    ) -> Self:
        """Centre y, the treatment and the instrument, and grow the forest.

        Parameters
        ----------
        X, y, sample_weight, groups
            As for the regressors.
        treatment, instrument : array of shape (n,)
            Numbers, or two labels each, as for a causal forest's treatment.
        outcome_mean, propensity, instrument_mean : number or array of shape (n,), optional
            The expected y, treatment and instrument given x, if known.
        """
        means = {
            "outcome_mean": outcome_mean,
            "propensity": propensity,
            "instrument_mean": instrument_mean,
        }
        return self._fit_whole(
            X, y, sample_weight, groups, treatment=treatment, instrument=instrument, **means
        )

    def score(
        self,
        X: Any,
        y: ArrayLike,
        treatment: ArrayLike,
        instrument: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        outcome_mean: ArrayLike | None = None,
        propensity: ArrayLike | None = None,
        instrument_mean: ArrayLike | None = None,
    ) -> float:
        """As a causal forest's, with the treatment replaced by its fit on the instrument."""
        means = {
            "outcome_mean": outcome_mean,
            "propensity": propensity,
            "instrument_mean": instrument_mean,
        }
        return self._score(
            X, y, sample_weight, groups, treatment=treatment, instrument=instrument, **means
        )
