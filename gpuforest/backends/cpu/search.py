"""The best split of a node, as `Backend.grow` defines it, searched LANES columns at a time.

Small nodes take the same path as large ones: a code's bucket is then its rank in the node.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.cuts import (
    MISSING_RIGHT,
    PAIRS,
    Histogram,
    Shape,
    best_cuts,
    node_weight,
)
from gpuforest.backends.cpu.gram import aligned_zeros
from gpuforest.backends.cpu.jit import inline
from gpuforest.backends.cpu.labels import (
    STRIP_ROWS,
    TALLY_BITS,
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
    convert,
    count_ones,
    gather,
    lane,
    lane_numbers,
    largest,
    load,
    load_guarded,
    lowest_one,
    maximum,
    minimum,
    prefetch,
    select,
    splat,
    store,
)
from gpuforest.backends.cpu.sampling import ROW_MASK, mix, shuffle
from gpuforest.backends.layout import (
    EXACT_ROWS,
    MAX_BUCKETS,
    MAX_CODE,
    MISSING,
    TILE_ROWS,
    Array,
    Labels,
    Rules,
    Training,
)

AHEAD = 16  # rows between a prefetch and its use
_CLASSES, _EFFECTS = int(Labels.CLASSES), int(Labels.EFFECTS)


class Search(NamedTuple):
    """Scratch for one thread."""

    ranges: Array  # by column: the lowest code, the lowest that is not missing, the highest
    varying: Array  # the columns that are not constant in the node
    tried: Array  # those to try, unless they are simply all
    strip: Array  # [row, lane]: codes
    slots: Array  # [row, lane]: the word of a plane that each code adds to
    words: Words
    packed: Array  # the cells of `tile`, as words
    tile: Histogram
    whole: Histogram

    @classmethod
    def for_rules(cls, columns: int, rules: Rules) -> "Search":
        def histogram(dtype: type) -> Histogram:
            planes = rules.channels + 1
            sizes = (planes * (MAX_BUCKETS + 1) * PAIRS,), (planes, 2, LANES), (planes, LANES)
            return Histogram(*(aligned_zeros(size, dtype) for size in sizes))

        padded, tile = columns + LANES, histogram(np.int32)
        return cls(
            np.zeros((3, padded), np.uint16),
            np.zeros(padded, np.uint32),
            np.zeros(padded, np.uint32),
            aligned_zeros((STRIP_ROWS, LANES), np.uint16),
            aligned_zeros((STRIP_ROWS, LANES), np.uint16),
            Words.for_rules(rules),
            tile.cells.view(np.int64),
            tile,
            histogram(np.int64),
        )


class Split(NamedTuple):
    column: int  # -1 if the node stays a leaf
    limit: int  # the largest code that may go left
    missing_right: bool
    rows_left: int
    gain: float


class Group(NamedTuple):
    """Columns that are searched together."""

    first: int  # the first column if they are adjacent, or else its place in `Search.tried`
    size: int
    adjacent: bool
    lows: Vector
    zoom: Vector  # buckets for each code


@inline
def _find_ranges(codes: Array, entries: Array, ranges: Array) -> int:
    """Fill `ranges`, and count the columns that vary."""
    columns, count = codes.shape[1], 0
    for first in range(0, columns, LANES):
        floor = low = splat(np.uint16, MAX_CODE)
        high = splat(np.uint16, 0)
        for position in range(len(entries)):
            if position + 2 * AHEAD < len(entries):
                prefetch(codes, (entries[position + 2 * AHEAD] & ROW_MASK) * columns + first + 15)
            row = load_guarded(codes, (entries[position] & ROW_MASK) * columns + first)
            floor, low, high = minimum(floor, row), minimum(low, row - 1), maximum(high, row)
        inside = lane_numbers() < columns - first
        store(ranges, first, select(inside, floor, 1))
        store(ranges, ranges.shape[1] + first, select(inside, low + 1, 1))
        store(ranges, 2 * ranges.shape[1] + first, select(inside, high, 1))
        count += count_ones(bits(inside & (floor != high)))
    return count


@inline
def _draw_columns(search: Search, columns: int, count: int, wanted: int, key: int) -> None:
    listed = 0
    for column in range(columns):
        search.varying[listed] = column
        listed += search.ranges[0, column] != search.ranges[2, column]
    for first in range(0, wanted, LANES):
        places = convert(minimum(lane_numbers() + first, wanted - 1), np.uint32)
        if wanted < count:
            places = shuffle(key, places, count)
        store(search.tried, first, gather(search.varying, places))


@inline
def _bucket_strip(codes: Array, entries: Array, start: int, group: Group, search: Search) -> None:
    """Fill `search.slots` for the strip that begins at row `start` of the node."""
    strip, columns, rows = search.strip, codes.shape[1], len(entries)
    size = min(STRIP_ROWS, rows - start)
    if group.adjacent:
        for index in range(size):
            if start + index + AHEAD < rows:
                prefetch(codes, (entries[start + index + AHEAD] & ROW_MASK) * columns + group.first)
            offset = (entries[np.uint64(start + index)] & ROW_MASK) * columns + group.first
            store(strip, index * LANES, load_guarded(codes, offset))
    else:
        tried = search.tried[group.first :]
        for index in range(size):
            row = codes[entries[np.uint64(start + index)] & ROW_MASK]
            for quad in range(0, group.size, 4):
                for step in range(4):
                    strip[index, np.uint64(quad + step)] = row[tried[np.uint64(quad + step)]]

    lanes = convert(lane_numbers(), np.uint16)
    for index in range(size):
        row = load(strip, index * LANES)
        if rows <= EXACT_ROWS:
            buckets = splat(np.uint16, 1)
            for other in range(rows):
                buckets = select(load(strip, other * LANES) < row, buckets + 1, buckets)
        else:
            above = convert(convert(row - group.lows, np.int32), np.float32)
            buckets = convert(convert(above * group.zoom, np.int32), np.uint16) + 1
        buckets = select((row == MISSING) | (lanes >= group.size), 0, buckets)
        store(search.slots, index * LANES, buckets * LANES + lanes)


@inline
def _scatter(
    plane: Array, slots: Array, words: Array, planes: Array, stride: int, rows: int, lanes: int
) -> None:
    """The innermost loop: add each row's word to its slots, `stride` words on for each plane."""
    for row in range(rows):
        word, cells = words[row], plane[planes[row] * stride :]
        for quad in range(0, LANES, 4):
            if quad >= lanes:
                break
            for step in range(4):
                cells[slots[row, quad + step]] += word


@inline
def _fill_histogram(
    training: Training,
    rules: Rules,
    node: Node,
    scales: Scales,
    group: Group,
    shape: Shape,
    search: Search,
) -> None:
    rows, words, stride = len(node.entries), search.words, shape.buckets * LANES
    per_row = 1 if rules.labels == _CLASSES else shape.planes
    for start in range(0, rows, STRIP_ROWS):
        size = min(STRIP_ROWS, rows - start)
        if group.first == 0 or rows > STRIP_ROWS:
            quantise(training, rules, node, scales, start, words)
        _bucket_strip(training.codes, node.entries, start, group, search)
        for word in range(per_row + shape.side):
            is_side = word == per_row
            plane = search.packed[(shape.planes if is_side else word) * stride :]
            addends = words.side if is_side else words.channels[word]
            step = 0 if is_side else stride
            _scatter(plane, search.slots, addends, words.planes, step, size, group.size)

        if rows > TILE_ROWS and (start + size == rows or (start + size) % TILE_ROWS == 0):
            for cell in range((shape.planes + shape.side) * stride):
                both = search.packed[cell]
                low = both & 0xFFFFFFFF
                search.whole.cells[2 * cell] += (low >> TALLY_BITS << 32) | low & (
                    2**TALLY_BITS - 1
                )
                search.whole.cells[2 * cell + 1] += both >> 32
                search.packed[cell] = 0


@inline
def _last_code(search: Search, group: Group, rows: int, winner: int, bucket: int) -> int:
    """The largest code of a column that falls in the buckets up to `bucket`."""
    if bucket == 0:
        return MISSING
    if rows <= EXACT_ROWS:
        last = splat(np.uint16, 0)
        for index in range(rows):
            left = load(search.slots, index * LANES) < (bucket + 1) * LANES
            last = select(left, maximum(last, load(search.strip, index * LANES)), last)
        return np.int64(lane(last, winner))
    zoom = lane(group.zoom, winner)
    above = np.int64(bucket / zoom) + 1
    while np.float32(above) * zoom >= bucket:
        above -= 1
    return np.int64(lane(group.lows, winner)) + above


@inline
def find_split(training: Training, rules: Rules, node: Node, keys: Vector, search: Search) -> Split:
    """`keys` has ``mix(node's key, lane)`` in each lane."""
    split = Split(-1, 0, False, 0, 0.0)
    scales = measure(training, rules, node, search.words)
    if scales.planes == 0:
        return split
    rows, columns, ranges = len(node.entries), training.codes.shape[1], search.ranges
    count = _find_ranges(training.codes, node.entries, ranges)
    wanted = min(count, rules.max_features)
    # Adjacent columns load as one vector, which is worth searching a few constant ones for.
    adjacent = wanted == count and 4 * count > 3 * columns
    if adjacent:
        wanted = columns
    else:
        _draw_columns(search, columns, count, wanted, np.int64(lane(keys, 3)))

    top_score, top_priority = np.float32(0.0), np.uint32(0)
    for first in range(0, wanted, LANES):
        if adjacent:
            names = convert(lane_numbers() + first, np.uint32)
            floors, lows, highs = (
                load(ranges[0], first),
                load(ranges[1], first),
                load(ranges[2], first),
            )
        else:
            names = load(search.tried, first)
            floors, lows, highs = (
                gather(ranges[0], names),
                gather(ranges[1], names),
                gather(ranges[2], names),
            )
        spans = convert(highs - lows, np.int32) + 1
        zoom = minimum(min(rows, MAX_BUCKETS) / convert(spans, np.float32), 1.0)
        group = Group(first, min(LANES, wanted - first), adjacent, lows, zoom)
        missing = bits(floors == MISSING) != 0
        buckets = rows if rows <= EXACT_ROWS else min(rows, MAX_BUCKETS, np.int64(largest(spans)))
        side, treated = has_side_plane(training, rules), rules.labels == _EFFECTS
        shape = Shape(buckets + 1, scales.planes, side, missing, treated, rules.min_samples_leaf)

        _fill_histogram(training, rules, node, scales, group, shape, search)
        if rows <= TILE_ROWS:
            scores, cuts, rows_left = best_cuts(search.tile, shape)
            weight = node_weight(search.tile, shape)
        else:
            scores, cuts, rows_left = best_cuts(search.whole, shape)
            weight = node_weight(search.whole, shape)

        score = largest(scores)
        if score == 0 or score < top_score:
            continue
        priorities = select(scores == score, mix(np.int64(lane(keys, 4)), names), 0)
        priority = largest(priorities)
        if score == top_score and priority <= top_priority:
            continue
        top_score, top_priority = score, priority
        winner = lowest_one(bits((scores == score) & (priorities == priority)))
        cut = np.int64(lane(cuts, winner))
        unit = 1.0 if rules.labels == _CLASSES else scales.label
        split = Split(
            np.int64(lane(names, winner)),
            _last_code(search, group, rows, winner, cut % MISSING_RIGHT),
            cut >= MISSING_RIGHT,
            np.int64(lane(rows_left, winner)),
            score * 2.0**40 / (weight * scales.weight) / unit / unit,
        )
    return split
