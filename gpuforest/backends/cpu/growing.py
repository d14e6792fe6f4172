"""Trees grown depth first, so that a subtree's rows soon fit in cache."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import int64, kernel
from gpuforest.backends.cpu.labels import INFLUENCES, Node
from gpuforest.backends.cpu.lanes import LANES, convert, lane, lane_numbers
from gpuforest.backends.cpu.leaves import fill_tree, prune
from gpuforest.backends.cpu.lookup import Walk, rank_levels
from gpuforest.backends.cpu.partition import partition
from gpuforest.backends.cpu.relabelling import NodeFit, mass, relabel
from gpuforest.backends.cpu.sampling import ROW_MASK, SPLITTING, draw, mix
from gpuforest.backends.cpu.search import Search, find_split
from gpuforest.backends.cpu.thresholds import BLOCK, Gaps, add_gap, by_value, centre_thresholds
from gpuforest.backends.layout import (
    LEFT_LEAVES_SHIFT,
    ROOT_KEY,
    ROW_BITS,
    Array,
    Rules,
    Sampling,
    Seeds,
    Training,
)


def labels_by_row(training: Training) -> int:
    return training.equation.reported if training.equation.reported > 1 else 0


class Growth(NamedTuple):
    """Scratch for one thread. A node owns a run of `entries` and `y`, in the half that the parity
    of its depth names, and a split moves its rows to the other half.
    """

    entries: Array
    y: Array
    by_row: Array  # (n, channels): the labels after the first channel, if a node computes those
    stack: Array  # right children that wait: end, depth, key, parent, the parent's first leaf
    search: Search
    fit: NodeFit
    walk: Walk
    gaps: Gaps

    @classmethod
    def for_rows(cls, rows: int, training: Training, rules: Rules, seeds: Seeds) -> "Growth":
        """For trees that draw at most `rows` rows in either role."""
        return cls(
            np.zeros((2, rows + 2 * LANES), np.uint32),
            np.zeros((2, rows + LANES)),
            np.zeros((len(training.X_binned), labels_by_row(training))),
            np.empty((rows, 5), np.uint32),
            Search.for_rows(rows, training, rules, seeds),
            NodeFit.for_equation(training.equation),
            Walk.for_rows(rows + LANES, training.X_binned if seeds.level_offsets.size else None),
            Gaps.for_block(),
        )


class Grown(NamedTuple):
    """Room for the result: `Trees`, `Leaves` as in `leaves`, and gains."""

    splits: Array
    offsets: Array
    starts: Array
    members: Array
    gains: Array


@kernel
def grow(
    training: Training,
    rules: Rules,
    sampling: Sampling,
    seeds: Seeds,
    stop: Array,
    scratch: Growth,
    grown: Grown,
) -> None:
    entries, y, by_row, stack, search, fit, walk, gaps = scratch
    X_binned = walk.ranked if walk.ranked.size else training.X_binned
    # What the split search sees.
    labels = by_row if by_row.size else training.targets
    seen = Training(
        X_binned, labels, training.weights, training.equation, training.scale, training.rare
    )
    fewest = max(rules.min_samples_split, (4 if rules.balanced else 2) * rules.min_samples_leaf)

    for tree in range(len(seeds.keys)):
        offset = grown.offsets[tree]
        splits, starts = grown.splits[offset:], grown.starts[offset:]
        end = draw(
            sampling, seeds.keys[tree], SPLITTING, grown.members[:0], len(X_binned), entries[0]
        )
        root_mass = 0.0
        for position in range(end):
            y[0, position] = training.targets[entries[0, position] & ROW_MASK, 0]
            root_mass += mass(training.weights, entries[0, position])
        if walk.ranked.size:
            rank_levels(training.X_binned, seeds, tree, entries[0, :end], walk.ranked)

        begin = depth = nodes = leaves = waiting = open_gaps = 0
        key, member = int64(seeds.keys[tree, ROOT_KEY]), starts[0]
        while True:
            if stop[0]:
                return
            half = depth & 1
            if end - begin >= fewest and depth < rules.max_depth:
                node = Node(entries[half][begin:end], y[half][begin:end])
                if rules.labels == INFLUENCES and end - begin >= training.equation.min_rows:
                    relabel(training, node.entries, fit, node.y, by_row)
                keys = mix(key, convert(lane_numbers(), np.uint32))
                split = find_split(seen, rules, node, keys, search)
                if split.column >= 0:
                    others = Node(entries[1 - half][begin:], y[1 - half][begin:])
                    splits[nodes], below, width = partition(
                        X_binned, search.columns, node, split, others
                    )
                    if width > 1 and by_value(training.scale, seeds, split.column):
                        add_gap(gaps, open_gaps, training.scale, nodes, split.column, below, width)
                        open_gaps = (open_gaps + 1) % BLOCK
                        if open_gaps == 0:
                            centre_thresholds(splits, training.scale, gaps, BLOCK)
                    else:
                        splits[nodes] += np.uint64(width >> 1)
                    grown.gains[tree, split.column] += split.gain / root_mass
                    depth += 1
                    right = stack[waiting]
                    right[0], right[1], right[2] = end, depth, lane(keys, 2)
                    right[3], right[4] = nodes, leaves
                    end, key = begin + split.rows_left, int64(lane(keys, 1))
                    waiting, nodes = waiting + 1, nodes + 1
                    continue

            leaves += 1
            if not sampling.n_splitting:
                for entry in entries[half][begin:end]:
                    for _ in range(entry >> ROW_BITS):
                        grown.members[member] = entry & ROW_MASK
                        member += 1
                starts[leaves] = member
            if waiting == 0:
                break
            waiting -= 1
            right = stack[waiting]
            begin, end, depth, key = end, int64(right[0]), int64(right[1]), int64(right[2])
            splits[right[3]] |= np.uint64((leaves - right[4]) << LEFT_LEAVES_SHIFT)

        centre_thresholds(splits, training.scale, gaps, open_gaps)
        splits[nodes] = 0
        if sampling.n_splitting:
            splits = splits[:leaves]
            fill_tree(splits, seeds, sampling, tree, training.X_binned, walk, starts, grown.members)
            leaves = prune(splits, starts, walk.reached, walk.entries)
        grown.offsets[tree + 1] = offset + leaves
