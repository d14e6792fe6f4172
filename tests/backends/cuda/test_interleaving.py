"""Rows that are interleaved into records grow the same trees, within the memory set aside."""

import numpy as np
import pytest

from gpuforest.backends import get_backend
from tests.backends.cuda.test_growing import FITTED, LARGE, assert_same_forest
from tests.backends.twins import GO_ON, assert_same, map_arrays, problem
from tests.harness import activity, emulated_gpu
from tests.harness.machine import machine


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    "name", ["residuals", "weighted residuals", "honest effects", "several effects"]
)
def test_records_grow_the_cpus_trees(name, monkeypatch):
    monkeypatch.setattr("gpuforest.backends.cuda.growing.share_bytes", lambda training: 1024)
    assert_same_forest(problem(**FITTED[name]))


@pytest.mark.usefixtures("cuda")
def test_twenty_bins_and_regressors_fill_one_line():
    from gpuforest.backends.cuda.interleaving import interleaved

    backend, given = get_backend("cuda"), problem(50, columns=20, features=20).training
    training = interleaved(map_arrays(backend.asarray, given), 50 * 128)
    tables = training.targets, training.equation.columns, training.X_binned
    assert [table.data.ptr - tables[0].data.ptr for table in tables] == [0, 8, 88]
    assert {table.strides[0] for table in tables} == {128}
    assert_same(map_arrays(backend.to_host, training), given)


@pytest.mark.parametrize(
    "shape, cache_bytes, copied",
    [
        ({"trees": 6, "features": 20}, 0, True),
        ({"trees": 1, "features": 20}, 0, False),
        ({"trees": 6, "features": 20}, LARGE * 128, False),
        ({"trees": 6}, 0, False),
    ],
    ids=["pays", "too few trees", "already cached", "no equation"],
)
def test_records_are_made_where_they_pay(shape, cache_bytes, copied, monkeypatch):
    monkeypatch.setattr(machine, "cache_bytes", cache_bytes)
    with emulated_gpu():
        from gpuforest.backends.cuda.growing import _Grower

        backend = get_backend("cuda")
        case = problem(LARGE, columns=20, draws="all", max_depth=1, **shape)
        case = map_arrays(backend.asarray, case)
        X_binned = _Grower(*case).growth.members["training"].X_binned
        assert X_binned.strides[0] == (128 if copied else 20 * np.uint16().itemsize)

        activity.clear()
        held = machine.used
        backend.grow(*case, GO_ON)
        assert activity.peaks["device"] - held < shape["trees"] * backend.growth_bytes(*case[:3])
