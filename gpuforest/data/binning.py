"""Binning: each column as uint16 ranks, by edges that are found once and serve queries too."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gpuforest.backends import get_backend
from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import MAX_BIN, Array, Scale
from gpuforest.backends.runtime import Runtime
from gpuforest.data.schema import Schema
from gpuforest.data.sparse import SparseBinner, dense, distinct_values

# Squares and sums of larger numbers could overflow.
MAX_MAGNITUDE = 1e100

# Where a column has too many values for a bin each, those at either end keep one all the same:
# a skewed column has most of its spread there.
_EXACT_TAIL = 2048
_TAIL_VALUES = 11  # room for ten sentinels at an end, and the value after them


class Tails(NamedTuple):
    """What sorting showed of each column's distinct values, on the host. NaN if it has none."""

    distinct: np.ndarray  # (p,): how many there are
    steps: np.ndarray  # (p,): the smallest distance between two, or 0
    quartiles: np.ndarray  # (p, 2): the lower and the upper
    # (p, _TAIL_VALUES), each from its end inwards. A short column repeats its last.
    lowest: np.ndarray
    highest: np.ndarray


@dataclass
class BinMapper:
    """Column j's edges, midway between values, are ``edges[offsets[j]:offsets[j + 1]]``."""

    schema: Schema
    edges: Array
    offsets: Array
    sparse_binner: SparseBinner | None = field(default=None, init=False)  # made on first use

    @classmethod
    def fit(
        cls, runtime: Runtime, schema: Schema, values: Array, kept: Array | None
    ) -> tuple["BinMapper", Tails, Scale]:
        """Only the `kept` rows of `values` count, or all if that is None."""
        backend, xp = runtime.backend, runtime.xp

        def find_edges(columns: slice) -> list[tuple[Array, Array, Array]]:
            block = backend.floats(values[:, columns].T)
            block = block if kept is None else block[:, kept]
            _check_magnitudes(runtime, block.T, schema, columns.start)
            return [_survey(runtime, _distinct(runtime, column)) for column in block]

        if issparse(values):
            rows = values if kept is None else values[backend.to_host(kept)]
            _check_stored(rows, schema)
            xp, found = np, _survey_sparse(rows)
        else:
            rows, width = values.shape
            runtime.within_memory(24 * rows, "Binning one column", runtime.memory)
            batches = runtime.map_rows(find_edges, width, 8 * rows, "Finding bins")
            found = [column for batch in batches for column in batch]
        edges, centres, tails = zip(*found, strict=True)
        offsets = np.cumsum([0, *map(len, edges)], dtype=np.int64)
        distinct, steps, *ends = np.hsplit(
            backend.to_host(backend.asarray(xp.stack(tails))), [1, 2, 4, 4 + _TAIL_VALUES]
        )
        mapper = cls(schema, backend.asarray(xp.concatenate(edges)), backend.asarray(offsets))
        scale = Scale(backend.asarray(xp.concatenate(centres)), mapper.edges, mapper.offsets)
        return mapper, Tails(distinct[:, 0].astype(int), steps[:, 0], *ends), scale

    def load(self, runtime: Runtime, values: Array) -> Array:
        """A batch of rows as checked floats on the device."""
        values = runtime.backend.floats(dense(values))
        _check_magnitudes(runtime, values, self.schema, 0)
        return values

    def transform(self, runtime: Runtime, values: Array) -> Array:
        """The bins of rows from `load`."""
        return runtime.backend.map_to_bins(values, self.edges, self.offsets)

    def bins(self, runtime: Runtime, values: Array) -> Array:
        """The bins of a batch of rows, for a caller that has no use for their floats."""
        if not issparse(values):
            return self.transform(runtime, self.load(runtime, values))
        _check_stored(values, self.schema)
        if self.sparse_binner is None:
            self.sparse_binner = SparseBinner(
                *map(runtime.backend.to_host, (self.edges, self.offsets))
            )
        return runtime.backend.asarray(self.sparse_binner(values))


def _check_magnitudes(runtime: Runtime, values: Array, schema: Schema, first_column: int) -> None:
    too_large = abs(values) > min(MAX_MAGNITUDE, float(np.finfo(values.dtype).max))
    if any_true(too_large):
        raise _too_large(schema, first_column + int(runtime.xp.argmax(any_true(too_large, 0))))


def _check_stored(rows: Array, schema: Schema) -> None:
    if len(columns := rows.indices[abs(rows.data) > np.float64(MAX_MAGNITUDE)]):
        raise _too_large(schema, int(columns.min()))


def _too_large(schema: Schema, column: int) -> ValueError:
    return ValueError(
        f"Column {schema.label(column)} of X contains infinity or a value beyond "
        f"{MAX_MAGNITUDE:g}. Use NaN for missing values."
    )


def _survey(runtime: Runtime, distinct: Array) -> tuple[Array, Array, Array]:
    """For a column's distinct values, or several such rows."""
    return *_bins(runtime, distinct), _tails(runtime, distinct)


def _survey_sparse(rows: Array) -> list[tuple[Array, Array, Array]]:
    host, found = Runtime(get_backend("cpu")), dict[int, tuple[Array, Array, Array]]()
    for columns, distinct in distinct_values(rows):
        found.update(zip(columns.tolist(), zip(*_survey(host, distinct), strict=True), strict=True))
    return [found[column] for column in range(rows.shape[1])]


def _distinct(runtime: Runtime, column: Array) -> Array:
    """Ascending, as float64. NaN sorts last and is never greater, so it stays only if alone."""
    column, is_new = runtime.xp.sort(column), runtime.xp.ones(len(column), bool)
    is_new[1:] = column[1:] > column[:-1]
    return column[is_new].astype(np.float64, copy=False)


def _bins(runtime: Runtime, distinct: Array) -> tuple[Array, Array]:
    """The edges, and each bin's value: its lowest, where it has several."""
    xp, below, above = runtime.xp, distinct[..., :-1], distinct[..., 1:]
    if (gaps := below.shape[-1]) >= MAX_BIN:
        inner, tail = MAX_BIN - 1 - 2 * _EXACT_TAIL, xp.arange(_EXACT_TAIL)
        middle = xp.arange(inner) * (gaps - 2 * _EXACT_TAIL) // inner + _EXACT_TAIL
        chosen = xp.concatenate([tail, middle, tail + (gaps - _EXACT_TAIL)])
        below, above = below[..., chosen], above[..., chosen]
        distinct = xp.concatenate([distinct[..., :1], above], axis=-1)
    midpoints = (below + above) / 2
    return xp.where(midpoints < above, midpoints, below), distinct


def _tails(runtime: Runtime, distinct: Array) -> Array:
    """A column's part of `Tails`, in a row."""
    count = distinct.shape[-1]
    last, quarter = count - 1, count // 4
    inwards = np.minimum(np.arange(_TAIL_VALUES), last)
    places = np.concatenate([[0, 0, quarter, last - quarter], inwards, last - inwards])
    row = distinct[..., runtime.backend.asarray(places)]
    row[..., 0] = count
    row[..., 1] = (distinct[..., 1:] - distinct[..., :-1]).min(axis=-1) if last else 0.0
    return row
