"""Expected values given x, out of bag, by which a forest of effects centres its columns.

Scores divide by some of these, so noise in them is costly. Those are calibrated: they keep only as
much of a forest's variation as surely predicts their target, and are otherwise a constant.
Arguments and results are on the host.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, log_expit, logit

from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.data.treatments import Treatment
from gpuforest.inference.sample import Sample
from gpuforest.local.equation import Equation
from gpuforest.training.outliers import tame_outcomes
from gpuforest.training.settings import FEWEST_TREES, LEAF_SIZES, LocalSettings, Settings
from gpuforest.training.train import train

# As in grf, a forest that only centres has at most a quarter of the trees: its errors enter at
# second order.
_TREE_SHARE = 4
_LEAST_LEAF = 15  # for what is divided by
_DOUBT = 1.5  # standard errors, within which agreement with the target counts for nothing
_ODDS_STEP, _STEEPEST = 2**-8, 4  # calibration pools the rows whose log odds are that close


@dataclass
class Centring:
    runtime: Runtime
    data: Dataset
    n_trees: int  # of the forest that is to be centred
    seed: int  # of the last forest that was grown

    @property
    def kept(self) -> np.ndarray | slice:
        return slice(None) if self.data.kept is None else self.data.kept

    @cached_property
    def sample(self) -> Sample:
        """Of the rows that are `kept`."""
        weights, clusters = map(
            self.runtime.backend.to_host, (self.data.weights, self.data.clusters)
        )
        return Sample.of_rows(weights, clusters, np.arange(len(self.data.X_binned))[self.kept])

    def treatment(self, treatment: Treatment) -> np.ndarray:
        """(n, k): its expected columns."""
        if (doses := treatment.doses) is None:
            fits = self._fits(treatment.values, linear=True)
            slope, _ = self._agreement(treatment.values, fits)  # not shrunk: nothing divides by it
            return self._mean(treatment.values) + slope * (fits - self._mean(fits))[:, None]
        if len(doses) == 2:
            return doses[0] + np.diff(doses) * self._chance(treatment.values == doses[1])[:, None]
        chances = np.transpose([self._chance(treatment.values == dose) for dose in doses])
        return chances[:, 1:] / chances.sum(axis=1, keepdims=True)

    def outcome(self, y: np.ndarray, t: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """The treatments' rough share of y is centred by their `expected` values themselves. An
        error in those is then in both centrings and cancels, where it would shrink the effects.
        """
        outcome = y[self.kept]
        rough = np.linalg.lstsq((t - expected)[self.kept], outcome - outcome.mean())[0]
        return self._fits(y - t @ rough, linear=True, least_leaf=1) + expected @ rough

    def covariance(self, t: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Given x, of two centred columns. The forest's fits are shrunk towards their mean."""
        fits, mean = self._fits(t * z, linear=False), self._mean(t * z)
        kept = min(math.prod(self._agreement(t * z, fits)), 1.0)
        if np.array_equal(t, z):  # by ratios, since a floor would hide that a variance is next to 0
            return mean * abs(fits) ** kept / self._mean(abs(fits) ** kept)
        return mean + kept * (fits - mean)

    def _fits(self, target: np.ndarray, linear: bool, least_leaf: int = _LEAST_LEAF) -> np.ndarray:
        """Unless `linear`, they keep to the target's range."""
        runtime, data = self.runtime, self.data
        self.seed += 1
        settings = Settings(
            max(FEWEST_TREES, self.n_trees // _TREE_SHARE),
            self.seed,
            leaf_sizes=tuple(size for size in LEAF_SIZES if size >= least_leaf),
            local=LocalSettings(linear_features="auto" if linear else []),
            thrifty=True,
        )
        # Wild values are left out: spread over their neighbours, they would make those wild too.
        whole = Equation(data.mask(runtime, runtime.backend.asarray(target[:, None])))
        forest = train(
            runtime, data, Equation(tame_outcomes(runtime, data, whole, settings)), settings
        )
        fits = runtime.backend.to_host(forest.predict_oob(runtime))[:, 0]
        return np.where(np.isnan(fits), self._mean(target), fits)

    def _mean(self, values: np.ndarray) -> float:
        return float(self.sample.weights @ values[self.kept])

    def _agreement(self, target: np.ndarray, fits: np.ndarray) -> tuple[float, float]:
        """The target's slope in the fits, and a trust that rises from 0 by chance to 1."""
        centred = fits - self._mean(fits)
        products = (target - self._mean(target)) * centred
        if not (sureness := self.sample.sureness(products[self.kept])) > _DOUBT:
            return 0.0, 0.0
        return self._mean(products) / self._mean(centred**2), 1 - (_DOUBT / sureness) ** 2

    def _chance(self, taken: np.ndarray) -> np.ndarray:
        """Platt's scaling of the fits' log odds. No chance is below what the sample could show."""
        fits, mean = self._fits(1.0 * taken, linear=False), self._mean(taken)
        if not (trust := self._agreement(1.0 * taken, fits)[1]):
            return np.full(len(fits), mean)
        least = min(mean, 1 - mean, 1 / self.sample.n_clusters) / 2
        # Where no neighbour was in an arm, the share of such rows that are in it is the better
        # guess.
        low, high = (
            np.clip(
                self._mean(own & beyond) / (self._mean(beyond) or 1.0), least, self._mean(own) / 2
            )
            for own, beyond in ((taken, fits < least), (~taken, fits > 1 - least))
        )
        odds = logit(np.clip(fits, low, 1 - high))
        steps, places = np.unique(np.rint(odds[self.kept] / _ODDS_STEP), return_inverse=True)
        steps *= _ODDS_STEP
        arms = [
            np.bincount(places, self.sample.weights * own[self.kept]) for own in (taken, ~taken)
        ]

        masses, farthest = sum(arms), abs(odds).max()

        def intercept(slope: float) -> float:
            def excess(shift: float) -> float:
                return masses @ expit(shift + slope * steps) - mean

            reach = 1 + slope * farthest
            return float(brentq(excess, logit(mean) - reach, logit(mean) + reach))

        def loss(slope: float) -> float:
            scaled = intercept(slope) + slope * steps
            return -(arms[0] @ log_expit(scaled) + arms[1] @ log_expit(-scaled))

        best = minimize_scalar(loss, bounds=(0, _STEEPEST), options={"xatol": 1e-3}).x
        return np.clip(expit(intercept(trust * best) + trust * best * odds), least, 1 - least)
