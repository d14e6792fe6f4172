"""Wide tables of words or dummies, read through `RareCells`.

A node that draws a few of many columns would otherwise miss the cache for each row and column.
Such tables grow chains of thousands of nodes, each of which peels off a few rows.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import inline, int64
from gpuforest.backends.cpu.lanes import LANES
from gpuforest.backends.cpu.sampling import ROW_MASK
from gpuforest.backends.layout import MAX_BIN, Array, RareCells

_SAMPLE_ROWS, _DENSEST, _BLOCK_CELLS = 63, 0.05, 2**22
_MISS = 8  # rare cells that take as long to read as one cell of the table
_MARKS = 24  # that take as long to set as it takes to find that a column has no rare cell in a node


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
    by_column = starts, rows[order].astype(np.uint32), X_binned[rows, columns][order]
    by_row = np.searchsorted(rows, np.arange(n_rows + 1)), columns.astype(np.uint16)
    return RareCells(usual, *by_column, *by_row)


class Reader(NamedTuple):
    """Scratch for one thread. Without rare cells its own arrays are empty."""

    cells: RareCells
    level_offsets: Array  # as in `Seeds`. A tree reads ranks in place of those columns' bins.
    positions: Array  # by row, in the node. One that is stale names another row, or none.
    # From `list_cells`: each cell's position in the node, and its bin.
    found: Array
    bins: Array
    counts: Array  # by column: the node's rare cells, from `column_range`
    # By column: the last node in which it may have had a rare cell, and last of all, this node.
    marks: Array

    @classmethod
    def of(cls, cells: RareCells, level_offsets: Array, n_rows: int) -> "Reader":
        size = n_rows + LANES if cells.starts.size else 0
        positions, found = np.zeros((2, size), np.uint32)
        bins = np.zeros(size, np.uint16)
        counts = np.zeros(len(cells.usual), np.int32)
        marks = np.zeros(len(cells.usual) + 1, np.int64)
        if size:
            marks[np.flatnonzero(level_offsets >= 0)] = np.iinfo(np.int64).max
        return cls(cells, level_offsets, positions, found, bins, counts, marks)


@inline
def in_use(reader: Reader) -> bool:
    return reader.positions.size > 0


@inline
def enter_node(reader: Reader, entries: Array, tried: int) -> int:
    """Return a number that the marks of all columns with rare cells in the node reach."""
    if not in_use(reader):
        return 0
    cells = reader.cells
    for position in range(len(entries)):
        reader.positions[entries[position] & ROW_MASK] = position
    if len(entries) * len(cells.rows) > _MARKS * tried * len(cells.row_starts):
        return 0
    reader.marks[-1] = mark = reader.marks[-1] + 1
    for entry in entries:
        row = entry & ROW_MASK
        for column in cells.columns[cells.row_starts[row] : cells.row_starts[row + 1]]:
            reader.marks[column] = max(reader.marks[column], mark)
    return mark


@inline
def list_cells(reader: Reader, X_binned: Array, entries: Array, column: int) -> int:
    """List in order, and count, the node's rare cells in a column. The usual bin follows theirs."""
    cells, count = reader.cells, np.uint64(0)
    first, end = cells.starts[column], cells.starts[column + 1]
    ranked = reader.level_offsets.size > 0 and reader.level_offsets[column] >= 0
    if ranked or end - first > _MISS * len(entries):
        for position in range(len(entries)):
            bin = X_binned[entries[position] & ROW_MASK, column]
            reader.found[count], reader.bins[count] = position, bin
            count += np.uint64(bin != cells.usual[column])
    else:
        for cell in range(np.uint64(first), np.uint64(end)):
            row = cells.rows[cell]
            place = np.uint64(min(int64(reader.positions[row]), len(entries) - 1))
            reader.found[count], reader.bins[count] = place, cells.bins[cell]
            count += np.uint64(entries[place] & ROW_MASK == row)
    reader.bins[count] = cells.usual[column]
    return int64(count)


@inline
def column_range(
    reader: Reader, X_binned: Array, entries: Array, column: int
) -> tuple[int, int, int]:
    """In the node: the lowest bin, the lowest that is not missing, and the highest."""
    reader.counts[column] = count = list_cells(reader, X_binned, entries, column)
    floor, low, high = MAX_BIN, MAX_BIN, 0
    for index in range(min(count + 1, len(entries))):
        bin = int64(reader.bins[index])
        # `low` is kept less one, which takes MISSING to the top.
        floor, low, high = min(floor, bin), min(low, (bin - 1) & MAX_BIN), max(high, bin)
    return floor, (low + 1) & MAX_BIN, high


@inline
def write_column(reader: Reader, X_binned: Array, entries: Array, column: int, bins: Array) -> None:
    count = list_cells(reader, X_binned, entries, column)
    usual = reader.bins[count]
    for position in range(len(entries)):
        bins[position] = usual
    for index in range(count):
        bins[reader.found[index]] = reader.bins[index]
