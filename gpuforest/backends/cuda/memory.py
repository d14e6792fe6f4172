"""Memory on the card: how much is free, and how arrays get there."""

from typing import Any, Literal

import cupy
import numpy as np

from gpuforest.backends.cuda.launch import Kernels
from gpuforest.backends.layout import Array

_BINNING = Kernels("binning")
_DLPACK_CUDA_DEVICES = (2, 13)  # plain and managed memory


def free_bytes() -> int:
    free, total = cupy.cuda.Device().mem_info
    pool = cupy.get_default_memory_pool()
    if cupy.cuda.get_allocator() != pool.malloc:
        return max(free, _largest_block(total, free))
    return min(free + pool.free_bytes(), (pool.get_limit() or total) - pool.used_bytes())


def _largest_block(most: int, least: int) -> int:
    """Another library's pool, such as RMM's, hides its free memory from the driver. So ask it."""
    while (most := most * 3 // 4) > least:
        try:
            cupy.cuda.alloc(most)
        except MemoryError:
            continue
        break
    return most


def release(spare: float) -> None:
    """The pool keeps every freed block, though a batch that is a little larger can use none."""
    pool = cupy.get_default_memory_pool()
    if pool.free_bytes() > spare:
        pool.free_all_blocks()


def asarray(array: Any, order: Literal["C", "K"] = "C") -> Array:
    if not isinstance(array, cupy.ndarray | np.ndarray):
        shared = (
            hasattr(array, "__dlpack__") and array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
        )
        array = cupy.from_dlpack(array) if shared else array
    if hasattr(array, "__cuda_array_interface__"):
        return cupy.asarray(array, order=order)
    array = np.asarray(array)
    if not array.dtype.isnative or array.itemsize > 8:
        array = array.astype(np.float64)
    # A table in column order is uploaded as it is, and transposed on the device.
    by_column = array.ndim > 1 and abs(array.strides[0]) < abs(array.strides[-1])
    host = np.asarray(array.T if by_column else array, order="C")
    # `cupy.asarray` would pin a copy on the host, rounded up to a power of two, and keep it.
    uploaded = cupy.empty(host.shape, host.dtype)
    if host.size:
        uploaded.set(host)
    return cupy.asarray(uploaded.T, order=order) if by_column else uploaded


def floats(array: Any) -> Array:
    """Always float64: CuPy compiles with float32 subnormals flushed to 0, even in a conversion."""
    array = asarray(array)
    if array.dtype != np.float32:
        return array.astype(np.float64, copy=False)
    doubles = cupy.empty(array.shape)
    _BINNING.spread(
        "widen_floats", array.size, bits=array.view(np.uint32), doubles=doubles, cells=array.size
    )
    return doubles
