"""A study's outcome, treatment and any instrument, read, checked and centred."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.backends.runtime import Runtime
from gpuforest.data.copies import cluster_copies
from gpuforest.data.dataset import Dataset
from gpuforest.data.treatments import Treatment
from gpuforest.data.vectors import read_numbers
from gpuforest.inference import overlap
from gpuforest.inference.scores import arm_scores, dose_scores
from gpuforest.local.equation import Equation
from gpuforest.training.centring import Centring
from gpuforest.warning import warn

_MEAN_NAMES = {"treatment": "propensity", "instrument": "instrument_mean"}
_USUAL_LEAF, _WEAKEST_CORRELATION = 5, 0.25
_RARITY = 0.75  # the power of a rare arm's variance by which leaves shrink
_LEAST_LEAF = 2  # with 1, some queries have no neighbour in the rare arm, and get wild effects


@dataclass
class Study:
    """Each column comes with its expectation given x. Arrays are on the host."""

    centring: Centring
    outcome: np.ndarray
    outcome_mean: np.ndarray
    treatment: Treatment
    propensity: np.ndarray  # (n, k)
    instrument: Treatment | None
    instrument_mean: np.ndarray | None  # (n, 1)

    @classmethod
    def read(
        cls, runtime: Runtime, data: Dataset, n_trees: int, seed: int, y: Any, given: dict[str, Any]
    ) -> "Study":
        """`given` has the other columns and their expectations or None, by their names in `fit`."""
        backend, rows, outcome_mean = runtime.backend, len(data.X_binned), given["outcome_mean"]
        y = backend.to_host(data.mask(runtime, read_numbers(backend, y, rows, "y")))
        if outcome_mean is not None:
            whole = np.full(rows, outcome_mean) if np.isscalar(outcome_mean) else outcome_mean
            outcome_mean = backend.to_host(read_numbers(backend, whole, rows, "outcome_mean"))
        factors = {
            name: Treatment.read(backend, given[name], rows, data.kept, name)
            for name in _MEAN_NAMES
            if name in given
        }
        if len(factors) > 1 and any(each.columns.shape[1] > 1 for each in factors.values()):
            raise ValueError(
                "The treatment and the instrument must be numbers, or two labels each."
            )
        columns = backend.asarray(np.column_stack([y, *(each.values for each in factors.values())]))
        centring = Centring(runtime, cluster_copies(runtime, data, columns), n_trees, seed)
        means = _expectations(centring, factors, given)
        treatment, propensity = factors["treatment"], means["treatment"]
        if outcome_mean is None:
            outcome_mean = centring.outcome(y, treatment.columns, propensity)
        instrument = factors.get("instrument"), means.get("instrument")
        return cls(centring, y, outcome_mean, treatment, propensity, *instrument)

    @cached_property
    def centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """y (n, 1), and t and z (n, k). Without an instrument, z is t."""
        t = self.treatment.columns - self.propensity
        z = self.instrument.columns - self.instrument_mean if self.instrument else t
        return (self.outcome - self.outcome_mean)[:, None], t, z

    @cached_property
    def counted(self) -> list[np.ndarray]:
        """`centred`, for the rows of positive weight."""
        return [each[self.centring.kept] for each in self.centred]

    def equation(self) -> Equation:
        runtime, data = self.centring.runtime, self.centring.data
        columns = self.centred if self.instrument else self.centred[:2]
        y, *factors = (data.mask(runtime, runtime.backend.asarray(each)) for each in columns)
        return Equation(y, factors[0], factors[1] if self.instrument else None)

    def leaf_size(self) -> int:
        """Not tuned: leaves that are best for the error carry a bias that intervals do not cover.

        A leaf needs that many rows of each arm, so a rare arm would make it wide, and biased. An
        instrument has less evidence in each row than the treatment would, and needs more of them.
        """
        factor, (_, t, z) = self.instrument or self.treatment, self.counted
        size = max(_USUAL_LEAF, self.centring.sample.n_clusters**0.25)
        if factor.doses is not None:
            share = np.bincount(factor.places[self.centring.kept]).min() / len(t)
            size *= (4 * share * (1 - share)) ** _RARITY
        if self.instrument:
            size /= max(abs(np.corrcoef(t.T, z.T)[0, 1]), _WEAKEST_CORRELATION)
        return max(_LEAST_LEAF, round(size))

    def divisors(self) -> np.ndarray:
        """What the counted rows' scores divide by: the arms' chances, or else one covariance.

        Warns the caller of `fit` where those are small.
        """
        sample, kept, (_, t, z) = self.centring.sample, self.centring.kept, self.centred
        if self.instrument is None and self.treatment.doses is not None:
            divisors = self.treatment.chances(self.propensity[kept])
            shares = np.bincount(self.treatment.places[kept], sample.weights)
            warning = overlap.poor_overlap((divisors / shares).min(axis=1), has_arms=True)
        else:
            weak = self.instrument and overlap.weak_instrument(sample, t[kept, 0], z[kept, 0])
            divisors = self.centring.covariance(t[:, 0], z[:, 0])[kept]
            relative = divisors / (sample.weights @ divisors)
            warning = weak or overlap.poor_overlap(relative, has_arms=False)
        if warning:
            warn(warning)
        return divisors

    def filled(self, effects: np.ndarray) -> np.ndarray:
        """Scores are valid with any effect that has not seen the row. Gaps take the overall one."""
        y, t, z = self.counted
        return np.where(np.isnan(effects), np.linalg.lstsq(z.T @ t, z.T @ y)[0].T, effects)

    def scores(self, effects: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        """(n, k), like `effects`."""
        kept, (y, t, z), scores = self.centring.kept, self.counted, np.full(effects.shape, np.nan)
        residuals = y[:, 0] - (t * effects[kept]).sum(axis=1)
        if divisors.ndim == 1:
            scores[kept] = dose_scores(effects[kept], residuals, z[:, 0], divisors)
        else:
            arms, step = self.treatment.places[kept], self.treatment.step
            scores[kept] = arm_scores(
                effects[kept], residuals / step, arms, divisors, self.centring.sample.weights
            )
        return scores

    def loss(self, effects: np.ndarray) -> float:
        """Nie and Wager's, of effects (n, k)."""
        weights, (y, t, z) = self.centring.sample.weights, self.counted
        if self.instrument:  # the rest of the treatment is confounded
            t = z * (weights @ (t * z)) / (weights @ z**2)
        return float(weights @ (y[:, 0] - (t * effects[self.centring.kept]).sum(axis=1)) ** 2)


def _expectations(
    centring: Centring, factors: dict[str, Treatment], given: dict[str, Any]
) -> dict[str, np.ndarray]:
    """What the user gave is checked before any forest is grown for the rest."""
    means, kept, sample = {}, centring.kept, centring.sample
    for name, factor in factors.items():
        if (stated := given[label := _MEAN_NAMES[name]]) is None:
            continue
        means[name] = factor.read_expected(
            centring.runtime.backend, stated, centring.data.kept, label
        )
        for own, mean in zip(factor.columns[kept].T, means[name][kept].T, strict=True):
            overlap.refuse_contradicted(sample, own, mean, label)
        if factor.doses is not None:
            overlap.refuse_impossible(factor.places[kept], factor.chances(means[name][kept]), label)
    for name, factor in factors.items():
        if name not in means:
            means[name] = centring.treatment(factor)
        for own, mean in zip(factor.columns[kept].T, means[name][kept].T, strict=True):
            overlap.refuse_decided(sample, own, mean, factor.doses is not None, name)
    return means
