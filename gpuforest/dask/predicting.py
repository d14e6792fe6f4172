"""A fitted model on each block of rows, where that block is."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, get_client, get_worker
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends import get_backend
from gpuforest.dask.transport import Parcel, row_blocks, scratch_bytes, send
from gpuforest.data.containers import on_host
from gpuforest.estimators.base import BaseForest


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
    parcel = send(client or get_client(), (type(model), model.__getstate__()))
    call = dask.delayed(partial(_predict_block, method=method, options=options, empty=empty))
    blocks = row_blocks(X)
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(blocks)
    result = da.concatenate(
        [
            da.from_delayed(call(parcel, block), (length, *empty.shape[1:]), meta=empty)
            for block, length in zip(blocks, lengths, strict=True)
        ]
    )
    return (result[..., 0], result[..., 1]) if options.get("return_std") else result


def _predict_block(
    parcel: Parcel, X: Any, method: str, options: dict[str, Any], empty: np.ndarray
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
    model.max_memory = model.max_memory or scratch_bytes(get_backend(model.device_))
    return model


def _no_rows(model: Any, method: str, options: dict[str, Any]) -> np.ndarray:
    """What the call gives for no rows, with any standard errors along a last axis."""
    row, classifier = tuple(model._model.output_shape), is_classifier(model)
    several = classifier and model.n_outputs_ > 1
    shapes = {
        "predict": (model.n_outputs_,) * several if classifier else row,
        "predict_proba": row,
        "predict_log_proba": row,
        "predict_quantiles": (*row, *np.shape(options.get("quantiles", 0))),
        "predict_slopes": (len(getattr(model, "linear_features_", ())),),
        "confidence_interval": (*row, 2),
        "prediction_interval": (*row, 2),
        "extrapolation_score": (),
        "apply": (model._model.first.forest.n_trees,),
    }
    if several:  # these are then lists, not arrays
        del shapes["predict_proba"], shapes["predict_log_proba"]
    if method not in (offered := [name for name in shapes if hasattr(model, name)]):
        raise ValueError(f"method must be one of {offered}, got {method!r}.")
    labels = np.concatenate(model._classes).dtype if classifier else np.float64
    dtypes = {"apply": np.int64, "predict": labels}
    errors = (2,) if options.get("return_std") else ()
    return np.empty((0, *shapes[method], *errors), dtypes.get(method, np.float64))
