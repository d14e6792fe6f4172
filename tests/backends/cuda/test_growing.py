"""The CUDA back end grows the CPU's trees."""

import tracemalloc

import numpy as np
import pytest

from gpuforest.backends import get_backend
from gpuforest.backends.layout import (
    COLUMN_SHIFT,
    LEFT_LEAVES_SHIFT,
    TILE_ROWS,
    Criterion,
    Labels,
    Training,
)
from tests.backends.twins import GO_ON, assert_same, map_arrays, problem
from tests.harness import emulated_gpu

pytestmark = pytest.mark.usefixtures("cuda")

CLASSES, ENTROPY, POISSON = Labels.CLASSES, Criterion.ENTROPY, Criterion.POISSON
LARGE = 2 * TILE_ROWS + 777  # a root of several tiles, even when bootstrapped

CART = {
    "one row": {"rows": 1},
    "two rows": {"rows": 2, "draws": "all"},
    "a full warp": {"rows": 32, "draws": "all", "missing": 0.3},
    "one row more": {"rows": 33, "draws": "all", "columns": 1},
    "a full tile": {"rows": TILE_ROWS, "draws": "all", "trees": 1, "min_leaf": 40},
    "a tile of one row": {"rows": TILE_ROWS + 1, "draws": "all", "trees": 1, "max_depth": 2},
    "every tier": {"rows": LARGE, "columns": 7, "min_leaf": 3},
    "large nodes in waves": {"rows": 9 * TILE_ROWS, "columns": 35, "trees": 1, "max_depth": 3},
    "missing": {"rows": LARGE, "trees": 1, "missing": 0.2, "min_split": 9},
    "weights": {"rows": LARGE, "trees": 1, "weighted": True, "missing": 0.1, "min_leaf": 4},
    "categories": {"rows": LARGE, "columns": 12, "trees": 2, "ranked": True, "min_leaf": 11},
    "some columns": {"rows": LARGE, "columns": 41, "trees": 1, "max_features": 3, "min_leaf": 3},
    "more columns than lanes": {"rows": 500, "columns": 45, "trees": 1, "missing": 0.05},
    "a spilled survey": {
        "rows": 150,
        "columns": 700,
        "trees": 20,
        "max_features": 5,
        "max_depth": 2,
    },
    "honest": {"rows": 1500, "trees": 5, "draws": "honest", "missing": 0.1, "ranked": True},
    "honest groups": {"rows": 900, "trees": 3, "draws": "honest", "groups": 57},
    "groups": {"rows": 300, "trees": 3, "groups": 31},
    "leaves above the rows": {"rows": 50, "trees": 3, "min_leaf": 70},
    "outputs": {"rows": LARGE, "trees": 1, "channels": 3, "missing": 0.1, "min_leaf": 6},
    "weighted outputs": {"rows": 300, "channels": 35, "trees": 1, "weighted": True, "min_leaf": 4},
    "classes": {"rows": LARGE, "trees": 1, "labels": CLASSES, "channels": 7, "missing": 0.1},
    "weighted classes": {"rows": 700, "labels": CLASSES, "channels": 2, "weighted": True},
    "thresholds by value": {
        "rows": LARGE,
        "scaled": True,
        "ranked": True,
        "missing": 0.1,
        "trees": 1,
    },
    "one column of many": {"rows": 300, "columns": 150, "max_features": 1, "missing": 0.02},
    "entropy": {"rows": LARGE, "trees": 1, "labels": CLASSES, "channels": 7, "criterion": ENTROPY},
    "poisson": {"rows": LARGE, "trees": 1, "criterion": POISSON, "missing": 0.1, "min_weight": 3.0},
    "weighted poisson outputs": {
        "rows": 700,
        "channels": 3,
        "criterion": POISSON,
        "weighted": True,
        "min_weight": 0.5,
    },
    "spilled classes": {
        "rows": LARGE,
        "columns": 3,
        "trees": 1,
        "labels": CLASSES,
        "channels": 70,
        "min_leaf": 12,
    },
}

# Their labels are equal only up to rounding, which on these data decides no split.
FITTED = {
    "residuals": {"rows": LARGE, "features": 5, "min_leaf": 5},
    "residuals of a small root": {"rows": 50, "features": 3, "min_leaf": 3},
    "weighted residuals": {
        "rows": LARGE,
        "trees": 1,
        "features": 33,
        "weighted": True,
        "min_leaf": 40,
    },
    "spilled residuals": {
        "rows": 900,
        "trees": 1,
        "features": 80,
        "max_depth": 2,
    },
    "effects": {"rows": LARGE, "trees": 1, "treatments": 1, "missing": 0.1, "min_leaf": 2},
    "honest effects": {
        "rows": 2000,
        "treatments": 1,
        "draws": "honest",
        "weighted": True,
        "min_leaf": 2,
    },
    "an instrument": {
        "rows": LARGE,
        "trees": 1,
        "treatments": 1,
        "instrumented": True,
        "min_leaf": 3,
    },
    "several effects": {"rows": LARGE, "treatments": 3, "missing": 0.1, "min_leaf": 3},
    "several instruments beside features": {
        "rows": LARGE,
        "trees": 1,
        "treatments": 2,
        "features": 4,
        "instrumented": True,
        "weighted": True,
        "min_leaf": 6,
    },
}


def assert_same_forest(case):
    *forest, gains = case.grow("cuda")
    *expected, expected_gains = case.grow("cpu")
    assert_same(tuple(forest), tuple(expected))
    assert_same(gains, expected_gains, rtol=1e-5)  # scores are float32
    return forest[0]


@pytest.mark.parametrize("shape", [*CART.values(), *FITTED.values()], ids=[*CART, *FITTED])
def test_trees_equal_the_cpus(shape):
    assert_same_forest(problem(**shape))


@pytest.mark.parametrize("depth_first", [False, True])
@pytest.mark.parametrize("name", ["missing", "residuals", "several effects"])
def test_middling_nodes_grow_alike_by_level_and_depth_first(name, depth_first, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.growing._too_few", lambda nodes: depth_first)
    assert_same_forest(problem(**{**CART, **FITTED}[name]))


@pytest.mark.parametrize("rows_per_place", [64, 1500, 10**9], ids=["all", "some", "none"])
def test_smaller_nodes_wait_for_large_ones_while_they_have_room(rows_per_place, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.growing._ROWS_PER_PLACE", rows_per_place)
    case = problem(LARGE, columns=1, trees=2, draws="all", max_depth=9)
    # Each split peels a few rows off the root, so the small nodes pile up beside a large one.
    ranks = np.arange(LARGE)[:, None]
    X_binned, targets = (1 + ranks // 8).astype(np.uint16), 9.0 ** -(ranks // 8) * (1 + ranks % 2)
    assert_same_forest(case._replace(training=Training(X_binned, targets, *case.training[2:])))


@pytest.mark.parametrize(
    "transform",
    [
        np.zeros_like,
        np.round,
        lambda y: y * 2.0**-400,
        lambda y: np.where(y == y.max(), 1e12, y),
        lambda y: np.where(y > np.quantile(y, 0.02), np.nextafter(1, 2), 1),
    ],
    ids=["constant", "ties", "tiny", "outlier", "neighbouring floats"],
)
def test_awkward_targets(transform):
    case = problem(LARGE, trees=1, draws="all", min_leaf=20)
    targets = transform(case.training.targets)
    assert_same_forest(case._replace(training=case.training._replace(targets=targets)))


def test_a_chain_deeper_than_64():
    case = problem(100, columns=1, trees=1, draws="all")
    X_binned, targets = np.arange(1, 101, dtype=np.uint16), 9.0 ** np.arange(100)
    training = Training(X_binned[:, None], targets[:, None], *case.training[2:])
    trees = assert_same_forest(case._replace(training=training))
    assert (trees.splits >> LEFT_LEAVES_SHIFT).tolist() == list(range(99, -1, -1))


@pytest.mark.parametrize("equation", [{}, {"features": 3}, {"treatments": 2}], ids=str)
def test_a_tree_does_not_depend_on_its_batch(equation):
    case = problem(LARGE, trees=3, groups=999, min_leaf=70, **equation)
    trees, _, gains = case.grow("cuda")
    alone, _, its_gains = case._replace(seeds=case.seeds._replace(keys=case.seeds.keys[2:])).grow(
        "cuda"
    )
    assert_same((alone.splits, its_gains), (trees.splits[trees.offsets[2] :], gains[2:]))


@pytest.mark.parametrize(
    "name", ["missing", "honest", "groups", "spilled classes", "residuals", "several effects"]
)
def test_growth_bytes_bound_the_memory_used(name):
    with emulated_gpu():  # where device memory is NumPy's, which tracemalloc sees
        backend = get_backend("cuda")
        case = map_arrays(backend.asarray, problem(**{**CART, **FITTED}[name] | {"rows": LARGE}))
        backend.grow(*case, GO_ON)  # builds the kernels
        tracemalloc.start()
        backend.grow(*case, GO_ON)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < len(case.seeds.keys) * backend.growth_bytes(*case[:3])


def test_a_table_of_more_than_2_to_the_31_cells():
    """Only the last rows can be drawn and only the last columns vary, so most pages stay unused."""
    rows, columns, few = 2**17, 2**14 + 40, 100
    case, backend = problem(few, trees=1, draws="all", min_leaf=10), get_backend("cuda")
    expected, expected_leaves, _ = case.grow("cpu")

    training, rules, sampling, seeds = map_arrays(backend.asarray, case)
    X_binned, targets = backend.xp.zeros((rows, columns), np.uint16), backend.xp.zeros((rows, 1))
    X_binned[-few:, -6:], targets[-few:] = training.X_binned, training.targets
    clusters = backend.asarray(np.arange(few - rows, few, dtype=np.int32).clip(-1))
    sampling = sampling._replace(clusters=clusters)
    training = Training(X_binned, targets, *training[2:])
    trees, leaves, _ = backend.grow(
        training, rules._replace(max_features=columns), sampling, seeds, GO_ON
    )
    found = backend.find_leaves(trees, seeds, sampling, X_binned, clusters[:0])

    assert_same(trees.splits[:-1].get(), expected.splits[:-1] + ((columns - 6) << COLUMN_SHIFT))
    assert_same(leaves.members.get(), expected_leaves.members + (rows - few))
    assert (np.diff(found.get()[leaves.members.get(), 0]) > 0).sum() == len(expected.splits) - 1
