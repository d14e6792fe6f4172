"""Reductions of boolean arrays on either device.

CuPy ships its reductions of numbers compiled. For `any`, `all` or `sum` of booleans it compiles
CUB on first use, which takes seconds for each of them.
"""

import numpy as np

from gpuforest.backends.layout import Array


def any_true(flags: Array, axis: int | None = None) -> Array:
    if flags.size == 0:  # of which there is no maximum
        return flags.any(axis=axis)
    numbers = flags.view(np.uint8)
    if axis is None:
        return numbers.max().view(bool)
    # Along contiguous memory, since a GPU is slow to reduce down the columns of a tall table.
    rows = np.moveaxis(numbers, axis, -1).astype(np.uint8, order="C", copy=False)
    return rows.max(axis=-1).view(bool)


def count_true(flags: Array, axis: int | None = None) -> Array:
    return flags.astype(np.int64).sum(axis=axis)
