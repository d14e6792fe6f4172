"""Small positive definite systems, HALF of them at once.

Factors are laid out as [row, column, system], with rows and columns padded to a multiple of HALF.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import aligned_zeros, inline, kernel
from gpuforest.backends.cpu.lanes import (
    HALF,
    bits,
    load_block,
    load_half,
    load_half_guarded,
    store,
    transposed,
)
from gpuforest.backends.layout import Array


class Cholesky(NamedTuple):
    factors: Array
    side: Array  # [row, system]
    block: Array  # for turning HALF rows of HALF systems
    numbers: Array  # (2, HALF): those systems, and their matrices

    @classmethod
    def for_size(cls, size: int) -> "Cholesky":
        padded = (size // HALF + 2) * HALF
        # An odd length keeps a column's cells out of one another's cache sets.
        shapes = (padded, padded + 1, HALF), (padded, HALF), (HALF, HALF)
        factors, side, block = (aligned_zeros(shape, float) for shape in shapes)
        return cls(factors, side, block, np.zeros((2, HALF), int))


@kernel
def _factorise(matrix: Array, size: int, scaled: Array) -> bool:
    """Turn the lower triangle into L of L D L', with 1/D on its diagonal. False unless D > 0."""
    stride, failures = matrix.shape[1] * HALF, 0
    for j in range(size):
        diagonal = j * (stride + HALF)
        pivot = load_half(matrix, diagonal)
        for k in range(j):
            entry = load_half(matrix, j * stride + k * HALF)  # holds L D until here
            unit = entry * load_half(matrix, k * (stride + HALF))
            store(scaled, k * HALF, unit)
            store(matrix, j * stride + k * HALF, unit)
            pivot -= entry * unit
        failures |= bits((pivot > 0.0) ^ True)
        store(matrix, diagonal, 1.0 / pivot)
        # Four rows at a time hide the latency of their sums. Those past `size` are padding.
        for row in range((j + 1) * stride, size * stride, 4 * stride):
            cell = row + j * HALF
            a, b = load_half(matrix, cell), load_half(matrix, cell + stride)
            c, d = load_half(matrix, cell + 2 * stride), load_half(matrix, cell + 3 * stride)
            for k in range(0, j * HALF, HALF):
                unit = load_half(scaled, k)
                a -= load_half(matrix, row + k) * unit
                b -= load_half(matrix, row + k + stride) * unit
                c -= load_half(matrix, row + k + 2 * stride) * unit
                d -= load_half(matrix, row + k + 3 * stride) * unit
            store(matrix, cell, a)
            store(matrix, cell + stride, b)
            store(matrix, cell + 2 * stride, c)
            store(matrix, cell + 3 * stride, d)
    return failures == 0


@kernel
def _substitute(factors: Array, size: int, side: Array) -> None:
    """Replace the right-hand side by the solution."""
    stride = factors.shape[1] * HALF
    for i in range(size):
        x = load_half(side, i * HALF)
        for k in range(0, i * HALF, HALF):
            x -= load_half(factors, i * stride + k) * load_half(side, k)
        store(side, i * HALF, x)
    for i in range(size):
        store(side, i * HALF, load_half(side, i * HALF) * load_half(factors, i * (stride + HALF)))
    for i in range(size - 1, 0, -1):
        x = load_half(side, i * HALF)
        for k in range(0, i * HALF, HALF):
            store(side, k, load_half(side, k) - load_half(factors, i * stride + k) * x)


@inline
def _across(
    array: Array, systems: Array, offset: int, count: int, block: Array, into: Array
) -> None:
    """Copy `count` numbers from `offset` within each of HALF systems to [number, system]."""
    length = array.size // len(array)
    for first in range(0, count, HALF):
        for lane in range(HALF):
            start = systems[lane] * length + offset + first
            store(block, lane * HALF, load_half_guarded(array, start))
        store(into, first * HALF, transposed(load_block(block, 0)))


@kernel
def solve(matrices: Array, ridges: Array, sides: Array, work: Cholesky, solutions: Array) -> bool:
    factors, side, block, numbers = work
    systems, shared = numbers[0], numbers[1]
    count, n_sides, size = sides.shape
    for first in range(0, count, HALF):
        for lane in range(HALF):
            systems[lane] = min(first + lane, count - 1)
            shared[lane] = systems[lane] % len(matrices)
        _across(ridges, systems, 0, size, block, side)
        for i in range(size):
            row = factors[i]
            _across(matrices, shared, i * size, i + 1, block, row)
            store(row, i * HALF, load_half(row, i * HALF) + load_half(side, i * HALF))
        if not _factorise(factors, size, side):
            return False
        for which in range(n_sides):
            _across(sides, systems, which * size, size, block, side)
            _substitute(factors, size, side)
            for lane in range(min(HALF, count - first)):
                for i in range(size):
                    solutions[first + lane, which, i] = side[i, lane]
    return True
