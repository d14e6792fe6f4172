"""What comes with each row: targets, case weights and groups."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from gpuforest.backends.flags import any_true
from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import MAX_CHANNELS, Array
from gpuforest.data.binning import MAX_MAGNITUDE
from gpuforest.data.columns import read_times
from gpuforest.data.containers import on_device, on_host, unwrapped
from gpuforest.warning import warn


def _shaped(array: Array, rows: int, name: str, several: bool = False) -> Array:
    if array.shape[1:] == (1,) and not several:
        message = f"A column-vector {name} was passed when a 1d array was expected."
        warn(message, DataConversionWarning)
        array = array[:, 0]
    if array.ndim not in (1, 1 + several):
        raise ValueError(f"{name} should be a 1d array, got an array of shape {array.shape}.")
    if len(array) != rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {rows} rows and {name} has {len(array)}."
        )
    return array


def warn_of_other_order(X: Any, vectors: dict[str, Any]) -> None:
    """Rows pair by position, as in scikit-learn, where pandas would pair them by index."""
    for name, values in vectors.items() if is_pandas_dataframe(X) else ():
        if not (is_pandas_series(values) or is_pandas_dataframe(values)):
            continue
        own, wanted = values.index, X.index
        if len(own) == len(wanted) and not own.equals(wanted) and own.isin(wanted).all():
            warn(
                f"{name} has the index of X in another order, and rows are paired by position. To "
                f"pair them by index pass {name}.loc[X.index], and otherwise {name}.to_numpy().",
            )


def _unwrap(values: Any, name: str) -> Any:
    if isinstance(values, str):
        raise ValueError(f"{name} takes a value for each row, not a name such as {values!r}.")
    if np.ma.is_masked(values):
        raise ValueError(f"Input {name} contains masked values.")
    if issparse(values):
        raise ValueError(
            f"A sparse multilabel-indicator for {name} is not supported. Make it dense."
        )
    return unwrapped(values)


def read_numbers(
    backend: Backend, values: Any, rows: int, name: str, several: bool = False
) -> Array:
    """A finite float64 copy on the device: (rows,), or also (rows, k) if `several`."""
    values = _unwrap(values, name)
    if not on_device(values):
        try:
            if (times := np.asarray(values)).dtype.kind in "mM":  # or NaT would become a number
                values = read_times(times).values
            values = check_array(values, dtype=np.float64, ensure_2d=False, input_name=name)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers, one for each row. {error}") from error
    values = _shaped(backend.floats(values).astype(np.float64), rows, name, several)
    if values.size > rows * MAX_CHANNELS:
        raise ValueError(f"{name} has {values.shape[1]} columns; the limit is {MAX_CHANNELS}.")
    if any_true(~(abs(values) <= MAX_MAGNITUDE)):
        raise ValueError(
            f"Input {name} contains NaN, infinity or a value beyond {MAX_MAGNITUDE:g}."
        )
    return values


def read_labels(
    backend: Backend, values: Any, rows: int, name: str, several: bool = False
) -> np.ndarray:
    """Values that are only compared, such as classes and groups, on the host."""
    values = _unwrap(values, name)
    if on_device(values):
        values = backend.to_host(backend.asarray(values))
    try:
        values = np.asarray(values)  # or check_array would round pandas' nullable integers
        if values.dtype.kind == "T":  # NumPy's own strings
            values = values.astype(object)
        if values.dtype.kind in "mMO" and (values != values).any():
            raise TypeError("NaN or NaT")
        values = check_array(values, dtype=None, ensure_2d=False, input_name=name)
        if values.dtype == object:
            sorted(set(values.flat))
    except TypeError as error:
        raise ValueError(f"{name} contains missing values, or mixes text with numbers.") from error
    return _shaped(values, rows, name, several and values.shape[1:] != (1,))


def read_weights(backend: Backend, values: Any, rows: int) -> Array | None:
    if values is None:
        return None
    values = np.full(rows, values) if np.isscalar(values) else values
    weights = read_numbers(backend, values, rows, "sample_weight")
    if any_true(weights < 0):
        raise ValueError("sample_weight contains negative values.")
    return weights


def read_subset(subset: Any, rows: int) -> np.ndarray:
    """Positions, from those or from a mask. A 0 or a 1 for each row is a mask too."""
    if isinstance(subset, str):
        raise ValueError(f"subset takes a mask or positions. Did you mean target={subset!r}?")
    chosen = np.asarray(on_host(subset))
    try:
        if chosen.shape in ((rows,), (rows, 1)) and ((chosen == 0) | (chosen == 1)).all():
            return np.flatnonzero(chosen)
        return np.arange(rows)[chosen].ravel()
    except (IndexError, TypeError) as error:
        raise ValueError(f"subset must be a mask or positions of {rows} rows: {error}") from error


def number_clusters(
    backend: Backend, groups: Any, kept: np.ndarray | None, rows: int
) -> tuple[np.ndarray, int]:
    """`Sampling.clusters` and their count. Groups are numbered as they appear, not by name."""
    if groups is None and kept is None:
        return np.empty(0, np.int32), rows
    kept = np.arange(rows) if kept is None else kept
    clusters = np.full(rows, -1, np.int32)
    if groups is None:
        clusters[kept] = np.arange(len(kept))
    else:
        names = read_labels(backend, groups, rows, "groups")[kept]
        _, firsts, numbers = np.unique(names, return_index=True, return_inverse=True)
        clusters[kept] = np.argsort(np.argsort(firsts))[numbers]
    return clusters, int(clusters.max()) + 1
