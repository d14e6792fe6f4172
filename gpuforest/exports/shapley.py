"""Shapley values of any fitted model, by shap's algorithms."""

from typing import Any

import numpy as np
import shap

from gpuforest.backends.layout import MISSING
from gpuforest.backends.nested import map_arrays
from gpuforest.backends.runtime import Runtime, spans
from gpuforest.data.columns import DATES, DURATIONS, as_times
from gpuforest.data.schema import Schema
from gpuforest.exports.trees import on_bins
from gpuforest.forest.model import Batch, Queries
from gpuforest.forest.pruning import leaf_totals
from gpuforest.forest.structure import Nodes
from gpuforest.training.fitted import FittedModel

_BACKGROUND_ROWS = 32
_EVALUATIONS = 256  # of the background for each query, unless one permutation needs more
_QUERIES = 10_000  # at a time, so that shap's relative tolerance tells their ranks apart


def explain(
    runtime: Runtime, model: FittedModel, values: np.ndarray, outputs: list[str] | None
) -> Any:
    """`values` are the queries as float64 on the host, with level numbers for categories."""
    method = _by_trees if model.first.forest.means.size else _by_masking
    parts, bases = method(runtime, model, values)
    if not model.output_shape:
        parts, bases = parts[..., 0], bases[:, 0]
    elif outputs is None:
        outputs = [f"output {number}" for number in range(parts.shape[2])]
    schema = model.bin_mapper.schema
    return shap.Explanation(
        parts,
        bases,
        data=values,
        display_data=None if schema.is_numeric else _cells(schema, values),
        feature_names=schema.names or [f"x{column}" for column in range(values.shape[1])],
        output_names=outputs,
    )


def _cells(schema: Schema, values: np.ndarray) -> np.ndarray:
    """The values as the user had them."""
    cells = values.astype(object)
    for column, levels in enumerate(schema.levels):
        own, kind = values[:, column], schema.kinds and schema.kinds[column]
        if levels is not None:
            cells[:, column] = np.array([*levels, "missing"], object)[
                np.nan_to_num(own, nan=-1).astype(int)
            ]
        elif kind in (DATES, DURATIONS):
            cells[:, column] = [
                str(time).removesuffix(" 00:00:00") for time in as_times(own, str(kind)).tolist()
            ]
    return cells


def _by_trees(
    runtime: Runtime, model: FittedModel, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Parts (m, p, outputs) and bases (m, outputs).

    A forest is N / D: sums over trees of the leaf's mean of weight × y, and of weight. For the base
    b = E[N] / E[D], N - bD is a sum of trees with a mean of 0, and its parts over D add up to the
    prediction less b. Without weights D is constant, and these are the plain Shapley values.
    """
    to_host, fitted, mapper = runtime.backend.to_host, model.first, model.bin_mapper
    forest = map_arrays(fitted.forest, to_host)
    sizes = to_host(fitted.sizes(runtime)).astype(np.float64)
    batch = Batch.of(runtime, mapper, values, bins_only=True)
    X_binned, found = batch.X_binned, to_host(fitted.forest.find(runtime, batch))
    totals = leaf_totals(forest.means, sizes, fitted.outputs)
    keys, level_offsets, level_ranks = forest.seeds
    firsts = forest.trees.offsets[:-1]
    by_tree = np.add.reduceat(totals, firsts) / np.add.reduceat(sizes, firsts)[:, None]
    expected = by_tree.sum(axis=0)
    base = expected[:-1] / expected[-1]
    centred = np.c_[totals[:, :-1] - base * totals[:, -1:], sizes]

    X_binned, ranked = to_host(X_binned), np.flatnonzero(level_offsets >= 0)
    parts = np.zeros((*values.shape, fitted.outputs))
    for tree, ranks in zip(
        on_bins(Nodes.of(forest.trees), keys, centred), level_ranks, strict=True
    ):
        bins = X_binned.astype(np.float64)
        bins[:, ranked] = ranks[level_offsets[ranked] + X_binned[:, ranked]]
        bins[bins == MISSING] = np.nan
        alone = {
            "trees": [tree.for_shap(tree.values)],
            "input_dtype": np.float64,
            "internal_dtype": np.float64,
        }
        parts += (
            shap.TreeExplainer(alone).shap_values(bins, check_additivity=False).reshape(parts.shape)
        )
    masses = (totals[:, -1] / sizes)[found].sum(axis=1)
    return parts / masses[:, None, None], np.tile(base, (len(values), 1))


def _background(runtime: Runtime, model: FittedModel) -> np.ndarray:
    """Training rows, drawn by weight."""
    to_host, first = runtime.backend.to_host, model.first
    clusters = to_host(first.forest.sampling.clusters)
    weights = to_host(first.weights) if first.weights.size else np.ones(len(first.forest.X_binned))
    weights = weights * (clusters >= 0) if clusters.size else weights
    rows = np.random.default_rng(0).choice(
        len(weights), _BACKGROUND_ROWS, p=weights / weights.sum()
    )
    return model.training_values(runtime, rows)


def _by_masking(
    runtime: Runtime, model: FittedModel, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """shap takes nearly equal cells for equal, as it would two dates, so it is given ranks."""
    mapper, background, width = model.bin_mapper, _background(runtime, model), values.shape[1]

    def explain_some(queries: np.ndarray) -> Any:
        table = np.concatenate([background, queries])
        ascending = np.sort(table, axis=0)
        ranks = np.column_stack([*map(np.searchsorted, ascending.T, table.T)]).astype(np.float64)

        def predict(mixed: np.ndarray) -> np.ndarray:
            def batch(span: slice) -> Batch:
                cells = np.take_along_axis(ascending, mixed[span].astype(np.intp), axis=0)
                return Batch.of(runtime, mapper, cells)

            return model.estimates(runtime, Queries(len(mixed), batch), to_host=True)

        known, asked = ranks[:_BACKGROUND_ROWS], ranks[_BACKGROUND_ROWS:]
        options = {
            "max_evals": max(_EVALUATIONS, 2 * width + 1),
            "batch_size": _EVALUATIONS,
            "silent": True,
        }
        if 2**width <= _EVALUATIONS:
            return shap.ExactExplainer(predict, known)(asked, **options)
        return shap.PermutationExplainer(predict, known, seed=0)(asked, **options)

    state = np.random.get_state()  # noqa: NPY002 (shap seeds and draws from the global generator)
    try:
        results = [explain_some(values[span]) for span in spans(len(values), _QUERIES)]
    finally:
        np.random.set_state(state)  # noqa: NPY002
    parts = np.concatenate([result.values for result in results]).reshape(*values.shape, -1)
    bases = np.concatenate([result.base_values for result in results])
    return parts, bases.reshape(len(values), -1)
