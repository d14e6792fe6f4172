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


def column_samples(rows: scipy.sparse.csr_array) -> Iterator[np.ndarray]:
    """For each column, float64 among which each of its values occurs."""
    columns = rows.tocsc()
    for stored in np.split(columns.data.astype(np.float64), columns.indptr[1:-1]):
        yield stored if len(stored) == rows.shape[0] else np.append(stored, 0.0)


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
