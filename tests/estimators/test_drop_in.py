"""What a program written for scikit-learn's forests expects of ours."""

import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import gpuforest
from tests import reference
from tests.common import assert_same, every_kind, fit, make, messy, outputs, smooth

both_kinds = pytest.mark.parametrize("kind", ["regressor", "classifier"])


@both_kinds
@pytest.mark.parametrize("honest", [False, True])
def test_a_warm_start_gives_the_forest_of_a_cold_one(kind, honest, tmp_path):
    X, y, extras = messy()
    fit(make(kind, 5, honest=honest), X, y, **extras).save(tmp_path / "model")
    warm = gpuforest.load(tmp_path / "model", "cpu").set_params(n_estimators=12, warm_start=True)
    cold = fit(make(kind, 12, honest=honest), X, y, **extras)
    assert_same(outputs(fit(warm, X, y, **extras), X), outputs(cold, X), atol=1e-12)


def test_a_warm_start_keeps_its_trees_and_refuses_other_data(device):
    X, y = smooth()
    model = make("regressor", 3, warm_start=True, max_depth=1, device=device).fit(X, y)
    before = model.apply(X)
    model.set_params(n_estimators=5, max_depth=3, random_state=1).fit(X, y)
    np.testing.assert_array_equal(model.apply(X)[:, :3], before)
    assert [tree.get_depth() for tree in model] == [1, 1, 1, 3, 3]
    with pytest.warns(UserWarning, match="does not fit new trees"):
        model.fit(X, y)
    model.set_params(n_estimators=6)
    for arguments, cause in [((2 * X, y), "X"), ((X, -y), "y"), ((X, y, y**2), "class_weight")]:
        with pytest.raises(ValueError, match=f"{cause} changed"):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="at least the 5"):
        model.set_params(n_estimators=4).fit(X, y)
    assert len(model) == 5


def test_several_outputs_of_classes(device, tmp_path):
    X, y = smooth()
    Y = np.c_[np.where(y > 1.5, "high", "low"), np.array([*"abc"])[(3 * X[:, 2]).astype(int)]]
    weights = [{"high": 2}, {"c": 3}]
    make("classifier", class_weight=weights, device=device).fit(X, Y).save(tmp_path / "model")
    model = gpuforest.load(tmp_path / "model", device)
    A = model.forest_weights(X)
    for shares, classes, labels in zip(model.predict_proba(X), model.classes_, Y.T, strict=True):
        np.testing.assert_allclose(shares, A @ (labels[:, None] == classes))
    assert (model.predict(X) == Y).mean() > 0.99
    by_row = make("classifier").fit(X, Y, (1 + (Y[:, 0] == "high")) * (1 + 2 * (Y[:, 1] == "c")))
    np.testing.assert_array_equal(by_row.apply(X), model.apply(X))


@pytest.mark.parametrize("settings", [{"max_samples": 2.5}, {"max_samples": 500}, {"honest": True}])
def test_the_samples_are_the_rows_that_trees_drew(settings):
    model = make("regressor", 3, **settings).fit(*smooth())
    choosing, filling = reference.draws(model)
    counts = [np.bincount(rows, minlength=200) for rows in model.estimators_samples_]
    np.testing.assert_array_equal(counts, np.maximum(choosing, filling))
    assert np.sum(counts) == 3 * (100 if model.honest else 500)


@pytest.mark.parametrize(
    "refused",
    [{"criterion": "absolute_error"}, {"monotonic_cst": [1, 0, 0]}, {"max_samples": 40.0}],
)
def test_what_is_not_supported_is_refused_by_name(refused):
    with pytest.raises(ValueError, match=next(iter(refused))):
        make("regressor", **refused).fit(*smooth())


@every_kind
def test_an_unfitted_model_says_so(kind):
    assert make(kind)
    with pytest.raises(NotFittedError):
        _ = make(kind).feature_importances_


def test_estimators_follow_a_new_fit_and_stay_out_of_pickles():
    X, y = smooth()
    model = make("regressor", 4).fit(X, y)
    size = len(pickle.dumps(model))
    assert model[0] is model.estimators_[0]
    assert len(pickle.dumps(model)) == size
    model.fit(X, -y)
    np.testing.assert_allclose(
        np.mean([tree.predict(X) for tree in model], axis=0), model.predict(X)
    )


def test_a_warm_start_refuses_other_labels():
    X, y = smooth()
    model = make("classifier", 4, warm_start=True).fit(X, y > 1).set_params(n_estimators=8)
    with pytest.raises(ValueError, match="y changed"):
        model.fit(X, y <= 1)
    assert len(model.fit(X, y > 1)) == 8


def test_an_export_shares_no_tree_with_the_next():
    X, y = smooth()
    model = make("regressor", 4).fit(X, y)
    model.as_sklearn().estimators_[0].tree_.value[:] = 0
    np.testing.assert_allclose(model.as_sklearn().predict(X), model.predict(X))
