"""Wide tables of words or dummies, read through `RareCells`.

A node that draws a few of many columns would otherwise miss the cache for each row and column.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import inline, int64
from gpuforest.backends.cpu.sampling import ROW_MASK
from gpuforest.backends.layout import MAX_BIN, Array, RareCells

_SAMPLE_ROWS, _DENSEST, _BLOCK_CELLS = 63, 0.05, 2**22
_MISS = 8  # rare cells that take as long to read as one cell of the table


def find(X_binned: Array) -> RareCells:
    """Empty, unless a sample of the rows shows that such cells are rare."""
    n_rows, width = X_binned.shape
    sample = X_binned[np.linspace(0, n_rows - 1, _SAMPLE_ROWS).astype(int)]
    usual = np.sort(sample, axis=0)[_SAMPLE_ROWS // 2].copy()
    if (sample != usual).mean() > _DENSEST:
        return RareCells.none(np)
    step = max(1, _BLOCK_CELLS // width)
    blocks = (
        np.flatnonzero(X_binned[at : at + step] != usual) + at * width
        for at in range(0, n_rows, step)
    )
    rows, columns = np.divmod(np.concatenate(list(blocks)), width)
    order = np.argsort(columns.astype(np.uint16), kind="stable")
    starts = np.append(0, np.bincount(columns, minlength=width).cumsum())
    return RareCells(usual, starts, rows[order].astype(np.uint32), X_binned[rows, columns][order])


class Reader(NamedTuple):
    """Scratch for one thread."""

    cells: RareCells
    positions: Array  # by row, in the node. One that is stale names another row, or none.

    @classmethod
    def of(cls, cells: RareCells, n_rows: int) -> "Reader":
        return cls(cells, np.zeros(n_rows if cells.starts.size else 0, np.uint32))


@inline
def enter_node(reader: Reader, entries: Array) -> None:
    for position in range(len(entries) if reader.positions.size else 0):
        reader.positions[entries[position] & ROW_MASK] = position


@inline
def _position(reader: Reader, entries: Array, cell: int) -> int:
    """In the node, or -1."""
    row = reader.cells.rows[np.uint64(cell)]
    position = min(int64(reader.positions[row]), len(entries) - 1)
    return position if entries[np.uint64(position)] & ROW_MASK == row else -1


@inline
def _is_short(reader: Reader, entries: Array, column: int) -> bool:
    return reader.cells.starts[column + 1] - reader.cells.starts[column] <= _MISS * len(entries)


@inline
def column_range(
    reader: Reader, X_binned: Array, entries: Array, column: int
) -> tuple[int, int, int]:
    """In the node: the lowest bin, the lowest that is not missing, and the highest."""
    bounds, cells = (MAX_BIN, MAX_BIN, 0), reader.cells
    if _is_short(reader, entries, column):
        found = 0
        for cell in range(cells.starts[column], cells.starts[column + 1]):
            if _position(reader, entries, cell) >= 0:
                bounds, found = _widened(bounds, int64(cells.bins[cell])), found + 1
        if found < len(entries):
            bounds = _widened(bounds, int64(cells.usual[column]))
    else:
        for entry in entries:
            bounds = _widened(bounds, int64(X_binned[entry & ROW_MASK, column]))
    return bounds[0], (bounds[1] + 1) & MAX_BIN, bounds[2]


@inline
def _widened(bounds: tuple[int, int, int], bin: int) -> tuple[int, int, int]:
    """The second is kept less one, which takes MISSING to the top."""
    return min(bounds[0], bin), min(bounds[1], (bin - 1) & MAX_BIN), max(bounds[2], bin)


@inline
def write_rare(
    reader: Reader, X_binned: Array, entries: Array, start: int, column: int, bins: Array
) -> None:
    """Mend `bins`, which hold the usual one for each of the node's rows from `start` on."""
    cells = reader.cells
    if not _is_short(reader, entries, column):
        for index in range(len(bins)):
            bins[index] = X_binned[entries[start + index] & ROW_MASK, column]
        return
    cell, end = cells.starts[column], cells.starts[column + 1]
    first, last = entries[start] & ROW_MASK, entries[start + len(bins) - 1] & ROW_MASK
    count = end - cell
    while count > 1:
        half = count >> 1
        cell, count = cell + half * (cells.rows[cell + half - 1] < first), count - half
    for own in range(cell, end):
        if cells.rows[own] > last:
            break
        position = _position(reader, entries, own)
        if position >= start:
            bins[position - start] = cells.bins[own]
