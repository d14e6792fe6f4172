"""The penalty: how it is shared among the regressors, and how strong it is."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.forest.model import Forest
from gpuforest.local.model import LocalFits
from gpuforest.local.systems import SWITCHED_OFF, Penalty
from gpuforest.training.out_of_bag import OutOfBagFits
from gpuforest.training.tuning import Tuner

# Finest around 1, where the error changes most.
_RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 2.0, 4.0, 8.0, 20.0, 100.0, 1e4)
# The penalty under which slopes are measured, as a share of each regressor's variance.
_MEASURING_RIDGE = 0.1
# Rows that measure them: for the adaptive penalty, and for feature importances alone.
_SHAPE_ROWS, _IMPORTANCE_ROWS = 1024, 256
_LARGEST_SHARE = 1e4  # of the adaptive penalty
# That penalty switches a regressor off, which saves its time, where that loses next to nothing: if
# its slope would be at least halved, and would then explain no more than this share of what the
# best regressor can.
_IDLE_SHARE = 0.006
# Once a query has so many neighbours, further trees change its fit little, and are left out.
_ENOUGH_VISITS, _FEWEST_TREES = 10_000, 32
# Shares that have seen a row's y flatter its out-of-bag R² by up to about 13 / clusters, while the
# noise in that is √(2 / clusters). Up to this size, such a row gets shares learnt without its fold.
_CROSS_FITTED_CLUSTERS, _FOLDS, _FOLD_ROWS = 1000, 5, 256
_HIDDEN_WEIGHT = 1e-12  # not 0, or a leaf of hidden rows would have no mean


class Slopes(NamedTuple):
    """Lightly penalised fits at some of the tuning rows, on the host."""

    weights: np.ndarray  # (rows,)
    places: np.ndarray  # (rows, q): the rows' linear features, NaN where missing
    slopes: np.ndarray  # (rows, regressors)
    # For each regressor, means over the rows.
    explained: np.ndarray  # the variance of y among the neighbours that its slope explains
    second_moments: np.ndarray


class PenaltyChoice(NamedTuple):
    penalty: Penalty  # on the host
    slopes: Slopes
    errors: np.ndarray  # of the tuning rows; empty if they were not needed


def choose_penalty(
    tuner: Tuner, forest: Forest, gains: np.ndarray, rule: str, size: int, judged: bool
) -> PenaltyChoice:
    """For a grown forest, whose splits on the linear features have these `gains`.

    If the forest is to be `judged`, its errors are taken even for a fixed ridge.
    """
    trees = max(_FEWEST_TREES, int(forest.n_trees * _ENOUGH_VISITS / forest.visits))
    fits = OutOfBagFits.of(tuner.runtime, tuner.model, forest.first(trees), tuner.rows).widen(1)
    adaptive = tuner.penalty == "adaptive"
    slopes = measure_slopes(tuner, fits, _SHAPE_ROWS if adaptive else _IMPORTANCE_ROWS)
    shape = penalty_shape(tuner, slopes, gains)
    if (
        adaptive
        and tuner.model.blocks.features > 1
        and forest.sampling.n_clusters <= _CROSS_FITTED_CLUSTERS
    ):
        shape.fold_shares, shape.folds = _cross_fitted(tuner, fits, gains)
    penalties = with_ridges(tuner, shape, _RIDGES)
    if len(penalties) == 1 and not judged:
        return PenaltyChoice(penalties[0], slopes, np.empty(0))
    errors = tuner.errors(fits, penalties)
    tuner.record("final", rule, size, penalties, errors)
    best = tuner.best(errors)
    return PenaltyChoice(penalties[best], slopes, errors[best])


def measure_slopes(tuner: Tuner, fits: OutOfBagFits, most_rows: int, start: int = 0) -> Slopes:
    xp, blocks = tuner.runtime.xp, tuner.model.blocks

    def read(batch: LocalFits) -> Array:
        systems = batch.systems
        penalties = _MEASURING_RIDGE * systems.variances
        penalties[:, blocks.effects] = 0
        gaps = tuner.model.features.gaps(batch.batch.X_binned)
        places = xp.where(gaps, np.nan, batch.origins[:, : blocks.features])
        parts = [systems.slopes(penalties), systems.variances, systems.second_moments, places]
        return xp.concatenate(parts, axis=1)

    step = -(-len(tuner.rows) // most_rows)
    chosen = slice(start % step, None, step)
    *parts, places = np.hsplit(fits.read(read, chosen), blocks.regressors * np.arange(1, 4))
    (slopes, variances, second_moments), weights = parts, tuner.weights[chosen]
    # Not by BLAS, whose threads the additive model may be limiting just now.
    means = np.average([slopes**2 * abs(variances), second_moments], axis=1, weights=weights)
    return Slopes(weights, places, slopes, *means)


def penalty_shape(tuner: Tuner, slopes: Slopes, gains: np.ndarray | None = None) -> Penalty:
    """On the host: the penalty at a ridge of 1, or for "identity" at the features' own scale."""
    blocks, explained, second_moments = tuner.model.blocks, slopes.explained, slopes.second_moments
    if blocks.treatments and gains is not None and gains.any():
        # Slopes of an effect are mostly noise; those of columns that are split on, less so.
        relevance = np.append(0, (gains / gains.max()) ** 2)
        explained = explained * np.tile(relevance, 1 + blocks.treatments)[1:]
    penalised = np.ones(blocks.regressors, bool)
    penalised[blocks.effects] = False
    shares, scale = penalised.astype(np.float64), 1.0
    if tuner.penalty == "adaptive" and explained[penalised].any():
        # Squared, because a slope that is only noise explains something too.
        evidence = (explained[penalised] / explained[penalised].max()) ** 2
        shares[penalised] = 1 / np.maximum(evidence / evidence.mean(), 1 / _LARGEST_SHARE)
    elif tuner.penalty == "identity" and second_moments.any():
        scale = float(np.median(second_moments[second_moments > 0]))
    return Penalty(scale, shares, tuner.penalty != "identity")


def with_ridges(tuner: Tuner, shape: Penalty, ridges: tuple[float, ...]) -> list[Penalty]:
    """Those to try: only the user's, if there is one, and only one with nothing to penalise."""
    ridges = ridges if tuner.model.blocks.features else (0.0,)
    tried = [shape.ridge * ridge for ridge in ridges] if tuner.ridge is None else [tuner.ridge]
    penalties = [replace(shape, ridge=ridge) for ridge in tried]
    return list(map(_switch_off, penalties)) if tuner.penalty == "adaptive" else penalties


def _switch_off(penalty: Penalty) -> Penalty:
    def switched(shares: np.ndarray) -> np.ndarray:
        penalised = np.where(shares > 0, shares, _LARGEST_SHARE)
        explained = np.sqrt(penalised.min(axis=-1, keepdims=True, initial=np.inf) / penalised)
        kept = 1 / (1 + penalty.ridge * shares)
        return np.where((kept <= 0.5) & (kept**2 * explained <= _IDLE_SHARE), SWITCHED_OFF, shares)

    fold_shares = None if penalty.fold_shares is None else switched(penalty.fold_shares)
    return replace(penalty, shares=switched(penalty.shares), fold_shares=fold_shares)


def _cross_fitted(tuner: Tuner, fits: OutOfBagFits, gains: np.ndarray) -> tuple[Array, Array]:
    """`Penalty.fold_shares` and `Penalty.folds`."""
    xp, data, clusters = tuner.runtime.xp, fits.model.data, fits.forest.sampling.clusters
    folds = ((clusters if clusters.size else xp.arange(len(data.y))) % _FOLDS).astype(np.uint8)
    shares = []
    for fold in range(_FOLDS):
        weights = xp.where(folds == fold, _HIDDEN_WEIGHT, 1.0) * (
            data.weights if data.weights.size else 1.0
        )
        hidden = replace(fits, model=replace(fits.model, data=data._replace(weights=weights)))
        slopes = measure_slopes(tuner, hidden.widen(1), _FOLD_ROWS, fold)
        shares.append(penalty_shape(tuner, slopes, gains).shares)
    return np.stack(shares), tuner.runtime.backend.to_host(folds)
