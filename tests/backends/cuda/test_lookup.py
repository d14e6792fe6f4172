"""Bins, draws, leaves and lookups on the CUDA back end equal the CPU's."""

import functools

import numpy as np
import pytest

from gpuforest.backends.layout import MAX_BIN, Labels
from tests.backends.twins import NO_INTEGERS, assert_twins, on, problem, random_bins

pytestmark = pytest.mark.usefixtures("cuda")

FORESTS = {
    "bootstrap": {"rows": 1100, "trees": 7, "missing": 0.1},
    "honest": {"rows": 2100, "trees": 4, "draws": "honest", "ranked": True, "weighted": True},
    "groups": {"rows": 700, "trees": 1, "groups": 40, "channels": 3, "min_leaf": 50},
    "classes": {
        "rows": 600,
        "labels": Labels.CLASSES,
        "channels": 4,
        "weighted": True,
        "max_depth": 4,
    },
    "stumps": {"rows": 70, "trees": 5, "min_leaf": 70},
}
forests = pytest.mark.parametrize("name", FORESTS)


@functools.cache
def grown(name):
    case = problem(**FORESTS[name])
    trees, leaves, _ = case.grow("cpu")
    return case, trees, leaves


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_map_to_bins(dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(301, 5)).astype(dtype)
    values[:, 4] *= np.finfo(dtype).smallest_normal
    edges = [np.sort(rng.normal(size=count)) for count in (0, 1, MAX_BIN - 1)]
    edges += [np.sort(values[::3, j]) for j in (3, 4)]
    values[rng.random(values.shape) < 0.1] = np.nan
    values[0], values[1] = 100, -100
    offsets = np.cumsum([0, *map(len, edges)])
    exact = on("cuda", "floats", values)
    np.testing.assert_array_equal(exact, values)
    assert_twins("map_to_bins", exact, np.concatenate(edges), offsets)


@forests
def test_draws_and_leaves(name):
    (training, rules, sampling, seeds), trees, leaves = grown(name)
    assert_twins("fill", trees, seeds, sampling, training.X_binned)
    assert_twins("leaf_means", leaves, training, rules, rtol=1e-14)


@forests
@pytest.mark.parametrize("out_of_bag", [False, True])
def test_lookups(name, out_of_bag):
    (training, _, sampling, seeds), trees, leaves = grown(name)
    rng = np.random.default_rng(1)
    X_binned, rows = random_bins(rng, 333, training.X_binned.shape[1], missing=0.2), NO_INTEGERS
    if out_of_bag:
        rows = rng.integers(len(training.X_binned), size=len(X_binned), dtype=np.int32)
    lookup = (trees, seeds, sampling, X_binned, rows)
    found = assert_twins("find_leaves", *lookup)
    values = rng.normal(size=(len(trees.splits), 1 + 2 * out_of_bag))
    for dtype in (np.float32, np.float64):
        assert_twins("sum_leaf_values", *lookup, values.astype(dtype))
    for size in (1, 9, 10**6):
        assert_twins("widen", trees, leaves, found, size)
