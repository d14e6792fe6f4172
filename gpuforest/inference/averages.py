"""Average effects, from doubly robust scores."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Array


class AverageEffect(NamedTuple):
    estimate: float
    std_error: float


def effect_scores(effects: Array, y: Array, t: Array, variances: Array) -> Array:
    """Doubly robust scores, from centred y and t, and the variance of t given x."""
    return effects + t * (y - effects * t) / variances


def average_score(scores: np.ndarray, weights: np.ndarray, clusters: np.ndarray) -> AverageEffect:
    """A weighted mean, and its standard error with the rows of a cluster taken together."""
    estimate = np.average(scores, weights=weights)
    _, clusters = np.unique(clusters, return_inverse=True)
    deviations = np.bincount(clusters, weights * (scores - estimate)) / weights.sum()
    if (count := len(deviations)) < 2:
        raise ValueError("An average effect needs at least two rows or groups of positive weight.")
    variance = deviations @ deviations * count / (count - 1)
    return AverageEffect(float(estimate), float(np.sqrt(variance)))
