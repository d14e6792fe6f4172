"""Copies of a row are drawn together, and rows that are equal by chance are not."""

import numpy as np
import pytest

from tests import reference
from tests.common import friedman, make, rmse

COPIED = {
    "twice": np.arange(1600) % 800,
    "ten times": np.arange(4000) % 400,
    "resampled": np.random.default_rng(0).integers(800, size=1600),
}


@pytest.mark.parametrize("kind", ["regressor", "local"])
@pytest.mark.parametrize("rows", COPIED.values(), ids=COPIED)
def test_copies_ruin_neither_tuning_nor_intervals(kind, rows):
    (X, y), (queries, new) = friedman(800, 6, 5), friedman(1500, 6, 5, seed=1)
    once, copied = (make(kind, 60).fit(X[each], y[each]) for each in (np.unique(rows), rows))
    low, high = copied.prediction_interval(queries, 0.9).T
    assert np.mean((low <= new) & (new <= high)) > 0.86
    assert rmse(copied.predict(queries), new) < 1.03 * rmse(once.predict(queries), new)
    assert rmse(copied.predict_oob(), y[rows]) > 0.9 * rmse(copied.predict(queries), new)


def drawn_together(X, y, device="cpu"):
    """Whether all equal rows are in the same trees, or else (False) hardly any are."""
    model = make("regressor", 24, max_depth=1, device=device).fit(X, y)
    draws = reference.draws(model)[0].T
    distinct = len(np.unique(np.c_[X, y, draws], axis=0))
    assert distinct == len(np.unique(np.c_[X, y], axis=0)) or distinct > 0.99 * len(y)
    return distinct < 0.99 * len(y)


def test_copies_are_found_where_x_or_y_is_discrete(device):
    rng = np.random.default_rng(0)
    discrete = rng.integers(3, size=(300, 2))
    continuous = rng.random((300, 2))
    twice = np.arange(600) % 300
    assert drawn_together(discrete[twice], continuous[twice, 0], device)
    assert drawn_together(continuous[twice], discrete[twice, 0], device)
    sometimes_equal = rng.integers(25, size=(300, 2))
    assert drawn_together(sometimes_equal[twice], continuous[twice, 0], device)


def test_rows_that_are_equal_by_chance_stay_apart():
    rng = np.random.default_rng(0)
    grid, shop = rng.integers(12, size=(3000, 2)), rng.integers(300, size=3000)
    assert not drawn_together(grid, rng.poisson(2, 3000))
    assert not drawn_together(grid, np.sin(grid @ [1, 0.37]))
    assert not drawn_together(grid, rng.normal(size=3000).round(2))
    assert not drawn_together(rng.random((300, 5))[shop], rng.random(3000) < 0.3)


def test_max_samples_still_counts_rows():
    X, y = friedman(100, 5, 1)
    model = make("regressor", 2, max_samples=200).fit(np.r_[X, X], np.r_[y, y])
    assert (reference.draws(model)[0].sum(axis=1) == 200).all()


def test_a_few_copies_in_a_large_table_are_found_from_a_part_of_it():
    X, y = friedman(140_000, 5, 1)
    X[:200], y[:200] = X[-200:], y[-200:]
    draws = reference.draws(make("regressor", 4, max_depth=1).fit(X, y))[0]
    np.testing.assert_array_equal(draws[:, :200], draws[:, -200:])
