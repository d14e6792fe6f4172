"""Runs the CUDA back end without a GPU: its own Python and its own kernels, on the host.

    with emulated_gpu() as cupy:
        model = RandomForestRegressor(device="cuda").fit(cupy.asarray(X), y)
        print(activity.launches.total(), activity.synchronisations.total())

docs/kernels.md says what this checks and what it cannot see.
"""

import contextlib
import sys

from .libraries import MODULES
from .machine import activity, machine
from .raw_module import KernelError

__all__ = ["KernelError", "activity", "emulated_gpu", "machine"]

BACKEND = "gpuforest.backends.cuda"

# The back end binds CuPy on import, so emulation has its own copy of it, kept here between uses.
_emulated = dict(MODULES)


def _swap_in(modules):
    """Replaces CuPy and the CUDA back end in `sys.modules`, and returns what was there."""
    names = [name for name in sys.modules if name in MODULES or name.startswith(BACKEND)]
    previous = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(modules)
    return previous


@contextlib.contextmanager
def emulated_gpu():
    """Makes `import cupy` give the stand-in, which it yields, and clears `activity`."""
    activity.clear()
    if sys.modules.get("cupy") is MODULES["cupy"]:
        yield MODULES["cupy"]
        return
    real = _swap_in(_emulated)
    try:
        yield MODULES["cupy"]
    finally:
        _emulated.update(_swap_in(real))
