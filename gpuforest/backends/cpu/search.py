"""The best split of a node, as `Backend.grow` defines it, searched LANES columns at a time."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.columns import (
    STAGED,
    Columns,
    Group,
    choose_columns,
    group_at,
)
from gpuforest.backends.cpu.cuts import MISSING_RIGHT, SCALE, SQUARES, Best, Terms
from gpuforest.backends.cpu.exact import Exact, best_exact_cuts, unpack
from gpuforest.backends.cpu.histograms import (
    Histogram,
    add_strip,
    best_bucket_cuts,
    bucket_counts,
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
    measure,
    quantise,
)
from gpuforest.backends.cpu.lanes import (
    LANES,
    Vector,
    bits,
    convert,
    lane,
    lane_numbers,
    largest,
    load_guarded,
    lowest_one,
    select,
    splat,
)
from gpuforest.backends.cpu.rare import Reader, in_use
from gpuforest.backends.cpu.rare_histograms import (
    Occupied,
    add_rare_cells,
    in_buckets,
    most_occupied,
    sum_node,
)
from gpuforest.backends.cpu.sampling import ROW_MASK, mix
from gpuforest.backends.layout import (
    EXACT_ROWS,
    LEAST_REACH,
    ROW_BITS,
    TILE_ROWS,
    Array,
    Rules,
    Seeds,
    Training,
)


class Search(NamedTuple):
    """Scratch for one thread."""

    columns: Columns
    words: Words
    exact: Exact
    slots: Array
    packed: Array  # the cells of `tile`, as words
    tile: Histogram
    whole: Histogram
    occupied: Occupied

    @classmethod
    def for_rows(cls, rows: int, training: Training, rules: Rules, seeds: Seeds) -> "Search":
        n_rows, width = training.X_binned.shape
        tile = Histogram.for_channels(rules.channels, np.int32)
        reader = Reader.of(training.rare, seeds.level_offsets, n_rows)
        return cls(
            Columns.for_node(rows, width, rules.max_features, reader),
            Words.for_rules(rules, max(STRIP_ROWS, len(reader.found) // LANES * LANES)),
            Exact.for_channels(rules.channels),
            aligned_zeros((STRIP_ROWS, LANES), np.uint16),
            tile.cells.view(np.int64),
            tile,
            Histogram.for_channels(rules.channels, np.int64),
            Occupied.for_channels(rules.channels),
        )


class Split(NamedTuple):
    column: int  # -1 if the node stays a leaf
    limit: int  # the largest bin that may go left
    missing_right: bool
    rows_left: int
    gain: float
    staged_lane: int  # the column's in `Columns.strip`, if that holds the whole node; or else -1


@inline
def _best_cuts(
    training: Training, rules: Rules, node: Node, scales: Scales, group: Group, search: Search
) -> Best:
    rows, columns, words = len(node.entries), search.columns, search.words
    side = training.weights.size > 0
    least = rules.min_samples_leaf, np.float32(rules.min_leaf_weight * scales.weight * SCALE)
    terms = Terms(scales.planes, side, rules.balanced, *least, rules.criterion, words.origins)
    # The commonest case is given as constants, for which the compiler writes loops of its own.
    plain = Terms(1, False, False, terms.min_rows, np.float32(0), SQUARES, words.origins)
    is_plain = _is_plain(training, rules)
    buckets = 1 + largest(select(lane_numbers() < group.size, bucket_counts(rows, group.spans), 1))
    strip, rare = len(words.side), in_use(columns.rare)  # with rare cells, a strip is all rows
    for start in range(0, rows, strip):
        if group.first == 0 or rows > strip:  # a single strip's words serve every group
            quantise(training, rules, node, scales, start, words)
        if rows <= EXACT_ROWS:
            if group.first == 0:
                unpack(words, rows, terms, rules.labels == CLASSES, search.exact)
            X_binned, exact = training.X_binned, search.exact
            if is_plain:
                return best_exact_cuts(X_binned, node.entries, group, plain, columns, exact)
            return best_exact_cuts(X_binned, node.entries, group, terms, columns, exact)
        if rare:
            buckets = _add_rare(training.X_binned, node.entries, group, terms, search)
            break
        end = min(rows, start + STRIP_ROWS)
        find_slots(training.X_binned, node.entries, start, group, columns, search.slots)
        add_strip(search.packed, buckets, search.slots, words, terms, end - start, group.size)
        if rows > TILE_ROWS and (end == rows or end % TILE_ROWS == 0):
            flush(search.packed, buckets, terms, group.size, search.whole.cells)
    if rows > TILE_ROWS:
        best = best_bucket_cuts(search.whole, buckets, terms, group.missing)
    elif is_plain:
        best = best_bucket_cuts(search.tile, buckets, plain, group.missing)
    else:
        best = best_bucket_cuts(search.tile, buckets, terms, group.missing)
    return in_buckets(best, search.occupied) if rare else best


@inline
def _add_rare(X_binned: Array, entries: Array, group: Group, terms: Terms, search: Search) -> int:
    """Fill the node's histogram, and return its number of buckets."""
    rows, reader, words, occupied = len(entries), search.columns.rare, search.words, search.occupied
    if group.first == 0:
        sum_node(words, terms, rows, occupied)
    buckets = most_occupied(reader, rows, group)
    if rows > TILE_ROWS:
        add_rare_cells(
            search.whole.cells, buckets, reader, X_binned, entries, group, words, terms, occupied
        )
    else:
        add_rare_cells(
            search.tile.cells, buckets, reader, X_binned, entries, group, words, terms, occupied
        )
    return buckets


@inline
def _split_pair(X_binned: Array, node: Node, key: int) -> Split:
    """A third of a full tree's splits part two rows. Every column in which they differ ties."""
    one, other, width = node.entries[0], node.entries[1], X_binned.shape[1]
    names = priorities = splat(np.uint32, 0)
    found = lane_numbers() < 0
    for first in range(0, width, LANES):
        own = convert(lane_numbers() + first, np.uint32)
        bins = load_guarded(X_binned, (one & ROW_MASK) * width + first)
        same = bins == load_guarded(X_binned, (other & ROW_MASK) * width + first)
        better = (same ^ True) & (own < width) & (mix(key, own) >= priorities)
        names, priorities = select(better, own, names), select(better, mix(key, own), priorities)
        found |= better
    difference = node.y[0] - node.y[1]
    if not (bits(found) and abs(difference) / 2 > LEAST_REACH):
        return Split(-1, 0, False, 0, 0.0, -1)
    column = int64(lane(names, lowest_one(bits(found & (priorities == largest(priorities))))))
    limit = int64(min(X_binned[one & ROW_MASK, column], X_binned[other & ROW_MASK, column]))
    draws, more = int64(one >> ROW_BITS), int64(other >> ROW_BITS)
    return Split(column, limit, False, 1, difference**2 * (draws * more / (draws + more)), -1)


@inline
def _is_plain(training: Training, rules: Rules) -> bool:
    """Whether cuts are scored on the squared error of one channel, and on nothing else."""
    simple = rules.channels == 1 and rules.labels != CLASSES and rules.criterion == SQUARES
    return simple and not (training.weights.size or rules.balanced) and rules.min_leaf_weight == 0


@inline
def find_split(training: Training, rules: Rules, node: Node, keys: Vector, search: Search) -> Split:
    """`keys` has ``mix(node's key, lane)`` in each lane."""
    split, rows = Split(-1, 0, False, 0, 0.0, -1), len(node.entries)
    if (
        rows == 2
        and rules.max_features >= training.X_binned.shape[1]
        and _is_plain(training, rules)
    ):
        return _split_pair(training.X_binned, node, lane(keys, 4))
    scales = measure(training, rules, node, search.words)
    if scales.planes == 0:
        return split
    count, source = choose_columns(
        training.X_binned, node.entries, rules.max_features, lane(keys, 3), search.columns
    )
    # Each lane keeps its best column so far. Small nodes are mostly latency, so nothing branches.
    scores, priorities, weight = splat(np.float32, 0.0), splat(np.uint32, 0), 0.0
    names, cuts, rows_left = priorities, splat(np.int32, 0), splat(np.int32, 0)
    for first in range(0, count, LANES):
        group = group_at(search.columns, first, count, source)
        best = _best_cuts(training, rules, node, scales, group, search)
        own = mix(lane(keys, 4), group.names)
        better = (best.scores > scores) | ((best.scores == scores) & (own > priorities))
        better &= lane_numbers() < group.size
        scores, priorities = select(better, best.scores, scores), select(better, own, priorities)
        names, cuts = select(better, group.names, names), select(better, best.cuts, cuts)
        rows_left, weight = select(better, best.rows_left, rows_left), best.weight
    score = largest(scores)
    if score == 0:
        return split
    top = scores == score
    winner = lowest_one(bits(top & (priorities == largest(select(top, priorities, 0)))))
    column = int64(lane(names, winner))
    missing_right, cut = divmod(lane(cuts, winner), MISSING_RIGHT)
    if rows <= EXACT_ROWS:
        limit = cut + missing_right
    else:
        low, high = int64(search.columns.lows[column]), int64(search.columns.highs[column])
        limit = last_bin(rows, low, high - low + 1, cut)
    unit = 1.0 if rules.labels == CLASSES else scales.label
    gain = score / SCALE**2 / (weight * scales.weight) / unit
    gain = gain / unit if rules.criterion == SQUARES else gain
    on_left, staged_lane = int64(lane(rows_left, winner)), winner if source == STAGED else -1
    return Split(column, limit, missing_right > 0, on_left, gain, staged_lane)
