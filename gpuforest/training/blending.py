"""A local forest, and beside it a random forest for what local fits serve badly.

A random forest has leaves of one row and draws most of the rows, so it keeps an effect that only a
handful of them show, and keeps a wild y to itself. y is therefore taken apart:

    y = (1 - blend) × tame  +  (blend × tame + wild)

The local stages fit the tame part, the random forest the bracket, and their estimates add. No part
of y's mean is lost. On most large tables the bracket is 0, and there is no random forest. Wild
values that are only a heavy tail leave the bracket, for a random forest with large leaves.
"""

import math
from dataclasses import replace

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.sampling import Stream, some_rows, weights_of
from gpuforest.local.equation import Equation
from gpuforest.training.fitted import FittedForest
from gpuforest.training.outliers import tame_outcomes
from gpuforest.training.settings import Settings
from gpuforest.training.stages import add_stages
from gpuforest.training.train import train

_PLAIN_TREES = 100
# A trial random forest has about so many rows times trees, and at least so many trees.
_TRIAL_CELLS, _TRIAL_TREES = 2**19, 32
# A small table always has a trial. A larger one has it where the local forest's errors call for it,
# up to a size at which a random forest would take gigabytes.
_SMALL_TABLE, _MOST_ROWS = 2**15, 2**20
_COMPARED_ROWS = 2**13  # or a quarter of a larger table's, up to _SMALL_TABLE
# The blend is its estimate plus a margin of standard errors, which falls from the most, where the
# forests differ on a dozen rows, to the least, where they differ on many more than so many.
_MOST_MARGIN, _LEAST_MARGIN, _MANY_ROWS = 3.5, -0.5, 50
_TAIL_ROWS, _UNSEEN = 5, 0.2  # so many wild rows are a tail; so much of the error does not show
_LEAST_BLEND = 0.15  # less gains too little for a second forest's time and memory


def train_forests(
    runtime: Runtime,
    data: Dataset,
    equation: Equation,
    settings: Settings,
    blend: float | None = 0.0,
    n_stages: int | None = 1,
) -> list[FittedForest]:
    """The local forest, any later stages, and any random forest. None tunes a choice."""
    assert settings.local
    y, robust = equation.outcomes, settings.local.robust

    def plain(
        targets: Array, n_trees: int = _PLAIN_TREES, guides: Array | None = None, leaf: int = 1
    ) -> FittedForest:
        own = Settings(n_trees, settings.seed, 1.0, bootstrap=True, leaf_sizes=(leaf,), local=None)
        return train(
            runtime,
            data,
            Equation(targets, guides=guides),
            replace(own, split_features=settings.split_features),
        )

    tries = robust and not settings.honesty_fraction and equation.treatments is None
    trial_trees = int(np.clip(_TRIAL_CELLS // data.n_kept, _TRIAL_TREES, _PLAIN_TREES))
    trial = plain(y, trial_trees) if tries and data.n_kept <= _SMALL_TABLE else None
    fits = trial and trial.predict_oob(runtime)
    tame = tame_outcomes(runtime, data, equation, settings, fits) if robust else y
    local = train(runtime, data, replace(equation, outcomes=tame), settings)

    missed = tries and local.report.found_misses and data.n_kept <= _MOST_ROWS
    if blend is None and (trial or missed):
        if fits is None or tame is not y:
            fits = plain(tame, trial_trees).predict_oob(runtime)
        blend = _best_blend(runtime, data, tame, local, fits, settings.seed)
    blend = blend or 0.0
    stages = add_stages(runtime, data, replace(equation, outcomes=tame), settings, local, n_stages)
    for stage in stages:
        stage.share = 1 - blend
    tail = []
    if tame is not y:
        wild = _as_effects(runtime, replace(equation, outcomes=y - tame))
        of_means = equation.treatments is None
        leaf = _tail_leaf(runtime, data, wild, local, settings.seed) if of_means else 1
        if leaf == 1:
            # Where that is affordable, the trees are those of y itself. Without the tame part they
            # would cut around a wild row at random, and miss the rare cause that it may have.
            return [*stages, plain(blend * tame + wild, guides=y if blend or trial else None)]
        tail = [plain(wild, leaf=leaf)]
    if not blend:
        return [*stages, *tail]
    reusable = trial if tame is y and trial and trial.forest.n_trees == _PLAIN_TREES else None
    beside = reusable or plain(tame, guides=None if tame is y else y)
    beside.share = blend
    return [*stages, beside, *tail]


def _tail_leaf(runtime: Runtime, data: Dataset, wild: Array, local: FittedForest, seed: int) -> int:
    """The leaf size for wild values. Several that nothing predicts are the noise's heavy tail.

    Those are spread so thinly that none shows in any prediction, if the rows suffice for that. But
    if most lie within a leaf's rows of the highest or lowest fit, they are a peak and stay there.
    """
    rows = runtime.xp.flatnonzero(wild[:, 0]).astype(np.int32)
    rows = rows[data.clusters[rows] >= 0] if data.clusters.size else rows
    errors = local.report.tuning["error"]
    if len(rows) < _TAIL_ROWS or not (errors.size and errors.min() > 0):
        return 1
    leaf = float(abs(wild[rows]).max()) / (_UNSEEN * np.sqrt(errors.min()))
    if leaf > data.n_kept / _TAIL_ROWS:
        return 1
    sample = some_rows(runtime, data.clusters, len(wild), _SMALL_TABLE, [seed, Stream.TUNING_ROWS])
    own, usual = (
        runtime.backend.to_host(local.predict_oob(runtime, each))[:, 0] for each in (rows, sample)
    )
    ranks = np.searchsorted(np.sort(usual), own) / len(usual)
    return math.ceil(leaf) if np.median(np.minimum(ranks, 1 - ranks)) * data.n_kept > leaf else 1


def _as_effects(runtime: Runtime, equation: Equation) -> Array:
    """Each row's influence on what the equation reports, were it solved once for all rows."""
    if equation.treatments is None:
        return equation.outcomes
    instruments = replace(equation, outcomes=1.0).signals()
    moments = runtime.backend.to_host(instruments.T @ equation.treatments) / len(instruments)
    return equation.signals() @ runtime.backend.asarray(np.linalg.pinv(moments).T)


def _best_blend(
    runtime: Runtime, data: Dataset, y: Array, local: FittedForest, plain_fits: Array, seed: int
) -> float:
    """The random forest's least-squares share out of bag, with a margin.

    Where the two forests differ on few rows, the random forest tends to do better than it seems:
    out of bag, a rare effect has lost one of its few rows. Elsewhere, a share that is mere noise
    would cost accuracy and time.
    """
    most = int(np.clip(data.n_kept // 4, _COMPARED_ROWS, _SMALL_TABLE))
    rows = some_rows(runtime, data.clusters, len(y), most, [seed, Stream.TUNING_ROWS])
    fits, to_host = local.predict_oob(runtime, rows), runtime.backend.to_host
    residuals, changes = (to_host(each[rows] - fits)[:, 0] for each in (y, plain_fits))
    weights = weights_of(runtime, data.weights, rows)
    known = ~np.isnan(changes)
    residuals, changes, weights = residuals[known], changes[known], weights[known]
    if not (spread := weights @ changes**2) > 0:
        return 0.0
    share = weights @ (changes * residuals) / spread
    error = np.linalg.norm(weights * changes * (residuals - share * changes) / spread)
    differing = 1 / ((weights * changes**2 / spread) ** 2).sum()  # the effective number of rows
    margin = min(_LEAST_MARGIN + _MANY_ROWS / differing, _MOST_MARGIN)
    share = min(float(share + margin * error), 1.0)
    return round(share, 2) if share >= _LEAST_BLEND else 0.0
