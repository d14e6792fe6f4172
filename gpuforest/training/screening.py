"""Which columns are linear features."""

from typing import Any

import numpy as np

from gpuforest.backends.layout import MAX_LINEAR_FEATURES, Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.growing import ForestSpec, grow_forest
from gpuforest.forest.sampling import Stream, tree_keys
from gpuforest.local.equation import Equation
from gpuforest.training.importances import as_shares

# A local fit's cost grows with the square of its features. Screening has a cost too, so it starts
# only where it drops a good few.
_UNSCREENED, _SCREENED = 40, 32
_LINEAR_CELLS = 2**22  # rows times columns in the greedy fit
_SHALLOW_TREES, _SHALLOW_LEAVES = 16, 200
_LEAST_LEAF = 5
_COLLINEAR = 1e-6  # what is left of a unit column that the chosen ones already span


def choose_features(
    runtime: Runtime,
    data: Dataset,
    spec: ForestSpec,
    equation: Equation,
    wanted: Any,
    rows: Array,
    seed: int,
) -> list[int]:
    """The columns for a `linear_features` parameter. `rows` are a sample."""
    schema = data.bin_mapper.schema
    columns = [j for j, levels in enumerate(schema.levels) if levels is None or len(levels) <= 2]
    if not isinstance(wanted, str):
        chosen = schema.positions(wanted, "linear_features")
        if unfit := sorted(set(chosen) - set(columns)):
            raise ValueError(
                f"linear_features has {schema.label(unfit[0])}, a category with more than two "
                "levels."
            )
        columns = chosen
    elif wanted == "auto" and len(columns) > _UNSCREENED:
        columns = _screen(runtime, data, spec, equation, columns, rows, seed)
    if len(columns) > MAX_LINEAR_FEATURES:
        raise ValueError(
            f"linear_features has {len(columns)} columns; the limit is {MAX_LINEAR_FEATURES}. "
            '"auto" chooses a few dozen.'
        )
    return columns


def _screen(
    runtime: Runtime,
    data: Dataset,
    spec: ForestSpec,
    equation: Equation,
    columns: list[int],
    rows: Array,
    seed: int,
) -> list[int]:
    """Those that explain most, in a greedy linear fit or in a few shallow trees."""
    backend = runtime.backend
    shallow = spec.with_rules(min_samples_leaf=max(_LEAST_LEAF, data.n_kept // _SHALLOW_LEAVES))
    _, gains = grow_forest(runtime, shallow, tree_keys(seed, Stream.PILOT, _SHALLOW_TREES))
    rows = rows[:: 1 + len(rows) * len(columns) // _LINEAR_CELLS]
    values = data.block(runtime, backend.to_host(rows), backend.asarray(np.array(columns)))
    linear = sum(_forward_gains(runtime, values, y) for y in equation.signals()[rows].T)
    scores = as_shares(gains.mean(axis=0)[columns]) + as_shares(np.asarray(linear))
    return sorted(columns[place] for place in np.argsort(-scores, kind="stable")[:_SCREENED])


def _forward_gains(runtime: Runtime, values: Array, y: Array) -> np.ndarray:
    """The variance of y that each column explains as forward selection takes it, or else 0."""
    xp = runtime.xp
    x = xp.array(values.T, dtype=np.float64, order="C")
    known = ~xp.isnan(x)
    x = xp.where(known, x, 0)
    x = (x - x.sum(axis=1, keepdims=True) / xp.maximum(known.sum(axis=1, keepdims=True), 1)) * known
    lengths = xp.sqrt((x * x).sum(axis=1, keepdims=True))
    x /= xp.where(lengths > 0, lengths, 1.0)
    residual, gains, basis = y - y.mean(), np.zeros(len(x)), xp.zeros((_SCREENED, len(y)))
    for step in range(_SCREENED):
        best = int(abs(x @ residual).argmax())
        fresh = x[best] - (basis @ x[best]) @ basis
        if (length := float(xp.sqrt(fresh @ fresh))) < _COLLINEAR:
            break
        basis[step] = fresh / length
        explained = float(basis[step] @ residual)
        residual = residual - explained * basis[step]
        gains[best] = explained**2 / len(y)
    return gains
