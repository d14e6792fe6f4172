"""An export predicts as the model does, or is refused."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import shap
import treelite

import gpuforest
from tests.common import make, smooth

EXPORTS = ("export_trees", "as_sklearn", "as_onnx", "as_treelite")


def case(target, **settings):
    """A model that saw gaps in one column, and queries with gaps in all."""
    X, y = smooth(300)
    X[y > 2.3, 0] = np.nan
    queries = smooth(500, seed=1)[0].astype(np.float32)
    queries[np.random.default_rng(2).random(queries.shape) < 0.1] = np.nan
    three = np.digitize(y, [1, 2])
    y = {
        "one": y,
        "several": np.c_[y, y**2],
        "two classes": y > 1,
        "classes": three,
        "labels": np.c_[three, y > 1.5],
    }
    kind = "regressor" if target in ("one", "several") else "classifier"
    return make(kind, 5, **settings).fit(X, y[target]), queries


def answers(model, X):
    result = getattr(model, "predict_proba", model.predict)(X)
    return np.hstack(result) if isinstance(result, list) else result


@pytest.mark.parametrize("target", ["one", "several", "two classes", "classes", "labels"])
def test_exports_predict_as_the_model(target, device, tmp_path):
    model, queries = case(target, device=device, min_samples_leaf=2)
    model.save(tmp_path / "model", predict_only=True)
    expected = answers(model, queries)
    for source in (model, gpuforest.load(tmp_path / "model", device)):
        theirs = source.as_sklearn()
        np.testing.assert_allclose(answers(theirs, queries), expected)
        np.testing.assert_allclose(
            theirs.feature_importances_, model.feature_importances_, atol=1e-4
        )
        served = treelite.gtil.predict(source.as_treelite(), queries.astype(float)).reshape(500, -1)
        np.testing.assert_allclose(served[:, : expected[0].size].squeeze(), expected, atol=1e-12)
    (paths, starts), (their_paths, their_starts) = (
        m.decision_path(queries) for m in (model, theirs)
    )
    assert (paths != their_paths).nnz == 0
    np.testing.assert_array_equal(starts, their_starts)


@pytest.mark.parametrize("target", ["one", "two classes", "classes"])
def test_onnx_runtime_serves_a_forest(target):
    model, queries = case(target)
    session = onnxruntime.InferenceSession(model.as_onnx().SerializeToString())
    served = session.run(None, {"X": queries})[-1]
    np.testing.assert_allclose(served.squeeze(), answers(model, queries), atol=1e-5)


def test_categories_of_ascending_numbers_get_thresholds_between_those():
    X, y = smooth()
    term, size = np.where(X[:, 0] > 0.5, 60, 36), np.array([1, 10, 100])[(3 * X[:, 1]).astype(int)]
    frame = pd.DataFrame({"term": pd.Categorical(term), "size": pd.Categorical(size, ordered=True)})
    model, numbers = make("regressor").fit(frame, y), frame.astype(float)
    np.testing.assert_allclose(model.as_sklearn().predict(numbers), model.predict(frame))
    explainer = shap.TreeExplainer(model.export_trees())
    total = explainer.expected_value + explainer.shap_values(numbers).sum(axis=1)
    np.testing.assert_allclose(total, model.predict(frame))


@pytest.mark.parametrize("export", EXPORTS)
def test_what_cannot_be_exported_is_refused(export):
    X, y = smooth()
    codes = (3 * X[:, 0]).astype(int)
    columns = [
        np.array([*"abc"])[codes],
        np.where(codes, "yes", "no"),
        pd.Categorical(codes),
        codes.astype("M8[D]"),
    ]
    for column in columns:
        model = make("regressor", 2).fit(pd.DataFrame({"it": column}), y)
        assert not hasattr(model, "estimators_")
        with pytest.raises(ValueError, match="Column 'it' holds"):
            getattr(model, export)()
    with pytest.raises(ValueError, match="With sample_weight"):
        getattr(make("regressor", 2).fit(X, y, y**2), export)()


def test_values_that_float32_merges_go_to_treelite_alone():
    X, y = smooth()
    model = make("regressor", 2).fit(X + 1e9, y)
    with pytest.raises(ValueError, match="float32"):
        model.as_sklearn()
    served = treelite.gtil.predict(model.as_treelite(), X + 1e9)
    np.testing.assert_allclose(served.ravel(), model.predict(X + 1e9))
