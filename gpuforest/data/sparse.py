"""SciPy's sparse matrices, which are binned on the host from their stored cells alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from gpuforest.backends.layout import MISSING


def as_rows(X: Any) -> scipy.sparse.csr_array:
    """With each cell stored at most once. X stays as it is."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"Expected a 2D sparse matrix of real numbers, got {X.ndim}D {X.dtype}.")
    rows = scipy.sparse.csr_array(X)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def dense(values: Any) -> Any:
    return values.toarray() if scipy.sparse.issparse(values) else values


def with_columns(
    rows: scipy.sparse.csr_array, columns: dict[int, np.ndarray]
) -> scipy.sparse.csr_array:
    """A copy in which these columns are replaced."""
    if not columns:
        return rows
    order = np.arange(rows.shape[1])
    order[list(columns)] = rows.shape[1] + np.arange(len(columns))
    new = scipy.sparse.csr_array(np.column_stack(list(columns.values())))
    return scipy.sparse.hstack([rows, new], format="csr")[:, order]


def distinct_values(rows: scipy.sparse.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Columns that have equally many distinct values, and a row of those for each, ascending.

    NaN counts only where it is alone.
    """
    with_zeros = np.flatnonzero(np.bincount(rows.indices, minlength=rows.shape[1]) < rows.shape[0])
    columns = np.concatenate([rows.indices, with_zeros])
    values = np.concatenate([rows.data.astype(np.float64), np.zeros(len(with_zeros))])
    order = np.lexsort([values, columns])
    columns, values = columns[order], values[order]
    is_new = np.append(True, (values[1:] > values[:-1]) | (columns[1:] > columns[:-1]))
    counts, values = np.bincount(columns[is_new]), values[is_new]
    firsts = counts.cumsum() - counts
    for count in np.unique(counts):
        own = np.flatnonzero(counts == count)
        yield own, values[firsts[own, None] + np.arange(count)]


class SparseBinner:
    """`Backend.map_to_bins`. Complex numbers sort by their real parts first, so with the column as
    that part, one search serves all columns.
    """

    def __init__(self, edges: np.ndarray, offsets: np.ndarray) -> None:
        columns = np.arange(len(offsets) - 1)
        self.edges, self.offsets = np.repeat(columns, np.diff(offsets)) + 1j * edges, offsets
        self.zeros = self._bins(columns, np.zeros(len(columns))).astype(np.uint16)

    def _bins(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        below = np.searchsorted(self.edges, columns + 1j * values) - self.offsets[columns]
        return np.where(np.isnan(values), MISSING, below + 1)

    def __call__(self, rows: scipy.sparse.csr_array) -> np.ndarray:
        X_binned, cells = np.tile(self.zeros, (rows.shape[0], 1)), rows.tocoo()
        X_binned[cells.row, cells.col] = self._bins(cells.col, cells.data.astype(np.float64))
        return X_binned
