"""Checks that a fit from a file is safe to use: compiled code trusts every index in it."""

from typing import Any

import numpy as np

from gpuforest.backends.layout import (
    MAX_CHANNELS,
    MAX_CODE,
    MAX_COLUMNS,
    MAX_DRAWS,
    MAX_LINEAR_FEATURES,
    MAX_ROWS,
    Sampling,
)
from gpuforest.data.ranks import Ranker
from gpuforest.fitted import Fitted
from gpuforest.forest.model import Forest
from gpuforest.forest.structure import levels, split_columns
from gpuforest.local.model import EffectModel, LocalModel


def require(condition: Any, what: str) -> None:
    if not np.all(condition):
        raise ValueError(f"its {what} are inconsistent")


def _array(array: np.ndarray, dtype: Any, what: str, *shapes: tuple[int, ...]) -> None:
    require(array.dtype == dtype and array.shape in shapes and array.flags.c_contiguous, what)
    require(array.dtype.kind != "f" or np.isfinite(array), what)


def _offsets(offsets: np.ndarray, count: int, total: int, least: int, most: int, what: str) -> None:
    _array(offsets, np.int64, what, (count + 1,))
    require(offsets[0] == 0 and offsets[-1] == total, what)
    require((offsets >= 0) & (offsets <= total), what)
    require((np.diff(offsets) >= least) & (np.diff(offsets) <= most), what)


def _check_ranker(ranker: Ranker) -> None:
    columns = len(ranker.schema.levels)
    require(
        0 < columns <= MAX_COLUMNS and len(ranker.schema.names or [0] * columns) == columns,
        "columns",
    )
    _array(ranker.edges, np.float64, "edges", (len(ranker.edges),))
    _offsets(ranker.offsets, columns, len(ranker.edges), 0, MAX_CODE - 1, "edges")
    require(
        all((np.diff(edges) > 0).all() for edges in np.split(ranker.edges, ranker.offsets)), "edges"
    )


def _check_sampling(sampling: Sampling, rows: int) -> None:
    units, n_units, bag, limits, choosers = sampling
    require(all(type(number) is int for number in (n_units, bag, choosers)), "samples")
    _array(units, np.int32, "groups", (0,), (rows,))
    if units.size:
        require(
            np.array_equal(np.unique(units[units != -1]), np.arange(min(n_units, rows + 1))),
            "groups",
        )
    else:
        require(n_units == rows or rows == 0, "samples")
    _array(limits, np.int32, "samples", (len(limits),))
    require(
        0 < len(limits) <= (1 if choosers else MAX_DRAWS) and (np.diff(limits) <= 0).all(),
        "samples",
    )
    require(
        0 <= choosers < limits[-1] and limits[0] <= (bag or n_units) <= n_units <= MAX_ROWS,
        "samples",
    )


def _check_forest(forest: Forest, ranker: Ranker) -> None:
    trees, (keys, level_offsets, level_ranks) = forest.trees, forest.seeds
    top_codes, n_trees = np.diff(ranker.offsets) + 1, len(keys)
    _array(keys, np.uint32, "keys", (max(1, n_trees), 3))
    _array(forest.codes, np.uint16, "codes", (min(len(forest.codes), MAX_ROWS), len(top_codes)))
    require(forest.codes.max(axis=0, initial=0) <= top_codes, "codes")
    _array(trees.splits, np.uint64, "trees", (len(trees.splits),))
    _offsets(trees.offsets, n_trees, len(trees.splits), 1, len(forest.codes) or MAX_ROWS, "trees")
    require(split_columns(trees.splits) < len(top_codes), "trees")
    for _ in levels(trees):
        pass
    _array(level_offsets, np.int32, "categories", (0,), top_codes.shape)
    _array(level_ranks, np.uint16, "categories", (n_trees, level_ranks.shape[-1]))
    if level_offsets.size:
        require(
            (level_offsets == -1)
            | (level_offsets >= 0) & (level_offsets + top_codes < level_ranks.shape[1]),
            "categories",
        )
    _check_sampling(forest.sampling, len(forest.codes))
    require(forest.members >= n_trees and n_trees <= forest.visits < np.inf, "leaf sizes")


def _check_model(model: LocalModel, rows: int, columns: int) -> None:
    features, (linear, y, weights) = model.features, model.data
    count = min(len(features.columns), MAX_LINEAR_FEATURES)
    width = 2 * count + 1 if isinstance(model, EffectModel) else count
    _array(features.columns, np.int64, "linear features", (count,))
    require((features.columns >= 0) & (features.columns < columns), "linear features")
    for statistic in (features.centres, features.spreads, features.steps):
        _array(statistic, np.float64, "linear features", (count,))
    _array(
        linear, np.float32 if linear.itemsize == 4 else np.float64, "training rows", (rows, width)
    )
    _array(y, np.float64, "training rows", (rows,))
    _array(weights, np.float64, "weights", (0,), (rows,))
    _array(model.penalty.shares, np.float64, "penalties", (width,))
    require(np.isfinite([model.y_origin, model.penalty.ridge, *(model.bounds or ())]), "penalties")


def check_consistent(fitted: Fitted, has_means: bool) -> None:
    """Raises ValueError, or whatever a part of the wrong type provokes."""
    forest, channels = fitted.forest, fitted.channels
    _check_ranker(fitted.ranker)
    _check_forest(forest, fitted.ranker)
    (rows, columns), leaves = forest.codes.shape, len(forest.trees.splits)
    require(1 <= channels <= MAX_CHANNELS and len(fitted.models) in (0, channels), "outputs")
    shapes = [(leaves, channels), (leaves, channels + 1)] if has_means else [(0, 0)]
    _array(forest.means, np.float64, "leaf values", *shapes)
    _array(fitted.weights, np.float64, "weights", (0,), (rows,))
    require(fitted.weights > 0, "weights")
    require(
        (fitted.leaf_sizes is None) == (rows > 0) and (has_means or fitted.models != []),
        "training rows",
    )
    if fitted.leaf_sizes is not None:
        _array(fitted.leaf_sizes, np.uint32, "leaf sizes", (leaves,))
    for model in fitted.models:
        _check_model(model, rows, columns)
