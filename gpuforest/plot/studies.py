"""Pictures of a causal study: its overlap, its effects, and a ranking of them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.utils.validation import check_is_fitted

from gpuforest.data.treatments import Treatment, contrast_names
from gpuforest.estimators.effects import BaseEffectForest
from gpuforest.inference.summary import Summary
from gpuforest.plot.drawing import add_band, add_legend, axes_or_new, shown_rows

_BINS = 40


def overlap(model: BaseEffectForest, *, ax: Axes | None = None) -> Axes:
    """The propensities of each arm's rows. Effects are known only where the arms overlap.

    With several arms, it is the chance of being a control. A dose is drawn against its expectation,
    from which it must differ. An instrumental forest shows its instrument in the same way.
    """
    rows, ax = _training_rows(model), axes_or_new(ax)
    name = "treatment"
    factor = Treatment(model.treatment_, model.arms_)
    expected = model.propensity_
    if hasattr(model, "instrument_"):
        name = "instrument"
        factor = Treatment(model.instrument_, None)
        expected = model.instrument_mean_
    if (doses := factor.doses) is None:
        shown = rows[shown_rows(len(rows))]
        ax.scatter(expected[shown], factor.values[shown], s=6, alpha=0.35, linewidths=0)
        ax.axline((expected[shown[0]],) * 2, slope=1, color="0.3", linewidth=0.6)
        ax.set(xlabel=f"expected {name}, given x", ylabel=name)
        return ax
    several = expected.ndim > 1
    chances = expected[rows, 0] if several else factor.chances(expected[rows, None])[:, 1]
    for place, label in enumerate(factor.arms or [f"{name} {dose:g}" for dose in doses]):
        own = chances[factor.places[rows] == place]
        shares = np.full(len(own), 1 / len(own))
        ax.hist(
            own,
            _BINS,
            range=(0, 1),
            weights=shares,
            alpha=0.5,
            label=f"{label} ({len(own):,} rows)",
        )
    chance = "propensity" if name == "treatment" else f"chance of instrument {doses[1]:g}"
    ax.set(xlabel="chance of being a control" if several else chance, ylabel="share of the arm")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(ax)
    return ax


def effects(model: BaseEffectForest, *, ax: Axes | None = None) -> Axes:
    """A histogram of the training rows' effects, out of bag, with a line at their mean.

    Noise spreads them too, so ask `calibration_test` whether the effect truly varies.
    """
    rows, ax = _training_rows(model), axes_or_new(ax)
    found = model._effects()[rows].reshape(len(rows), -1)
    edges = np.histogram_bin_edges(found, _BINS).tolist()
    for arm, name in enumerate(contrast_names(model.arms_) or ["effects"]):
        ax.hist(found[:, arm], edges, color=f"C{arm}", alpha=0.5, label=name)
        ax.axvline(found[:, arm].mean(), color=f"C{arm}", linewidth=1)
    ax.set(xlabel="effect of the treatment, out of bag", ylabel="rows")
    add_legend(ax)
    return ax


def ranking_curve(ranking: Summary, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """How much more than the average each top share of the rows gains, with a band.

    `ranking` is what `rank_average_treatment_effect` returned.
    """
    if not isinstance(ranking, Summary) or ranking.curve is None:
        raise TypeError("ranking_curve takes the result of rank_average_treatment_effect.")
    (shares, curve), ax = ranking.curve, axes_or_new(ax)
    gains = curve.estimate.reshape(len(shares), -1)
    bounds = curve.confidence_interval(level).reshape(*gains.shape, 2)
    areas = zip(ranking.terms, *map(np.ravel, ranking), strict=True)
    for arm, (term, area, error) in enumerate(areas):
        (line,) = ax.plot(shares, gains[:, arm], label=f"{term} = {area:.3g} (SE {error:.2g})")
        add_band(line, *bounds[:, arm].T)
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.set(xlabel="share treated, by priority", ylabel="their effect, less the average")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend(ax)
    return ax


def _training_rows(model: BaseEffectForest) -> np.ndarray:
    if not isinstance(model, BaseEffectForest):
        raise TypeError(f"A {type(model).__name__} has no treatment.")
    check_is_fitted(model)
    return model._sample(None)[1]
