"""Slopes, as differences of a model's own estimates on either side of a query.

A local fit's coefficients miss whatever the trees take up by splitting, which may be all of a
dummy's effect. A difference counts both, in every stage.
"""

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime, spans
from gpuforest.forest.model import Batch, Queries
from gpuforest.forest.sampling import Stream, some_rows
from gpuforest.local.model import LEAST_SLOPE_KEPT, LIGHT_PENALTY
from gpuforest.training.fitted import FittedModel

_SAMPLE_ROWS = 4096  # that show each feature's distribution
# A step passes this share of the rows, over the seventh root of their number. That is the rate at
# which the noise and the bias of a derivative fall together.
_STEP = 0.3


def differences(runtime: Runtime, model: FittedModel, queries: Queries, with_errors: bool) -> Array:
    """(m, q) slopes on the device, or (m, q, 2) with their standard errors."""
    xp, (local,) = runtime.xp, model.first.models
    sample = _sample(runtime, model)
    share = _STEP * model.first.forest.sampling.n_clusters ** (-1 / 7)
    free = _free(runtime, sample)
    count = local.blocks.features

    def slopes_of(span: slice) -> Array:
        batch = queries.batch(span)
        values, gaps = local.features.of_queries(runtime, batch, local.data.linear)
        below, above = _ends(runtime, sample, local.features.ranges, values, share)
        low, high = (_moved(runtime, model, batch, end) for end in (below, above))
        changes = model.changes(runtime, low, high, with_errors).reshape(len(values), count, -1)
        steps = xp.where(free & ~gaps & (above > below), above - below, np.nan)
        return changes / steps[:, :, None]

    if not count:
        slopes = xp.empty((queries.size, 0, 2))
    else:
        trees = sum(each.forest.n_trees for each in model.forests) * with_errors
        size = max(
            1,
            runtime.memory
            // 4
            // (count * (64 * trees + 128) + 20 * len(model.bin_mapper.offsets)),
        )
        slopes = runtime.stack(map(slopes_of, spans(queries.size, size)), queries.size)
    return slopes if with_errors else slopes[:, :, 0]


def _sample(runtime: Runtime, model: FittedModel) -> np.ndarray:
    """Some training rows' features, on the host. Gaps are NaN."""
    forest, (local,) = model.first.forest, model.first.models
    seed = [int(forest.seeds.keys[0, 0]), Stream.CALIBRATION_ROWS]
    rows = some_rows(runtime, forest.sampling.clusters, len(local.data.y), _SAMPLE_ROWS, seed)
    gaps = local.features.gaps(forest.X_binned[rows])
    return runtime.backend.to_host(
        runtime.xp.where(gaps, np.nan, local.data.linear[rows].astype(np.float64))
    )


def _free(runtime: Runtime, sample: np.ndarray) -> Array:
    """(q,): which features do not copy others. No data say what moving one of two copies does."""
    x = np.ma.masked_invalid(sample).anom(axis=0).filled(0)
    x /= np.where(x.any(axis=0), abs(x).max(axis=0), 1)
    x /= np.where(x.any(axis=0), np.linalg.norm(x, axis=0), 1)
    kept = (
        1 - LIGHT_PENALTY * np.linalg.inv(x.T @ x + LIGHT_PENALTY * np.eye(x.shape[1])).diagonal()
    )
    # A feature that is constant in the sample may be a rare dummy.
    return runtime.backend.asarray((kept > LEAST_SLOPE_KEPT) | ~x.any(axis=0))


def _ends(
    runtime: Runtime, sample: np.ndarray, ranges: Array, values: Array, share: float
) -> tuple[Array, Array]:
    """(m, q) each: the observed values that lie `share` of the rows below and above the queries.

    They lie at least one distinct value away, unless the data end there. Beyond the data, the
    query itself is one end.
    """
    to_host = runtime.backend.to_host
    ends = []
    for column, limits, own in zip(sample.T, to_host(ranges).T, to_host(values).T, strict=True):
        known = np.sort(np.r_[limits, column[~np.isnan(column)]])
        under, over = (np.searchsorted(known, own, side) for side in ("left", "right"))
        middle, reach = (under + over) // 2, round(share * len(known))
        places = np.minimum(middle - reach, under - 1), np.maximum(middle + reach, over)
        low, high = known.take(places, mode="clip")
        ends.append([np.minimum(low, own), np.maximum(high, own)])
    below, above = runtime.backend.asarray(np.transpose(ends, (1, 2, 0)))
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
