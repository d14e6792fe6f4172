"""The search in a larger node: a histogram for each column, zoomed to its range in the node.

Cells are laid out as [plane, bucket, lane, half], where the halves are those of a word (see
`labels`), bucket 0 holds the missing rows, and the side plane comes after the channels. They are
int32 for one tile of rows and int64 for more, with the draws then moved up to bit 32.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.columns import Columns, Group, bins_at, stage_strip
from gpuforest.backends.cpu.cuts import (
    MISSING_RIGHT,
    Best,
    Terms,
    allowed,
    final_score,
    imbalance,
    real,
    tallied_weight,
)
from gpuforest.backends.cpu.jit import aligned_zeros, inline
from gpuforest.backends.cpu.labels import STRIP_ROWS, TALLY_BITS, Words
from gpuforest.backends.cpu.lanes import (
    LANES,
    Vector,
    bits,
    convert,
    count_ones,
    lane,
    lane_numbers,
    load,
    load_pairs,
    maximum,
    minimum,
    reinterpret,
    select,
    splat,
    store,
    zeros_like,
)
from gpuforest.backends.layout import (
    BUCKET_ROWS,
    FAR_AWAY,
    FEWEST_BUCKETS,
    MAX_BUCKETS,
    MISSING,
    OCTAVE,
    Array,
)

_PAIRS = 2 * LANES


class Histogram(NamedTuple):
    cells: Array  # all 0 between uses
    totals: Array  # [plane, half, lane]: the sums over all buckets
    running: Array  # [plane, half, lane]: the sums so far, for the planes after the first

    @classmethod
    def for_channels(cls, channels: int, dtype: type) -> "Histogram":
        planes = channels + 1
        sizes = (planes * (MAX_BUCKETS + 1) * _PAIRS,), (planes, 2, LANES), (planes, 2, LANES)
        return cls(*(aligned_zeros(size, dtype) for size in sizes))


class Zoom(NamedTuple):
    """How a node buckets each lane's bins, in the terms of `Backend.grow`."""

    slope: Vector
    near: Vector
    far: Vector
    octaves: Vector


@inline
def bucket_counts(rows: int, spans: Vector) -> Vector:
    merged = min(FEWEST_BUCKETS + rows // BUCKET_ROWS, MAX_BUCKETS)
    return select(spans > min(rows, MAX_BUCKETS), merged, spans)


@inline
def zoom_in(rows: int, bins: Vector) -> Zoom:
    counts, spans = bucket_counts(rows, bins), convert(bins, np.float32)
    near = convert(convert(maximum(spans / rows, 1.0), np.int32), np.float32)
    near = select(counts < bins, near, FAR_AWAY)
    far = near + (spans - 1.0)
    octaves = reinterpret(far, np.int32) - reinterpret(near, np.int32)
    return Zoom(convert(counts * OCTAVE - 2 * octaves, np.float32) / spans, near, far, octaves)


@inline
def bucket_of(zoom: Zoom, above_low: Vector) -> Vector:
    above = convert(above_low, np.float32)
    ends = reinterpret(zoom.near + above, np.int32) - reinterpret(zoom.far - above, np.int32)
    return (convert(above * zoom.slope, np.int32) + zoom.octaves + ends) >> 23


@inline
def last_bin(rows: int, low: int, span: int, bucket: int) -> int:
    """The largest bin of a column that falls in the buckets up to `bucket`."""
    if bucket == 0:
        return MISSING
    zoom, above, step = zoom_in(rows, splat(np.int32, span)), 0, span
    while step > 1:  # each lane tries one place
        step = (step + LANES - 1) // LANES
        places = minimum(lane_numbers() * step + above, span - 1)
        above += step * (count_ones(bits(bucket_of(zoom, places) < bucket)) - 1)
    return low + above


@inline
def find_slots(
    X_binned: Array, entries: Array, start: int, group: Group, columns: Columns, slots: Array
) -> None:
    """For each row of a strip and each lane, the word within a plane that it adds to."""
    stage_strip(X_binned, entries, start, group, columns)
    inside, lanes = lane_numbers() < group.size, convert(lane_numbers(), np.uint16)
    slope, near, far, octaves = zoom_in(len(entries), select(inside, group.spans, 1))
    # Lanes of junk get one bucket, and bucket 0 is left to the missing rows.
    zoom = Zoom(select(inside, slope, 0.0), near, far, octaves + OCTAVE)
    for index in range(min(STRIP_ROWS, len(entries) - start)):
        row = bins_at(X_binned, entries, start + index, group, columns)
        words = convert(bucket_of(zoom, convert(row - group.lows, np.int32)), np.uint16) * LANES
        if group.missing:
            words = select(row == MISSING, 0, words)
        store(slots, index * LANES, words + lanes)


@inline
def count_words(words: Words, terms: Terms) -> int:
    """That each row adds."""
    return min(terms.planes, len(words.channels)) + terms.side


@inline
def word_addends(words: Words, terms: Terms, word: int) -> tuple[Array, int, bool]:
    """Each row's addend, the plane that it goes to, and whether the row's own is added to that."""
    if word == min(terms.planes, len(words.channels)):
        return words.side, terms.planes, False
    return words.channels[word], word, True


@inline
def add_strip(
    packed: Array, buckets: int, slots: Array, words: Words, terms: Terms, rows: int, lanes: int
) -> None:
    """The innermost loop. `packed` is a tile's cells as words, so one addition serves a cell."""
    stride = buckets * LANES
    for word in range(count_words(words, terms)):
        addends, first, by_row = word_addends(words, terms, word)
        plane, step = packed[first * stride :], by_row * stride
        for row in range(rows):
            addend, base = addends[row], np.uint64(words.planes[row] * step)
            for quad in range(0, LANES, 4):
                if quad >= lanes:
                    break
                for column in range(quad, quad + 4):
                    plane[base + slots[row, column]] += addend


@inline
def flush(packed: Array, buckets: int, terms: Terms, lanes: int, whole: Array) -> None:
    """Move a tile's sums into the cells of a whole node."""
    for first in range(0, (terms.planes + terms.side) * buckets * LANES, LANES):
        for quad in range(first, first + lanes, 4):
            for cell in range(quad, quad + 4):
                word, packed[cell] = packed[cell], 0
                add_word(whole, cell, word, 1)


@inline
def add_word(cells: Array, cell: int, word: int, sign: int) -> None:
    """To either kind of cells."""
    low, place = word & 0xFFFFFFFF, np.uint64(2 * cell)
    if cells.itemsize == 8:
        low = (low >> TALLY_BITS) << 32 | low & (2**TALLY_BITS - 1)
    cells[place] += sign * low
    cells[place + np.uint64(1)] += sign * (word >> 32)


@inline
def best_bucket_cuts(histogram: Histogram, buckets: int, terms: Terms, missing: bool) -> Best:
    """A cut is the last bucket on the left. Clears the histogram."""
    cells, totals, running = histogram
    shift = TALLY_BITS if cells.itemsize == 4 else 32
    stride, zeros = buckets * _PAIRS, zeros_like(load(cells, 0))
    side = terms.planes * stride

    all_tallies = zeros
    for plane in range(terms.planes + terms.side):
        lows = highs = zeros
        for cell in range(plane * stride, (plane + 1) * stride, _PAIRS):
            low, high = load_pairs(cells, cell)
            lows, highs = lows + low, highs + high
        store(totals, plane * _PAIRS, lows)
        store(totals, plane * _PAIRS + LANES, highs)
        if plane < (1 if terms.balanced else terms.planes):
            all_tallies += lows
    all_rows, all_labels = all_tallies & ((1 << shift) - 1), load(totals, LANES)
    all_marked = all_tallies >> shift
    all_weights = tallied_weight(terms, all_rows, all_marked)
    if terms.side:
        all_weights = load(totals, terms.planes * _PAIRS + LANES)

    scores, cuts, rows_left = splat(np.float32, 0.0), splat(np.int32, 0), zeros
    for first in range(0 if missing else 1, 2):
        tallies = labels = weights = zeros
        for plane in range(1, terms.planes):
            store(running, plane * _PAIRS, zeros)
            store(running, plane * _PAIRS + LANES, zeros)
        for bucket in range(first, buckets - 1):
            cell = bucket * _PAIRS
            low, high = load_pairs(cells, cell)
            tallies, labels = tallies + low, labels + high
            for plane in range(1, terms.planes):
                low, high = load_pairs(cells, plane * stride + cell)
                marks_at, sums_at = plane * _PAIRS, plane * _PAIRS + LANES
                if terms.balanced:
                    store(running, marks_at, load(running, marks_at) + low)
                else:
                    tallies += low
                store(running, sums_at, load(running, sums_at) + high)
            rows, marked = tallies & ((1 << shift) - 1), tallies >> shift
            if terms.side:
                weights += load_pairs(cells, side + cell)[1]
            else:
                weights = tallied_weight(terms, rows, marked)

            better = allowed(terms, rows, all_rows, marked, all_marked)
            left, right = real(weights), real(all_weights - weights)
            score = imbalance(terms, 0, labels, all_labels, left, right)
            for plane in range(1, terms.planes):
                marks_at, sums_at = plane * _PAIRS, plane * _PAIRS + LANES
                sums, all_sums = load(running, sums_at), load(totals, sums_at)
                score += imbalance(terms, plane, sums, all_sums, left, right)
                if terms.balanced:
                    better &= allowed(
                        terms, rows, all_rows, load(running, marks_at), load(totals, marks_at)
                    )
            score = final_score(terms, score, left, right)
            better &= score > scores
            scores, rows_left = select(better, score, scores), select(better, rows, rows_left)
            cuts = select(better, bucket + first * MISSING_RIGHT, cuts)

    for cell in range(0, side + terms.side * stride, LANES):
        store(cells, cell, zeros)
    return Best(scores, cuts, convert(rows_left, np.int32), np.float64(lane(all_weights, 0)))
