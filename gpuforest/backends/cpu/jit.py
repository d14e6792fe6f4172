"""How the hot loops are compiled.

They allocate nothing, so Numba's reference counting is off, and they release the GIL: threads
come from a Python pool, which unlike Numba's own survives forks, concurrent calls and Ctrl-C.
"""

import contextlib
import hashlib
import logging
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# A cast in compiled code, where its result is a plain integer.
int64: Any = np.int64

# Numba's cache overlooks changes to callees in other files, so its file names carry this.
_HERE = Path(__file__).parent
_SOURCES = [_HERE.parent / "layout.py", *sorted(_HERE.glob("*.py"))]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def inline(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls, and that is merged into its callers."""
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(function, **options, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls, cached on disk."""
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return compiled


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Scratch that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + size].view(dtype).reshape(shape)


@cache
def _explain_the_wait() -> None:
    logging.getLogger("gpuforest").warning(
        "gpuforest is compiling its CPU code for this machine. Later runs reuse the result."
    )


class _CompilationNotice(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__qualname__.endswith(_DIGEST):
            _explain_the_wait()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _CompilationNotice())
