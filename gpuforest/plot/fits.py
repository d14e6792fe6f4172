"""Pictures of a forest's fit, its slopes, its neighbours and its tuning."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from gpuforest.data.columns import DATES, DURATIONS
from gpuforest.data.containers import on_host
from gpuforest.data.treatments import contrast_names
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.classifier import RandomForestClassifier
from gpuforest.estimators.effects import BaseEffectForest
from gpuforest.estimators.local_forest import BaseLocalForest
from gpuforest.estimators.local_linear import LocalLinearForestRegressor
from gpuforest.estimators.quantiles import QuantilesMixin
from gpuforest.estimators.standard_errors import StandardErrorsMixin
from gpuforest.inference.summary import normal_reach
from gpuforest.plot.drawing import (
    Table,
    add_band,
    add_legend,
    axes_or_new,
    label_ends,
    one_row,
    shown_rows,
)

_GRID_POINTS = 100
_SLOPE_BINS = 20
_CLOUD: dict[str, Any] = {"s": 6, "color": "0.55", "alpha": 0.35, "linewidths": 0, "zorder": 0}
_SETTINGS = ("forest", "split_rule", "min_samples_leaf", "additive")  # format 1 lacks the last


def fit_along(
    model: StandardErrorsMixin | RandomForestClassifier,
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
    A classifier gets each class's probability, without a band.

    Parameters
    ----------
    model : fitted forest with one output
    X : table of shape (n, p)
        Gives the feature's range.
    feature : name or position
    y : array of shape (n,), optional
        Drawn behind the fit. These rows differ in the other features too. Outcomes are not
        effects, so a forest of effects leaves them out.
    at : table of one row, optional
        Where the other features stay. By default at their medians or commonest levels in X.
    level : float
        The band's coverage.
    """
    table = Table(model, X)
    of_effects = isinstance(model, BaseEffectForest)
    if getattr(model, "n_outputs_", 1) > 1:
        raise ValueError("fit_along needs a model with one output.")
    column = table.position(feature)
    grid = np.unique(table.known(column))
    if len(grid) > _GRID_POINTS and not table.is_categorical(column):
        grid = np.linspace(grid[0], grid[-1], _GRID_POINTS)
    rows = np.tile(table.typical_row() if at is None else one_row(model, at), (len(grid), 1))
    rows[:, column] = grid
    queries = table.like(rows)

    ax, style = axes_or_new(ax), "o" if table.is_categorical(column) or len(grid) < 3 else "-"
    table.describe(ax.xaxis, column)
    if isinstance(model, RandomForestClassifier):
        ax.plot(grid, model.predict_proba(queries), style, label=list(map(str, model.classes_)))
        ax.set_ylabel("probability")
        add_legend(ax)
        return ax

    fits = np.asarray(model.predict(queries)).reshape(len(grid), -1)
    if isinstance(model, QuantilesMixin) and not model._model.honest:
        kind, bounds = "prediction", model.prediction_interval(queries, level)
    else:
        kind, bounds = "confidence", model.confidence_interval(queries, level)
    band = f"{100 * level:g}% {kind} interval"

    if y is not None and not of_effects:
        shown = shown_rows(len(table.values))
        ax.scatter(table.spread(column)[shown], np.asarray(on_host(y))[shown], **_CLOUD)
    names = contrast_names(getattr(model, "arms_", None))
    bounds = bounds.reshape(*fits.shape, 2)
    for arm, name in enumerate(names or ["fit"]):
        (line,) = ax.plot(grid, fits[:, arm], style, label=name)
        add_band(line, *bounds[:, arm].T, label="" if arm else band)
    ax.set_ylabel("effect of the treatment" if of_effects else "prediction")
    add_legend(ax)
    return ax


def slopes_along(
    model: LocalLinearForestRegressor,
    X: Any,
    feature: str | int,
    along: str | int | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The local slope in `feature` at rows of X, and its mean within bins of `along`.

    `along` is `feature` itself by default. The legend tells what share of the slopes is NaN. An
    honest forest gets a band: the mean of the local slopes' intervals, at this `level`.
    """
    if not isinstance(model, LocalLinearForestRegressor):
        raise TypeError(f"A {type(model).__name__} has no slopes.")
    table = Table(model, X)
    column, against = table.position(feature), table.position(feature if along is None else along)
    linear = [table.position(name) for name in model.linear_features_]
    if column not in linear:
        raise ValueError(f"{feature!r} is not among linear_features_: {model.linear_features_}.")
    shown = shown_rows(len(table.values))
    honest, places = model._model.honest, table.values[shown, against]
    found = model.predict_slopes(table.like(table.values[shown]), return_std=honest)
    slopes, *errors = np.reshape(found, (1 + honest, len(shown), -1))[..., linear.index(column)]

    ax, known = axes_or_new(ax), ~np.isnan(slopes + places)
    gaps = f" ({np.isnan(slopes).mean():.1%} unknown)" if np.isnan(slopes).any() else ""
    ax.scatter(table.spread(against)[shown], slopes, label=f"local slopes{gaps}", **_CLOUD)
    slopes, places = slopes[known], places[known]
    edges = np.unique(places)
    if len(edges) > _SLOPE_BINS and not table.is_categorical(against):
        edges = np.quantile(places, np.arange(_SLOPE_BINS) / _SLOPE_BINS)
    _, bins, counts = np.unique(np.digitize(places, edges), return_inverse=True, return_counts=True)
    centres, means = np.bincount(bins, places) / counts, np.bincount(bins, slopes) / counts
    categorical = table.is_categorical(against)
    (line,) = ax.plot(centres, means, "o" if categorical else ".-", label="mean")
    if honest:
        reach = normal_reach(level) * np.bincount(bins, errors[0][known]) / counts
        label = f"their mean {100 * level:g}% interval"
        add_band(line, means - reach, means + reach, label=label)
    ax.axhline(0, color="0.3", linewidth=0.6)
    table.describe(ax.xaxis, against)
    name, levels = table.name(column), table.schema.levels[column] or []
    dummy = len(levels) == 2
    slope = f"slope in {name}" + ", per second" * (table.kind(column) in (DATES, DURATIONS))
    ax.set_ylabel(f"{name}: {levels[1]} against {levels[0]}" if dummy else slope)
    add_legend(ax)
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
    table, point = Table(model, X), one_row(model, query)
    columns = across, up = [table.position(feature) for feature in features]
    weights = on_host(model.forest_weights(table.like(point[None])).toarray()[0])
    if len(weights) != len(table.values):
        raise ValueError(f"X must be the {len(weights)} training rows, got {len(table.values)}.")
    rows = np.flatnonzero(weights)
    spots, spot = np.unique(table.values[rows][:, columns], axis=0, return_inverse=True)
    masses = np.bincount(spot.ravel(), weights[rows])

    ax, shown = axes_or_new(ax), shown_rows(len(weights))
    ax.scatter(table.spread(across)[shown], table.spread(up)[shown], **_CLOUD)
    areas, label = 300 * masses / masses.max(), f"{len(rows):,} rows with weight"
    ax.scatter(spots[:, 0], spots[:, 1], areas, alpha=0.55, linewidths=0, label=label)
    ax.plot(*point[columns], "+", color="C3", markersize=12, markeredgewidth=2, label="query")
    table.describe(ax.xaxis, across)
    table.describe(ax.yaxis, up)
    add_legend(ax)
    return ax


def tuning_curve(model: BaseLocalForest, *, ax: Axes | None = None) -> Axes:
    """Out-of-bag error against `ridge`, for each split rule and leaf size that `fit` tried.

    The pilots' curves chose the rule, the additive model's share and the size, which stands at
    each curve's end. The final forest's chose the ridge.
    """
    if not isinstance(model, BaseLocalForest):
        raise TypeError(f"A {type(model).__name__} does not tune itself.")
    check_is_fitted(model)
    results = model.tuning_results_
    if len(results["error"]) == 0:
        raise ValueError('Nothing was tuned: no parameter was "auto".')
    settings = np.rec.fromarrays([results[k] for k in _SETTINGS if k in results])

    ax, colours, ends = axes_or_new(ax), {"final forest": "k"}, []
    for setting in np.unique(settings):
        (forest, rule, size, *share), tried = setting, np.flatnonzero(settings == setting)
        tried, final = tried[np.argsort(results["ridge"][tried])], forest == "final"
        name = "final forest" if final else rule + "".join(f", additive {s:g}" for s in share if s)
        colour = colours.setdefault(name, f"C{len(colours) - 1}")
        ridges, errors = results["ridge"][tried], results["error"][tried]
        label = "" if name in ax.get_legend_handles_labels()[1] else name
        ax.plot(
            ridges, errors, ".-", color=colour, linewidth=1 + final, zorder=2 + final, label=label
        )
        ends.append((ridges[-1], errors[-1], str(size), colour))
    ax.axvline(model.ridge_, color="k", linestyle=":", linewidth=1, label="chosen")
    ax.set_xscale("log" if (results["ridge"] > 0).all() else "linear")
    ax.set(xlabel="ridge", ylabel="mean squared error, out of bag")
    ax.margins(x=0.1)
    label_ends(ax, ends)
    add_legend(ax)
    return ax
