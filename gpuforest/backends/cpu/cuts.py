"""The best cut of each of LANES columns, from their histograms.

A histogram is laid out as [plane, bucket, lane, half], where the halves are those of a word (see
`labels`), bucket 0 holds the missing rows, and the side plane comes after the channels. It is
int32 for one tile of rows and int64 for more, with the draws then moved up to bit 32.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import inline
from gpuforest.backends.cpu.labels import TALLY_BITS
from gpuforest.backends.cpu.lanes import (
    LANES,
    Vector,
    convert,
    load,
    load_pairs,
    select,
    splat,
    store,
    zeros_like,
)
from gpuforest.backends.layout import Array

PAIRS = 2 * LANES
MISSING_RIGHT = 1 << 16  # marks a cut that leaves bucket 0 on the right
_SCALE = 2.0**-20


class Shape(NamedTuple):
    buckets: int  # bucket 0 included
    planes: int  # channels
    side: bool
    missing: bool
    treated: bool  # whether a child needs rows on both sides of the mean treatment
    min_rows: int


class Histogram(NamedTuple):
    cells: Array  # all 0 between uses
    totals: Array  # [plane, half, lane]: the sums over all buckets
    running: Array  # [plane, lane]: the labels so far of the planes after the first


@inline
def _real(sums: Vector) -> Vector:
    return convert(sums, np.float32) * _SCALE


@inline
def _imbalance(left: Vector, both: Vector, weight_left: Vector, weight_right: Vector) -> Vector:
    imbalance = _real(left) * weight_right - _real(both - left) * weight_left
    return imbalance * imbalance


@inline
def best_cuts(histogram: Histogram, shape: Shape) -> tuple[Vector, Vector, Vector]:
    """Each column's score, last bucket on the left, and rows on the left. Clears the histogram."""
    cells, totals, running = histogram
    shift = TALLY_BITS if cells.itemsize == 4 else 32
    stride, zeros = shape.buckets * PAIRS, zeros_like(load(cells, 0))
    side = shape.planes * stride

    all_tallies = zeros
    for plane in range(shape.planes + shape.side):
        lows = highs = zeros
        for cell in range(plane * stride, (plane + 1) * stride, PAIRS):
            low, high = load_pairs(cells, cell)
            lows, highs = lows + low, highs + high
        store(totals, plane * PAIRS, lows)
        store(totals, plane * PAIRS + LANES, highs)
        if plane < shape.planes:
            all_tallies += lows
    all_rows, all_weights, all_treated = (
        all_tallies & ((1 << shift) - 1),
        all_tallies >> shift,
        zeros,
    )
    if shape.side:
        all_treated = load(totals, shape.planes * PAIRS)
        all_weights = load(totals, shape.planes * PAIRS + LANES)
    all_labels = load(totals, LANES)

    best, best_bucket, best_rows = splat(np.float32, 0.0), splat(np.int32, 0), zeros
    for first in range(0 if shape.missing else 1, 2):
        tallies = labels = weights = treated = zeros
        for plane in range(1, shape.planes):
            store(running, plane * LANES, zeros)
        for bucket in range(first, shape.buckets - 1):
            cell = bucket * PAIRS
            low, high = load_pairs(cells, cell)
            tallies, labels = tallies + low, labels + high
            for plane in range(1, shape.planes):
                low, high = load_pairs(cells, plane * stride + cell)
                tallies += low
                store(running, plane * LANES, load(running, plane * LANES) + high)
            rows = tallies & ((1 << shift) - 1)
            allowed = (rows >= shape.min_rows) & (all_rows - rows >= shape.min_rows)
            if shape.side:
                low, high = load_pairs(cells, side + cell)
                treated, weights = treated + low, weights + high
                if shape.treated:
                    allowed &= (treated >= shape.min_rows) & (rows - treated >= shape.min_rows)
                    allowed &= all_treated - treated >= shape.min_rows
                    allowed &= (all_rows - rows) - (all_treated - treated) >= shape.min_rows
            else:
                weights = tallies >> shift

            left, right = _real(weights), _real(all_weights - weights)
            score = _imbalance(labels, all_labels, left, right)
            for plane in range(1, shape.planes):
                both = load(totals, plane * PAIRS + LANES)
                score += _imbalance(load(running, plane * LANES), both, left, right)
            score /= left * right
            better = allowed & (score > best)
            best, best_rows = select(better, score, best), select(better, rows, best_rows)
            best_bucket = select(better, bucket + first * MISSING_RIGHT, best_bucket)

    for cell in range(0, side + shape.side * stride, PAIRS):
        store(cells, cell, zeros)
        store(cells, cell + LANES, zeros)
    return best, best_bucket, convert(best_rows, np.int32)


@inline
def node_weight(histogram: Histogram, shape: Shape) -> float:
    """The sum of the integer weights in the histogram last given to `best_cuts`."""
    if shape.side:
        return np.float64(histogram.totals[shape.planes, 1, 0])
    tally = 0
    for plane in range(shape.planes):
        tally += histogram.totals[plane, 0, 0]
    return np.float64(tally >> (TALLY_BITS if histogram.cells.itemsize == 4 else 32))
