"""A category's levels: finding them in `fit`, and matching later values to them."""

import re
from typing import Any

import numpy as np

from gpuforest.backends.layout import MAX_BIN
from gpuforest.data.columns import DATES, DURATIONS, NUMBER_TYPES, ORDERED, Column
from gpuforest.warning import warn

type Level = str | float

_LETTER = re.compile(r"[^\W\d_]")
# Beside letters, digits pass for a number or a date only if they come in groups ("3 Jan 2020") or
# before a unit ("12 kg"). So "N14228" is a name.
_GROUPS_OR_UNIT = re.compile(r"\d[\W_]+\w*\W*\d|^\W*\d[\d.,]*\s*[^\W\d]+\W*$")
_ISO_DATE = re.compile(r"\d{4}-[01]\d-[0-3]\d(?!\d)")
# With fewer distinct values than this, none need repeat even in a true category.
_FEWEST_VALUES = 10
_JUDGED_VALUES = 1000
# Where this share of the rows, and so many, are alone in their level, a new row's level will be
# new.
_LONE_SHARE, _LONE_ROWS = 0.95, 50


def _level(value: Any) -> Level:
    """A form that does not depend on the container, and that a saved model can hold."""
    if isinstance(value, int | np.integer):
        return int(value)
    return float(value) if isinstance(value, NUMBER_TYPES) else str(value)


def count_values(column: Column, kept: np.ndarray | None) -> dict[Any, int]:
    """How many of the `kept` rows have each value that any has."""
    places, distinct = column.coded()
    counts = np.bincount((places if kept is None else places[kept]).astype(np.intp) + 1)[1:]
    return {distinct[place]: int(counts[place]) for place in np.flatnonzero(counts)}


def _looks_numeric(text: str) -> bool:
    letters = len(_LETTER.findall(text))
    if letters:
        return 2 * letters <= len(text) and bool(_GROUPS_OR_UNIT.search(text))
    return any(map(str.isdigit, text))


def refuse_numbers_as_text(counts: dict[Any, int], label: str) -> None:
    """Raise if most of the column's values are digits and separators, and those seldom repeat."""
    values = list(counts)[:: 1 + len(counts) // _JUDGED_VALUES]
    numeric = list(filter(_looks_numeric, values))
    mostly_digits = len(numeric) >= max(_FEWEST_VALUES, len(values) / 2)
    if not mostly_digits:
        return
    if 2 * len(numeric) <= sum(counts[value] for value in numeric):
        if all(map(_ISO_DATE.match, numeric)):
            warn(
                f"Column {label} of X holds dates as text, such as {numeric[0]!r}. They repeat, so "
                "they are a category, and a new date will count as missing. For a trend in time, "
                "convert it. To keep the category, declare it.",
            )
        return
    others = next((f", beside {value!r}" for value in counts if not _looks_numeric(value)), "")
    raise ValueError(
        f"Column {label} of X is text that looks like numbers or dates, such as {numeric[0]!r}"
        f"{others}, and its values seldom repeat. As a category it would lose their order. Convert "
        "it (for pandas, with pd.to_numeric or pd.to_datetime), drop it, or declare it a category, "
        "by its dtype or in categorical_features."
    )


def find_levels(column: Column, counts: dict[Any, int], label: str) -> list[Level]:
    """Those that were counted, sorted; or all of an ordered category's, in its order."""
    if column.kind == ORDERED:
        levels = list(map(_level, column.order))
    else:
        distinct = set(map(_level, counts))
        levels = sorted(distinct, key=lambda level: (isinstance(level, str), level))
    if len(levels) > MAX_BIN:
        raise ValueError(f"Column {label} has {len(levels):,} levels; the limit is {MAX_BIN:,}.")
    return levels


def without_identifiers(column: Column, counts: dict[Any, int], levels: list[Level]) -> list[Level]:
    """In a column that all but names each row, only the levels that repeat. The others would be
    noise for trees to split on.
    """
    lone = {_level(value) for value, count in counts.items() if count == 1}
    if column.kind == ORDERED or len(lone) < max(_LONE_ROWS, _LONE_SHARE * sum(counts.values())):
        return levels
    return [level for level in levels if level not in lone]


def level_numbers(column: Column, levels: dict[Level, int], label: str, strict: bool) -> np.ndarray:
    """Each row's number in `levels`. A new level is missing, unless `strict` finds it misspelt."""
    places, distinct = column.coded()
    found = [levels.get(_level(value), np.nan) for value in distinct]
    numbers = np.array([*found, np.nan], np.float32)
    if np.isnan(numbers[:-1]).any():
        seen = list(map(_level, count_values(column, None)))
        texts = [{isinstance(level, str) for level in side} for side in (levels, seen)]
        if all(texts) and not texts[0] & texts[1]:
            now = column.kind if column.kind in (DATES, DURATIONS) else repr(seen[0])
            raise ValueError(
                f"Column {label} had levels such as {next(iter(levels))!r} in fit, and now has "
                f"{now}."
            )
        if strict and (new := [level for level in seen if level not in levels]):
            _refuse_misspelt(new, list(levels), label)
    return numbers[places]


def _refuse_misspelt(new: list[Level], levels: list[Level], label: str) -> None:
    def plain(level: Level) -> str:
        return "".join(str(level).casefold().split())

    known = {plain(level): level for level in levels}
    if len(known) < len(levels):  # free text, in which fit itself told such spellings apart
        return
    if misspelt := sorted((level for level in new if plain(level) in known), key=str):
        raise ValueError(
            f"Column {label} has the level {misspelt[0]!r}, which differs only in case or spacing "
            f"from {known[plain(misspelt[0])]!r} in fit. Spell it as there or, if it is a new "
            "level, make it missing."
        )
