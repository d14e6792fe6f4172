"""Users' tables as one matrix of numbers, in which NaN is missing and a category is its level's
number. A plain numeric array passes through without a copy.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array
from gpuforest.data.categories import (
    count_values,
    find_levels,
    level_numbers,
    refuse_numbers_as_text,
    without_identifiers,
)
from gpuforest.data.columns import (
    DATES,
    DURATIONS,
    NUMBERS,
    TEXT,
    Column,
    interpret,
    pandas_rows,
    read_array,
    read_frame,
)
from gpuforest.data.containers import column_names, on_device
from gpuforest.data.records import Records
from gpuforest.data.schema import Schema
from gpuforest.data.sparse import with_columns

_FEW_ROWS = 16


def read_training(
    table: Any, categorical: Any, kept: np.ndarray | None, backend: Backend
) -> tuple[Schema, Array]:
    """Learn a table's schema from its `kept` rows, and return it with all rows as numbers."""
    width = table.shape[1]
    kinds = [NUMBERS] * width
    schema = Schema(column_names(table), [None] * width, kinds)
    by_dtype = isinstance(categorical, str) and categorical == "from_dtype"
    named = [] if by_dtype or categorical is None else categorical
    declared = set(schema.positions(named, "categorical_features"))
    if not declared and (plain := _as_numbers(table)) is not None:
        return schema, plain

    def learn(place: int, column: Column) -> Column:
        label = schema.label(place)
        if place in declared or (by_dtype and column.distinct is not None):
            counts = count_values(column, kept)
            if by_dtype and column.kind == TEXT:
                refuse_numbers_as_text(counts, label)
            levels = find_levels(column, counts, label)
            schema.levels[place] = without_identifiers(column, counts, levels)
        else:
            column = _not_categorical(column, label)
        kinds[place] = column.kind
        return column

    if issparse(table):
        return schema, _recoded(table, schema, sorted(declared), learn, strict=False)
    columns = list(map(learn, range(width), _columns(table, schema, declared, backend)))
    return schema, _assemble(columns, schema, strict=False)


def read_queries(table: Any, schema: Schema, backend: Backend) -> Array:
    if (few := _few_rows(table, schema)) is not None:
        return few
    if schema.is_numeric and (plain := _as_numbers(table)) is not None:
        return plain

    def check(place: int, column: Column) -> Column:
        label, known = schema.label(place), schema.kinds[place] if schema.kinds else None
        if schema.levels[place] is None:
            column = _not_categorical(column, label, known)
        changed = (
            known and known != column.kind and {known, column.kind} <= {NUMBERS, DATES, DURATIONS}
        )
        if changed and not column.is_empty:
            raise ValueError(
                f"Column {label} held {known} in fit, and now holds {column.kind}. Convert it back."
            )
        return column

    if issparse(table):
        return _recoded(table, schema, list(schema.level_numbers), check, strict=True)
    columns = map(
        check, range(table.shape[1]), _columns(table, schema, set(schema.level_numbers), backend)
    )
    # A model from before kinds were recorded keeps its answers, for misspelt levels too.
    return _assemble(columns, schema, strict=schema.kinds is not None)


def _recoded(
    table: Any,
    schema: Schema,
    places: list[int],
    read: Callable[[int, Column], Column],
    strict: bool,
) -> Any:
    """Sparse rows, with level numbers in the categorical columns at `places`."""
    columns = {
        place: read(place, Column(table[:, [place]].toarray()[:, 0], NUMBERS)) for place in places
    }
    return with_columns(
        table,
        {
            place: level_numbers(column, schema.level_numbers[place], schema.label(place), strict)
            for place, column in columns.items()
        },
    )


def _few_rows(table: Any, schema: Schema) -> np.ndarray | None:
    """A tiny frame, cell by cell, if it holds only numbers and known levels where fit had those.

    Taking its columns one by one would cost several times what the prediction does.
    """
    if not isinstance(table, nw.DataFrame | Records) or len(table) > _FEW_ROWS or schema.has_times:
        return None
    if isinstance(table, Records):
        rows: Iterable[Any] = zip(*table.cells, strict=True)
    elif table.implementation.is_pandas_like():
        rows = pandas_rows(table.to_native())
    else:
        rows = table.rows()
    levels, numbers = schema.level_numbers, []
    for row in map(list, rows):
        for place, cell in enumerate(row):
            if type(cell) not in (float, int, bool, str, type(None)):
                return None
            if place in levels and cell is not None and cell == cell:
                if (number := levels[place].get(cell)) is None:
                    return None
                row[place] = number
            elif type(cell) is str:
                return None
        numbers.append(row)
    return np.array(numbers, np.float64)


def _not_categorical(column: Column, label: str, known: str | None = None) -> Column:
    """`known` is what the column held in fit."""
    if column.distinct is not None:
        column = interpret(column.values, column.distinct, label, categorical=False)
    if column.kind == TEXT:
        cause = f"held {known} in fit" if known else "is not among the categorical_features"
        cell = (column.distinct or [""])[0]
        raise ValueError(f"Column {label} of X holds text, such as {cell!r}, but {cause}.")
    return column


def _as_numbers(table: Any) -> Array | None:
    """The table as it is, if it holds only numbers."""
    if isinstance(table, Records):
        return None
    if not isinstance(table, nw.DataFrame):
        return table if table.dtype.kind in "biuf" else None
    if all(dtype.is_integer() or dtype.is_float() for dtype in table.schema.dtypes()):
        values = np.asarray(table.to_native())
        return values if values.dtype.kind in "iuf" else None
    return None


def _columns(
    table: Any, schema: Schema, categorical: set[int], backend: Backend
) -> Iterator[Column]:
    if isinstance(table, nw.DataFrame):
        yield from read_frame(table, schema.label, categorical)
        return
    table = backend.to_host(table) if on_device(table) else table
    for place, array in enumerate(table.cells if isinstance(table, Records) else table.T):
        yield read_array(array, schema.label(place), place in categorical)


def _assemble(columns: Iterable[Column], schema: Schema, strict: bool) -> np.ndarray:
    """In float32 if that is exact, and with each column contiguous, as frames have them."""
    levels = schema.level_numbers
    parts = [
        level_numbers(column, levels[place], schema.label(place), strict)
        if place in levels
        else column.values
        for place, column in enumerate(columns)
    ]
    exact = all(np.can_cast(dtype, np.float32) for dtype in {part.dtype for part in parts})
    return np.array(parts, np.float32 if exact else np.float64).T
