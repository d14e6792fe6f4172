"""The two back ends, behind `interface.Backend`, and the choice between them."""

import ctypes
import importlib
import re
import sys
import warnings
from functools import cache

from gpuforest.backends.interface import Backend

_CURE = "Install gpuforest with the extra that matches your driver: cuda12 or cuda13."


def get_backend(device: str) -> Backend:
    """The back end for a `device` parameter. Each is imported only when it is wanted."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", got {device!r}.')
    if device == "auto":
        device = _best_device()
    if device == "cpu":
        return importlib.import_module("gpuforest.backends.cpu").CpuBackend()
    try:
        return _cuda_backend(int(device.partition(":")[2] or 0))
    except Exception as error:
        raise RuntimeError(f"device={device!r} cannot be used ({error}). {_CURE}") from error


def _cuda_backend(index: int) -> Backend:
    return importlib.import_module("gpuforest.backends.cuda").CudaBackend(index)


def _has_gpu() -> bool:
    """Ask the driver itself, which answers whether or not CuPy is installed."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    no_device, stub_library = 100, 34
    return driver.cuInit(0) not in (no_device, stub_library)


@cache
def _best_device() -> str:
    if not _has_gpu():
        return "cpu"
    try:
        _cuda_backend(0)
    except Exception as error:
        message = f"A GPU is present but cannot be used ({error}), so the CPU is. {_CURE}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return "cpu"
    return "cuda"
