"""The random forest beside the local one."""

import numpy as np
import pytest

from benchmarks import varied
from tests.common import friedman, make, rmse, smooth


def test_a_blend_is_the_weighted_mean_of_the_two_forests():
    X, y = smooth()
    none, third, whole = (
        make("local", blend=blend, n_stages=2).fit(X, y) for blend in (0, 1 / 3, 1)
    )
    np.testing.assert_allclose(third.predict(X), (2 * none.predict(X) + whole.predict(X)) / 3)
    np.testing.assert_array_equal(third.apply(X), none.apply(X))
    np.testing.assert_allclose(whole.predict(X), make("regressor", 100).fit(X, y).predict(X))


def test_noise_alone_seldom_takes_any():
    X, _ = smooth(500, p=20)
    noises = np.random.default_rng(1).normal(size=(4, 500))
    blends = [make("local", 100).fit(X, 6 * X[:, 0] ** 2 + noise).blend_ for noise in noises]
    assert np.median(blends) == 0


def test_a_smooth_surface_a_fixed_ridge_and_honesty_take_none():
    X, y = friedman(2000, 5, 0.3)
    assert make("local", 40).fit(X, y).blend_ == 0
    steps = np.floor(5 * X[:, 0]) * (X[:, 1] > 0.97)
    assert make("local", 40, ridge=0.1).fit(X, steps).blend_ == 0
    assert make("local", 40, honest=True).fit(X, steps).blend_ == 0
    with pytest.raises(ValueError, match="honest forest takes no blend"):
        make("local", honest=True, blend=0.5).fit(X, y)


@pytest.mark.parametrize("seed", [24, 32, 34, 67, 90])
def test_tables_on_which_a_few_rows_decide(seed):
    """Without the blend and the guards, each had 1.4 to 1.9 times the random forest's error."""
    problem, _ = varied.table(seed)
    ours, plain = (
        rmse(make(kind, 100).fit(problem.X, problem.y).predict(problem.queries), problem.truth)
        for kind in ("local", "regressor")
    )
    assert ours < 1.1 * plain


def test_beside_a_wild_y_a_blend_has_the_trees_of_the_plain_forest(device):
    X, y = smooth(300)
    y[0] = 500
    chosen = {"min_samples_leaf": 5, "split_rule": "cart", "additive": 0, "n_stages": 1}
    model = make("local", blend=0.3, device=device, **chosen).fit(X, y)
    beside = model._on_host(model._model).forests[-1].forest
    plain = make("regressor", 100).fit(X, y)._model.first.forest
    np.testing.assert_array_equal(beside.trees.splits, plain.trees.splits)
    assert np.median(abs(model.predict(X) - y)) < 0.3


def test_a_large_table_has_a_blend_where_a_few_rows_have_much_of_the_error():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(4000, size=40_000) / 4000, rng.random(40_000)]
    spikes = rng.normal(0, 3, 4000) * (rng.random(4000) < 0.02)
    y, noise = spikes[(X[:, 0] * 4000).round().astype(int)], rng.normal(0, 0.3, 40_000)
    model = make("local", 8, min_samples_leaf=100, additive=0, n_stages=1, split_rule="cart")
    assert model.fit(X, y + noise).blend_ > 0.5
    assert model.fit(X, X[:, 1] + noise).blend_ == 0


def test_slopes_are_those_of_the_blend():
    x = np.linspace(0, 1, 400)[:, None]
    model = make("local", ridge=1e9, penalty="moment", blend=1.0).fit(x, 3 * x[:, 0])
    assert model.predict_slopes([[0.5]])[0, 0] == pytest.approx(3, rel=0.1)
