"""Explanations add up, agree with shap's own, and feed its plots."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap

from tests.common import every_kind, fit, make, messy, smooth


def dated():
    X, y, extras = messy()
    X["day"] = np.datetime64("2024-01-01T00") + (y * 3).astype(int).astype("m8[h]")
    return X, y, extras


@every_kind
def test_parts_add_up_to_the_prediction(kind):
    X, y, extras = dated()
    model, queries = fit(make(kind), X, y, **extras), X[:12].copy()
    queries.loc[0, "colour"] = "mauve"
    parts = model.explain(queries)
    expected = getattr(model, "predict_proba", model.predict)(queries)
    np.testing.assert_allclose(parts.base_values + parts.values.sum(axis=1), expected, atol=1e-9)
    assert parts.feature_names == list(X)


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_both_back_ends_explain_alike(cuda, kind):
    X, y = smooth(100, p=2)
    fixed = {"ridge": 0.1, "min_samples_leaf": 5, "split_rule": "cart"} if kind == "local" else {}
    cpu, gpu = (
        make(kind, 4, device=name, **fixed).fit(X, y).explain(X[:1]) for name in ("cpu", "cuda")
    )
    np.testing.assert_allclose(cpu.values, gpu.values, atol=1e-6)


def test_a_plain_forests_parts_are_shaps_own():
    X, y = smooth()
    model = make("classifier").fit(X, np.digitize(y, [1, 2]))
    ours, theirs = model.explain(X[:20]), shap.TreeExplainer(model.as_sklearn())(X[:20])
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-9)
    np.testing.assert_allclose(ours.base_values, theirs.base_values)


@pytest.mark.parametrize("columns", [3, 12])
def test_a_lines_parts_are_its_terms(columns):
    X, _ = smooth(300, p=columns)
    slopes = np.arange(columns)
    model = make("local", ridge=0, min_samples_leaf=50, linear_features="all").fit(X, X @ slopes)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    parts = model.explain(X[:4]).values
    np.testing.assert_allclose(parts - parts[0], (X[:4] - X[0]) * slopes, atol=1e-6)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_shap_plots_them(kind):
    plt.switch_backend("agg")
    X, y, extras = dated()
    parts = fit(make(kind, 4), X, y, **extras).explain(X[:40])
    parts = parts[..., 1] if kind == "classifier" else parts
    for plot, shown in [("beeswarm", parts), ("bar", parts), ("scatter", parts[:, "colour"])]:
        getattr(shap.plots, plot)(shown, show=False)
        plt.close("all")
    labels = shap.plots.waterfall(parts[0], show=False).figure.axes[0].get_yticklabels()
    assert f"{X.colour.fillna('missing')[0]} = colour" in [label.get_text() for label in labels]
    plt.close("all")
