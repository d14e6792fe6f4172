"""Users' tables as one matrix of numbers, in which NaN is missing and a category is its level's
number. A plain numeric array passes through without a copy.
"""

import datetime
import decimal
import numbers
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import MAX_CODE, MAX_COLUMNS, MAX_ROWS, Array

Level: TypeAlias = str | float
# A column on its way in: float64 numbers, or Python values that can only be levels.
Column: TypeAlias = np.ndarray | list[Level | None]

_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)


@dataclass
class Schema:
    """What a training table's columns were. A column has sorted levels if it is categorical."""

    names: list[str] | None
    levels: list[list[Level] | None]

    def label(self, column: int) -> str:
        return repr(self.names[column]) if self.names else str(column)

    def positions(self, chosen: Any, parameter: str) -> list[int]:
        """Columns given by name, by position or by a mask, in the order given."""
        if isinstance(chosen, str) or not np.iterable(chosen):
            raise ValueError(f"{parameter} must be a list of names or positions, got {chosen!r}.")
        chosen, count = list(chosen), len(self.levels)
        if len(chosen) == count and all(isinstance(item, bool | np.bool_) for item in chosen):
            return np.flatnonzero(chosen).tolist()
        places = {name: place for place, name in enumerate(self.names or [])}
        found = []
        for item in chosen:
            if isinstance(item, str) and item in places:
                found.append(places[item])
            elif (
                type(item) is not bool
                and isinstance(item, int | np.integer)
                and -count <= item < count
            ):
                found.append(int(item) % count)
            else:
                raise ValueError(
                    f"{parameter} has {item!r}, which is not one of X's {count} columns."
                )
        if repeated := [place for place, times in Counter(found).items() if times > 1]:
            raise ValueError(f"{parameter} has column {self.label(repeated[0])} more than once.")
        return found


def on_device(array: Any) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def open_table(X: Any, backend: Backend) -> Any:
    """X as a narwhals frame or a two-dimensional array, with its shape checked."""
    if nw.dependencies.is_into_dataframe(X):
        table = nw.from_native(X, eager_only=True)
    elif on_device(X):
        table = backend.asarray(X.detach() if hasattr(X, "detach") else X)
        if table.ndim != 2 or table.dtype.kind not in "biuf":
            raise ValueError(
                f"Expected a 2D array of real numbers, got {table.ndim}D {table.dtype}."
            )
    else:
        if isinstance(X, np.ma.MaskedArray):
            X = X.astype(np.float64).filled(np.nan)
        elif hasattr(X, "detach"):
            X = X.detach()
        elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
            X = np.array(X, dtype=object)  # or numbers beside text would become text
        table = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    if 0 in table.shape:
        raise ValueError(f"X is empty: it has {table.shape[0]} rows and {table.shape[1]} columns.")
    return table


def column_names(table: Any) -> list[str] | None:
    return [str(name) for name in table.columns] if isinstance(table, nw.DataFrame) else None


def read_training(
    table: Any, categorical: Any, kept: np.ndarray | None, backend: Backend
) -> tuple[Schema, Array]:
    """Learn a table's schema from its `kept` rows, and return it with all rows as numbers."""
    rows, width = table.shape
    if rows > MAX_ROWS or width > MAX_COLUMNS:
        raise ValueError(
            f"X has {rows:,} rows and {width:,} columns; the limits are {MAX_ROWS:,} and {MAX_COLUMNS:,}."
        )
    schema = Schema(column_names(table), [None] * width)
    by_dtype = isinstance(categorical, str) and categorical == "from_dtype"
    declared = (
        []
        if by_dtype or categorical is None
        else schema.positions(categorical, "categorical_features")
    )
    if not declared and (plain := _as_numbers(table)) is not None:
        return schema, plain

    def learn(place: int) -> Column:
        column = _column(table, place, schema, backend)
        if place in declared or (by_dtype and isinstance(column, list)):
            schema.levels[place] = _levels(column, kept, schema.label(place))
        return column

    return schema, _assemble(map(learn, range(width)), table.shape, schema)


def read_queries(table: Any, schema: Schema, backend: Backend) -> Array:
    if (
        all(levels is None for levels in schema.levels)
        and (plain := _as_numbers(table)) is not None
    ):
        return plain
    columns = (_column(table, place, schema, backend) for place in range(table.shape[1]))
    return _assemble(columns, table.shape, schema)


def _as_numbers(table: Any) -> Array | None:
    """The table as it is, if it holds only numbers."""
    if not isinstance(table, nw.DataFrame):
        return table if table.dtype.kind in "biuf" else None
    if all(dtype.is_integer() or dtype.is_float() for dtype in table.schema.dtypes()):
        values = np.asarray(table.to_native())
        return values if values.dtype.kind in "iuf" else None
    return None


def _column(table: Any, place: int, schema: Schema, backend: Backend) -> Column:
    if isinstance(table, nw.DataFrame):
        series = table.get_column(table.columns[place])
        dtype = series.dtype
        if dtype.is_numeric() or dtype == nw.Boolean:
            return series.cast(nw.Float64).to_numpy()
        if dtype in (nw.Datetime, nw.Date, nw.Duration):
            if getattr(dtype, "time_zone", None):
                series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return _seconds(series.to_numpy())
        values = series.to_list()
        for row in np.flatnonzero(series.is_null().to_numpy()):
            values[row] = None
        if dtype in (nw.Categorical, nw.Enum):
            return values
    else:
        array = backend.to_host(table[:, place]) if on_device(table) else table[:, place]
        if array.dtype.kind in "biuf":
            return array.astype(np.float64)
        if array.dtype.kind in "mM":
            return _seconds(array)
        values = array.tolist()
    return _interpret(values, schema.label(place))


def _seconds(times: np.ndarray) -> np.ndarray:
    """Durations in seconds, and moments in seconds since 1970 in UTC."""
    unit = "timedelta64[us]" if times.dtype.kind == "m" else "datetime64[us]"
    times = times.astype(unit)
    return np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e6)


def _interpret(values: list[Any], label: str) -> Column:
    """Python objects as numbers, times or text, whichever they all are."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds != {str}:
        values = [None if _is_missing(value) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        return np.array(values, dtype=np.float64)
    if all(issubclass(kind, str) for kind in kinds):
        return values
    if all(issubclass(kind, datetime.date) for kind in kinds):
        return _seconds(np.array(values, dtype="datetime64[us]"))
    found = ", ".join(sorted(kind.__name__ for kind in kinds))
    raise TypeError(
        f"Column {label} of X holds {found}. Each argument must be a string throughout a column, "
        "or a number, or a date."
    )


def _is_missing(value: Any) -> bool:
    return type(value).__name__ in ("NAType", "NaTType") or (
        isinstance(value, float | np.floating) and value != value
    )


def _level(value: Any) -> Level:
    """A form that does not depend on the container, and that a saved model can hold."""
    if isinstance(value, int | np.integer):
        return int(value)
    return float(value) if isinstance(value, _NUMBERS) else str(value)


def _levels(column: Column, kept: np.ndarray | None, label: str) -> list[Level]:
    if isinstance(column, np.ndarray):
        distinct = set(np.unique(column if kept is None else column[kept]).tolist())
    else:
        distinct = set(column if kept is None else map(column.__getitem__, kept))
    levels = {_level(value) for value in distinct if value is not None and value == value}
    if len(levels) > MAX_CODE:
        raise ValueError(f"Column {label} has {len(levels):,} levels; the limit is {MAX_CODE:,}.")
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def _level_numbers(column: Column, levels: list[Level], label: str) -> np.ndarray:
    values = column.tolist() if isinstance(column, np.ndarray) else column
    seen = {value: _level(value) for value in set(values) if value is not None and value == value}
    texts = [{isinstance(level, str) for level in side} for side in (levels, seen.values())]
    if all(texts) and not texts[0] & texts[1]:
        raise ValueError(
            f"Column {label} had levels such as {levels[0]!r} in fit, and now has "
            f"{next(iter(seen.values()))!r}."
        )
    numbers_by_level = {level: number for number, level in enumerate(levels)}
    by_value = {value: numbers_by_level.get(level) for value, level in seen.items()}
    return np.array(list(map(by_value.get, values)), dtype=np.float64)


def _assemble(columns: Any, shape: tuple[int, int], schema: Schema) -> np.ndarray:
    matrix = np.empty(shape, order="F")
    for place, column in enumerate(columns):
        levels, label = schema.levels[place], schema.label(place)
        if levels is not None:
            column = _level_numbers(column, levels, label)
        elif isinstance(column, list) and isinstance(column := _interpret(column, label), list):
            raise ValueError(
                f"Column {label} of X holds text, but is not among the categorical_features of the fit."
            )
        matrix[:, place] = column
    return matrix
