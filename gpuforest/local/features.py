"""The linear features: which columns they are, and the training rows' values in them."""

from dataclasses import dataclass

import numpy as np

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import MAX_BIN, Array
from gpuforest.backends.runtime import Runtime, refuse_beyond
from gpuforest.data.binning import MAX_MAGNITUDE, Tails
from gpuforest.data.dataset import Dataset
from gpuforest.forest.model import Batch

_FLOAT32 = np.finfo(np.float32)
# Values such as -999 stand for something other than their size. They are known by the gap that
# parts them from the rest: this many times the distance from the rest's end to its far quartile. A
# tail that is merely heavy leaves such a gap in a few tables of a hundred, and then loses a row.
_SENTINEL_GAP = 5


@dataclass
class Features:
    columns: Array  # (q,) int64
    centres: Array  # the means that fill gaps; elsewhere, the means of a sample
    spreads: Array  # standard deviations, in that sample
    steps: Array  # the smallest distance between two values
    # (2, q) uint16: the first and last bin that count. Outside lie missing values and sentinels.
    bins: Array
    # (2, q): a query beyond this range is fitted at its edge, and the fit is continued from there.
    ranges: Array

    @classmethod
    def none(cls, runtime: Runtime) -> "Features":
        xp = runtime.xp
        nothing, no_bins = xp.empty(0), xp.empty((2, 0), np.uint16)
        return cls(xp.empty(0, np.int64), nothing, nothing, nothing, no_bins, xp.empty((2, 0)))

    def take(self, places: Array) -> "Features":
        return Features(*(array.take(places, axis=-1) for array in vars(self).values()))

    def gaps(self, X_binned: Array) -> Array:
        return _outside(X_binned[:, self.columns], self.bins)

    def of_queries(self, runtime: Runtime, batch: Batch, training: Array) -> tuple[Array, Array]:
        """The queries' values in float64, with gaps filled, and where the gaps were."""
        gaps = self.gaps(batch.X_binned)
        if batch.values is None:
            values = training[batch.rows, : len(self.columns)]
        else:
            values = batch.values[:, self.columns]
        return runtime.xp.where(gaps, self.centres, values.astype(np.float64)), gaps


def _outside(bins: Array, limits: Array) -> Array:
    return (bins < limits[0]) | (bins > limits[1])


def _count_sentinels(
    tail: np.ndarray, far_quartiles: np.ndarray, distinct: np.ndarray
) -> np.ndarray:
    """(p,): how many of each column's values, from one end inwards, are sentinels."""
    gaps, reaches = abs(np.diff(tail)), abs(tail[:, 1:] - far_quartiles[:, None])
    counts = np.arange(1, tail.shape[1])
    parted = (gaps > _SENTINEL_GAP * reaches) & (2 * counts < distinct[:, None])
    return (parted * counts).max(axis=1)


def _limits(data: Dataset, columns: list[int], sentinels: bool) -> tuple[np.ndarray, np.ndarray]:
    """`Features.bins`, and the range of the values in those, on the host."""
    tails = Tails(*(part[columns] for part in data.tails))
    low = sentinels * _count_sentinels(tails.lowest, tails.quartiles[:, 1], tails.distinct)
    high = sentinels * _count_sentinels(tails.highest, tails.quartiles[:, 0], tails.distinct)
    bins = [1 + low, np.where(high > 0, np.minimum(tails.distinct, MAX_BIN) - high, MAX_BIN)]
    each = np.arange(len(columns))
    ranges = [tails.lowest[each, low], tails.highest[each, high]]
    return np.array(bins, np.uint16), np.nan_to_num(ranges)


def outside_bins(runtime: Runtime, data: Dataset, columns: list[int], X_binned: Array) -> Array:
    """Where these columns of some training rows are missing or hold a sentinel."""
    places = runtime.backend.asarray(np.array(columns))
    return _outside(X_binned[:, places], runtime.backend.asarray(_limits(data, columns, True)[0]))


def read_features(
    runtime: Runtime,
    data: Dataset,
    columns: list[int],
    sample: Array,
    sentinels: bool,
    ranged: bool,
) -> tuple[Features, Array]:
    """The features, and a copy of their values: float32 if that loses nothing, else float64.

    With `sentinels`, those count as missing. Unless `ranged`, every query is fitted where it is.
    """
    backend, xp, rows = runtime.backend, runtime.xp, len(data.X_binned)
    places = backend.asarray(np.array(columns, np.int64))
    bins, ranges = map(backend.asarray, _limits(data, columns, sentinels))
    row_bytes = 24 * len(columns) + 8 * data.X_binned.shape[1]

    def survey(span: slice) -> Array:
        """Which columns have gaps, and which have values that float32 would round."""
        gaps = inexact = _outside(data.X_binned[span][:, places], bins)
        if not np.can_cast(data.values.dtype, np.float32):
            block = data.block(runtime, span, places)
            inexact = xp.clip(block, _FLOAT32.min, _FLOAT32.max).astype(np.float32) != block
        return xp.stack([any_true(gaps, 0), any_true(inexact & ~gaps, 0)])[None]

    surveys = xp.concatenate(list(runtime.map_rows(survey, rows, row_bytes, "Reading")))
    gappy, inexact = backend.to_host(surveys).max(axis=0)
    steps = data.tails.steps[columns]
    # A GPU reads float32 subnormals as 0, which matters only where they tell values apart.
    subnormal = (steps > 0) & (steps < _FLOAT32.smallest_normal)
    dtype = np.float64 if (inexact | subnormal).any() else np.float32
    needed = rows * len(columns) * np.dtype(dtype).itemsize
    refuse_beyond(
        backend.free_bytes(), needed, "The linear features", "Name fewer linear_features."
    )

    def copy(span: slice) -> Array:
        with np.errstate(over="ignore"):  # a sentinel need not fit
            return data.block(runtime, span, places).astype(dtype, copy=False)

    values, fills = runtime.stack(runtime.map_rows(copy, rows, row_bytes, "Reading"), rows), {}
    for place in np.flatnonzero(gappy).tolist():
        gaps = _outside(data.X_binned[:, columns[place]], bins[:, place])
        known = data.keep(runtime, values[:, place])[~data.keep(runtime, gaps)]
        # Taken from one of the values, so that a constant column stays exactly constant.
        fills[place] = known[0] + (known - known[0]).mean() if len(known) else 0.0
        values[gaps, place] = fills[place]
    sampled = xp.ascontiguousarray(values[sample].T, np.float64)
    centres = sampled.mean(axis=1)
    for place, fill in fills.items():
        centres[place] = fill
    if not ranged:
        ranges[0], ranges[1] = -MAX_MAGNITUDE, MAX_MAGNITUDE
    features = Features(places, centres, sampled.std(axis=1), backend.asarray(steps), bins, ranges)
    return features, values


def for_splitting(runtime: Runtime, features: Features, values: Array) -> Array:
    """As `NodeEquation.columns`. Residuals ignore units and origin, so any column can fit."""
    if values.dtype == np.float32:
        return values
    xp, scales = runtime.xp, 1 / runtime.xp.where(features.spreads > 0, features.spreads, 1.0)

    def standardise(span: slice) -> Array:
        scaled = (values[span] - features.centres) * scales
        return xp.clip(scaled, _FLOAT32.min, _FLOAT32.max).astype(np.float32)

    blocks = runtime.map_rows(standardise, len(values), 24 * values.shape[1], "Reading")
    return runtime.stack(blocks, len(values))
