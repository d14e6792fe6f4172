"""An `Equation` solved around each query, and what is read from the solution."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpuforest.backends.flags import count_true
from gpuforest.backends.layout import Array, Leaves, LocalData, Neighbourhoods, Summaries
from gpuforest.backends.runtime import Runtime
from gpuforest.data.binning import MAX_MAGNITUDE
from gpuforest.forest.model import Batch, Forest, Queries
from gpuforest.forest.neighbours import map_neighbourhoods
from gpuforest.local.equation import Blocks, Equation
from gpuforest.local.features import Features
from gpuforest.local.instruments import TwoStageSystems
from gpuforest.local.summaries import summarise, summary_size
from gpuforest.local.systems import SWITCHED_OFF, Penalty, Systems
from gpuforest.local.variance import standard_errors

# A penalty, as a share of the second moment, that steadies a slope without shrinking it.
LIGHT_PENALTY = 1e-4
# A slope is NaN unless the neighbours identify it, which takes two things. The feature must not
# copy others: under the light penalty a free feature keeps nearly all of its own slope, while two
# copies keep half each.
LEAST_SLOPE_KEPT = 0.6
# And it must vary, by this many squares of its smallest step. For a dummy, that is about 2% of the
# neighbours' weight on the rarer value.
_LEAST_SQUARED_STEPS = 0.02
# Where the neighbours all agree on a feature, distance is measured in this share of its spread.
_AGREED_SPREAD = 0.01
# A batch of so many queries is put in order, for the caches' sake. Out of bag, a query may lack a
# leaf in the first tree, and is placed by one of the first few.
_SORTED_QUERIES, _SORTING_TREES = 1024, 4


class LocalFits(NamedTuple):
    """A batch of queries, ready to be solved."""

    runtime: Runtime
    batch: Batch
    neighbourhoods: Neighbourhoods
    summaries: Summaries
    origins: Array  # (m, width + 1): what each query subtracts from `LocalData`'s columns
    systems: Systems
    # (m, q): how far the query lies beyond its origin, outside the features' ranges. None for
    # training rows.
    beyond: Array | None

    def penalties(self, penalty: Penalty) -> Array:
        return self.systems.penalties(penalty, self.batch.rows)


@dataclass
class LocalModel:
    """With no features and no treatments, this is the plain forest's weighted mean."""

    features: Features
    blocks: Blocks
    data: LocalData  # its columns are `Equation.design`
    y_origin: float  # a typical y, so that moments about it do not cancel
    penalty: Penalty
    light_slopes: bool = False  # in models of format 1: slopes may take less than the penalty
    bounds: tuple[float, float] | None = None  # of estimates
    # The ends of y's range at which it piles up, and so cannot pass. Intervals stay within them.
    support: tuple[float | None, float | None] = (None, None)
    # The summaries of the forest's own leaves, while it keeps those.
    summaries: Summaries | None = field(default=None, init=False)
    _live: "LocalModel | None" = field(default=None, init=False, repr=False)

    @classmethod
    def unpenalised(
        cls,
        runtime: Runtime,
        equation: Equation,
        features: Features,
        values: Array,
        weights: Array,
        sample: Array | slice,
    ) -> "LocalModel":
        """For one outcome. `values` are the features', and `sample` picks some training rows."""
        y = runtime.xp.ascontiguousarray(equation.outcomes[:, 0])
        blocks = equation.blocks(values.shape[1])
        data = LocalData(equation.design(runtime, values, features.centres), y, weights)
        origin = float(np.median(runtime.backend.to_host(y[sample])))
        return cls(
            features, blocks, data, origin, Penalty(0.0, runtime.xp.ones(blocks.regressors), True)
        )

    def live(self, runtime: Runtime) -> "LocalModel":
        """The model without the features that its penalty switches off.

        Its estimates are the same, except that those features no longer serve as instruments.
        """
        if self._live is None:
            self._live = runtime.finished(self._without_idle_features(runtime))
        return self._live

    def _without_idle_features(self, runtime: Runtime) -> "LocalModel":
        backend, blocks, penalty = runtime.backend, self.blocks, self.penalty
        shares = [each for each in (penalty.shares, penalty.fold_shares) if each is not None]
        used = np.vstack([backend.to_host(each) for each in shares]).min(axis=0) < SWITCHED_OFF
        kept = np.append(True, used).reshape(-1, 1 + blocks.features).any(axis=0)
        if kept.all():
            return replace(self)  # not itself, since a cycle would delay freeing its memory
        columns = backend.asarray(np.flatnonzero(np.resize(kept, 1 + blocks.width)[1:]))
        blocks = blocks._replace(features=int(kept.sum()) - 1)
        return replace(
            self,
            features=self.features.take(columns[: blocks.features]),
            blocks=blocks,
            data=self.data._replace(linear=self.data.linear.take(columns, axis=1)),
            penalty=penalty.of_regressors(columns[: blocks.regressors]),
        )

    def map(
        self,
        runtime: Runtime,
        forest: Forest,
        queries: Queries,
        read: Callable[[LocalFits], Array],
        errors: int = 0,
        inverse: bool = False,
        min_leaf_size: int = 0,
        penalties: int = 1,
    ) -> Iterator[Array]:
        """Apply `read` to each batch. For each query it may ask for `errors` standard errors, a
        whole `inverse`, and so many `penalties`. Leaves are widened to `min_leaf_size`.
        """
        size = summary_size(self.data)

        def prepare(leaves: Leaves) -> Callable[[Batch, Neighbourhoods], Array]:
            summaries = self.summaries if leaves is forest.leaves else None
            summaries = summaries or summarise(runtime, leaves, self.data, size)
            if leaves is forest.leaves and self.summaries is None:
                self.summaries = runtime.finished(summaries)

            def work(batch: Batch, neighbourhoods: Neighbourhoods) -> Array:
                if len(neighbourhoods.found) < _SORTED_QUERIES:
                    return read(self.set_up(runtime, batch, neighbourhoods, summaries))
                # Queries that share a leaf in one tree are close, and share many in the others.
                order = runtime.xp.argsort(neighbourhoods.found[:, :_SORTING_TREES].max(axis=1))
                near = Neighbourhoods(neighbourhoods.found[order], leaves)
                ordered = read(self.set_up(runtime, batch.take(order), near, summaries))
                results = runtime.xp.empty_like(ordered)
                results[order] = ordered
                return results

            return work

        query_bytes = self.query_bytes(forest.n_trees, errors, inverse, penalties)
        # A summary has a triangle and a vector, and a typical leaf is half again the least size.
        typical = max(1.5 * min_leaf_size, forest.visits / forest.n_trees)
        member_bytes = (
            4 * (self.blocks.width + 4) ** 2 / max(size, typical) * min(1, typical / size)
        )
        if self.summaries and forest.leaves and not min_leaf_size:  # they have their room already
            member_bytes = 0
        return map_neighbourhoods(
            runtime, forest, queries, prepare, query_bytes, min_leaf_size, member_bytes
        )

    def query_bytes(
        self, trees: int = 0, errors: int = 0, inverse: bool = False, penalties: int = 1
    ) -> int:
        """Scratch for a few matrices of float64, twenty vectors, and each tree's influences."""
        width, more = self.blocks.width + 2, inverse or self.blocks.instrumented
        further = (penalties - 1) * (8 * width**2 + 64 * width)
        return (64 if more else 20) * width**2 + 160 * width + 28 * errors * trees + further

    def set_up(
        self, runtime: Runtime, batch: Batch, neighbourhoods: Neighbourhoods, summaries: Summaries
    ) -> LocalFits:
        values, gaps = self.features.of_queries(runtime, batch, self.data.linear)
        origins = runtime.xp.zeros((len(values), self.blocks.width + 1))
        inside = values if batch.values is None else runtime.xp.clip(values, *self.features.ranges)
        origins[:, : values.shape[1]], origins[:, -1] = inside, self.y_origin
        beyond = None if batch.values is None else values - inside
        moments = runtime.backend.moments(neighbourhoods, summaries, self.data, origins)
        systems = self._systems(runtime, moments, origins, gaps)
        return LocalFits(runtime, batch, neighbourhoods, summaries, origins, systems, beyond)

    def _systems(self, runtime: Runtime, moments: Array, origins: Array, gaps: Array) -> Systems:
        backend, xp, blocks = runtime.backend, runtime.xp, self.blocks
        if not blocks.treatments:
            return Systems(backend, moments, gaps)
        # The equation wants t (x - query), which is t (x - centres) less t times these offsets.
        offsets = origins[:, : blocks.features] - self.features.centres
        rows, columns = moments[:, 1:], moments[:, :, 1:]  # views that `blocks` can index
        magnitudes = moments.diagonal(0, 1, 2)[:, 1:-1].copy()
        for t, products in blocks.products(blocks.width):
            magnitudes[:, products] += offsets**2 * magnitudes[:, t, None]
            rows[:, products] -= offsets[:, :, None] * rows[:, t, None]
            columns[:, :, products] -= offsets[:, None, :] * columns[:, :, t, None]
        absent = xp.concatenate(
            [gaps, *[xp.zeros((len(gaps), 1), bool), gaps] * blocks.treatments], axis=1
        )
        if blocks.instrumented:
            systems: Systems = TwoStageSystems(backend, moments, absent, magnitudes, blocks)
        else:
            systems = Systems(backend, moments, absent, magnitudes)
        for _, products in blocks.products(blocks.regressors):
            systems.active[:, products] &= systems.active[:, : blocks.features].copy()
        return systems

    def _reading(self, fits: LocalFits, penalties: Array) -> tuple[float, Array]:
        """Each reported value as ``constant * mean y + weights · slopes``, weights (m, r, q)."""
        xp, means, blocks = fits.runtime.xp, fits.systems.means, self.blocks
        if not blocks.treatments:
            return 1.0, (self._continued(fits, penalties, slice(None)) - means)[:, None, :]
        weights = xp.zeros((len(means), blocks.treatments, blocks.regressors))
        for effect, (t, products) in enumerate(blocks.products(blocks.regressors)):
            weights[:, effect, t] = 1
            weights[:, effect, products] = self._continued(fits, penalties, products)
        return 0.0, weights

    def _continued(self, fits: LocalFits, penalties: Array, slopes: slice) -> Array | float:
        """How far beyond the data these slopes are followed.

        At a distance d from neighbours of variance v, a penalty of λ d² would halve a slope at
        d = √(v / λ), and from there on turn the trend back. It is followed that far, but no further
        than the feature's own range, and then stays level. A dummy has no trend to follow. Without
        a penalty a slope goes on for ever.
        """
        if fits.beyond is None:
            return 0.0
        xp, systems, count = fits.runtime.xp, fits.systems, self.blocks.features
        active = systems.active[:, slopes]
        ridges = penalties[:, slopes] / xp.where(active, systems.second_moments[:, slopes], 1.0)
        spreads = xp.sqrt(xp.where(active, systems.variances[:, :count], 1.0))
        with np.errstate(divide="ignore", over="ignore"):
            reach = spreads / xp.sqrt(abs(ridges))
        ranges = self.features.ranges[1] - self.features.ranges[0]
        reach = xp.minimum(
            reach, xp.where(ridges > 0, ranges * (ranges > self.features.steps), np.inf)
        )
        return xp.clip(fits.beyond, -reach, reach)

    def _estimates(self, fits: LocalFits, constant: float, weights: Array, slopes: Array) -> Array:
        backend, xp, systems = fits.runtime.backend, fits.runtime.xp, fits.systems
        estimates = backend.sum_rows(weights * slopes[..., None, :])
        if self.blocks.treatments:
            return xp.where(systems.active[:, self.blocks.effects], estimates, np.nan)
        estimates = estimates + systems.mean_y[:, None] + self.y_origin
        estimates = xp.where(systems.usable[:, None], estimates, np.nan)
        return xp.clip(estimates, *self.bounds) if self.bounds else estimates

    def estimates(self, fits: LocalFits, penalty: Penalty | None = None) -> Array:
        """(m, reported)."""
        penalties = fits.penalties(penalty or self.penalty)
        return self._estimates(
            fits, *self._reading(fits, penalties), fits.systems.slopes(penalties)
        )

    def estimates_with_influences(self, fits: LocalFits) -> tuple[Array, Array]:
        """(m, reported), and each tree's mean influence on them (m, reported, trees)."""
        xp, systems = fits.runtime.xp, fits.systems
        penalties = fits.penalties(self.penalty)
        constant, weights = self._reading(fits, penalties)
        sides = xp.concatenate([systems.with_y[:, None, :], weights], axis=1)
        solutions = systems.solve(penalties, sides)
        slopes = solutions[:, 0]
        levers = systems.lever_forms(solutions[:, 1:], constant)
        estimates = self._estimates(fits, constant, weights, slopes)
        return estimates, self._influences(fits, slopes, levers)

    def slopes(self, fits: LocalFits, with_errors: bool = False) -> Array:
        """(m, q), or (m, q, 2) with their standard errors. For equations without treatments."""
        xp, systems = fits.runtime.xp, fits.systems
        penalties = fits.penalties(self.penalty)
        light = xp.minimum(penalties, LIGHT_PENALTY * systems.second_moments)
        inverse = systems.inverse(light)
        kept = 1 - systems.bounded(light) * inverse.diagonal(0, 1, 2)
        varied = systems.variances > _LEAST_SQUARED_STEPS * self.features.steps**2
        identified = systems.active & (kept > LEAST_SLOPE_KEPT) & varied
        penalties = light if self.light_slopes else penalties
        slopes = systems.slopes(penalties)
        if not with_errors:
            return xp.where(identified, slopes, np.nan)
        levers = systems.lever_forms(
            inverse if self.light_slopes else systems.inverse(penalties), 0.0
        )
        errors = slopes
        if slopes.size:
            influences = self._influences(fits, slopes, levers)
            errors = standard_errors(fits.runtime.backend, influences, fits.neighbourhoods.found)
        return xp.where(identified[:, :, None], xp.stack([slopes, errors], axis=2), np.nan)

    def extrapolation(self, fits: LocalFits) -> Array:
        """(m,): the query's largest distance from its neighbours' mean, in their spreads."""
        xp, systems, count = fits.runtime.xp, fits.systems, self.blocks.features
        # A constant column has no spread at all, and any other value is then infinitely far.
        agreed = xp.maximum(_AGREED_SPREAD * self.features.spreads, 1 / MAX_MAGNITUDE)
        variances = systems.variances[:, :count]
        spreads = xp.where(systems.active[:, :count], xp.sqrt(abs(variances)), agreed)
        known = ~self.features.gaps(fits.batch.X_binned)
        distances = abs(systems.means[:, :count] - fits.beyond) / spreads * known
        return distances.max(axis=1) if count else xp.zeros(len(distances))

    def _influences(self, fits: LocalFits, slopes: Array, levers: Array) -> Array:
        backend, found = fits.runtime.backend, fits.neighbourhoods.found
        levers = levers * (count_true(found >= 0, 1) / fits.systems.mass)[:, None, None]
        levers = self._on_design(fits, levers)
        residuals = self._on_design(fits, fits.systems.residual_forms(slopes))[:, 0]
        return backend.influences(
            fits.neighbourhoods, fits.summaries, self.data, fits.origins, levers, residuals
        )

    def _on_design(self, fits: LocalFits, forms: Array) -> Array:
        """Forms on the equation's columns, as forms on the design's. It undoes `_systems`' move."""
        offsets = fits.origins[:, None, : self.blocks.features] - self.features.centres
        columns = forms[:, :, 1:]
        for t, products in self.blocks.products(self.blocks.width):
            columns[:, :, t] -= fits.runtime.backend.sum_rows(columns[:, :, products] * offsets)
        return fits.runtime.xp.ascontiguousarray(forms)
