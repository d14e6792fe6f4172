"""One column of any type, as numbers or as the levels of a category."""

import datetime
import decimal
import numbers
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from gpuforest.backends.layout import MAX_BIN

Level: TypeAlias = str | float
# A column on its way in: float64 numbers, or Python values that can only be levels.
Column: TypeAlias = np.ndarray | list[Level | None]

_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)


def read_series(series: Any, label: str, categorical: bool) -> Column:
    """`series` is a narwhals series."""
    dtype = series.dtype
    if (dtype.is_numeric() or dtype == nw.Boolean) and not categorical:
        return series.cast(nw.Float64).to_numpy()
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        if getattr(dtype, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _seconds(series.to_numpy())
    values, missing = series.to_list(), series.is_null().to_numpy()
    for row in np.flatnonzero(missing):
        values[row] = None
    # A column with no values is a category with no levels, so whatever comes later is missing too.
    if dtype in (nw.Categorical, nw.Enum) or missing.all():
        return values
    return interpret(values, label, categorical)


def read_array(array: np.ndarray, label: str, categorical: bool) -> Column:
    if array.dtype.kind in "biuf" and not categorical:
        return array.astype(np.float64)
    if array.dtype.kind in "mM":
        return _seconds(array)
    return interpret(array.tolist(), label, categorical)


def _seconds(times: np.ndarray) -> np.ndarray:
    """Durations in seconds, and moments in seconds since 1970 in UTC."""
    unit = "timedelta64[us]" if times.dtype.kind == "m" else "datetime64[us]"
    times = times.astype(unit)
    return np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e6)


def interpret(values: list[Any], label: str, categorical: bool = False) -> Column:
    """Python objects as numbers, times or text, whichever they all are."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds != {str}:
        values = [None if _is_missing(value) else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        # Levels stay as they are, because float64 would merge long identifiers.
        return values if categorical else np.array(values, dtype=np.float64)
    if all(issubclass(kind, str) for kind in kinds):
        return values
    if all(issubclass(kind, datetime.date) for kind in kinds):
        return _seconds(np.array(values, dtype="datetime64[us]"))
    if all(issubclass(kind, datetime.timedelta) for kind in kinds):
        return _seconds(np.array(values, dtype="timedelta64[us]"))
    found = ", ".join(sorted(kind.__name__ for kind in kinds))
    raise TypeError(
        f"Column {label} of X holds {found}. Each argument must be a string throughout a column, "
        "or a number, or a time."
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


def find_levels(column: Column, kept: np.ndarray | None, label: str) -> list[Level]:
    if isinstance(column, np.ndarray):
        distinct = set(np.unique(column if kept is None else column[kept]).tolist())
    else:
        distinct = set(column if kept is None else map(column.__getitem__, kept))
    levels = {_level(value) for value in distinct if value is not None and value == value}
    if len(levels) > MAX_BIN:
        raise ValueError(f"Column {label} has {len(levels):,} levels; the limit is {MAX_BIN:,}.")
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def level_numbers(column: Column, levels: list[Level], label: str) -> np.ndarray:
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
