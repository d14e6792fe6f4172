"""One record for each training row, so that a node's gathers of a row meet in the same sectors.

A node that solves an equation reads each of its rows for the moments, the labels, the ranges and
the histogram. From separate tables, 20 bins, 20 regressors and a target lie in six 32-byte sectors
in three places. Interleaved, they fill one 128-byte line:

    target, weight | regressors | padding | bins

The bins end with the record, so a kernel that reads only them touches as few sectors as can be.
"""

import cupy
import numpy as np

from gpuforest.backends.cuda.launch import ceil_div
from gpuforest.backends.layout import Array, Training

_SECTOR_BYTES = 32
# Beyond two lines, most of a row's sectors are full in any layout.
_MOST_RECORD_BYTES = 256
# What each tree of a batch sets aside for the records, for each row that it draws. So only a batch
# that reads every row several times makes the copy, which then costs little beside its growth.
_SHARE_BYTES = 32


def _tables(training: Training) -> list[Array]:
    """Their elements get smaller, which keeps each aligned."""
    return [training.targets, training.weights, training.equation.columns, training.X_binned]


def _record_bytes(training: Training) -> int:
    row_bytes = sum(table.nbytes for table in _tables(training)) // len(training.X_binned)
    return ceil_div(row_bytes, _SECTOR_BYTES) * _SECTOR_BYTES


def share_bytes(training: Training) -> int:
    """What to set aside for each row that a tree draws: nothing, if records would not pay."""
    record_bytes = _record_bytes(training)
    cached = len(training.X_binned) * record_bytes <= cupy.cuda.Device().attributes["L2CacheSize"]
    pays = training.equation.columns.size and record_bytes <= _MOST_RECORD_BYTES and not cached
    return _SHARE_BYTES if pays else 0


def interleaved(training: Training, room: int) -> Training:
    """The same rows as views of their records, if those take no more bytes than `room`."""
    n_rows, record_bytes = len(training.X_binned), _record_bytes(training)
    if n_rows * record_bytes > room:
        return training
    records = cupy.empty((n_rows, record_bytes), np.uint8)

    def placed(table: Array, offset: int) -> Array:
        if not table.size:
            return table
        first, cells = offset // table.itemsize, records.view(table.dtype)
        view = cells[:, first] if table.ndim == 1 else cells[:, first : first + table.shape[1]]
        view[...] = table
        return view

    sizes = [table.nbytes // n_rows for table in _tables(training)]
    offsets = [0, sizes[0], sizes[0] + sizes[1], record_bytes - sizes[3]]
    targets, weights, columns, X_binned = map(placed, _tables(training), offsets)
    equation = training.equation._replace(columns=columns)
    return training._replace(X_binned=X_binned, targets=targets, weights=weights, equation=equation)
