"""Where CuPy computes otherwise than NumPy: rounding, the order of sums, and workspace."""

import numpy as np

from .machine import machine

# These only move bits, so they keep the float32 subnormals that all arithmetic flushes to zero.
MOVES = {
    *("array", "asarray", "asanyarray", "ascontiguousarray", "copy", "view", "reshape", "ravel"),
    *("transpose", "concatenate", "stack", "take", "sort", "argsort", "empty", "empty_like"),
}
CUB_HISTOGRAM_BLOCKS, CUB_MOST_BINS = 160, 2**21
# Bytes of Thrust's workspace for each element.
SORTING_BYTES = {"sort": 8, "argsort": 24, "unique": 32}

_atomic_order = np.random.default_rng(0)


def subnormal(array):
    return (array != 0) & (abs(array) < np.finfo(np.float32).smallest_normal)


def flushed(value):
    """A copy without float32 subnormals, if there are any."""
    if getattr(value, "dtype", None) == np.float32 and (tiny := subnormal(value)).any():
        return np.where(tiny, np.float32(0), value)
    return value


def bincount(x, weights=None, minlength=0):
    """With weights CuPy adds by atomics, in any order. Without, CUB has bins for each block."""
    order = _atomic_order.permutation(len(x))
    counts = np.bincount(x[order], None if weights is None else weights[order], minlength or 0)
    if weights is None and len(counts) <= CUB_MOST_BINS:
        machine.borrow(CUB_HISTOGRAM_BLOCKS * counts.nbytes)
    return counts


def in_library_order(array, axis):
    """The terms of a float sum, in an order that depends on the shape, as CuPy's and CUB's do."""
    if array.dtype.kind != "f" or not isinstance(axis, int):
        return array
    order = np.random.default_rng(array.shape).permutation(array.shape[axis])
    return array.take(order, axis)


def run(name, function, args, kwargs):
    """Call NumPy's `function`, so that it behaves as CuPy's does."""
    if name in ("sort", "argsort"):
        if kwargs.get("kind") not in (None, "stable"):
            raise ValueError("CuPy's only kind of sort is 'stable'")
        kwargs["kind"] = "stable"
    if name in SORTING_BYTES:
        machine.borrow(SORTING_BYTES[name] * args[0].size)
    if name in ("sum", "mean"):
        args = (in_library_order(args[0], kwargs.get("axis", (*args, None)[1])), *args[1:])
    types = [*args[1:], kwargs.get("dtype")]
    converts = any(kind is np.float64 or kind is float for kind in types)
    if name in MOVES and not converts:
        return function(*args, **kwargs)
    result = (bincount if name == "bincount" else function)(*map(flushed, args), **kwargs)
    return flushed(result)
