"""Bad input gets an error that names the cause."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError

from gpuforest.backends import get_backend
from tests.common import every_kind, fit, make, smooth, untuned

X, Y = smooth(40)
FRAME = pd.DataFrame(X, columns=[*"abc"])


def spoiled(array, value):
    array = array.astype(float if isinstance(value, float) else object)
    array.flat[4] = value
    return array


BAD_TABLES = {
    "Expected 2D": X[:, 0],
    "dim 3": X[:, :, None],
    "0 sample": X[:0],
    "0 feature": X[:, :0],
    "X is empty": FRAME[:0],
    "Column 1 of X contains infinity": spoiled(X, np.inf),
    "Column 'b' of X contains infinity or a value beyond": FRAME.assign(b=-1e200),
    "Column 1 of X holds float, str": spoiled(X, "oops"),
    "Column 'c' of X holds complex": FRAME.assign(c=1j),
    "Complex data": X + 1j,
    "real numbers": scipy.sparse.csr_array(X * 1j),
    "unique column names": FRAME[["a", "a", "b"]],
    "inhomogeneous": [[1, 2, 3], [1, 2]],
    "LazyFrame": pl.DataFrame(X).lazy(),
}


@pytest.mark.parametrize("cause", BAD_TABLES)
def test_bad_tables(cause):
    table, model = BAD_TABLES[cause], make("regressor", 1)
    with pytest.raises((ValueError, TypeError), match=cause):
        model.fit(table, Y)
    model.fit(FRAME if isinstance(table, pd.DataFrame) else X, Y)
    with pytest.raises((ValueError, TypeError), match=cause):
        model.predict(table)


@pytest.mark.parametrize(
    ("kind", "argument", "value", "cause"),
    [
        ("regressor", "y", None, "requires y"),
        ("regressor", "y", Y[1:], "40 rows and y has 39"),
        ("regressor", "y", spoiled(Y, np.nan), "y contains NaN"),
        ("regressor", "y", pd.Series(spoiled(Y, None), dtype="Float64"), "y contains NaN"),
        ("regressor", "y", np.ma.masked_less(Y, 1), "y contains masked"),
        ("regressor", "y", pd.to_timedelta(spoiled(Y, np.nan), unit="D"), "y contains NaN"),
        ("local", "y", pl.Series([None, *range(39)], dtype=pl.Datetime), "y contains NaN"),
        ("classifier", "y", np.array(["2020", "NaT"] * 20, "M8[D]"), "y contains missing"),
        ("regressor", "groups", np.array(["2020", "NaT"] * 20, "M8[D]"), "groups contains missing"),
        ("regressor", "y", ["text"] * 40, "y must hold numbers"),
        ("regressor", "y", np.zeros((40, 1025)), "limit is 1024"),
        ("local", "y", spoiled(Y, 1e200), "y contains .* beyond"),
        ("local", "y", X, "y .*shape"),
        ("classifier", "y", Y, "Unknown label type"),
        ("classifier", "y", ["a", None] * 20, "y contains missing"),
        ("classifier", "y", [0, None] * 20, "y contains missing"),
        ("classifier", "y", pd.Series(["a", None] * 20, dtype="string"), "contains (missing|NaN)"),
        ("regressor", "sample_weight", -abs(Y), "sample_weight contains negative"),
        ("regressor", "sample_weight", 0 * Y, "at least one non-zero"),
        ("regressor", "sample_weight", spoiled(Y, np.inf), "sample_weight contains infinity"),
        ("regressor", "sample_weight", X, "sample_weight .*shape"),
        ("regressor", "groups", [1, 2], "groups has 2"),
        ("regressor", "groups", X, "groups .*shape"),
        ("regressor", "groups", spoiled(Y, np.nan), "groups contains NaN"),
        ("regressor", "groups", spoiled(Y, None), "groups contains missing"),
        ("causal", "groups", np.zeros(40), "needs 2 rows or groups"),
        ("causal", "treatment", np.ones(40), "treatment never varies"),
        ("causal", "treatment", X, "treatment .*shape"),
        ("causal", "treatment", spoiled(Y, np.nan), "treatment contains NaN"),
        ("causal", "propensity", 1.5, "propensity must lie between"),
    ],
)
def test_bad_vectors(kind, argument, value, cause):
    good = {"y": Y > 1} | ({"treatment": np.arange(40) % 2} if kind == "causal" else {})
    with pytest.raises(ValueError, match=cause):
        make(kind).fit(X, **good | {argument: value})


BAD_PARAMETERS = {
    "regressor": {
        "n_estimators": [0, 2.5, True, 2**31],
        "max_features": [0, 1.5, "auto"],
        "max_depth": [0, 2.0],
        "min_samples_split": [1],
        "min_samples_leaf": [0, "auto", np.nan],
        "max_samples": [0, -0.5, 99.0],
        "bootstrap": ["yes"],
        "honest": [None],
        "oob_score": ["r2"],
        "categorical_features": ["a", [3], ["z"], [0, "a"], [True, False], [0.5]],
        "device": ["gpu", None],
        "n_jobs": [0],
        "max_memory": [0, "1GB"],
        "verbose": ["loud"],
        "random_state": ["seed", -1],
    },
    "classifier": {"class_weight": ["even", {0: -1}]},
    "local": {
        "ridge": [-1, np.inf, np.nan, None, np.ones(2)],
        "penalty": ["lasso"],
        "blend": [-0.1, 2, None],
        "split_rule": ["gini"],
        "linear_features": ["a", 1, ["z"], [0.5], [True]],
        "split_features": ["auto", [7]],
    },
    "causal": {"max_samples": [0.8]},
}


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (kind, name, value)
        for kind, parameters in BAD_PARAMETERS.items()
        for name, values in parameters.items()
        for value in values
    ],
)
def test_bad_parameters(kind, name, value):
    with pytest.raises(ValueError, match=name):
        fit(make(kind).set_params(**{name: value}), FRAME, Y)


def test_what_needs_resampling_says_so():
    for parameter in ({"oob_score": True}, {"max_samples": 0.5}):
        with pytest.raises(ValueError, match="bootstrap=True or honest=True"):
            make("regressor", bootstrap=False, **parameter).fit(X, Y)
    with pytest.raises(ValueError, match="every tree drew every row"):
        make("regressor", bootstrap=False).fit(X, Y).prediction_interval(X)


def test_limits():
    for shape in [(2**27 + 1, 1), (2, 2**16)]:
        with pytest.raises(ValueError, match="the limits are 134,217,728 and 65,535"):
            make("regressor").fit(np.broadcast_to(0.0, shape), np.broadcast_to(0.0, shape[:1]))
    many = np.arange(2**16)
    with pytest.raises(ValueError, match="65,536 levels; the limit is 65,535"):
        make("regressor", categorical_features=[0]).fit(many[:, None], many)
    with pytest.raises(ValueError, match="1025 classes; the limit is 1024"):
        make("classifier").fit(many[:, None], many % 1025)
    with pytest.raises(ValueError, match="127 columns; the limit is 126"):
        untuned(linear_features="all").fit(*smooth(20, 127))


def test_queries_must_match_the_training_table():
    frame = FRAME.assign(c=["x", "y"] * 20)
    model = untuned(2).fit(frame, Y)
    for queries, cause in [
        (frame[["b", "a", "c"]], r"Out of place: \['b', 'a'\]"),
        (frame[["a", "b"]], "now missing:\n- c"),
        (frame.assign(a="text"), "Column 'a' of X holds text"),
        (FRAME, "Column 'c' had levels such as 'x'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.predict(queries)
    with pytest.raises(ValueError, match="X has 2 features"):
        untuned(2).fit(X, Y).predict(X[:, :2])


def test_bad_arguments_to_methods():
    model = untuned().fit(X, Y)
    for method in (model.predict, model.predict_slopes):
        with pytest.raises(ValueError, match="honest=True"):
            method(X, return_std=True)
    for method in (model.confidence_interval, model.prediction_interval):
        with pytest.raises(ValueError, match="level must be between"):
            method(X, level=95)
    for quantiles in (1.5, [], [[0.5]], np.nan):
        with pytest.raises(ValueError, match="quantiles must be"):
            model.predict_quantiles(X, quantiles)
    causal = fit(make("causal"), X, Y)
    for subset in ([40], [True], Y > 100):
        with pytest.raises(ValueError, match="subset"):
            causal.average_treatment_effect(subset)


@every_kind
def test_an_unfitted_model_says_so(kind, tmp_path):
    model = make(kind)
    calls = {name: [X] for name in ("predict", "apply", "predict_slopes", "prediction_interval")}
    calls |= {name: [] for name in ("predict_oob", "export_trees", "average_treatment_effect")}
    calls |= {"forest_weights": [], "confidence_interval": [], "save": [tmp_path / "model"]}
    for name in filter(lambda name: hasattr(model, name), calls):
        with pytest.raises(NotFittedError):
            getattr(model, name)(*calls[name])


@pytest.mark.skipif(get_backend("auto").name != "cpu", reason="there is a GPU")
def test_cuda_never_falls_back():
    with pytest.raises(RuntimeError, match="device='cuda' cannot be used"):
        make("regressor", device="cuda").fit(X, Y)


def test_a_series_in_another_order_than_the_frame_is_pointed_out():
    X, y = smooth()
    X, y = pd.DataFrame(X), pd.Series(y)
    with pytest.warns(UserWarning, match="y has the index of X in another order"):
        make("regressor").fit(X, y.sort_values())
    with warnings.catch_warnings(action="error"):
        make("regressor").fit(X[::-1], y[::-1]).fit(X, y.set_axis(y.index + 1))


def test_natural_mistakes_name_their_cause():
    X, y = smooth()
    X = pd.DataFrame({"a": X[:, 0], "day": pd.date_range("2024", periods=len(y))})
    model, gappy = fit(make("causal"), X, y), pd.Series(["p", "q", None, "p"] * 50)
    for message, call in {
        "such as '2024-05-01', but held dates in fit": lambda: model.predict(
            {"a": 0, "day": "2024-05-01"}
        ),
        "see predict_oob": lambda: model.predict(None),
        "Did you mean target='treated'": lambda: model.average_treatment_effect("treated"),
        "not a name such as 'a'": lambda: fit(model, X, y, groups="a"),
        "y contains missing": lambda: make("classifier").fit(X, gappy),
        "own training rows": lambda: model.rank_average_treatment_effect(-model.predict(X)),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
