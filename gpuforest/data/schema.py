"""The columns of a training table: their names, kinds and levels."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.data.categories import Level
from gpuforest.data.columns import DATES, DURATIONS, NUMBERS, ORDERED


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
