"""Labels that are fitted afresh in each node: ridge residuals and causal pseudo-outcomes.

Each function takes a node's entries (see `sampling`) and overwrites its y.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.cholesky import Cholesky, factorise, substitute
from gpuforest.backends.cpu.columns import AHEAD
from gpuforest.backends.cpu.gram import (
    Gram,
    add_rows,
    centred_dot,
    prefetch_row,
    take_sums,
)
from gpuforest.backends.cpu.jit import inline, kernel
from gpuforest.backends.cpu.lanes import HALF, load_half, store, zeros_like
from gpuforest.backends.cpu.sampling import ROW_MASK
from gpuforest.backends.layout import ROW_BITS, TILE_ROWS, Array, Training

# A large node fits its line to every fourth row. What that leaves of the trend gains a split less
# than noise does.
_MAX_STEP = 4
_FITTED_ROWS = 512


class Ridge(NamedTuple):
    """Scratch for a node's fit. The system is solved in every lane alike."""

    gram: Gram
    sums: Array
    cholesky: Cholesky
    line: Array  # the features' means, then their slopes

    @classmethod
    def for_features(cls, features: int) -> "Ridge":
        return cls(
            Gram.for_rows(_FITTED_ROWS, features),
            np.zeros((features + 2 + HALF, features + 2)),
            Cholesky.for_size(features),
            np.zeros((2, features + HALF)),
        )


@inline
def mass(weights: Array, entry: int) -> float:
    draws = np.float64(entry >> ROW_BITS)
    return draws * weights[entry & ROW_MASK] if weights.size else draws


@kernel
def label_residuals(
    linear: Array, target: Array, weights: Array, entries: Array, ridge: Ridge, y: Array
) -> None:
    gram, sums, (factors, side, _), line = ridge
    rows, features = len(entries), linear.shape[1]
    first = entries[0] & ROW_MASK
    for j in range(features):
        gram.origin[j] = linear[first, j]
    gram.origin[features] = target[first]

    step = min(_MAX_STEP, max(1, rows // max(_FITTED_ROWS // 2, 12 * features)))
    for start in range(0, rows, step * _FITTED_ROWS):
        count = 0
        for position in range(start, min(rows, start + step * _FITTED_ROWS), step):
            gram.rows[count] = entries[position] & ROW_MASK
            gram.weights[count] = mass(weights, entries[position])
            count += 1
        add_rows(gram, count, linear, target)
    take_sums(gram, features + 2, sums, 0)

    inflation, scale = 1.003 + 0.5 * features / rows, 1.0 / sums[0, 0]
    zeros = zeros_like(load_half(side, 0))
    for i in range(features):
        mean = sums[0, i + 1] * scale
        line[0, i] = gram.origin[i] + mean
        for j in range(i):
            store(factors[i], j * HALF, zeros + (sums[i + 1, j + 1] - mean * sums[0, j + 1]))
        # The floors outweigh rounding, and give a constant feature the slope 0.
        square = sums[i + 1, i + 1]
        penalised = max((square - mean * sums[0, i + 1]) * inflation, 1e-9 * square, 1e-200)
        store(factors[i], i * HALF, zeros + penalised)
    solvable = factorise(factors, features, side)
    for i in range(features):
        with_y = sums[i + 1, features + 1] - sums[0, i + 1] * scale * sums[0, features + 1]
        store(side, i * HALF, zeros + with_y)
    substitute(factors, features, side)
    for i in range(features):
        line[1, i] = side[i, 0] if solvable else 0.0

    for position in range(rows):
        if rows > TILE_ROWS:
            ahead = entries[np.uint64(min(position + AHEAD, rows - 1))]
            prefetch_row(linear, target, ahead & ROW_MASK)
        row = entries[position] & ROW_MASK
        trend = centred_dot(linear, row, line, line.shape[1])
        y[position] = (target[row] - gram.origin[features]) - trend


@kernel
def label_effects(training: Training, entries: Array, y: Array) -> float:
    """Returns the node's mean treatment."""
    targets = training.targets
    outcome_0, treatment_0 = targets[entries[0] & ROW_MASK, 0], targets[entries[0] & ROW_MASK, 1]
    total = outcomes = treatments = squares = products = 0.0
    for entry in entries:
        weight, row = mass(training.weights, entry), entry & ROW_MASK
        outcome, treatment = targets[row, 0] - outcome_0, targets[row, 1] - treatment_0
        total += weight
        outcomes += weight * outcome
        treatments += weight * treatment
        squares += weight * treatment * treatment
        products += weight * treatment * outcome
    mean_outcome, mean_treatment = outcome_0 + outcomes / total, treatment_0 + treatments / total
    spread = squares - treatments * treatments / total
    effect = (products - treatments * outcomes / total) / spread if spread > 0 else 0.0
    for position in range(len(entries)):
        row = entries[position] & ROW_MASK
        treatment = targets[row, 1] - mean_treatment
        y[position] = treatment * (targets[row, 0] - mean_outcome - effect * treatment)
    return mean_treatment
