"""A grown forest, and the queries that are put to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.layout import Array, Leaves, Sampling, Seeds, Trees
from gpuforest.backends.runtime import Runtime
from gpuforest.data.binning import BinMapper


class Batch(NamedTuple):
    """Some queries, on the device."""

    X_binned: Array
    values: Array | None  # their raw columns; None for training rows, which a model has already
    rows: Array  # the training rows that they are, if they are taken out of bag; optional

    @classmethod
    def of(cls, runtime: Runtime, mapper: BinMapper, rows: Any, bins_only: bool = False) -> "Batch":
        """New queries, from rows of numbers."""
        new = runtime.xp.empty(0, np.int32)
        if bins_only:
            X_binned = mapper.bins(runtime, rows)
            return cls(X_binned, X_binned[:, :0], new)
        values = mapper.load(runtime, rows)
        return cls(mapper.transform(runtime, values), values, new)

    def take(self, places: Array) -> "Batch":
        values = None if self.values is None else self.values[places]
        rows = self.rows[places] if self.rows.size else self.rows
        return Batch(self.X_binned[places], values, rows)


class Queries(NamedTuple):
    """Queries that are binned a batch at a time, so that scratch does not grow with them."""

    size: int
    batch: Callable[[slice], Batch]

    def within(self, rows: slice) -> "Queries":
        def batch(span: slice) -> Batch:
            return self.batch(slice(rows.start + span.start, rows.start + span.stop))

        return Queries(rows.stop - rows.start, batch)


@dataclass
class Forest:
    trees: Trees
    seeds: Seeds
    sampling: Sampling
    X_binned: Array  # of the training rows; it has no rows in a model that only predicts
    means: Array  # as `Backend.leaf_means`, but float32 if that holds them exactly; optional
    members: int  # in all leaves
    visits: float  # members of a typical query's leaves
    # L follows from the rest. It is kept only where it fits, and never saved.
    leaves: Leaves | None = field(default=None, init=False)

    @property
    def n_trees(self) -> int:
        return len(self.seeds.keys)

    @property
    def query_bytes(self) -> int:
        """Scratch for binning a query and finding its leaves."""
        return 20 * self.X_binned.shape[1] + 8 * self.n_trees + 32

    @property
    def leaves_bytes(self) -> int:
        return leaves_bytes(len(self.trees.splits), self.members)

    def map(
        self, runtime: Runtime, queries: Queries, work: Callable[[Batch], Array]
    ) -> Iterator[Array]:
        """Apply `work`, which may call `find` or `average`, to each batch of queries."""
        row_bytes = self.query_bytes + 24 * self.means.shape[1]
        return runtime.map_rows(
            lambda span: work(queries.batch(span)), queries.size, row_bytes, "Predicting"
        )

    def first(self, count: int) -> "Forest":
        """The first trees, sharing this forest's arrays."""
        if count >= self.n_trees:
            return self
        offsets, share = self.trees.offsets[: count + 1], count / self.n_trees
        leaves = int(offsets[-1])
        keys, level_offsets, level_ranks = self.seeds
        first = replace(
            self,
            trees=Trees(self.trees.splits[:leaves], offsets),
            seeds=Seeds(keys[:count], level_offsets, level_ranks[:count]),
            members=int(self.members * share),
            visits=self.visits * share,
        )
        if self.leaves is not None:
            begins, ends, members = self.leaves
            first.leaves = Leaves(begins[:leaves], ends[:leaves], members)
        return first

    def followed_by(self, runtime: Runtime, more: "Forest") -> "Forest":
        """With further trees, which drew from the same rows in the same way."""
        join, (keys, level_offsets, level_ranks) = runtime.xp.concatenate, self.seeds
        offsets = join([self.trees.offsets, more.trees.offsets[1:] + len(self.trees.splits)])
        return replace(
            more,
            trees=Trees(join([self.trees.splits, more.trees.splits]), offsets),
            seeds=Seeds(
                join([keys, more.seeds.keys]),
                level_offsets,
                join([level_ranks, more.seeds.level_ranks]),
            ),
            means=join([self.means, more.means]),
            members=self.members + more.members,
            visits=self.visits + more.visits,
        )

    def out_of_bag(self, runtime: Runtime, rows: Array | None = None) -> Queries:
        """These training rows (int32), or all, as queries to the trees that did not draw them."""

        def batch(span: slice) -> Batch:
            if rows is not None:
                return Batch(self.X_binned[rows[span]], None, rows[span])
            numbers = runtime.xp.arange(span.start, span.stop, dtype=np.int32)
            return Batch(self.X_binned[span], None, numbers)

        return Queries(len(self.X_binned if rows is None else rows), batch)

    def find(self, runtime: Runtime, batch: Batch) -> Array:
        return runtime.backend.find_leaves(
            self.trees, self.seeds, self.sampling, batch.X_binned, batch.rows
        )

    def average(self, runtime: Runtime, batch: Batch, channels: int) -> Array:
        """A @ targets, from the leaves' means. NaN where no tree counts."""
        sums, counts = runtime.backend.sum_leaf_values(
            self.trees, self.seeds, self.sampling, batch.X_binned, batch.rows, self.means
        )
        masses = counts if sums.shape[1] == channels else sums[:, channels]
        return sums[:, :channels] / runtime.xp.where(counts > 0, masses, np.nan)[:, None]


def leaves_bytes(leaves: int, members: int) -> int:
    return 8 * leaves + 4 * members
