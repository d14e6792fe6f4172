"""Keeping a few wild y from capturing tuning, and absurd ones from capturing the splits."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime

_TAIL, _WILD_RANGES, _ABSURD = 0.01, 4, 1000
_WILD_WEIGHT = 1e-9  # not 0, or a leaf of wild rows would have no mean


class Clipped(NamedTuple):
    for_tuning: Array  # outcomes
    weights: Array  # for tuning, optional
    for_growing: Array  # outcomes


def clip_outliers(runtime: Runtime, y: Array, weights: Array, rows: Array) -> Clipped:
    """Wild is beyond the 1-99% range by four such ranges. In tuning, such rows are clipped and all
    but lose their weight. Trees see a heavy tail as it is, and only what lies a thousand times
    further out as clipped. A y that is nearly always the same has no range, and nothing wild.
    """
    xp, sample = runtime.xp, runtime.backend.to_host(y[rows])
    low = float(np.quantile(sample, _TAIL, method="higher"))
    high = float(np.quantile(sample, 1 - _TAIL, method="lower"))
    reach = _WILD_RANGES * (high - low)
    if reach == 0 or not (wild := (y < low - reach) | (y > high + reach)).any():
        return Clipped(y, weights, y)
    clipped = xp.clip(y, low - reach, high + reach)
    weights = xp.where(wild[:, 0], _WILD_WEIGHT, 1.0) * (weights if weights.size else 1.0)
    return Clipped(clipped, weights, xp.where(abs(y - clipped) > _ABSURD * reach, clipped, y))
