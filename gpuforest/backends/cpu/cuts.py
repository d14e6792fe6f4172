"""How a cut is scored, as `Backend.grow` defines it, in each lane."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import inline
from gpuforest.backends.cpu.lanes import (
    Vector,
    convert,
    maximum,
    reinterpret,
    select,
    splat,
    zeros_like,
)
from gpuforest.backends.layout import LEAST_TOTAL, OCTAVE, Array, Criterion

MISSING_RIGHT = 1 << 16  # added to a cut that leaves the missing rows on the right
SCALE = 2.0**-20  # keeps the squares of products of two sums within float32
SQUARES, POISSON = int(Criterion.SQUARES), int(Criterion.POISSON)
_ROOT_OF_HALF = 0x3F3504F3  # as the bits of a float32


class Terms(NamedTuple):
    """What a node's cuts are scored on."""

    planes: int  # channels
    side: bool  # whether there is a side plane (see `labels`)
    balanced: bool  # as in `Rules`
    min_rows: int
    min_weight: np.float32  # in the units of `real`
    criterion: int
    origins: Array  # by plane, for a deviance


class Best(NamedTuple):
    """The best cut of each column."""

    scores: Vector  # 0 if none is allowed
    cuts: Vector
    rows_left: Vector
    weight: float  # the node's, as the sum of its integer weights


@inline
def real(sums: Vector) -> Vector:
    return convert(sums, np.float32) * SCALE


@inline
def _log(x: Vector) -> Vector:
    """Of positive float32, in steps that every device rounds alike."""
    word = reinterpret(x, np.int32)
    exponent = (word - _ROOT_OF_HALF) >> 23
    mantissa = reinterpret(word - exponent * OCTAVE, np.float32)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    series = s * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
    return convert(exponent, np.float32) * 0.6931471805599453 + series


@inline
def _bend(u: Vector) -> Vector:
    """``((1 + u) log(1 + u) - u) / u²``, by its series where that would cancel."""
    ratio, square = maximum(1.0 + u, LEAST_TOTAL), u * u
    series = 1 / 2 - u * (1 / 6 - u * (1 / 12 - u * (1 / 20 - u * (1 / 30 - u * (1 / 42)))))
    return select(square < 1 / 16, series, (ratio * _log(ratio) - u) / square)


@inline
def imbalance(
    terms: Terms, plane: int, left: Vector, both: Vector, weight_left: Vector, weight_right: Vector
) -> Vector:
    """One channel's term, from the sums of its labels."""
    on_left, on_right = real(left), real(both - left)
    difference = on_left * weight_right - on_right * weight_left
    if terms.criterion == SQUARES:
        return difference * difference
    origin = terms.origins[plane]
    total = maximum(
        real(zeros_like(left) + both) + origin * (weight_left + weight_right), LEAST_TOTAL
    )
    bends = _bend(difference / (weight_left * total)) * weight_right
    bends += _bend((0.0 - difference) / (weight_right * total)) * weight_left
    term = difference * difference * (bends / total)
    if terms.criterion == POISSON and origin == 0:
        return select((on_left > 0) & (on_right > 0), term, splat(np.float32, -np.inf))
    return term


@inline
def final_score(terms: Terms, channels: Vector, left: Vector, right: Vector) -> Vector:
    """From the sum of the channels' terms, and the sides' weights."""
    score = channels / (left * right)
    if terms.min_weight:
        return select((left >= terms.min_weight) & (right >= terms.min_weight), score, 0.0)
    return score


@inline
def tallied_weight(terms: Terms, rows: Vector, upper: Vector) -> Vector:
    """Without a side plane, from the two parts of a tally (see `labels`)."""
    return rows if terms.balanced else upper


@inline
def _enough(terms: Terms, left: Vector, both: Vector) -> Vector:
    return (left >= terms.min_rows) & (both - left >= terms.min_rows)


@inline
def allowed(
    terms: Terms, rows: Vector, all_rows: Vector, marked: Vector, all_marked: Vector
) -> Vector:
    """Whether both children hold enough, given the rows and one channel's marks on the left."""
    if not terms.balanced:
        return _enough(terms, rows, all_rows)
    return _enough(terms, marked, all_marked) & _enough(terms, rows - marked, all_rows - all_marked)
