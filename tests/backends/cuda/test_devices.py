"""Cards that are old, broken, small, shared or not the first; streams; forks. All are emulated."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import gpuforest
from gpuforest import backends
from gpuforest.backends import get_backend
from gpuforest.backends.runtime import Runtime
from tests.common import every_kind, fit, make, messy, smooth, untuned
from tests.harness import activity, emulated_gpu, machine

X, Y = smooth(120)


@pytest.fixture
def cupy(monkeypatch):
    """A machine with a GPU that no process has checked yet."""

    def forget():
        backends._best_device.cache_clear()
        importlib.import_module("gpuforest.backends.cuda").checked_backend.cache_clear()

    monkeypatch.setattr(backends, "has_gpu", lambda: True)
    with emulated_gpu() as stand_in:
        forget()
        yield stand_in
        forget()


def too_old(monkeypatch, cupy):
    monkeypatch.setattr(machine, "compute_capability", "61")
    return "compute capability is 6.1"


def without_a_compiler(monkeypatch, cupy):
    def missing(*arguments):
        raise RuntimeError("CuPy failed to load libnvrtc.so")

    monkeypatch.setattr("gpuforest.backends.cuda.launch._kernel", missing)
    return "libnvrtc.*Install"


def miscompiled(module, right, wrong, report):
    def spoil(monkeypatch, cupy):
        sources = importlib.import_module("gpuforest.backends.cuda.sources")
        real = sources.source
        assert right in real(module)
        monkeypatch.setattr(sources, "source", lambda name: real(name).replace(right, wrong))
        return f"its {report} differ"

    return spoil


def with_a_wrong_solver(monkeypatch, cupy):
    monkeypatch.setattr(cupy.cuda.cusolver, "dpotrsBatched", lambda *arguments: None)
    return "ridge solutions differ"


@pytest.mark.parametrize(
    "spoil",
    [
        too_old,
        without_a_compiler,
        with_a_wrong_solver,
        miscompiled("binning", "1 + below : MISSING", "1 + below / 2 : MISSING", "bins"),
        miscompiled("leaves", "sum / (end - begin)", "sum", "predictions"),
    ],
)
def test_auto_leaves_a_bad_card_and_cuda_refuses_it(cupy, monkeypatch, spoil):
    cause = spoil(monkeypatch, cupy)
    with pytest.warns(RuntimeWarning, match=f"The CPU is used.*{cause}"):
        assert make("regressor", 2, device="auto").fit(X, Y).device_ == "cpu"
    with pytest.raises(RuntimeError, match=f"'cuda' cannot be used.*{cause}"):
        make("regressor", 2, device="cuda").fit(X, Y)


def test_the_check_is_small_runs_once_and_reaches_every_size_of_node(cupy):
    assert get_backend("auto").name == "cuda:0"
    assert {"grow_small_nodes", "split_middling_nodes", "scatter_tiles"} < set(activity.launches)
    assert activity.launches.total() < 60 and activity.synchronisations.total() < 30
    activity.clear()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(make("regressor", 1, max_depth=1, device="auto").fit, X, Y).result()
    assert not {"cusolver handle", "scatter_tiles"} & set(activity.launches)


@pytest.mark.parametrize("limit", ["memory", "pool_limit"])
def test_auto_finishes_on_the_cpu_what_the_card_has_no_room_for(cupy, monkeypatch, limit, tmp_path):
    X, y = smooth(20_000)
    expected = make("regressor", 2).fit(X, y)
    expected.save(tmp_path / "model")
    get_backend("auto")
    monkeypatch.setattr(machine, limit, machine.used + 200_000)
    for work in (
        lambda: make("regressor", 2, device="auto").fit(X, y),
        lambda: gpuforest.load(tmp_path / "model"),
    ):
        with pytest.warns(RuntimeWarning, match="cuda:0 failed"):
            np.testing.assert_array_equal(work().predict(X), expected.predict(X))
    with pytest.raises(MemoryError):
        make("regressor", 2, device="cuda").fit(X, y)


@pytest.mark.parametrize(
    "pool", [{"pool_limit": 3 * 10**6}, {"foreign_pool": True, "memory": 3 * 10**6}], ids=str
)
def test_batches_fit_what_the_pool_has_left(cupy, monkeypatch, pool):
    X, y = smooth(2000)
    backend = get_backend("cuda")
    for name, value in pool.items():
        monkeypatch.setattr(machine, name, value is True or machine.used + value)
    assert 2 * 10**6 < backend.free_bytes() <= 3 * 10**6
    model, twin = (untuned(12, max_depth=3, device=name).fit(X, y) for name in ("cuda", "cpu"))
    np.testing.assert_allclose(model.predict(X), twin.predict(X), atol=1e-9)


def test_a_fit_stays_within_max_memory_with_library_workspace_and_the_table(cupy):
    """The table is nearly twice the budget, and each group and level would be a bin of CUB's."""
    rng, rows, budget = np.random.default_rng(0), 4000, 1_700_000
    X = np.c_[rng.integers(2000, size=rows), rng.integers(3, size=(rows, 99))].astype(float)
    model = make("regressor", 2, max_depth=1, max_features=1, categorical_features=[0])
    get_backend("cuda")
    activity.clear()
    before = machine.used
    model.set_params(device="cuda", max_memory=budget).fit(X, X[:, 1], groups=np.arange(rows) // 2)
    assert activity.peaks["device"] - machine.used < budget
    assert machine.used - before < X.nbytes / 3
    assert activity.peaks["pinned"] < 1000


@pytest.mark.parametrize("budget", [None, 10**6])
def test_freed_blocks_do_not_pile_up_beyond_max_memory(cupy, budget, monkeypatch):
    runtime = Runtime(get_backend("cuda"), max_memory=budget)
    monkeypatch.setattr(cupy.get_default_memory_pool(), "blocks", [])
    activity.clear()
    sizes = range(400_000, 420_000, 1000)  # each batch is a little too large for the last's block
    list(runtime.map(lambda size: cupy.empty(size, np.uint8).size, sizes, "", 1))
    assert (activity.peaks["pool"] < 2 * 10**6) == bool(budget)


def device_calls(model, X):
    calls = {
        "predict_log_proba": [X],
        "predict_slopes": [X],
        "prediction_interval": [X],
        "confidence_interval": [X],
        "extrapolation_score": [X],
        "forest_weights": [X],
        "apply": [X],
        "predict": [X],
    }
    return [getattr(model, name)(*given) for name, given in calls.items() if hasattr(model, name)]


def small(kind, **parameters):
    settings = {"min_samples_leaf": 5} | (
        {} if kind in ("causal", "instrumental") else {"honest": True}
    )
    return make(kind, 20, **settings | parameters)


@pytest.mark.filterwarnings(r"ignore:\d+ of \d+ rows have no")
@every_kind
def test_every_call_runs_on_the_models_card(cupy, kind, tmp_path):
    frame, y, arguments = messy(100)
    fit(small(kind, device="cuda:1"), frame, y, **arguments).save(tmp_path / "model")
    model = fit(small(kind, device="cuda:1"), cupy.asarray(X), Y)
    for result in device_calls(model, cupy.asarray(X[:5])):
        assert getattr(result, "device", cupy.cuda.Device(1)).id == 1
    model.predict_oob()
    gpuforest.load(tmp_path / "model", "cuda:1").predict(frame[:5])
    with pytest.raises(RuntimeError, match="'cuda:2' cannot be used"):
        get_backend("cuda:2")


def test_what_a_model_keeps_is_finished_before_another_stream_reads_it(cupy, tmp_path):
    def on_a_new_stream(work, *arguments):
        with cupy.cuda.Stream(non_blocking=True):
            return work(*arguments)

    model = on_a_new_stream(untuned(20, max_depth=1, device="cuda").fit, X, Y)
    on_a_new_stream(model.save, tmp_path / "model")
    model = on_a_new_stream(gpuforest.load, tmp_path / "model", "cuda")
    for method in (model.apply, model.predict, model.predict, *[model.prediction_interval] * 2):
        on_a_new_stream(lambda call=method: call(cupy.asarray(X[:3])))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:The CPU is used")
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_forked_worker_predicts_on_the_cpu(cupy, device):
    model = make("regressor", 2, device=device).fit(X, Y)
    assert model.device_ == "cuda:0"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_allclose(pool.apply_async(model.predict, (X,)).get(60), model.predict(X))
        with pytest.raises(RuntimeError, match=r"forked.*spawn"):
            pool.apply_async(get_backend, ("cuda",)).get(60)


def test_cudf_is_read_as_pandas():
    class Held:
        """Like cuDF's frames and series, it refuses to become a host array by itself."""

        __module__ = "cudf.core.frame"

        def __init__(self, contents):
            self.to_pandas = lambda: contents

        def __array__(self, *arguments, **options):
            raise TypeError("Implicit conversion to a host NumPy array is not allowed")

    frame, y, arguments = messy()
    held = {name: Held(pd.Series(value)) for name, value in arguments.items()}
    model = untuned(4).fit(Held(frame), Held(pd.Series(y)), **held)
    expected = untuned(4).fit(frame, y, **arguments)
    assert model.score(Held(frame), Held(pd.Series(y))) == expected.score(frame, y)
    assert list(model.feature_names_in_) == list(frame)
