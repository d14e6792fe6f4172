"""How a cut is scored, as `Backend.grow` defines it, in each lane."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import inline
from gpuforest.backends.cpu.lanes import Vector, convert

MISSING_RIGHT = 1 << 16  # added to a cut that leaves the missing rows on the right
SCALE = 2.0**-20  # keeps the squares of products of two sums within float32


class Terms(NamedTuple):
    """What a node's cuts are scored on."""

    planes: int  # channels
    side: bool  # whether there is a side plane (see `labels`)
    balanced: bool  # as in `Rules`
    min_rows: int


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
def imbalance(left: Vector, both: Vector, weight_left: Vector, weight_right: Vector) -> Vector:
    """One channel's term, from the sums of its labels."""
    difference = real(left) * weight_right - real(both - left) * weight_left
    return difference * difference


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
