"""The Gram matrix of sparse rows of integers."""

import numpy as np

from gpuforest.backends.cpu.jit import int64, kernel
from gpuforest.backends.layout import Array

# So many rows stay in the cache while each entry in turn adds to its few rows of the result.
_ROWS = 1024


@kernel
def add_products(columns: Array, values: Array, gram: Array) -> None:
    rows, entries = columns.shape
    for first in range(0, rows, _ROWS):
        for i in range(entries):
            for row in range(first, min(first + _ROWS, rows)):
                sums, value = gram[columns[row, i]], int64(values[row, i])
                for j in range(i + 1):
                    sums[np.uint32(columns[row, j])] += value * values[row, j]
