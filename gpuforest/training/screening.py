"""Which columns are linear features."""

from typing import Any

import numpy as np

from gpuforest.backends.flags import count_true
from gpuforest.backends.layout import MAX_LINEAR_FEATURES, Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.growing import ForestSpec, grow_forest
from gpuforest.forest.sampling import Stream, tree_keys
from gpuforest.local.equation import Equation
from gpuforest.local.features import outside_bins
from gpuforest.training.importances import as_shares

# A local fit's cost grows with the square of its features. Screening has a cost too, so it starts
# only where it drops a good few.
UNSCREENED, _SCREENED = 40, 32
_LINEAR_CELLS = 2**22  # rows times columns in the greedy fit
_SHALLOW_TREES, _SHALLOW_LEAVES = 16, 200
_LEAST_LEAF = 5
# The k-th best of p noise columns explains about (2 log(p / k) + margin) / rows of the variance.
# The margins: on average; seldom passed by a line; seldom passed by the best of a column's cuts.
_USUAL, _RARE_FOR_LINES, _RARE_FOR_CUTS = 2, 4, 10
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
    columns = [
        column
        for column, levels in enumerate(schema.levels)
        if column not in schema.unordered and levels != []
    ]
    if not isinstance(wanted, str):
        chosen = schema.positions(wanted, "linear_features")
        if unfit := sorted(set(chosen) - set(columns)):
            raise ValueError(
                f"linear_features has {schema.label(unfit[0])}, a category with no order and "
                "other than two levels."
            )
        columns = chosen
    elif wanted == "auto" and len(columns) > UNSCREENED:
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
    """Those that explain most, in a greedy linear fit or in a few shallow trees.

    The best of many columns explains much by chance, and would go on doing so out of bag. So a
    column is kept only if it beats chance, or if there are rows enough for chance not to matter.
    """
    backend = runtime.backend
    shallow = spec.with_rules(min_samples_leaf=max(_LEAST_LEAF, data.n_kept // _SHALLOW_LEAVES))
    _, gains = grow_forest(runtime, shallow, tree_keys(seed, Stream.PILOT, _SHALLOW_TREES))
    rows = rows[:: 1 + len(rows) * len(columns) // _LINEAR_CELLS]
    places = backend.asarray(np.array(columns))
    values = runtime.xp.where(
        outside_bins(runtime, data, columns, data.X_binned[rows]),
        np.nan,
        data.block(runtime, backend.to_host(rows), places),
    )
    # Rows of one cluster may all say the same.
    evidence = min(len(rows), data.n_clusters)
    chance = 2 * np.log(len(columns) / np.arange(1, _SCREENED + 1))

    signals, by_trees = equation.signals()[rows], gains.mean(axis=0)[columns]
    variance = float(signals.var(axis=0).sum())
    tree_rows = spec.sampling.n_splitting or int(spec.sampling.limits[0])
    real = by_trees - np.median(by_trees) > variance * (chance[0] + _RARE_FOR_CUTS) / tree_rows
    by_lines = np.zeros(len(columns))
    for y in signals.T:
        taken, explained = _forward_selection(runtime, values, y)
        by_lines[taken] += explained
        left = float(y.var()) - np.cumsum(explained) + explained
        passed = explained * (evidence - np.arange(len(taken))) > left * (
            chance[: len(taken)] + _RARE_FOR_LINES
        )
        real[taken[: np.argmin(np.append(passed, False))]] = True

    # The others may flatter the squared error by as much as its own noise, √(2 / rows).
    harmless = int((np.cumsum(chance + _USUAL) <= np.sqrt(2 * evidence)).sum())
    ranking = np.lexsort((-as_shares(by_trees) - as_shares(by_lines), ~real))
    return sorted(columns[place] for place in ranking[: min(_SCREENED, real.sum() + harmless)])


def _forward_selection(runtime: Runtime, values: Array, y: Array) -> tuple[np.ndarray, np.ndarray]:
    """The columns in the order that a greedy linear fit takes them, and the variance each adds."""
    xp = runtime.xp
    x = xp.array(values.T, dtype=np.float64, order="C")
    known = ~xp.isnan(x)
    x = xp.where(known, x, 0)
    x = (x - x.sum(axis=1, keepdims=True) / xp.maximum(count_true(known, 1)[:, None], 1)) * known
    lengths = xp.sqrt((x * x).sum(axis=1, keepdims=True))
    x /= xp.where(lengths > 0, lengths, 1.0)
    residual, basis, gains = y - y.mean(), xp.zeros((_SCREENED, len(y))), {}
    for step in range(_SCREENED):
        best = int(abs(x @ residual).argmax())
        fresh = x[best] - (basis @ x[best]) @ basis
        if (length := float(xp.sqrt(fresh @ fresh))) < _COLLINEAR:
            break
        basis[step] = fresh / length
        explained = float(basis[step] @ residual)
        residual = residual - explained * basis[step]
        gains[best] = explained**2 / len(y)
    return np.array(list(gains), int), np.array(list(gains.values()))
