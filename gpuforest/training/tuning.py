"""Out-of-bag errors on a sample of rows, by which every "auto" is settled."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from gpuforest.backends.layout import Array
from gpuforest.backends.nested import map_arrays
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.sampling import Stream, some_rows, weights_of
from gpuforest.local.model import LocalFits, LocalModel
from gpuforest.local.systems import Penalty
from gpuforest.training.out_of_bag import OutOfBagFits

# A true likelihood has rows / 2 for its exponent. This is half as sure.
_TEMPERING = 4
# An effect's loss is nearly all noise, so its curve is flat, and a penalty that is too light costs
# far more than one that is too heavy.
_LEVEL_FOR_EFFECTS = 0.8
_FEW_ROWS, _MUCH_ERROR = 0.01, 0.15  # with normal noise, that share of the rows has 8.5%
_SIGNAL = 0.005, 2  # a gain of this share of the error, plus so many standard errors
# Pilots leave the tuning rows out altogether, if that loses no more than one cluster in so many.
SPARED = 12
_FEWEST_GROUPS = 500  # that tuning rows are confined to


def tuning_rows(runtime: Runtime, data: Dataset, seed: int) -> Array:
    """A twentieth: enough to rank settings that differ by a percent, and cheap beside the trees.

    Where groups are many, the rows come from so few of them that pilots can leave those out.
    """
    count, clusters = int(np.clip(data.n_kept // 20, 4096, 32768)), data.clusters
    spared, stream = data.n_clusters // SPARED, [seed, Stream.TUNING_ROWS]
    if _FEWEST_GROUPS <= spared < count <= data.n_kept // SPARED:
        chosen = np.random.default_rng(stream).permutation(data.n_clusters) < spared
        clusters = runtime.xp.where(runtime.backend.asarray(chosen)[clusters], clusters, -1)
    return some_rows(runtime, clusters, len(data.X_binned), count, stream)


def _stacked(penalties: list[Penalty]) -> Penalty:
    """Penalties of one shape as one, so that their systems are solved in one batch."""
    first = penalties[0]
    together = replace(
        first, ridge=1.0, shares=np.stack([each.ridge * each.shares for each in penalties])
    )
    if first.fold_shares is not None:
        ridges = np.array([each.ridge for each in penalties])[:, None, None]
        together.fold_shares = ridges * np.array([each.fold_shares for each in penalties])
    return together


@dataclass
class Tuner:
    runtime: Runtime
    model: LocalModel
    rows: Array
    penalty: str
    ridge: float | None  # None to tune it
    additive_share: float = 0.0  # that was taken out of the model's y
    results: list[tuple[str, str, float, int, float, float]] = field(default_factory=list)

    def errors(self, fits: OutOfBagFits, penalties: list[Penalty]) -> np.ndarray:
        """Squared errors (penalties, tuning rows); NaN for a row that is never out of bag.

        The penalties are on the host.
        """
        return self.residuals(fits, penalties) ** 2

    def residuals(self, fits: OutOfBagFits, penalties: list[Penalty]) -> np.ndarray:
        together = map_arrays(_stacked(penalties), self.runtime.backend.asarray)

        def read(batch: LocalFits) -> Array:
            return self.model.estimates(batch, together).swapaxes(0, 1)

        (y, exposures), estimates = self._outcomes, fits.read(read, penalties=len(penalties))
        return y - np.einsum("rpe,re->pr", estimates, exposures, order="C")

    @cached_property
    def _outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """The tuning rows' y, and what the reported values multiply to predict it.

        That is 1 for a mean, and the treatments for effects (Nie and Wager's R-loss). With
        instruments it is the treatments' fit on those, or the loss would reward confounding.
        """
        to_host = self.runtime.backend.to_host
        design, y, _ = self.model.data
        blocks = self.model.blocks
        exposures = np.ones((len(self.rows), 1))
        if blocks.treatments:
            factors = to_host(design[:, blocks.features :: 1 + blocks.features][self.rows])
            exposures, z = np.hsplit(factors, [blocks.treatments])
            if blocks.instrumented:
                exposures = z @ np.linalg.lstsq(z, exposures)[0]
        return to_host(y[self.rows]), exposures

    def worse(self, errors: np.ndarray, others: np.ndarray, share: float, sureness: float) -> bool:
        """Whether `errors` exceed `others` by that share, plus so many standard errors."""
        excess = errors - others
        margin = share * self.mean(others) + sureness * self.standard_error(excess)
        return self.mean(excess) > margin

    def finds_signal(self, errors: np.ndarray) -> bool:
        """Whether `errors` were taken, and are surely below those of predicting 0."""
        return errors.size > 0 and self.worse(self._outcomes[0] ** 2, errors, *_SIGNAL)

    def finds_misses(self, errors: np.ndarray) -> bool:
        """Whether a few rows have much of the error, as if the forest had missed something."""
        errors = np.sort(errors[~np.isnan(errors)])
        return bool(errors[int((1 - _FEW_ROWS) * len(errors)) :].sum() > _MUCH_ERROR * errors.sum())

    def support(self, errors: np.ndarray) -> np.ndarray:
        """A tempered likelihood for each row of errors, and 1 for the best.

        The least error alone is a poor guide where a curve is flat: it is noisy, and leans to light
        penalties, whose shape was learnt from the same rows.
        """
        means = self.mean(errors)
        if not means.min() > 0:  # an exact fit, or no row out of bag
            return 1.0 * ~(means > means.min())
        weights = self.weights[~np.isnan(errors[0])]
        rows = weights.sum() ** 2 / (weights**2).sum()
        return np.exp((1 - means / means.min()) * rows / _TEMPERING)

    def best(self, errors: np.ndarray) -> int:
        """The median of ascending penalties, by their support. Effects take a heavier one."""
        cumulative = np.cumsum(self.support(errors))
        level = _LEVEL_FOR_EFFECTS if self.model.blocks.treatments else 0.5
        return int(np.searchsorted(cumulative, level * cumulative[-1]))

    def mean(self, errors: np.ndarray) -> Any:
        """Along the last axis, of the errors that are known. NaN if none is."""
        unknown = np.isnan(errors)
        sums = np.einsum("...r,r", np.where(unknown, 0.0, errors), self.weights)
        with np.errstate(invalid="ignore"):
            return sums / np.einsum("...r,r", ~unknown, self.weights)

    def standard_error(self, errors: np.ndarray) -> float:
        weights = self.weights * ~np.isnan(errors)
        deviations = weights * np.nan_to_num(errors - self.mean(errors))
        return scipy.linalg.norm(deviations) / weights.sum() if weights.any() else 0.0

    def record(
        self, forest: str, rule: str, size: int, penalties: list[Penalty], errors: np.ndarray
    ) -> None:
        for penalty, error in zip(penalties, self.mean(errors), strict=True):
            self.results.append((forest, rule, self.additive_share, size, penalty.ridge, error))

    def table(self) -> dict[str, np.ndarray]:
        names = ("forest", "split_rule", "additive", "min_samples_leaf", "ridge", "error")
        return {
            name: np.array([row[place] for row in self.results]) for place, name in enumerate(names)
        }

    @cached_property
    def weights(self) -> np.ndarray:
        return weights_of(self.runtime, self.model.data.weights, self.rows)
