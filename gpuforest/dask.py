"""One forest on a Dask cluster: `fit` divides the trees, and `predict` the queries.

Whatever goes to the workers is the result of a task, never scattered. The scheduler then keeps the
means to make it again, so Dask itself recovers from the death of any worker.
"""

import math
import threading
import uuid
from collections.abc import Callable, Iterator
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
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends import get_backend
from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array
from gpuforest.backends.nested import map_arrays
from gpuforest.backends.runtime import Runtime, refuse_beyond, spans
from gpuforest.data.table import on_host
from gpuforest.estimators.base import BaseForest, growing_on
from gpuforest.forest.growing import ForestSpec, TreeBatch, grow_batches
from gpuforest.forest.model import leaves_bytes

__all__ = ["fit", "predict"]


# Several tasks a thread even out the load, and bound the work that dies with a worker.
_TASKS_PER_THREAD = 4
# Trees times training rows in one task, which bounds its result to some hundreds of megabytes.
_TASK_ROWS = 2**25
# The shares of a worker's memory limit for the table and for scratch. Dask pauses a worker at 0.8.
_TABLE_SHARE, _SCRATCH_SHARE = 0.5, 0.25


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


def predict(
    model: BaseForest, X: Any, method: str = "predict", client: Client | None = None, **options: Any
) -> da.Array | tuple[da.Array, da.Array]:
    """Call a fitted model on each block of rows, lazily and where the block is.

    Parameters
    ----------
    model : any fitted gpuforest estimator
    X : Dask array or data frame of shape (m, p)
    method : str
        "predict", "predict_proba", "predict_log_proba", "predict_quantiles", "predict_slopes",
        "confidence_interval", "prediction_interval", "extrapolation_score" or "apply".
    client : distributed.Client, optional
        By default the current one.
    **options
        For the method, such as `return_std`, `quantiles` or `level`.

    Returns
    -------
    Dask array, or two with ``return_std=True``
        Its chunks are NumPy arrays, one for each block of X's rows.
    """
    check_is_fitted(model)
    if not dask.is_dask_collection(X) or X.ndim != 2:
        raise TypeError("X must be a two-dimensional Dask array or a Dask data frame.")
    empty = _no_rows(model, method, options)
    parcel = _send(client or get_client(), (type(model), model.__getstate__()))
    call = dask.delayed(partial(_predict_block, method=method, options=options, empty=empty))
    blocks = _row_blocks(X)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(blocks)
    result = da.concatenate(
        [
            da.from_delayed(call(parcel, block), (length, *empty.shape[1:]), meta=empty)
            for block, length in zip(blocks, lengths, strict=True)
        ]
    )
    return (result[..., 0], result[..., 1]) if options.get("return_std") else result


class _Parcel:
    """Host data that travels as it is, and that each worker unpacks onto its device once."""

    def __init__(self, contents: Any) -> None:
        self.contents, self.unpacked, self.lock = contents, None, threading.RLock()

    def open(self, unpack: Callable[[Any], Any]) -> Any:
        with self.lock:
            if self.unpacked is None:
                self.unpacked = unpack(self.contents)
            return self.unpacked

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self.contents,)

    def __sizeof__(self) -> int:
        return sizeof(self.contents)


def _send(client: Client, contents: Any) -> Future:
    # Dask warns of large tasks and advises scattering, which would not survive a worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
        return client.submit(_keep, _Parcel(contents), key=f"gpuforest-data-{uuid.uuid4().hex}")


def _keep(parcel: _Parcel) -> _Parcel:
    return parcel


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
                self.sent[id(array)] = array, _send(self.client, runtime.backend.to_host(array))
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
            yield from map_arrays(batches, partial(_to_device, runtime.backend))


def _grow_batch(
    outline: ForestSpec,
    device: str,
    max_memory: float | None,
    with_leaves: bool,
    keys: np.ndarray,
    *parcels: _Parcel,
) -> list[TreeBatch]:
    """On one thread of a worker. In `outline`, each array is only its place among `parcels`."""
    backend = get_backend(device)
    with backend.activate():
        memory = (max_memory or _scratch_bytes(backend)) / get_worker().state.nthreads
        unpack = partial(_to_device, backend)
        spec = map_arrays(outline, lambda place: parcels[place[0]].open(unpack))
        batches = grow_batches(Runtime(backend, 1, memory), spec, keys)
        wanted = (batch if with_leaves else batch._replace(leaves=None) for batch in batches)
        return [map_arrays(batch, backend.to_host) for batch in wanted]


def _predict_block(
    parcel: _Parcel, X: Any, method: str, options: dict[str, Any], empty: np.ndarray
) -> np.ndarray:
    if len(X) == 0:
        return empty
    # Blocks take turns, each on all the worker's threads, so the model's caches are built once.
    with parcel.lock:
        model = parcel.open(_worker_model)
        result = getattr(model, method)(X, **options)
    return (
        np.stack(list(map(on_host, result)), axis=-1)
        if isinstance(result, tuple)
        else on_host(result)
    )


def _worker_model(contents: tuple[type[BaseForest], dict[str, Any]]) -> BaseForest:
    kind, state = contents
    model = kind.__new__(kind)
    model.__dict__ = dict(state)
    model._adopt(model._model, model.device)  # unpickling would let "cuda" fall back
    model.n_jobs, model.verbose = get_worker().state.nthreads, False
    model.max_memory = model.max_memory or _scratch_bytes(get_backend(model.device_))
    return model


def _to_device(backend: Backend, array: np.ndarray) -> Array:
    """What came off the wire may be read-only, for which Numba would compile everything again."""
    return backend.asarray(np.require(array, None, ["W", "A"]))


def _scratch_bytes(backend: Backend) -> float:
    limit = get_worker().memory_manager.memory_limit or math.inf
    with backend.activate():
        return min(Runtime(backend).memory, _SCRATCH_SHARE * limit)


def _table_room(device: str, dask_worker: Any) -> int:
    backend, limit = get_backend(device), dask_worker.memory_manager.memory_limit or math.inf
    with backend.activate():
        return int(min(backend.free_bytes(), _TABLE_SHARE * limit))


def _no_rows(model: Any, method: str, options: dict[str, Any]) -> np.ndarray:
    """What the call gives for no rows, with any standard errors along a last axis."""
    row, classifier = tuple(model._model.output_shape), is_classifier(model)
    shapes = {
        "predict": () if classifier else row,
        "predict_proba": row,
        "predict_log_proba": row,
        "predict_quantiles": (*row, *np.shape(options.get("quantiles", 0))),
        "predict_slopes": (len(getattr(model, "linear_features_", ())),),
        "confidence_interval": (*row, 2),
        "prediction_interval": (*row, 2),
        "extrapolation_score": (),
        "apply": (model._model.first.forest.n_trees,),
    }
    if method not in (offered := [name for name in shapes if hasattr(model, name)]):
        raise ValueError(f"method must be one of {offered}, got {method!r}.")
    dtypes = {"apply": np.int64, "predict": model.classes_.dtype if classifier else np.float64}
    errors = (2,) if options.get("return_std") else ()
    return np.empty((0, *shapes[method], *errors), dtypes.get(method, np.float64))


def _row_blocks(table: Any) -> list[Any]:
    """Not optimised: X and y would each get a shuffle of their own, and lose their common order."""
    if isinstance(table, da.Array):
        table = table.rechunk(dict.fromkeys(range(1, table.ndim), -1))
        return list(table.to_delayed(optimize_graph=False).ravel())
    return table.to_delayed(optimize_graph=False)


def _gather(client: Client, arguments: dict[str, Any]) -> dict[str, Any]:
    """Blocks are joined here, because `compute` would join them on one worker."""
    lazy = {name: value for name, value in arguments.items() if dask.is_dask_collection(value)}
    blocks = {name: _row_blocks(value) for name, value in lazy.items()}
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
        sizes = client.compute([measure(block) for block in _row_blocks(X)], sync=True)
        rows, gathered = map(sum, zip(*sizes, strict=True))

    # A row's bins, its float32 values for residual splits, and its targets, weight and group.
    linear = 0 if getattr(model, "split_rule", "cart") == "cart" else min(columns, 40)
    binned = rows * (2 * columns + 4 * linear + 32)
    table, cure = f"{rows:,} rows of {columns:,} columns", "Use fewer rows, or more memory."
    for worker, room in client.run(_table_room, model.device, on_error="ignore").items():
        refuse_beyond(room, binned, f"On worker {worker}, which needs them all, {table}", cure)
    free = get_backend("cpu").free_bytes()
    refuse_beyond(free, 2 * gathered + binned, f"In this process, {table}", cure)
