"""Queries' neighbourhoods, in bounded memory, and the weight matrix A that they make.

Where all of L fits, it is built once and kept. Otherwise each round of queries rebuilds it a batch
of trees at a time and keeps only the leaves that they land in. Either way a query meets the same
members in the same order, so its results do not depend on the memory.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gpuforest.backends.layout import (
    Array,
    Labels,
    Leaves,
    Neighbourhoods,
    Rules,
    Seeds,
    Training,
    Trees,
)
from gpuforest.backends.runtime import Runtime, refuse_beyond, spans
from gpuforest.forest.model import Batch, Forest, Queries, join_leaves, leaves_bytes

Work: TypeAlias = Callable[[Batch, Neighbourhoods], Any]

# Scratch for each member of a query's leaves while its row of A is assembled and used.
VISIT_BYTES = 48


def map_neighbourhoods(
    runtime: Runtime,
    forest: Forest,
    queries: Queries,
    prepare: Callable[[Leaves], Work],
    query_bytes: float,
) -> Iterator[Any]:
    """Apply ``prepare(leaves)`` to each batch of queries, for which it needs `query_bytes` each."""
    query_bytes += forest.query_bytes
    whole = leaves_bytes(len(forest.trees.splits), forest.members)
    if forest.leaves is None and whole <= runtime.cache_memory:
        whole_leaves(runtime, forest)

    def in_round(rows: slice, leaves: Leaves, found: Array | None) -> Iterator[Any]:
        work = prepare(leaves)

        def run(span: slice) -> Any:
            batch = queries.batch(slice(rows.start + span.start, rows.start + span.stop))
            own = forest.find(runtime, batch) if found is None else found[span]
            return work(batch, Neighbourhoods(own, leaves))

        return runtime.map_rows(run, rows.stop - rows.start, query_bytes, "Predicting")

    if forest.leaves is not None:
        yield from in_round(slice(0, queries.size), forest.leaves, None)
        return
    held_bytes = 8 * forest.n_trees + leaves_bytes(forest.n_trees, int(forest.visits))
    what = "One query's neighbours"
    refuse_beyond(runtime.memory, 2 * held_bytes, what, "Raise max_memory.")
    for rows in spans(queries.size, runtime.memory // (2 * held_bytes)):
        yield from in_round(rows, *_visited_leaves(runtime, forest, queries, rows))


def whole_leaves(runtime: Runtime, forest: Forest) -> Leaves:
    if forest.leaves is None:
        parts = list(_refill(runtime, forest, lambda *part: part[-1]))
        forest.leaves = runtime.finished(join_leaves(runtime, parts))
    return forest.leaves


def leaf_sizes(runtime: Runtime, forest: Forest) -> Array:
    sizes = _refill(
        runtime, forest, lambda *part: (part[-1].ends - part[-1].begins).astype(np.uint32)
    )
    return runtime.join(list(sizes))


def _refill(
    runtime: Runtime, forest: Forest, keep: Callable[[slice, int, Leaves], Any]
) -> Iterator[Any]:
    """``keep(trees, first leaf, leaves)`` for each batch of trees."""
    backend, xp, (keys, level_offsets, level_ranks) = runtime.backend, runtime.xp, forest.seeds
    offsets = backend.to_host(forest.trees.offsets)

    def fill(batch: slice) -> Any:
        first, last = int(offsets[batch.start]), int(offsets[batch.stop])
        own_offsets = forest.trees.offsets[batch.start : batch.stop + 1] - first
        trees = Trees(forest.trees.splits[first:last], own_offsets)
        seeds = Seeds(keys[batch], level_offsets, level_ranks[batch])
        leaves = backend.fill(trees, seeds, forest.sampling, forest.codes)
        if (leaves.begins == leaves.ends).any():  # only an edited file gets here
            raise ValueError("The model's trees and training rows are inconsistent.")
        return keep(batch, first, leaves)

    training = Training(forest.codes, xp.empty((0, 1)), xp.empty(0), xp.empty((0, 0), np.float32))
    tree_bytes = backend.growth_bytes(
        training, Rules(Labels.VALUES, 1, 1, 1, 2, 1), forest.sampling
    )
    budget = runtime.beside_cache(tree_bytes)
    threads, size = runtime.within_memory(tree_bytes, "Filling one tree's leaves", budget)
    batches = spans(forest.n_trees, min(size, backend.growth_batch(training)))
    return runtime.map(fill, batches, "Filling leaves", threads)


def _visited_leaves(
    runtime: Runtime, forest: Forest, queries: Queries, rows: slice
) -> tuple[Leaves, Array]:
    """The leaves that some queries land in, and `Neighbourhoods.found` numbered to match."""
    xp, count = runtime.xp, rows.stop - rows.start

    def find(span: slice) -> Array:
        return forest.find(
            runtime, queries.batch(slice(rows.start + span.start, rows.start + span.stop))
        )

    found = runtime.stack(
        runtime.map_rows(find, count, forest.query_bytes, "Finding leaves"), count
    )
    batches = {}

    def keep(trees: slice, first: int, leaves: Leaves) -> Leaves:
        own = found[:, trees]
        visited = xp.unique(own[own >= 0])
        found[:, trees] = xp.where(own >= 0, xp.searchsorted(visited, own), -1)
        begins = leaves.begins[visited - first]
        sizes = leaves.ends[visited - first] - begins
        ends = xp.cumsum(sizes)
        positions = xp.arange(int(sizes.sum()))
        positions += (begins - (ends - sizes))[xp.searchsorted(ends, positions, side="right")]
        batches[trees.start] = trees, len(visited)
        return Leaves(ends - sizes, ends, leaves.members[positions])

    leaves = join_leaves(runtime, list(_refill(runtime, forest, keep)))
    base = 0
    for _, (trees, visited) in sorted(batches.items()):
        found[:, trees] += (found[:, trees] >= 0) * base
        base += visited
    return leaves, found


def weight_matrix(
    runtime: Runtime, forest: Forest, queries: Queries, weights: Array
) -> tuple[Array, Array, Array]:
    """A in CSR form: data, indices and indptr."""
    xp, n_rows = runtime.xp, len(forest.codes)

    def rows_of(batch: Batch, neighbourhoods: Neighbourhoods) -> tuple[Array, Array, Array]:
        return runtime.backend.weight_rows(neighbourhoods, weights, xp.empty(0, np.int32), n_rows)

    assemble = partial(
        map_neighbourhoods,
        runtime,
        forest,
        prepare=lambda _: rows_of,
        query_bytes=VISIT_BYTES * forest.visits,
    )
    # Neighbours recur across trees, so where the worst case is too large, a probe decides.
    free = min(runtime.memory, runtime.backend.free_bytes())
    if 12 * queries.size * min(n_rows, forest.visits) > free:
        probe = Queries(min(queries.size, 64), queries.batch)
        entries = sum(len(data) for data, _, _ in assemble(probe)) / probe.size
        cure = "Ask for fewer rows at a time, or raise max_memory."
        refuse_beyond(free, 12 * queries.size * entries, "The forest weights", cure)

    data, indices, indptrs = map(list, zip(*assemble(queries), strict=True))
    lengths = xp.concatenate([xp.zeros(1, np.int64), *map(xp.diff, indptrs)])
    narrow = sum(map(len, data)) < 2**31  # or the sparse matrix would widen the indices to match
    indptr = xp.cumsum(lengths).astype(np.int32 if narrow else np.int64)
    return runtime.join(data), runtime.join(indices), indptr
