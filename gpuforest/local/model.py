"""Local models: what is regressed on what around a query, and what is read from the result.

`LocalModel` regresses y on the linear features and reads the intercept; with no features that is
the plain forest. `EffectModel` adds a treatment and its interactions, and reads its coefficient.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.layout import Array, Leaves, LocalData, Neighbourhoods, Summaries
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Batch, Forest, Queries
from gpuforest.forest.neighbours import map_neighbourhoods
from gpuforest.local.features import Features
from gpuforest.local.ridge import Penalty, Systems
from gpuforest.local.summaries import summarise, summary_size
from gpuforest.local.variance import standard_errors

# A penalty, as a share of the second moment, that steadies a slope without shrinking it.
_LIGHT = 1e-4
# A slope is told only if a light penalty leaves this much of it with its own feature (a copied
# column keeps half), and if the feature's variance is this many squared steps (in a discrete
# feature, about the share of the neighbours' weight that is off the commonest value).
_RESOLVED, _VARIED = 0.6, 0.02


class Fit(NamedTuple):
    """A batch of queries, ready to be solved."""

    runtime: Runtime
    batch: Batch
    neighbourhoods: Neighbourhoods
    summaries: Summaries
    origins: Array
    systems: Systems


@dataclass
class LocalModel:
    features: Features
    data: LocalData
    y_origin: float
    penalty: Penalty
    light_slopes: bool = False  # whether slopes may take less than the predictions' penalty
    bounds: tuple[float, float] | None = None  # of predictions
    # The summaries of the forest's own leaves, while it keeps those.
    summaries: Summaries | None = field(default=None, init=False)

    def map(
        self,
        runtime: Runtime,
        forest: Forest,
        queries: Queries,
        read: Callable[[Fit], Array],
        errors: int = 0,
        inverse: bool = False,
    ) -> Iterator[Array]:
        """Apply `read` to each batch. For each query it may ask for `errors` standard errors, and
        for a whole `inverse`.
        """

        def prepare(leaves: Leaves) -> Callable[[Batch, Neighbourhoods], Array]:
            summaries = self.summaries if leaves is forest.leaves else None
            summaries = summaries or summarise(runtime, leaves, self.data, summary_size(self.data))
            if leaves is forest.leaves and self.summaries is None:
                self.summaries = runtime.finished(summaries)
            return lambda batch, neighbourhoods: read(
                self.fit(runtime, batch, neighbourhoods, summaries)
            )

        return map_neighbourhoods(
            runtime, forest, queries, prepare, self.query_bytes(forest.n_trees, errors, inverse)
        )

    def query_bytes(self, trees: int = 0, errors: int = 0, inverse: bool = False) -> int:
        width = self.data.linear.shape[1] + 2
        return (64 if inverse else 20) * width**2 + 160 * width + 28 * errors * trees

    def fit(
        self, runtime: Runtime, batch: Batch, neighbourhoods: Neighbourhoods, summaries: Summaries
    ) -> Fit:
        values, gaps = self.features.of_queries(runtime, batch, self.data.linear)
        origins = runtime.xp.zeros((len(values), self.data.linear.shape[1] + 1))
        origins[:, : values.shape[1]], origins[:, -1] = values, self.y_origin
        moments = runtime.backend.moments(neighbourhoods, summaries, self.data, origins)
        systems = self._systems(runtime, moments, origins, gaps)
        return Fit(runtime, batch, neighbourhoods, summaries, origins, systems)

    def _systems(self, runtime: Runtime, moments: Array, origins: Array, gaps: Array) -> Systems:
        return Systems(runtime.backend, moments, gaps)

    def _estimate(self, systems: Systems, slopes: Array) -> Array:
        estimates = systems.intercepts(slopes) + self.y_origin
        return systems.backend.xp.clip(estimates, *self.bounds) if self.bounds else estimates

    def _estimate_form(self, systems: Systems) -> tuple[float, Array]:
        """The estimate as ``constant * mean y + weights · slopes``."""
        return 1.0, -systems.means

    def _in_data_terms(self, backend: Any, forms: Array, origins: Array) -> Array:
        """Forms (m, r, width) on the regression's columns, as forms on `LocalData`'s v."""
        return forms

    def unpenalised(self) -> list[int]:
        return []

    def misfit(self, estimates: Array, rows: Array) -> Array:
        """What tuning squares: the error in these training rows' y that estimates (m, k) imply."""
        return self.data.y[rows, None] - estimates

    def estimate(self, fit: Fit, penalty: Penalty | None = None) -> Array:
        penalties = fit.systems.penalties(penalty or self.penalty)
        return self._estimate(fit.systems, fit.systems.slopes(penalties))

    def estimate_with_error(self, fit: Fit) -> Array:
        """(m, 2)."""
        xp, systems = fit.runtime.xp, fit.systems
        constant, weights = self._estimate_form(systems)
        sides = xp.stack([systems.with_y, weights], axis=1)
        solutions = systems.solve(systems.penalties(self.penalty), sides)
        slopes = solutions[:, 0]
        errors = self._errors(fit, slopes, systems.lever_forms(solutions[:, 1:], constant))
        return xp.stack([self._estimate(systems, slopes), errors[:, 0]], axis=1)

    def slopes(self, fit: Fit, with_errors: bool = False) -> Array:
        """(m, q), or (m, 2, q) with their standard errors."""
        xp, systems = fit.runtime.xp, fit.systems
        penalties = systems.penalties(self.penalty)
        light = xp.minimum(penalties, _LIGHT * systems.second_moments)
        inverse = systems.inverse(light)
        resolved = 1 - systems.bounded(light) * inverse.diagonal(0, 1, 2) > _RESOLVED
        told = systems.active & resolved & (systems.variances > _VARIED * self.features.steps**2)
        penalties = light if self.light_slopes else penalties
        slopes = systems.slopes(penalties)
        if not with_errors:
            return xp.where(told, slopes, np.nan)
        levers = systems.lever_forms(
            inverse if self.light_slopes else systems.inverse(penalties), 0.0
        )
        errors = self._errors(fit, slopes, levers) if slopes.size else slopes
        return xp.where(told[:, None, :], xp.stack([slopes, errors], axis=1), np.nan)

    def extrapolation(self, fit: Fit) -> Array:
        xp, systems, count = fit.runtime.xp, fit.systems, len(self.features.columns)
        # Where the neighbours all agree, distance is measured in hundredths of the column's spread.
        floors = xp.maximum(0.01 * self.features.spreads, 1e-100)
        variances = systems.variances[:, :count]
        spreads = xp.where(systems.active[:, :count], xp.sqrt(abs(variances)), floors)
        known = fit.batch.codes[:, self.features.columns] > 0
        distances = abs(systems.means[:, :count]) / spreads * known
        return distances.max(axis=1) if count else xp.zeros(len(distances))

    def _errors(self, fit: Fit, slopes: Array, levers: Array) -> Array:
        backend, xp, found = fit.runtime.backend, fit.runtime.xp, fit.neighbourhoods.found
        residuals = self._in_data_terms(
            backend, fit.systems.residual_form(slopes)[:, None, :], fit.origins
        )[:, 0]
        levers = self._in_data_terms(backend, levers, fit.origins)
        levers = levers * ((found >= 0).sum(axis=1) / fit.systems.mass)[:, None, None]
        forms: Any = map(xp.ascontiguousarray, (levers, residuals))
        influences = backend.influences(
            fit.neighbourhoods, fit.summaries, self.data, fit.origins, *forms
        )
        return standard_errors(backend, influences, found)


@dataclass
class EffectModel(LocalModel):
    """`data.linear` has the columns (x, t, t (x - centres)), and y and t are already centred.

    The regression wants t (x - query), which is t (x - centres) less t times the query's offset.
    """

    @staticmethod
    def design(runtime: Runtime, features: Features, values: Array, treatment: Array) -> Array:
        t = treatment[:, None]
        columns = [values.astype(np.float64), t, t * (values - features.centres)]
        return runtime.xp.ascontiguousarray(runtime.xp.concatenate(columns, axis=1))

    @property
    def _t(self) -> int:
        """The treatment's place among the regression's columns; in v it is one further on."""
        return len(self.features.columns)

    def _systems(self, runtime: Runtime, moments: Array, origins: Array, gaps: Array) -> Systems:
        xp, t, products = runtime.xp, self._t + 1, slice(self._t + 2, -1)
        offsets = origins[:, : self._t] - self.features.centres
        magnitudes = moments.diagonal(0, 1, 2).copy()
        magnitudes[:, products] += offsets**2 * moments[:, t, t, None]
        moments[:, products, :] -= offsets[:, :, None] * moments[:, t, None, :]
        moments[:, :, products] -= offsets[:, None, :] * moments[:, :, t, None]
        absent = xp.concatenate([gaps, xp.zeros((len(gaps), 1), bool), gaps], axis=1)
        systems = Systems(runtime.backend, moments, absent, magnitudes[:, 1:-1])
        systems.active[:, t:] &= systems.active[:, : self._t].copy()
        return systems

    def _estimate(self, systems: Systems, slopes: Array) -> Array:
        return systems.backend.xp.where(systems.active[:, self._t], slopes[:, self._t], np.nan)

    def _estimate_form(self, systems: Systems) -> tuple[float, Array]:
        unit = systems.backend.xp.zeros_like(systems.means)
        unit[:, self._t] = 1
        return 0.0, unit

    def _in_data_terms(self, backend: Any, forms: Array, origins: Array) -> Array:
        offsets = origins[:, None, : self._t] - self.features.centres
        forms[:, :, self._t + 1] -= backend.sum_rows(forms[:, :, self._t + 2 : -1] * offsets)
        return forms

    def unpenalised(self) -> list[int]:
        return [self._t]

    def misfit(self, estimates: Array, rows: Array) -> Array:
        return self.data.y[rows, None] - self.data.linear[rows, self._t, None] * estimates
