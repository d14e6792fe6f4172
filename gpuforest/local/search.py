"""The search for a split rule and a leaf size.

One deep pilot forest for each rule is read at several leaf sizes. A pilot has few trees, which
flatters large leaves, so its error is extrapolated in 1/trees from half of the pilot and all of it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gpuforest.backends.layout import Sampling
from gpuforest.forest.growing import Plan, grow_forest, with_rules
from gpuforest.forest.sampling import PILOT, tree_keys
from gpuforest.local.tuning import Reader, Tuner

LEAF_SIZES = (1, 2, 5, 15, 45, 135, 400, 1200)
_RIDGES = (1e-5, 1e-3, 0.01, 0.05, 0.25, 1.5, 20.0)
_FIRST_SIZE = 5
_MOST_ROWS = 2**19  # in a pilot tree. Beyond that, the best leaf size changes slowly.
# Subtrees of at least this share of a size are as large, on average, as leaves grown to that size.
_WIDENED = 0.7
# A later rule wins unless it is worse by this share of the error, plus a standard error.
_TIE = 0.005


def tuning_rows(rows: int) -> int:
    return int(np.clip(rows // 20, 4096, 32768))


def search(
    tuner: Tuner, plans: dict[str, Plan], sizes: tuple[int, ...], seed: int, n_trees: int
) -> tuple[str, int]:
    """The best of `plans` and of the ascending `sizes`, for a forest of `n_trees`."""
    rule, plan = next(iter(plans.items()))
    rows = len(plan.training.codes)
    sizes = tuple(size for size in sizes if size == sizes[0] or 2 * size <= rows)
    if len(plans) == 1 and len(sizes) == 1:
        return rule, sizes[0]

    # Trees that count for each tuning row. Where those rows can be spared, every tree does.
    spared = _without_tuning_rows(tuner, plan.sampling, rows)
    counting = min(
        max(2**18 // rows, 16 if spared else 32), max(8, n_trees // (8 if spared else 2))
    )
    keys = tree_keys(seed, PILOT, counting if spared else 2 * counting)

    size, best = sizes[np.searchsorted(sizes[:-1], _FIRST_SIZE)], None
    for name, plan in plans.items():
        plan = with_rules(
            replace(plan, sampling=spared or plan.sampling), min_samples_leaf=sizes[0]
        )
        readers = tuner.pilot_readers(grow_forest(tuner.runtime, plan, keys)[0])
        share = 1 - len(keys) / (n_trees * (0.5 if spared else 1))
        errors = cache(partial(_errors, tuner, readers, name, len(keys), max(0.0, share)))
        own, tried = _descend(tuner, errors, sizes, size)
        if best is not None:
            excess = errors(own) - best
            if tuner.mean(excess) > _TIE * tuner.mean(best) + tuner.standard_error(excess):
                continue
        rule, size, best = name, own, errors(own)
        # Sizes that are about as good are averaged, which steadies the choice and refines it.
        support = tuner.support(np.array([errors(each) for each in tried]))
        blended = round(math.exp(np.average(np.log(tried), weights=support)))
    return rule, blended


def _without_tuning_rows(tuner: Tuner, sampling: Sampling, rows: int) -> Sampling | None:
    """`sampling` over the other rows, if they are not grouped and are nearly all."""
    xp = tuner.runtime.xp
    drawable = sampling.units >= 0 if sampling.units.size else xp.ones(rows, bool)
    if 12 * len(tuner.rows) > sampling.n_units or sampling.n_units < int(drawable.sum()):
        return None
    drawable[tuner.rows] = False
    units = xp.where(drawable, xp.cumsum(drawable) - 1, -1).astype(np.int32)
    count = sampling.n_units - len(tuner.rows)
    limits = xp.minimum(sampling.limits, min(_MOST_ROWS, count // 2 if sampling.bag else count))
    bag, choosers = (
        (count // 2, int(limits[0]) * sampling.choosers // int(sampling.limits[0]))
        if sampling.bag
        else (0, 0)
    )
    return Sampling(units, count, bag, limits, choosers)


def _errors(
    tuner: Tuner,
    readers: Callable[[int], Callable[[int], Reader]],
    rule: str,
    trees: int,
    extrapolation: float,
    size: int,
) -> np.ndarray:
    """Each tuning row's squared error in the real forest, at the best ridge."""
    with_trees = readers(math.ceil(_WIDENED * size))
    penalties = tuner.penalties(tuner.shape(tuner.strengths(with_trees(trees), 512)), _RIDGES)
    errors = tuner.errors(with_trees(trees), penalties)
    best = errors[tuner.best(errors)]
    gain = np.zeros_like(best)
    if extrapolation:
        halved = tuner.errors(with_trees(trees // 2), penalties)
        gain = extrapolation * (halved[tuner.best(halved)] - best)
    tuner.record("pilot", rule, size, penalties, errors - gain)
    return best - gain


def _descend(
    tuner: Tuner, errors: Callable[[int], np.ndarray], sizes: tuple[int, ...], start: int
) -> tuple[int, list[int]]:
    """The best of the sizes around `start`, and all that were tried.

    A walk goes on until the error is worse by more than its noise.
    """
    best, tried, place = start, [start], sizes.index(start)
    for walk in (sizes[place + 1 :], sizes[:place][::-1]):
        for size in walk:
            tried.append(size)
            excess = errors(size) - errors(best)
            if tuner.mean(excess) < 0:
                best = size
            elif not tuner.mean(excess) < tuner.standard_error(excess):
                break
        if best != start:
            break
    return best, tried
