"""Out-of-bag errors of local models on a sample of rows, by which every "auto" is settled."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Array, Leaves, Neighbourhoods
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Forest
from gpuforest.forest.neighbours import whole_leaves
from gpuforest.local.model import Fit, LocalModel
from gpuforest.local.ridge import Penalty
from gpuforest.local.summaries import summarise, summary_size

_RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 2.0, 4.0, 8.0, 20.0, 100.0, 1e4)

_STRENGTH_RIDGE = 0.1
_LARGEST_SHARE = 1e4
_ENOUGH_VISITS, _FEWEST_TREES = 10_000, 32

# Applies a function to the out-of-bag fits of some of the tuning rows, and joins the results.
Reader = Callable[[slice, Callable[[Fit], Array]], Array]


class Strengths(NamedTuple):
    """Means (q,) over lightly penalised fits."""

    explained: np.ndarray  # the variance of y among the neighbours that each slope explains
    squared_slopes: np.ndarray
    second_moments: np.ndarray


class Tamed(NamedTuple):
    for_tuning: Array  # targets
    weights: Array  # for tuning, optional
    for_growing: Array  # targets


def tame(runtime: Runtime, targets: Array, weights: Array, rows: Array) -> Tamed:
    """Keep a few wild y from capturing tuning, and absurd ones from capturing the splits.

    Wild is beyond the 1-99% range by four such ranges. In tuning, such rows are clipped and all but
    lose their weight. Trees see a heavy tail as it is, and only what lies a thousand times further
    out as clipped. A y that is nearly always the same has no range, and nothing wild.
    """
    xp, y = runtime.xp, targets[:, 0]
    sample = runtime.backend.to_host(y[rows])
    low = float(np.quantile(sample, 0.01, method="higher"))
    high = float(np.quantile(sample, 0.99, method="lower"))
    reach = 4 * (high - low)
    if reach == 0 or not (wild := (y < low - reach) | (y > high + reach)).any():
        return Tamed(targets, weights, targets)
    clipped = targets.copy()
    clipped[:, 0] = xp.clip(y, low - reach, high + reach)
    weights = xp.where(wild, 1e-9, 1.0) * (weights if weights.size else 1.0)
    return Tamed(
        clipped, weights, xp.where(abs(targets - clipped) > 1000 * reach, clipped, targets)
    )


@dataclass
class Tuner:
    runtime: Runtime
    model: LocalModel  # with a tamed y
    rows: Array
    penalty: str
    ridge: float | None  # None to tune it
    results: list[tuple[str, str, int, float, float]] = field(default_factory=list)

    def settle(
        self, forest: Forest, relevance: Array, rule: str, size: int
    ) -> tuple[Penalty, Strengths]:
        """The penalty for a grown forest."""
        reader = self._forest_reader(forest)
        strengths = self.strengths(reader, 1024 if self.penalty == "adaptive" else 256)
        penalties = self.penalties(self.shape(strengths, relevance), _RIDGES)
        if len(penalties) == 1:
            return penalties[0], strengths
        errors = self.errors(reader, penalties)
        self.record("final", rule, size, penalties, errors)
        return penalties[self.best(errors)], strengths

    def _forest_reader(self, forest: Forest) -> Reader:
        """Once a query has many neighbours, further trees change little, and are left out."""
        forest = forest.first(
            max(_FEWEST_TREES, int(forest.n_trees * _ENOUGH_VISITS / forest.visits))
        )
        model = replace(self.model)  # with summaries of its own

        def reader(places: slice, read: Callable[[Fit], Array]) -> Array:
            queries = forest.out_of_bag(self.runtime, self.rows[places].copy())
            return self.runtime.stack(model.map(self.runtime, forest, queries, read), queries.size)

        return reader

    def pilot_readers(self, pilot: Forest) -> Callable[[int], Callable[[int], Reader]]:
        """``readers(size)(trees)`` reads the pilot's first trees as if leaves had at least `size`
        rows: each query's leaf is widened to the smallest subtree that has.
        """
        runtime, backend, xp = self.runtime, self.runtime.backend, self.runtime.xp
        leaves, queries = whole_leaves(runtime, pilot), pilot.out_of_bag(runtime, self.rows)
        row_bytes = self.model.query_bytes() + pilot.query_bytes

        def over_rows(work: Callable[[slice], Array], count: int) -> Array:
            return runtime.stack(runtime.map_rows(work, count, row_bytes, "Tuning"), count)

        found = over_rows(lambda span: pilot.find(runtime, queries.batch(span)), queries.size)

        def at_size(size: int) -> Callable[[int], Reader]:
            def widen(span: slice) -> Array:
                firsts, counts = backend.widen(pilot.trees, leaves, found[span], size)
                return firsts << 32 | counts

            runs = over_rows(widen, queries.size)
            distinct, numbers = xp.unique(runs, return_inverse=True)
            numbers = xp.where(runs < 0, -1, numbers.reshape(runs.shape))
            firsts, counts = xp.maximum(distinct >> 32, 0), xp.maximum(distinct & (2**32 - 1), 1)
            wide = Leaves(leaves.begins[firsts], leaves.ends[firsts + counts - 1], leaves.members)
            summaries = summarise(
                runtime, wide, self.model.data, summary_size(self.model.data) // 4
            )

            def reader(trees: int, places: slice, read: Callable[[Fit], Array]) -> Array:
                asked = pilot.out_of_bag(runtime, self.rows[places].copy())

                def work(span: slice) -> Array:
                    own = Neighbourhoods(xp.ascontiguousarray(numbers[places][span, :trees]), wide)
                    return read(self.model.fit(runtime, asked.batch(span), own, summaries))

                return over_rows(work, asked.size)

            return lambda trees: partial(reader, trees)

        return at_size

    def strengths(self, reader: Reader, most_rows: int) -> Strengths:
        xp, free = self.runtime.xp, self.model.unpenalised()

        def read(fit: Fit) -> Array:
            penalties = _STRENGTH_RIDGE * fit.systems.variances
            if free:
                penalties[:, free] = 0
            squares = fit.systems.slopes(penalties) ** 2
            parts = [squares * abs(fit.systems.variances), squares, fit.systems.second_moments]
            return xp.stack(parts, axis=1)

        places = slice(None, None, -(-len(self.rows) // most_rows))
        parts = self.runtime.backend.to_host(reader(places, read))
        return Strengths(*(np.average(parts, 0, self._weights[places]) if parts.size else parts[0]))

    def shape(self, strengths: Strengths, relevance: Array = 1.0) -> Penalty:
        """The penalty at a ridge of 1, or for "identity" at about the features' own scale."""
        # Squared, because a slope that is only noise explains something too.
        explained = strengths.explained * relevance
        explained = (explained / max(explained.max(initial=0), 1e-300)) ** 2
        second_moments = strengths.second_moments
        penalised = np.ones(len(explained), bool)
        penalised[self.model.unpenalised()] = False
        shares, scale = penalised.astype(np.float64), 1.0
        if self.penalty == "adaptive" and explained[penalised].any():
            mean = explained[penalised].mean()
            shares *= mean / np.maximum(explained, mean / _LARGEST_SHARE)
        elif self.penalty == "identity" and second_moments.any():
            scale = float(np.median(second_moments[second_moments > 0]))
        return Penalty(scale, self.runtime.backend.asarray(shares), self.penalty != "identity")

    def penalties(self, shape: Penalty, ridges: tuple[float, ...]) -> list[Penalty]:
        """Those to try: only the user's, if there is one, and only one with nothing to penalise."""
        if self.ridge is not None:
            return [replace(shape, ridge=self.ridge)]
        ridges = ridges if len(self.model.features.columns) else (0.0,)
        return [replace(shape, ridge=shape.ridge * ridge) for ridge in ridges]

    def errors(self, reader: Reader, penalties: list[Penalty]) -> np.ndarray:
        """Squared errors (penalties, tuning rows); NaN for a row that is never out of bag."""

        def read(fit: Fit) -> Array:
            estimates = [self.model.estimate(fit, penalty) for penalty in penalties]
            return self.model.misfit(self.runtime.xp.stack(estimates, axis=1), fit.batch.rows) ** 2

        return self.runtime.backend.to_host(reader(slice(None), read)).T

    def support(self, errors: np.ndarray) -> np.ndarray:
        """A tempered likelihood for each row of errors, and 1 for the best.

        The least error alone is a poor guide where a curve is flat: it is noisy, and leans to light
        penalties, whose shape was learnt from the same rows.
        """
        means = np.array([self.mean(row) for row in errors])
        if not means.min() > 0:  # an exact fit, or no row out of bag
            return 1.0 * ~(means > means.min())
        weights = self._weights[~np.isnan(errors[0])]
        rows = weights.sum() ** 2 / (weights**2).sum()
        return np.exp((1 - means / means.min()) * rows / 4)

    def best(self, errors: np.ndarray) -> int:
        """The median of ascending penalties, by their support."""
        cumulative = np.cumsum(self.support(errors))
        return int(np.searchsorted(cumulative, cumulative[-1] / 2))

    def mean(self, errors: np.ndarray) -> float:
        known = ~np.isnan(errors)
        return np.average(errors[known], weights=self._weights[known]) if known.any() else np.nan

    def standard_error(self, errors: np.ndarray) -> float:
        weights = self._weights * ~np.isnan(errors)
        deviations = weights * np.nan_to_num(errors - self.mean(errors))
        return np.sqrt((deviations**2).sum()) / max(weights.sum(), 1e-300)

    def record(
        self, forest: str, rule: str, size: int, penalties: list[Penalty], errors: np.ndarray
    ) -> None:
        for penalty, row in zip(penalties, errors, strict=True):
            self.results.append((forest, rule, size, penalty.ridge, self.mean(row)))

    def table(self) -> dict[str, np.ndarray]:
        names = ("forest", "split_rule", "min_samples_leaf", "ridge", "error")
        return {
            name: np.array([row[place] for row in self.results]) for place, name in enumerate(names)
        }

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = self.model.data.weights
        return (
            self.runtime.backend.to_host(weights[self.rows])
            if weights.size
            else np.ones(len(self.rows))
        )
