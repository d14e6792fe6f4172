"""Binning: each column as uint16 ranks, by edges that are found once and serve queries too."""

from dataclasses import dataclass

import numpy as np

from gpuforest.backends.layout import MAX_BIN, Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.table import Schema

# Squares and sums of larger numbers could overflow.
MAX_MAGNITUDE = 1e100

# Where a column has too many values for a bin each, those at either end keep one all the same:
# a skewed column has most of its spread there.
_EXACT_TAIL = 2048


@dataclass
class BinMapper:
    """Column j's edges, midway between values, are ``edges[offsets[j]:offsets[j + 1]]``."""

    schema: Schema
    edges: Array
    offsets: Array

    @classmethod
    def fit(
        cls, runtime: Runtime, schema: Schema, values: Array, kept: Array | None
    ) -> "BinMapper":
        """Only the `kept` rows of `values` count, or all if that is None."""
        xp = runtime.xp

        def find_edges(columns: slice) -> list[Array]:
            block = runtime.backend.floats(values[:, columns].T)
            block = block if kept is None else block[:, kept]
            _check_magnitudes(runtime, block.T, schema, columns.start)
            return [_edges(runtime, column) for column in block]

        rows, width = values.shape
        runtime.within_memory(24 * rows, "Binning one column", runtime.memory)
        batches = runtime.map_rows(find_edges, width, 8 * rows, "Finding bins")
        edges = [column for batch in batches for column in batch]
        offsets = np.cumsum([0, *map(len, edges)], dtype=np.int64)
        return cls(schema, xp.concatenate(edges), runtime.backend.asarray(offsets))

    def load(self, runtime: Runtime, values: Array) -> Array:
        """A batch of rows as checked floats on the device."""
        values = runtime.backend.floats(values)
        _check_magnitudes(runtime, values, self.schema, 0)
        return values

    def transform(self, runtime: Runtime, values: Array) -> Array:
        """The bins of rows from `load`."""
        return runtime.backend.map_to_bins(values, self.edges, self.offsets)


def _check_magnitudes(runtime: Runtime, values: Array, schema: Schema, first_column: int) -> None:
    too_large = abs(values) > min(MAX_MAGNITUDE, float(np.finfo(values.dtype).max))
    if too_large.any():
        column = first_column + int(runtime.xp.argmax(too_large.any(axis=0)))
        raise ValueError(
            f"Column {schema.label(column)} of X contains infinity or a value beyond "
            f"{MAX_MAGNITUDE:g}. Use NaN for missing values."
        )


def _edges(runtime: Runtime, column: Array) -> Array:
    xp = runtime.xp
    column = xp.sort(column)
    steps = xp.flatnonzero(column[1:] > column[:-1])  # NaN sorts last and is never greater
    if len(steps) >= MAX_BIN:
        inner, tail = MAX_BIN - 1 - 2 * _EXACT_TAIL, xp.arange(_EXACT_TAIL)
        middle = xp.arange(inner) * (len(steps) - 2 * _EXACT_TAIL) // inner + _EXACT_TAIL
        steps = steps[xp.concatenate([tail, middle, tail + (len(steps) - _EXACT_TAIL)])]
    below, above = column[steps].astype(np.float64), column[steps + 1].astype(np.float64)
    midpoints = (below + above) / 2
    return xp.where(midpoints < above, midpoints, below)
