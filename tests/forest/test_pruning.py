"""Criteria and limits, against scikit-learn's trees on data where every cut is a candidate."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests import reference
from tests.common import make, smooth

LIMITS = [
    {"max_depth": 3},
    {"max_leaf_nodes": 11},
    {"min_impurity_decrease": 0.004},
    {"ccp_alpha": 0.004},
    {"min_weight_fraction_leaf": 0.06},
    {"min_impurity_decrease": 0.002, "max_leaf_nodes": 14, "ccp_alpha": 0.005},
]


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "gini", "entropy"])
def test_a_tree_is_scikit_learns(criterion, outputs, limits):
    X, y = smooth(1500, seed=outputs)
    X, w = (X * 20).round(), None if outputs > 1 else np.random.default_rng(0).uniform(1, 3, 1500)
    y = np.c_[y, 3 * y * X[:, 2] / 20][:, :outputs].squeeze().clip(0)
    classes = criterion in ("gini", "entropy")
    y = np.digitize(y, [0.7, 1.5, 2.2]) if classes else y
    settings = {"criterion": criterion, "max_features": None} | limits
    ours = make("classifier" if classes else "regressor", 1, bootstrap=False, **settings)
    theirs = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(**settings)
    ours.fit(X, y, w), theirs.fit(X, y, w)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)
    for field in ("impurity", "n_node_samples"):
        actual, expected = (np.sort(getattr(tree.tree_, field)) for tree in (ours[0], theirs))
        np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_poisson_splits_are_found_far_from_zero_and_leave_no_leaf_at_zero():
    X, y = smooth(300)
    settings = {"bootstrap": False, "max_depth": 3}
    far = make("regressor", 1, criterion="poisson", **settings)
    plain = make("regressor", 1, **settings)
    np.testing.assert_allclose(
        far.fit(X, y + 1e6).predict(X) - 1e6, plain.fit(X, y).predict(X), atol=1e-6
    )
    assert make("regressor", 1, criterion="poisson").fit(X, y > 2.5).predict(X).min() > 0


@pytest.mark.parametrize("honest", [False, True])
def test_both_back_ends_prune_alike(cuda, honest):
    X, y = smooth(300)
    limits = {"max_leaf_nodes": 9, "ccp_alpha": 1e-3, "min_weight_fraction_leaf": 0.02}
    cpu, gpu = (
        make("classifier", 3, criterion="entropy", honest=honest, device=device, **limits).fit(
            X, y > 1.5, y**2
        )
        for device in ("cpu", "cuda")
    )
    np.testing.assert_array_equal(cpu.apply(X), gpu.apply(X))
    np.testing.assert_allclose(cpu.predict_proba(X), gpu.predict_proba(X))


def test_the_rows_that_fill_an_honest_tree_do_not_prune_it():
    X, y = smooth(400)
    model = make("regressor", 1, honest=True, max_leaf_nodes=8).fit(X, y)
    leaves, filling = model.apply(X), reference.draws(model)[1][0] > 0
    assert leaves.max() == 7
    np.testing.assert_array_equal(model.fit(X, np.where(filling, y[::-1], y)).apply(X), leaves)


def test_a_threshold_is_the_edge_nearest_to_the_middle_of_its_gap(device):
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 2, (200, 2))
    model = make("regressor", 2, device=device).fit(X, rng.normal(size=200))
    for tree, rows in zip(model, model.estimators_samples_, strict=True):
        paths = tree.decision_path(X[rows]).toarray() > 0
        for node in np.flatnonzero(tree.tree_.feature >= 0):
            column, threshold = X[:, tree.tree_.feature[node]], tree.tree_.threshold[node]
            x = column[rows[paths[:, node]]]
            edges = np.convolve(np.sort(column), [0.5, 0.5], "valid")
            middle = (x[x <= threshold].max() + x[x > threshold].min()) / 2
            assert abs(threshold - middle) == pytest.approx(abs(edges - middle).min(), abs=1e-12)


def test_a_large_node_can_part_one_row_at_either_end(device):
    x = np.arange(3000.0)[:, None]
    for row in (0, -1):
        y = 1.0 * (x[:, 0] == x[row])
        stump = make("regressor", 1, bootstrap=False, max_depth=1, device=device).fit(x, y)
        np.testing.assert_array_equal(stump.predict(x), y)


def test_constant_columns_are_drawn_like_any_other():
    """Of 10 columns, 2 vary. The worse one splits if it is drawn before the other: when 3 are
    drawn, with a chance of 7/30 that it alone is, and half the 14/30 that neither is.
    """
    X, y = smooth(30)
    X = np.c_[y, X[:, 2], np.zeros((30, 8))]
    stumps = make("regressor", 3000, max_features=3, max_depth=1, bootstrap=False).fit(X, y)
    assert stumps.feature_importances_[1] == pytest.approx(14 / 30, abs=0.03)
