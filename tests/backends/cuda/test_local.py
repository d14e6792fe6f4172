"""Rows of A, moments, influences and ridge solutions on the CUDA back end equal the CPU's."""

import importlib

import numpy as np
import pytest

from tests.backends.twins import (
    NO_INTEGERS,
    assert_same,
    assert_twins,
    local_fit,
    neighbourhoods,
    on,
)

pytestmark = pytest.mark.usefixtures("cuda")

LOCAL_FITS = pytest.mark.parametrize(
    ("features", "dtype", "trees", "weighted", "summarised"),
    [
        (0, np.float32, 1, False, False),
        (3, np.float64, 70, True, True),
        (7, np.float32, 32, False, True),
        (22, np.float32, 37, False, False),
        (23, np.float32, 5, True, True),
        (51, np.float64, 9, False, True),
    ],
)


@LOCAL_FITS
def test_moments(features, dtype, trees, weighted, summarised):
    fit = local_fit(np.random.default_rng(0), features, dtype, trees, weighted, summarised)
    assert_twins("moments", *fit, rtol=1e-13)


@LOCAL_FITS
def test_influences(features, dtype, trees, weighted, summarised):
    rng = np.random.default_rng(0)
    fit = local_fit(rng, features, dtype, trees, weighted, summarised)
    directions = rng.normal(size=(5, 1 + features % 4, features + 2))
    assert_twins("influences", *fit, directions, rng.normal(size=(5, features + 2)), rtol=1e-13)


@pytest.mark.parametrize(
    ("n_rows", "trees", "weighted", "permuted"),
    [
        (1, 1, False, False),
        (300, 45, True, False),
        (9000, 300, True, True),
        (1_100_000, 600, False, True),
    ],
)
def test_weight_rows(n_rows, trees, weighted, permuted):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.1, 1, n_rows * weighted)
    columns = rng.permutation(n_rows).astype(np.int32) if permuted else NO_INTEGERS
    assert_twins(
        "weight_rows", neighbourhoods(rng, n_rows, 4, trees), weights, columns, n_rows, rtol=1e-13
    )


def systems(count, size, sides):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(count, size, size))
    return (
        roots @ roots.mT,
        rng.uniform(0.1, 1, (count, size)),
        rng.normal(size=(count, sides, size)),
    )


@pytest.mark.parametrize(("count", "size", "sides"), [(1, 1, 1), (300, 5, 3), (7, 40, 1)])
def test_solve_equals_lapack(count, size, sides, monkeypatch):
    monkeypatch.setattr(
        importlib.import_module("gpuforest.backends.cuda.local"), "_SOLVER_BATCH", 128
    )
    matrices, ridges, right = systems(count, size, sides)
    expected = np.linalg.solve(matrices + ridges[:, None] * np.eye(size), right.mT).mT
    assert_same(on("cuda", "solve", matrices, ridges, right), expected, rtol=1e-11)


@pytest.mark.parametrize("ridge", [-1e6, np.nan])
def test_one_failed_system_among_many_raises(ridge):
    matrices, ridges, right = systems(300, 4, 1)
    ridges[-1, 1] = ridge
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        on("cuda", "solve", matrices, ridges, right)


@pytest.mark.parametrize("shape", [(1, 1), (5, 0), (0, 3), (37, 3, 21), (3, 2500)])
def test_sum_rows(shape):
    assert_twins("sum_rows", np.random.default_rng(0).normal(size=shape), rtol=1e-13)


@pytest.mark.parametrize("rows", [0, 1, 1100])
def test_sparse_gram_is_the_dense_one_exactly(rows):
    rng = np.random.default_rng(0)
    columns = (rng.integers(4, size=(rows, 5)) + 4 * np.arange(5)).astype(np.int32)
    values, dense = rng.integers(-(2**25), 2**25, (rows, 5), np.int32), np.zeros((rows, 20), int)
    np.put_along_axis(dense, columns, values, axis=1)
    for device in ("cpu", "cuda"):
        gram = on(device, "sparse_gram", columns, values, 20)
        np.testing.assert_array_equal(gram, np.tril(dense.T @ dense))
