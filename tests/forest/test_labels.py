"""Every node takes the best split of the labels that the dense formulas give it.

A tree of depth d + 1 refines the tree of depth d, so `apply` shows each node's children. Columns
have so few values that every cut is a candidate, and nodes are too small to be thinned.
"""

import numpy as np
import pytest

from tests import reference
from tests.common import make, untuned

pytestmark = pytest.mark.filterwarnings("ignore:Poor overlap")

ROWS, TREES = 480, 2


@pytest.fixture(params=[False, True], ids=["unweighted", "weighted"])
def table(request):
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(ROWS, 4)).astype(float)
    return X, rng.normal(size=ROWS), rng.lognormal(0, 1.0 * request.param, ROWS)


def assert_best_splits(grow, depth, X, w, labels_of, min_leaf):
    """`grow(depth)` gives the leaves (rows, trees) and each tree's splitting rows (trees, rows).
    `labels_of(rows, the parent's labels for them)` gives labels and marks.
    """
    *_, (_, choosing) = levels = [grow(d + 1) for d in range(depth)]
    splits = 0
    for tree, drawn in enumerate(choosing):
        nodes = [(np.flatnonzero(drawn), None)]
        for leaves, _ in levels:
            children = []
            for rows, inherited in nodes:
                labels, marks = labels_of(rows, inherited)
                left = leaves[rows, tree] == leaves[rows, tree].min()
                best = reference.best_gain(X[rows], labels, w[rows], min_leaf, marks)
                if left.all():
                    assert best == 0
                    continue
                assert reference.gain(labels, w[rows], left) == pytest.approx(best, rel=1e-3)
                children += [(rows[side], labels[side]) for side in (left, ~left)]
                splits += 1
            nodes = children
    assert splits >= TREES * depth


def grower(model, *arguments, **options):
    def grow(depth):
        model.set_params(max_depth=depth).fit(*arguments, **options)
        return model.apply(arguments[0]), reference.draws(model)[0]

    return grow


def test_residuals_of_a_ridge_which_small_nodes_inherit(device, table):
    X, noise, w = table
    y = X @ [1, -2, 0.5, 0] + np.sin(X[:, 0]) * X[:, 1] / 3 + noise

    def labels_of(rows, inherited):
        fitted = len(rows) >= 40
        return reference.residual_labels(X[rows, :3], y[rows], w[rows]) if fitted else inherited, ()

    settings = {"split_rule": "residual", "linear_features": [0, 1, 2], "device": device}
    assert_best_splits(grower(untuned(TREES, **settings), X, y, w), 4, X, w, labels_of, 5)


@pytest.mark.parametrize("binary", [True, False])
def test_influences_on_an_effect_with_both_arms_in_each_child(device, table, binary):
    X, noise, w = table
    dose = np.random.default_rng(1).normal(X[:, 2] / 6 - 1.3)
    t = 1.0 * (dose > 0) if binary else dose
    y = 3 * X[:, 1] + t * X[:, 0] + noise

    def labels_of(rows, inherited):
        return reference.effect_labels(t[rows, None], t[rows, None], y[rows], w[rows])

    model = make("causal", TREES, min_samples_leaf=9, ridge=0.1, linear_features=[], device=device)
    grow = grower(model, X, y, t, w, propensity=t.mean(), outcome_mean=0)
    assert_best_splits(grow, 2, X, w, labels_of, 9)
