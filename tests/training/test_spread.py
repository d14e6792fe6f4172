"""Quantiles of a new y."""

import numpy as np
import pytest

from benchmarks import designs
from tests.common import make, smooth

both_kinds = pytest.mark.parametrize("kind", ["regressor", "local"])


def covered(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


@both_kinds
def test_intervals_follow_the_noise_where_the_mean_is_flat(kind):
    problem = designs.regression(lambda U: U[:, 0], 4000, 4, designs.uneven_noise, queries=6000)
    model = make(kind, 60).fit(problem.X, problem.y)
    for X, y, asked in (
        (problem.queries, problem.y_test, problem.queries),
        (problem.X, problem.y, None),
    ):
        hits, quarters = covered(model.prediction_interval(asked), y), (4 * X[:, -1]).astype(int)
        np.testing.assert_allclose(
            np.bincount(quarters, hits) / np.bincount(quarters), 0.9, atol=0.04
        )


@both_kinds
def test_quantiles_of_counts_are_counts(kind):
    X, _ = smooth(2000)
    y = np.random.default_rng(1).poisson(4 * X[:, 0] ** 3).clip(max=7)
    quantiles = (
        make(kind, 40).fit(X[:1500], y[:1500]).predict_quantiles(X[1500:], [0, 0.05, 0.5, 0.9])
    )
    assert np.isin(quantiles, range(8)).all()
    assert np.mean(quantiles[X[1500:, 0] < 0.3, 2] == 0) > 0.95


def test_quantiles_leave_the_range_of_y_only_with_the_prediction():
    X, _ = smooth(1000)
    y = np.random.default_rng(1).normal(10 * X[:, 0], 0.3)
    model, ends = make("local", 40).fit(X, y), [0, 1]
    quantiles = model.predict_quantiles(X, ends)
    assert y.min() <= quantiles.min() and quantiles.max() <= y.max()
    ((low, high),) = model.prediction_interval([[1.5, 0.5, 0.5]])
    assert y.max() < low < 15 < high


def test_rows_outside_the_sample_are_out_of_bag_with_their_groups(monkeypatch):
    """A group's rows are near copies, so a tree that had seen one would know the others' y."""
    monkeypatch.setattr("gpuforest.training.spread._SAMPLE_ROWS", (1500, 1500))
    rng, groups = np.random.default_rng(0), np.arange(6000) // 20
    X = rng.random((300, 4))[groups] + rng.normal(0, 1e-3, (6000, 4))
    y = rng.normal(rng.normal(size=300)[groups], 0.01)
    model = make("local", 40, min_samples_leaf=500).fit(X, y, groups=groups)
    medians = model.predict_quantiles(None, 0.5)
    assert np.corrcoef(medians, y)[0, 1] < 0.15


def test_a_column_that_may_not_be_split_moves_no_quantile():
    problem = designs.regression(lambda U: U[:, 0], 500, 3, designs.uneven_noise, queries=50)
    model = make("local", split_features=[0, 1], linear_features=[0]).fit(problem.X, problem.y)
    here, there = (model.prediction_interval(problem.queries * [1, 1, k]) for k in (1, 0))
    np.testing.assert_array_equal(here, there)
