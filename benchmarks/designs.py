"""Simulated problems, where the truth is known. Most come from the local linear forest paper."""

from dataclasses import dataclass, field

import numpy as np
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
    treatment: np.ndarray | None = None
    fit_arguments: dict = field(default_factory=dict)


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
