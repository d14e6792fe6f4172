"""Invariances, and equality between the back ends, on tables and settings that Hypothesis picks."""

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.common import make, untuned

quick = settings(
    max_examples=25,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@st.composite
def problems(draw):
    """X, y, the other arguments of `fit`, and parameters that every regressor has."""
    n, p = draw(st.integers(8, 150)), draw(st.integers(1, 5))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    X = rng.integers(draw(st.sampled_from([2, 6, 1000])), size=(n, p)).astype(float)
    y = (np.sin(X[:, 0]) + rng.normal(size=n)).round(draw(st.sampled_from([0, 6])))
    X[rng.random((n, p)) < draw(st.sampled_from([0, 0.2]))] = np.nan
    arguments = {
        "sample_weight": rng.lognormal(size=n) if draw(st.booleans()) else None,
        "groups": rng.permutation(n) // 2 if draw(st.booleans()) else None,
    }
    parameters = {
        "random_state": draw(st.integers(0, 100)),
        "honest": draw(st.booleans()),
        "max_features": draw(st.integers(1, p)),
        "min_samples_leaf": draw(st.sampled_from([1, 2, 7])),
        "categorical_features": [p - 1] if draw(st.booleans()) else None,
    }
    return X, y, arguments, parameters


@quick
@given(problems())
def test_the_weights_are_a_distribution_that_gives_the_prediction(problem):
    X, y, arguments, parameters = problem
    model = make("regressor", 4, **parameters).fit(X, y, **arguments)
    A = model.forest_weights(X)
    assert A.has_canonical_format
    assert (A.data > 0).all()
    np.testing.assert_allclose(A.sum(axis=1), 1)
    np.testing.assert_allclose(A @ y, model.predict(X), atol=1e-12)
    assert not model.forest_weights().diagonal().any()


@quick
@given(problems())
def test_trees_part_their_own_rows_by_the_ranks_of_x(problem):
    X, y, arguments, parameters = problem
    first, second = (
        make("regressor", 4, **parameters | {"honest": False}).fit(Z, y, **arguments)
        for Z in (X, X**3 - 5)
    )
    for tree, rows in enumerate(first.estimators_samples_):
        np.testing.assert_array_equal(
            first.apply(X)[rows, tree], second.apply(X**3 - 5)[rows, tree]
        )


@quick
@given(problems(), st.sampled_from(["cart", "residual"]), st.integers(-40, 40))
def test_a_local_fit_scales_with_y_and_ignores_the_other_queries(problem, rule, power):
    X, y, arguments, parameters = problem
    model = untuned(4, split_rule=rule, **parameters)
    expected = model.fit(X, y, **arguments).predict(X)
    np.testing.assert_array_equal(model.predict(X[::-3]), expected[::-3])
    scaled = model.fit(X, y * 2.0**power, **arguments).predict(X)
    np.testing.assert_allclose(scaled / 2.0**power, expected, atol=1e-9, equal_nan=False)


@quick
@given(problems(), st.sampled_from(["regressor", "classifier", "local"]))
def test_one_seed_grows_the_same_cart_trees_on_both_back_ends(cuda, problem, kind):
    X, y, arguments, parameters = problem
    y = y.round() if kind == "classifier" else y
    model = untuned(2, **parameters) if kind == "local" else make(kind, 2, **parameters)
    results = []
    for device in ("cpu", "cuda"):
        model.set_params(device=device).fit(X, y, **arguments)
        results.append((model.apply(X), getattr(model, "predict_proba", model.predict)(X)))
    np.testing.assert_array_equal(results[1][0], results[0][0])
    np.testing.assert_allclose(results[1][1], results[0][1], atol=1e-8, equal_nan=False)
