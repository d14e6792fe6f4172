"""A forest type, as data: the linear estimating equation that it solves around each query.

With the linear features d = (1, x - query), treatments t and instruments z, the forest's weights a
give the coefficients θ by

    Σ a_i Z_i (y_i - X_i·θ) = penalty,    X = (d, t_1 d, ..., t_k d),    Z = (d, z_1 d, ..., z_k d).

What is reported is the value at the query: of the first block if there is no treatment, and
otherwise of each treatment's block. Only slopes in x are penalised. A node solves the same equation
without x, splits on each row's influence on what is reported, and leaves each child enough rows on
both sides of each instrument's mean.

    regression        Equation(y)
    causal            Equation(y, t)             t is its own instrument
    several arms      Equation(y, indicators)    one column for each arm but the control
    instrumental      Equation(y, t, z)
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Array, NodeEquation
from gpuforest.backends.runtime import Runtime

# With fewer rows than this, in all or for each feature, a node's own fit is mostly noise.
_FITTED_ROWS, _FITTED_ROWS_PER_FEATURE = 40, 4
# What a fit to every fourth row leaves of the trend gains a split less than noise does.
_RESIDUAL_STRIDE = 4


class Blocks(NamedTuple):
    """The shape of an equation's columns, ``(x, t_1, t_1 x, ..., z_1, z_1 x, ...)``.

    Positions count these columns, so they leave out the leading 1.
    """

    features: int
    treatments: int = 0
    instrumented: bool = False

    @property
    def regressors(self) -> int:
        return (1 + self.treatments) * (1 + self.features) - 1

    @property
    def width(self) -> int:
        return self.regressors + self.instrumented * (self.regressors - self.features)

    @property
    def reported(self) -> int:
        return max(1, self.treatments)

    @property
    def effects(self) -> slice:
        """The treatments themselves, whose coefficients are reported and not penalised."""
        return slice(self.features, self.regressors, 1 + self.features)

    def products(self, end: int) -> list[tuple[int, slice]]:
        """For each treatment or instrument before `end`, its column and its products with x."""
        step = 1 + self.features
        return [
            (first, slice(first + 1, first + step)) for first in range(self.features, end, step)
        ]


@dataclass
class Equation:
    """The columns of an equation, as float64 on the device, without those of x."""

    outcomes: Array  # (n, outputs). Only a random forest takes several.
    treatments: Array | None = None  # (n, k)
    instruments: Array | None = None  # (n, k); None if the treatments are their own
    # If not 0, `outcomes` (n, 1) numbers so many classes, or for several outputs indicates each.
    classes: int = 0
    guides: Array | None = None  # what a random forest splits on, if not its outcomes

    def blocks(self, features: int) -> Blocks:
        count = 0 if self.treatments is None else self.treatments.shape[1]
        return Blocks(features, count, self.instruments is not None)

    def _factors(self, runtime: Runtime) -> Array:
        parts = [part for part in (self.treatments, self.instruments) if part is not None]
        return runtime.xp.concatenate(parts, axis=1)

    def design(self, runtime: Runtime, values: Array, centres: Array) -> Array:
        """`LocalData.linear`, from the linear features' values.

        It is the same for all queries, so products are with x less its `centres`. `LocalModel`
        moves their moments to the query.
        """
        if self.treatments is None:
            return values
        xp, blocks = runtime.xp, self.blocks(values.shape[1])
        design, centred = xp.empty((len(values), blocks.width)), values - centres
        design[:, : blocks.features] = values
        for factor, (own, products) in zip(
            self._factors(runtime).T, blocks.products(blocks.width), strict=True
        ):
            design[:, own], design[:, products] = factor, factor[:, None] * centred
        return design

    def signals(self) -> Array:
        """(n, channels): what follows the reported coefficients, before any node is solved.

        Levels are ordered by it and features are screened on it.
        """
        if self.treatments is None:
            return self.outcomes
        return self.outcomes * (self.treatments if self.instruments is None else self.instruments)

    def effect_splits(self, runtime: Runtime) -> NodeEquation:
        """Nodes report the treatments' effects. A thinned node could miss a rare arm."""
        xp, (_, count, instrumented) = runtime.xp, self.blocks(0)
        factors = xp.ascontiguousarray(self._factors(runtime).T)
        # Scaled to a mean square of 1, so that float32 holds them and gains are in y's units.
        scales = xp.sqrt(runtime.backend.sum_rows(factors * factors) / factors.shape[1])
        columns = xp.ascontiguousarray(factors.T / xp.where(scales > 0, scales, 1.0), np.float32)
        instruments = xp.arange(count, dtype=np.int32) + count * instrumented
        return NodeEquation(columns, instruments, count, min_rows=0, max_stride=1)


def residual_splits(runtime: Runtime, features: Array) -> NodeEquation:
    """Nodes regress y on float32 `features` and report the intercept, so labels are residuals."""
    count = features.shape[1]
    min_rows = max(_FITTED_ROWS, _FITTED_ROWS_PER_FEATURE * count)
    instruments = runtime.xp.arange(count, dtype=np.int32)
    return NodeEquation(features, instruments, 0, min_rows, _RESIDUAL_STRIDE)
