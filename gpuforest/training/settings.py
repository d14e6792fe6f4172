"""How a forest is to be trained, and what that comes to for a given table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from gpuforest.backends.layout import Criterion, Labels, Rules, Sampling
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.data.schema import Schema
from gpuforest.forest import sampling
from gpuforest.forest.pruning import Pruning

# Each is about three times the last, because the error changes slowly with the size.
LEAF_SIZES = (1, 2, 5, 15, 45, 135, 400, 1200)
SPLIT_RULES = ("cart", "residual")  # the last wins ties, since its slopes are better
# In the order in which they are tried. Short of 1, forest and additive model each fit the common
# trends, and their errors partly cancel.
ADDITIVE_SHARES = (0.0, 0.7, 1.0)
# With the fewest, every row is still out of bag for some. Honest forests always take the most.
FEWEST_TREES, MOST_TREES, _PAYING_TREES = 32, 500, 17_000
_NO_MAX_DEPTH = 2**31 - 1


@dataclass(frozen=True)
class LocalSettings:
    """The local fit. Names are the estimators'; where there is a choice, tuning makes it."""

    ridge: float | None = None
    penalty: str = "adaptive"
    linear_features: Any = "auto"
    split_rules: tuple[str, ...] = SPLIT_RULES  # unless the equation has treatments
    additive_shares: tuple[float, ...] = (0.0,)  # of an additive model that is taken out of y first

    @property
    def robust(self) -> bool:
        """Whether the fit guards against sentinels, wild y and far queries. If not, the user has
        asked for one of the paper's equations, and gets exactly that.
        """
        return self.ridge is None or (self.penalty == "adaptive" and self.ridge > 0)


@dataclass(frozen=True)
class Settings:
    """The defaults are a local linear forest's. Sizes are counts, or if floats, shares."""

    n_trees: int
    seed: int
    max_samples: float = 0.5
    bootstrap: bool = False
    honesty_fraction: float | None = None  # of a tree's rows, which choose its splits
    max_features: float | str | None = 1.0
    split_features: Any = "all"
    max_depth: int | None = None
    min_samples_split: float = 2
    leaf_sizes: tuple[float, ...] = LEAF_SIZES  # ascending; a random forest has one
    local: LocalSettings | None = LocalSettings()  # None for a random forest
    # For a random forest alone.
    criterion: Criterion = Criterion.SQUARES
    min_weight_fraction_leaf: float = 0.0
    pruning: Pruning = field(default_factory=Pruning)
    thrifty: bool = False  # whether a local forest may have fewer than `n_trees`

    def trees(self, rows: int, leaf: int) -> int:
        """How many to grow with these leaves.

        The error that further trees would remove falls as 1 / (trees × leaf), and their cost grows
        as trees × rows. At a fixed price of time, the best number would fall with the square root
        of leaf × rows. The cube root lets a larger table take longer.
        """
        paying = round(_PAYING_TREES / np.cbrt(rows * leaf))
        return min(self.n_trees, max(FEWEST_TREES, paying)) if self.thrifty else self.n_trees

    def sampling(self, runtime: Runtime, data: Dataset) -> Sampling:
        size = _count(self.max_samples, data.n_clusters)
        if data.has_copies and isinstance(self.max_samples, Integral):  # the user counted rows
            size = max(min(size, 2), -(-size * data.n_clusters // data.n_kept))
        if size > data.n_clusters and (self.honesty_fraction or not self.bootstrap):
            raise ValueError(
                f"max_samples is {size}, but there are only n_samples={data.n_clusters} rows or "
                "groups."
            )
        if self.honesty_fraction:
            return sampling.little_bags(runtime, data, size, self.honesty_fraction)
        return (sampling.bootstrap if self.bootstrap else sampling.subsample)(runtime, data, size)

    def leaf_rows(self, rows: int) -> tuple[int, ...]:
        return tuple(min(rows, _count(size, rows, math.ceil)) for size in self.leaf_sizes)

    def rules(self, labels: Labels, channels: int, rows: int, allowed: np.ndarray) -> Rules:
        """scikit-learn's meanings, for the smallest leaves and the columns `allowed` to split."""
        tried, columns = self.max_features or 1.0, max(1, int(allowed.sum()))
        if isinstance(tried, str):
            tried = int((math.sqrt if tried == "sqrt" else math.log2)(columns))
        tried = max(1, min(columns, _count(tried, columns)))
        most_leaves = self.pruning.max_leaf_nodes or _NO_MAX_DEPTH
        return Rules(
            labels=int(labels),
            channels=channels,
            balanced=False,
            max_features=round(tried * len(allowed) / columns),  # the others are drawn too, in vain
            max_depth=int(min(self.max_depth or _NO_MAX_DEPTH, most_leaves - 1)),
            min_samples_split=max(2, _count(self.min_samples_split, rows, math.ceil)),
            min_samples_leaf=self.leaf_rows(rows)[0],
            criterion=int(self.criterion),
        )


def splittable(schema: Schema, split_features: Any) -> np.ndarray:
    """(p,) bool, for that parameter."""
    columns = np.arange(len(schema.levels))
    if isinstance(split_features, str):
        return np.ones(len(columns), bool)
    return np.isin(columns, schema.positions(split_features, "split_features"))


def _count(size: float, whole: int, rounding: Callable[[float], int] = math.floor) -> int:
    """An integer as it is, and a float as that share of `whole`, at least 1."""
    return int(size) if isinstance(size, Integral) else max(1, rounding(size * whole))
