"""Which columns a node tries, and their bins for a strip of its rows, LANES columns at a time."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import aligned_zeros, inline, int64
from gpuforest.backends.cpu.labels import STRIP_ROWS
from gpuforest.backends.cpu.lanes import (
    LANES,
    Vector,
    bits,
    convert,
    count_ones,
    gather,
    lane,
    lane_numbers,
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
from gpuforest.backends.cpu.rare import Reader, column_range, enter_node, in_use, write_column
from gpuforest.backends.cpu.sampling import ROW_MASK, shuffle
from gpuforest.backends.layout import MAX_BIN, MISSING, TILE_ROWS, Array

AHEAD = 32  # rows between a prefetch and its use. A node of one tile is in cache already.
_SURVEYED = 6  # adjacent columns whose ranges cost as much to find as those of one that is drawn

# Where the tried columns' bins are read: in the table itself, in a copy that is made for each strip
# and group, or in a copy of the whole node.
ADJACENT, BY_STRIP, STAGED = int64(0), int64(1), int64(2)


class Columns(NamedTuple):
    """Scratch. The first three give each column's range in the node."""

    floors: Array  # the lowest bin
    lows: Array  # the lowest that is not missing
    highs: Array
    tried: Array  # those to try, unless they are simply all
    strip: Array  # [row, lane]: bins, with room for a whole node if `fits_one_group`
    rare: Reader

    @classmethod
    def for_node(cls, rows: int, width: int, most: int, rare: Reader) -> "Columns":
        floors, lows, highs = np.zeros((3, width + LANES), np.uint16)
        tried = np.zeros(width + LANES, np.uint32)
        staged = max(STRIP_ROWS, rows * fits_one_group.py_func(most, width))
        return cls(floors, lows, highs, tried, aligned_zeros((staged, LANES), np.uint16), rare)


class Group(NamedTuple):
    """Columns that are searched together. Lanes from `size` on hold junk."""

    first: int  # the first column if they are adjacent, or else its place in `Columns.tried`
    size: int
    source: int
    missing: bool  # whether any has missing rows in the node
    names: Vector
    lows: Vector
    spans: Vector  # bins from the low to the high


@inline
def prefetch_bins(X_binned: Array, entries: Array, position: int, first: int, last: int) -> None:
    """Ask early for columns `first` to `last` of a later row, which may straddle two lines."""
    if len(entries) > TILE_ROWS:
        ahead = entries[np.uint64(min(position + AHEAD, len(entries) - 1))]
        prefetch(X_binned, (ahead & ROW_MASK) * X_binned.shape[1] + first)
        prefetch(X_binned, (ahead & ROW_MASK) * X_binned.shape[1] + last)


@inline
def _no_ranges() -> tuple[Vector, Vector, Vector]:
    """Floors, lows and highs. These lows are one less than `Columns.lows`, so that MISSING wraps
    around and never counts.
    """
    return splat(np.uint16, MAX_BIN), splat(np.uint16, MAX_BIN), splat(np.uint16, 0)


@inline
def _widened(
    floor: Vector, low: Vector, high: Vector, row: Vector
) -> tuple[Vector, Vector, Vector]:
    return minimum(floor, row), minimum(low, row - 1), maximum(high, row)


@inline
def _find_ranges(X_binned: Array, entries: Array, columns: Columns) -> int:
    """Count the columns that vary. A strip's rows come from memory once for all columns."""
    width, count = X_binned.shape[1], 0
    for start in range(0, len(entries), STRIP_ROWS):
        count = 0
        for first in range(0, width, LANES):
            floor, low, high = _no_ranges()
            if start:
                floor, low = load(columns.floors, first), load(columns.lows, first) - 1
                high = load(columns.highs, first)
            for position in range(start, min(len(entries), start + STRIP_ROWS)):
                prefetch_bins(X_binned, entries, position, first, min(first + 2 * LANES, width) - 1)
                row = load_guarded(
                    X_binned, (entries[np.uint64(position)] & ROW_MASK) * width + first
                )
                floor, low, high = _widened(floor, low, high, row)
            inside = lane_numbers() < width - first
            store(columns.floors, first, select(inside, floor, 1))
            store(columns.lows, first, select(inside, low + 1, 1))
            store(columns.highs, first, select(inside, high, 1))
            count += count_ones(bits(inside & (floor != high)))
    return count


@inline
def _keep_ranges(columns: Columns, names: Vector, floor: Vector, low: Vector, high: Vector) -> None:
    for index in range(LANES):
        column = lane(names, index)
        columns.floors[column], columns.highs[column] = lane(floor, index), lane(high, index)
        columns.lows[column] = lane(low + 1, index)


@inline
def _find_some_ranges(X_binned: Array, entries: Array, names: Vector, columns: Columns) -> None:
    floor, low, high = _no_ranges()
    for entry in entries:
        row = gather(X_binned[entry & ROW_MASK], names)
        floor, low, high = _widened(floor, low, high, row)
    _keep_ranges(columns, names, floor, low, high)


@inline
def _find_rare_ranges(
    X_binned: Array, entries: Array, names: Vector, mark: int, columns: Columns
) -> int:
    """Return, as bits, the lanes whose columns vary."""
    left, varying = bits(gather(columns.rare.marks, names) >= mark), 0
    while left:
        index, left = lowest_one(left), left & (left - 1)
        name = int64(lane(names, index))
        floor, low, high = column_range(columns.rare, X_binned, entries, name)
        columns.floors[name], columns.lows[name], columns.highs[name] = floor, low, high
        varying |= (floor != high) << index
    return varying


@inline
def surveyed_width(most: int) -> int:
    """Up to this width, the ranges of all columns are found faster than those of `most` drawn."""
    return _SURVEYED * (most + LANES)


@inline
def fits_one_group(most: int, width: int) -> bool:
    return most <= LANES < width


@inline
def _copy_rows(
    X_binned: Array, entries: Array, start: int, rows: int, tried: Array, count: int, strip: Array
) -> None:
    for index in range(rows):
        prefetch_bins(X_binned, entries, start + index, 0, X_binned.shape[1] - 1)
        row = X_binned[entries[np.uint64(start + index)] & ROW_MASK]
        for quad in range(0, LANES, 4):
            if quad >= count:
                break
            for step in range(4):
                strip[index, quad + step] = row[tried[quad + step]]


@inline
def _stage_node(X_binned: Array, entries: Array, most: int, key: int, columns: Columns) -> bool:
    """Copy the drawn columns, so that the node's rows come from memory just once, and find their
    ranges. Return whether any varies.
    """
    names = shuffle(key, convert(lane_numbers(), np.uint32), X_binned.shape[1])
    store(columns.tried, 0, names)
    _copy_rows(X_binned, entries, 0, len(entries), columns.tried, most, columns.strip)
    floor, low, high = _no_ranges()
    for position in range(len(entries)):
        row = load(columns.strip, position * LANES)
        floor, low, high = _widened(floor, low, high, row)
    _keep_ranges(columns, names, floor, low, high)
    return bits((floor != high) & (lane_numbers() < most)) != 0


@inline
def choose_columns(
    X_binned: Array, entries: Array, most: int, key: int, columns: Columns
) -> tuple[int, int]:
    """How many columns to try, and their source. If ADJACENT, they are the first so many."""
    width = X_binned.shape[1]
    few = fits_one_group(most, width) and not in_use(columns.rare)
    if few and _stage_node(X_binned, entries, most, key, columns):
        return most, STAGED
    surveyed = width <= surveyed_width(most)
    varying = _find_ranges(X_binned, entries, columns) if surveyed else 0
    # Adjacent columns load as one vector, which is worth searching a few constant ones for.
    if most >= width and 4 * varying > 3 * width:
        return width, ADJACENT

    count, first, mark = 0, 0, enter_node(columns.rare, entries, most)
    while first < width and (first < most or count == 0):
        names = convert(minimum(lane_numbers() + first, width - 1), np.uint32)
        if most < width:
            names = shuffle(key, names, width)
        if in_use(columns.rare):
            left = _find_rare_ranges(X_binned, entries, names, mark, columns)
        else:
            if not surveyed:
                _find_some_ranges(X_binned, entries, names, columns)
            left = bits(gather(columns.floors, names) != gather(columns.highs, names))
        left &= bits(lane_numbers() < width - first)
        while left:
            index, left = lowest_one(left), left & (left - 1)
            columns.tried[np.uint64(count)] = lane(names, index)
            count += (first + index < most) | (count == 0)
        first += LANES
    return count, BY_STRIP


@inline
def group_at(columns: Columns, first: int, count: int, source: int) -> Group:
    if source == ADJACENT:
        names, floors = convert(lane_numbers() + first, np.uint32), load(columns.floors, first)
        lows, highs = load(columns.lows, first), load(columns.highs, first)
    else:
        names = load(columns.tried, first)
        floors = gather(columns.floors, names)
        lows, highs = gather(columns.lows, names), gather(columns.highs, names)
    size = min(LANES, count - first)
    missing = bits((floors == MISSING) & (lane_numbers() < size)) != 0
    return Group(first, size, source, missing, names, lows, convert(highs - lows, np.int32) + 1)


@inline
def stage_strip(
    X_binned: Array, entries: Array, start: int, group: Group, columns: Columns
) -> None:
    """Get ready for `bins_at` in the strip that begins at row `start` of the node."""
    if group.source != BY_STRIP:
        return
    tried, size = columns.tried[group.first :], min(STRIP_ROWS, len(entries) - start)
    if in_use(columns.rare):  # in a node of one strip; larger ones are for `rare_histograms`
        for place in range(group.size):
            bins = columns.strip[:, place]
            write_column(columns.rare, X_binned, entries, int64(tried[place]), bins)
        return
    _copy_rows(X_binned, entries, start, size, tried, group.size, columns.strip)


@inline
def bins_at(
    X_binned: Array, entries: Array, position: int, group: Group, columns: Columns
) -> Vector:
    if group.source != ADJACENT:
        place = position if group.source == STAGED else position & (STRIP_ROWS - 1)
        return load(columns.strip, place * LANES)
    prefetch_bins(X_binned, entries, position, group.first, group.first + group.size - 1)
    row = entries[np.uint64(position)] & ROW_MASK
    return load_guarded(X_binned, row * X_binned.shape[1] + group.first)
