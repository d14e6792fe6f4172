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
    factors: Array  # of the pivot's row, to take from each row
    forms: Array

    @classmethod
    def for_equation(cls, equation: NodeEquation) -> "NodeFit":
        width, regressors = equation.columns.shape[1], len(equation.instruments)
        return cls(
            Gram.for_rows(_LISTED_ROWS, width),
            np.zeros((width + 2 + HALF, width + 2)),
            aligned_zeros((regressors, (2 * regressors // HALF + 2) * HALF), np.float64),
            np.zeros(regressors),
            np.zeros(regressors),
            np.zeros((_DIRECTIONS + equation.reported, width + HALF)),
        )


@inline
def mass(weights: Array, entry: int) -> float:
    draws = np.float64(entry >> ROW_BITS)
    return draws * weights[entry & ROW_MASK] if weights.size else draws


@inline
def _sum_one_column(training: Training, target: Array, entries: Array, fit: NodeFit) -> None:
    """The same sums in scalars, which for one column take a quarter of a block's time."""
    columns, origin, sums = training.equation.columns, fit.gram.origin, fit.sums
    total = xs = ys = squares = products = 0.0
    for entry in entries:
        weight, row = mass(training.weights, entry), entry & ROW_MASK
        x, y = columns[row, 0] - origin[0], target[row] - origin[1]
        total, xs, ys = total + weight, xs + weight * x, ys + weight * y
        squares, products = squares + weight * x * x, products + weight * x * y
    sums[0, 0], sums[0, 1], sums[0, 2], sums[1, 1], sums[1, 2] = total, xs, ys, squares, products


@inline
def _sum_moments(training: Training, target: Array, entries: Array, fit: NodeFit) -> None:
    columns, gram, rows = training.equation.columns, fit.gram, len(entries)
    width, first = columns.shape[1], entries[0] & ROW_MASK
    for j in range(width):
        gram.origin[j] = columns[first, j]
    gram.origin[width] = target[first]

    enough = max(THINNED_ROWS, THINNED_ROWS_PER_COLUMN * width)
    stride = min(training.equation.max_stride, max(1, rows // enough))
    if width == 1 and stride == 1:
        _sum_one_column(training, target, entries, fit)
        return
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
    _, sums, system, inverse_pivots, factors, _ = fit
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
            factors[i] = system[i, p] * inverse
        factors[p] = 0.0
        for j in range((p + 1) // HALF * HALF, width, HALF):
            pivot_row = load_half(system, p * stride + j)
            for i in range(count):
                swept = load_half(system, i * stride + j) - pivot_row * factors[i]
                store(system, i * stride + j, swept)


@inline
def _read_forms(equation: NodeEquation, fit: NodeFit) -> None:
    gram, sums, system, inverse_pivots, _, forms = fit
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
def _dot(columns: Array, row: int, forms: Array, form: int, one_column: bool) -> float:
    """A form's product with the centred row."""
    if one_column:
        return (columns[row, 0] - forms[_MEANS, 0]) * forms[form, 0]
    return centred_dot(columns, row, forms, form * forms.shape[1])


@inline
def _with_mark(label: float, marked: bool) -> float:
    return np.int64(np.float64(label).view(np.int64) & -2 | np.int64(marked)).view(np.float64)


@inline
def _write_labels(
    equation: NodeEquation,
    target: Array,
    entries: Array,
    fit: NodeFit,
    y: Array,
    by_row: Array,
    reported: int,
    one_column: bool,
) -> None:
    columns, forms, rows = equation.columns, fit.forms, len(entries)
    origin, mean = fit.gram.origin[columns.shape[1]], fit.sums[0, -1] / fit.sums[0, 0]
    for position in range(rows):
        if rows > TILE_ROWS:
            ahead = entries[np.uint64(min(position + AHEAD, rows - 1))]
            prefetch_row(columns, target, ahead & ROW_MASK)
        row = entries[position] & ROW_MASK
        residual = (
            target[row] - origin - mean - _dot(columns, row, forms, _COEFFICIENTS, one_column)
        )
        y[position] = residual
        for channel in range(reported):
            z = np.uint32(0 if one_column else equation.instruments[channel])
            lever = _dot(columns, row, forms, _DIRECTIONS + channel, one_column)
            label = _with_mark(residual * lever, columns[row, z] > forms[_MEANS, z])
            if channel:
                by_row[row, channel] = label
            else:
                y[position] = label


@kernel
def relabel(training: Training, entries: Array, fit: NodeFit, y: Array, by_row: Array) -> None:
    """Write the first channel to `y`, by position, and any further ones to `by_row`."""
    equation, target = training.equation, training.targets.reshape(training.targets.size)
    _sum_moments(training, target, entries, fit)
    _eliminate(equation, len(entries), fit)
    _read_forms(equation, fit)
    # The commonest sizes are given as constants, for which the compiler writes loops of their own.
    if equation.reported == 0:
        _write_labels(equation, target, entries, fit, y, by_row, 0, False)
    elif equation.columns.shape[1] == 1:
        _write_labels(equation, target, entries, fit, y, by_row, 1, True)
    else:
        _write_labels(equation, target, entries, fit, y, by_row, equation.reported, False)
