"""Further forests, each fitted to the out-of-bag residuals of those before.

A forest smooths, so it leaves some of the signal in its residuals. That bias is what a second
forest finds. Out-of-bag errors understate its gain: a row's neighbours have residuals that were
computed from the row's own y, and point away from it. So stages are judged in a rehearsal, on rows
that none of them has seen. Honest stages serve intervals, and are added while plain bias is left.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import scipy.linalg

from gpuforest.backends.flags import any_true
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.model import Batch, Queries
from gpuforest.forest.sampling import Stream, some_rows, weights_of
from gpuforest.local.equation import Equation
from gpuforest.training.fitted import FittedForest
from gpuforest.training.pilots import NOISY_LEAF
from gpuforest.training.settings import FEWEST_TREES, LocalSettings, Settings
from gpuforest.training.train import train

_MOST_STAGES = 3
# Bias that no further stage can see is about as large as the last one's noise. Intervals allow for
# it as if an idle stage had added its variance, which is cheaper than one and adds no error.
_BIAS_ALLOWANCE = 1.3
# A later stage's leaves have so many rows times the root of the first's, since residuals are mostly
# noise. It has a share of the trees.
_LATER_LEAF, _LATER_TREES = 6, 0.25
# A rehearsal holds out a fold of a sample, and then further folds until it has so many rows.
_REHEARSED_ROWS, _FOLDS, _HELD_ROWS, _REHEARSAL_TREES = 2**15, 4, 1000, 48
# A probe needs no more trees than give a query so many neighbours, and at least so many.
_PROBING_VISITS, _PROBING_TREES = 1000, 16
_FEWEST_CLUSTERS = 200  # with fewer, no rehearsal could show a gain
_GAIN = 0.005  # of the squared error, which a stage must reach by a standard error
# A first forest with leaves this small, which leaves no more than this share of y's variance, lacks
# resolution rather than rows. Further stages then have the benefit of the doubt.
_SMALL_LEAF, _LITTLE_LEFT = 5, 0.25


def add_stages(
    runtime: Runtime,
    data: Dataset,
    equation: Equation,
    settings: Settings,
    first: FittedForest,
    n_stages: int | None,
) -> list[FittedForest]:
    """`first` and the stages after it. None tunes their number."""
    probing = n_stages is None and bool(settings.honesty_fraction)
    if n_stages is None:
        n_stages = _MOST_STAGES if probing else _rehearse(runtime, data, equation, settings, first)
    if n_stages == 1:
        return [first]
    later = _stages(runtime, data, _less(runtime, data, equation, first), settings, first, probing)
    stages = [first, *islice(later, n_stages - 1)]
    if probing:
        stages[-1].error_scale = _BIAS_ALLOWANCE
    return stages


def _less(runtime: Runtime, data: Dataset, equation: Equation, forest: FittedForest) -> Equation:
    """The equation of what a forest leaves of the outcomes, out of bag."""
    xp, y, fits = runtime.xp, equation.outcomes, forest.fits(runtime)
    if equation.treatments is not None:
        fits = runtime.backend.sum_rows(xp.nan_to_num(fits) * equation.treatments)[:, None]
    # With few trees, some rows are in all of them. Those count as fitted exactly.
    residuals = y - xp.where(xp.isnan(fits), y, fits)
    return replace(equation, outcomes=data.mask(runtime, residuals))


def _stages(
    runtime: Runtime,
    data: Dataset,
    equation: Equation,
    settings: Settings,
    first: FittedForest,
    probing: bool = False,
) -> Iterator[FittedForest]:
    """One after another, from the residuals in `equation`. If `probing`, they end where a small
    forest finds nothing.
    """
    (model,), report, seed = first.models, first.report, settings.seed
    trees = settings.trees(data.n_kept, report.min_samples_leaf)
    few = max(round(_LATER_TREES * trees), min(FEWEST_TREES, trees))
    settings = replace(settings, thrifty=False)
    columns = runtime.backend.to_host(model.features.columns).tolist()
    if settings.honesty_fraction:
        local = LocalSettings(linear_features=columns, split_rules=(report.split_rule,))
    else:
        local = LocalSettings(linear_features=columns, split_rules=("cart",))
        leaf = round(_LATER_LEAF * math.sqrt(report.min_samples_leaf))
        settings = replace(settings, n_trees=few, leaf_sizes=(leaf,))
    seeds = np.random.default_rng([seed, Stream.STAGES])
    while True:
        settings = replace(settings, seed=int(seeds.integers(2**32)), local=local)
        if probing and not _probe(runtime, data, equation, replace(settings, n_trees=few), first):
            return
        stage = train(runtime, data, equation, settings)
        own, linear = stage.models[0], model.data.linear
        if own.data.linear.shape == linear.shape and not any_true(own.data.linear != linear):
            own.data = own.data._replace(linear=linear)  # one large copy serves both
        yield stage
        equation = _less(runtime, data, equation, stage)


def _probe(
    runtime: Runtime, data: Dataset, equation: Equation, settings: Settings, first: FittedForest
) -> bool:
    """Whether a small forest, on the features that the first one uses, finds signal."""
    assert settings.local
    columns = runtime.backend.to_host(first.models[0].live(runtime).features.columns).tolist()
    leaf = first.forest.visits / first.forest.n_trees
    enough = max(_PROBING_TREES, round(_PROBING_VISITS / leaf))
    local = replace(settings.local, linear_features=columns)
    small = replace(settings, n_trees=min(settings.n_trees, enough), local=local)
    return train(runtime, data, equation, small).report.found_signal


def _rehearse(
    runtime: Runtime, data: Dataset, equation: Equation, settings: Settings, first: FittedForest
) -> int:
    """How many stages pay on rows that small copies of all of them have never seen."""
    # Tuning balances a leaf's bias against its noise. With large leaves both are small beside y's
    # own noise, and a stage could remove only the first. That is, if the errors look like noise.
    noisy = len(settings.leaf_sizes) > 1 and first.report.min_samples_leaf >= NOISY_LEAF
    if (noisy and not first.report.found_misses) or data.n_clusters < _FEWEST_CLUSTERS:
        return 1
    to_host, seed = runtime.backend.to_host, [settings.seed, Stream.STAGES]
    rows = to_host(some_rows(runtime, data.clusters, len(data.X_binned), _REHEARSED_ROWS, seed))
    folds = data.folds(runtime, _FOLDS, seed)[rows]
    splits = [
        (rows[folds != fold], rows[folds == fold])
        for fold in range(min(_FOLDS, math.ceil(_HELD_ROWS * _FOLDS / len(rows))))
    ]
    if not all(len(part) for split in splits for part in split):
        return 1
    rehearsals = [_errors(runtime, data, settings, first, *split) for split in splits]
    held, clusters = np.concatenate([held for _, held in splits]), to_host(data.clusters)
    weights = weights_of(runtime, data.weights, runtime.backend.asarray(held))
    owners = np.unique(clusters[held] if clusters.size else held, return_inverse=True)[1]

    def next_errors() -> np.ndarray:
        return weights * np.concatenate([next(rehearsal) for rehearsal in rehearsals])

    errors, y = next_errors(), to_host(equation.outcomes[runtime.backend.asarray(held), 0])
    spread = np.mean(weights * (y - np.average(y, weights=weights)) ** 2)
    coarse = first.report.min_samples_leaf <= _SMALL_LEAF and errors.mean() < _LITTLE_LEFT * spread
    for n_stages in range(1, _MOST_STAGES):
        gains = errors - (further := next_errors())
        noise = scipy.linalg.norm(np.bincount(owners, gains - gains.mean())) / len(gains)
        if not gains.mean() > _GAIN * errors.mean() + (n_stages - 2 if coarse else 1) * noise:
            return n_stages
        errors = further
    return _MOST_STAGES


def _errors(
    runtime: Runtime,
    data: Dataset,
    settings: Settings,
    first: FittedForest,
    seen: np.ndarray,
    held: np.ndarray,
) -> Iterator[np.ndarray]:
    """The `held` rows' squared errors after each stage, of forests that grow on the `seen` rows."""
    assert settings.local
    backend, xp, (model,), report = runtime.backend, runtime.xp, first.models, first.report
    values = data.block(runtime, held, xp.arange(data.X_binned.shape[1]))
    X_binned, residuals = (each[backend.asarray(held)] for each in (data.X_binned, model.data.y))
    queries = Queries(
        len(held), lambda span: Batch(X_binned[span], values[span], xp.empty(0, np.int32))
    )

    columns = backend.to_host(model.features.columns).tolist()
    local = LocalSettings(
        model.penalty.ridge, settings.local.penalty, columns, (report.split_rule,)
    )
    part, equation = data.take(runtime, seen), Equation(model.data.y[backend.asarray(seen), None])
    small = replace(
        settings,
        n_trees=min(first.forest.n_trees, _REHEARSAL_TREES),
        thrifty=False,
        max_samples=int(first.forest.sampling.limits[0]) / data.n_clusters,
        # Leaves that span as much of x as the real ones do, and so have their bias.
        leaf_sizes=(math.ceil(report.min_samples_leaf * len(seen) / data.n_kept),),
        local=local,
    )
    copy = train(runtime, part, equation, small)
    equation = _less(runtime, part, equation, copy)
    for forest in chain([copy], _stages(runtime, part, equation, small, first)):
        residuals = residuals - runtime.stack(forest.estimates(runtime, queries), len(held))[:, 0]
        yield backend.to_host(residuals) ** 2
