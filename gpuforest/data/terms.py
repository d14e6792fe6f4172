"""A table as the terms of a regression."""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuforest.backends import get_backend
from gpuforest.data.containers import on_host, open_table
from gpuforest.data.records import is_records
from gpuforest.data.sparse import dense
from gpuforest.data.table import read_training


def read_terms(X: Any, rows: int) -> Callable[[np.ndarray], tuple[np.ndarray, list[str]]]:
    """A function that gives some rows' terms, with their names. X may be a single column.

    A category has an indicator of each level in those rows but the first.
    """
    backend, X = get_backend("cpu"), on_host(X)
    if isinstance(series := nw.from_native(X, series_only=True, pass_through=True), nw.Series):
        X = series.alias(series.name or "x0").to_frame().to_native()
    elif not is_records(X) and np.ndim(X) == 1:
        X = np.asarray(X)[:, None]
    table = open_table(X, backend)
    if table.shape[0] != rows:
        raise ValueError(f"X must have the {rows:,} training rows, got {table.shape[0]:,}.")
    schema, values = read_training(table, "from_dtype", None, backend)

    def terms(chosen: np.ndarray) -> tuple[np.ndarray, list[str]]:
        columns, names = [np.empty((len(chosen), 0))], []
        for place, (column, levels) in enumerate(
            zip(dense(values[chosen]).T, schema.levels, strict=True)
        ):
            name = schema.names[place] if schema.names else f"x{place}"
            if not np.isfinite(column).all():
                raise ValueError(
                    f"Column {name!r} of X has missing or infinite values. Fill them, or leave "
                    "those rows out with subset."
                )
            if levels:
                present = np.unique(column)[1:].astype(int)
                columns.append(column[:, None] == present)
                names += [f"{name}={levels[level]}" for level in present]
            else:
                columns.append(column)
                names.append(name)
        return np.column_stack(columns), names

    return terms
