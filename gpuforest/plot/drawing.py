"""What the pictures share: a table as a model reads it, and the axes."""

from typing import Any

import matplotlib.pyplot as plt
import narwhals.stable.v2 as nw
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, num2date
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.text import Text
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends import get_backend
from gpuforest.data.columns import DATES, DURATIONS, NUMBERS, as_times
from gpuforest.data.containers import on_host, open_table
from gpuforest.data.records import Records
from gpuforest.data.sparse import dense
from gpuforest.data.table import read_queries
from gpuforest.estimators.base import BaseForest

# More points than this hide one another, so a picture draws a random sample.
_MOST_POINTS = 3000
_SHORT_LABELS = 40  # characters, in the two longest, that fit side by side above small axes
_SLANTED = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
_END_POINTS = 7  # the font size of a label at the end of a curve
_DAY = 86_400  # seconds, in which the model has dates


class Table:
    """X as the model reads it: `values` are floats, in which a category is its level's number."""

    def __init__(self, model: BaseForest, X: Any) -> None:
        check_is_fitted(model)
        backend, self.schema = get_backend("cpu"), model._model.bin_mapper.schema
        self.table = open_table(on_host(X), backend, self.schema)
        model._check_columns(X, self.table)
        self.values = dense(read_queries(self.table, self.schema, backend)).astype(np.float64)

    def position(self, feature: str | int) -> int:
        return self.schema.positions([feature], "feature")[0]

    def name(self, column: int) -> str:
        return self.schema.names[column] if self.schema.names else f"x{column}"

    def kind(self, column: int) -> str:
        return self.schema.kinds[column] if self.schema.kinds else NUMBERS

    def is_categorical(self, column: int) -> bool:
        return self.schema.levels[column] is not None

    def known(self, column: int) -> np.ndarray:
        return self.values[~np.isnan(self.values[:, column]), column]

    def spread(self, column: int) -> np.ndarray:
        """Where to draw the rows: a level's are moved a little apart."""
        jitter = np.random.default_rng(column).uniform(-0.2, 0.2, len(self.values))
        return self.values[:, column] + jitter * self.is_categorical(column)

    def typical_row(self) -> np.ndarray:
        row = np.full(self.values.shape[1], np.nan)
        for column in range(len(row)):
            if len(known := self.known(column)) and self.is_categorical(column):
                row[column] = np.bincount(known.astype(int)).argmax()
            elif len(known):
                row[column] = np.quantile(known, 0.5, method="lower")
        return row

    def like(self, values: np.ndarray) -> Any:
        """Such numbers as a table of X's kind."""
        columns = list(values.T)
        for place, levels in enumerate(self.schema.levels):
            if levels is not None:
                columns[place] = [None if v != v else levels[int(v)] for v in columns[place]]
            if (kind := self.kind(place)) in (DATES, DURATIONS):
                columns[place] = as_times(np.array(columns[place], float), kind)
        if isinstance(self.table, Records):
            return dict(zip(self.table.columns, columns, strict=True))
        if isinstance(self.table, nw.DataFrame):
            named = dict(zip(self.table.columns, columns, strict=True))
            return nw.from_dict(named, backend=self.table.implementation).to_native()
        return (
            values if self.schema.is_numeric else np.array([np.array(c, object) for c in columns]).T
        )

    def describe(self, axis: Any, column: int) -> None:
        axis.set_label_text(self.name(column))
        if levels := self.schema.levels[column]:
            axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, len(levels) - 0.5)})
            names = list(map(str, levels))
            crowded = axis.axis_name == "x" and len(names) * max(map(len, names)) > _SHORT_LABELS
            axis.set_ticks(range(len(levels)), names, **(_SLANTED if crowded else {}))
        elif self.kind(column) == DATES and len(known := self.known(column)):
            ends, locator = num2date([known.min() / _DAY, known.max() / _DAY]), AutoDateLocator()
            days = locator.tick_values(*ends)
            days = days[(days * _DAY >= known.min()) & (days * _DAY <= known.max())]
            dates = ConciseDateFormatter(locator)
            axis.set_ticks(days * _DAY, dates.format_ticks(days))
            if shared := dates.get_offset():
                axis.set_label_text(f"{self.name(column)} ({shared})")


def one_row(model: BaseForest, table: Any) -> np.ndarray:
    if len(values := Table(model, table).values) != 1:
        raise ValueError(f"Expected a table of one row, got {len(values)}.")
    return values[0]


def shown_rows(rows: int) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, min(rows, _MOST_POINTS), replace=False)


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def add_band(line: Line2D, low: np.ndarray, high: np.ndarray, *, label: str = "") -> None:
    """Around a curve, or as bars through separate points."""
    ax, x = line.axes, np.asarray(line.get_xdata())
    assert isinstance(ax, Axes)
    if line.get_linestyle() == "None":
        ax.vlines(x, low, high, alpha=0.3, linewidth=8, color=line.get_color(), label=label)
    else:
        ax.fill_between(x, low, high, alpha=0.2, linewidth=0, color=line.get_color(), label=label)


def label_ends(ax: Axes, ends: list[tuple[float, float, str, str]]) -> None:
    """Write each (x, y, text, colour) beside its point, or further right where that is taken."""
    line = abs(np.diff(ax.get_ylim())[0]) * _END_POINTS * ax.figure.dpi / 72 / ax.bbox.height
    written: list[tuple[float, float, Text]] = []
    for x, y, text, colour in sorted(ends):
        near = [label for at, height, label in written if at == x and y - height < line]
        last = max(near, key=lambda label: label.get_window_extent().x1, default=None)
        left = (x, "data") if last is None else (1, last)
        label = ax.annotate(
            text,
            (left[0], y),
            (4, 0),
            xycoords=(left[1], "data"),
            textcoords="offset points",
            color=colour,
            fontsize=_END_POINTS,
            va="center",
            zorder=4,  # above a curve that goes on
            path_effects=[withStroke(linewidth=3, foreground=ax.get_facecolor())],
        )
        written.append((x, y, label))


def add_legend(ax: Axes) -> None:
    longest = sorted(map(len, ax.get_legend_handles_labels()[1]))[-2:]
    columns = 2 if sum(longest) <= _SHORT_LABELS else 1
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=columns)
