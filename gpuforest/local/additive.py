"""An additive model: a broken line in each linear feature, and an effect for each level.

It takes the trends that hold everywhere out of y, so that a forest spends its rows on the rest.
"""

from dataclasses import dataclass

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime


@dataclass
class Terms:
    """The linear features, and then some categories. Each owns a run of *slots*.

    A term's first slot is for gaps. The others are a feature's knots, of which it has at least two,
    or a category's levels.
    """

    offsets: Array  # (terms + 1,) int64: where each term's slots start
    knots: Array  # the features' knots one after another, each feature's ascending
    categories: Array  # int64: their columns

    def locate(
        self, runtime: Runtime, values: Array, gaps: Array, X_binned: Array
    ) -> tuple[Array, Array]:
        """For each row and term, a slot, and how far the row lies from there towards the next.

        `values` and `gaps` (m, q) are the features'. Beyond its knots a feature stays level.
        """
        xp, count = runtime.xp, values.shape[1]
        slots = self.offsets[:-1] + xp.zeros((len(values), 1), np.int64)
        slots[:, count:] += X_binned[:, self.categories]
        fractions = xp.zeros(slots.shape)
        if count:
            starts = self.offsets[: count + 1] - xp.arange(count + 1)
            values = xp.ascontiguousarray(values, np.float64)
            below = runtime.backend.map_to_bins(values, self.knots, starts).astype(np.int64) - 1
            stretches = xp.clip(below - 1, 0, xp.diff(starts) - 2)
            left, right = (self.knots[starts[:-1] + stretches + end] for end in (0, 1))
            inside = xp.clip(values, left, right) - left
            fractions[:, :count] = inside / xp.where(right > left, right - left, 1.0) * ~gaps
            slots[:, :count] += (1 + stretches) * ~gaps
        return slots, fractions


@dataclass
class Additive:
    terms: Terms
    # (1 + folds, slots + 1). The first fit is to all rows, and each other leaves one fold out. The
    # last slot is spare, so that every slot has a next.
    heights: Array
    folds: Array  # (n,) uint8: the fit that left each training row's cluster out

    @property
    def query_bytes(self) -> int:
        return 80 * len(self.terms.offsets) + 16 * len(self.heights)

    def estimates(self, runtime: Runtime, slots: Array, fractions: Array, rows: Array) -> Array:
        """(m,). `rows` are the training rows that the queries are, if they are out of bag."""
        fits = self.folds[rows, None].astype(np.int64) if rows.size else 0
        return self._sum(runtime, fits, slots, fractions)

    def replicates(self, runtime: Runtime, slots: Array, fractions: Array) -> Array:
        """(m, folds): the estimates without each fold, for `variance.jackknife`."""
        fits = range(1, len(self.heights))
        return runtime.xp.stack([self._sum(runtime, fit, slots, fractions) for fit in fits], axis=1)

    def _sum(self, runtime: Runtime, fits: Array | int, slots: Array, fractions: Array) -> Array:
        heights, places = self.heights.ravel(), fits * self.heights.shape[1] + slots
        left = heights[places]
        return runtime.backend.sum_rows(left + fractions * (heights[places + 1] - left))
