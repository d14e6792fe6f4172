"""Categories are split on without encoding, and their order leaks nothing."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import r2_score

from tests import reference
from tests.common import make, rmse, smooth


def test_one_split_parts_any_two_sets_of_levels(device):
    levels = np.arange(300)[:, None] % 12
    y = np.isin(levels[:, 0], [0, 3, 4, 9, 11])
    model = make("regressor", 2, max_depth=1, categorical_features=[0], device=device)
    np.testing.assert_array_equal(model.fit(levels, y).predict(levels), y)


@pytest.mark.parametrize("honest", [False, True])
def test_the_order_sees_only_the_rows_that_choose_the_splits(device, honest):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(15, size=400), rng.random(400)]
    y = np.sin(X[:, 0]) + rng.normal(0, 0.3, 400)
    model = make("regressor", 1, honest=honest, categorical_features=[0], device=device)
    leaves = model.fit(X, y).apply(X)
    assert model.feature_importances_[0] > 0.5
    spoiled = np.where(reference.draws(model)[0][0] > 0, y, rng.normal(0, 1000, 400))
    np.testing.assert_array_equal(model.fit(X, spoiled).apply(X), leaves)


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_an_identifier_neither_hurts_nor_flatters(kind):
    X, y = smooth(14_000, noise=0.5)
    X[:, 2] = np.random.default_rng(1).integers(5000, size=len(X))
    train, test = slice(10_000), slice(10_000, None)
    fixed = {"min_samples_leaf": 5} | ({"split_rule": "cart"} if kind == "local" else {})
    model = make(kind, 30, categorical_features=[2], **fixed).fit(X[train], y[train])
    without = make(kind, 30, **fixed).fit(X[train, :2], y[train])
    assert rmse(model.predict(X[test]), y[test]) < 1.02 * rmse(
        without.predict(X[test, :2]), y[test]
    )
    assert r2_score(y[train], model.predict_oob()) < model.score(X[test], y[test]) + 0.02


def test_hundreds_of_informative_levels_are_learned():
    rng = np.random.default_rng(0)
    levels, effects = rng.integers(500, size=(10_000, 1)), rng.normal(size=500)
    y = effects[levels[:, 0]] + rng.normal(0, 0.5, 10_000)
    model = make("regressor", 10, categorical_features=[0]).fit(levels, y)
    assert rmse(model.predict(np.arange(500)[:, None]), effects) < 0.2


def test_levels_are_ordered_by_their_weighted_means():
    """Unweighted, the means would put the levels in an order that no single split can use."""
    levels, heavy = np.arange(1200)[:, None] % 6, np.arange(1200) // 6 % 2 == 0
    truth = levels[:, 0] % 2
    y = np.where(heavy, truth, 5.0 * levels[:, 0])
    model = make("regressor", 4, max_depth=1, categorical_features=[0])
    assert rmse(model.fit(levels, y, np.where(heavy, 1, 1e-4)).predict(levels), truth) < 0.01


def level_ranks(X, y):
    """Each tree's rank, from 1, of each level of column 0."""
    model = make("regressor", 20, max_depth=1, categorical_features=[0]).fit(X, y)
    return model._model.first.forest.seeds.level_ranks[:, 1:]


def agreement(ranks, effects):
    return np.mean([spearmanr(order, effects).statistic for order in ranks])


@pytest.mark.parametrize("nuisance", ["a steep trend", "one wild y"])
def test_the_order_finds_effects_beside(nuisance):
    rng, levels = np.random.default_rng(0), np.arange(4000) % 40
    x, effects = rng.integers(8, size=4000), rng.normal(size=40)
    y = rng.normal(effects[levels], 0.3)
    if nuisance == "a steep trend":
        y += 20 * x
    else:
        y[0] = 1e9
    assert agreement(level_ranks(np.c_[levels, x], y), effects) > 0.9


def test_a_lone_effect_among_many_levels_is_ranked_last():
    levels = np.arange(6000) % 500
    y = np.random.default_rng(0).normal(3.0 * (levels == 7))
    assert np.median(level_ranks(levels[:, None], y)[:, 7]) == 500


def test_noise_shuffles_the_levels():
    levels, y = np.arange(6000) % 500, np.random.default_rng(0).normal(size=6000)
    assert abs(agreement(level_ranks(levels[:, None], y), np.bincount(levels, y))) < 0.05


def test_a_causal_forest_orders_levels_by_their_effects():
    rng, levels = np.random.default_rng(0), np.arange(4000)[:, None] // 2 % 8
    t, effect = np.arange(4000) % 2 - 0.5, 4.0 * (levels[:, 0] % 2)
    y = t * effect + 0.3 * levels[:, 0] + rng.normal(0, 0.1, 4000)
    model = make("causal", 20, max_depth=1, categorical_features=[0])
    assert rmse(model.fit(levels, y, t, propensity=0, outcome_mean=0).predict(levels), effect) < 0.3


def test_every_class_gets_its_turn_at_ordering_the_levels():
    levels = np.arange(1200)[:, None] % 12
    classes = np.array([0, 1, 2, 1, 2, 0, 2, 1, 2, 1, 1, 2])[levels[:, 0]]
    model = make("classifier", 30, max_depth=1, categorical_features=[0]).fit(levels, classes)
    assert model.score(levels, classes) == 1


def test_a_level_that_is_one_group_is_no_evidence():
    """Each group has a level and a noise of its own. Only x carries over to new groups."""
    rng, groups = np.random.default_rng(0), np.arange(6000) // 20
    x = rng.random(6000)
    X, y = np.c_[groups, x], 2 * x + rng.normal(size=300)[groups]
    model = make("regressor", 40, min_samples_leaf=20, categorical_features=[0])
    with_levels = rmse(model.fit(X, y, groups=groups).predict_oob(), 2 * x)
    model.set_params(categorical_features=None).fit(x[:, None], y, groups=groups)
    assert with_levels < 1.2 * rmse(model.predict_oob(), 2 * x)


def stores(kind, seed=0):
    """A level, a number, and the mean that they give."""
    rng = np.random.default_rng(seed)
    levels = 500 if kind == "one rare level" else 100
    level, x = rng.integers(levels, size=9000), rng.normal(size=9000)
    effect = rng.normal(size=levels)[level]
    means = {
        "beside a trend": 9 * x + 1.5 * effect,
        "beside a curve": 9 * np.sin(3 * x) + effect,
        "one wild y": 1.5 * effect,
        "own slopes": np.sign(effect) * x,
        "one rare level": x + 8 * (level == 7),
    }
    return np.c_[level, x], means[kind], rng.normal(means[kind], 1 if levels == 500 else 0.3)


@pytest.mark.parametrize("forest", ["regressor", "local"])
@pytest.mark.parametrize(
    "kind", ["beside a trend", "beside a curve", "one wild y", "own slopes", "one rare level"]
)
def test_a_category_does_as_well_as_arbitrary_codes(forest, kind):
    X, mean, y = stores(kind)
    y[0] = 999 if kind == "one wild y" else y[0]
    scored = np.flatnonzero(X[6000:, 0] == 7) if kind == "one rare level" else slice(None)
    as_levels, as_codes = (
        np.median(abs(model.fit(X[:6000], y[:6000]).predict(X[6000:]) - mean[6000:])[scored])
        for model in (make(forest, 50, categorical_features=[0]), make(forest, 50))
    )
    # The rare level has 12 training rows, whose own mean is off by about 0.3.
    assert as_levels < 1.1 * as_codes + (0.3 if kind == "one rare level" else 0.01)


def test_rare_levels_that_decide_the_class():
    rng = np.random.default_rng(0)
    levels, classes = rng.integers(1500, size=(6000, 1)), rng.integers(12, size=1500)
    model = make("classifier", 50, categorical_features=[0]).fit(levels, classes[levels[:, 0]])
    seen = np.unique(levels)
    assert model.score(seen[:, None], classes[seen]) > 0.99


def test_rare_levels_borrow_from_their_neighbours_by_name(device):
    rng = np.random.default_rng(0)
    codes = rng.integers(600, size=2000)
    truth = np.sin(codes / 60)
    y, errors = rng.normal(truth), []
    for column in (pd.Categorical([f"P{code:03}" for code in codes]), codes):
        X = pd.DataFrame({"postcode": column})
        model = make("regressor", 8, min_samples_leaf=20, device=device).fit(X, y)
        errors.append(rmse(model.predict(X), truth))
    assert errors[0] < 1.1 * errors[1]
