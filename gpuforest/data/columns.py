"""One column of any type, as numbers or as the values of a category."""

import datetime
import decimal
import numbers
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)

# What a column holds. Messages and saved files use these words.
NUMBERS, DATES, DURATIONS = "numbers", "dates", "durations"
TEXT, CATEGORIES, ORDERED = "text", "categories", "ordered categories"


class Column(NamedTuple):
    # float64, or Python values that can only be levels, with None for a gap
    values: np.ndarray | list[Any]
    kind: str
    order: tuple[Any, ...] = ()  # of ORDERED categories

    @property
    def is_empty(self) -> bool:
        return all(value is None or value != value for value in self.values)


def read_series(series: Any, label: str, categorical: bool) -> Column:
    """`series` is a narwhals series."""
    dtype = series.dtype
    if (dtype.is_numeric() or dtype == nw.Boolean) and not categorical:
        return Column(series.cast(nw.Float64).to_numpy(), NUMBERS)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        if getattr(dtype, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return read_times(series.to_numpy())
    values, missing = series.to_list(), series.is_null().to_numpy()
    for row in np.flatnonzero(missing):
        values[row] = None
    if dtype == nw.Enum:
        return Column(values, ORDERED, tuple(dtype.categories))
    # A column with no values is a category with no levels, so whatever comes later is missing too.
    if dtype == nw.Categorical or missing.all():
        return Column(values, CATEGORIES)
    return interpret(values, label, categorical)


def read_array(array: np.ndarray, label: str, categorical: bool) -> Column:
    if array.dtype.kind in "biuf" and not categorical:
        return Column(array.astype(np.float64), NUMBERS)
    if array.dtype.kind in "mM":
        return read_times(array)
    return interpret(array.tolist(), label, categorical)


def read_times(times: np.ndarray) -> Column:
    """Durations in seconds, and dates in seconds since 1970 in UTC."""
    kind, unit = (DURATIONS, "m8[us]") if times.dtype.kind == "m" else (DATES, "M8[us]")
    times = times.astype(unit)
    return Column(np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e6), kind)


def as_times(seconds: np.ndarray, kind: str) -> np.ndarray:
    """The inverse of `read_times`."""
    return (seconds * 1e6).round().astype("m8[us]" if kind == DURATIONS else "M8[us]")


def interpret(values: list[Any], label: str, categorical: bool = False) -> Column:
    """Python objects as numbers, times or text, whichever they all are."""
    types = set(map(type, values)) - {type(None)}
    if types != {str}:
        values = [None if _is_missing(value) else value for value in values]
        types = set(map(type, values)) - {type(None)}
    if all(issubclass(each, NUMBER_TYPES) for each in types):
        # Levels stay as they are, because float64 would merge long identifiers.
        return Column(values if categorical else np.array(values, dtype=np.float64), NUMBERS)
    if all(issubclass(each, str) for each in types):
        return Column(values, TEXT)
    if all(issubclass(each, datetime.date) for each in types):
        return read_times(np.array(values, dtype="M8[us]"))
    if all(issubclass(each, datetime.timedelta) for each in types):
        return read_times(np.array(values, dtype="m8[us]"))
    found = ", ".join(sorted(each.__name__ for each in types))
    raise TypeError(
        f"Column {label} of X holds {found}. Each argument must be a string throughout a column, "
        "or a number, or a time."
    )


def _is_missing(value: Any) -> bool:
    return type(value).__name__ in ("NAType", "NaTType") or (
        isinstance(value, float | np.floating) and value != value
    )
