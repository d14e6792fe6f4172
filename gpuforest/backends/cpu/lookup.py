"""Rows down trees to their leaves."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import aligned_zeros, inline, int64, kernel
from gpuforest.backends.cpu.lanes import (
    LANES,
    bits,
    convert,
    count_ones,
    lane_numbers,
    load,
    prefetch,
    select,
    splat,
    store,
)
from gpuforest.backends.cpu.sampling import OUT_OF_BAG, ROW_MASK, draw
from gpuforest.backends.layout import (
    COLUMN_SHIFT,
    LEFT_LEAVES_SHIFT,
    Array,
    Leaves,
    Sampling,
    Seeds,
    Trees,
)

_BLOCK, _FEW_CATEGORIES = 256, 12
# _TEST and _UPPER are the halves of a split.
_SLOT, _NODE, _LEAF, _COUNT, _TEST, _UPPER, _BIN, _QUANTITIES = range(8)


class Walk(NamedTuple):
    """Scratch for sending rows down a tree."""

    entries: Array  # the rows
    reached: Array  # their leaves, numbered within the tree
    walkers: Array  # of a block, those on their way: [one of the quantities below, walker]
    starts: Array  # where each walker's row starts in the bins
    ranked: Array  # a copy of the bins, with one tree's ranks for categories; optional

    @classmethod
    def for_rows(cls, rows: int, to_rank: Array | None = None) -> "Walk":
        entries, reached = np.empty((2, rows + LANES), np.uint32)
        walkers = aligned_zeros((_QUANTITIES, _BLOCK), np.uint32)
        ranked = np.empty((0, 0), np.uint16) if to_rank is None else to_rank.copy()
        return cls(entries, reached, walkers, np.empty(_BLOCK, np.int64), ranked)

    @classmethod
    def for_queries(cls, X_binned: Array, seeds: Seeds) -> "Walk":
        """A few categories are ranked once for each tree. More are looked up at each split."""
        few = len(X_binned) >= _BLOCK and 0 < (seeds.level_offsets >= 0).sum() <= _FEW_CATEGORIES
        return cls.for_rows(len(X_binned), X_binned if few else None)


@inline
def rank_levels(X_binned: Array, seeds: Seeds, tree: int, entries: Array, ranked: Array) -> None:
    """The other columns of `ranked` never change."""
    ranks, listed = seeds.level_ranks[tree], len(entries)
    for start in range(0, listed, _BLOCK):
        for column in range(X_binned.shape[1]):
            offset = seeds.level_offsets[column]
            if offset >= 0:
                for entry in entries[start : min(listed, start + _BLOCK)]:
                    row = entry & ROW_MASK
                    ranked[row, column] = ranks[np.uint32(offset + X_binned[row, column])]


@inline
def _step(walkers: Array, active: int) -> int:
    """Move each walker by the split and bin that it has read. Count those still on their way."""
    walking = 0
    for first in range(0, active, LANES):
        count, test = load(walkers[_COUNT], first), load(walkers[_TEST], first)
        upper = load(walkers[_UPPER], first)
        left = upper >> (LEFT_LEAVES_SHIFT - 32)
        moving = (count > 1) & (lane_numbers() < active - first)
        wrapped = (load(walkers[_BIN], first) - (upper & 1)) & 0xFFFF
        right = moving & (wrapped > (test & 0xFFFF))
        node, leaf = load(walkers[_NODE], first), load(walkers[_LEAF], first)
        count = select(right, count - left, select(moving, left, 1))
        store(walkers[_NODE], first, select(right, node + left, select(moving, node + 1, node)))
        store(walkers[_LEAF], first, select(right, leaf + left, leaf))
        store(walkers[_COUNT], first, count)
        walking += count_ones(bits(count > 1))
    return walking


@kernel
def descend(
    splits: Array, seeds: Seeds, tree: int, X_binned: Array, walk: Walk, count: int
) -> None:
    """Fill `walk.reached` for the first `count` entries, given one tree's splits.

    A block of rows moves one level at a time. Nothing branches on the data, so the cache misses of
    many rows overlap. Rows that have arrived stay put until they are half of the block.
    """
    entries, reached, walkers, starts, ranked = walk
    flat = (ranked if ranked.size else X_binned).reshape(X_binned.size)
    ranks, categorical = seeds.level_ranks[tree], seeds.level_offsets.size > 0 and not ranked.size
    for first in range(0, count, _BLOCK):
        active = min(_BLOCK, count - first)
        if ranked.size:
            rank_levels(X_binned, seeds, tree, entries[first : first + active], ranked)
        for index in range(0, active, LANES):
            store(walkers[_SLOT], index, convert(lane_numbers() + (first + index), np.uint32))
            store(walkers[_NODE], index, splat(np.uint32, 0))
            store(walkers[_LEAF], index, splat(np.uint32, 0))
            store(walkers[_COUNT], index, splat(np.uint32, splits.size))
            rows = convert(load(entries, first + index) & ROW_MASK, np.int64)
            store(starts, index, rows * X_binned.shape[1])
        while active:
            for index in range(active):
                split = int64(splits[walkers[_NODE, index]])
                column = (split >> COLUMN_SHIFT) & 0xFFFF
                bin = int64(flat[np.uint64(starts[index] + column)])
                if categorical:  # a numeric column reads the first rank, and ignores it
                    offset = int64(seeds.level_offsets[np.uint64(column)])
                    is_level = ~(offset >> 63)
                    bin ^= (bin ^ ranks[np.uint64((offset + bin) & is_level)]) & is_level
                walkers[_TEST, index], walkers[_UPPER, index] = split, split >> 32
                walkers[_BIN, index] = bin
            if 2 * _step(walkers, active) > active:
                continue
            kept = np.uint64(0)
            for index in range(active):
                reached[walkers[_SLOT, index]] = walkers[_LEAF, index]
                moving = walkers[_COUNT, index] > 1
                for quantity in (_SLOT, _NODE, _LEAF, _COUNT):
                    walkers[quantity, kept] = walkers[quantity, index]
                starts[kept] = starts[index]
                kept += np.uint64(moving)
            active = int64(kept)


@inline
def _route_queries(
    trees: Trees,
    seeds: Seeds,
    sampling: Sampling,
    tree: int,
    X_binned: Array,
    rows: Array,
    walk: Walk,
) -> int:
    """Send down a tree the queries for which it counts, and return their number."""
    count = len(X_binned)
    if rows.size:
        count = draw(sampling, seeds.keys[tree], OUT_OF_BAG, rows, count, walk.entries)
    else:
        for query in range(count):
            walk.entries[query] = query
    splits = trees.splits[trees.offsets[tree] : trees.offsets[tree + 1]]
    descend(splits, seeds, tree, X_binned, walk, count)
    return count


@kernel
def find_leaves(
    trees: Trees,
    seeds: Seeds,
    sampling: Sampling,
    X_binned: Array,
    rows: Array,
    walk: Walk,
    found: Array,
) -> None:
    for tree in range(len(seeds.keys)):
        for slot in range(_route_queries(trees, seeds, sampling, tree, X_binned, rows, walk)):
            found[walk.entries[slot], tree] = trees.offsets[tree] + walk.reached[slot]


@kernel
def sum_leaf_values(
    trees: Trees,
    seeds: Seeds,
    sampling: Sampling,
    X_binned: Array,
    rows: Array,
    values: Array,
    walk: Walk,
    sums: Array,
    counts: Array,
) -> None:
    width = values.shape[1]
    for tree in range(len(seeds.keys)):
        count = _route_queries(trees, seeds, sampling, tree, X_binned, rows, walk)
        of_tree = values[trees.offsets[tree] :]
        for slot in range(count):
            query, leaf = walk.entries[slot], walk.reached[slot]
            prefetch(of_tree, int64(walk.reached[slot + LANES]) * width)
            counts[query] += 1
            sums[query, 0] += of_tree[leaf, 0]
            for channel in range(1, width):
                sums[query, channel] += of_tree[leaf, channel]


@kernel
def widen(
    trees: Trees, leaves: Leaves, found: Array, size: int, firsts: Array, counts: Array
) -> None:
    for tree in range(found.shape[1]):
        for query in range(len(found)):
            leaf = found[query, tree]
            if leaf < 0:
                continue
            node = first = trees.offsets[tree]
            count = trees.offsets[tree + 1] - first
            while count > 1:
                left = int64(trees.splits[node]) >> LEFT_LEAVES_SHIFT
                right = leaf >= first + left
                child, child_count = (first + left, count - left) if right else (first, left)
                if leaves.ends[child + child_count - 1] - leaves.begins[child] < size:
                    break
                node, first, count = node + (left if right else 1), child, child_count
            firsts[query, tree], counts[query, tree] = first, count
