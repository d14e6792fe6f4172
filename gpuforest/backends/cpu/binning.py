"""Values to bins."""

import numpy as np

from gpuforest.backends.cpu.jit import kernel
from gpuforest.backends.layout import MISSING, Array

BLOCK = 64
_STRIPE = 8192  # rows that stay in cache while one column's edges do


@kernel
def map_to_bins(
    values: Array, edges: Array, offsets: Array, block: Array, below: Array, X_binned: Array
) -> None:
    """Bisect for BLOCK rows in step, so that their loads overlap and nothing branches."""
    rows, columns = values.shape
    for stripe in range(0, rows, _STRIPE):
        for column in range(columns):
            start = offsets[column]
            for first in range(stripe, min(rows, stripe + _STRIPE), BLOCK):
                count = min(BLOCK, rows - first)
                for row in range(count):
                    block[row] = values[first + row, column]
                    below[row] = start
                candidates = offsets[column + 1] - start + 1
                while candidates > 1:
                    half = candidates >> 1
                    for row in range(count):
                        edge = edges[np.uint64(below[row] + half - 1)]
                        below[row] += half * (edge < block[row])
                    candidates -= half
                for row in range(count):
                    known = block[row] == block[row]
                    X_binned[first + row, column] = below[row] - start + 1 if known else MISSING
