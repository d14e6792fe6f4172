"""Labels from a `NodeEquation`, which is solved afresh in each node. See `Backend.grow`."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.columns import AHEAD
from gpuforest.backends.cpu.gram import Gram, add_rows, centred_dot, prefetch_row, take_sums
from gpuforest.backends.cpu.jit import aligned_zeros, inline, kernel
from gpuforest.backends.cpu.lanes import HALF, load_half, store, zeros_like
from gpuforest.backends.cpu.sampling import ROW_MASK
from gpuforest.backends.layout import (
    NODE_RIDGE,
    ROW_BITS,
    SINGULAR,
    THINNED_ROWS,
    THINNED_ROWS_PER_COLUMN,
    TILE_ROWS,
    Array,
    NodeEquation,
    Training,
)

_LISTED_ROWS = 512  # rows that go to `add_rows` in one call
# The rows of `NodeFit.forms`. Each has one number for each of the equation's columns.
_MEANS, _COEFFICIENTS, _DIRECTIONS = range(3)


class NodeFit(NamedTuple):
    """Scratch for one thread."""

    gram: Gram
    sums: Array  # of weight × v v', for v = (1, columns, target) less the node's first row
    system: Array  # [instrument, regressors | target | the identity, if directions are wanted]
    inverse_pivots: Array
    forms: Array

    @classmethod
    def for_equation(cls, equation: NodeEquation) -> "NodeFit":
        width, regressors = equation.columns.shape[1], len(equation.instruments)
        return cls(
            Gram.for_rows(_LISTED_ROWS, width),
            np.zeros((width + 2 + HALF, width + 2)),
            aligned_zeros((regressors, (2 * regressors // HALF + 2) * HALF), np.float64),
            np.zeros(regressors),
            np.zeros((_DIRECTIONS + equation.reported, width + HALF)),
        )


@inline
def mass(weights: Array, entry: int) -> float:
    draws = np.float64(entry >> ROW_BITS)
    return draws * weights[entry & ROW_MASK] if weights.size else draws


@inline
def _sum_moments(training: Training, target: Array, entries: Array, fit: NodeFit) -> None:
    columns, gram, rows = training.equation.columns, fit.gram, len(entries)
    width, first = columns.shape[1], entries[0] & ROW_MASK
    for j in range(width):
        gram.origin[j] = columns[first, j]
    gram.origin[width] = target[first]

    enough = max(THINNED_ROWS, THINNED_ROWS_PER_COLUMN * width)
    stride = min(training.equation.max_stride, max(1, rows // enough))
    for start in range(0, rows, stride * _LISTED_ROWS):
        count = 0
        for position in range(start, min(rows, start + stride * _LISTED_ROWS), stride):
            gram.rows[count] = entries[position] & ROW_MASK
            gram.weights[count] = mass(training.weights, entries[position])
            count += 1
        add_rows(gram, count, columns, target)
    take_sums(gram, width + 2, fit.sums, 0)


@inline
def _eliminate(equation: NodeEquation, rows: int, fit: NodeFit) -> None:
    """Gauss-Jordan elimination on the centred system. Each row is left times its pivot."""
    _, sums, system, inverse_pivots, _ = fit
    count, stride, scale = len(equation.instruments), system.shape[1], 1.0 / sums[0, 0]
    width = 2 * count + 1 if equation.reported else count + 1
    for i in range(count):
        z = 1 + equation.instruments[i]
        mean = sums[0, z] * scale
        for j in range(0, count, HALF):
            centred = load_half(sums[z], 1 + j) - load_half(sums, 1 + j) * mean
            store(system, i * stride + j, centred)
        for j in range(count, width, HALF):
            store(system, i * stride + j, zeros_like(load_half(system, 0)))
        system[i, count] = sums[z, -1] - mean * sums[0, -1]
        if equation.reported:
            system[i, count + 1 + i] = 1.0
        if i >= equation.reported:
            system[i, i] *= 1 + NODE_RIDGE + 0.5 * count / rows

    for p in range(count):
        pivot, z = system[p, p], 1 + equation.instruments[p]
        solvable = pivot * pivot > SINGULAR**2 * sums[z, z] * sums[1 + p, 1 + p]
        inverse_pivots[p] = inverse = 1.0 / pivot if solvable else 0.0
        for i in range(count):
            factor = system[i, p] * inverse if i != p else 0.0
            for j in range((p + 1) // HALF * HALF, width, HALF):
                swept = (
                    load_half(system, i * stride + j) - load_half(system, p * stride + j) * factor
                )
                store(system, i * stride + j, swept)


@inline
def _read_forms(equation: NodeEquation, fit: NodeFit) -> None:
    gram, sums, system, inverse_pivots, forms = fit
    count, squares = len(equation.instruments), 0.0
    for j in range(equation.columns.shape[1]):
        forms[_MEANS, j] = gram.origin[j] + sums[0, 1 + j] / sums[0, 0]
    for j in range(count):
        forms[_COEFFICIENTS, j] = system[j, count] * inverse_pivots[j]
        for channel in range(equation.reported):
            squares += (system[channel, count + 1 + j] * inverse_pivots[channel]) ** 2
    scale = 1.0 / np.sqrt(squares) if squares > 0 else 0.0
    for channel in range(equation.reported):
        for j in range(count):
            entry = system[channel, count + 1 + j] * inverse_pivots[channel]
            forms[_DIRECTIONS + channel, equation.instruments[j]] = entry * scale


@inline
def _apply(columns: Array, row: int, forms: Array, form: int) -> float:
    """A form's product with the centred row. With one column, vectors would only cost time."""
    if columns.shape[1] == 1:
        return (columns[row, 0] - forms[_MEANS, 0]) * forms[form, 0]
    return centred_dot(columns, row, forms, form * forms.shape[1])


@inline
def _influence(
    equation: NodeEquation, row: int, residual: float, forms: Array, channel: int
) -> float:
    """The row's label in one channel, with its mark in the lowest bit."""
    z = np.uint32(equation.instruments[channel])
    label = residual * _apply(equation.columns, row, forms, _DIRECTIONS + channel)
    marked = np.int64(equation.columns[row, z] > forms[_MEANS, z])
    return np.int64(np.float64(label).view(np.int64) & -2 | marked).view(np.float64)


@kernel
def relabel(training: Training, entries: Array, fit: NodeFit, y: Array, by_row: Array) -> None:
    """Write the first channel to `y`, by position, and any further ones to `by_row`."""
    equation, rows, forms = training.equation, len(entries), fit.forms
    target = training.targets.reshape(training.targets.size)
    _sum_moments(training, target, entries, fit)
    _eliminate(equation, rows, fit)
    _read_forms(equation, fit)

    origin, mean = fit.gram.origin[equation.columns.shape[1]], fit.sums[0, -1] / fit.sums[0, 0]
    for position in range(rows):
        if rows > TILE_ROWS:
            ahead = entries[np.uint64(min(position + AHEAD, rows - 1))]
            prefetch_row(equation.columns, target, ahead & ROW_MASK)
        row = entries[position] & ROW_MASK
        residual = (
            (target[row] - origin) - mean - _apply(equation.columns, row, forms, _COEFFICIENTS)
        )
        y[position] = (
            _influence(equation, row, residual, forms, 0) if equation.reported else residual
        )
        for channel in range(1, equation.reported):
            by_row[row, channel] = _influence(equation, row, residual, forms, channel)
