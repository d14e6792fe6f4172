"""A training table, read and binned, with its weights and groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import Array, Scale
from gpuforest.backends.runtime import Runtime, refuse_beyond
from gpuforest.data.binning import BinMapper, Tails
from gpuforest.data.table import read_training
from gpuforest.data.vectors import number_clusters

_LEAST_WEIGHT = 1e-100  # relative to the largest, so that squares of weights do not underflow


@dataclass
class Dataset:
    """Rows of weight 0 keep their places, but no tree draws them and no statistic reads them."""

    bin_mapper: BinMapper
    tails: Tails
    scale: Scale
    values: Array  # (n, p), of any numeric type, wherever the user had it; maybe theirs, or sparse
    X_binned: Array
    weights: Array  # as `Training.weights`; absent if those above 0 are all equal
    kept: np.ndarray | None  # the rows of positive weight, on the host; None if that is all
    clusters: Array  # as `Sampling.clusters`
    n_clusters: int
    has_copies: bool = False  # whether the clusters are copies of a row, and not the user's groups

    @classmethod
    def read(
        cls, runtime: Runtime, table: Any, categorical: Any, weights: Array | None, groups: Any
    ) -> "Dataset":
        backend, xp = runtime.backend, runtime.xp
        rows, width = table.shape
        kept, relative = None, xp.empty(0)
        if weights is not None:
            positive = weights > 0
            if not any_true(positive):
                raise ValueError("sample_weight must contain at least one non-zero weight.")
            if any_true(~positive):
                kept = backend.to_host(xp.flatnonzero(positive))
            weights = xp.where(positive, xp.maximum(weights / weights.max(), _LEAST_WEIGHT), 1.0)
            relative = weights if any_true(weights < 1) else relative
        clusters, n_clusters = number_clusters(backend, groups, kept, rows)

        schema, values = read_training(table, categorical, kept, backend)
        refuse_beyond(
            backend.free_bytes(), 2 * rows * width, "The bins of X", "Use fewer rows or columns."
        )
        # Finding edges reads columns and binning reads rows. Where there is room, one upload serves
        # both.
        fits = not issparse(values) and values.nbytes <= runtime.cache_memory // 2
        table = backend.asarray(values, "K") if fits else values
        bin_mapper, tails, scale = BinMapper.fit(
            runtime, schema, table, None if kept is None else backend.asarray(kept)
        )

        def to_bins(span: slice) -> Array:
            return bin_mapper.bins(runtime, table[span])

        X_binned = runtime.stack(runtime.map_rows(to_bins, rows, 20 * width, "Binning"), rows)
        return cls(
            bin_mapper,
            tails,
            scale,
            values,
            X_binned,
            relative,
            kept,
            backend.asarray(clusters),
            n_clusters,
        )

    @property
    def n_kept(self) -> int:
        return len(self.X_binned) if self.kept is None else len(self.kept)

    def folds(self, runtime: Runtime, count: int, seed: list[int]) -> np.ndarray:
        """(n,) uint8, on the host: random folds of whole clusters, as equal in number as can be."""
        folds = (np.random.default_rng(seed).permutation(self.n_clusters) % count).astype(np.uint8)
        return folds[runtime.backend.to_host(self.clusters)] if self.clusters.size else folds

    def take(self, runtime: Runtime, rows: np.ndarray) -> "Dataset":
        """A copy of these rows of positive weight, in the same bins."""
        backend, clusters, count = runtime.backend, self.clusters, len(rows)
        places = backend.asarray(rows)
        if clusters.size:
            distinct, clusters = runtime.xp.unique(clusters[places], return_inverse=True)
            clusters, count = clusters.astype(np.int32), len(distinct)
        return replace(
            self,
            values=self.values[rows],
            X_binned=self.X_binned[places],
            weights=self.weights[places] if self.weights.size else self.weights,
            kept=None,
            clusters=clusters,
            n_clusters=count,
        )

    def block(self, runtime: Runtime, rows: slice | np.ndarray, columns: Array) -> Array:
        """Some of the values, as `Backend.floats`."""
        if issparse(self.values):
            return runtime.backend.floats(
                self.values[rows][:, runtime.backend.to_host(columns)].toarray()
            )
        return runtime.backend.floats(runtime.backend.asarray(self.values[rows], "K")[:, columns])

    def keep(self, runtime: Runtime, array: Array) -> Array:
        """The rows of `array` that have a positive weight."""
        return array if self.kept is None else array[runtime.backend.asarray(self.kept)]

    def mask(self, runtime: Runtime, targets: Array) -> Array:
        """`targets`, with those of no weight replaced by one that counts."""
        if self.kept is None:
            return targets
        return runtime.xp.ascontiguousarray(
            runtime.xp.where(self.clusters >= 0, targets.T, targets[int(self.kept[0]), ..., None]).T
        )
