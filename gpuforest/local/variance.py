"""Standard errors by little bags: how much pairs of trees differ, beyond what two trees of one
pair do, is the sampling variance of the forest.
"""

import numpy as np

from gpuforest.backends.flags import count_true
from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array


def standard_errors(backend: Backend, influences: Array, found: Array) -> Array:
    """(m, r), from each tree's mean influence (m, r, trees). NaN without a pair that counts."""
    xp, paired = backend.xp, found.shape[1] // 2 * 2
    counted = ((found[:, 0:paired:2] >= 0) & (found[:, 1:paired:2] >= 0))[:, None, :]
    pairs = count_true(counted, 2)
    share = 1 / xp.where(pairs > 0, pairs, np.nan)

    def mean(values: Array) -> Array:
        return backend.sum_rows(values * counted) * share

    first, second = influences[:, :, 0:paired:2], influences[:, :, 1:paired:2]
    sums = first + second
    between = mean((sums - mean(sums)[:, :, None]) ** 2) / 4
    noise = mean((first - second) ** 2) / 4
    # The difference can come out negative. Its mean given that it is not, under a flat prior:
    excess, spread = between - noise, xp.maximum(between, noise) * xp.sqrt(2 * share)
    z = excess / xp.where(spread > 0, spread, 1.0)
    variance = excess + spread * np.sqrt(2 / np.pi) / backend.erfcx(-z / np.sqrt(2))
    return xp.sqrt(xp.maximum(variance, 0))


def jackknife(backend: Backend, replicates: Array) -> Array:
    """(m,) standard errors, from estimates (m, folds) that each leave one fold out."""
    folds = replicates.shape[1]
    deviations = replicates - backend.sum_rows(replicates)[:, None] / folds
    return backend.xp.sqrt(backend.sum_rows(deviations**2) * (1 - 1 / folds))
