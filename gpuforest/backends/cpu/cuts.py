"""How a cut is scored, as `Backend.grow` defines it, in each lane."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import inline
from gpuforest.backends.cpu.lanes import Vector, convert

MISSING_RIGHT = 1 << 16  # added to a cut that leaves the missing rows on the right
SCALE = 2.0**-20


class Terms(NamedTuple):
    """What a node's cuts are scored on."""

    planes: int  # channels
    side: bool  # whether there is a side plane (see `labels`)
    treated: bool  # whether a child needs rows on both sides of the mean treatment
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
def allowed(
    terms: Terms, rows: Vector, all_rows: Vector, treated: Vector, all_treated: Vector
) -> Vector:
    fewest = terms.min_rows
    if not terms.treated:
        return (rows >= fewest) & (all_rows - rows >= fewest)
    others, treated_right = rows - treated, all_treated - treated
    left = (treated >= fewest) & (others >= fewest)
    return left & (treated_right >= fewest) & (all_rows - rows - treated_right >= fewest)
