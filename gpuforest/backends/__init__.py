"""The two back ends, behind `interface.Backend`, and the choice between them."""

import ctypes
import importlib
import os
import re
import sys
from collections.abc import Callable
from functools import cache

from gpuforest.backends.interface import Backend, UnusableDevice
from gpuforest.warning import warn

_INSTALL = "Install gpuforest with the extra that matches your driver: cuda12 or cuda13."


def get_backend(device: str) -> Backend:
    """The back end for a `device` parameter. Each is imported only when it is wanted.

    A card is checked before a process first uses it. A forked child checks again, because it
    inherits these caches but cannot use its parent's CUDA.
    """
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f'device must be "auto", "cpu", "cuda" or "cuda:N", got {device!r}.')
    if device == "auto":
        device = _best_device(os.getpid())
    if device == "cpu":
        return importlib.import_module("gpuforest.backends.cpu").CpuBackend()
    # Read when CuPy is imported. Its kernels all share their headers, which it then parses once.
    os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")
    try:
        cuda = importlib.import_module("gpuforest.backends.cuda")
        return cuda.checked_backend(int(device.partition(":")[2] or 0), os.getpid())
    except Exception as error:
        cause = error if isinstance(error, UnusableDevice) else f"{error}. {_INSTALL}"
        raise UnusableDevice(f"device={device!r} cannot be used: {cause}") from error


def run_on[Result](device: str, work: Callable[[Backend], Result]) -> Result:
    """Do `work` on a device. If "auto" took a card that then fails, do it again on the CPU."""
    backend = get_backend(device)
    try:
        with backend.activate():
            return work(backend)
    except backend.faults as error:
        if device != "auto":
            raise
        _warn_of_fallback(f"{backend.name} failed: {error}")
    return work(get_backend("cpu"))


def has_gpu() -> bool:
    """Ask the driver itself, which answers whether or not CuPy is installed."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    no_device, stub_library = 100, 34
    return driver.cuInit(0) not in (no_device, stub_library)


@cache
def _best_device(process: int) -> str:
    try:
        return get_backend("cuda").name if has_gpu() else "cpu"
    except UnusableDevice as error:
        _warn_of_fallback(str(error))
        return "cpu"


def _warn_of_fallback(cause: str) -> None:
    warn(f"The CPU is used in place of the GPU. {cause}", RuntimeWarning)
