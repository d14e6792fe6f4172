"""Work that the defaults leave out, and that must not change their answers."""

import numpy as np
import pytest

from gpuforest.local.model import LocalModel
from tests.common import fit, friedman, make, smooth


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
    from gpuforest.training import pilots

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


def test_pilots_that_the_additive_one_outruns_grow_no_small_leaves(monkeypatch):
    from gpuforest.training import pilots

    X, y = friedman(40_000, 5, 1)
    leaves, grow = [], pilots.grow_forest
    monkeypatch.setattr(
        pilots,
        "grow_forest",
        lambda *given: leaves.append(given[1].rules.min_samples_leaf) or grow(*given),
    )
    assert make("local", "auto").fit(X, y).additive_ == 1
    assert leaves == [15] * 2
