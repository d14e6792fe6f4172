"""Data and small models that many tests share."""

import warnings

import numpy as np
import pandas as pd
import pytest

from gpuforest import (
    LocalLinearCausalForest,
    LocalLinearForestRegressor,
    LocalLinearInstrumentalForest,
    RandomForestClassifier,
    RandomForestRegressor,
)

KINDS = {
    "regressor": RandomForestRegressor,
    "classifier": RandomForestClassifier,
    "local": LocalLinearForestRegressor,
    "causal": LocalLinearCausalForest,
    "instrumental": LocalLinearInstrumentalForest,
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def make(kind, n_estimators=16, **parameters):
    """A small seeded model, on the CPU unless asked otherwise."""
    return KINDS[kind](n_estimators, **{"random_state": 0, "device": "cpu"} | parameters)


def untuned(n_estimators=16, **parameters):
    fixed = {"min_samples_leaf": 5, "split_rule": "cart", "ridge": 0.01, "penalty": "moment"}
    return make("local", n_estimators, **fixed | parameters)


def fit(model, X, y, **arguments):
    """Fit any kind of model to a numeric y. Classes are its thirds, and odd rows are treated."""
    if isinstance(model, RandomForestClassifier):
        y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    elif isinstance(model, LocalLinearCausalForest | LocalLinearInstrumentalForest):
        treatment = np.arange(len(y)) % 2
        known = {"treatment": treatment, "propensity": 0.5, "outcome_mean": 0.0}
        if isinstance(model, LocalLinearInstrumentalForest):
            known |= {"instrument": 2 * treatment + np.sin(np.arange(len(y))), "instrument_mean": 1}
        y, arguments = y * treatment, known | arguments
    return model.fit(X, y, **arguments)


def smooth(n=200, p=3, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, p))
    return X, np.sin(4 * X[:, 0]) + 2 * X[:, 1] + noise * rng.normal(size=n)


def friedman(n, p, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, p))
    a, b, c, d, e = X.T[:5]
    mean = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return X, mean + noise * rng.normal(size=n)


def messy(n=160, seed=0):
    """A frame with categories and gaps, its y, and weights (some 0) and groups to fit it with."""
    rng = np.random.default_rng(seed)
    X, y = smooth(n, seed=seed)
    level = rng.integers(5, size=n)
    frame = pd.DataFrame(np.where(rng.random(X.shape) < 0.05, np.nan, X), columns=[*"abc"])
    frame["colour"] = np.array(["red", "green", "blue", "grey", None])[level]
    frame["flag"] = rng.random(n) < 0.5
    weights = rng.uniform(0.5, 3, n) * (rng.random(n) > 0.05)
    return frame, y + level % 2, {"sample_weight": weights, "groups": rng.integers(n // 2, size=n)}


def outputs(model, X):
    """What every method and attribute of a fitted model gives, by name."""
    calls = {
        "predict": lambda: model.predict(X),
        "apply": lambda: model.apply(X),
        "forest_weights": lambda: model.forest_weights(X).toarray(),
        "predict_oob": lambda: model.predict_oob().astype(float),
        "feature_importances_": lambda: model.feature_importances_,
        "predict_proba": lambda: model.predict_proba(X),
        "predict_quantiles": lambda: model.predict_quantiles(X, [0.1, 0.5, 0.9]),
        "predict_slopes": lambda: model.predict_slopes(X, return_std=model.honest),
        "extrapolation_score": lambda: model.extrapolation_score(X),
        "average_treatment_effect": lambda: model.average_treatment_effect(),
    }
    if getattr(model, "honest", True):
        calls["confidence_interval"] = lambda: model.confidence_interval(X)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\d+ of \d+ rows have no")
        return {name: np.asarray(call()) for name, call in calls.items() if hasattr(model, name)}


def assert_same(actual, expected, atol=0.0):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=atol, err_msg=name)


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))
