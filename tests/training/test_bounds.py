"""Predictions respect y's range, and trends go on beyond the data without turning back."""

import numpy as np
import pytest

from tests.common import make, smooth

rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 3))
index = 2 * X[:, 0] + rng.normal(size=1000)


def noisy(mean, noise):
    return np.random.default_rng(1).normal(mean, noise)


PILED = {
    "0 or 1": (index > 0, 0, 1),
    "a rare 1": (index > 6, 0, 1),
    "spending": (np.maximum(index, 0), 0, np.inf),
    "top-coded": (np.minimum(index, 2), -np.inf, 2),
}


@pytest.mark.parametrize(
    ("kind", "honest"), [("local", False), ("local", True), ("regressor", True)]
)
@pytest.mark.parametrize("outcome", PILED)
def test_nothing_passes_an_end_where_y_piles_up(outcome, kind, honest):
    y, low, high = PILED[outcome]
    model, queries = make(kind, 60, honest=honest).fit(X, y), 2 * X[:200]
    results = [
        model.predict(queries),
        model.predict_oob(),
        model.predict_quantiles(queries, [0.01, 0.99]),
    ]
    results += [model.confidence_interval(queries)] if honest else []
    assert all(low <= result.min() and result.max() <= high for result in results)
    if not honest and outcome == "spending":  # the other end is open
        assert results[0].max() > y.max()


@pytest.mark.parametrize("penalty", ["adaptive", "moment", "identity"])
def test_a_line_goes_on_without_a_penalty(device, penalty):
    x = smooth(300)[0][:, :1]
    model = make("local", 4, ridge=0, min_samples_leaf=2, penalty=penalty, device=device)
    far = np.array([[-1e4], [1.5], [100]])
    np.testing.assert_allclose(model.fit(x, 2 * x[:, 0]).predict(far), 2 * far[:, 0], rtol=1e-6)


@pytest.mark.parametrize(
    "setting", [{}, {"honest": True}, {"penalty": "moment"}, {"ridge": 1.0}], ids=str
)
def test_a_trend_never_turns_back(setting):
    X, _ = smooth(1000)
    model = make("local", 60, **setting).fit(X, noisy(3 * X[:, 0], 0.2))
    for places in ([1, 1.2, 1.5, 2, 3, 5, 100, 1e9], [-1e9, -100, -2, -0.5, -0.2, 0]):
        predicted = model.predict([[x, 0.5, 0.5] for x in places])
        assert np.diff(predicted).min() >= -1e-9 and np.ptp(predicted) > 0.05


def test_a_sentinel_that_only_the_queries_have_goes_no_further_than_a_range():
    X, _ = smooth(500)
    X[:, 1] = X[:, 1] < 0.5
    model = make("local", 60).fit(X, noisy(X @ [1, 2, 10], 0.05))
    predicted = model.predict([[-999, 0, 0.5], [0.5, -999, 0.5]])
    np.testing.assert_allclose(predicted, [4, 5.5], atol=0.3)


def test_an_effect_goes_on_and_never_turns_back():
    (X, _), t = smooth(3000), np.arange(3000) % 2 - 0.5
    y, queries = noisy(3 * t * X[:, 0], 0.1), [[x, 0.5, 0.5] for x in (1, 1.2, 2, 5, 100)]
    for ridge, least_rise in (("auto", 0), (0.1, 0.1)):  # tuning may let a trend level off soon
        model = make("causal", 60, ridge=ridge).fit(X, y, t, propensity=0, outcome_mean=0)
        effects, errors = model.predict(queries, True)
        assert np.diff(effects).min() >= -1e-9 and effects[1] > effects[0] + least_rise
        assert errors[-1] > errors[0]
    exact = make("causal", 8, ridge=0).fit(X, 3 * t * X[:, 0], t, propensity=0, outcome_mean=0)
    np.testing.assert_allclose(exact.predict(queries), [3, 3.6, 6, 15, 300], rtol=1e-6)
