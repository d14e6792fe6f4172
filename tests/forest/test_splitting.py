"""The split search against brute force and scikit-learn, and inputs that have broken others."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tests import reference
from tests.common import make, rmse, smooth, untuned


def one_tree(kind="regressor", **parameters):
    return make(kind, 1, bootstrap=False, **{"max_features": None} | parameters)


def root_columns(model):
    return np.array([tree["features"][0] for tree in model.export_trees()["trees"]])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("min_leaf", [1, 3])
@pytest.mark.parametrize("target", ["one", "several", "classes"])
def test_every_small_node_takes_the_best_split(device, target, min_leaf, weighted):
    rng = np.random.default_rng(min_leaf)
    X = np.where(rng.random((32, 3)) < 0.15, np.nan, rng.normal(size=(32, 3)).round(1))
    w = rng.uniform(0.2, 3, 32) if weighted else np.ones(32)
    y = labels = rng.normal(size=(32, 3 if target == "several" else 1))
    if target == "classes":
        labels = np.eye(3)[y := rng.integers(3, size=32)]
    kind = "classifier" if target == "classes" else "regressor"
    model = make(kind, 3, max_features=None, min_samples_leaf=min_leaf, device=device).fit(X, y, w)

    def check(tree, w, node, rows):
        best = reference.best_gain(X[rows], labels[rows], w[rows], min_leaf)
        left, right = tree.children_left[node], tree.children_right[node]
        if left < 0:
            assert best < 1e-9
            return
        x = X[rows, tree.feature[node]]
        goes_left = np.where(
            np.isnan(x), tree.missing_go_to_left[node] == 1, x <= tree.threshold[node]
        )
        assert reference.gain(labels[rows], w[rows], goes_left) == pytest.approx(best, rel=1e-3)
        check(tree, w, left, rows[goes_left])
        check(tree, w, right, rows[~goes_left])

    for tree, draws in zip(model, reference.draws(model)[0], strict=True):
        check(tree.tree_, w * draws, 0, np.flatnonzero(draws))


@pytest.mark.parametrize(
    "limits",
    [{"max_depth": 4}, {"min_samples_leaf": 0.02}, {"min_samples_split": 90, "max_depth": 6}],
)
def test_a_tree_is_scikit_learns_where_every_cut_is_a_candidate(device, limits):
    X, y = smooth(2500)
    X = (X * 30).round()
    ours, theirs = one_tree(device=device, **limits), DecisionTreeRegressor(**limits)
    np.testing.assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X))
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)


def test_a_classifier_tree_is_scikit_learns(device):
    X, y = smooth(1000)
    X, y = (X * 30).round(), np.digitize(y, [0.5, 1.2, 2])
    settings = {"max_depth": 3, "class_weight": "balanced"}
    ours = one_tree("classifier", device=device, **settings).fit(X, y)
    theirs = DecisionTreeClassifier(**settings).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)


def test_a_skewed_column_is_split_as_finely_as_by_an_exact_tree():
    rng = np.random.default_rng(0)
    x, queries = rng.lognormal(sigma=2, size=(2, 100_000, 1))
    y = x[:, 0] + rng.normal(size=len(x))
    ours, exact = (
        tree.fit(x, y).predict(queries) - queries[:, 0]
        for tree in (one_tree(), DecisionTreeRegressor())
    )
    for rows in (queries[:, 0] < 100, queries[:, 0] > 100):
        assert rmse(ours[rows], 0) < 1.05 * rmse(exact[rows], 0)


@pytest.mark.parametrize("n", [70_000, pytest.param(10**6, marks=pytest.mark.large)])
def test_a_rare_dummy_is_found(n):
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(n), np.arange(n) % (n // 20) == 7]
    model = make("regressor", 2, max_depth=1).fit(X, 10 * X[:, 1] + rng.normal(size=n))
    np.testing.assert_allclose(model.predict([[0.5, 0], [0.5, 1]]), [0, 10], atol=1)


def test_six_separable_rows_are_fitted_exactly(device):
    X, y = np.c_[[3, 1, 2, 1, 3, 2], np.arange(6)], [0, 0, 0, 1, 1, 1]
    np.testing.assert_array_equal(one_tree(device=device).fit(X, y).predict(X), y)


def test_constant_columns_do_not_stop_a_tree(device):
    X = np.zeros((60, 100))
    X[:, 57] = y = np.arange(60.0)
    np.testing.assert_array_equal(one_tree(max_features=1, device=device).fit(X, y).predict(X), y)


def test_no_column_is_favoured():
    X, _ = smooth(900, p=6)
    errors = []
    for y in X.T:
        model = make("regressor", 60, max_features=2).fit(X[:600], y[:600])
        errors.append(rmse(model.predict(X[600:]), y[600:]))
    assert max(errors) < 1.5 * min(errors)
    stumps = make("regressor", 3000, max_features=1, max_depth=1).fit(X[:30], X[:30, 0])
    assert abs(np.bincount(root_columns(stumps)) - 500).max() < 4 * np.sqrt(3000 * 5 / 36)


def test_ties_between_copied_columns_go_to_each_alike():
    X, y = smooth(30)
    stumps = make("regressor", 600, max_depth=1).fit(X[:, [1, 1, 1]], y)
    assert abs(np.bincount(root_columns(stumps)) - 200).max() < 4 * np.sqrt(600 * 2 / 9)


def test_values_that_only_float64_tells_apart_are_split(device):
    X, y = 1 + np.arange(8.0)[:, None] * np.finfo(float).eps, np.arange(8.0)
    np.testing.assert_array_equal(one_tree(device=device).fit(X, y).predict(X), y)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e9), (2.0**40, 0), (2.0**-40, 0)])
@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_predictions_shift_and_scale_with_y(kind, scale, shift):
    X, y = smooth()
    y = (y * 2**20).round() / 2**20  # so that the shift itself rounds nothing
    moved = make(kind).fit(X, y * scale + shift).predict(X)
    np.testing.assert_allclose((moved - shift) / scale, make(kind).fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_one_wild_y_does_no_harm_far_from_it(kind):
    (X, y), (queries, truth) = smooth(1000), smooth(2000, noise=0, seed=1)
    corner = X.sum(axis=1).argmax()
    wild = np.where(np.arange(len(y)) == corner, 1e12, y)
    far = np.linalg.norm(queries - X[corner], axis=1) > 1
    queries, truth = queries[far], truth[far]
    clean, harmed = (
        np.median(abs(make(kind, 40).fit(X, target).predict(queries) - truth))
        for target in (y, wild)
    )
    assert harmed < 1.2 * clean


def test_a_chain_deeper_than_64(device):
    X, y = np.eye(90), np.arange(90.0) ** 2
    model = one_tree(device=device).fit(X, y)  # each split can part only one row from the rest
    np.testing.assert_array_equal(model.predict(X), y)


def test_residual_splits_go_to_what_a_line_cannot_explain(device):
    X, _ = smooth(400, p=2)
    y, corners = 10 * X[:, 0] + (X[:, 1] > 0.5), [[0.1, 0.1], [0.9, 0.1], [0.1, 0.9]]
    for rule, sides in [("cart", [0, 1, 0]), ("residual", [0, 0, 1])]:
        model = untuned(4, split_rule=rule, max_depth=1, device=device).fit(X, y)
        np.testing.assert_array_equal(model.apply(corners).T, [sides] * 4)


def test_missing_values_follow_the_larger_child_of_a_node_that_saw_none(device):
    X = np.arange(10.0)[:, None]
    for y in (X[:, 0] > 2, X[:, 0] < 7):
        assert one_tree(device=device).fit(X, y).predict([[np.nan]]) == 1


def test_trees_split_only_on_split_features():
    X, y = smooth()
    model = untuned(split_features=[0, 2]).fit(X, y)
    np.testing.assert_array_equal(model.apply(X), model.apply(X * [1, 0, 1]))


@pytest.mark.large
def test_more_than_2_to_the_31_cells():
    rows, columns = 2**20 + 512, 2048
    X = np.zeros((rows, columns), np.uint8, order="F")
    X[-100:, -1] = 1
    model = one_tree().fit(X, X[:, -1])
    np.testing.assert_array_equal(model.predict(X[-200:]), X[-200:, -1])


@pytest.mark.large
def test_more_than_2_to_the_31_rows_times_trees():
    X = np.zeros((2**20, 1), np.uint8)
    X[-100:] = 1
    model = make("regressor", 2050, max_samples=0.1).fit(X, X[:, 0])
    np.testing.assert_allclose(model.predict_oob(), X[:, 0], atol=0.01)
