"""Rows down trees to their leaves."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import inline, kernel
from gpuforest.backends.cpu.lanes import LANES, prefetch
from gpuforest.backends.cpu.sampling import OUT_OF_BAG, ROW_MASK, draw
from gpuforest.backends.layout import (
    COLUMN_SHIFT,
    LEFT_LEAVES_SHIFT,
    MISSING_RIGHT_SHIFT,
    Array,
    Leaves,
    Sampling,
    Seeds,
    Trees,
)

_BLOCK = 256


class Walk(NamedTuple):
    """Scratch for sending rows down a tree."""

    entries: Array  # the rows
    reached: Array  # their leaves, numbered within the tree
    walkers: Array  # those of a block that are still on their way: slot, node, leaf, count

    @classmethod
    def for_rows(cls, rows: int) -> "Walk":
        entries, reached = np.empty((2, rows + LANES), np.uint32)
        return cls(entries, reached, np.empty((_BLOCK, 4), np.uint32))


@kernel
def descend(splits: Array, seeds: Seeds, tree: int, codes: Array, walk: Walk, count: int) -> None:
    """Fill `walk.reached` for the first `count` entries, given one tree's splits.

    A block of rows moves one level at a time, and those that arrive drop out. Nothing branches on
    the data, so the cache misses of many rows overlap.
    """
    entries, reached, walkers = walk
    categorical = seeds.level_offsets.size > 0
    for first in range(0, count, _BLOCK):
        active = min(_BLOCK, count - first)
        for index in range(active):
            walkers[index, 0], walkers[index, 3] = first + index, splits.size
            walkers[index, 1] = walkers[index, 2] = reached[first + index] = 0
        while active and splits.size > 1:
            remaining = np.uint64(0)
            for index in range(active):
                slot, node = walkers[index, 0], walkers[index, 1]
                leaf, leaves = walkers[index, 2], walkers[index, 3]
                split = np.int64(splits[node])
                column = (split >> COLUMN_SHIFT) & 0xFFFF
                code = codes[entries[slot] & ROW_MASK, column]
                if categorical and seeds.level_offsets[column] >= 0:
                    code = seeds.level_ranks[tree, seeds.level_offsets[column] + code]
                wrapped = (code - ((split >> MISSING_RIGHT_SHIFT) & 1)) & 0xFFFF
                right = ((split & 0xFFFF) - wrapped) >> 63  # all ones, or none
                left = split >> LEFT_LEAVES_SHIFT
                leaf += left & right
                leaves = left + ((leaves - 2 * left) & right)
                walkers[remaining, 0] = slot
                walkers[remaining, 1] = node + 1 + ((left - 1) & right)
                walkers[remaining, 2] = reached[slot] = leaf
                walkers[remaining, 3] = leaves
                remaining += np.uint64(leaves > 1)
            active = np.int64(remaining)


@inline
def _route_queries(
    trees: Trees, seeds: Seeds, sampling: Sampling, tree: int, codes: Array, rows: Array, walk: Walk
) -> int:
    """Send down a tree the queries for which it counts, and return their number."""
    count = len(codes)
    if rows.size:
        count = draw(sampling, seeds.keys[tree], OUT_OF_BAG, rows, count, walk.entries)
    else:
        for query in range(count):
            walk.entries[query] = query
    splits = trees.splits[trees.offsets[tree] : trees.offsets[tree + 1]]
    descend(splits, seeds, tree, codes, walk, count)
    return count


@kernel
def find_leaves(
    trees: Trees,
    seeds: Seeds,
    sampling: Sampling,
    codes: Array,
    rows: Array,
    walk: Walk,
    found: Array,
) -> None:
    for tree in range(len(seeds.keys)):
        for slot in range(_route_queries(trees, seeds, sampling, tree, codes, rows, walk)):
            found[walk.entries[slot], tree] = trees.offsets[tree] + walk.reached[slot]


@kernel
def sum_leaf_values(
    trees: Trees,
    seeds: Seeds,
    sampling: Sampling,
    codes: Array,
    rows: Array,
    values: Array,
    walk: Walk,
    sums: Array,
    counts: Array,
) -> None:
    width = values.shape[1]
    for tree in range(len(seeds.keys)):
        count = _route_queries(trees, seeds, sampling, tree, codes, rows, walk)
        of_tree = values[trees.offsets[tree] :]
        for slot in range(count):
            query, leaf = walk.entries[slot], walk.reached[slot]
            prefetch(of_tree, np.int64(walk.reached[slot + LANES]) * width)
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
                left = np.int64(trees.splits[node]) >> LEFT_LEAVES_SHIFT
                right = leaf >= first + left
                child, child_count = (first + left, count - left) if right else (first, left)
                if leaves.ends[child + child_count - 1] - leaves.begins[child] < size:
                    break
                node, first, count = node + (left if right else 1), child, child_count
            firsts[query, tree], counts[query, tree] = first, count
