"""Slopes as differences of the estimates."""

import numpy as np
import pytest

from benchmarks.designs import friedman_slopes
from tests.common import friedman, make, smooth


@pytest.mark.parametrize("additive", [0, 1])
@pytest.mark.parametrize("rule", ["cart", "residual"])
def test_mean_slopes_do_not_depend_on_what_tuning_chose(rule, additive):
    """A dummy, a count, a normal and a skewed column, and a rare dummy that the ridge drops."""
    rng, n = np.random.default_rng(0), 8000
    X = np.c_[rng.random(n) < 0.5, rng.poisson(3, n), rng.normal(size=n), rng.lognormal(size=n)]
    X, truth = np.c_[X, rng.random(n) < 0.08, rng.random((n, 2))], [1, 0.5, 1, 0.5, 1]
    y = rng.normal(X[:, :5] @ truth + 10 * (X[:, 5] > 0.5) * (X[:, 6] > 0.5), 0.7)
    model = make("local", 60, split_rule=rule, additive=additive).fit(X, y)
    np.testing.assert_allclose(model.predict_slopes(X[:500]).mean(axis=0)[:5], truth, rtol=0.15)


def test_a_dummys_slope_is_its_effect_at_each_query(device):
    X, _ = smooth(600)
    X[:, 0] = X[:, 0] > 0.5
    y = np.random.default_rng(1).normal(X[:, 0] * 4 * X[:, 1], 0.1)
    chosen = {"min_samples_leaf": 10, "split_rule": "cart", "additive": 0.7, "n_stages": 2}
    model = make("local", 20, device=device, **chosen).fit(X, y)
    slopes = model.predict_slopes(X[:50])[:, 0]
    off, on = (model.predict(np.c_[np.full(50, value), X[:50, 1:]]) for value in (0, 1))
    assert np.ptp(slopes - (on - off)) < 1e-9  # all that is added is the residuals' one trend
    np.testing.assert_allclose(slopes, 4 * X[:50, 1], atol=0.25)


def test_curved_features_keep_their_slopes_and_are_covered():
    (X, y), (queries, _) = friedman(2000, 5, 1), friedman(200, 5, 0, seed=1)
    model, truth = make("local", 200, honest=True).fit(X, y), friedman_slopes(queries)
    slopes, errors = model.predict_slopes(queries, return_std=True)
    np.testing.assert_allclose(slopes, model.predict_slopes(queries))
    assert ((slopes * truth).sum(axis=0) / (truth**2).sum(axis=0)).min() > 0.8
    assert np.mean(abs(slopes - truth) < 1.96 * errors, axis=0).min() > 0.8
    assert errors.mean() < 2.5


def test_only_gaps_constants_and_copies_have_no_slope():
    X, y = smooth(400)
    X = np.c_[X, 3 * X[:, 2], np.ones(400)]
    X[::4, 1] = np.nan
    expected = np.isnan(X) | [False, False, True, True, True]
    np.testing.assert_array_equal(np.isnan(make("local").fit(X, y).predict_slopes(X)), expected)


def test_slopes_are_in_the_tables_units_and_a_wild_y_leaves_most_alone():
    X, y = smooth(1000, noise=0.1)
    y[0] = 1e6
    slopes = (
        make("local", 40)
        .fit(X * [1, 1e-6, 1] + [0, 5, 0], y)
        .predict_slopes(X[1:200] * [1, 1e-6, 1] + [0, 5, 0])
    )
    assert np.median(slopes[:, 1]) == pytest.approx(2e6, rel=0.1)


@pytest.mark.parametrize("ridge", ["auto", 0])
def test_steps_stay_sound_at_a_heap_of_zeros_and_at_the_edge(ridge):
    X, _ = smooth(1000)
    X[::2, 0] = 0
    y = np.random.default_rng(1).normal(2 * X[:, 0] + np.sin(3 * X[:, 1]), 0.1)
    model = make("local", 60, ridge=ridge, n_stages=2, min_samples_leaf=10).fit(X, y)
    np.testing.assert_allclose(model.predict_slopes(X[:200])[:, 0], 2, atol=1)
