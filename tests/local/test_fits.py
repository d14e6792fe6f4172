"""Local fits on inputs that have broken others."""

import numpy as np
import pytest

from gpuforest.backends.cpu import CpuBackend
from tests.common import every_kind, fit, make, messy, rmse, smooth, untuned


@pytest.mark.parametrize("ridge", [0, 0.01, "auto"])
@pytest.mark.parametrize("redundant", ["copy", "constant", "last dummy"])
def test_a_redundant_column_does_no_harm(redundant, ridge):
    X, truth = smooth(900, p=2, noise=0)
    dummies = np.eye(3)[np.arange(900) % 3]
    X, truth = np.c_[X, dummies[:, :2]], truth + dummies[:, 0]
    y = truth + np.random.default_rng(1).normal(0, 0.3, 900)
    extra = {"copy": X[:, 0], "constant": np.full(900, 0.1), "last dummy": dummies[:, 2]}[redundant]
    model = untuned(40, ridge=ridge, split_features=[0, 1, 2, 3])
    without, with_it = (
        rmse(model.fit(table[:600], y[:600]).predict(table[600:]), truth[600:])
        for table in (X, np.c_[X, extra])
    )
    assert with_it < 1.05 * without


@pytest.mark.parametrize("penalty", ["adaptive", "moment", "identity"])
@pytest.mark.parametrize("rule", ["cart", "residual"])
def test_units_and_origin_matter_only_to_the_identity_penalty(penalty, rule):
    X, y = smooth()
    model = untuned(
        penalty=penalty, split_rule=rule, blend=0, ridge="auto" if rule == "cart" else 0.1
    )
    first, second = (model.fit(Z, y).predict(Z) for Z in (X, X * [1e-6, 1, 1] + [0, 1e6, 0]))
    assert np.allclose(first, second, rtol=0, atol=1e-6) == (penalty != "identity")


def test_a_plane_on_unlike_scales_is_recovered(device):
    X = smooth(p=2)[0] * [1e3, 1e-2] + [5e4, 0]
    y = 1 + 2 * X[:, 0] - 3 * X[:, 1]
    model = untuned(8, ridge=0, device=device).fit(X[20:], y[20:])
    np.testing.assert_allclose(model.predict(X[:20]), y[:20], rtol=0, atol=1e-6 * y.std())
    np.testing.assert_allclose(model.predict_slopes(X[:20]), [[2, -3]] * 20, rtol=1e-4)


def test_one_leaf_of_all_rows_is_weighted_least_squares(device):
    X, y = smooth()
    w, D = np.random.default_rng(1).uniform(0.1, 5, 200), np.c_[np.ones(200), X]
    theta = np.linalg.solve(D.T * w @ D, D.T * w @ y)
    model = untuned(2, max_samples=1.0, min_samples_leaf=200, ridge=0, device=device).fit(X, y, w)
    np.testing.assert_allclose(model.predict(X), D @ theta, atol=1e-7)
    np.testing.assert_allclose(model.predict_slopes(X[:2]), [theta[1:]] * 2, atol=1e-7)


@pytest.mark.parametrize(
    "setting",
    [{"ridge": 1e300, "penalty": penalty} for penalty in ("adaptive", "moment", "identity")]
    + [{"linear_features": []}],
)
def test_a_huge_ridge_or_no_features_give_the_plain_forest(device, setting):
    X, y = smooth(100)
    model = untuned(4, device=device, **setting).fit(X, y)
    np.testing.assert_allclose(model.predict(X), model.forest_weights(X) @ y, atol=1e-9)


@pytest.mark.parametrize(("rule", "unknown"), [("cart", 1), ("residual", 0)])
def test_the_coefficient_of_a_discrete_feature_is_right_or_nan(rule, unknown):
    """CART's leaves each hold one value of it, and those of residual splits several."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(5, size=2000), rng.random(2000)]
    y = 2 * X[:, 0] + np.sin(4 * X[:, 1]) + rng.normal(0, 0.3, 2000)
    slopes = (
        make("local", 50, split_rule=rule, ridge=1e-4, min_samples_leaf=20)
        .fit(X, y)
        .predict_slopes(X[:300])[:, 0]
    )
    assert np.isnan(slopes).mean() == pytest.approx(unknown, abs=0.05)
    assert (abs(slopes[~np.isnan(slopes)] - 2) < 0.7).all()


def test_a_typing_error_in_a_query_is_contained_and_flagged():
    X, y = smooth(1000, noise=0.5)
    model, typos = make("local", 50).fit(X, y), X[:60] + 100 * X.std() * np.tile(np.eye(3), (20, 1))
    predicted = model.predict(typos)
    assert y.min() - 2 * np.ptp(y) < predicted.min() <= predicted.max() < y.max() + 2 * np.ptp(y)
    assert model.extrapolation_score(typos).min() > 50
    assert np.quantile(model.extrapolation_score(X), 0.95) < 3


@pytest.mark.parametrize("n", [4000, pytest.param(10**6, marks=pytest.mark.large)])
def test_a_query_reads_no_rows_of_a_large_leaf(n, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(n, 4))
    model = untuned(8).fit(X, X @ [1, 2, 3, 4] + rng.normal(size=n))
    expected, moments = model.predict(X[:50]), CpuBackend.moments

    def without_rows(backend, neighbourhoods, summaries, data, origins):
        data = data._replace(y=np.full(n, np.nan))
        return moments(backend, neighbourhoods, summaries, data, origins)

    monkeypatch.setattr(CpuBackend, "moments", without_rows)
    np.testing.assert_array_equal(model.predict(X[:50]), expected)
    np.testing.assert_allclose(expected, X[:50] @ [1, 2, 3, 4], atol=0.3)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", ["constant y", "constant X", "no X", "p > n", "leaf > n", "n = 8"])
@every_kind
def test_degenerate_data_gives_finite_predictions(kind, case):
    X, y = smooth(*{"p > n": (12, 30), "n = 8": (8, 2)}.get(case, (40, 3)))
    table = {"constant X": 0 * X + 0.1, "no X": X * np.nan}.get(case, X)
    model = make(kind, **({"min_samples_leaf": 1000} if case == "leaf > n" else {}))
    fit(model, table, 0 * y + 0.1 if case == "constant y" else y)
    assert np.isfinite(model.predict(X)).all()
    assert np.isfinite(model.feature_importances_).all()


def test_weights_that_span_many_orders_of_magnitude():
    X, y = smooth(300)
    X = np.c_[X, 86400 * X[:, 1], np.floor(5 * X[:, 1])]
    weights = 10.0 ** np.random.default_rng(1).uniform(-80, 0, 300)
    assert np.isfinite(make("local", 30).fit(X, y, weights).predict(X)).all()


def test_one_row_gives_a_model_or_a_plain_error():
    for kind in ("regressor", "classifier", "local"):
        assert make(kind).fit([[1, 2]], [3]).predict([[0, 5]]) == 3
    with pytest.raises(ValueError, match="An honest tree needs 2 rows"):
        make("local", honest=True).fit([[1, 2]], [3])


@every_kind
def test_gaps_drop_no_row_and_give_finite_predictions(kind):
    X, y = smooth()
    gappy = np.where(np.random.default_rng(1).random(X.shape) < 0.3, np.nan, X)
    for table in (X, gappy):
        model = fit(make(kind, 60), table, y)
        assert np.isfinite(model.predict(gappy)).all()
        assert (model.forest_weights(table).sum(axis=0) > 0).all()


@pytest.mark.parametrize("kind", ["regressor", "local", "causal"])
def test_eight_trees_on_noise_give_finite_standard_errors(kind):
    X, _ = smooth(400)
    model = make(kind, 8, **({} if kind == "causal" else {"honest": True}))
    fit(model, X[:200], np.random.default_rng(1).normal(size=200))
    errors = model.predict(X[200:], return_std=True)[1]
    assert (np.isfinite(errors) & (errors >= 0)).all()


def test_categories_are_linear_features_only_if_binary():
    X, y, _ = messy()
    X["side"] = np.where(X["flag"], "left", "right")
    assert make("local").fit(X, y).linear_features_ == ["a", "b", "c", "flag", "side"]
    with pytest.raises(ValueError, match="'colour', a category"):
        make("local", linear_features=["colour"]).fit(X, y)


def test_a_wide_table_is_screened():
    X, y = smooth(400, p=300)
    features = make("local", 8).fit(X[:, ::-1], y).linear_features_
    assert len(features) <= 40
    assert {298, 299} <= set(features)


@pytest.mark.parametrize("kind", ["local", "causal"])
def test_best_params_grow_the_same_trees(kind):
    X, y = smooth()
    tuned = fit(make(kind), X, y)
    again = fit(make(kind, **tuned.best_params_), X, y)
    np.testing.assert_array_equal(again.apply(X), tuned.apply(X))
    np.testing.assert_allclose(again.predict(X), tuned.predict(X), atol=1e-9)
