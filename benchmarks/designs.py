"""Simulated problems, where the truth is known. Most come from the local linear forest paper."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit


@dataclass(frozen=True)
class Problem:
    """Training rows and queries.

    `truth` is what a prediction is scored against: in a simulation the true mean or effect at
    each query, and otherwise `y_test`, the outcomes observed there.
    """

    X: np.ndarray
    y: np.ndarray
    queries: np.ndarray
    truth: np.ndarray
    y_test: np.ndarray | None = None
    treatment: np.ndarray | None = None  # a dose, or if `truth` has columns, arms from 0
    fit_arguments: dict = field(default_factory=dict)
    instrument: np.ndarray | None = None

    @property
    def factors(self):
        """What `fit` takes after y."""
        if self.treatment is None:
            return []
        treatment = self.treatment if self.truth.ndim == 1 else pd.Categorical(self.treatment)
        return [treatment] if self.instrument is None else [treatment, self.instrument]


# Means and effects take a point a row: in (−1, 1)^p for softplus, and otherwise in (0, 1)^p.


def friedman(U):
    wave = 10 * np.sin(np.pi * U[:, 0] * U[:, 1])
    return wave + 20 * (U[:, 2] - 0.5) ** 2 + 10 * U[:, 3] + 5 * U[:, 4]


def softplus(U):
    return np.logaddexp(0, 6 * U[:, 0])


def step(U):
    return 5.0 * (U[:, 0] > 0.5)


def waves(U):
    return 3 * np.sin(7 * U[:, 0]) * np.cos(6 * U[:, 1])


def peak(U):
    return 5 * np.exp(-25 * ((U[:, :3] - 0.5) ** 2).sum(axis=1)) + np.sin(10 * U[:, 0])


def nearly_linear(U):
    return U @ np.linspace(3, -3, U.shape[1]) + np.sin(3 * U[:, 0])


def friedman_slopes(U):
    wave = 10 * np.pi * np.cos(np.pi * U[:, 0] * U[:, 1])
    return np.c_[
        wave * U[:, 1], wave * U[:, 0], 40 * (U[:, 2] - 0.5), np.tile([10, 5], (len(U), 1))
    ]


def uneven_noise(U):
    """A standard deviation that grows 55-fold along the last column."""
    return np.exp(4 * (U[:, -1] - 0.5))


def steep_effect(U):
    return np.prod(2 * expit(20 * (U[:, :2] - 1 / 3)), axis=1)


def gentle_effect(U):
    return np.prod(1 + expit(20 * (U[:, :2] - 1 / 3)), axis=1)


def regression(mean, rows, columns, noise, seed=0, queries=2000):
    """`noise` is a standard deviation, or a function that gives each row's."""
    rng, spread = np.random.default_rng(seed), noise if callable(noise) else lambda _: noise
    low = -1 if mean is softplus else 0
    X, X_test = (rng.uniform(low, 1, (count, columns)) for count in (rows, queries))
    y, y_test = (mean(U) + spread(U) * rng.standard_normal(len(U)) for U in (X, X_test))
    return Problem(X, y, X_test, mean(X_test), y_test)


def experiment(effect, rows, confounded=False, seed=0, columns=20, queries=2000):
    """A binary treatment: a coin toss or, if confounded, likelier where the outcome is high."""
    rng = np.random.default_rng(seed)
    X, X_test = rng.random((rows, columns)), rng.random((queries, columns))
    propensity, baseline = (0.2 + 0.6 * X[:, 2], 4 * X[:, 2]) if confounded else (0.5, 0)
    treatment = (rng.random(rows) < propensity).astype(float)
    y = baseline + treatment * effect(X) + rng.standard_normal(rows)
    return Problem(X, y, X_test, effect(X_test), treatment=treatment)


def stepped_effect(U):
    return 1.0 + 2 * (U[:, 0] > 0.5) - (U[:, 1] > 0.3)


def nie_wager(setup, rows, seed=0, columns=6, queries=2000):
    """Setups A to D of Nie and Wager (2021), on the quasi-oracle estimation of effects."""
    rng, shape = np.random.default_rng(seed), (rows + queries, columns)
    X = rng.random(shape) if setup == "A" else rng.standard_normal(shape)
    a, b, c, d, e = X.T[:5]
    first, second, wave = np.maximum(a + b + c, 0), np.maximum(d + e, 0), np.sin(np.pi * a * b)
    baseline, propensity, effect = {
        "A": (wave + 2 * (c - 0.5) ** 2 + d + e / 2, wave.clip(0.1, 0.9), (a + b) / 2),
        "B": (np.maximum(np.maximum(a + b, c), 0) + second, 0.5, a + np.logaddexp(0, b)),
        "C": (2 * np.logaddexp(0, a + b + c), expit(-b - c), 1 + 0 * a),
        "D": ((first + second) / 2, 1 / (1 + np.exp(-a) + np.exp(-b)), first - second),
    }[setup]
    t = 1.0 * (rng.random(len(X)) < propensity)
    y = baseline + (t - 0.5) * effect + rng.standard_normal(len(X))
    return Problem(X[:rows], y[:rows], X[rows:], effect[rows:], treatment=t[:rows])


def clustered_trial(rows, seed=0, clusters=40, queries=2000):
    """A coin is tossed for each cluster. Two columns and part of the noise are the cluster's."""
    rng, groups = np.random.default_rng(seed), np.arange(rows) % clusters
    X = np.c_[rng.normal(size=(clusters, 2))[groups], rng.normal(size=(rows, 4))]
    t, X_test = 1.0 * (rng.random(clusters) < 0.5)[groups], rng.normal(size=(queries, 6))
    noise = 0.7 * rng.normal(size=clusters)[groups] + rng.normal(size=rows)
    y, effect = X[:, 0] + t * (1 + X[:, 2] / 2) + noise, 1 + X_test[:, 2] / 2
    return Problem(X, y, X_test, effect, treatment=t, fit_arguments={"groups": groups})


def rare_treatment(rows, seed=0, share=0.02, known=False, columns=6, queries=2000):
    """Treatment is three times as likely where the outcome is highest as where it is lowest."""
    rng = np.random.default_rng(seed)
    X, X_test = rng.random((rows, columns)), rng.random((queries, columns))
    propensity = share * (0.5 + X[:, 2])
    t = 1.0 * (rng.random(rows) < propensity)
    y = 2 * X[:, 2] + t * gentle_effect(X) + rng.standard_normal(rows)
    given = {"propensity": propensity} if known else {}
    return Problem(X, y, X_test, gentle_effect(X_test), treatment=t, fit_arguments=given)


def three_arms(effect, rows, seed=0, columns=10, queries=2000):
    """The last arm's effect is the other's, of other columns and with the other sign."""
    rng = np.random.default_rng(seed)
    X = rng.random((rows + queries, columns))
    effects = np.c_[np.zeros(len(X)), effect(X), -effect(X[:, 1:])]
    arms = (2 * X[:, 3:6] + rng.gumbel(size=(len(X), 3))).argmax(axis=1)
    y = 3 * X[:, 3] + effects[np.arange(len(X)), arms] + rng.standard_normal(len(X))
    return Problem(X[:rows], y[:rows], X[rows:], effects[rows:, 1:], treatment=arms[:rows])


def encouragement(effect, rows, seed=0, columns=10, queries=2000):
    """An offer moves half of the rows to take a treatment, which a hidden cause of y drives too."""
    rng = np.random.default_rng(seed)
    X, X_test = rng.random((rows, columns)), rng.random((queries, columns))
    offer, hidden = 1.0 * (rng.random(rows) < 0.3 + 0.4 * X[:, 2]), rng.standard_normal(rows)
    t = 1.0 * (hidden + 1.4 * offer + X[:, 3] > 1.2)
    y = 2 * X[:, 2] + t * effect(X) + hidden + 0.5 * rng.standard_normal(rows)
    return Problem(X, y, X_test, effect(X_test), treatment=t, instrument=offer)
