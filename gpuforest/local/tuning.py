"""Settling "auto" by out-of-bag error, on a sample of rows.

One deep pilot forest for each split rule is read at several leaf sizes, by widening each query's
leaf to the smallest subtree that is large enough. The penalty is then chosen on the real forest.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Array, Leaves, Neighbourhoods
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Forest
from gpuforest.forest.neighbours import whole_leaves
from gpuforest.local.model import Fit, LocalModel
from gpuforest.local.ridge import Penalty
from gpuforest.local.summaries import summarise, summary_size

RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1e4)
PILOT_RIDGES = (1e-5, 1e-3, 0.01, 0.05, 0.25, 1.5, 20.0)
UNTUNED_RIDGE = 0.1  # where no row is out of bag

_STRENGTH_RIDGE = 0.1
_STRENGTH_ROWS = 1024
_LARGEST_SHARE = 1e4

# Applies a function to the fits of some training rows, out of bag, and joins the results.
Reader = Callable[[Array, Callable[[Fit], Array]], Array]


class Trial(NamedTuple):
    """One forest's errors, at the ridge that suits it."""

    penalty: Penalty
    errors: np.ndarray  # squared, by tuning row; NaN for a row that is never out of bag


def tame(runtime: Runtime, y: Array, rows: Array) -> Array:
    """y within its 1-99% range widened by that range on each side, so that wild values cannot
    capture tuning. A target that is nearly always the same has no such range, and stays as it is.
    """
    sample = runtime.backend.to_host(y[rows])
    low = float(np.quantile(sample, 0.01, method="higher"))
    high = float(np.quantile(sample, 0.99, method="lower"))
    return runtime.xp.clip(y, 2 * low - high, 2 * high - low) if high > low else y


@dataclass
class Tuner:
    runtime: Runtime
    model: LocalModel  # with a tamed y
    rows: Array
    penalty: str
    ridge: float | None  # None to tune it
    results: list[dict[str, object]] = field(default_factory=list)

    def forest_reader(self, forest: Forest) -> Reader:
        model = replace(self.model)  # summaries of its own

        def reader(rows: Array, read: Callable[[Fit], Array]) -> Array:
            batches = model.map(self.runtime, forest, forest.out_of_bag(self.runtime, rows), read)
            return self.runtime.stack(batches, len(rows))

        return reader

    def pilot_readers(self, pilot: Forest) -> Callable[[int, int], Reader]:
        """``(size, trees)`` to a reader of the pilot's first trees, with leaves of at least `size`."""
        runtime, backend, xp = self.runtime, self.runtime.backend, self.runtime.xp
        leaves, queries = whole_leaves(runtime, pilot), pilot.out_of_bag(runtime, self.rows)
        row_bytes = self.model.query_bytes() + pilot.query_bytes

        def over_rows(work: Callable[[slice], Array], count: int) -> Array:
            return runtime.stack(runtime.map_rows(work, count, row_bytes, "Tuning"), count)

        found = over_rows(lambda span: pilot.find(runtime, queries.batch(span)), queries.size)

        def at_size(size: int, trees: int) -> Reader:
            def widen(span: slice) -> Array:
                firsts, counts = backend.widen(pilot.trees, leaves, found[span], size)
                return (firsts << 32 | counts)[:, :trees]

            runs = over_rows(widen, queries.size)
            distinct, numbers = xp.unique(runs, return_inverse=True)
            numbers = xp.where(runs < 0, -1, numbers.reshape(runs.shape))
            firsts, counts = xp.maximum(distinct >> 32, 0), xp.maximum(distinct & (2**32 - 1), 1)
            wide = Leaves(leaves.begins[firsts], leaves.ends[firsts + counts - 1], leaves.members)
            summaries = summarise(
                runtime, wide, self.model.data, summary_size(self.model.data) // 4
            )

            def reader(rows: Array, read: Callable[[Fit], Array]) -> Array:
                own, asked = (
                    numbers[xp.searchsorted(self.rows, rows)],
                    pilot.out_of_bag(runtime, rows),
                )

                def work(span: slice) -> Array:
                    neighbourhoods = Neighbourhoods(xp.ascontiguousarray(own[span]), wide)
                    return read(
                        self.model.fit(runtime, asked.batch(span), neighbourhoods, summaries)
                    )

                return over_rows(work, len(rows))

            return reader

        return at_size

    def few_rows(self, most: int) -> Array:
        return self.runtime.xp.ascontiguousarray(self.rows[:: -(-len(self.rows) // most)])

    def strengths(self, reader: Reader) -> np.ndarray:
        """(3, q) means over lightly penalised fits: the variance of y that each slope explains
        among the neighbours, the squared slope, and the feature's second moment.
        """
        xp, free = self.runtime.xp, self.model.unpenalised()

        def read(fit: Fit) -> Array:
            penalties = _STRENGTH_RIDGE * fit.systems.variances
            if free:
                penalties[:, free] = 0
            squares = fit.systems.slopes(penalties) ** 2
            parts = [squares * abs(fit.systems.variances), squares, fit.systems.second_moments]
            return xp.stack(parts, axis=1)

        rows = self.few_rows(_STRENGTH_ROWS)
        parts = self.runtime.backend.to_host(reader(rows, read))
        return np.average(parts, axis=0, weights=self._weights(rows)) if parts.size else parts[0]

    def shape(self, strengths: np.ndarray) -> Penalty:
        """The penalty at a ridge of 1, or for "identity" at about the features' own scale."""
        explained, _, second_moments = strengths
        penalised = np.ones(len(explained), bool)
        penalised[self.model.unpenalised()] = False
        shares, scale = penalised.astype(np.float64), 1.0
        if self.penalty == "adaptive" and explained[penalised].any():
            mean = explained[penalised].mean()
            shares *= mean / np.maximum(explained, mean / _LARGEST_SHARE)
        elif self.penalty == "identity" and second_moments.any():
            scale = float(np.median(second_moments[second_moments > 0]))
        return Penalty(scale, self.runtime.backend.asarray(shares), self.penalty != "identity")

    def trial(
        self, reader: Reader, shape: Penalty, ridges: tuple[float, ...], **setting: object
    ) -> Trial:
        xp = self.runtime.xp
        tried = [shape.ridge * ridge for ridge in ridges] if self.ridge is None else [self.ridge]
        penalties = [replace(shape, ridge=ridge) for ridge in tried]

        def read(fit: Fit) -> Array:
            estimates = xp.stack(
                [self.model.estimate(fit, penalty) for penalty in penalties], axis=1
            )
            return self.model.misfit(estimates, fit.batch.rows) ** 2

        errors = self.runtime.backend.to_host(reader(self.rows, read)).T
        means = [self.mean(row) for row in errors]
        self.results += [
            {**setting, "ridge": ridge, "error": mean}
            for ridge, mean in zip(tried, means, strict=True)
        ]
        if np.isnan(means[0]):
            ridge = UNTUNED_RIDGE * shape.ridge if self.ridge is None else self.ridge
            return Trial(replace(shape, ridge=ridge), errors[0])
        best = int(np.argmin(means))
        return Trial(penalties[best], errors[best])

    def mean(self, errors: np.ndarray) -> float:
        known = ~np.isnan(errors)
        return (
            float(np.average(errors[known], weights=self._weights(self.rows)[known]))
            if known.any()
            else np.nan
        )

    def standard_error(self, errors: np.ndarray) -> float:
        known = ~np.isnan(errors)
        weights = self._weights(self.rows)[known]
        return (
            float(np.linalg.norm(weights * (errors[known] - self.mean(errors))) / weights.sum())
            if known.any()
            else np.nan
        )

    def _weights(self, rows: Array) -> np.ndarray:
        weights = self.model.data.weights
        return self.runtime.backend.to_host(weights[rows]) if weights.size else np.ones(len(rows))

    def table(self) -> dict[str, np.ndarray]:
        names = ("forest", "split_rule", "min_samples_leaf", "ridge", "error")
        return {name: np.array([result[name] for result in self.results]) for name in names}
