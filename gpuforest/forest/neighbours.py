"""Queries' neighbourhoods, in bounded memory, and the weight matrix A that they make.

Where all of L fits, it is built once and kept. Otherwise each round of queries rebuilds it a batch
of trees at a time and keeps only the leaves that they land in. Either way a query meets the same
members in the same order, so its results do not depend on the memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import (
    ROW_BITS,
    Array,
    Leaves,
    Neighbourhoods,
    Seeds,
    Trees,
)
from gpuforest.backends.runtime import Runtime, refuse_beyond, spans
from gpuforest.forest.model import Batch, Forest, Queries
from gpuforest.forest.piles import LeafPile

type Work = Callable[[Batch, Neighbourhoods], Any]

# Scratch for each member of a query's leaves while its row of A is assembled and used.
VISIT_BYTES = 48
_WIDENING_BYTES = 48  # for each query and tree: a run of leaves, and what sorting those takes
_PROBED_QUERIES = 64
# All of L is prepared and kept if that takes no more than so many batches' scratch, or if one call
# visits each member so many times. Otherwise just the leaves that are visited are, in rounds.
_MODEST_BATCHES, _PAYING_VISITS = 6, 3


def map_neighbourhoods(
    runtime: Runtime,
    forest: Forest,
    queries: Queries,
    prepare: Callable[[Leaves], Work],
    query_bytes: float,
    min_leaf_size: int = 0,
    member_bytes: float = 0,
) -> Iterator[Any]:
    """Apply ``prepare(leaves)`` to each batch of queries, for which it needs `query_bytes` each.

    With a `min_leaf_size`, leaves are widened to it. `prepare` may keep `member_bytes` for each
    member of the leaves that it is given.
    """
    if forest.leaves is None and forest.leaves_bytes <= runtime.cache_memory:
        whole_leaves(runtime, forest)

    def in_round(queries: Queries, found: Array | None, leaves: Leaves) -> Iterator[Any]:
        work = prepare(leaves)

        def run(span: slice) -> Any:
            batch = queries.batch(span)
            own = forest.find(runtime, batch) if found is None else found[span]
            return work(batch, Neighbourhoods(own, leaves))

        return runtime.map_rows(run, queries.size, query_bytes + forest.query_bytes, "Predicting")

    prepared, modest = member_bytes * forest.members, _MODEST_BATCHES * runtime.backend.batch_bytes
    pays = queries.size * forest.visits >= _PAYING_VISITS * forest.members
    # Asking for the free memory takes longer than a query does, so that comes last.
    whole = not prepared or (
        (pays or prepared <= modest) and forest.leaves_bytes + prepared <= runtime.cache_memory
    )
    if forest.leaves is not None and whole and not min_leaf_size:
        yield from in_round(queries, None, forest.leaves)
        return

    # A round's leaves take half of the memory at most.
    room = runtime.memory // 2

    def find(queries: Queries) -> Array:
        found = forest.map(runtime, queries, partial(forest.find, runtime))
        return runtime.stack(found, queries.size)

    def in_refilled_round(queries: Queries) -> Iterator[Any]:
        found, leaves = _visited_leaves(runtime, forest, find(queries), min_leaf_size)
        size = _round_size(forest, min(room // 4, modest), min_leaf_size, member_bytes)
        if not member_bytes or size >= queries.size:
            yield from in_round(queries, found, leaves)
            return
        for rows in spans(queries.size, size):
            part = widen_leaves(runtime, forest.trees, leaves, found[rows], 0)
            yield from in_round(queries.within(rows), *part)

    one = _round_bytes(forest, min_leaf_size, member_bytes + 4 * (forest.leaves is None))
    refuse_beyond(runtime.memory, 2 * sum(one), "One query's neighbours", "Raise max_memory.")
    if forest.leaves is None:
        # Refilling is dear, and members are small beside what is prepared from them. So a round
        # holds as many members as it can, and they are prepared a part at a time.
        for rows in spans(queries.size, _round_size(forest, room * 3 // 4, min_leaf_size, 4)):
            yield from in_refilled_round(queries.within(rows))
        return
    spare = min(max(room - forest.leaves_bytes, room // 4), modest)
    for rows in spans(queries.size, _round_size(forest, spare, min_leaf_size, member_bytes)):
        own = queries.within(rows)
        yield from in_round(
            own, *widen_leaves(runtime, forest.trees, forest.leaves, find(own), min_leaf_size)
        )


def _round_bytes(forest: Forest, min_leaf_size: int, member_bytes: float) -> tuple[int, float]:
    """What a query adds to a round: for finding its leaves, and at most for their members."""
    trees = forest.n_trees
    # A subtree that has just reached a size is seldom three times as large.
    visits = forest.visits + min(3 * min_leaf_size * trees, forest.members)
    return trees * (24 + _WIDENING_BYTES * (min_leaf_size > 0)), member_bytes * visits


def _round_size(forest: Forest, room: int, min_leaf_size: int, member_bytes: float) -> int:
    """How many queries' leaves fit in `room`."""
    finding, visiting = _round_bytes(forest, min_leaf_size, member_bytes)
    # However many the queries, they visit no more than all the members.
    sharing = (room - member_bytes * forest.members) // finding
    return int(max(1, sharing, room // (finding + visiting)))


def widen_leaves(
    runtime: Runtime, trees: Trees, leaves: Leaves, found: Array, size: int
) -> Neighbourhoods:
    """Each found leaf as the smallest subtree around it with `size` members. Those may overlap."""
    xp = runtime.xp

    def widen(span: slice) -> Array:
        """A subtree is a run of leaves, which is packed into one number to find the distinct."""
        firsts, counts = runtime.backend.widen(
            trees, leaves, xp.ascontiguousarray(found[span]), size
        )
        return firsts << ROW_BITS | counts - (counts > 0)

    row_bytes = _WIDENING_BYTES * found.shape[1]
    if size > 1:
        runs = runtime.stack(runtime.map_rows(widen, len(found), row_bytes, "Tuning"), len(found))
    else:
        runs = found << ROW_BITS
    distinct, numbers = xp.unique(runs, return_inverse=True)
    unfound = int(distinct[0] < 0)
    firsts = distinct[unfound:] >> ROW_BITS
    lasts = firsts + (distinct[unfound:] & (2**ROW_BITS - 1))
    wide = Leaves(leaves.begins[firsts], leaves.ends[lasts], leaves.members)
    return Neighbourhoods(numbers.reshape(runs.shape) - unfound, wide)


def whole_leaves(runtime: Runtime, forest: Forest) -> Leaves:
    if forest.leaves is None:
        pile = LeafPile(runtime.xp)
        for span, batch in _refill(runtime, forest, lambda span, trees, leaves: (span, leaves)):
            pile.add(batch, span.stop / forest.n_trees)
        forest.leaves = runtime.finished(pile.leaves)
    return forest.leaves


def leaf_sizes(runtime: Runtime, forest: Forest) -> Array:
    def sizes(span: slice, trees: Trees, leaves: Leaves) -> Array:
        return (leaves.ends - leaves.begins).astype(np.uint32)

    return runtime.join(list(_refill(runtime, forest, sizes)))


def _refill(
    runtime: Runtime, forest: Forest, keep: Callable[[slice, Trees, Leaves], Any]
) -> Iterator[Any]:
    """``keep(span, trees, leaves)`` for each batch of trees, whose leaves are numbered from 0."""
    backend, (keys, level_offsets, level_ranks) = runtime.backend, forest.seeds
    offsets = backend.to_host(forest.trees.offsets)

    def fill(span: slice) -> Any:
        first, last = int(offsets[span.start]), int(offsets[span.stop])
        own_offsets = forest.trees.offsets[span.start : span.stop + 1] - first
        trees = Trees(forest.trees.splits[first:last], own_offsets)
        seeds = Seeds(keys[span], level_offsets, level_ranks[span])
        leaves = backend.fill(trees, seeds, forest.sampling, forest.X_binned)
        if any_true(leaves.begins == leaves.ends):  # only an edited file gets here
            raise ValueError("The model's trees and training rows are inconsistent.")
        return keep(span, trees, leaves)

    tree_bytes = backend.fill_bytes(forest.sampling)
    budget = runtime.beside_cache(tree_bytes)
    threads, size = runtime.within_memory(tree_bytes, "Filling one tree's leaves", budget)
    batches = spans(forest.n_trees, min(size, backend.growth_batch(forest.X_binned)))
    return runtime.map(fill, batches, "Filling leaves", threads)


def _visited_leaves(runtime: Runtime, forest: Forest, found: Array, size: int) -> Neighbourhoods:
    """Just the leaves in `found`, widened to `size`. It is renumbered to match."""
    xp = runtime.xp

    def keep(span: slice, trees: Trees, leaves: Leaves) -> tuple[slice, Leaves]:
        own = xp.maximum(found[:, span] - forest.trees.offsets[span.start], -1)
        alone = replace(runtime, n_jobs=1, verbose=False)
        found[:, span], (begins, ends, members) = widen_leaves(alone, trees, leaves, own, size)
        sizes = ends - begins
        if int(sizes.sum()) >= len(members):  # widened leaves overlap
            return span, Leaves(begins, ends, members)
        ends = xp.cumsum(sizes)
        positions = xp.arange(int(sizes.sum()))
        positions += (begins - (ends - sizes))[xp.searchsorted(ends, positions, side="right")]
        return span, Leaves(ends - sizes, ends, members[positions])

    parts, base = [], 0
    for span, leaves in _refill(runtime, forest, keep):
        found[:, span] += (found[:, span] >= 0) * base
        base += len(leaves.ends)
        parts.append(leaves)
    starts = np.cumsum([0, *(len(part.members) for part in parts)]).tolist()
    begins, ends = (
        xp.concatenate([part[side] + start for part, start in zip(parts, starts, strict=False)])
        for side in (0, 1)
    )
    members = runtime.join([parts.pop(0).members for _ in range(len(parts))])
    return Neighbourhoods(found, Leaves(begins, ends, members))


def weight_matrix(
    runtime: Runtime, forest: Forest, queries: Queries, weights: Array
) -> tuple[Array, Array, Array]:
    """A in CSR form: data, indices and indptr."""
    xp, n_rows = runtime.xp, len(forest.X_binned)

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
        probe = Queries(min(queries.size, _PROBED_QUERIES), queries.batch)
        entries = sum(len(data) for data, _, _ in assemble(probe)) / probe.size
        cure = "Ask for fewer rows at a time, or raise max_memory."
        refuse_beyond(free, 12 * queries.size * entries, "The forest weights", cure)

    data, indices, indptrs = map(list, zip(*assemble(queries), strict=True))
    lengths = xp.concatenate([xp.zeros(1, np.int64), *map(xp.diff, indptrs)])
    narrow = sum(map(len, data)) < 2**31  # or the sparse matrix would widen the indices to match
    indptr = xp.cumsum(lengths).astype(np.int32 if narrow else np.int64)
    return runtime.join(data), runtime.join(indices), indptr
