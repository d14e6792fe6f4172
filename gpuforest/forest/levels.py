"""Categories: each tree puts a column's levels in an order of its own, and splits on that.

The order is by mean label over the rows that choose the tree's splits, so it never sees a row that
is out of bag or fills an honest leaf. Those same rows then find the order better than it is. A
level therefore gets a place only if it is common, or if its mean is more signal than noise; the
rest count as missing, as unseen levels do.

Sums are of whole numbers, so they do not depend on the order in which a device adds them.
"""

from dataclasses import dataclass

import numpy as np

from gpuforest.backends.layout import (
    LEAST_REACH,
    MISSING,
    Array,
    Labels,
    Rules,
    Sampling,
    Seeds,
    Training,
)
from gpuforest.backends.runtime import Runtime
from gpuforest.data.table import Schema

_COMMON = 1 / 50  # of a tree's rows. So few levels can be common that their order cannot overfit.
_FEWEST_ROWS = 3
_STEPS = 2**12


@dataclass
class Categories:
    columns: list[int]
    sizes: list[int]  # bins in each, MISSING included
    shares: Array  # (n, columns), optional: _STEPS over the rows of a row's group with its level
    signals: Array  # (n, channels), or for classes (n, 1): what the levels are ordered by

    @classmethod
    def of(
        cls, runtime: Runtime, schema: Schema, X_binned: Array, sampling: Sampling, signals: Array
    ) -> "Categories":
        """Two levels have only one order, so such a column is left as it is."""
        xp = runtime.xp
        sizes = {
            j: len(levels) + 1
            for j, levels in enumerate(schema.levels)
            if levels and len(levels) > 2
        }
        shares = xp.empty(0)
        if sizes and sampling.clusters.size:
            shares = xp.empty((len(X_binned), len(sizes)), np.float32)
            for place, (column, size) in enumerate(sizes.items()):
                cells = sampling.clusters.astype(np.int64) * size + X_binned[:, column]
                _, cell, rows = xp.unique(cells, return_inverse=True, return_counts=True)
                shares[:, place] = xp.ceil(_STEPS / rows)[cell]
        return cls(list(sizes), list(sizes.values()), shares, signals)

    def tree_bytes(self, training: Training) -> int:
        """Scratch for ordering one tree's levels, and for its copy of the bins."""
        if not self.columns:
            return 0
        return 64 * len(training.X_binned) + training.X_binned.nbytes + 64 * max(self.sizes)

    def seeds(
        self, runtime: Runtime, training: Training, rules: Rules, sampling: Sampling, keys: Array
    ) -> Seeds:
        xp, n_trees = runtime.xp, len(keys)
        if not self.columns:
            return Seeds(keys, xp.empty(0, np.int32), xp.empty((n_trees, 0), np.uint16))
        drawn = runtime.backend.choosing_draws(sampling, keys, len(training.X_binned)) > 0
        trees, rows = xp.nonzero(drawn)
        labels = _labels(runtime, self.signals, rules, keys, drawn)[trees, rows]
        weights = xp.ceil(training.weights[rows] * _STEPS) if training.weights.size else None

        ranks = []
        for place, (column, size) in enumerate(zip(self.columns, self.sizes, strict=True)):
            cells = trees * size + training.X_binned[rows, column]

            def sums(addends: Array | None, cells: Array = cells, size: int = size) -> Array:
                # Not `bincount`: CuPy's takes a copy of all the bins for each block of threads.
                totals = xp.zeros(n_trees * size)
                xp.add.at(totals, cells, 1.0 if addends is None else addends)
                return totals.reshape(n_trees, size)[:, 1:]

            counts, totals = sums(None), sums(labels)
            clusters = sums(self.shares[rows, place]) / _STEPS if self.shares.size else counts
            placed = _placed(runtime, counts, clusters, totals, sums(labels * labels))
            if weights is not None:
                counts, totals = sums(weights), sums(weights * labels)
            means = xp.where(placed, totals / xp.maximum(counts, 1), np.inf)
            order = xp.argsort(xp.argsort(means, axis=1, kind="stable"), axis=1) + 1
            ranks += [xp.full((n_trees, 1), MISSING), xp.where(placed, order, MISSING)]

        offsets = np.full(training.X_binned.shape[1], -1, np.int32)
        offsets[self.columns] = np.cumsum([0, *self.sizes[:-1]])
        level_ranks = xp.ascontiguousarray(xp.concatenate(ranks, axis=1).astype(np.uint16))
        return Seeds(keys, runtime.backend.asarray(offsets), level_ranks)


def _labels(runtime: Runtime, targets: Array, rules: Rules, keys: Array, drawn: Array) -> Array:
    """(trees, n) whole numbers. With several channels, each tree orders by one, at random."""
    xp = runtime.xp
    channels = (keys[:, -1] % rules.channels).astype(np.int64)
    if rules.labels == Labels.CLASSES:
        return (targets[:, 0] == channels[:, None]).astype(np.float64)
    labels = targets.T[channels]
    low = xp.where(drawn, labels, np.inf).min(axis=1, keepdims=True)
    high = xp.where(drawn, labels, -np.inf).max(axis=1, keepdims=True)
    return xp.rint(
        (xp.clip(labels, low, high) - low) / xp.maximum(high - low, LEAST_REACH) * 2 * _STEPS
    )


def _placed(
    runtime: Runtime, counts: Array, clusters: Array, totals: Array, squares: Array
) -> Array:
    """Which levels earn a place, by a one-way analysis of variance. Arrays are (trees, levels)."""
    xp = runtime.xp

    def over_levels(values: Array) -> Array:
        return values.sum(axis=1, keepdims=True)

    rows, levels = xp.maximum(over_levels(counts), 1), over_levels(counts > 0)
    explained = over_levels(totals**2 / xp.maximum(counts, 1))
    noise = (over_levels(squares) - explained) / xp.maximum(rows - levels, 1)
    spare = xp.maximum(levels - 1, 1)
    between = explained - over_levels(totals) ** 2 / rows
    # The variance of the levels' true means, less two standard errors of what noise alone gives.
    chance = 1 + 2 * xp.sqrt(2 / spare + 2 / xp.maximum(rows - levels, 1))
    signal = (between - spare * noise * chance) / rows
    reliable = (clusters >= _FEWEST_ROWS) & (signal * clusters > noise)
    return reliable | ((counts > 0) & (clusters >= _COMMON * over_levels(clusters)))
