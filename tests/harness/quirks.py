"""Where CuPy computes otherwise than NumPy: rounding, the order of sums, workspace, compiling."""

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
# The types of element for which CuPy ships each reduction compiled.
_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}
_WIDE = _FLOATS | {np.dtype(np.int64), np.dtype(np.uint64)}
_NUMBERS = _WIDE | {np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4)}
SHIPPED_REDUCTIONS = {
    **dict.fromkeys(("min", "max"), _NUMBERS),
    **dict.fromkeys(("sum", "prod"), _WIDE),
    **dict.fromkeys(("mean", "var", "std"), _FLOATS),
    **dict.fromkeys(("any", "all", "count_nonzero", "array_equal", "allclose"), ()),
    **dict.fromkeys(("nansum", "nanmean", "nanmin", "nanmax"), ()),
}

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


def compiles_cub(name, array, axis):
    """Whether CuPy would compile CUB for this reduction, which takes as long as 25 other kernels.

    It does so along contiguous memory, from 128 elements on. Any length counts here, so that a
    small test shows what a large table would meet.
    """
    along = array.flags.forc
    if isinstance(axis, int):
        last, first = axis % array.ndim == array.ndim - 1, axis == 0
        along = (last and array.flags.c_contiguous) or (first and array.flags.f_contiguous)
    return along and array.size > 0 and array.dtype not in SHIPPED_REDUCTIONS[name]


def run(name, function, args, kwargs):
    """Call NumPy's `function`, so that it behaves as CuPy's does."""
    axis = kwargs.get("axis", (*args, None, None)[1])
    if name in SHIPPED_REDUCTIONS and compiles_cub(name, args[0], axis):
        raise AssertionError(f"{name} of {args[0].dtype} would compile CUB; see backends/flags.py")
    if name in ("sort", "argsort"):
        if kwargs.get("kind") not in (None, "stable"):
            raise ValueError("CuPy's only kind of sort is 'stable'")
        kwargs["kind"] = "stable"
    if name in SORTING_BYTES:
        machine.borrow(SORTING_BYTES[name] * args[0].size)
    if name in ("sum", "mean"):
        args = (in_library_order(args[0], axis), *args[1:])
    types = [*args[1:], kwargs.get("dtype")]
    converts = any(kind is np.float64 or kind is float for kind in types)
    if name in MOVES and not converts:
        return function(*args, **kwargs)
    result = (bincount if name == "bincount" else function)(*map(flushed, args), **kwargs)
    return flushed(result)
