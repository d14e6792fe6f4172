"""The linear features: which columns they are, and the training rows' values in them."""

from dataclasses import dataclass

import numpy as np

from gpuforest.backends.layout import MISSING, Array
from gpuforest.backends.runtime import Runtime, refuse_beyond
from gpuforest.data.dataset import Dataset
from gpuforest.forest.model import Batch

_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass
class Features:
    columns: Array  # (q,) int64
    centres: Array  # the means that fill missing values; elsewhere, the means of a sample
    spreads: Array  # standard deviations, in that sample
    steps: Array  # the smallest distance between two values

    @classmethod
    def none(cls, runtime: Runtime) -> "Features":
        return cls(runtime.xp.empty(0, np.int64), *(runtime.xp.empty(0) for _ in range(3)))

    def of_queries(self, runtime: Runtime, batch: Batch, training: Array) -> tuple[Array, Array]:
        """The queries' values in float64, with gaps filled, and where the gaps were."""
        gaps = batch.X_binned[:, self.columns] == MISSING
        if batch.values is None:
            values = training[batch.rows, : len(self.columns)]
        else:
            values = batch.values[:, self.columns]
        return runtime.xp.where(gaps, self.centres, values.astype(np.float64)), gaps


def read_features(
    runtime: Runtime, data: Dataset, columns: list[int], sample: Array
) -> tuple[Features, Array]:
    """The features, and a copy of their values: float32 if that loses nothing, else float64."""
    backend, xp, rows = runtime.backend, runtime.xp, len(data.X_binned)
    places = backend.asarray(np.array(columns, np.int64))

    def stats(span: slice) -> Array:
        block = data.block(runtime, span, places)
        inexact = block != block
        if not np.can_cast(data.values.dtype, np.float32):
            inexact = xp.clip(block, -_FLOAT32_MAX, _FLOAT32_MAX).astype(np.float32) != block
        return xp.stack([(block != block).any(axis=0), inexact.any(axis=0)])[None]

    row_bytes = 24 * len(columns) + 8 * data.X_binned.shape[1]
    gappy, inexact = xp.concatenate(list(runtime.map_rows(stats, rows, row_bytes, "Reading"))).any(
        axis=0
    )
    # A GPU reads float32 subnormals as 0, which matters only where they tell values apart.
    edges = abs(data.bin_mapper.edges)
    subnormal = ((edges > 0) & (edges < np.finfo(np.float32).smallest_normal)).any()
    dtype = np.float64 if inexact.any() or subnormal else np.float32
    needed = rows * len(columns) * np.dtype(dtype).itemsize
    refuse_beyond(
        backend.free_bytes(), needed, "The linear features", "Name fewer linear_features."
    )
    blocks = runtime.map_rows(
        lambda span: data.block(runtime, span, places).astype(dtype, copy=False),
        rows,
        row_bytes,
        "Reading",
    )
    values = runtime.stack(blocks, rows)

    fills = {}
    for place in backend.to_host(xp.flatnonzero(gappy)).tolist():
        known = data.keep(runtime, values[:, place])
        known = known[~xp.isnan(known)]
        # Taken from one of the values, so that a constant column stays exactly constant.
        fills[place] = known[0] + (known - known[0]).mean() if len(known) else 0.0
        values[xp.isnan(values[:, place]), place] = fills[place]
    sampled = xp.ascontiguousarray(values[sample].T, np.float64)
    centres = sampled.mean(axis=1)
    for place, fill in fills.items():
        centres[place] = fill

    offsets, steps = backend.to_host(data.bin_mapper.offsets), xp.zeros(len(columns))
    for place, column in enumerate(columns):
        edges = data.bin_mapper.edges[offsets[column] : offsets[column + 1]]
        if len(edges) > 1:
            steps[place] = xp.diff(edges).min()
        elif len(edges):
            steps[place] = 2 * abs(data.keep(runtime, values[:, place]) - edges[0]).max()
    return Features(places, centres, sampled.std(axis=1), steps), values


def for_splitting(runtime: Runtime, features: Features, values: Array) -> Array:
    """As `NodeEquation.columns`. Residuals ignore units and origin, so any column can fit."""
    if values.dtype == np.float32:
        return values
    xp, scales = runtime.xp, 1 / runtime.xp.where(features.spreads > 0, features.spreads, 1.0)

    def standardise(span: slice) -> Array:
        return xp.clip(
            (values[span] - features.centres) * scales, -_FLOAT32_MAX, _FLOAT32_MAX
        ).astype(np.float32)

    blocks = runtime.map_rows(standardise, len(values), 24 * values.shape[1], "Reading")
    return runtime.stack(blocks, len(values))
