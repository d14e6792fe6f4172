"""Wild values stay local, and rare effects are not taken for them."""

from functools import cache

import numpy as np
import pytest

from benchmarks import varied
from tests.common import friedman, make, rmse, smooth

QUERIES, TRUTH = friedman(2000, 5, 0, seed=1)


@cache
def clean_predictions(rows, **parameters):
    return make("local", 60, **parameters).fit(*friedman(rows, 5, 1)).predict(QUERIES)


@pytest.mark.parametrize("honest", [False, True])
@pytest.mark.parametrize("wild", [300, 1e5, -1e12])
def test_one_wild_y_spoils_few_predictions_and_none_the_other_way(wild, honest):
    X, y = friedman(2000, 5, 1)
    model = make("local", 60, honest=honest, blend=0)
    clean = clean_predictions(2000, honest=honest, blend=0)
    y[0] = wild
    changes = (model.fit(X, y).predict(QUERIES) - clean) * np.sign(wild)
    assert np.mean(changes > 5) < 0.015 and changes.min() > -3
    assert model.predict(X[:1])[0] / wild > 0.3  # it is kept, where it belongs
    assert model.feature_importances_[2:].min() > 0.03


def test_several_wild_y_in_a_small_table():
    X, y = friedman(120, 5, 1)
    y[:3] = 9999
    errors = make("local", 60).fit(X, y).predict(QUERIES) - TRUTH
    assert np.median(abs(errors)) < 2.5 and errors.min() > -15


def test_a_wild_y_on_the_device(cuda):
    X, y = smooth(150)
    y[0] = 1e4
    ours, twin = (
        make("local", 4, split_rule="cart", device=name).fit(X, y) for name in ("cuda", "cpu")
    )
    assert ours.predict(X[:1])[0] > 3000
    np.testing.assert_allclose(ours.prediction_interval(X), twin.prediction_interval(X), atol=1e-6)


def test_a_wild_outcome_leaves_other_effects_alone():
    (X, y), t = smooth(3000), np.arange(3000) % 2
    y, y[1] = y + t * X[:, 2], 0
    model = make("causal", 60)
    clean = model.fit(X, y, t, propensity=0.5).predict(X)
    y[1] = 1e5
    assert np.mean(abs(model.fit(X, y, t, propensity=0.5).predict(X) - clean) > 0.5) < 0.015


@pytest.mark.parametrize(("rows", "effect"), [(24, 50), (24, -1e6), (4, 12)])
def test_a_large_effect_on_few_rows(rows, effect):
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(3000) < rows, rng.random((3000, 3))]
    model = make("local", 100).fit(X, rng.normal(effect * X[:, 0] + 3 * X[:, 1]))
    assert model.predict([[1, 0.5, 0.5, 0.5]])[0] == pytest.approx(effect + 1.5, abs=3)


def test_the_far_end_of_a_trend_stays_in_the_local_fits():
    rng = np.random.default_rng(0)
    x, queries = rng.lognormal(sigma=2, size=(2, 5000, 1))
    model = make("local", 60).fit(x, rng.normal(x[:, 0]))
    np.testing.assert_allclose(model.predict(queries), queries[:, 0], rtol=0.03, atol=0.5)


def test_rare_claims_keep_their_part_of_the_mean():
    rng = np.random.default_rng(0)
    X, y = rng.random((4000, 3)), rng.random(4000) + 1000 * (np.arange(4000) < 20)
    assert make("local", 60).fit(X, y).predict(rng.random((20_000, 3))).mean() == pytest.approx(
        y.mean(), rel=0.35
    )


@pytest.mark.parametrize(
    "sentinels", [[-99999] * 3, [999] * 30, [-9, -8, -7, 99, 1e60]], ids=["few", "1%", "several"]
)
def test_sentinels_in_a_linear_feature(sentinels):
    X, y = friedman(3000, 5, 1)
    clean = rmse(clean_predictions(3000), TRUTH)
    X[: len(sentinels), 4] = sentinels
    model = make("local", 60).fit(X, y)
    assert rmse(model.predict(QUERIES), TRUTH) < 1.1 * clean
    assert model.predict_slopes(QUERIES[:200])[:, 4].mean() == pytest.approx(5, rel=0.1)
    assert np.isnan(model.predict_slopes(X[:3])[:, 4]).all()
    assert rmse(model.predict(X[:3]), y[:3]) < 4


@pytest.mark.parametrize(
    "values",
    [[1, 3, 7, 14, 28, 56, 90, 91, 100, 120, 180, 270, 360, 365], [0, 1, 2], 2 ** np.arange(9)],
    ids=["days", "counts", "doublings"],
)
def test_unevenly_spaced_values_are_no_sentinels(values):
    x = np.resize(values, (400, 1))
    slopes = make("local", 4, min_samples_leaf=200).fit(x, 2.0 * x[:, 0]).predict_slopes(x)
    np.testing.assert_allclose(slopes, 2, rtol=0.01)


def test_a_sentinel_in_a_dummy_leaves_its_slope():
    X, y = smooth(2000)
    X[:, 2] = np.where(np.arange(2000) < 5, -999, X[:, 2] < 0.5)
    model = make("local", 40, split_features=[0, 1]).fit(X, y + 2 * (X[:, 2] == 1))
    assert model.predict_slopes(X[5:200])[:, 2].mean() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("rule", ["cart", "residual"])
def test_importances_are_real_shares(rule):
    """Of a uniform column, a skewed one that explains 4%, and noise with a sentinel."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(3000), rng.lognormal(0, 2.5, 3000), rng.random(3000)]
    y, X[0, 2] = rng.normal(10 * X[:, 0] + 0.25 * np.log(X[:, 1])), -999
    importances = make("local", 60, split_rule=rule).fit(X, y).feature_importances_
    np.testing.assert_allclose(importances, [0.955, 0.045, 0], atol=0.04)


def test_a_heavy_tail_is_spread_thinly_and_keeps_its_mean():
    rng = np.random.default_rng(0)
    X, queries = rng.random((2, 4000, 3))
    y = rng.normal(X[:, 0]) + 50 * (np.arange(4000) < 10)
    errors = make("local", 60, blend=0).fit(X, y).predict(queries) - queries[:, 0]
    assert errors.mean() == pytest.approx(50 * 10 / 4000, abs=0.04) and errors.max() < 0.7


def test_wild_values_at_a_peak_stay_there():
    problem, _ = varied.table(1060)  # prices with little noise, whose highest come from one corner
    models = make("local", 16, min_samples_leaf=1, additive=0, n_stages=1), make("regressor", 100)
    ours, plain = (
        rmse(model.fit(problem.X, problem.y).predict(problem.queries), problem.truth)
        for model in models
    )
    assert ours < 1.1 * plain
