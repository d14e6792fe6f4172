"""Quantiles of y around a prediction, from a small forest on the out-of-bag residuals.

A residual's *rank* is the share of all residuals' weight that lies below it. Ranks are cut into
classes, and each leaf keeps its classes' shares. A query's distribution then costs the same
whatever the leaves' size. Within a class, it is taken to be that of all the residuals.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuforest.backends.flags import any_true, count_true
from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Batch, Forest, Queries

# The classes' edges. They hold 3% of the ranks in the middle, and 0.1% at the ends.
CLASSES = 48
CLASS_EDGES = np.sin(np.linspace(0, np.pi / 2, CLASSES + 1)) ** 2
_LEAST_LEVEL = 1e-12  # from 0 and 1, so that a quantile lies in a class that has some weight
NEVER_OUT_OF_BAG = (
    "Quantiles come from out-of-bag residuals, and every tree drew every row. "
    "Fit with bootstrap=True or a smaller max_samples."
)


def with_estimates(runtime: Runtime, X_binned: Array, estimates: Array, edges: Array) -> Array:
    """The bins, and last those of the estimates."""
    bins = 1 + runtime.xp.searchsorted(edges, estimates)
    return runtime.xp.concatenate([X_binned, bins[:, None].astype(np.uint16)], axis=1)


def read_distributions(
    runtime: Runtime, forest: Forest, queries: Queries, read: Callable[[Batch, Array], Array]
) -> Array:
    """Apply `read` to each batch, with its queries' weight (m, CLASSES + 1) below each edge."""

    def work(batch: Batch) -> Array:
        below = runtime.xp.zeros((len(batch.X_binned), CLASSES + 1))
        below[:, 1:] = runtime.xp.cumsum(forest.average(runtime, batch, CLASSES), axis=1)
        return read(batch, below)

    return runtime.stack(forest.map(runtime, queries, work), queries.size)


@dataclass
class Distribution:
    """Some weighted numbers."""

    ascending: Array
    cumulative: Array  # their shares of the weight, summed up to and with each

    @classmethod
    def of(cls, runtime: Runtime, values: np.ndarray, weights: np.ndarray) -> "Distribution":
        """From arrays on the host."""
        order = np.argsort(values, kind="stable")
        cumulative = np.cumsum(weights[order])
        return cls(*map(runtime.backend.asarray, (values[order], cumulative / cumulative[-1])))

    def quantiles(self, runtime: Runtime, levels: Array) -> Array:
        return self.ascending[runtime.xp.searchsorted(self.cumulative[:-1], levels)]


@dataclass
class Spread:
    """How one outcome scatters around its estimates, from a sample of the training rows."""

    forest: Forest  # on the sample's `with_estimates`; its leaves' means are the classes' shares
    edges: Array
    stand_ins: Array  # (n,) int32: for each training row, one of the sample in the same trees
    residuals: Distribution
    # A residual is seldom as uniform among its neighbours' as it should be, so a level is replaced
    # by that quantile of the levels at which the sample's residuals really fell.
    calibration: Distribution
    observed: tuple[float, float]  # the least and the greatest y
    values: Array  # the sample's distinct y, ascending
    atoms: Array  # which of those recur, as counts and grades do

    def quantiles(
        self, runtime: Runtime, queries: Queries, estimates: Array, levels: np.ndarray
    ) -> Array:
        """(m, levels)."""
        xp, (low, high), centres = runtime.xp, self.observed, estimates[:, None]
        ranks = self._ranks(runtime, queries, estimates, runtime.backend.asarray(levels))
        quantiles = centres + self.residuals.quantiles(runtime, ranks)
        within = xp.clip(quantiles, low, high)
        if any_true(self.atoms):
            nearest = xp.searchsorted((self.values[1:] + self.values[:-1]) / 2, quantiles)
            within = xp.where(self.atoms[nearest], self.values[nearest], within)
        # A trend may lead out of y's range, and then its quantiles follow it.
        beyond = (centres < low) & (quantiles < low) | (centres > high) & (quantiles > high)
        return xp.where(beyond | xp.isnan(centres), quantiles, within)

    def _ranks(self, runtime: Runtime, queries: Queries, estimates: Array, levels: Array) -> Array:
        """(m, levels): the queries' quantiles, as ranks among all the residuals."""
        xp, class_edges = runtime.xp, runtime.backend.asarray(CLASS_EDGES)
        inner = (levels > 0) & (levels < 1)
        levels = xp.where(inner, self.calibration.quantiles(runtime, levels), levels)
        levels = xp.clip(levels, _LEAST_LEVEL, 1 - _LEAST_LEVEL)

        def batch(span: slice) -> Batch:
            X_binned, _, rows = queries.batch(span)
            X_binned = with_estimates(runtime, X_binned, estimates[span], self.edges)
            return Batch(X_binned, None, self.stand_ins[rows])

        def invert(_: Batch, below: Array) -> Array:
            passed = [count_true(below[:, 1:-1] < level, 1) for level in levels]
            classes = xp.stack(passed, axis=1)
            start, end = (xp.take_along_axis(below, classes + side, axis=1) for side in (0, 1))
            inside = (levels - start) / xp.where(end > start, end - start, 1.0)
            return class_edges[classes] + inside * xp.diff(class_edges)[classes]

        return read_distributions(runtime, self.forest, Queries(queries.size, batch), invert)
