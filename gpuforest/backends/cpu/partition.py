"""A split node's rows, copied with the left ones first and each side in order."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.columns import Columns, prefetch_bins
from gpuforest.backends.cpu.jit import inline, int64
from gpuforest.backends.cpu.labels import Node
from gpuforest.backends.cpu.rare import Reader, in_use, list_cells
from gpuforest.backends.cpu.sampling import ROW_MASK
from gpuforest.backends.cpu.search import Split
from gpuforest.backends.layout import COLUMN_SHIFT, MAX_BIN, MISSING, MISSING_RIGHT_SHIFT, Array


class _Sides(NamedTuple):
    """The rows so far. `below` and `above` are wrapped as in `layout`."""

    left: int  # where the next row goes
    right: int
    below: int  # the largest bin on the left
    above: int  # the smallest on the right
    lowest: int


@inline
def _place(sides: _Sides, split: Split, bin: int, rows: int) -> tuple[int, _Sides]:
    """Where so many rows of this bin go. Nothing branches, since the side is a toss of a coin."""
    wrap = int64(split.missing_right)
    wrapped = (bin - wrap) & 0xFFFF
    goes_right = (split.limit - wrap - wrapped) >> 63  # all ones, or none
    return sides.left + ((sides.right - sides.left) & goes_right), _Sides(
        sides.left + (rows & ~goes_right),
        sides.right + (rows & goes_right),
        max(sides.below, wrapped & ~goes_right),
        min(sides.above, (wrapped | ~goes_right) & 0xFFFF),
        min(sides.lowest, bin),
    )


@inline
def _by_rows(
    X_binned: Array, columns: Columns, node: Node, split: Split, sides: _Sides, out: Node
) -> _Sides:
    for position in range(len(node.entries)):
        entry = node.entries[position]
        if split.staged_lane >= 0:
            bin = int64(columns.strip[position, np.uint64(split.staged_lane)])
        else:
            prefetch_bins(X_binned, node.entries, position, split.column, split.column)
            bin = int64(X_binned[entry & ROW_MASK, np.uint64(split.column)])
        place, sides = _place(sides, split, bin, 1)
        out.entries[np.uint64(place)], out.y[np.uint64(place)] = entry, node.y[position]
    return sides


@inline
def _by_runs(
    X_binned: Array, rare: Reader, node: Node, split: Split, sides: _Sides, out: Node
) -> _Sides:
    """Runs of the usual bin alternate with rare cells, and move whole."""
    count, start = list_cells(rare, X_binned, node.entries, split.column), 0
    for step in range(2 * count + 1):
        cell, is_rare = step >> 1, step & 1
        end = int64(rare.found[cell]) + is_rare if cell < count else len(node.entries)
        if end > start:
            bin = int64(rare.bins[cell if is_rare else count])
            place, sides = _place(sides, split, bin, end - start)
            for offset in range(end - start):
                source, target = np.uint64(start + offset), np.uint64(place + offset)
                out.entries[target], out.y[target] = node.entries[source], node.y[source]
        start = end
    return sides


@inline
def partition(
    X_binned: Array, columns: Columns, node: Node, split: Split, out: Node
) -> tuple[int, int, int]:
    """Return the split, packed, just above the largest bin on the left; that bin; and the number of
    edges between the sides.
    """
    sides = _Sides(int64(0), split.rows_left, int64(0), int64(MAX_BIN), int64(MAX_BIN))
    if in_use(columns.rare):
        sides = _by_runs(X_binned, columns.rare, node, split, sides, out)
    else:
        sides = _by_rows(X_binned, columns, node, split, sides, out)
    wrap, threshold, width = int64(split.missing_right), int64(MISSING), 0
    if split.limit != MISSING:
        threshold, width = sides.below + wrap, sides.above - sides.below
    if sides.lowest != MISSING:
        wrap = int64(2 * split.rows_left < len(node.entries))
    packed = (wrap << MISSING_RIGHT_SHIFT) | (split.column << COLUMN_SHIFT) | (threshold - wrap)
    return packed, threshold, width
