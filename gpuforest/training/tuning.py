"""Out-of-bag errors on a sample of rows, by which every "auto" is settled, and the penalty."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Forest
from gpuforest.local.model import LocalFits, LocalModel
from gpuforest.local.systems import Penalty
from gpuforest.training.out_of_bag import OutOfBagFits

# Finest around 1, where the error changes most.
_RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 2.0, 4.0, 8.0, 20.0, 100.0, 1e4)
# The penalty under which slopes are measured, as a share of each regressor's variance.
_STRENGTH_RIDGE = 0.1
# Rows that measure them: for the adaptive penalty, and for feature importances alone.
_SHAPE_ROWS, _IMPORTANCE_ROWS = 1024, 256
_LARGEST_SHARE = 1e4  # of the adaptive penalty, which by then has switched the feature off
# Once a query has so many neighbours, further trees change its fit little, and are left out.
_ENOUGH_VISITS, _FEWEST_TREES = 10_000, 32
# A true likelihood has rows / 2 for its exponent. This is half as sure.
_TEMPERING = 4


def tuning_rows(rows: int) -> int:
    """A twentieth: enough to rank settings that differ by a percent, and cheap beside the trees."""
    return int(np.clip(rows // 20, 4096, 32768))


class Strengths(NamedTuple):
    """For each regressor, means over lightly penalised fits."""

    explained: np.ndarray  # the variance of y among the neighbours that its slope explains
    squared_slopes: np.ndarray
    second_moments: np.ndarray


@dataclass
class Tuner:
    runtime: Runtime
    model: LocalModel
    rows: Array
    penalty: str
    ridge: float | None  # None to tune it
    results: list[tuple[str, str, int, float, float]] = field(default_factory=list)

    def choose_penalty(
        self, forest: Forest, gains: np.ndarray, rule: str, size: int
    ) -> tuple[Penalty, Strengths]:
        """For a grown forest, whose splits on the linear features have these `gains`."""
        trees = max(_FEWEST_TREES, int(forest.n_trees * _ENOUGH_VISITS / forest.visits))
        # A copy of the model, so that it keeps the summaries of these trees.
        fits = OutOfBagFits(
            self.runtime, replace(self.model), forest.first(trees), self.rows, trees
        )
        strengths = self.strengths(
            fits, _SHAPE_ROWS if self.penalty == "adaptive" else _IMPORTANCE_ROWS
        )
        penalties = self.penalties(self.shape(strengths, gains), _RIDGES)
        if len(penalties) == 1:
            return penalties[0], strengths
        errors = self.errors(fits, penalties)
        self.record("final", rule, size, penalties, errors)
        return penalties[self.best(errors)], strengths

    def strengths(self, fits: OutOfBagFits, most_rows: int) -> Strengths:
        def read(batch: LocalFits) -> Array:
            systems = batch.systems
            penalties = _STRENGTH_RIDGE * systems.variances
            penalties[:, self.model.blocks.effects] = 0
            squares = systems.slopes(penalties) ** 2
            parts = [squares * abs(systems.variances), squares, systems.second_moments]
            return self.runtime.xp.stack(parts, axis=1)

        places = slice(None, None, -(-len(self.rows) // most_rows))
        parts = fits.read(read, places)
        return Strengths(*(np.average(parts, 0, self._weights[places]) if parts.size else parts[0]))

    def shape(self, strengths: Strengths, gains: np.ndarray | None = None) -> Penalty:
        """The penalty at a ridge of 1, or for "identity" at about the features' own scale."""
        blocks, explained, second_moments = (
            self.model.blocks,
            strengths.explained,
            strengths.second_moments,
        )
        if blocks.treatments and gains is not None and gains.any():
            # Slopes of an effect are mostly noise; those of columns that are split on, less so.
            relevance = np.append(0, (gains / gains.max()) ** 2)
            explained = explained * np.tile(relevance, 1 + blocks.treatments)[1:]
        penalised = np.ones(blocks.regressors, bool)
        penalised[blocks.effects] = False
        shares, scale = penalised.astype(np.float64), 1.0
        if self.penalty == "adaptive" and explained[penalised].any():
            # Squared, because a slope that is only noise explains something too.
            evidence = (explained[penalised] / explained[penalised].max()) ** 2
            shares[penalised] = 1 / np.maximum(evidence / evidence.mean(), 1 / _LARGEST_SHARE)
        elif self.penalty == "identity" and second_moments.any():
            scale = float(np.median(second_moments[second_moments > 0]))
        return Penalty(scale, self.runtime.backend.asarray(shares), self.penalty != "identity")

    def penalties(self, shape: Penalty, ridges: tuple[float, ...]) -> list[Penalty]:
        """Those to try: only the user's, if there is one, and only one with nothing to penalise."""
        if self.ridge is not None:
            return [replace(shape, ridge=self.ridge)]
        ridges = ridges if self.model.blocks.features else (0.0,)
        return [replace(shape, ridge=shape.ridge * ridge) for ridge in ridges]

    def errors(self, fits: OutOfBagFits, penalties: list[Penalty]) -> np.ndarray:
        """Squared errors (penalties, tuning rows); NaN for a row that is never out of bag."""

        def read(batch: LocalFits) -> Array:
            estimates = [self.model.estimates(batch, penalty) for penalty in penalties]
            return self.runtime.xp.stack(estimates, axis=1)

        y, exposures = self._outcomes
        return ((y[:, None] - (fits.read(read) * exposures[:, None, :]).sum(axis=2)) ** 2).T

    @cached_property
    def _outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """The tuning rows' y, and what the reported values multiply to predict it.

        That is 1 for a mean, and the treatments for effects (Nie and Wager's R-loss). With
        instruments it is the treatments' fit on those, or the loss would reward confounding.
        """
        to_host, (design, y, _), blocks = (
            self.runtime.backend.to_host,
            self.model.data,
            self.model.blocks,
        )
        exposures = np.ones((len(self.rows), 1))
        if blocks.treatments:
            factors = to_host(design[:, blocks.features :: 1 + blocks.features][self.rows])
            exposures, z = np.hsplit(factors, [blocks.treatments])
            if blocks.instrumented:
                exposures = z @ np.linalg.lstsq(z, exposures)[0]
        return to_host(y[self.rows]), exposures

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
        return np.exp((1 - means / means.min()) * rows / _TEMPERING)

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
        return np.sqrt((deviations**2).sum()) / weights.sum() if weights.any() else 0.0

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
        if not weights.size:
            return np.ones(len(self.rows))
        return self.runtime.backend.to_host(weights[self.rows])
