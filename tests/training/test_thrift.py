"""Work that the defaults leave out, and that must not change their answers."""

import numpy as np
import pytest

from gpuforest.backends.cpu import CpuBackend
from gpuforest.local.model import LocalModel
from gpuforest.local.systems import SWITCHED_OFF, Penalty
from gpuforest.training import pilots
from gpuforest.training.penalty import _switch_off
from tests.common import fit, friedman, make, rmse, smooth


@pytest.mark.parametrize("kind", ["local", "causal"])
def test_queries_skip_the_features_that_are_switched_off(kind, monkeypatch):
    X, y = smooth(1500, p=8, noise=0.1)
    model = make(kind, 20, ridge=1.0, min_samples_leaf=30)
    model.set_params(**{"honest": True} if kind == "local" else {})
    queries = np.r_[X[:1100], 3 * X[:20] - 1]
    actual = fit(model, X, y).predict(queries, return_std=True)
    assert 0 < model._model.first.models[0].live(model._runtime()).blocks.features < 8
    monkeypatch.setattr(LocalModel, "live", lambda self, _: self)
    np.testing.assert_allclose(actual, model.predict(queries, return_std=True), atol=1e-7)


@pytest.mark.parametrize(
    ("ridge", "idle"), [(0.0005, []), (0.01, [4]), (0.3, [3, 4]), (200, [1, 2, 3, 4])]
)
def test_a_slope_is_switched_off_where_it_is_halved_and_then_explains_next_to_nothing(ridge, idle):
    """An effect, which has no penalty, and slopes that explain 1, 1/3, 1/12 and 1/100 as much."""
    penalty = _switch_off(Penalty(ridge, np.array([0, 0.1, 0.9, 14.4, 1000]), True))
    assert np.flatnonzero(penalty.shares == SWITCHED_OFF).tolist() == idle


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_a_served_row_does_not_wait_for_the_free_memory_to_be_read(kind, monkeypatch):
    X, y = smooth(500)
    model = fit(make(kind, 20), X, y)
    first = model.predict(X[:1])
    monkeypatch.delattr(CpuBackend, "free_bytes")
    assert model.predict(X[:1]) == first


def test_fewer_trees_pay_on_larger_tables_and_with_larger_leaves():
    def trees(rows, leaf, **parameters):
        X, y = smooth(rows, p=2)
        model = make(
            "local", "auto", min_samples_leaf=leaf, split_rule="cart", ridge=0.1, **parameters
        )
        assert model.fit(X, y).apply(X[:1]).shape[1] == model.n_estimators_
        return model.n_estimators_

    assert 500 == trees(500, 5) > trees(500, 200) > trees(8000, 200) > 32
    assert trees(500, 100, honest=True) == 500


def test_pilots_leave_whole_groups_out(monkeypatch):
    X, y = smooth(60_000, p=2)
    samplings, grow = [], pilots.grow_forest
    monkeypatch.setattr(
        pilots, "grow_forest", lambda *given: samplings.append(given[1].sampling) or grow(*given)
    )
    groups = np.arange(60_000) // 6
    make("local", 8, additive=0, n_stages=1, split_rule="cart").fit(X, y, groups=groups)
    left_out = samplings[0].clusters < 0
    assert 4096 <= left_out.sum() <= 5000
    assert not set(groups[left_out]) & set(groups[~left_out])


def test_leaves_outgrow_those_of_pilots_that_saw_few_of_the_rows(monkeypatch):
    (X, y), (queries, truth) = smooth(60_000, p=2, noise=1), smooth(1000, p=2, noise=0, seed=1)
    monkeypatch.setattr(pilots, "_MOST_ROWS", 1500)
    model = make("local", 32, additive=0, n_stages=1, split_rule="cart", blend=0)
    grown = rmse(model.fit(X, y).predict(queries), truth)
    assert (
        model.set_params(min_samples_leaf=50, split_rule="auto").fit(X, y).min_samples_leaf_ == 50
    )
    monkeypatch.setattr(pilots, "_SAME_LEAVES", np.inf)
    model.set_params(min_samples_leaf="auto", split_rule="cart")
    assert grown < 0.8 * rmse(model.fit(X, y).predict(queries), truth)


@pytest.fixture
def pilot_leaves(monkeypatch):
    leaves, grow = [], pilots.grow_forest
    monkeypatch.setattr(
        pilots,
        "grow_forest",
        lambda *given: leaves.append(given[1].rules.min_samples_leaf) or grow(*given),
    )
    return leaves


def test_pilots_that_the_additive_one_outruns_grow_no_small_leaves(pilot_leaves):
    assert make("local", "auto").fit(*friedman(40_000, 5, 1)).additive_ == 1
    assert pilot_leaves == [15] * 2


@pytest.mark.parametrize(("noise", "grown"), [(1, [15, 1]), (4, [15])])
def test_small_leaves_are_grown_only_where_the_error_still_falls_plainly(
    noise, grown, pilot_leaves
):
    model = make("local", 32, additive=0, n_stages=1, split_rule="cart", blend=0)
    assert model.fit(*friedman(34_000, 5, noise)).min_samples_leaf_ <= 15
    assert pilot_leaves == grown


def test_wide_queries_that_walk_in_parts_get_the_weighted_means_of_their_neighbours():
    X, y = smooth(400, p=3000)
    model = make("regressor", 30, max_features=50, n_jobs=1).fit(X, y)
    np.testing.assert_allclose(model.predict(X), model.forest_weights(X) @ y)
    np.testing.assert_allclose(model.predict_oob(), model.forest_weights() @ y)
