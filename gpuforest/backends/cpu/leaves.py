"""Who lives in each leaf: filling leaves, pruning empty ones, and their means.

`starts` holds where each leaf of a run begins in `members`, and then where the last one ends.
"""

from gpuforest.backends.cpu.columns import AHEAD
from gpuforest.backends.cpu.jit import inline, int64, kernel
from gpuforest.backends.cpu.lanes import prefetch
from gpuforest.backends.cpu.lookup import Walk, descend
from gpuforest.backends.cpu.sampling import FILLING, ROW_MASK, draw
from gpuforest.backends.layout import (
    LEFT_LEAVES_SHIFT,
    ROW_BITS,
    Array,
    Leaves,
    Sampling,
    Seeds,
    Trees,
)


@inline
def fill_tree(
    splits: Array,
    seeds: Seeds,
    sampling: Sampling,
    tree: int,
    X_binned: Array,
    walk: Walk,
    starts: Array,
    members: Array,
) -> None:
    """Sort one tree's filling rows by leaf, by counting. `starts[0]` is given."""
    entries, reached = walk.entries, walk.reached
    count = draw(sampling, seeds.keys[tree], FILLING, members[:0], len(X_binned), entries)
    descend(splits, seeds, tree, X_binned, walk, count)
    cursors = starts[1:]
    for leaf in range(splits.size):
        cursors[leaf] = 0
    for slot in range(count):
        cursors[reached[slot]] += entries[slot] >> ROW_BITS
    position = starts[0]
    for leaf in range(splits.size):
        cursors[leaf], position = position, position + cursors[leaf]
    for slot in range(count):
        for _ in range(entries[slot] >> ROW_BITS):
            members[cursors[reached[slot]]] = entries[slot] & ROW_MASK
            cursors[reached[slot]] += 1


@kernel
def fill(
    trees: Trees,
    seeds: Seeds,
    sampling: Sampling,
    X_binned: Array,
    walk: Walk,
    starts: Array,
    members: Array,
) -> None:
    for tree in range(len(seeds.keys)):
        first = trees.offsets[tree]
        splits = trees.splits[first : trees.offsets[tree + 1]]
        fill_tree(splits, seeds, sampling, tree, X_binned, walk, starts[first:], members)


@inline
def prune(splits: Array, starts: Array, filled_before: Array, stack: Array) -> int:
    """Drop one tree's empty leaves in place, and return how many remain.

    Removing splits keeps the others in preorder, so each only needs its left leaves recounted.
    """
    filled = 0
    for leaf in range(splits.size):
        filled_before[leaf] = filled
        if starts[leaf + 1] > starts[leaf]:
            filled += 1
            starts[filled] = starts[leaf + 1]
    filled_before[splits.size] = filled

    kept = pending = first = 0
    count = splits.size
    for node in range(splits.size - 1):
        while count == 1:
            pending -= 1
            first, count = first + 1, int64(stack[pending])
        split = int64(splits[node])
        left = split >> LEFT_LEAVES_SHIFT
        filled_left = int64(filled_before[first + left]) - int64(filled_before[first])
        if filled_left > 0 and filled_before[first + count] > filled_before[first + left]:
            splits[kept] = split + ((filled_left - left) << LEFT_LEAVES_SHIFT)
            kept += 1
        stack[pending] = count - left
        pending, count = pending + 1, left
    splits[kept] = 0
    return filled


@kernel
def leaf_means(leaves: Leaves, targets: Array, weights: Array, classes: bool, means: Array) -> None:
    for leaf in range(len(means)):
        begin, end = leaves.begins[leaf], leaves.ends[leaf]
        for position in range(begin, end):
            ahead = leaves.members[min(position + AHEAD, len(leaves.members) - 1)]
            prefetch(targets, int64(ahead) * targets.shape[1])
            row = leaves.members[position]
            weight = 1.0
            if weights.size:
                weight = weights[row]
                means[leaf, -1] += weight
            if classes:
                means[leaf, int(targets[row, 0])] += weight
            else:
                for channel in range(targets.shape[1]):
                    means[leaf, channel] += weight * targets[row, channel]
        for channel in range(means.shape[1]):
            means[leaf, channel] /= end - begin
