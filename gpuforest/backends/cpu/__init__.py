"""The CPU back end. Each method allocates, calls one compiled loop, and runs on one thread."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import joblib
import llvmlite.binding
import numpy as np
import psutil
import scipy.sparse
import scipy.special

from gpuforest.backends.cpu import cholesky, growing, leaves, lookup, neighbours, ranks
from gpuforest.backends.cpu.gram import Gram
from gpuforest.backends.cpu.lanes import HALF, LANES
from gpuforest.backends.cpu.sampling import CHOOSING, ROW_MASK, draw
from gpuforest.backends.layout import (
    MAX_BUCKETS,
    ROW_BITS,
    Array,
    Labels,
    Leaves,
    LocalData,
    Neighbourhoods,
    Rules,
    Sampling,
    Seeds,
    Summaries,
    Training,
    Trees,
)


def _most_rows(sampling: Sampling) -> tuple[int, int]:
    """The most distinct rows that a tree draws in one role, and the most members that it has."""
    limits = sampling.limits.astype(np.int64)
    if sampling.choosers:
        limits = np.maximum(limits - sampling.choosers, sampling.choosers)
    if sampling.units.size:
        limits = np.sort(np.bincount(sampling.units + 1)[1:])[::-1].cumsum()[limits - 1]
    return int(limits[0]), int(limits.sum())


def _leaves(starts: Array, members: Array) -> Leaves:
    return Leaves(starts[:-1], starts[1:], members[: starts[-1]])


def _spans(neighbourhoods: Neighbourhoods) -> Array:
    return np.empty((neighbourhoods.found.shape[1], 2), np.int64)


class CpuBackend:
    """See `Backend`."""

    name = "cpu"
    xp: Any = np
    threaded = True
    batch_bytes = 48 * 2**20
    faults: tuple[type[Exception], ...] = ()

    def describe(self) -> str:
        return f"{llvmlite.binding.get_host_cpu_name()} with {joblib.cpu_count()} cores"

    def activate(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def free_bytes(self) -> int:
        return psutil.virtual_memory().available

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

    def rank_codes(self, values: Array, edges: Array, offsets: Array) -> Array:
        codes = np.empty(values.shape, np.uint16)
        values = values.view()
        values.flags.writeable = False  # so that read-only input needs no second compilation
        block, below = np.empty(ranks.BLOCK), np.empty(ranks.BLOCK, np.int64)
        ranks.rank_codes(values, edges, offsets, block, below, codes)
        return codes

    def choosing_draws(self, sampling: Sampling, keys: Array, n_rows: int) -> Array:
        draws = np.zeros((len(keys), n_rows), np.uint8)
        entries, all_rows = np.empty(n_rows + LANES, np.uint32), np.empty(0, np.int32)
        for tree_draws, tree_keys in zip(draws, keys, strict=True):
            drawn = entries[: draw(sampling, tree_keys, CHOOSING, all_rows, n_rows, entries)]
            tree_draws[drawn & ROW_MASK] = drawn >> ROW_BITS
        return draws

    def growth_bytes(self, training: Training, rules: Rules, sampling: Sampling) -> int:
        rows, members = _most_rows(sampling)
        histograms = (rules.channels + 1) * (MAX_BUCKETS + 1) * LANES * 24
        return 32 * rows + 24 * (rows // rules.min_samples_leaf) + 4 * members + histograms

    def growth_batch(self, training: Training) -> int:
        return max(1, 2**23 // training.codes.size)

    def grow(
        self, training: Training, rules: Rules, sampling: Sampling, seeds: Seeds, stop: np.ndarray
    ) -> tuple[Trees, Leaves, Array]:
        n_trees, (rows, members) = len(seeds.keys), _most_rows(sampling)
        most_leaves = n_trees * max(1, rows // rules.min_samples_leaf)
        grown = growing.Grown(
            np.empty(most_leaves, np.uint64),
            np.zeros(n_trees + 1, np.int64),
            np.zeros(most_leaves + 1, np.int64),
            np.empty(n_trees * members, np.int32),
            np.zeros((n_trees, training.codes.shape[1])),
        )
        scratch = growing.Growth.for_rows(rows, training, rules, seeds)
        growing.grow(training, rules, sampling, seeds, stop, scratch, grown)
        del scratch
        count = grown.offsets[-1]
        grown.splits.resize(count, refcheck=False)
        trees = Trees(grown.splits, grown.offsets)
        return trees, _leaves(grown.starts[: count + 1], grown.members), grown.gains

    def fill(self, trees: Trees, seeds: Seeds, sampling: Sampling, codes: Array) -> Leaves:
        rows, most_members = _most_rows(sampling)
        starts = np.zeros(len(trees.splits) + 1, np.int64)
        members = np.empty(len(seeds.keys) * most_members, np.int32)
        leaves.fill(trees, seeds, sampling, codes, lookup.Walk.for_rows(rows), starts, members)
        return _leaves(starts, members)

    def find_leaves(
        self, trees: Trees, seeds: Seeds, sampling: Sampling, codes: Array, rows: Array
    ) -> Array:
        found = np.full((len(codes), len(seeds.keys)), -1, np.int64)
        walk = lookup.Walk.for_rows(len(codes))
        lookup.find_leaves(trees, seeds, sampling, codes, rows, walk, found)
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
        codes: Array,
        rows: Array,
        values: Array,
    ) -> tuple[Array, Array]:
        sums, counts = np.zeros((len(codes), values.shape[1])), np.zeros(len(codes), np.int32)
        walk = lookup.Walk.for_rows(len(codes))
        lookup.sum_leaf_values(trees, seeds, sampling, codes, rows, values, walk, sums, counts)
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
        spans = _spans(neighbourhoods)
        neighbours.weight_rows(
            neighbourhoods, weights, columns, spans, *bitmaps, data, indices, indptr
        )
        return data[: indptr[-1]], indices[: indptr[-1]], indptr

    def moments(
        self, neighbourhoods: Neighbourhoods, summaries: Summaries, data: LocalData, origins: Array
    ) -> Array:
        width = origins.shape[1] + 1
        matrices = np.empty((len(origins) + 2, width, width))  # the last two take an overrun
        recent = np.zeros(min(neighbours.RECENT, len(data.y)), np.uint16)
        gram = Gram.for_rows(neighbours.LISTED, width - 2)
        scratch = _spans(neighbourhoods), recent, gram, np.empty(width)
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
        scratch = _spans(neighbourhoods), np.zeros((2 + count, width + HALF))
        neighbours.influences(
            neighbourhoods, summaries, data, origins, directions, residuals, *scratch, means
        )
        return means

    def solve(self, matrices: Array, ridges: Array, sides: Array) -> Array:
        solutions, work = np.empty_like(sides), cholesky.Cholesky.for_size(ridges.shape[1])
        if not cholesky.solve(matrices, ridges, sides, work, solutions):
            raise np.linalg.LinAlgError("A local ridge system is not positive definite.")
        return solutions
