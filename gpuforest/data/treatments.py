"""A treatment or an instrument: a dose, or arms with labels."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.data.categories import Level, count_values, find_levels, level_numbers
from gpuforest.data.columns import ORDERED, TEXT, read_labelled
from gpuforest.data.containers import on_host
from gpuforest.data.vectors import read_numbers

MAX_ARMS = 16
_CONTROLS = ("control", "placebo", "untreated")  # plain text has no order to say which comes first
_ROUNDING = 1e-6  # by which a propensity in float32 may pass its limits


class Treatment(NamedTuple):
    """On the host. Rows of weight 0 copy one that counts."""

    values: np.ndarray  # (n,) float64: the dose, or the arm's place in `arms`
    arms: list[Level] | None  # the control first

    @classmethod
    def read(
        cls, backend: Backend, given: Any, rows: int, kept: np.ndarray | None, name: str
    ) -> "Treatment":
        column, arms = read_labelled(given := on_host(given), name), None
        if column is not None:
            counts = count_values(column, kept)
            arms = find_levels(column._replace(kind=TEXT), counts, name)
            if column.order:
                arms = [
                    arm
                    for arm in find_levels(column._replace(kind=ORDERED), counts, name)
                    if arm in arms
                ]
            else:
                arms.sort(key=lambda arm: str(arm).strip().casefold() not in _CONTROLS)
            if len(arms) > MAX_ARMS:
                raise ValueError(
                    f"{name} has {len(arms):,} labels, and the limit is {MAX_ARMS} arms. If it is "
                    "a dose, convert it to numbers."
                )
            numbers = {arm: place for place, arm in enumerate(arms)}
            if (column.values < 0).any():
                raise ValueError(f"{name} contains missing labels.")
            # A label that only rows of weight 0 have is no arm.
            given = np.nan_to_num(level_numbers(column, numbers, name, strict=False))
        values = backend.to_host(read_numbers(backend, given, rows, name))
        if kept is not None:
            values = np.where(np.isin(np.arange(rows), kept), values, values[kept[0]])
        if values.min() == values.max():
            count = rows if kept is None else len(kept)
            raise ValueError(f"The {name} never varies among the n_samples={count} rows.")
        return cls(values, arms)

    @property
    def doses(self) -> np.ndarray | None:
        """The values that it takes, if it has arms. A dose of two values has."""
        ends = np.array([self.values.min(), self.values.max()])
        if self.arms:
            return np.arange(float(len(self.arms)))
        return ends if np.isin(self.values, ends).all() else None

    @property
    def places(self) -> np.ndarray:
        """Each row's arm, from 0. Only if it has `doses`."""
        return (self.values if self.arms else self.values > self.values.min()).astype(np.intp)

    @property
    def step(self) -> float:
        """From the control's value to a treated row's, in `columns`. Only if it has `doses`."""
        return 1.0 if self.arms else float(np.ptp(self.values))

    @property
    def columns(self) -> np.ndarray:
        """(n, k): the dose, or an indicator of each arm but the control."""
        if not self.arms:
            return self.values[:, None]
        return 1.0 * (self.values[:, None] == np.arange(1, len(self.arms)))

    def chances(self, expected: np.ndarray) -> np.ndarray:
        """(n, 1 + k): of each arm, from the expected `columns`. Only if it has `doses`."""
        others = (expected - self.values.min()) / self.step
        return np.c_[1 - others.sum(axis=1), others]

    def read_expected(
        self, backend: Backend, given: Any, kept: np.ndarray | None, name: str
    ) -> np.ndarray:
        """The expected `columns`, as given. Arms may come with the control's chance too."""
        (rows, count), given = self.columns.shape, on_host(given)
        if np.ndim(given) == 0 or (self.arms and np.shape(given) == (1 + count,) != (rows,)):
            given = np.tile(given, (rows, 1))
        expected = backend.to_host(read_numbers(backend, given, rows, name, several=True))
        expected, counted = expected.reshape(rows, -1), slice(None) if kept is None else kept
        if self.doses is not None and expected.shape[1] == 1 + count:
            if (abs(expected[counted].sum(axis=1) - 1) > _ROUNDING * (1 + count)).any():
                raise ValueError(f"{name} must sum to 1 over the arms.")
            expected = expected[:, 1:] if self.arms else expected @ self.doses[:, None]
        elif count > 1 or expected.shape[1] > 1:
            wanted = f"a chance for each of the arms {self.arms}" if count > 1 else "one column"
            raise ValueError(f"{name} must have {wanted}, got {expected.shape[1]}.")
        if self.doses is not None and (self.chances(expected[counted]) < -_ROUNDING).any():
            low, high = (0, 1) if self.arms else self.doses
            raise ValueError(f"{name} must lie between {low:g} and {high:g}.")
        return expected


def contrast_names(arms: list[Level] | None) -> list[str]:
    """One for each arm after the control, and none for a dose."""
    return [f"{arm} vs {arms[0]}" for arm in arms[1:]] if arms else []
