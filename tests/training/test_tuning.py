"""What tuning chooses, on tables where the right choice is plain."""

import numpy as np
import pytest

from tests.common import friedman, make, rmse, smooth


def test_leaves_grow_with_the_noise():
    X, mean = smooth(4000, noise=0)
    noise = np.random.default_rng(1).normal(size=4000)
    rough = np.sign(np.sin(60 * X[:, 0]) * np.sin(9 * X[:, 1])) + X[:, 0] * 10
    assert make("local", 60).fit(X, rough + 0.01 * noise).min_samples_leaf_ <= 4
    assert make("local", 60).fit(X, mean + 5 * noise).min_samples_leaf_ >= 60


def test_steps_take_cart_splits_and_trends_take_residual_ones():
    X, _ = smooth(1500, p=8)
    noise = np.random.default_rng(1).normal(size=1500)
    boxes = (X[:, :4] > 0.5) @ [8, 4, 2, 1]
    assert make("local", 60, max_depth=4).fit(X, boxes + 0.05 * noise).split_rule_ == "cart"
    trend = X @ np.arange(8) + np.sin(9 * X[:, 0])
    assert make("local", 60, additive=0).fit(X, trend + 0.3 * noise).split_rule_ == "residual"


def test_the_pilots_forecast_the_error_of_many_more_trees():
    X, y = friedman(12_000, 5, 3)
    model = make("local", 400, min_samples_leaf=1, linear_features=[3]).fit(X, y)
    results = model.tuning_results_
    errors = results["error"][results["split_rule"] == model.split_rule_]
    kinds = results["forest"][results["split_rule"] == model.split_rule_]
    assert errors[kinds == "pilot"].min() == pytest.approx(errors[kinds == "final"].min(), rel=0.02)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_recorded_error_is_the_weighted_error_out_of_bag(weighted):
    X, y = smooth(500)
    w = np.random.default_rng(1).lognormal(0, 1.0 * weighted, 500)
    model = make(
        "local",
        40,
        min_samples_leaf=5,
        split_rule="cart",
        penalty="moment",
        blend=0,
        additive=0,
        n_stages=1,
    ).fit(X, y, w)
    results = model.tuning_results_
    (recorded,) = results["error"][results["ridge"] == model.ridge_]
    assert recorded == pytest.approx(np.average((y - model.predict_oob()) ** 2, weights=w))
    assert recorded < min(1.01 * results["error"].min(), results["error"][0])


def test_the_adaptive_penalty_spares_the_features_that_matter():
    X, _ = smooth(1600, p=30)
    mean = 6 * X[:, 0]
    y = mean + np.random.default_rng(1).normal(size=1600)
    adaptive, moment = (
        rmse(make("local", 40, penalty=penalty).fit(X[:600], y[:600]).predict(X[600:]), mean[600:])
        for penalty in ("adaptive", "moment")
    )
    assert adaptive < 0.7 * moment


def test_a_forest_that_falls_short_of_the_forecast_gets_smaller_leaves():
    """Subtrees of 95 rows each hold one hour, but leaves of 135 cannot."""
    rng = np.random.default_rng(0)
    hour = rng.integers(24, size=6000)
    mean, X = 1.0 * rng.integers(4, size=24)[hour], np.c_[hour, rng.random(6000)]
    model = make("local", 200, blend=0).fit(X, rng.normal(mean, 0.2))
    assert rmse(model.predict(X), mean) < 0.05
    results = model.tuning_results_
    assert len(set(results["min_samples_leaf"][results["forest"] == "final"])) > 1


@pytest.mark.parametrize("columns", [40, 2000])
def test_out_of_bag_does_not_flatter_noise(columns):
    """Screening chooses among 2,000 columns, and the penalty among 40."""
    gaps, covered = [], []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = rng.random((500, columns)), rng.normal(size=500)
        model = make("local", 100, blend=0).fit(X[:100], y[:100])
        gaps.append(1 - rmse(model.predict_oob(), y[:100]) ** 2 / y[:100].var())
        low, high = model.prediction_interval(X[100:], 0.9).T
        covered.append((low <= y[100:]) & (y[100:] <= high))
    assert np.mean(gaps) < 0.02 and np.mean(covered) > 0.86


def test_screening_keeps_a_column_that_no_line_sees():
    X, _ = smooth(1000, p=200)
    X[500:] = X[:500]
    X[500:, 0] = 1 - X[:500, 0]  # mirrored, so that no line sees it even by chance
    y = 20 * (X[:, 0] - 0.5) ** 2 + X[:, 1]
    assert {0, 1} <= set(make("local", 8).fit(X, y).linear_features_)
