"""Against a single process, bit for bit, on a real cluster of worker processes."""

import contextlib
import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Future, LocalCluster, WorkerPlugin, wait
from numpy.testing import assert_array_equal
from sklearn.base import clone

import gpuforest
from gpuforest import (
    LocalLinearCausalForest,
    LocalLinearForestRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.common import untuned

SETTINGS = {"n_estimators": 16, "device": "cpu", "random_state": 0}
ROWS = 400

rng = np.random.default_rng(0)
X = rng.random((ROWS, 3))
treatment = rng.integers(2, size=ROWS)
y = 3 * X[:, 0] + treatment * X[:, 1] + rng.normal(size=ROWS)
# Sorted by shop, so that no partition sees every level.
table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    shop=np.sort(rng.choice(list("pqrst"), ROWS)),
    y=y,
    weight=rng.integers(4, size=ROWS),
    family=rng.integers(100, size=ROWS),
)
FEATURES = ["a", "b", "c", "shop"]


def loopback_cluster(**options):
    # Dask looks for spare copies every two seconds, which is longer than these fits last.
    with dask.config.set({"distributed.scheduler.active-memory-manager.interval": "20ms"}):
        return LocalCluster(
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **options,
        )


@pytest.fixture(scope="module")
def client():
    with loopback_cluster(n_workers=2, memory_limit="2GB") as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def honest():
    return LocalLinearForestRegressor(honest=True, **SETTINGS).fit(X, y)


def assert_same_model(model, expected, queries):
    assert_array_equal(model.apply(queries), expected.apply(queries))
    assert_array_equal(model.predict(queries), expected.predict(queries))
    assert_array_equal(model.feature_importances_, expected.feature_importances_)


def assert_same_array(lazy, expected):
    assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
    assert_array_equal(lazy.compute(), expected, strict=True)


def test_local_linear_forest_from_a_frame_with_unknown_categories(client):
    lazy = dd.from_pandas(table, npartitions=3).astype({"shop": "category"})
    assert not lazy.shop.cat.known
    model = LocalLinearForestRegressor(**SETTINGS)
    expected = clone(model).fit(table[FEATURES], table.y, table.weight, table.family)
    fitted = gpuforest.dask.fit(
        model, lazy[FEATURES], lazy.y, client, sample_weight=lazy.weight, groups=lazy.family
    )
    assert fitted is model
    assert_same_model(model, expected, table[FEATURES])
    assert_array_equal(model.tuning_results_["error"], expected.tuning_results_["error"])

    some = lazy[lazy.shop == "t"]  # which leaves empty partitions
    predicted = gpuforest.dask.predict(model, some[FEATURES])
    assert_same_array(predicted, expected.predict(table[table.shop == "t"][FEATURES]))
    assert_array_equal(some.assign(fit=predicted).compute().fit, predicted.compute())


def test_causal_forest_sends_the_codes_to_each_worker_once(client):
    model = LocalLinearCausalForest(**SETTINGS)
    expected = clone(model).fit(X, y, treatment)

    class Arrivals(WorkerPlugin):
        def setup(self, worker):
            self.worker, worker.codes_received, worker.batches_grown = worker, 0, 0

        def transition(self, key, start, finish, **details):
            if finish == "memory":
                value = self.worker.data[key]
                sent = np.asarray(getattr(value, "contents", 0))
                self.worker.codes_received += (sent.shape, sent.dtype) == (X.shape, np.uint16)
                self.worker.batches_grown += isinstance(value, list)

    client.register_plugin(Arrivals(), name="arrivals")
    lazy_X, lazy_treatment = da.from_array(X, (150, 2)), da.from_array(treatment, 70)
    gpuforest.dask.fit(model, lazy_X, y, treatment=lazy_treatment)
    client.unregister_worker_plugin("arrivals")
    counts = client.run(lambda dask_worker: (dask_worker.codes_received, dask_worker.batches_grown))
    assert [(copies, batches > 0) for copies, batches in counts.values()] == [(1, True)] * 2
    assert_same_model(model, expected, X)
    assert_array_equal(model.scores_, expected.scores_)


def test_classifier_from_chunks_of_unknown_size(client):
    labels, kept = np.array(["low", "mid", "high"])[np.digitize(y, [1, 2])], X[:, 2] < 0.8
    lazy_X, lazy_kept = da.from_array(X, (150, 2)), da.from_array(kept, 150)
    model = RandomForestClassifier(**SETTINGS)
    expected = clone(model).fit(X[kept], labels[kept])
    gpuforest.dask.fit(model, lazy_X[lazy_kept], da.from_array(labels, 150)[lazy_kept])
    for method in ("predict", "predict_proba"):
        lazy = gpuforest.dask.predict(model, lazy_X[lazy_kept], method)
        assert_same_array(lazy, getattr(expected, method)(X[kept]))


def test_a_classifier_with_two_outputs(client):
    model = RandomForestClassifier(**SETTINGS).fit(X, X[:, :2] > 0.5)
    assert_same_array(gpuforest.dask.predict(model, da.from_array(X, (150, -1))), model.predict(X))


def test_a_cuda_worker_grows_and_predicts_the_same(cuda):
    """The worker is a thread, because the host harness lives in this process."""
    model = untuned(4, split_rule="residual", device="cuda")
    expected = clone(model).fit(X, y)
    cluster = loopback_cluster(n_workers=1, processes=False, protocol="tcp")
    with cluster, Client(cluster, set_as_default=False) as client:
        gpuforest.dask.fit(model, X, y, client)
        lazy = gpuforest.dask.predict(model, da.from_array(X[:20]), client=client)
        assert_array_equal(client.compute(lazy, sync=True), expected.predict(X[:20]))
    assert_same_model(model, expected, X[:20])


def test_shuffled_rows_keep_their_targets(client):
    shuffled = dd.from_pandas(table.assign(y=table.a), npartitions=4).shuffle("family")
    model = RandomForestRegressor(bootstrap=False, **SETTINGS)
    gpuforest.dask.fit(model, shuffled[["a"]], shuffled.y)
    np.testing.assert_allclose(model.predict(table[["a"]]), table.a)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("predict", {"return_std": True}),
        ("predict_slopes", {}),
        ("predict_slopes", {"return_std": True}),
        ("predict_quantiles", {"quantiles": 0.5}),
        ("predict_quantiles", {"quantiles": [0.1, 0.5, 0.9]}),
        ("confidence_interval", {"level": 0.8}),
        ("prediction_interval", {}),
        ("extrapolation_score", {}),
        ("apply", {}),
    ],
)
def test_every_method_is_served(client, honest, method, options):
    lazy = gpuforest.dask.predict(honest, da.from_array(X, (250, 2)), method, **options)
    expected = getattr(honest, method)(X, **options)
    pairs = zip(lazy, expected, strict=True) if options.get("return_std") else [(lazy, expected)]
    for result, wanted in pairs:
        assert result.chunks[0] == (250, 150)
        assert_same_array(result, wanted)


def test_prediction_reads_only_the_blocks_that_are_asked_for(client, honest):
    unreadable = da.from_delayed(dask.delayed(divmod)(1, 0), (10**12, 3), float)
    lazy = gpuforest.dask.predict(honest, da.concatenate([da.from_array(X), unreadable]))
    assert_same_array(lazy[:ROWS], honest.predict(X))


def test_a_table_too_large_is_refused_before_it_is_read(client):
    unreadable = da.from_delayed(dask.delayed(divmod)(1, 0), (10**8, 50), float)
    sizes = (
        r"worker .* 100,000,000 rows of 50 columns would take about 13,200,000,000 bytes, and \d"
    )
    with pytest.raises(MemoryError, match=sizes):
        gpuforest.dask.fit(RandomForestRegressor(**SETTINGS), unreadable, unreadable[:, 0])


def test_mistakes_are_named(client, honest):
    with pytest.raises(ValueError, match="method must be one of"):
        gpuforest.dask.predict(honest, da.from_array(X), "predict_proba")
    with pytest.raises(TypeError, match="Dask array"):
        gpuforest.dask.predict(honest, X)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        gpuforest.dask.fit(model := clone(honest), da.from_array(X), y[1:])
    assert vars(model) == vars(clone(honest))
    assert client.amm.running()


def test_a_worker_that_dies_during_a_fit_costs_time_only(client, honest, tmp_path):
    class DieOnce(WorkerPlugin):
        """Kills the first worker to finish a batch of trees, while it has the only copy."""

        def setup(self, worker):
            self.worker = worker

        def transition(self, key, start, finish, **details):
            if finish == "memory" and isinstance(self.worker.data[key], list):
                with contextlib.suppress(FileExistsError):
                    (tmp_path / "died").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)

    client.register_plugin(DieOnce(), name="die")
    model = gpuforest.dask.fit(clone(honest), da.from_array(X, 100), y)
    client.unregister_worker_plugin("die")
    assert (tmp_path / "died").exists()
    assert_same_model(model, honest, X)


def test_a_prediction_outlives_the_only_worker_that_had_the_model(client, honest):
    before = set(client.futures)
    lazy = gpuforest.dask.predict(honest, da.from_array(X, 100))
    (key,) = set(client.futures) - before
    wait(Future(key, client))
    (holder,) = client.who_has()[key]
    os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
    assert_same_array(lazy, honest.predict(X))


@pytest.mark.parametrize("kind", ["arms", "instrument"])
def test_forests_of_several_arms_and_of_an_instrument(client, kind):
    places = np.arange(len(y))
    if kind == "arms":
        model, given = LocalLinearCausalForest(**SETTINGS), {"treatment": (places % 3).astype(str)}
    else:
        model = gpuforest.LocalLinearInstrumentalForest(**SETTINGS)
        given = {"treatment": places % 2 + np.sin(places), "instrument": places % 2}
    expected = clone(model).fit(X, y, **given)
    gpuforest.dask.fit(model, X, y, **given)
    assert_array_equal(model.scores_, expected.scores_)
    lazy = gpuforest.dask.predict(model, da.from_array(X, (150, -1)), "confidence_interval")
    assert_same_array(lazy, expected.confidence_interval(X))


def test_an_additive_model_and_stages(client):
    model = LocalLinearForestRegressor(additive=0.7, n_stages=2, **SETTINGS)
    expected = clone(model).fit(X, y).predict(X)
    gpuforest.dask.fit(model, X, y)
    assert_same_array(gpuforest.dask.predict(model, da.from_array(X, (150, -1))), expected)
