"""How data reach the workers, and the room that they have there.

Whatever goes to the workers is the result of a task, never scattered. The scheduler then keeps the
means to make it again, so Dask itself recovers from the death of any worker.
"""

import math
import threading
import uuid
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
from dask.sizeof import sizeof
from distributed import Client, Future, get_worker

from gpuforest.backends.interface import Backend
from gpuforest.backends.runtime import Runtime

_SCRATCH_SHARE = 0.25  # of a worker's memory limit


class Parcel:
    """Host data that travels as it is, and that each worker unpacks onto its device once."""

    def __init__(self, contents: Any) -> None:
        self.contents, self.unpacked, self.lock = contents, None, threading.RLock()

    def open(self, unpack: Callable[[Any], Any]) -> Any:
        with self.lock:
            if self.unpacked is None:
                self.unpacked = unpack(self.contents)
            return self.unpacked

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self.contents,)

    def __sizeof__(self) -> int:
        return sizeof(self.contents)


def send(client: Client, contents: Any) -> Future:
    # Dask warns of large tasks and advises scattering, which would not survive a worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
        return client.submit(_keep, Parcel(contents), key=f"gpuforest-data-{uuid.uuid4().hex}")


def _keep(parcel: Parcel) -> Parcel:
    return parcel


def scratch_bytes(backend: Backend) -> float:
    limit = get_worker().memory_manager.memory_limit or math.inf
    with backend.activate():
        return min(Runtime(backend).memory, _SCRATCH_SHARE * limit)


def row_blocks(table: Any) -> list[Any]:
    """Not optimised: X and y would each get a shuffle of their own, and lose their common order."""
    if isinstance(table, da.Array):
        table = table.rechunk(dict.fromkeys(range(1, table.ndim), -1))
        return list(table.to_delayed(optimize_graph=False).ravel())
    return table.to_delayed(optimize_graph=False)
