"""Small positive definite systems, LANES of them at once: the last axis of each array."""

import numpy as np

from gpuforest.backends.cpu.jit import kernel
from gpuforest.backends.cpu.lanes import LANES, bits, load, store
from gpuforest.backends.layout import Array


@kernel
def factorise(matrix: Array, scaled: Array) -> bool:
    """Turn the lower triangle into L of L D L', with 1/D on its diagonal. False if a D is not > 0."""
    size, failures = len(matrix), 0
    for j in range(size):
        row_j = j * size * LANES
        pivot = load(matrix, row_j + j * LANES)
        for k in range(j):
            entry = load(matrix, row_j + k * LANES)  # holds L D until here
            unit = entry * load(matrix, (k * size + k) * LANES)
            store(scaled, k * LANES, unit)
            store(matrix, row_j + k * LANES, unit)
            pivot -= entry * unit
        failures |= bits((pivot > 0.0) ^ True)
        store(matrix, row_j + j * LANES, 1.0 / pivot)
        for i in range(j + 1, size):
            row_i = i * size * LANES
            entry = load(matrix, row_i + j * LANES)
            for k in range(j):
                entry -= load(matrix, row_i + k * LANES) * load(scaled, k * LANES)
            store(matrix, row_i + j * LANES, entry)
    return failures == 0


@kernel
def substitute(factors: Array, side: Array) -> None:
    """Replace the right-hand side by the solution."""
    size = len(factors)
    for i in range(size):
        x = load(side, i * LANES)
        for k in range(i):
            x -= load(factors, (i * size + k) * LANES) * load(side, k * LANES)
        store(side, i * LANES, x)
    for i in range(size - 1, -1, -1):
        x = load(side, i * LANES) * load(factors, (i * size + i) * LANES)
        for k in range(size - 1, i, -1):
            x -= load(factors, (k * size + i) * LANES) * load(side, k * LANES)
        store(side, i * LANES, x)


@kernel
def solve(
    matrices: Array, ridges: Array, sides: Array, factors: Array, side: Array, solutions: Array
) -> bool:
    count, n_sides, size = sides.shape
    for first in range(0, count, LANES):
        for lane in range(LANES):
            system = np.uint64(min(first + lane, count - 1))
            for i in range(size):
                for j in range(i):
                    factors[i, j, lane] = matrices[system, i, j]
                factors[i, i, lane] = matrices[system, i, i] + ridges[system, i]
        if not factorise(factors, side):
            return False
        live = min(LANES, count - first)
        for which in range(n_sides):
            for lane in range(live):
                for i in range(size):
                    side[i, lane] = sides[first + lane, which, i]
            substitute(factors, side)
            for lane in range(live):
                for i in range(size):
                    solutions[first + lane, which, i] = side[i, lane]
    return True
