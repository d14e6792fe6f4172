"""A node's histograms from its rare cells alone. The usual bin gets what those leave of the node.

Most buckets would be empty, and an empty one adds no cut. So each column numbers only those that
hold rows, and `Occupied.buckets` leads back to the numbers of `histograms`.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.columns import Group
from gpuforest.backends.cpu.cuts import MISSING_RIGHT, Best, Terms
from gpuforest.backends.cpu.histograms import (
    add_word,
    bucket_counts,
    bucket_of,
    count_words,
    word_addends,
    zoom_in,
)
from gpuforest.backends.cpu.jit import inline, int64
from gpuforest.backends.cpu.labels import TALLY_BITS, Words
from gpuforest.backends.cpu.lanes import (
    LANES,
    bits,
    convert,
    gather,
    lane,
    lane_numbers,
    largest,
    load,
    lowest_one,
    minimum,
    select,
    splat,
    store,
)
from gpuforest.backends.cpu.rare import Reader, list_cells
from gpuforest.backends.layout import MAX_BUCKETS, MISSING, TILE_ROWS, Array

_TURNS = 4


class Occupied(NamedTuple):
    """Scratch for one thread."""

    numbers: Array  # by bucket, for one column; all 0 between uses
    buckets: Array  # [number, lane]
    totals: Array  # [plane, half]: the node's sums, as the cells of a whole node hold them
    partial: Array  # [plane, turn]: words on their way there; all 0 between uses

    @classmethod
    def for_channels(cls, channels: int) -> "Occupied":
        numbers = np.zeros(MAX_BUCKETS + 1 + LANES, np.int32)
        buckets = np.zeros((MAX_BUCKETS + 1, LANES), np.int32)
        sums = (np.zeros(width * (channels + 1), np.int64) for width in (2, _TURNS))
        return cls(numbers, buckets, *sums)


@inline
def _add_row(
    cells: Array, cell: int, stride: int, words: Words, terms: Terms, position: int, sign: int
) -> None:
    """`cell` is in the first plane, and planes are `stride` cells apart."""
    first = cell + words.planes[position] * stride
    for word in range(min(terms.planes, len(words.channels))):
        add_word(cells, first + word * stride, words.channels[word, position], sign)
    if terms.side:
        add_word(cells, cell + terms.planes * stride, words.side[position], sign)


@inline
def sum_node(words: Words, terms: Terms, rows: int, occupied: Occupied) -> None:
    """Rows take turns among several sums, or each addition would wait for the last."""
    totals, partial = occupied.totals, occupied.partial
    totals.fill(0)
    for start in range(0, rows, TILE_ROWS):
        for word in range(count_words(words, terms)):
            addends, first, by_row = word_addends(words, terms, word)
            sums, step = partial[first * _TURNS :], by_row * _TURNS
            for position in range(np.uint64(start), np.uint64(min(rows, start + TILE_ROWS))):
                turn = np.uint64(words.planes[position] * step) + (position & np.uint64(_TURNS - 1))
                sums[turn] += addends[position]
        for cell in range((terms.planes + terms.side) * _TURNS):
            add_word(totals, cell // _TURNS, partial[cell], 1)
            partial[cell] = 0


@inline
def most_occupied(reader: Reader, rows: int, group: Group) -> int:
    """Buckets enough for any of the columns, the missing rows' included."""
    most = minimum(gather(reader.counts, group.names) + 1, bucket_counts(rows, group.spans))
    return 1 + largest(select(lane_numbers() < group.size, most, 1))


@inline
def _number_buckets(bins: Array, rows: int, group: Group, place: int, occupied: Occupied) -> int:
    """Turn some of a column's bins into buckets, and number those. Return the last number."""
    low, spans = int64(lane(group.lows, place)), splat(np.int32, lane(group.spans, place))
    zoom, numbers, last = zoom_in(rows, spans), occupied.numbers, 0
    for first in range(0, len(bins), LANES):
        own = convert(load(bins, first), np.int32)
        buckets = select(own == MISSING, 0, 1 + bucket_of(zoom, own - low))
        store(bins, first, convert(buckets, np.uint16))
    for bucket in bins:
        numbers[bucket] = bucket != 0
    for first in range(0, 1 + lane(bucket_counts(rows, spans), 0), LANES):
        marked = bits(load(numbers, first) != 0)
        while marked:
            bucket, marked, last = first + lowest_one(marked), marked & (marked - 1), last + 1
            numbers[bucket], occupied.buckets[last, place] = last, bucket
    return last


@inline
def add_rare_cells(
    cells: Array,
    buckets: int,
    reader: Reader,
    X_binned: Array,
    entries: Array,
    group: Group,
    words: Words,
    terms: Terms,
    occupied: Occupied,
) -> None:
    rows, stride, numbers = len(entries), buckets * LANES, occupied.numbers
    for place in range(group.size):
        count = list_cells(reader, X_binned, entries, int64(lane(group.names, place)))
        listed = reader.bins[: min(count + 1, rows)]
        last = _number_buckets(listed, rows, group, place, occupied)
        # Without any usual row, what is left is 0, and any bucket can take it.
        usual = numbers[listed[-1]] * LANES + place
        for plane in range(terms.planes + terms.side):
            low, cell = occupied.totals[2 * plane], 2 * (usual + plane * stride)
            cells[cell] += low if cells.itemsize == 8 else (low >> 32 << TALLY_BITS) + np.int32(low)
            cells[cell + 1] += occupied.totals[2 * plane + 1]
        for index in range(count):
            own, position = numbers[listed[index]] * LANES + place, reader.found[index]
            _add_row(cells, own, stride, words, terms, position, 1)
            _add_row(cells, usual, stride, words, terms, position, -1)
        for number in range(1, last + 1):
            numbers[occupied.buckets[number, place]] = 0


@inline
def in_buckets(best: Best, occupied: Occupied) -> Best:
    """Cuts after numbers, as cuts after the buckets that have them."""
    numbers = best.cuts & (MISSING_RIGHT - 1)
    buckets = gather(occupied.buckets, numbers * LANES + lane_numbers())
    return Best(best.scores, best.cuts - numbers + buckets, best.rows_left, best.weight)
