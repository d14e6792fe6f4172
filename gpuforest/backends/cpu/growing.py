"""Trees grown depth first, so that a subtree's rows soon fit in cache."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.columns import prefetch_codes
from gpuforest.backends.cpu.jit import inline, int64, kernel
from gpuforest.backends.cpu.labels import EFFECTS, RESIDUALS, Node
from gpuforest.backends.cpu.lanes import LANES, convert, lane, lane_numbers
from gpuforest.backends.cpu.leaves import fill_tree, prune
from gpuforest.backends.cpu.lookup import Walk
from gpuforest.backends.cpu.relabelling import Ridge, label_effects, label_residuals, mass
from gpuforest.backends.cpu.sampling import CHOOSING, ROW_MASK, draw, mix
from gpuforest.backends.cpu.search import Search, Split, find_split
from gpuforest.backends.layout import (
    COLUMN_SHIFT,
    LEFT_LEAVES_SHIFT,
    MAX_CODE,
    MISSING,
    MISSING_RIGHT_SHIFT,
    ROOT_KEY,
    ROW_BITS,
    Array,
    Rules,
    Sampling,
    Seeds,
    Training,
)


class Growth(NamedTuple):
    """Scratch for one thread. A node owns a run of `entries` and `y`, in the half that the parity
    of its depth names, and a split moves its rows to the other half.
    """

    entries: Array
    y: Array
    stack: Array  # right children that wait: end, depth, key, parent, the parent's first leaf
    ranked: Array  # the codes with one tree's ranks for categories; empty without categories
    search: Search
    ridge: Ridge
    walk: Walk

    @classmethod
    def for_rows(cls, rows: int, training: Training, rules: Rules, seeds: Seeds) -> "Growth":
        """For trees that draw at most `rows` rows in either role."""
        return cls(
            np.zeros((2, rows + 2 * LANES), np.uint32),
            np.zeros((2, rows + LANES)),
            np.empty((rows, 5), np.uint32),
            np.empty(training.codes.shape if seeds.level_offsets.size else (0, 0), np.uint16),
            Search.for_rules(training.codes.shape[1], rules),
            Ridge.for_features(training.linear.shape[1]),
            Walk.for_rows(rows + LANES),
        )


class Grown(NamedTuple):
    """Room for the result: `Trees`, `Leaves` as in `leaves`, and gains."""

    splits: Array
    offsets: Array
    starts: Array
    members: Array
    gains: Array


@inline
def _partition(codes: Array, node: Node, split: Split, entries: Array, y: Array) -> int:
    """Copy the node's rows, left ones first and each side in order. Return the split, packed."""
    rows, column, wrap = len(node.entries), np.uint64(split.column), int64(split.missing_right)
    left, right = 0, split.rows_left
    below, above, lowest = 0, MAX_CODE, MAX_CODE
    for position in range(rows):
        prefetch_codes(codes, node.entries, position, split.column, split.column)
        entry = node.entries[position]
        code = int64(codes[entry & ROW_MASK, column])
        wrapped = (code - wrap) & 0xFFFF
        goes_right = (split.limit - wrap - wrapped) >> 63  # all ones, or none
        place = np.uint64(left + ((right - left) & goes_right))
        entries[place], y[place] = entry, node.y[position]
        left, right = left + 1 + goes_right, right - goes_right
        below = max(below, wrapped & ~goes_right)
        above = min(above, (wrapped | ~goes_right) & 0xFFFF)
        lowest = min(lowest, code)

    threshold = (below + above) // 2 + wrap if split.limit != MISSING else MISSING
    if lowest != MISSING:
        wrap = int64(2 * split.rows_left < rows)
    return (wrap << MISSING_RIGHT_SHIFT) | (split.column << COLUMN_SHIFT) | (threshold - wrap)


@inline
def _rank_levels(codes: Array, seeds: Seeds, tree: int, entries: Array, ranked: Array) -> None:
    for entry in entries:
        row = entry & ROW_MASK
        for column in range(codes.shape[1]):
            code, offset = codes[row, column], seeds.level_offsets[column]
            ranked[row, column] = seeds.level_ranks[tree, offset + code] if offset >= 0 else code


@inline
def _relabel(training: Training, rules: Rules, entries: Array, y: Array, ridge: Ridge) -> Node:
    mean_treatment = 0.0
    if rules.labels == RESIDUALS and len(entries) >= max(40, 4 * training.linear.shape[1]):
        target = training.targets.reshape(training.targets.size)
        label_residuals(training.linear, target, training.weights, entries, ridge, y)
    elif rules.labels == EFFECTS:
        mean_treatment = label_effects(training, entries, y)
    return Node(entries, y, mean_treatment)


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
    entries, y, stack, ranked, search, ridge, walk = scratch
    codes = ranked if ranked.size else training.codes
    seen = Training(codes, training.targets, training.weights, training.linear)
    fewest = max(
        rules.min_samples_split, (4 if rules.labels == EFFECTS else 2) * rules.min_samples_leaf
    )

    for tree in range(len(seeds.keys)):
        offset = grown.offsets[tree]
        splits, starts = grown.splits[offset:], grown.starts[offset:]
        end = draw(sampling, seeds.keys[tree], CHOOSING, grown.members[:0], len(codes), entries[0])
        root_mass = 0.0
        for position in range(end):
            y[0, position] = training.targets[entries[0, position] & ROW_MASK, 0]
            root_mass += mass(training.weights, entries[0, position])
        if ranked.size:
            _rank_levels(training.codes, seeds, tree, entries[0, :end], ranked)

        begin = depth = nodes = leaves = waiting = 0
        key, member = int64(seeds.keys[tree, ROOT_KEY]), starts[0]
        while True:
            if stop[0]:
                return
            half = depth & 1
            if end - begin >= fewest and depth < rules.max_depth:
                node = _relabel(
                    training, rules, entries[half][begin:end], y[half][begin:end], ridge
                )
                keys = mix(key, convert(lane_numbers(), np.uint32))
                split = find_split(seen, rules, node, keys, search)
                if split.column >= 0:
                    others = entries[1 - half][begin:], y[1 - half][begin:]
                    splits[nodes] = _partition(codes, node, split, *others)
                    grown.gains[tree, split.column] += split.gain / root_mass
                    depth += 1
                    right = stack[waiting]
                    right[0], right[1], right[2] = end, depth, lane(keys, 2)
                    right[3], right[4] = nodes, leaves
                    end, key = begin + split.rows_left, int64(lane(keys, 1))
                    waiting, nodes = waiting + 1, nodes + 1
                    continue

            leaves += 1
            if not sampling.choosers:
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

        splits[nodes] = 0
        if sampling.choosers:
            splits = splits[:leaves]
            fill_tree(splits, seeds, sampling, tree, training.codes, walk, starts, grown.members)
            leaves = prune(splits, starts, walk.reached, walk.entries)
        grown.offsets[tree + 1] = offset + leaves
