"""The CPU back end. Each method allocates, calls one compiled loop, and runs on one thread."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import joblib
import llvmlite.binding
import numpy as np
import scipy.sparse
import scipy.special

from gpuforest.backends.cpu import (
    binning,
    cholesky,
    growing,
    leaves,
    lookup,
    memory,
    neighbours,
    rare,
    sparse_gram,
)
from gpuforest.backends.cpu.columns import fits_one_group, surveyed_width
from gpuforest.backends.cpu.gram import Gram
from gpuforest.backends.cpu.lanes import HALF, LANES
from gpuforest.backends.layout import (
    MAX_BUCKETS,
    Array,
    Labels,
    Leaves,
    LocalData,
    Neighbourhoods,
    RareCells,
    Rules,
    Sampling,
    Seeds,
    Summaries,
    Training,
    Trees,
)
from gpuforest.backends.runtime import spans

# Cells of X times trees in one task: enough to outweigh the call, few enough to share out.
_TASK_CELLS = 2**23
# A tree reads few columns of a table that is wider than this, but each task may copy them all.
_WIDE = 256
# Of wide queries, those that pass all trees together: what a core's cache holds, or a few vectors.
_WALKED_BYTES, _FEWEST_WALKED = 2**20, 64


def _leaves(starts: Array, members: Array) -> Leaves:
    return Leaves(starts[:-1], starts[1:], members[: starts[-1]])


def _leaf_spans(neighbourhoods: Neighbourhoods) -> Array:
    return np.empty((neighbourhoods.found.shape[1], 2), np.int64)


class CpuBackend:
    """See `Backend`."""

    name = "cpu"
    xp: Any = np
    threaded = True
    batch_bytes = 48 * 2**20  # about a thread's share of the last cache
    faults: tuple[type[Exception], ...] = ()

    def describe(self) -> str:
        return f"{llvmlite.binding.get_host_cpu_name()} with {joblib.cpu_count()} cores"

    def activate(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def free_bytes(self) -> int:
        return memory.free_bytes()

    def release(self, spare: float) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def asarray(self, array: Any, order: Literal["C", "K"] = "C") -> Array:
        if hasattr(array, "__cuda_array_interface__"):
            array = np.from_dlpack(array, device="cpu")
        return np.asarray(array, order=order)

    def floats(self, array: Any) -> Array:
        array = self.asarray(array, "K")
        exact = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
        return np.asarray(array, exact, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def csr(self, data: Array, indices: Array, indptr: Array, columns: int) -> Any:
        return scipy.sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, columns))

    def erfcx(self, x: Array) -> Array:
        return scipy.special.erfcx(x)

    def sum_rows(self, array: Array) -> Array:
        return np.ascontiguousarray(array).sum(axis=-1)

    def map_to_bins(self, values: Array, edges: Array, offsets: Array) -> Array:
        X_binned = np.empty(values.shape, np.uint16)
        values = values.view()
        values.flags.writeable = False  # so that read-only input needs no second compilation
        block, below = np.empty(binning.BLOCK), np.empty(binning.BLOCK, np.int64)
        binning.map_to_bins(values, edges, offsets, block, below, X_binned)
        return X_binned

    def growth_bytes(self, training: Training, rules: Rules, sampling: Sampling) -> int:
        # For a row: two halves of entries and labels, and its walk. For a leaf: its split and
        # start. For a histogram's cell: a word in a tile, and two in the whole node.
        histograms = (rules.channels + 1) * (MAX_BUCKETS + 1) * LANES * 24
        by_row = 8 * len(training.X_binned) * growing.labels_by_row(training)
        if training.rare.starts.size:  # a `Reader`, and the words of a whole node
            words = 1 if rules.labels == Labels.CLASSES else rules.channels
            by_row += (24 + 8 * words) * len(training.X_binned)
        rows, leaves = sampling.max_rows, sampling.max_rows // rules.min_samples_leaf
        staged = 2 * LANES * fits_one_group.py_func(rules.max_features, training.X_binned.shape[1])
        return (32 + staged) * rows + 24 * leaves + 4 * sampling.max_members + histograms + by_row

    def fill_bytes(self, sampling: Sampling) -> int:
        # For a row: its walk, and the start of a leaf twice over. Callers copy the members too.
        return 56 * sampling.max_rows + 4 * sampling.max_members

    def growth_batch(self, X_binned: Array) -> int:
        return max(1, _TASK_CELLS // (len(X_binned) * min(_WIDE, X_binned.shape[1])))

    def rare_cells(self, X_binned: Array, rules: Rules) -> RareCells:
        return (
            rare.find(X_binned)
            if X_binned.shape[1] > surveyed_width.py_func(rules.max_features)
            else RareCells.none(np)
        )

    def grow(
        self, training: Training, rules: Rules, sampling: Sampling, seeds: Seeds, stop: np.ndarray
    ) -> tuple[Trees, Leaves, Array]:
        n_trees, rows, members = len(seeds.keys), sampling.max_rows, sampling.max_members
        most_leaves = n_trees * max(1, rows // rules.min_samples_leaf)
        grown = growing.Grown(
            np.empty(most_leaves, np.uint64),
            np.zeros(n_trees + 1, np.int64),
            np.zeros(most_leaves + 1, np.int64),
            np.empty(n_trees * members, np.int32),
            np.zeros((n_trees, training.X_binned.shape[1])),
        )
        scratch = growing.Growth.for_rows(rows, training, rules, seeds)
        growing.grow(training, rules, sampling, seeds, stop, scratch, grown)
        del scratch
        count = grown.offsets[-1]
        grown.splits.resize(count, refcheck=False)
        trees = Trees(grown.splits, grown.offsets)
        return trees, _leaves(grown.starts[: count + 1], grown.members), grown.gains

    def fill(self, trees: Trees, seeds: Seeds, sampling: Sampling, X_binned: Array) -> Leaves:
        rows, most_members = sampling.max_rows, sampling.max_members
        starts = np.zeros(len(trees.splits) + 1, np.int64)
        members = np.empty(len(seeds.keys) * most_members, np.int32)
        leaves.fill(trees, seeds, sampling, X_binned, lookup.Walk.for_rows(rows), starts, members)
        return _leaves(starts, members)

    def find_leaves(
        self, trees: Trees, seeds: Seeds, sampling: Sampling, X_binned: Array, rows: Array
    ) -> Array:
        found = np.full((len(X_binned), len(seeds.keys)), -1, np.int64)
        walk = lookup.Walk.for_queries(X_binned, seeds)
        lookup.find_leaves(trees, seeds, sampling, X_binned, rows, walk, found)
        return found

    def widen(self, trees: Trees, leaves: Leaves, found: Array, size: int) -> tuple[Array, Array]:
        firsts, counts = np.full_like(found, -1), np.zeros_like(found)
        lookup.widen(trees, leaves, found, size, firsts, counts)
        return firsts, counts

    def leaf_means(self, filled: Leaves, /, training: Training, rules: Rules) -> Array:
        means = np.zeros((len(filled.begins), rules.channels + (training.weights.size > 0)))
        classes = rules.labels == Labels.CLASSES
        leaves.leaf_means(filled, training.targets, training.weights, classes, means)
        return means

    def sum_leaf_values(
        self,
        trees: Trees,
        seeds: Seeds,
        sampling: Sampling,
        X_binned: Array,
        rows: Array,
        values: Array,
    ) -> tuple[Array, Array]:
        sums, counts = np.zeros((len(X_binned), values.shape[1])), np.zeros(len(X_binned), np.int32)
        count, width = X_binned.shape
        together = _WALKED_BYTES // (X_binned.itemsize * width) if width > _WIDE else count
        for at in spans(count, max(_FEWEST_WALKED, together)):
            walk = lookup.Walk.for_queries(X_binned[at], seeds)
            lookup.sum_leaf_values(
                trees, seeds, sampling, X_binned[at], rows[at], values, walk, sums[at], counts[at]
            )
        return sums, counts

    def weight_rows(
        self, neighbourhoods: Neighbourhoods, weights: Array, columns: Array, n_rows: int
    ) -> tuple[Array, Array, Array]:
        found, (begins, ends, _) = neighbourhoods
        visits = np.where(found < 0, 0, ends[found] - begins[found]).sum(axis=1)
        room = np.minimum(visits, n_rows).sum()
        data, indices = np.empty(room), np.empty(room, np.int32)
        indptr = np.zeros(len(found) + 1, np.int64)
        words = n_rows // 64 + 1
        bitmaps = [np.zeros(size, np.int64) for size in (words, words // 64 + 1, words)]
        scratch = _leaf_spans(neighbourhoods), *bitmaps
        neighbours.weight_rows(neighbourhoods, weights, columns, *scratch, data, indices, indptr)
        return data[: indptr[-1]], indices[: indptr[-1]], indptr

    def moments(
        self, neighbourhoods: Neighbourhoods, summaries: Summaries, data: LocalData, origins: Array
    ) -> Array:
        width = origins.shape[1] + 1
        matrices = np.empty((len(origins) + 2, width, width))  # the last two take an overrun
        recent = np.zeros(min(neighbours.RECENT, len(data.y)), np.uint16)
        gram = Gram.for_rows(neighbours.LISTED, width - 2)
        scratch = (
            _leaf_spans(neighbourhoods),
            recent,
            gram,
            np.zeros(width * (width - 1) // 2 + HALF),
        )
        neighbours.moments(neighbourhoods, summaries, data, origins, *scratch, matrices)
        return matrices[:-2]

    def influences(
        self,
        neighbourhoods: Neighbourhoods,
        summaries: Summaries,
        data: LocalData,
        origins: Array,
        directions: Array,
        residuals: Array,
    ) -> Array:
        queries, count, width = directions.shape
        means = np.zeros((queries, count, neighbourhoods.found.shape[1]))
        scratch = _leaf_spans(neighbourhoods), np.zeros((2 + count, width + HALF))
        neighbours.influences(
            neighbourhoods, summaries, data, origins, directions, residuals, *scratch, means
        )
        return means

    def solve(self, matrices: Array, ridges: Array, sides: Array) -> Array:
        solutions, work = np.empty_like(sides), cholesky.Cholesky.for_size(ridges.shape[1])
        if not cholesky.solve(matrices, ridges, sides, work, solutions):
            raise np.linalg.LinAlgError("A local ridge system is not positive definite.")
        return solutions

    def sparse_gram(self, columns: Array, values: Array, size: int) -> Array:
        gram = np.zeros((size, size), np.int64)
        sparse_gram.add_products(columns, values, gram)
        return gram
