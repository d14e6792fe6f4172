"""Categories: each tree puts a column's levels in an order of its own, and splits on that.

The order is a draw from the posterior of the levels' effects. Strong evidence thus sorts the levels
by their effects, and none at all shuffles them, which is as good as arbitrary codes. No level is
ever left out. The evidence comes only from rows that choose the tree's splits, so it never sees a
row that is out of bag or fills an honest leaf.

Sums over rows are of whole numbers, so they do not depend on the order in which a device adds them.
"""

from dataclasses import dataclass
from typing import NamedTuple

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
from gpuforest.forest.sampling import make_sampling

# Labels and weights are rounded to about so many steps. Their products then sum exactly in float64.
_STEPS = 2**12
# A tree orders its levels on no more rows than this, in all and for each level of a column.
_ROWS, _ROWS_PER_LEVEL = 8192, 32
# The shallow tree that takes the other columns' trend out of the labels.
_TREND_DEPTH, _TREND_LEAF = 5, 16
# Labels are clipped one range beyond the 1-99% range of a sample of them.
_SAMPLE, _TAIL = 256, 2
# The effects' variance is taken this many standard errors below its estimate: a tree overrates an
# order that was fitted to its own rows, so one that is fitted to noise would do harm.
_CAUTION = 2
# As a share of the labels' variance. Above 0, so that the draws always break ties.
_LEAST_VARIANCE = 1e-12
# With fewer rows than this for each level, the levels stay in the order of their names if
# neighbours in that order are alike by so many standard errors. Pooling neighbours then beats each
# level's mean.
_FEW_ROWS, _NAME_ERRORS = 8, 3


class _Rows(NamedTuple):
    """The rows on which a batch of trees orders its levels, one entry for each tree and row."""

    trees: Array
    rows: Array
    weights: Array | None
    # Two versions of the labels, centred within each tree: as they are, and less the trend. Each
    # is times the weights, and comes with its variance (trees, 1).
    labels: list[tuple[Array, Array]]


@dataclass
class Categories:
    columns: list[int]
    sizes: list[int]  # bins in each, MISSING included
    signals: Array  # (n, channels), or for classes (n, 1): what the levels are ordered by
    shares: Array  # (n, columns), optional: _STEPS over the rows of a row's cluster with its level

    @classmethod
    def of(
        cls,
        runtime: Runtime,
        levels: dict[int, int],
        X_binned: Array,
        clusters: Array,
        signals: Array,
    ) -> "Categories":
        """`levels` counts the levels of each column that has to be ordered."""
        xp, sizes = runtime.xp, [count + 1 for count in levels.values()]
        shares = xp.empty(0)
        if sizes and clusters.size:
            shares = xp.empty((len(X_binned), len(sizes)), np.float32)
            for place, (column, size) in enumerate(zip(levels, sizes, strict=True)):
                cells = clusters.astype(np.int64) * size + X_binned[:, column]
                _, cell, rows = xp.unique(cells, return_inverse=True, return_counts=True)
                shares[:, place] = xp.ceil(_STEPS / rows)[cell]
        return cls(list(levels), sizes, signals, shares)

    def sampling(self, runtime: Runtime, sampling: Sampling, n_rows: int) -> Sampling:
        """Some of the clusters that choose each tree's splits, each drawn once."""
        if not self.columns:
            return sampling
        rows = max(_ROWS, _ROWS_PER_LEVEL * max(self.sizes))
        most = _clusters(rows, sampling, n_rows)
        size = min(sampling.n_splitting or int(sampling.limits[0]), most)
        return make_sampling(
            runtime.backend, sampling.clusters, sampling.n_clusters, [size], sampling.bag_size
        )

    def tree_bytes(self, training: Training, sampling: Sampling) -> int:
        """Scratch to order one tree's levels on this `sampling`, and for its copy of the bins."""
        if not self.columns:
            return 0
        return (
            96 * sampling.max_rows
            + training.X_binned.nbytes
            + 128 * max(self.sizes)
            + 16 * sum(self.sizes)
        )

    def seeds(
        self,
        runtime: Runtime,
        training: Training,
        rules: Rules,
        sampling: Sampling,
        keys: np.ndarray,
    ) -> Seeds:
        """For trees with these keys, on the host. `sampling` is from the method of that name."""
        backend, xp, n_trees = runtime.backend, runtime.xp, len(keys)
        if not self.columns:
            return Seeds(
                backend.asarray(keys), xp.empty(0, np.int32), xp.empty((n_trees, 0), np.uint16)
            )
        starts = np.cumsum([0, *self.sizes])
        offsets = np.full(training.X_binned.shape[1], -1, np.int32)
        offsets[self.columns] = starts[:-1]
        # With one rank for all levels, a tree sees only the other columns.
        ranks = xp.ones((n_trees, starts[-1]), np.uint16)
        seeds = Seeds(backend.asarray(keys), backend.asarray(offsets), ranks)
        rows = self._rows(runtime, training, rules, sampling, seeds)
        normals = backend.asarray(
            [np.random.default_rng(key).normal(size=starts[-1]) for key in keys]
        )

        for place, (column, size) in enumerate(zip(self.columns, self.sizes, strict=True)):
            cells = rows.trees * size + training.X_binned[rows.rows, column]

            def sums(addends: Array | float, cells: Array = cells, size: int = size) -> Array:
                return _sums(runtime, cells, addends, n_trees * size).reshape(n_trees, size)[:, 1:]

            # How many independent rows each level's mean is worth.
            masses = counts = evidence = sums(1.0)
            if self.shares.size:
                evidence = sums(self.shares[rows.rows, place].astype(np.float64)) / _STEPS
            if rows.weights is not None:
                masses = sums(rows.weights)
                evidence = evidence * masses**2 / xp.maximum(sums(rows.weights**2) * counts, 1)
            own = slice(starts[place] + 1, starts[place + 1])
            means = [sums(labels) / xp.maximum(masses, 1) for labels, _ in rows.labels]
            (raw, raw_signal), (detrended, signal) = (
                _draw_effects(runtime, own_means, variances, evidence, normals[:, own])
                for own_means, (_, variances) in zip(means, rows.labels, strict=True)
            )
            effects = xp.where(signal >= raw_signal, detrended, raw)
            if _FEW_ROWS * size > sampling.max_rows:
                by_name = _names_matter(runtime, means[-1] * xp.sqrt(evidence))
                effects = xp.where(by_name, 0.0, effects)
            ranks[:, own] = xp.argsort(xp.argsort(effects, axis=1, kind="stable"), axis=1) + 1
            ranks[:, starts[place]] = MISSING
        return seeds

    def _rows(
        self, runtime: Runtime, training: Training, rules: Rules, sampling: Sampling, seeds: Seeds
    ) -> _Rows:
        xp, n_trees, classes = runtime.xp, len(seeds.keys), rules.labels == Labels.CLASSES
        plain = Training.plain(xp, training.X_binned, self.signals, training.weights)
        labels = int(Labels.CLASSES if classes else Labels.VALUES)
        shallow = Rules(
            labels, rules.channels, False, rules.max_features, _TREND_DEPTH, 2, _TREND_LEAF
        )
        # More levels need more rows, but the trend does not.
        most = _clusters(_ROWS, sampling, len(training.X_binned))
        fewer = sampling._replace(limits=xp.minimum(sampling.limits, most))
        grown, filled, _ = runtime.backend.grow(plain, shallow, fewer, seeds, np.zeros(1, np.uint8))
        if _ROWS_PER_LEVEL * max(self.sizes) > _ROWS:
            filled = runtime.backend.fill(grown, seeds, sampling, training.X_binned)
        begins, ends, rows = filled
        leaves = xp.zeros(len(rows), np.int64)
        leaves[begins[1:]] = 1
        leaves = xp.cumsum(leaves)
        trees = (xp.searchsorted(grown.offsets, xp.arange(len(ends)), side="right") - 1)[leaves]

        # With several channels, each tree orders by one, at random.
        channels = (seeds.keys[:, -1] % rules.channels).astype(np.int64)[trees]
        y = 1.0 * (self.signals[rows, 0] == channels) if classes else self.signals[rows, channels]
        y = _in_steps(runtime, y, trees, begins[grown.offsets[:-1]], ends[grown.offsets[1:] - 1])
        weights = xp.ceil(training.weights[rows] * _STEPS) if training.weights.size else None

        def weighted(values: Array) -> Array:
            return values if weights is None else values * weights

        def means(cells: Array, values: Array, count: int) -> Array:
            return _sums(runtime, cells, weighted(values), count) / _sums(
                runtime, cells, weighted(1.0), count
            )

        versions = []
        for cells, count in ((trees, n_trees), (leaves, len(ends))):
            centred = y - xp.rint(means(cells, y, count))[cells]
            # Rounded, so that the weighted squares still sum exactly.
            squares = centred * centred if weights is None else xp.ceil(centred * centred / _STEPS)
            variances = means(trees, squares, n_trees) * (1 if weights is None else _STEPS)
            versions.append((weighted(centred), xp.maximum(variances, 1)[:, None]))
        return _Rows(trees, rows, weights, versions)


def _clusters(rows: int, sampling: Sampling, n_rows: int) -> int:
    """Those of about so many rows, or more of large ones: each is one piece of evidence."""
    return max(rows * sampling.n_clusters // n_rows, _ROWS_PER_LEVEL**2)


def _sums(runtime: Runtime, cells: Array, addends: Array | float, count: int) -> Array:
    """Not `bincount`: CuPy's takes a copy of all the bins for each block of threads."""
    totals = runtime.xp.zeros(count)
    runtime.xp.add.at(totals, cells, addends)
    return totals


def _in_steps(runtime: Runtime, y: Array, trees: Array, begins: Array, ends: Array) -> Array:
    """Each tree's run of `y` as whole numbers up to _STEPS, with wild values clipped."""
    xp = runtime.xp
    lows, highs = xp.full(len(ends), np.inf), xp.full(len(ends), -np.inf)
    xp.minimum.at(lows, trees, y)
    xp.maximum.at(highs, trees, y)
    sample = xp.sort(
        y[begins[:, None] + xp.arange(_SAMPLE) * (ends - begins)[:, None] // _SAMPLE], axis=1
    )
    low, high = sample[:, _TAIL], sample[:, -1 - _TAIL]
    # Labels that are nearly always the same have no range, and nothing wild.
    reach = xp.where(high > low, high - low, np.inf)
    lows, highs = xp.maximum(lows, low - reach), xp.minimum(highs, high + reach)
    scales = _STEPS / xp.maximum(highs - lows, LEAST_REACH)
    return xp.rint((xp.clip(y, lows[trees], highs[trees]) - lows[trees]) * scales[trees])


def _names_matter(runtime: Runtime, scores: Array) -> Array:
    """(trees, 1): whether levels that are neighbours by name have like means, as postcodes do."""
    products, sum_rows = scores[:, 1:] * scores[:, :-1], runtime.backend.sum_rows
    return (sum_rows(products) > _NAME_ERRORS * runtime.xp.sqrt(sum_rows(products**2)))[:, None]


def _draw_effects(
    runtime: Runtime, means: Array, variances: Array, evidence: Array, normals: Array
) -> tuple[Array, Array]:
    """A posterior draw of each level's effect, and the share of the variance that the effects have.

    Arrays are (trees, levels). In units of the labels' spread, a mean of n rows has the expected
    square ``signal + (1 - signal) / n``, from which the signal is estimated. A lone row tells
    nothing of it.
    """
    xp = runtime.xp

    def over_levels(values: Array) -> Array:
        return runtime.backend.sum_rows(values)[:, None]

    means, rows = means / xp.sqrt(variances), xp.maximum(evidence, 1)
    repeats = 1 - 1 / rows
    excess = over_levels((rows - 1) * means**2 - repeats)
    error = xp.sqrt(2 * over_levels(repeats**2))
    signal = (excess - _CAUTION * error) / xp.maximum(over_levels((rows - 1) * repeats), 1)
    signal = xp.clip(signal, _LEAST_VARIANCE, 1 - _LEAST_VARIANCE)
    # A normal prior would shrink a lone large effect away. The largest of L squared normals is
    # about 2 log L, so a level beyond that has a prior of its own.
    chance = 2 * np.log(means.shape[1]) + 2 * _CAUTION
    priors = xp.maximum(signal, repeats * (means**2 - chance / rows))
    shrunk = priors * evidence / (priors * evidence + 1 - signal)
    return shrunk * means + xp.sqrt(priors * (1 - shrunk)) * normals, signal
