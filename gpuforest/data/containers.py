"""What users hold their data in, on the host or a device, opened as one of a few kinds."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import MAX_COLUMNS, MAX_ROWS, Array
from gpuforest.data.records import Records, is_records
from gpuforest.data.schema import Schema
from gpuforest.data.sparse import as_rows


def _is_cudf(array: Any) -> bool:
    return type(array).__module__.startswith("cudf.")


def unwrapped(array: Any) -> Any:
    """PyTorch shares a tensor that tracks gradients only after this. cuDF is read as pandas."""
    if _is_cudf(array):
        return array.to_pandas()
    return array.detach() if hasattr(type(array), "detach") else array


def on_device(array: Any) -> bool:
    return not _is_cudf(array) and hasattr(unwrapped(array), "__cuda_array_interface__")


def on_host(array: Any) -> Any:
    """A device array as NumPy's, and anything else as it is."""
    array = unwrapped(array)
    return np.from_dlpack(array, device="cpu") if on_device(array) else array


def open_table(X: Any, backend: Backend, schema: Schema | None = None) -> Any:
    """X as a narwhals frame, `Records`, sparse rows or a two-dimensional array, with its shape
    checked. Queries come with the `schema` of the fit.
    """
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf":
        return X
    table = nw.from_native(X := unwrapped(X), pass_through=True)
    if isinstance(table, nw.LazyFrame):
        raise TypeError(f"X is a lazy {type(X).__name__}. Collect it, or see gpuforest.dask.")
    if issparse(X):
        table = as_rows(X)
    elif is_records(X):
        if schema and not schema.names:
            raise ValueError("X has its columns by name, but the model was fitted without names.")
        table = Records(X, schema.names if schema else None)
    elif not isinstance(table, nw.DataFrame):
        table = _open_array(X, backend)
    if 0 in table.shape:
        raise ValueError(f"X is empty: it has {table.shape[0]} rows and {table.shape[1]} columns.")
    return table


def _open_array(X: Any, backend: Backend) -> Array:
    if on_device(X):
        X = backend.asarray(X)
        if X.ndim != 2 or X.dtype.kind not in "biuf":
            raise ValueError(f"Expected a 2D array of real numbers, got {X.ndim}D {X.dtype}.")
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # or numbers beside text would become text
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def check_limits(rows: int, width: int) -> None:
    if rows > MAX_ROWS or width > MAX_COLUMNS:
        raise ValueError(
            f"X has {rows:,} rows and {width:,} columns; "
            f"the limits are {MAX_ROWS:,} and {MAX_COLUMNS:,}."
        )


def native(table: Any) -> Any:
    return table.to_native() if isinstance(table, nw.DataFrame) else table


def column_names(table: Any) -> list[str] | None:
    return (
        [str(name) for name in table.columns] if isinstance(table, nw.DataFrame | Records) else None
    )
