"""One column of any type, as numbers or as the values of a category."""

import datetime
import decimal
import numbers
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

NUMBER_TYPES = (numbers.Real, decimal.Decimal, np.bool_)
_NUMPY_NUMBERS = {np.dtype(code).type for code in "?bhilqBHILQefd"}

# What a column holds. Messages and saved files use these words.
NUMBERS, DATES, DURATIONS = "numbers", "dates", "durations"
TEXT, CATEGORIES, ORDERED = "text", "categories", "ordered categories"


class Column(NamedTuple):
    """Numbers, with NaN for a gap. Or, if it has `distinct` values, places in those, with -1 for a
    gap: only the distinct values ever become Python objects.
    """

    values: np.ndarray
    kind: str
    distinct: list[Any] | None = None
    order: tuple[Any, ...] = ()  # of ORDERED categories

    @property
    def is_empty(self) -> bool:
        return bool((np.isnan(self.values) if self.distinct is None else self.values < 0).all())

    def coded(self) -> tuple[np.ndarray, list[Any]]:
        """Places and distinct values, even of plain numbers."""
        if self.distinct is not None:
            return self.values, self.distinct
        distinct, places = np.unique(self.values, return_inverse=True)
        gaps = distinct != distinct  # which sort last
        return np.where(gaps[places], -1, places), distinct[~gaps].tolist()


def read_frame(frame: Any, label: Callable[[int], str], categorical: set[int]) -> Iterator[Column]:
    """`frame` is a narwhals frame."""
    if not frame.implementation.is_pandas_like():
        for place, series in enumerate(frame.iter_columns()):
            yield _read_series(series, label(place), place in categorical)
        return
    # pandas' own arrays and codes are read as they are.
    for place, (_, series) in enumerate(frame.to_native().items()):
        dtype, declared = series.dtype, place in categorical
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            yield Column(series.values, NUMBERS)
        elif dtype.name == "category":
            yield _read_categorical(series.array)
        else:
            yield _read_series(nw.from_native(series, series_only=True), label(place), declared)


def pandas_rows(frame: Any) -> list[list[Any]]:
    """The cells, as Python's own types.

    `to_numpy` converts every level of each category, so a single row is taken by itself. Unless it
    comes as objects, its cells were cast to a common type, which may round long identifiers.
    """
    if len(frame) > 1 or (row := frame.iloc[0]).dtype != object:
        return frame.to_numpy(object).tolist()
    return [[cell.item() if type(cell) in _NUMPY_NUMBERS else cell for cell in row.values]]


def read_labelled(values: Any, label: str) -> Column | None:
    """A series or a list of text or categories, with any `order` that it has. None for others."""
    frame = nw.from_native(values, pass_through=True)
    if isinstance(frame, nw.DataFrame) and frame.shape[1] == 1:
        values = frame[:, 0].to_native()
    if getattr(getattr(values, "dtype", None), "name", None) == "category":
        column = _read_categorical(getattr(values, "array", values))
        return column._replace(order=tuple(column.distinct or ()))
    if isinstance(series := nw.from_native(values, series_only=True, pass_through=True), nw.Series):
        column = _read_series(series, label, categorical=False)
    elif np.ndim(values) == 1 and np.asarray(values).dtype.kind in "OUT":
        column = read_array(np.asarray(values, object), label, categorical=False)
    else:
        return None
    return None if column.distinct is None else column


def _read_categorical(array: Any) -> Column:
    distinct = array.categories.tolist()
    if array.ordered:
        return Column(array.codes, ORDERED, distinct, tuple(distinct))
    return Column(array.codes, CATEGORIES, distinct)


def _read_series(series: Any, label: str, categorical: bool) -> Column:
    dtype = series.dtype
    if (dtype.is_numeric() or dtype == nw.Boolean) and not categorical:
        exact = series if dtype == nw.Float32 else series.cast(nw.Float64)
        return Column(exact.to_numpy(), NUMBERS)
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        if getattr(dtype, "time_zone", None):
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return read_times(series.to_numpy())
    places, distinct = _factorize(series, label)
    if dtype == nw.Enum:
        return Column(places, ORDERED, distinct, tuple(dtype.categories))
    # A column with no values is a category with no levels, so whatever comes later is missing too.
    if dtype == nw.Categorical or not distinct:
        return Column(places, CATEGORIES, distinct)
    return interpret(places, distinct, label, categorical)


def _factorize(series: Any, label: str) -> tuple[np.ndarray, list[Any]]:
    dtype = series.dtype
    if dtype == nw.Object or dtype.is_nested():
        return _factorize_objects(series.to_list(), label)
    if series.implementation.is_pandas_like():
        places, distinct = series.to_native().factorize()
        return places, distinct.tolist()
    series = series.cast(nw.String) if dtype in (nw.Categorical, nw.Enum) else series
    if not (distinct := series.drop_nulls().unique(maintain_order=True).to_list()):
        return np.full(len(series), -1), []
    places = series.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int32)
    return places.fill_null(-1).to_numpy(), distinct


def _factorize_objects(values: list[Any], label: str) -> tuple[np.ndarray, list[Any]]:
    try:
        numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    except TypeError:
        raise _mixed(values, label) from None
    return np.fromiter(map(numbers.__getitem__, values), np.int64, len(values)), list(numbers)


def read_array(array: np.ndarray, label: str, categorical: bool) -> Column:
    if array.dtype.kind in "biuf":
        return Column(array, NUMBERS)
    if array.dtype.kind in "mM":
        return read_times(array)
    return interpret(*_factorize_objects(array.tolist(), label), label, categorical)


def read_times(times: np.ndarray) -> Column:
    """Durations in seconds, and dates in seconds since 1970 in UTC."""
    kind, unit = (DURATIONS, "m8[us]") if times.dtype.kind == "m" else (DATES, "M8[us]")
    times = times.astype(unit)
    return Column(np.where(np.isnat(times), np.nan, times.astype(np.int64) / 1e6), kind)


def as_times(seconds: np.ndarray, kind: str) -> np.ndarray:
    """The inverse of `read_times`."""
    return (seconds * 1e6).round().astype("m8[us]" if kind == DURATIONS else "M8[us]")


def interpret(places: np.ndarray, distinct: list[Any], label: str, categorical: bool) -> Column:
    """Python objects as numbers, times or text, whichever they all are."""
    if set(map(type, distinct)) != {str}:
        known = np.array([*(not _is_missing(value) for value in distinct), False])
        places = np.where(known, np.cumsum(known) - 1, -1)[places]
        distinct = list(compress(distinct, known))

    def all_are(kind: Any) -> bool:
        return all(issubclass(each, kind) for each in set(map(type, distinct)))

    def cells(dtype: Any) -> np.ndarray:
        return np.array([*distinct, None], dtype)[places]

    if all_are(NUMBER_TYPES) and not (distinct and all_are(np.timedelta64)):
        # Levels stay as they are, because float64 would merge long identifiers.
        return Column(places, NUMBERS, distinct) if categorical else Column(cells(float), NUMBERS)
    if all_are(str):
        return Column(places, TEXT, distinct)
    distinct = list(map(_as_time, distinct))
    if all_are((datetime.date, np.datetime64)):
        return read_times(cells("M8[us]"))
    if all_are((datetime.timedelta, np.timedelta64)):
        return read_times(cells("m8[us]"))
    raise _mixed(distinct, label)


def _as_time(value: Any) -> Any:
    """A period as its start, a time of day as the time since midnight, and any moment in UTC."""
    if type(value).__name__ == "Period":
        return value.start_time
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value


def _mixed(values: list[Any], label: str) -> TypeError:
    found = ", ".join(sorted({type(each).__name__ for each in values if not _is_missing(each)}))
    return TypeError(
        f"Column {label} of X holds {found}. Each argument must be a string throughout a column, "
        "or a number, or a time."
    )


def _is_missing(value: Any) -> bool:
    return type(value).__name__ in ("NoneType", "NAType", "NaTType") or (
        isinstance(value, float | np.floating | np.datetime64 | np.timedelta64) and value != value
    )
