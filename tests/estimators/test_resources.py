"""Memory, threads, processes and interruptions."""

import gc
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import joblib
import numpy as np
import pytest

from gpuforest.backends import get_backend
from tests.common import assert_same, every_kind, fit, make, messy, outputs, smooth, untuned


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@every_kind
def test_threads_and_memory_change_no_bit(kind):
    X, y, arguments = messy(600)
    honesty = {"honest": True} if kind in ("regressor", "local") else {}
    first, *others = (
        outputs(fit(make(kind, 30, **honesty, **resources), X, y, **arguments), X[:12])
        for resources in ({"n_jobs": 1}, {"n_jobs": 3}, {"n_jobs": 2, "max_memory": 500_000})
    )
    for other in others:
        assert_same(other, first)


@pytest.mark.parametrize("leaf", [1, 30])
def test_leaves_that_do_not_fit_are_rebuilt_with_the_same_results(leaf):
    X, y = smooth(3000)
    roomy, tight = (
        untuned(200, min_samples_leaf=leaf, max_memory=budget).fit(X, y) for budget in (None, 1.7e6)
    )
    for method in ("predict", "predict_slopes"):
        np.testing.assert_array_equal(
            getattr(tight, method)(X[:200]), getattr(roomy, method)(X[:200])
        )
    assert (tight.forest_weights(X[:20]) != roomy.forest_weights(X[:20])).nnz == 0
    assert tight._model.first.forest.leaves is None


def test_summaries_do_not_make_leaves_be_rebuilt_more_often(monkeypatch):
    X, y = smooth(3000)
    backend, fills = type(get_backend("cpu")), []
    monkeypatch.setattr(backend, "fill", fill := Mock(wraps=get_backend("cpu").fill))
    for features in ([], "all"):
        model = untuned(200, min_samples_leaf=30, linear_features=features, max_memory=1.7e6)
        model.fit(X, y)
        fill.reset_mock()
        model.predict(X[:200])
        fills.append(fill.call_count)
    assert fills[1] == fills[0] > 0


def test_a_few_queries_do_not_summarise_all_leaves_of_a_large_forest(monkeypatch):
    X, y = smooth(20_000)
    monkeypatch.setattr(type(get_backend("cpu")), "batch_bytes", 2**16)
    model = untuned(20, min_samples_leaf=20, n_jobs=1).fit(X, y)
    few, scratch = peak_bytes(lambda: model.predict(X[:300]))
    assert model._model.first.models[0]._live.summaries is None
    np.testing.assert_array_equal(model.predict(X)[:300], few)
    assert model._model.first.models[0]._live.summaries.scatters.nbytes > scratch


@pytest.mark.parametrize(("offset", "dtype"), [(0, np.float32), (2**30, np.float64)])
def test_leaves_take_single_precision_only_if_it_loses_nothing(offset, dtype, device):
    X, _ = smooth(200)
    y = offset + np.arange(200.0)
    model = make("regressor", 2, bootstrap=False, device=device).fit(X, y)
    assert model._model.first.forest.means.dtype == dtype
    np.testing.assert_array_equal(model.predict(X), y)


def test_a_refusal_says_how_much_memory_is_enough(device):
    X, y = smooth()
    model = make("regressor", 4, device=device)
    expected, budget = model.fit(X, y).predict(X), 1000
    for _ in range(4):  # each stage asks for its own
        try:
            predicted = model.set_params(max_memory=budget).fit(X, y).predict(X)
            break
        except MemoryError as error:
            budget = 1 + int(
                re.search(r"([\d,]+) bytes.*max_memory", str(error))[1].replace(",", "")
            )
    assert budget > 1000
    np.testing.assert_array_equal(predicted, expected)


def test_what_cannot_fit_is_refused():
    X, y = smooth(1000)
    model = make("regressor", 4, max_depth=1, max_memory=2e6).fit(X, y)
    with pytest.raises(MemoryError, match=r"weights would take about [\d,]+ bytes.*max_memory"):
        model.forest_weights(X)
    with pytest.raises(MemoryError, match=r"bytes.*n_estimators"):
        make("regressor", 2**31 - 1).fit(*smooth(10, 10_000))


@pytest.mark.parametrize("method", ["predict", "predict_slopes", "prediction_interval"])
def test_scratch_does_not_grow_with_the_queries(method):
    X, y = smooth(500)
    call = getattr(untuned(20, max_memory=2e6, n_jobs=1).fit(X, y), method)
    alone = call(X)
    for copies in (4, 40):
        queries = np.tile(X, (copies, 1))
        result, peak = peak_bytes(lambda queries=queries: call(queries))
        assert peak - 2 * result.nbytes < 2e6
        np.testing.assert_array_equal(result[-500:], alone)


def test_tuning_stays_within_max_memory():
    """Whole, the pilot's leaves and their summaries would take several times the budget."""
    X, y = smooth(3000, noise=3)
    roomy, tight = (
        untuned(48, min_samples_leaf="auto", n_jobs=1, max_memory=size) for size in (None, 4e6)
    )
    roomy.fit(X, y)
    assert peak_bytes(lambda: tight.fit(X, y))[1] < 4e6 < peak_bytes(lambda: roomy.fit(X, y))[1] / 2
    np.testing.assert_array_equal(tight.tuning_results_["error"], roomy.tuning_results_["error"])


def test_memory_levels_off():
    X, y = smooth(20_000)  # one leaked model outweighs what Python's own caches grow by

    def held_after(rounds):
        for _ in range(rounds):
            make("regressor", 2, max_depth=3).fit(X, y).forest_weights(X[:2])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(1)
    (early, late), _ = peak_bytes(lambda: (held_after(5), held_after(50)))
    assert late - early < X.nbytes / 2


def test_a_second_prediction_rebuilds_nothing(device, monkeypatch):
    X, y = smooth(100)
    model = untuned(8, max_depth=1, max_samples=0.7, device=device).fit(X, y)
    first = model.predict_quantiles(X, 0.5)
    backend, moments = type(get_backend(device)), Mock(wraps=get_backend(device).moments)
    monkeypatch.setattr(backend, "grow", None)
    monkeypatch.setattr(backend, "fill", None)
    monkeypatch.setattr(backend, "moments", moments)
    assert model.predict_quantiles(X[:1], 0.5) == first[0]
    assert [len(call.args[-1]) for call in moments.call_args_list] == [1]


@every_kind
def test_a_failed_fit_leaves_the_earlier_model_whole(kind):
    X, y, arguments = messy()
    model = fit(make(kind), X, y, **arguments)
    before = outputs(model, X)
    with pytest.raises(ValueError, match="max_samples"):
        fit(model.set_params(max_samples=5000), *smooth(50))
    assert_same(outputs(model, X), before)


INTERRUPTED = """
import signal, threading
import numpy as np
from gpuforest import RandomForestRegressor

signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).random((50_000, 5))
model = RandomForestRegressor(2, device="cpu").fit(X[:100], X[:100, 0])
before = model.predict(X[:100])
try:
    model.set_params(n_estimators=100_000, max_depth=6, verbose=True).fit(X, X[:, 1])
except KeyboardInterrupt:
    workers = [thread for thread in threading.enumerate() if thread.name.startswith("gpuforest")]
    print((model.predict(X[:100]) == before).all(), len(workers))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_stops_a_fit_and_leaves_the_earlier_model_whole():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED], **pipes) as child:
        try:
            assert any(re.search(r"Growing trees.* [1-9]\d*/", line) for line in child.stderr)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0].split() == ["True", "0"]
        finally:
            child.kill()


def test_concurrent_first_calls_agree():
    X, y = smooth(1000)
    model, twin = (untuned(20, min_samples_leaf=30).fit(X, y) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.prediction_interval, np.split(X, 8)))
    np.testing.assert_array_equal(np.concatenate(results), twin.prediction_interval(X))


def test_under_joblib():
    X, y = smooth()
    with joblib.Parallel(2) as parallel:
        fitted = parallel(joblib.delayed(make("regressor").fit)(X, y) for _ in range(2))
    for model in fitted:
        np.testing.assert_array_equal(model.predict(X), make("regressor").fit(X, y).predict(X))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork():
    X, y = smooth(2000)
    model = untuned(n_jobs=2)
    expected = model.fit(X, y).predict(X)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        refitted = pool.apply_async(model.fit, (X, y)).get(60)
        np.testing.assert_array_equal(pool.apply_async(refitted.predict, (X,)).get(60), expected)


@pytest.mark.parametrize(("verbose", "shown"), [(True, True), (False, False), ("auto", False)])
def test_a_progress_bar_off_a_terminal_shows_only_on_request(verbose, shown, capsys):
    make("regressor", verbose=verbose).fit(*smooth())
    assert ("Growing trees" in capsys.readouterr().err) == shown
