"""The search for a split rule and a leaf size."""


import numpy as np

from gpuforest.forest.growing import Plan, grow_forest, with_rules
from gpuforest.local.tuning import PILOT_RIDGES, Tuner

LEAF_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def tuning_rows(rows: int) -> int:
    return int(np.clip(rows // 16, 4096, 32768))


def pilot_trees(rows: int, n_trees: int) -> int:
    return int(min(max(n_trees, 8), np.clip(4e6 // rows, 32, 256)))


def search(
    tuner: Tuner, plans: dict[str, Plan], sizes: tuple[int, ...], keys: np.ndarray, n_trees: int
) -> tuple[str, int]:
    if len(plans) == 1 and len(sizes) == 1:
        return next(iter(plans)), sizes[0]
    best = {}
    for rule, plan in plans.items():
        pilot, _ = grow_forest(tuner.runtime, with_rules(plan, min_samples_leaf=sizes[0]), keys)
        at_size = tuner.pilot_readers(pilot)
        for size in sizes:
            reader = at_size(size, len(keys))
            trial = tuner.trial(
                reader,
                tuner.shape(tuner.strengths(reader)),
                PILOT_RIDGES,
                forest="pilot",
                split_rule=rule,
                min_samples_leaf=size,
            )
            best[rule, size] = tuner.mean(trial.errors)
    return min(best, key=best.get)
