"""Sparse matrices, dicts and periods give what the same numbers give as an array."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from gpuforest.backends.cpu import rare
from tests.common import assert_same, every_kind, fit, make, messy, outputs, smooth


def mostly_zeros():
    X, y = smooth(p=5)
    X = np.where(X > 0.5, X - 0.7, 0)
    X[::17, 1], X[:, 3], X[:, 4] = np.nan, 0, (X[:, 4] * 10).round()
    return np.c_[X, y + 5], y


@every_kind
def test_a_sparse_matrix_gives_the_forest_of_its_array(kind):
    X, y = mostly_zeros()
    rows, weights = scipy.sparse.csr_array(X), np.arange(200) % 7
    dense, sparse = (
        fit(make(kind, categorical_features=[4]), each, y, sample_weight=weights)
        for each in (X, rows)
    )
    assert_same(outputs(sparse, rows), outputs(dense, X))


@pytest.mark.parametrize("container", ["coo_matrix", "csc_array", "dok_array"])
def test_any_format_on_any_device(container, device):
    X, y = mostly_zeros()
    sparse = getattr(scipy.sparse, container)(X)
    model = make("regressor", 3, device=device).fit(sparse, y)
    np.testing.assert_allclose(model.predict(sparse), make("regressor", 3).fit(X, y).predict(X))


def test_cells_stored_twice_are_summed_and_left_alone():
    X = scipy.sparse.csr_array(([1.0, 2, 2], [0, 0, 0], [0, 2, 3, 3]), shape=(3, 1))
    model = make("regressor", 1, bootstrap=False).fit(X, [30, 20, 0])
    np.testing.assert_array_equal(model.predict([[3], [2], [0]]), [30, 20, 0])
    assert X.nnz == 3
    with pytest.raises(ValueError, match="Column 0 of X contains infinity"):
        model.predict(X * np.inf)


def test_a_sparse_matrix_is_never_held_as_dense_floats():
    X = scipy.sparse.random_array((8000, 1500), density=0.002, format="csr", rng=0)
    model = make("regressor", 1, max_depth=2, max_memory=2e7)
    model.fit(X, np.arange(8000)).predict(X)  # so that nothing is compiled while memory is traced
    tracemalloc.start()
    model.fit(X, np.arange(8000)).predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * 8000 * 1500
    with pytest.raises(MemoryError, match="bins of X would take about 1,200,000,000,000 bytes"):
        model.fit(scipy.sparse.csr_array((10**7, 60_000)), np.zeros(10**7))


@pytest.mark.parametrize("dates", [False, True])
def test_dicts_are_read_by_name(dates):
    X, y, _ = messy()
    if dates:
        X["day"] = pd.Timestamp("2024-03-01", tz="Asia/Tokyo") + pd.to_timedelta(y.round(1), "h")
    model = make("local").fit(X, y)
    expected, backwards = model.predict(X), X.iloc[:, ::-1]
    rows = backwards.to_dict("records")
    for table in (rows, backwards.to_dict("list"), dict(backwards.items()), rows[:3], rows[0]):
        predicted = model.predict(table)
        np.testing.assert_allclose(predicted, expected[: len(predicted)])
    refitted = make("local").fit(X.to_dict("records"), y)
    np.testing.assert_allclose(refitted.predict(X), expected)
    assert list(refitted.feature_names_in_) == list(X)
    rows[1]["color"] = rows[1].pop("colour")
    with pytest.raises(ValueError, match=r"Row 1 .* Lacking: \['colour'\]. Unknown: \['color'\]"):
        model.predict(rows)


def test_dicts_need_a_model_with_names():
    with pytest.raises(ValueError, match="fitted without names"):
        make("regressor", 1).fit([[1], [2]], [1, 2]).predict({"a": 1})


def test_periods_and_times_of_day_keep_their_order():
    steps = np.arange(24)
    times = [datetime.time(step, 30) for step in steps]
    months = pd.period_range("2020-01", periods=24, freq="M")
    for X in (pd.DataFrame({"t": months}), pd.DataFrame({"t": times}), pl.DataFrame({"t": times})):
        model = make("regressor", 1, bootstrap=False).fit(X[::2], steps[::2])
        assert abs(model.predict(X) - steps).max() == 1


@pytest.mark.parametrize("kind", ["classes", "weighted outputs", "categories"])
def test_reading_only_the_rare_cells_changes_no_tree(kind, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 600)) * (rng.random((4000, 600)) < 1 / np.arange(1, 601))
    X[::7, 5::100], X[:, 9] = np.nan, np.where(X[:, 9], X[:, 9], np.nan)
    X[:, 3] = rng.integers(9, size=4000) * (rng.random(4000) < 0.1)
    y, weights = np.digitize(np.nansum(X, axis=1), [-1, 1]), None
    model = make("classifier", 3, categorical_features=[3] * (kind == "categories"))
    if kind == "weighted outputs":
        y, weights = np.c_[y, X[:, 3]], rng.random(4000)
        model = make("regressor", 3, max_features="sqrt")
    leaves = model.fit(X, y, weights).apply(X)
    assert rare.find(model._model.first.forest.X_binned).rows.size
    monkeypatch.setattr(rare, "_DENSEST", 0)
    np.testing.assert_array_equal(model.fit(X, y, weights).apply(X), leaves)
