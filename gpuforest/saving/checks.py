"""Checks that a fit from a file is safe to use: compiled code trusts every index in it."""

from typing import Any

import numpy as np

from gpuforest.backends.layout import (
    MAX_BIN,
    MAX_CHANNELS,
    MAX_COLUMNS,
    MAX_DRAWS,
    MAX_LINEAR_FEATURES,
    MAX_ROWS,
)
from gpuforest.data.binning import BinMapper
from gpuforest.forest.model import Forest
from gpuforest.forest.structure import levels, split_columns
from gpuforest.local.additive import Additive
from gpuforest.local.model import LocalModel
from gpuforest.local.quantiles import CLASSES, Spread
from gpuforest.training.fitted import FittedForest, FittedModel


def require(condition: Any, what: str) -> None:
    if not np.all(condition):
        raise ValueError(f"its {what} are inconsistent")


def _array(array: np.ndarray, dtype: Any, what: str, *shapes: tuple[int, ...]) -> None:
    require(array.dtype == dtype and array.shape in shapes and array.flags.c_contiguous, what)
    require(array.dtype.kind != "f" or np.isfinite(array), what)


def _floats(array: np.ndarray, what: str, *shapes: tuple[int, ...]) -> None:
    _array(array, np.float32 if array.itemsize == 4 else np.float64, what, *shapes)


def _offsets(offsets: np.ndarray, count: int, total: int, least: int, most: int, what: str) -> None:
    _array(offsets, np.int64, what, (count + 1,))
    require(offsets[0] == 0 and offsets[-1] == total, what)
    require((offsets >= 0) & (offsets <= total), what)
    require((np.diff(offsets) >= least) & (np.diff(offsets) <= most), what)


def _check_bins(bin_mapper: BinMapper) -> None:
    columns = len(bin_mapper.schema.levels)
    require(
        0 < columns <= MAX_COLUMNS and len(bin_mapper.schema.names or [0] * columns) == columns,
        "columns",
    )
    require(len(bin_mapper.schema.kinds or [0] * columns) == columns, "columns")
    _array(bin_mapper.edges, np.float64, "edges", (len(bin_mapper.edges),))
    _offsets(bin_mapper.offsets, columns, len(bin_mapper.edges), 0, MAX_BIN - 1, "edges")
    require(
        all((np.diff(edges) > 0).all() for edges in np.split(bin_mapper.edges, bin_mapper.offsets)),
        "edges",
    )


def check_sampling(
    rows: int,
    clusters: np.ndarray,
    n_clusters: int,
    limits: np.ndarray,
    bag_size: int,
    n_splitting: int,
) -> None:
    require(all(type(number) is int for number in (n_clusters, bag_size, n_splitting)), "samples")
    _array(clusters, np.int32, "groups", (0,), (rows,))
    if clusters.size:
        require(
            np.array_equal(
                np.unique(clusters[clusters != -1]), np.arange(min(n_clusters, rows + 1))
            ),
            "groups",
        )
    else:
        require(n_clusters == rows or rows == 0, "samples")
    _array(limits, np.int32, "samples", (len(limits),))
    require(
        0 < len(limits) <= (1 if n_splitting else MAX_DRAWS) and (np.diff(limits) <= 0).all(),
        "samples",
    )
    require(
        0 <= n_splitting < limits[-1]
        and limits[0] <= (bag_size or n_clusters) <= n_clusters <= MAX_ROWS,
        "samples",
    )


def _check_forest(forest: Forest, top_bins: np.ndarray) -> None:
    trees, (keys, level_offsets, level_ranks) = forest.trees, forest.seeds
    n_trees = len(keys)
    _array(keys, np.uint32, "keys", (max(1, n_trees), 3))
    _array(forest.X_binned, np.uint16, "bins", (min(len(forest.X_binned), MAX_ROWS), len(top_bins)))
    require(forest.X_binned.max(axis=0, initial=0) <= top_bins, "bins")
    _array(trees.splits, np.uint64, "trees", (len(trees.splits),))
    _offsets(
        trees.offsets, n_trees, len(trees.splits), 1, len(forest.X_binned) or MAX_ROWS, "trees"
    )
    require(split_columns(trees.splits) < len(top_bins), "trees")
    for _ in levels(trees):
        pass
    _array(level_offsets, np.int32, "categories", (0,), top_bins.shape)
    _array(level_ranks, np.uint16, "categories", (n_trees, level_ranks.shape[-1]))
    if level_offsets.size:
        require(level_ranks.size, "categories")
        require(
            (level_offsets == -1)
            | (level_offsets >= 0) & (level_offsets + top_bins < level_ranks.shape[1]),
            "categories",
        )
    require(forest.members >= n_trees and n_trees <= forest.visits < np.inf, "leaf sizes")


def _check_equation(model: LocalModel, rows: int, columns: int) -> None:
    features, blocks, (linear, y, _) = model.features, model.blocks, model.data
    count = min(len(features.columns), MAX_LINEAR_FEATURES)
    require(type(blocks.treatments) is int and type(blocks.instrumented) is bool, "treatments")
    require(blocks.instrumented <= blocks.treatments <= MAX_CHANNELS, "treatments")
    _array(features.columns, np.int64, "linear features", (count,))
    require((features.columns >= 0) & (features.columns < columns), "linear features")
    for statistic in (features.centres, features.spreads, features.steps):
        _array(statistic, np.float64, "linear features", (count,))
    _floats(linear, "training rows", (rows, blocks.width))
    _array(features.bins, np.uint16, "linear features", (2, count))
    _array(features.ranges, np.float64, "linear features", (2, count))
    require((features.bins[0] > 0) & (features.ranges[0] <= features.ranges[1]), "linear features")
    _array(y, np.float64, "training rows", (rows,))
    _array(model.penalty.shares, np.float64, "penalties", (blocks.regressors,))
    fold_shares, folds = model.penalty.fold_shares, model.penalty.folds
    require((fold_shares is None) == (folds is None), "penalties")
    if fold_shares is not None and folds is not None:
        _array(fold_shares, np.float64, "penalties", (len(fold_shares), blocks.regressors))
        _array(folds, np.uint8, "penalties", (rows,))
        require(folds < len(fold_shares), "penalties")
    require(len(model.support) == 2 and np.isfinite([end or 0 for end in model.support]), "bounds")
    require(np.isfinite([model.y_origin, model.penalty.ridge, *(model.bounds or ())]), "penalties")


def _check_additive(additive: Additive, features: int, top_bins: np.ndarray, rows: int) -> None:
    what, terms = "additive terms", additive.terms
    fits, slots = additive.heights.shape
    _array(additive.heights, np.float64, what, (max(3, fits), slots))
    _array(terms.categories, np.int64, what, (len(terms.categories),))
    require((terms.categories >= 0) & (terms.categories < len(top_bins)), what)
    _offsets(terms.offsets, features + len(terms.categories), slots - 1, 2, MAX_BIN + 1, what)
    sizes = np.diff(terms.offsets)
    require(sizes[:features] > 2, what)
    require(sizes[features:] > top_bins[terms.categories], what)
    _array(terms.knots, np.float64, what, (terms.offsets[features] - features,))
    _array(additive.folds, np.uint8, what, (rows,))
    require(additive.folds < fits, what)


def _check_fitted(fitted: FittedForest, top_bins: np.ndarray, rows: int, outputs: int) -> None:
    forest, leaves = fitted.forest, len(fitted.forest.trees.splits)
    _check_forest(forest, top_bins)
    require(
        len(forest.X_binned) == rows and (fitted.leaf_sizes is None) == (rows > 0), "training rows"
    )
    _floats(forest.means, "leaf values", (leaves, outputs), (leaves, outputs + 1), (0, 0))
    _array(fitted.weights, np.float64, "weights", (0,), (rows,))
    require(fitted.weights > 0, "weights")
    require(np.isfinite([fitted.share, fitted.error_scale]), "shares")
    if fitted.leaf_sizes is not None:
        _array(fitted.leaf_sizes, np.uint32, "leaf sizes", (leaves,))
    for model in fitted.models:
        _check_equation(model, rows, forest.X_binned.shape[1])
    if fitted.additive:
        (model,) = fitted.models
        _check_additive(fitted.additive, model.blocks.features, top_bins, rows)
    reported = sum(model.blocks.reported for model in fitted.models)
    require(fitted.outputs == outputs and reported in (0, outputs), "outputs")
    require(forest.means.size or len(fitted.models) == 1, "outputs")


def _check_spread(spread: Spread, top_bins: np.ndarray, rows: int) -> None:
    what, forest, sampled = "quantiles", spread.forest, len(spread.forest.X_binned)
    _array(spread.edges, np.float64, what, (min(len(spread.edges), MAX_BIN - 1),))
    _check_forest(forest, np.append(top_bins, len(spread.edges) + 1))
    leaves = len(forest.trees.splits)
    _floats(forest.means, what, (leaves, CLASSES), (leaves, CLASSES + 1))
    _array(spread.stand_ins, np.int32, what, (rows,))
    require((spread.stand_ins >= 0) & (spread.stand_ins < sampled), what)
    for distribution in (spread.residuals, spread.calibration):
        _array(distribution.ascending, np.float64, what, (sampled,))
        _array(distribution.cumulative, np.float64, what, (sampled,))
    _array(spread.values, np.float64, what, (max(1, len(spread.values)),))
    _array(spread.atoms, np.bool_, what, spread.values.shape)
    require(np.isfinite(spread.observed).sum() == 2, what)


def check_model(model: FittedModel) -> None:
    """Raises ValueError, or whatever a part of the wrong type provokes."""
    _check_bins(model.bin_mapper)
    (outputs,) = model.output_shape or [1]
    require(1 <= outputs <= MAX_CHANNELS, "outputs")
    rows = len(model.first.forest.X_binned)
    if model.whole_y is not None:
        _array(model.whole_y, np.float64, "training rows", (rows,))
    require(model.bounds is None or np.isfinite(model.bounds).sum() == 2, "bounds")
    top_bins = np.diff(model.bin_mapper.offsets) + 1
    for fitted in model.forests:
        _check_fitted(fitted, top_bins, rows, outputs)
    require(len(model.spreads) in (0, outputs), "quantiles")
    for spread in model.spreads:
        _check_spread(spread, top_bins, rows)
