"""Whole estimators on the GPU: device input, and results that do not depend on the batch."""

import numpy as np
import pytest
from sklearn.model_selection import KFold, cross_val_score

from tests.common import assert_same, fit, make, outputs, smooth, untuned

X, Y = smooth(120)


@pytest.fixture
def cupy(cuda):
    import cupy

    return cupy


def test_categories_on_the_device(cupy):
    table, model = np.c_[X, np.arange(120) % 5], untuned(4, categorical_features=[3], device="cuda")
    actual = model.fit(cupy.asarray(table), Y).predict(cupy.asarray(table))
    np.testing.assert_array_equal(actual.get(), model.fit(table, Y).predict(table))


@pytest.mark.parametrize("kind", ["classifier", "local"])
def test_device_input_gives_device_output(cupy, kind):
    singles = X.astype(np.float32)
    y, model = (Y > 1).astype(int), make(kind, 4, device="cuda", min_samples_leaf=5)
    expected = model.fit(singles, y).predict(singles)
    assert isinstance(expected, np.ndarray)
    table = cupy.asarray(singles.T.copy()).T
    predicted = model.fit(table, cupy.asarray(y), cupy.ones(120)).predict(table)
    assert isinstance(predicted, cupy.ndarray)
    np.testing.assert_array_equal(predicted.get(), expected)
    assert isinstance(model.apply(table), cupy.ndarray)
    np.testing.assert_array_equal(
        model.forest_weights(table).get().toarray(), model.forest_weights(singles).toarray()
    )


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_device_input_is_scored(cupy, kind):
    y, model = (Y > 1).astype(int), make(kind, 2, device="cuda")
    expected = cross_val_score(model, X, y, cv=KFold(2))
    scores = cross_val_score(
        model, cupy.asarray(X), cupy.asarray(y), cv=KFold(2), error_score="raise"
    )
    np.testing.assert_array_equal(scores, expected)


@pytest.mark.parametrize("on_device", [False, True])
def test_float32_subnormals_are_told_apart_as_on_the_cpu(cupy, on_device):
    table, y = (X * [1e-40, 1, 1e-38]).astype(np.float32), (Y * 1e-39).astype(np.float32)
    given = [cupy.asarray(array) if on_device else array for array in (table, y)]
    model, twin = untuned(4, device="cuda").fit(*given), untuned(4).fit(table, y)
    np.testing.assert_array_equal(model.apply(table), twin.apply(table))
    np.testing.assert_allclose(model.predict(table), twin.predict(table), atol=1e-47)


@pytest.mark.parametrize("kind", ["local", "causal"])
def test_batches_change_no_bit(cuda, kind):
    X, y = smooth(150, p=5)
    settings = {"honest": True, "split_rule": "cart"} if kind == "local" else {}
    model = make(kind, 24, min_samples_leaf=5, device="cuda", **settings)
    roomy = outputs(fit(model, X, y), X[:12])
    alone = outputs(model, X[:1])
    assert_same(outputs(model.set_params(max_memory=300_000), X[:12]), roomy)
    for name in ("predict", "confidence_interval"):
        np.testing.assert_array_equal(alone[name], roomy[name][:1])
