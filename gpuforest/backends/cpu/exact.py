"""The search in a node of at most EXACT_ROWS rows: every row's bin is tried against every row.

That is quadratic, but all of it is vector work, where a histogram is filled a column at a time.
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
from gpuforest.backends.cpu.labels import TALLY_BITS, Words
from gpuforest.backends.cpu.lanes import (
    LANES,
    Vector,
    convert,
    lane_numbers,
    load,
    select,
    splat,
    store,
    total,
)
from gpuforest.backends.layout import EXACT_ROWS, Array

# The quantities that are summed. Each channel has labels, and after those each has marks.
_TALLY, _WEIGHT, _LABELS = range(3)


class Exact(NamedTuple):
    bins: Array  # [row, lane]
    addends: Array  # [quantity, row]: the halves of the rows' words
    totals: Array  # by quantity

    @classmethod
    def for_channels(cls, channels: int) -> "Exact":
        return cls(
            aligned_zeros((EXACT_ROWS, LANES), np.int32),
            aligned_zeros((_LABELS + 2 * channels, EXACT_ROWS), np.int32),
            np.zeros(_LABELS + 2 * channels, np.int32),
        )


@inline
def _keep(exact: Exact, quantity: int, first: int, inside: Vector, values: Vector) -> None:
    values = select(inside, convert(values, np.int32), 0)
    store(exact.addends, quantity * EXACT_ROWS + first, values)
    exact.totals[quantity] = total(values) + (exact.totals[quantity] if first else 0)


@inline
def unpack(words: Words, rows: int, terms: Terms, classes: bool, exact: Exact) -> None:
    """Take the node's words apart, once for all its columns."""
    for first in range(0, rows, LANES):
        inside = lane_numbers() < rows - first
        _keep(exact, _TALLY, first, inside, load(words.channels, first))
        if terms.side:
            _keep(exact, _WEIGHT, first, inside, load(words.side, first) >> 32)
        for plane in range(terms.planes):
            own = inside & (load(words.planes, first) == plane) if classes else inside
            word = load(words.channels, first if classes else plane * len(words.side) + first)
            _keep(exact, _LABELS + plane, first, own, word >> 32)
            if terms.balanced and plane:
                _keep(exact, _LABELS + terms.planes + plane, first, inside, word)


@inline
def _left_sums(exact: Exact, rows: int, cut: Vector, one: int, other: int) -> tuple[Vector, Vector]:
    """Two quantities, summed over the rows whose bins are at most `cut`."""
    ones = others = splat(np.int32, 0)
    for row in range(rows):
        left = load(exact.bins, row * LANES) <= cut
        ones = select(left, ones + exact.addends[np.uint64(one), row], ones)
        others = select(left, others + exact.addends[np.uint64(other), row], others)
    return ones, others


@inline
def best_exact_cuts(
    X_binned: Array, entries: Array, group: Group, terms: Terms, columns: Columns, exact: Exact
) -> Best:
    """A cut is the largest bin on the left, less 1 if the missing rows go right."""
    rows, totals, end = len(entries), exact.totals, _LABELS + terms.planes
    stage_strip(X_binned, entries, 0, group, columns)
    scores = splat(np.float32, 0.0)
    cuts = rows_left = splat(np.int32, 0)
    all_marked = totals[_TALLY] >> TALLY_BITS
    weight = totals[_WEIGHT] if terms.side else tallied_weight(terms, rows, all_marked)

    for missing_right in range(1 + group.missing):
        for row in range(rows):
            wrapped = bins_at(X_binned, entries, row, group, columns) - missing_right
            store(exact.bins, row * LANES, convert(wrapped, np.int32))
        for row in range(rows):
            cut = load(exact.bins, row * LANES)
            tallies, labels = _left_sums(exact, rows, cut, _TALLY, _LABELS)
            count, marked = tallies & (2**TALLY_BITS - 1), tallies >> TALLY_BITS
            weights = tallied_weight(terms, count, marked)
            if terms.side:
                weights, _ = _left_sums(exact, rows, cut, _WEIGHT, _WEIGHT)
            better = allowed(terms, count, rows, marked, all_marked)
            left, right = real(weights), real(weight - weights)
            score = imbalance(terms, 0, labels, totals[_LABELS], left, right)
            # Sums come in pairs: a channel with its marks, or else with the next channel.
            for plane in range(_LABELS + 1, end, 1 if terms.balanced else 2):
                other = plane + terms.planes if terms.balanced else min(plane + 1, end - 1)
                labels, more = _left_sums(exact, rows, cut, plane, other)
                score += imbalance(terms, plane - _LABELS, labels, totals[plane], left, right)
                if terms.balanced:
                    better &= allowed(terms, count, rows, more, totals[other])
                elif other > plane:
                    score += imbalance(terms, other - _LABELS, more, totals[other], left, right)
            score = final_score(terms, score, left, right)

            cut += missing_right * MISSING_RIGHT
            better &= (score > scores) | ((score == scores) & (cut < cuts))
            scores, cuts = select(better, score, scores), select(better, cut, cuts)
            rows_left = select(better, count, rows_left)
    return Best(scores, cuts, rows_left, np.float64(weight))
