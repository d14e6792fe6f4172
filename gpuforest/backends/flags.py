"""Reductions of boolean arrays on either device.

CuPy ships its reductions of numbers compiled. For `any`, `all` or `sum` of booleans it compiles
CUB on first use, which takes seconds for each of them.
"""

import numpy as np

from gpuforest.backends.layout import Array


def any_true(flags: Array, axis: int | None = None) -> Array:
    return flags.view(np.uint8).max(axis=axis).view(bool) if flags.size else flags.any(axis=axis)


def count_true(flags: Array, axis: int | None = None) -> Array:
    return flags.astype(np.int64).sum(axis=axis)
