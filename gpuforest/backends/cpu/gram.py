"""Weighted sums of ``v v'`` over listed rows, for v as in `LocalData`.

Rows are staged a few dozen at a time, so that each band of a block of the result stays in
registers while they pass.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import aligned_zeros, inline, int64, kernel
from gpuforest.backends.cpu.lanes import (
    BAND,
    HALF,
    add_outer,
    convert,
    load_band,
    load_block,
    load_half,
    load_half_guarded,
    prefetch,
    store,
    total,
    transposed,
    zeros_like,
)
from gpuforest.backends.layout import Array

_STAGED_ROWS = 48
_AHEAD = 24
_BLOCK = HALF * HALF


class Gram(NamedTuple):
    rows: Array  # uint32, with _AHEAD to spare
    weights: Array  # one for each of `rows`
    origin: Array
    staged: Array  # v, one row each; what lies past it is finite junk
    blocks: Array  # [i, j] is the block at rows i and columns j; only j <= i is summed

    @classmethod
    def for_rows(cls, rows: int, features: int) -> "Gram":
        blocks = -(-(features + 2) // HALF)
        return cls(
            np.zeros(rows + _AHEAD, np.uint32),
            np.zeros(rows),
            np.zeros(features + 1 + HALF),
            aligned_zeros((_STAGED_ROWS, (blocks + 1) * HALF), np.float64),
            aligned_zeros((blocks, blocks, HALF, HALF), np.float64),
        )


@inline
def prefetch_row(linear: Array, y: Array, row: int) -> None:
    features = linear.shape[1]
    for feature in range(0, features, 64 // linear.itemsize):
        prefetch(linear, row * features + feature)
    prefetch(linear, row * features + features - 1)
    prefetch(y, row)


@inline
def centred_dot(linear: Array, row: int, padded: Array, offset: int) -> float:
    """``(linear[row] - origin) · slopes``. `padded` starts with the origin; the slopes follow at
    `offset`, and are 0 up to the next multiple of HALF.
    """
    features = linear.shape[1]
    sums = zeros_like(load_half(padded, 0))
    for feature in range(0, features, HALF):
        x = convert(load_half_guarded(linear, row * features + feature), np.float64)
        sums += (x - load_half(padded, feature)) * load_half(padded, offset + feature)
    return total(sums)


@kernel
def add_rows(gram: Gram, count: int, linear: Array, y: Array) -> None:
    """Add the first `count` of `gram.rows` to its blocks."""
    rows, weights, origin, staged, blocks = gram
    features, stride = linear.shape[1], staged.shape[1]
    width = min(features + 2, len(blocks) * HALF)  # `linear` may end with y, as summaries do
    for first in range(0, count, _STAGED_ROWS):
        size = min(_STAGED_ROWS, count - first)
        for index in range(size):
            prefetch_row(linear, y, int64(rows[first + index + _AHEAD]))
            row = int64(rows[first + index])
            for feature in range(0, features, HALF):
                x = convert(load_half_guarded(linear, row * features + feature), np.float64)
                store(staged, index * stride + 1 + feature, x - load_half(origin, feature))
            staged[index, 0] = 1.0
            staged[index, features + 1] = y[row] - origin[features]
        for top in range(0, width, BAND):
            for j in range(top // HALF + 1):
                offset = (top // HALF * len(blocks) + j) * _BLOCK + top % HALF * HALF
                band = load_band(blocks, offset)
                for index in range(size):
                    left = load_half(staged, index * stride + top)
                    right = load_half(staged, index * stride + j * HALF)
                    band = add_outer(band, left, right * weights[np.uint64(first + index)])
                store(blocks, offset, band)


@inline
def take_sums(gram: Gram, width: int, matrices: Array, offset: int) -> None:
    """Write the sums as a symmetric matrix at `offset`, and clear them. It overruns by < HALF."""
    blocks, count = gram.blocks, len(gram.blocks)
    for i in range(count):
        for j in range(i):
            store(
                blocks,
                (j * count + i) * _BLOCK,
                transposed(load_block(blocks, (i * count + j) * _BLOCK)),
            )
    zeros = zeros_like(load_half(blocks, 0))
    for row in range(count * HALF):
        for j in range(count):
            cell = ((row >> 3) * count + j) * _BLOCK + (row & 7) * HALF
            if row < width:
                store(matrices, offset + row * width + j * HALF, load_half(blocks, cell))
            store(blocks, cell, zeros)
