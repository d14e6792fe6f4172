"""The best split of a node, as `Backend.grow` defines it, searched LANES columns at a time."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.columns import Columns, Group, choose_columns, group_at
from gpuforest.backends.cpu.cuts import MISSING_RIGHT, SCALE, Best, Terms
from gpuforest.backends.cpu.exact import Exact, best_exact_cuts, unpack
from gpuforest.backends.cpu.histograms import (
    Histogram,
    add_strip,
    best_bucket_cuts,
    find_slots,
    flush,
    last_bin,
)
from gpuforest.backends.cpu.jit import aligned_zeros, inline, int64
from gpuforest.backends.cpu.labels import (
    CLASSES,
    STRIP_ROWS,
    Node,
    Scales,
    Words,
    has_side_plane,
    measure,
    quantise,
)
from gpuforest.backends.cpu.lanes import (
    LANES,
    Vector,
    bits,
    lane,
    lane_numbers,
    largest,
    lowest_one,
    select,
)
from gpuforest.backends.cpu.sampling import mix
from gpuforest.backends.layout import EXACT_ROWS, MAX_BUCKETS, TILE_ROWS, Array, Rules, Training


class Search(NamedTuple):
    """Scratch for one thread."""

    columns: Columns
    words: Words
    exact: Exact
    slots: Array
    packed: Array  # the cells of `tile`, as words
    tile: Histogram
    whole: Histogram

    @classmethod
    def for_rules(cls, width: int, rules: Rules) -> "Search":
        tile = Histogram.for_channels(rules.channels, np.int32)
        return cls(
            Columns.for_width(width),
            Words.for_rules(rules),
            Exact.for_channels(rules.channels),
            aligned_zeros((STRIP_ROWS, LANES), np.uint16),
            tile.cells.view(np.int64),
            tile,
            Histogram.for_channels(rules.channels, np.int64),
        )


class Split(NamedTuple):
    column: int  # -1 if the node stays a leaf
    limit: int  # the largest bin that may go left
    missing_right: bool
    rows_left: int
    gain: float


@inline
def _best_cuts(
    training: Training, rules: Rules, node: Node, scales: Scales, group: Group, search: Search
) -> Best:
    rows, columns, words = len(node.entries), search.columns, search.words
    side = has_side_plane(training, rules)
    terms = Terms(scales.planes, side, rules.balanced, rules.min_samples_leaf)
    # The commonest case is given as constants, for which the compiler writes loops of its own.
    is_plain, plain = scales.planes == 1 and not side, Terms(1, False, False, terms.min_rows)
    buckets = 1 + min(rows, MAX_BUCKETS, largest(group.spans))
    for start in range(0, rows, STRIP_ROWS):
        if group.first == 0 or rows > STRIP_ROWS:  # a single strip's words serve every group
            quantise(training, rules, node, scales, start, words)
        if rows <= EXACT_ROWS:
            if group.first == 0:
                unpack(words, rows, terms, rules.labels == CLASSES, search.exact)
            X_binned, exact = training.X_binned, search.exact
            if is_plain:
                return best_exact_cuts(X_binned, node.entries, group, plain, columns, exact)
            return best_exact_cuts(X_binned, node.entries, group, terms, columns, exact)
        end = min(rows, start + STRIP_ROWS)
        find_slots(training.X_binned, node.entries, start, group, columns, search.slots)
        add_strip(search.packed, buckets, search.slots, words, terms, end - start, group.size)
        if rows > TILE_ROWS and (end == rows or end % TILE_ROWS == 0):
            flush(search.packed, buckets, terms, search.whole.cells)
    if rows > TILE_ROWS:
        return best_bucket_cuts(search.whole, buckets, terms, group.missing)
    if is_plain:
        return best_bucket_cuts(search.tile, buckets, plain, group.missing)
    return best_bucket_cuts(search.tile, buckets, terms, group.missing)


@inline
def find_split(training: Training, rules: Rules, node: Node, keys: Vector, search: Search) -> Split:
    """`keys` has ``mix(node's key, lane)`` in each lane."""
    split, rows = Split(-1, 0, False, 0, 0.0), len(node.entries)
    scales = measure(training, rules, node, search.words)
    if scales.planes == 0:
        return split
    count, adjacent = choose_columns(
        training.X_binned, node.entries, rules.max_features, lane(keys, 3), search.columns
    )
    top_score, top_priority = np.float32(0.0), np.uint32(0)
    for first in range(0, count, LANES):
        group = group_at(search.columns, first, count, adjacent)
        best = _best_cuts(training, rules, node, scales, group, search)
        scores = select(lane_numbers() < group.size, best.scores, 0.0)
        score = largest(scores)
        if score == 0 or score < top_score:
            continue
        priorities = select(scores == score, mix(lane(keys, 4), group.names), 0)
        priority = largest(priorities)
        if score == top_score and priority <= top_priority:
            continue
        top_score, top_priority = score, priority

        winner = lowest_one(bits((scores == score) & (priorities == priority)))
        missing_right, cut = divmod(lane(best.cuts, winner), MISSING_RIGHT)
        limit = cut + missing_right if rows <= EXACT_ROWS else last_bin(rows, group, winner, cut)
        unit = 1.0 if rules.labels == CLASSES else scales.label
        gain = score / SCALE**2 / (best.weight * scales.weight) / unit / unit
        column, rows_left = lane(group.names, winner), lane(best.rows_left, winner)
        split = Split(int64(column), limit, missing_right > 0, int64(rows_left), gain)
    return split
