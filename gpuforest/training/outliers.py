"""Wild outcomes, which a local fit would spread over all their neighbours, in both directions."""

import numpy as np

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.sampling import Stream, some_rows
from gpuforest.local.equation import Equation
from gpuforest.training.settings import LocalSettings, Settings
from gpuforest.training.smoothing import fit_additive
from gpuforest.training.train import train

# A suspect lies beyond the 1-99% range of a sample by four such ranges. Or it lies outside that
# range, and its residual is four times what 98% of the residuals stay within.
_SAMPLE_ROWS, _TAIL, _RANGES = 2**15, 0.01, 4
# In a small table the tails are wider, so that a few wild values do not hide one another.
_TAIL_ROWS, _WIDEST_TAIL = 4, 0.05
# It is wild unless its neighbours predict this share of its distance from the median. A rare but
# real effect, or the far end of a trend, thus stays in the local fits.
_PREDICTED = 1 / 3
# Small leaves and a light penalty, to follow whatever the neighbours have in common.
_JUDGE_TREES, _JUDGE_LEAF, _JUDGE_RIDGE = 32, 1, 1e-3
_JUDGE_ROWS = 2**18  # in a tree. What so many cannot predict loses nothing in a random forest.


def tame_outcomes(
    runtime: Runtime,
    data: Dataset,
    equation: Equation,
    settings: Settings,
    fits: Array | None = None,
) -> Array:
    """The outcomes with each wild one replaced by its prediction; the same array if there is none.

    `fits` (n, 1) are a plain forest's, out of bag, if there is one. With treatments, y is centred,
    and it is y's product with them that must be predictable.
    """
    xp, y = runtime.xp, equation.outcomes
    seed = [settings.seed, Stream.TUNING_ROWS]
    sample = some_rows(runtime, data.clusters, len(y), _SAMPLE_ROWS, seed)
    rows = xp.flatnonzero(_suspects(runtime, y, fits, sample)).astype(np.int32)
    if len(rows) == 0:
        return y

    assert settings.local
    local = LocalSettings(_JUDGE_RIDGE, "moment", settings.local.linear_features, ("cart",))
    judge = Settings(
        _JUDGE_TREES,
        settings.seed,
        max_samples=min(0.5, _JUDGE_ROWS / data.n_kept),
        split_features=settings.split_features,
        leaf_sizes=(_JUDGE_LEAF,),
        local=local,
    )
    wild = xp.ones(len(rows), bool)
    for signal in equation.signals().T:
        forest = train(runtime, data, Equation(signal[:, None].copy()), judge)
        (model,) = forest.models
        predicted, median = forest.predict_oob(runtime, rows)[:, 0], model.y_origin
        wild &= _unexplained(signal[rows], predicted, median)
        if fits is not None:
            wild &= _unexplained(signal[rows], fits[rows, 0], median)
        # Trees may part the few rows of a rare cause before they reach it. A sum of terms does not.
        if any_true(wild) and (smoothed := fit_additive(runtime, data, model, settings)):
            trend = smoothed().out_of_fold[rows, 0]
            wild &= _unexplained(signal[rows], median + trend, median)
    if not any_true(wild):
        return y
    tame = y.copy()
    tame[rows[wild]] = float(np.median(runtime.backend.to_host(y[sample])))
    if equation.treatments is None:
        # Within the others' range, since one wild y may be in another's prediction.
        predicted = xp.where(xp.isnan(predicted), median, predicted)[wild]
        tame[rows[wild], 0] = xp.clip(predicted, tame.min(), tame.max())
    return tame


def _unexplained(y: Array, guesses: Array, median: float) -> Array:
    return ~(abs(y - guesses) < (1 - _PREDICTED) * abs(y - median))


def _suspects(runtime: Runtime, y: Array, fits: Array | None, sample: Array) -> Array:
    """A y that is nearly always the same has no range, and no suspects."""
    to_host, tail = runtime.backend.to_host, np.clip(_TAIL_ROWS / len(sample), _TAIL, _WIDEST_TAIL)
    low = float(np.quantile(to_host(y[sample]), tail, method="higher"))
    high = float(np.quantile(to_host(y[sample]), 1 - tail, method="lower"))
    outside = runtime.xp.maximum(low - y, y - high) * (high > low)
    suspects = outside > _RANGES * (high - low)
    if fits is not None:
        errors = abs(y - fits)
        usual = float(
            np.quantile(np.nan_to_num(to_host(errors[sample])), 1 - 2 * tail, method="lower")
        )
        suspects |= (outside > 0) & (errors > _RANGES * usual)
    return suspects[:, 0]
