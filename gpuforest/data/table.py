"""Users' tables as one matrix of numbers, in which NaN is missing and a category is its level's
number. A plain numeric array passes through without a copy.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import MAX_COLUMNS, MAX_ROWS, Array
from gpuforest.data.categories import (
    Level,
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
    ORDERED,
    TEXT,
    Column,
    interpret,
    pandas_rows,
    read_array,
    read_frame,
)
from gpuforest.data.records import Records, is_records
from gpuforest.data.sparse import as_rows, with_columns

_FEW_ROWS = 16


@dataclass
class Schema:
    """What a training table's columns were. A column has levels if it is categorical."""

    names: list[str] | None
    levels: list[list[Level] | None]
    kinds: list[str] | None  # as `Column.kind`; None in a model that did not record them

    @cached_property
    def unordered(self) -> dict[int, int]:
        """The number of levels in each column whose levels have no order. Two have only one."""
        return {
            column: len(levels)
            for column, levels in enumerate(self.levels)
            if levels and len(levels) > 2 and not (self.kinds and self.kinds[column] == ORDERED)
        }

    @cached_property
    def level_numbers(self) -> dict[int, dict[Level, int]]:
        """For each categorical column, its levels' places."""
        return {
            column: {level: number for number, level in enumerate(levels)}
            for column, levels in enumerate(self.levels)
            if levels is not None
        }

    @cached_property
    def is_numeric(self) -> bool:
        return all(levels is None for levels in self.levels) and set(self.kinds or ()) <= {NUMBERS}

    @cached_property
    def has_times(self) -> bool:
        return not {DATES, DURATIONS}.isdisjoint(self.kinds or ())

    def label(self, column: int) -> str:
        return repr(self.names[column]) if self.names else str(column)

    def positions(self, chosen: Any, parameter: str) -> list[int]:
        """Columns given by name, by position or by a mask, in the order given."""
        if isinstance(chosen, str) or not np.iterable(chosen):
            raise ValueError(f"{parameter} must be a list of names or positions, got {chosen!r}.")
        chosen, count = list(chosen), len(self.levels)
        if chosen and all(isinstance(item, bool | np.bool_) for item in chosen):
            if len(chosen) != count:
                raise ValueError(
                    f"{parameter} as a boolean mask must have shape ({count},), "
                    f"got ({len(chosen)},)."
                )
            return np.flatnonzero(chosen).tolist()
        places = {name: place for place, name in enumerate(self.names or [])}

        def position(item: Any) -> int:
            if type(item) is bool or not isinstance(item, str | int | np.integer):
                raise ValueError(
                    f"{parameter} must be an array-like of bool, int or str, but has {item!r}."
                )
            unknown = f"{parameter} has {item!r}, which is not one of X's {count} columns."
            if isinstance(item, str):
                if item not in places:
                    raise ValueError(unknown)
                return places[item]
            if not -count <= item < count:
                raise ValueError(
                    f"{unknown} A position must be in [0, n_features - 1], or count from the end."
                )
            return int(item) % count

        found = [position(item) for item in chosen]
        if repeated := [place for place, times in Counter(found).items() if times > 1]:
            raise ValueError(f"{parameter} has column {self.label(repeated[0])} more than once.")
        return found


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
