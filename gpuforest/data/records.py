"""A table given as a dict of cells or of columns, or as a list of dicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Records:
    def __init__(self, X: Any, known: list[str] | None) -> None:
        """The keys may come in any order, but must be the `known` names if there are any."""
        if isinstance(X, Mapping) and X and all(map(_is_column, X.values())):
            by_name = {str(name): cells for name, cells in X.items()}
            if len(lengths := set(map(len, by_name.values()))) > 1:
                raise ValueError(f"X's columns differ in length: {sorted(lengths)}.")
            self.columns = known or list(by_name)
            self.cells = list(map(_as_array, self._in_order(by_name, "X")))
        else:
            rows = [X] if isinstance(X, Mapping) else X
            self.columns = known or list(map(str, rows[0]))
            ordered = [self._in_order(row, f"Row {number} of X") for number, row in enumerate(rows)]
            self.cells = list(map(_as_array, zip(*ordered, strict=True)))
        self.shape = (len(self.cells[0]) if self.cells else 1), len(self.columns)

    def _in_order(self, given: Any, label: str) -> list[Any]:
        if not isinstance(given, Mapping):
            raise TypeError(f"{label} is a {type(given).__name__}, where the first is a dict.")
        given = {str(name): value for name, value in given.items()}
        if given.keys() != set(self.columns):
            lacking = [name for name in self.columns if name not in given]
            unknown = [name for name in given if name not in self.columns]
            raise ValueError(
                f"{label} must have a key for each column, with None for a missing value. "
                f"Lacking: {lacking}. Unknown: {unknown}."
            )
        return [given[name] for name in self.columns]

    def __len__(self) -> int:
        return self.shape[0]


def is_records(X: Any) -> bool:
    return isinstance(X, Mapping) or (
        isinstance(X, list | tuple) and bool(X) and isinstance(X[0], Mapping)
    )


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def _as_array(cells: Any) -> np.ndarray:
    if isinstance(getattr(cells, "dtype", None), np.dtype):
        return np.asarray(cells)
    return np.fromiter(cells, object, len(cells))
