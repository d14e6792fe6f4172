"""Which rows trees draw. `reference.draws` is first shown to be what the trees really hold."""

import numpy as np
import pytest
from scipy.stats import chisquare, poisson
from sklearn.metrics import r2_score

from tests import reference
from tests.common import assert_same, every_kind, fit, make, outputs, smooth, untuned


def stumpless(n, n_estimators, groups=None, **parameters):
    """Trees of one leaf, which holds their whole sample."""
    return make("regressor", n_estimators, **parameters).fit(
        np.zeros((n, 1)), np.arange(n), groups=groups
    )


@pytest.mark.parametrize("n", [5, 64, 101])
@pytest.mark.parametrize("sampling", [{}, {"max_samples": 3}, {"honest": True}])
def test_a_leaf_holds_the_rows_that_were_drawn(device, n, sampling):
    model = stumpless(n, 1, device=device, **sampling)
    filling = reference.draws(model)[1]
    np.testing.assert_allclose(model.forest_weights([[0]]).toarray(), filling / filling.sum())


@pytest.mark.parametrize(("n", "asked", "size"), [(2, None, 2), (999, None, 999), (200, 0.3, 60)])
def test_a_bootstrap_has_exactly_its_size(n, asked, size):
    assert (reference.draws(stumpless(n, 10, max_samples=asked))[0].sum(axis=1) == size).all()


def test_a_bootstrap_repeats_rows_as_often_as_chance_does():
    counts = np.bincount(reference.draws(stumpless(10_000, 1))[0][0])
    np.testing.assert_allclose(counts[:5] / 10_000, poisson.pmf(range(5), 1), atol=1e-3)


@pytest.mark.parametrize("n", [7, 40])
def test_rows_and_pairs_of_rows_are_drawn_uniformly(n):
    model = untuned(1500, max_samples=n // 2, max_depth=1).fit(*smooth(n))
    drawn = reference.draws(model)[0]
    assert (drawn.sum(axis=1) == n // 2).all()
    assert chisquare(drawn.sum(axis=0)).pvalue > 1e-3
    assert chisquare((drawn.T @ drawn)[np.triu_indices(n, 1)]).pvalue > 1e-3


def test_honest_pairs_draw_from_one_half():
    choosing, filling = reference.draws(stumpless(200, 20, honest=True, max_samples=0.4))
    assert not (choosing & filling).any()
    assert {*choosing.sum(axis=1), *filling.sum(axis=1)} == {40}
    drawn = choosing | filling
    together = (drawn[:-1] | drawn[1:]).sum(axis=1)
    assert 80 < together[::2].min() <= together[::2].max() <= 100 < together[1::2].min()


def test_honest_splits_never_see_the_filling_rows(device):
    X, y = smooth()
    model = make("regressor", 1, honest=True, device=device)
    leaves = model.fit(X, y).apply(X)
    choosing = reference.draws(model)[0][0] > 0
    np.testing.assert_array_equal(model.fit(X, np.where(choosing, y, -y)).apply(X), leaves)


def test_groups_are_drawn_whole():
    groups = np.random.default_rng(0).integers(30, size=200)
    firsts = np.unique(groups, return_index=True)[1]
    for sampling in ({}, {"honest": True}):
        for drawn in reference.draws(stumpless(200, 10, groups, **sampling)):
            np.testing.assert_array_equal(drawn, drawn[:, firsts[groups]])


def test_trees_differ_by_their_bootstrap_alone():
    X, y = smooth(p=2)
    for bootstrap, distinct in [(True, 10), (False, 1)]:
        leaves = make("regressor", 10, bootstrap=bootstrap).fit(X[:, :1], y).apply(X[:, :1])
        assert len(np.unique(leaves.T, axis=0)) == distinct


def test_seeds_1_and_2_give_unrelated_forests():
    first, second = (reference.draws(stumpless(400, 20, random_state=seed))[0] for seed in (1, 2))
    assert abs(np.corrcoef(first, second)[:20, 20:]).max() < 0.25


def test_weights_do_not_cancel_within_leaves():
    rng = np.random.default_rng(0)
    X, y = rng.random((4000, 3)), np.arange(4000) % 20 == 0
    model = make("regressor", 200, honest=True).fit(X, y, np.where(y, 19, 1))
    assert model.predict_oob().mean() == pytest.approx(0.5, abs=0.07)


@every_kind
def test_only_ratios_of_weights_matter_and_rows_of_weight_0_do_not(kind):
    X, y = smooth()
    w = np.random.default_rng(0).integers(4, size=len(y))
    study = {"treatment": np.arange(200) % 2, "propensity": 0.5}
    arguments = {"causal": study, "instrumental": study | {"instrument": np.arange(200) % 4}}.get(
        kind, {}
    )
    y = y.round() if kind == "classifier" else y
    wild = np.where(w > 0, y, y[0] if kind == "classifier" else 1e9)
    first = make(kind).fit(X, y, sample_weight=w, **arguments)
    second = make(kind).fit(X, wild, sample_weight=1000 * w, **arguments)
    assert_same(outputs(second, X), outputs(first, X), atol=1e-9)


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_rows_of_weight_0_might_as_well_be_absent(kind):
    X, y = smooth()
    kept = np.arange(200) % 3 > 0
    weighted, dropped = make(kind).fit(X, y, kept), make(kind).fit(X[kept], y[kept])
    np.testing.assert_allclose(weighted.predict(X), dropped.predict(X), atol=1e-9)


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_near_copies_in_a_group_do_not_flatter_the_out_of_bag_score(kind):
    rng, groups = np.random.default_rng(0), np.arange(2000) // 20
    X, y = rng.random((100, 4))[groups] + rng.normal(0, 1e-3, (2000, 4)), rng.random(100)[groups]
    assert r2_score(y, make(kind, 40).fit(X, y, groups=groups).predict_oob()) < 0.1
    assert r2_score(y, make(kind, 40).fit(X, y).predict_oob()) > 0.9


@every_kind
def test_a_row_that_is_never_out_of_bag_gets_nan_and_one_warning(kind):
    # Large leaves hold both treatments, so that an effect lacks nothing but trees.
    model = fit(make(kind, 4, min_samples_leaf=30), *smooth(400))
    never = sum(reference.draws(model)).all(axis=0)
    with pytest.warns(UserWarning, match="of 400 rows have no out-of-bag") as caught:
        unknown = np.isnan(model.predict_oob().astype(float))
    np.testing.assert_array_equal(unknown, never)
    assert [str(warning.message).split()[0] for warning in caught] == [str(never.sum())]
    assert np.isfinite(getattr(model, "tuning_results_", {"error": 0})["error"]).all()
