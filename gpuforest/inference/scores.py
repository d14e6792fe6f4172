"""Doubly robust scores: for each row, a noisy but unbiased measure of its effect.

Each is the forest's effect plus the row's residual, weighted by how unusual its treatment was. No
weight is capped, since that would hide noise from the standard errors. Where x leaves no doubt
about the treatment, a score is NaN.
"""

import numpy as np

# A variance or covariance given x that is below this share of its mean counts as none.
_UNIDENTIFIED = 1e-6
# An arm below this share has so few rows that their spread is itself unsure, and the effects were
# fitted to the same few. Its residuals are enlarged, as if so many rows had gone to that.
_RARE, _SPENT_ROWS = 0.1, 3


def arm_scores(
    effects: np.ndarray,
    residuals: np.ndarray,
    arms: np.ndarray,
    chances: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """(n, k), from each row's arm and its chances (n, 1 + k) of each arm, the control first.

    The rows' `weights` sum to 1.
    """
    taken = arms[:, None] == np.arange(chances.shape[1])
    inverse = taken / np.where(chances > 0, chances, np.nan)
    for arm in np.flatnonzero(weights @ taken < _RARE):
        # With fewer rows than expected, each stands for more of the others.
        possible = chances[:, arm] > 0
        represented = np.average(inverse[possible, arm], weights=weights[possible])
        inverse[:, arm] *= (1 + _SPENT_ROWS / taken[:, arm].sum()) / min(1, represented)
    return effects + (inverse[:, 1:] - inverse[:, :1]) * residuals[:, None]


def dose_scores(
    effects: np.ndarray, residuals: np.ndarray, instrument: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    """(n, 1), from the centred instrument and its covariance with the treatment given x.

    A dose is its own instrument.
    """
    typical = covariances.mean()
    identified = covariances * np.sign(typical) > _UNIDENTIFIED * abs(typical)
    return effects + (instrument * residuals / np.where(identified, covariances, np.nan))[:, None]
