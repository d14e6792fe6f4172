"""Pictures of a fitted forest. Each function draws on `ax`, or on new axes, and returns them.

A feature is a column's name or position.
"""

from typing import Any

import matplotlib.pyplot as plt
import narwhals.stable.v2 as nw
import numpy as np
from matplotlib.axes import Axes
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends import get_backend
from gpuforest.data.columns import DATES, DURATIONS, as_times
from gpuforest.data.table import on_host, open_table, read_queries
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.local_forest import BaseLocalForest
from gpuforest.estimators.local_linear import LocalLinearForestRegressor
from gpuforest.estimators.quantiles import QuantilesMixin
from gpuforest.estimators.standard_errors import StandardErrorsMixin

__all__ = ["fit_along", "neighbours", "slopes_along", "tuning_curve"]

_GRID_POINTS = 100
_SLOPE_BINS = 20
# More points than this hide one another, so a picture draws a random sample.
_MOST_POINTS = 3000
_CLOUD: dict[str, Any] = {"s": 6, "color": "0.55", "alpha": 0.35, "linewidths": 0, "zorder": 0}
_SETTINGS = ("forest", "split_rule", "min_samples_leaf", "additive")  # format 1 lacks the last
_LEGEND: dict[str, Any] = {
    "frameon": False,
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 1),
    "ncols": 2,
}


def fit_along(
    model: StandardErrorsMixin,
    X: Any,
    feature: str | int,
    y: Any = None,
    *,
    at: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The prediction or effect as one feature varies and the others stay fixed, with a band.

    An honest forest's band is its confidence interval; any other's is its prediction interval.

    Parameters
    ----------
    model : fitted regressor with one output, or causal forest
    X : table of shape (n, p)
        Gives the feature's range.
    feature : name or position
    y : array of shape (n,), optional
        Drawn behind the fit. These rows differ in the other features too.
    at : table of one row, optional
        Where the other features stay. By default at their medians or commonest levels in X.
    level : float
        The band's coverage.
    """
    table = _Table(model, X)
    if is_classifier(model) or model._model.output_shape:
        raise ValueError("fit_along needs a regressor with one output, or a causal forest.")
    column = table.position(feature)
    grid = np.unique(table.known(column))
    if len(grid) > _GRID_POINTS and not table.is_categorical(column):
        grid = np.linspace(grid[0], grid[-1], _GRID_POINTS)
    rows = np.tile(table.typical_row() if at is None else _one_row(model, at), (len(grid), 1))
    rows[:, column] = grid
    queries = table.like(rows)

    fit = np.asarray(model.predict(queries))
    if isinstance(model, QuantilesMixin) and not model._model.honest:
        kind, (low, high) = "prediction", model.prediction_interval(queries, level).T
    else:
        kind, (low, high) = "confidence", model.confidence_interval(queries, level).T
    band = f"{100 * level:g}% {kind} interval"

    ax = _axes(ax)
    if y is not None:
        shown = _sample(len(table.values))
        ax.scatter(table.spread(column)[shown], np.asarray(on_host(y))[shown], **_CLOUD)
    (line,) = ax.plot(grid, fit, "o" if table.is_categorical(column) else "-", label="fit")
    if table.is_categorical(column):
        ax.vlines(grid, low, high, line.get_color(), alpha=0.3, linewidth=8, label=band)
    else:
        ax.fill_between(grid, low, high, color=line.get_color(), alpha=0.2, linewidth=0, label=band)
    table.describe(ax.xaxis, column)
    ax.set_ylabel("prediction" if isinstance(model, QuantilesMixin) else "effect of the treatment")
    ax.legend(**_LEGEND)
    return ax


def slopes_along(
    model: LocalLinearForestRegressor,
    X: Any,
    feature: str | int,
    along: str | int | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The local slope in `feature` at rows of X, and its mean within bins of `along`.

    `along` is `feature` itself by default. The legend tells what share of the slopes is NaN.
    """
    if not isinstance(model, LocalLinearForestRegressor):
        raise TypeError(f"A {type(model).__name__} has no slopes.")
    table = _Table(model, X)
    column, against = table.position(feature), table.position(feature if along is None else along)
    linear = [table.position(name) for name in model.linear_features_]
    if column not in linear:
        raise ValueError(f"{feature!r} is not among linear_features_: {model.linear_features_}.")
    shown = _sample(len(table.values))
    slopes = np.asarray(model.predict_slopes(table.like(table.values[shown])))
    slopes, places = slopes[:, linear.index(column)], table.values[shown, against]

    ax, known = _axes(ax), ~np.isnan(slopes + places)
    gaps = f" ({np.isnan(slopes).mean():.1%} unknown)" if np.isnan(slopes).any() else ""
    ax.scatter(table.spread(against)[shown], slopes, label=f"local slopes{gaps}", **_CLOUD)
    slopes, places = slopes[known], places[known]
    edges = np.unique(places)
    if len(edges) > _SLOPE_BINS and not table.is_categorical(against):
        edges = np.quantile(places, np.arange(_SLOPE_BINS) / _SLOPE_BINS)
    _, bins, counts = np.unique(np.digitize(places, edges), return_inverse=True, return_counts=True)
    means = np.bincount(bins, places) / counts, np.bincount(bins, slopes) / counts
    ax.plot(*means, "o" if table.is_categorical(against) else ".-", label="mean")
    ax.axhline(0, color="0.3", linewidth=0.6)
    table.describe(ax.xaxis, against)
    ax.set_ylabel(f"slope in {table.name(column)}")
    ax.legend(**_LEGEND)
    return ax


def neighbours(
    model: BaseForest,
    X: Any,
    query: Any,
    features: tuple[str | int, str | int] = (0, 1),
    *,
    ax: Axes | None = None,
) -> Axes:
    """The training rows X in the plane of two features, with areas by their weight for a query.

    `query` is a table of one row. Rows at the same point share a disc.
    """
    table, point = _Table(model, X), _one_row(model, query)
    columns = across, up = [table.position(feature) for feature in features]
    weights = on_host(model.forest_weights(table.like(point[None])).toarray()[0])
    if len(weights) != len(table.values):
        raise ValueError(f"X must be the {len(weights)} training rows, got {len(table.values)}.")
    rows = np.flatnonzero(weights)
    spots, spot = np.unique(table.values[rows][:, columns], axis=0, return_inverse=True)
    masses = np.bincount(spot.ravel(), weights[rows])

    ax, shown = _axes(ax), _sample(len(weights))
    ax.scatter(table.spread(across)[shown], table.spread(up)[shown], **_CLOUD)
    areas, label = 300 * masses / masses.max(), f"{len(rows):,} rows with weight"
    ax.scatter(spots[:, 0], spots[:, 1], areas, alpha=0.55, linewidths=0, label=label)
    ax.plot(*point[columns], "+", color="C3", markersize=12, markeredgewidth=2, label="query")
    table.describe(ax.xaxis, across)
    table.describe(ax.yaxis, up)
    ax.legend(**_LEGEND)
    return ax


def tuning_curve(model: BaseLocalForest, *, ax: Axes | None = None) -> Axes:
    """Out-of-bag error against `ridge`, for each split rule and leaf size that `fit` tried.

    The pilots' curves chose the rule and the size, and the final forest's chose the ridge.
    """
    if not isinstance(model, BaseLocalForest):
        raise TypeError(f"A {type(model).__name__} does not tune itself.")
    check_is_fitted(model)
    results = model.tuning_results_
    if len(results["error"]) == 0:
        raise ValueError('Nothing was tuned: no parameter was "auto".')
    settings = np.rec.fromarrays([results[k] for k in _SETTINGS if k in results])
    rules, sizes = list(np.unique(results["split_rule"])), np.unique(results["min_samples_leaf"])

    ax = _axes(ax)
    for setting in np.unique(settings):
        (forest, rule, size, *share), tried = setting, np.flatnonzero(settings == setting)
        tried = tried[np.argsort(results["ridge"][tried])]
        shade = plt.get_cmap(("Oranges", "Blues")[rules.index(rule) % 2])
        ax.plot(
            results["ridge"][tried],
            results["error"][tried],
            ".-",
            color="k" if forest == "final" else shade(0.35 + 0.6 * np.mean(sizes <= size)),
            linewidth=2 if forest == "final" else 1,
            zorder=3 if forest == "final" else 2,
            label=f"{forest}: {rule}, leaves of {size}"
            + "".join(f", additive {s:g}" for s in share if s),
        )
    ax.axvline(model.ridge_, color="k", linestyle=":", linewidth=1, label="chosen")
    ax.set_xscale("log" if (results["ridge"] > 0).all() else "linear")
    ax.set(xlabel="ridge", ylabel="mean squared error, out of bag")
    ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


class _Table:
    """X as the model reads it: `values` are floats, in which a category is its level's number."""

    def __init__(self, model: BaseForest, X: Any) -> None:
        check_is_fitted(model)
        backend, self.schema = get_backend("cpu"), model._model.bin_mapper.schema
        self.table = open_table(on_host(X), backend)
        model._check_columns(X, self.table)
        self.values = read_queries(self.table, self.schema, backend).astype(np.float64)

    def position(self, feature: str | int) -> int:
        return self.schema.positions([feature], "feature")[0]

    def name(self, column: int) -> str:
        return self.schema.names[column] if self.schema.names else f"x{column}"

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
            if (kind := self.schema.kinds and self.schema.kinds[place]) in (DATES, DURATIONS):
                columns[place] = as_times(np.array(columns[place], float), str(kind))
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
            axis.set_ticks(range(len(levels)), list(map(str, levels)))


def _one_row(model: BaseForest, table: Any) -> np.ndarray:
    if len(values := _Table(model, table).values) != 1:
        raise ValueError(f"Expected a table of one row, got {len(values)}.")
    return values[0]


def _sample(rows: int) -> np.ndarray:
    return np.random.default_rng(0).choice(rows, min(rows, _MOST_POINTS), replace=False)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax
