"""Quantiles of a new y: the estimate, plus those of its neighbours' out-of-bag residuals.

The mean's forest cannot see a spread that changes where the mean does not. So these neighbours come
from a small forest of their own, grown on a sample, whose last column is the estimate itself.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from gpuforest.backends.layout import Array, Labels, Training
from gpuforest.backends.runtime import Runtime, spans
from gpuforest.forest.growing import ForestSpec, grow_forest
from gpuforest.forest.levels import Categories
from gpuforest.forest.model import Batch, Forest, Queries
from gpuforest.forest.neighbours import whole_leaves
from gpuforest.forest.sampling import Stream, make_sampling, some_rows, tree_keys
from gpuforest.local.plain_quantiles import PlainSpread, Residuals
from gpuforest.local.quantiles import (
    CLASS_EDGES,
    CLASSES,
    NEVER_OUT_OF_BAG,
    Distribution,
    Spread,
    read_distributions,
    with_estimates,
)
from gpuforest.training.fitted import FittedModel
from gpuforest.training.settings import Settings

# The sample is this share of the rows, within these bounds.
_SAMPLE_SHARE, _SAMPLE_ROWS = 1 / 32, (2**14, 2**17)
_TREES = 48
_LEAF = 0.45  # times the root of the sample's rows
_ESTIMATE_BINS = 1024
# An out-of-bag estimate leans away from its row's y. Where the estimates leave this share of y's
# variance, that lean is much of how they differ, and trees that split on them would read y.
_MOST_LEFT = 0.95
_QUANTILE_BYTES = 64  # of scratch
_ATOM_ROWS = 3  # a y that so many rows share is a value that quantiles can take


def quantiles(
    runtime: Runtime,
    model: FittedModel,
    splittable: np.ndarray,
    queries: Queries,
    levels: np.ndarray,
) -> Iterator[Array]:
    """Batches (m, outputs, levels). The first call grows forests on the `splittable` columns."""
    if model.spread_forests and not model.spreads:
        model.spreads = runtime.finished(_grow_spreads(runtime, model, splittable))
    elif not (model.spread_forests or model.plain_spreads):
        model.plain_spreads = runtime.finished(_plain_spreads(runtime, model))
    spreads: Sequence[Spread | PlainSpread] = model.spreads or model.plain_spreads
    row_bytes = _QUANTILE_BYTES * (1 + len(levels)) * model.first.outputs
    for span in spans(queries.size, max(1, runtime.memory // 4 // row_bytes)):
        own = queries.within(span)
        estimates = model.estimates(runtime, own)
        parts = [
            spread.quantiles(runtime, own, estimates[:, output], levels)
            for output, spread in enumerate(spreads)
        ]
        yield model.within_support(runtime.xp.stack(parts, axis=1))


def _plain_spreads(runtime: Runtime, model: FittedModel) -> list[PlainSpread]:
    forest, weights = model.first.forest, model.first.weights
    return [
        PlainSpread(forest, Residuals.of(runtime, forest, model.y(output) - estimates, weights))
        for output, estimates in enumerate(model.first.predict_oob(runtime).T)
    ]


def _grow_spreads(runtime: Runtime, model: FittedModel, splittable: np.ndarray) -> list[Spread]:
    backend, xp, first = runtime.backend, runtime.xp, model.first.forest
    n_rows, seed = len(first.X_binned), int(first.seeds.keys[0, 0])
    most = int(np.clip(_SAMPLE_SHARE * n_rows, *_SAMPLE_ROWS))
    rows = some_rows(
        runtime, first.sampling.clusters, n_rows, most, [seed, Stream.CALIBRATION_ROWS]
    )
    estimates = model.estimates(runtime, first.out_of_bag(runtime, rows))
    known = ~xp.isnan(estimates[:, 0])
    rows, estimates = rows[known], estimates[known]
    owners = first.sampling.clusters if first.sampling.clusters.size else xp.arange(n_rows)
    distinct, clusters = xp.unique(owners[rows], return_inverse=True)
    if len(distinct) < 2:
        raise ValueError(NEVER_OUT_OF_BAG)
    # One more row, which no tree draws, stands in for the training rows of all other clusters.
    stand_ins = xp.full(first.sampling.n_clusters + 1, len(rows), np.int32)
    stand_ins[distinct] = xp.unique(clusters, return_index=True)[1]
    clusters = xp.concatenate([clusters, xp.full(1, -1)]).astype(np.int32)
    rows, estimates = (xp.concatenate([each, each[:1]]) for each in (rows, estimates))
    sampling = make_sampling(backend, clusters, len(distinct), [len(distinct) // 2])
    weights = model.first.weights[rows] if model.first.weights.size else model.first.weights
    masses = (backend.to_host(weights) if weights.size else 1.0) * (backend.to_host(clusters) >= 0)

    leaf = max(2, round(_LEAF * len(rows) ** 0.5))
    settings = Settings(_TREES, seed, leaf_sizes=(leaf,))
    rules = settings.rules(Labels.VALUES, 2, len(rows), np.append(splittable, True))
    unordered = model.bin_mapper.schema.unordered
    levels = {column: count for column, count in unordered.items() if splittable[column]}
    mask = None if splittable.all() else backend.asarray(np.append(splittable, True))

    def grow(y: Array, estimates: Array) -> Spread:
        residuals, edges = y[rows] - estimates, xp.unique(estimates)
        edges = xp.ascontiguousarray(edges[:: 1 + len(edges) // _ESTIMATE_BINS])
        if not float(residuals.var()) < _MOST_LEFT * float(y[rows].var()):
            edges = edges[:0]
        X_binned = with_estimates(runtime, first.X_binned[rows], estimates, edges)
        residuals = backend.to_host(residuals)
        ranks = _ranks(residuals, masses)
        # Normal scores, which no outlier can dominate, and their sizes.
        scores = ndtri(rankdata(residuals) / (len(residuals) + 1))
        labels = backend.asarray(np.c_[scores, abs(scores)])
        spec = ForestSpec(
            Training.plain(xp, X_binned, labels, weights),
            rules,
            sampling,
            Categories.of(runtime, levels, X_binned, clusters, labels),
            mask,
        )
        forest, _ = grow_forest(runtime, spec, tree_keys(seed, Stream.FOREST, _TREES))
        classes = np.searchsorted(CLASS_EDGES[1:-1], ranks)
        counted = spec.training._replace(targets=backend.asarray(1.0 * classes[:, None]))
        shares = rules._replace(labels=int(Labels.CLASSES), channels=CLASSES)
        forest.means = backend.leaf_means(whole_leaves(runtime, forest), counted, shares)
        forest.leaves = None
        fell = _levels(runtime, forest, classes, ranks)
        values, counts = xp.unique(y[rows[:-1]], return_counts=True)
        drawn = y[owners >= 0]
        return Spread(
            forest,
            edges,
            stand_ins[owners],
            Distribution.of(runtime, residuals, masses),
            Distribution.of(runtime, np.nan_to_num(fell), masses * ~np.isnan(fell)),
            (float(drawn.min()), float(drawn.max())),
            values,
            counts >= _ATOM_ROWS,
        )

    return [grow(model.y(output), estimates[:, output]) for output in range(model.first.outputs)]


def _ranks(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The share of the weight below each residual, with half of its own. Ties go in row order."""
    order, ranks = np.argsort(residuals, kind="stable"), np.empty(len(residuals))
    ranks[order] = np.cumsum(weights[order]) - weights[order] / 2
    return ranks / weights.sum()


def _levels(runtime: Runtime, forest: Forest, classes: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The level at which each of the sample's residuals falls among its neighbours', out of bag."""
    inside = (ranks - CLASS_EDGES[classes]) / np.diff(CLASS_EDGES)[classes]
    classes, inside = map(runtime.backend.asarray, (classes, inside))

    def level(batch: Batch, below: Array) -> Array:
        places, own = runtime.xp.arange(len(below)), classes[batch.rows]
        start, end = below[places, own], below[places, own + 1]
        return start + inside[batch.rows] * (end - start)

    levels = read_distributions(runtime, forest, forest.out_of_bag(runtime), level)
    return runtime.backend.to_host(levels)
