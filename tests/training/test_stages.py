"""Later stages, and the intervals that they serve."""

import numpy as np
import pytest
from sklearn.base import clone

from benchmarks import designs
from tests.common import friedman, make, rmse, smooth, untuned


def waves(rows, noise, seed=0):
    return designs.regression(designs.waves, rows, 4, noise, seed, 500)


def test_each_stage_fits_what_the_others_leave_out_of_bag(device):
    X, y = smooth(300)
    one, two, three = (untuned(40, n_stages=k, device=device).fit(X, y) for k in (1, 2, 3))
    stages = three._on_host(three._model).forests
    for earlier, stage in zip((one, two), stages[1:], strict=True):
        np.testing.assert_allclose(stage.models[0].data.y, y - earlier.predict_oob(), atol=1e-12)
    assert len({stage.forest.seeds.keys[0, 0] for stage in stages}) == three.n_stages_ == 3
    assert stages[2].models[0].data.linear is stages[0].models[0].data.linear
    np.testing.assert_array_equal(three.apply(X), one.apply(X))


def test_a_stage_is_added_where_it_pays():
    X, y, queries, truth = (*friedman(1500, 5, 0.2), *friedman(500, 5, 0, seed=1))
    auto, one = (make("local", 100, additive=0, n_stages=k).fit(X, y) for k in ("auto", 1))
    assert auto.n_stages_ > 1
    assert rmse(auto.predict(queries), truth) < 0.8 * rmse(one.predict(queries), truth)


@pytest.mark.parametrize("honest", [False, True])
def test_noise_takes_no_stage(honest):
    rng = np.random.default_rng(0)
    X = rng.random((1000, 5))
    assert make("local", 100, honest=honest).fit(X, rng.normal(X[:, 0])).n_stages_ == 1


def test_a_given_ridge_is_one_bare_forest():
    problem = waves(600, 0.1)
    model = make("local", ridge=0.01).fit(problem.X, problem.y)
    assert (model.n_stages_, model.additive_, model.blend_) == (1, 0, 0)


def test_best_params_give_the_same_model():
    X, y = friedman(1000, 5, 0.2)
    model = make("local", 40).fit(X, y)
    assert model.n_stages_ > 1 and model.additive_ > 0
    again = clone(model).set_params(**model.best_params_).fit(X, y)
    np.testing.assert_allclose(again.predict(X), model.predict(X), atol=1e-9)


def test_intervals_cover_a_sharply_curved_quiet_surface_and_agree():
    problem = waves(2000, 0.1)
    model = make("local", 200, honest=True).fit(problem.X, problem.y)
    estimates, errors = model.predict(problem.queries, return_std=True)
    assert np.mean(abs(estimates - problem.truth) < 1.96 * errors) > 0.92
    assert errors.mean() < 1.3 * rmse(estimates, problem.truth)
    np.testing.assert_allclose(estimates, model.predict(problem.queries))

    estimates, errors = model.predict_oob(return_std=True)
    np.testing.assert_allclose(estimates, model.predict_oob())
    expected = estimates[:, None] + 1.959963984540054 * errors[:, None] * [-1, 1]
    np.testing.assert_allclose(model.confidence_interval(), expected)


def test_intervals_cover_in_the_quietest_quarter():
    problem = designs.regression(designs.friedman, 2000, 6, designs.uneven_noise)
    quiet = problem.queries[:, -1] < 0.25
    model = make("local", 200, honest=True).fit(problem.X, problem.y)
    low, high = model.confidence_interval(problem.queries[quiet]).T
    assert np.mean((low < problem.truth[quiet]) & (problem.truth[quiet] < high)) > 0.9


def test_intervals_cover_a_sharply_curved_quiet_effect():
    problem, t = waves(3000, 0), np.arange(3000) % 2
    y = np.random.default_rng(0).normal(t * problem.y, 0.1)
    model = make("causal", 200).fit(problem.X, y, t, propensity=0.5)
    low, high = model.confidence_interval(problem.queries).T
    assert np.mean((low < problem.truth) & (problem.truth < high)) > 0.9
