"""Slopes, as differences of a model's own estimates on either side of a query.

A local fit's coefficients miss whatever the trees take up by splitting, which may be all of a
dummy's effect. A difference counts both, in every stage. What is still missing is a weak effect
that the model shrank away, for the good of its predictions. That shows as a trend in the residuals.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime, spans
from gpuforest.data.binning import MAX_MAGNITUDE
from gpuforest.forest.model import Batch, Queries
from gpuforest.forest.sampling import Stream, some_rows, weights_of
from gpuforest.local.model import LEAST_SLOPE_KEPT, LIGHT_PENALTY
from gpuforest.training.fitted import FittedModel

_SAMPLE_ROWS = 2**13  # that show each feature's distribution, and the residuals' trend
_TAIL = 0.01  # residuals are clipped one range beyond these quantiles
# A step passes this share of the rows, over the seventh root of their number. That is the rate at
# which the noise and the bias of a derivative fall together.
_STEP = 0.3
# Scratch for a slope, and for each tree's part in its error. A round of queries needs no more.
_SLOPE_BYTES, _TREE_BYTES, _ROUND_BYTES = 128, 64, 2**28


def differences(
    runtime: Runtime, model: FittedModel, queries: Queries, with_errors: bool
) -> Iterator[Array]:
    """Batches (m, q) of slopes, or (m, q, 2) with their standard errors."""
    xp, (local,) = runtime.xp, model.first.models
    count = local.blocks.features
    if not count:
        return iter([xp.empty((queries.size, 0, 2) if with_errors else (queries.size, 0))])
    sample, trends, trend_errors = model.survey = model.survey or _survey(runtime, model)
    trends, trend_errors = map(runtime.backend.asarray, (trends, trend_errors))
    share = _STEP * model.first.forest.sampling.n_clusters ** (-1 / 7)

    def slopes_of(span: slice) -> Array:
        batch = queries.batch(span)
        values, gaps = local.features.of_queries(runtime, batch, local.data.linear)
        below, above = _ends(runtime, sample, local.features.ranges, values, share)
        low, high = (_moved(runtime, model, batch, end) for end in (below, above))
        changes = model.changes(runtime, low, high, with_errors).reshape(len(values), count, -1)
        changes /= xp.where(~gaps & (above > below), above - below, np.nan)[:, :, None]
        slopes = changes[:, :, 0] + trends
        if not with_errors:
            return slopes
        return xp.stack([slopes, xp.hypot(changes[:, :, 1], trend_errors)], axis=2)

    trees = with_errors * model.first.forest.n_trees
    row_bytes = count * (_TREE_BYTES * trees + _SLOPE_BYTES) + model.first.forest.query_bytes
    size = max(1, min(runtime.memory // 4, _ROUND_BYTES) // row_bytes)
    return map(slopes_of, spans(queries.size, size))


def _survey(runtime: Runtime, model: FittedModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some training rows' features, ascending with gaps last as NaN, and `_trends`. On the host."""
    to_host, forest, (local,) = runtime.backend.to_host, model.first.forest, model.first.models
    seed = [int(forest.seeds.keys[0, 0]), Stream.CALIBRATION_ROWS]
    clusters = forest.sampling.clusters
    rows = some_rows(runtime, clusters, len(local.data.y), _SAMPLE_ROWS, seed)
    values = to_host(local.data.linear[rows])
    gaps = to_host(local.features.gaps(forest.X_binned[rows]))
    fits = model.estimates(runtime, forest.out_of_bag(runtime, rows))[:, 0]
    residuals = np.nan_to_num(to_host(model.y(0)[rows] - fits))
    weights = weights_of(runtime, local.data.weights, rows)
    owners = to_host(clusters[rows] if clusters.size else rows)
    trends, errors = _trends(values.astype(np.float64), residuals, weights / weights.sum(), owners)
    # The noise of a sample, beyond that of the whole table, would only be added to the slopes.
    unseen = 1 - len(np.unique(owners)) / forest.sampling.n_clusters
    kept = np.maximum(1 - unseen * (errors / np.where(trends != 0, trends, np.inf)) ** 2, 0)
    return np.sort(np.where(gaps, np.nan, values), axis=0), kept * trends, kept * errors


def _trends(
    x: np.ndarray, residuals: np.ndarray, weights: np.ndarray, clusters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares slopes (q,) and their clustered errors.

    Both are NaN for a feature that copies others: no data say what moving it alone would do.
    """
    low, high = np.quantile(residuals, [_TAIL, 1 - _TAIL])
    residuals = residuals.clip(2 * low - high, 2 * high - low)
    x, residuals = (each - each[0] - weights @ (each - each[0]) for each in (x, residuals))
    # A feature that is constant in the sample may be a rare dummy. It has no trend.
    spreads = np.array([scipy.linalg.norm(column) or 1.0 for column in x.T * np.sqrt(weights)])
    x = x / spreads
    inverse = np.linalg.inv(x.T * weights @ x + LIGHT_PENALTY * np.eye(len(spreads)))
    free = (1 - LIGHT_PENALTY * inverse.diagonal() > LEAST_SLOPE_KEPT) | ~x.any(axis=0)
    levers = weights[:, None] * x @ inverse
    slopes = residuals @ levers
    influences = np.zeros_like(levers)
    _, numbers = np.unique(clusters, return_inverse=True)
    np.add.at(influences, numbers, levers * (residuals - x @ slopes)[:, None])
    units = np.where(free, spreads, np.nan)
    return slopes / units, np.hypot.reduce(influences, axis=0) / units


def _ends(
    runtime: Runtime, sample: np.ndarray, ranges: Array, values: Array, share: float
) -> tuple[Array, Array]:
    """(m, q) each: the observed values that lie `share` of the rows below and above the queries.

    From a value that holds that share by itself, as a count's do, the step goes only up;
    or from the top, down. Beyond the data, the query itself is one end.
    """
    to_host = runtime.backend.to_host
    steps = []
    for column, limits, own in zip(sample.T, to_host(ranges).T, to_host(values).T, strict=True):
        known = np.sort(np.r_[limits[abs(limits) < MAX_MAGNITUDE], column[~np.isnan(column)]])
        known = known if len(known) else np.zeros(1)
        under, over = (np.searchsorted(known, own, side) for side in ("left", "right"))
        middle, reach = (under + over) // 2, round(share * len(known))
        starts = np.minimum(middle - reach, under - 1 - reach // 2)
        ends = np.maximum(middle + reach, over + reach // 2)
        # A prediction at the very end of a column may rest on the one row that lies there.
        inner = known[np.clip([starts, ends], reach // 4, len(known) - 1 - reach // 4)]
        low, high = np.where(inner[0] < inner[1], inner, known.take([starts, ends], mode="clip"))
        low = np.where((over - under > reach) & (high > own), own, low)
        steps.append([np.minimum(low, own), np.maximum(high, own)])
    below, above = runtime.backend.asarray(np.transpose(steps, (1, 2, 0)))
    return below, above


def _moved(runtime: Runtime, model: FittedModel, batch: Batch, targets: Array) -> Queries:
    """Query i × q + j is row i of the batch, with its feature j at ``targets[i, j]``."""
    xp, columns = runtime.xp, model.first.models[0].features.columns

    def moved(span: slice) -> Batch:
        assert batch.values is not None
        numbers = xp.arange(span.start, span.stop)
        values = batch.values[numbers // len(columns)].astype(np.float64)
        values[numbers - span.start, columns[numbers % len(columns)]] = targets.ravel()[span]
        return Batch(model.bin_mapper.transform(runtime, values), values, batch.rows)

    return Queries(targets.size, moved)
