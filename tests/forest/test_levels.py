"""Categories are split on without encoding, and their order leaks nothing."""

import numpy as np
import pytest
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
