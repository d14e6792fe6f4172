"""One forest, whose trees the workers grow."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.dataframe.dispatch import concat
from dask.sizeof import sizeof
from distributed import Client, Future, get_client, get_worker

from gpuforest.backends import get_backend
from gpuforest.backends.layout import Array
from gpuforest.backends.nested import adopted, map_arrays
from gpuforest.backends.runtime import Runtime, refuse_beyond, spans
from gpuforest.dask.transport import Parcel, row_blocks, scratch_bytes, send
from gpuforest.estimators.base import BaseForest, growing_on
from gpuforest.forest.growing import ForestSpec, TreeBatch, grow_batches
from gpuforest.forest.model import leaves_bytes
from gpuforest.training.screening import UNSCREENED

# Several tasks a thread even out the load, and bound the work that dies with a worker.
_TASKS_PER_THREAD = 4
# Trees times training rows in one task, which bounds its result to some hundreds of megabytes.
_TASK_ROWS = 2**25
_TABLE_SHARE = 0.5  # of a worker's memory limit. With scratch, it is short of Dask's pause.


def fit[Model: BaseForest](
    model: Model, X: Any, y: Any, client: Client | None = None, **fit_params: Any
) -> Model:
    """Fit `model`, with its trees grown by the workers. The result is that of ``model.fit``.

    The table is gathered and binned in this process, which also scores the tuning.

    Parameters
    ----------
    model : any gpuforest estimator
        Each worker reads its `device` for itself.
    X, y : local or Dask arrays, data frames or series
        Their rows are matched by position.
    client : distributed.Client, optional
        By default the current one.
    **fit_params
        For ``model.fit``, such as `sample_weight`, `groups` or `treatment`; local or Dask.

    Raises
    ------
    MemoryError
        If X is too large for a worker or for this process, before any of it is gathered.
    """
    if not isinstance(model, BaseForest):
        raise TypeError(f"model must be a gpuforest estimator, got {type(model).__name__}.")
    client = client or get_client()
    _refuse_too_large(client, model, X)
    arguments = _gather(client, {"X": X, "y": y, **fit_params})
    cluster = _Cluster(client, model)
    with ExitStack() as undo:
        # Between two forests no task needs the data, and Dask would drop all copies of it but one.
        if client.amm.running():
            client.amm.stop()
            undo.callback(client.amm.start)
        undo.callback(cluster.release)
        undo.enter_context(growing_on(model, cluster.grow))
        return model.fit(**arguments)


class _Cluster:
    """Grows the forests of one fit. An array that several specs share is sent once."""

    def __init__(self, client: Client, model: BaseForest) -> None:
        self.client, self.device, self.max_memory = client, model.device, model.max_memory
        self.sent: dict[int, tuple[Array, Future]] = {}  # by id, which holding the array reserves
        self.tasks: list[Future] = []

    def release(self) -> None:
        self.client.cancel([*self.tasks, *(parcel for _, parcel in self.sent.values())])

    def grow(self, runtime: Runtime, spec: ForestSpec, keys: np.ndarray) -> Iterator[TreeBatch]:
        parcels: list[Future] = []

        def place(array: Array) -> np.ndarray:
            if id(array) not in self.sent:
                self.sent[id(array)] = array, send(self.client, runtime.backend.to_host(array))
            parcels.append(self.sent[id(array)][1])
            return np.array([len(parcels) - 1])

        # A CPU rebuilds the leaves' members more slowly than it receives them; a GPU does not.
        rows = len(spec.training.X_binned)
        most = len(keys) * leaves_bytes(rows // spec.rules.min_samples_leaf, rows)
        with_leaves = runtime.backend.threaded and most <= runtime.cache_memory
        outline = map_arrays(spec, place)
        task = partial(_grow_batch, outline, self.device, self.max_memory, with_leaves)
        # Left alone, Dask would keep the tasks by the one worker that has the data so far.
        workers = self.client.nthreads()
        homes = [home for home, threads in workers.items() for _ in range(threads)] or [None]
        size = min(
            math.ceil(len(keys) / (_TASKS_PER_THREAD * len(homes))),
            math.ceil(_TASK_ROWS / rows),
        )
        self.tasks = [
            self.client.submit(
                task, keys[span], *parcels, workers=home, allow_other_workers=bool(home), pure=False
            )
            for span, home in zip(spans(len(keys), size), cycle(homes))
        ]
        for _ in runtime.progress(range(len(self.tasks)), len(self.tasks), "Growing trees"):
            batches = self.tasks[0].result()
            del self.tasks[0]  # which frees the worker's copy
            yield from map_arrays(batches, partial(adopted, runtime.backend))


def _grow_batch(
    outline: ForestSpec,
    device: str,
    max_memory: float | None,
    with_leaves: bool,
    keys: np.ndarray,
    *parcels: Parcel,
) -> list[TreeBatch]:
    """On one thread of a worker. In `outline`, each array is only its place among `parcels`."""
    backend = get_backend(device)
    with backend.activate():
        memory = (max_memory or scratch_bytes(backend)) / get_worker().state.nthreads
        unpack = partial(adopted, backend)
        spec = map_arrays(outline, lambda place: parcels[place[0]].open(unpack))
        batches = grow_batches(Runtime(backend, 1, memory), spec, keys)
        wanted = (batch if with_leaves else batch._replace(leaves=None) for batch in batches)
        return [map_arrays(batch, backend.to_host) for batch in wanted]


def _table_room(device: str, dask_worker: Any) -> int:
    backend, limit = get_backend(device), dask_worker.memory_manager.memory_limit or math.inf
    with backend.activate():
        return int(min(backend.free_bytes(), _TABLE_SHARE * limit))


def _gather(client: Client, arguments: dict[str, Any]) -> dict[str, Any]:
    """Blocks are joined here, because `compute` would join them on one worker."""
    lazy = {name: value for name, value in arguments.items() if dask.is_dask_collection(value)}
    blocks = {name: row_blocks(value) for name, value in lazy.items()}
    flat = client.compute([block for column in blocks.values() for block in column], sync=True)
    joined = {}
    for name, value in lazy.items():
        pieces, flat = flat[: len(blocks[name])], flat[len(blocks[name]) :]
        joined[name] = (np.concatenate if isinstance(value, da.Array) else concat)(pieces)
    return arguments | joined


def _refuse_too_large(client: Client, model: BaseForest, X: Any) -> None:
    if len(getattr(X, "shape", ())) != 2:
        return  # a list is small, and `model.fit` names what is wrong with anything else
    (rows, columns), gathered = X.shape, 0.0
    if isinstance(X, da.Array) and not math.isnan(rows):
        gathered = X.nbytes
    elif dask.is_dask_collection(X):
        measure = dask.delayed(lambda block: (len(block), sizeof(block)))
        sizes = client.compute([measure(block) for block in row_blocks(X)], sync=True)
        rows, gathered = map(sum, zip(*sizes, strict=True))

    # A row's bins, its float32 values for residual splits, and its targets, weight and group.
    linear = 0 if getattr(model, "split_rule", "cart") == "cart" else min(columns, UNSCREENED)
    binned = rows * (2 * columns + 4 * linear + 32)
    table, cure = f"{rows:,} rows of {columns:,} columns", "Use fewer rows, or more memory."
    for worker, room in client.run(_table_room, model.device, on_error="ignore").items():
        refuse_beyond(room, binned, f"On worker {worker}, which needs them all, {table}", cure)
    free = get_backend("cpu").free_bytes()
    refuse_beyond(free, 2 * gathered + binned, f"In this process, {table}", cure)
