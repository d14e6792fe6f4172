"""Every number that a forest gives equals the dense formulas, on both back ends."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from gpuforest.forest.model import Batch, Queries
from gpuforest.forest.neighbours import weight_matrix
from gpuforest.local.quantiles import with_estimates
from tests import reference
from tests.common import make, smooth, untuned

TREES, LEVELS = 28, [0.05, 0.3, 0.5, 0.95]
# Small leaves are read row by row, and large ones from their summaries.
ROUTES = {"rows": {"min_samples_leaf": 2}, "summaries": {"min_samples_leaf": 8, "max_depth": 1}}


@pytest.fixture(params=["clean", "weights, groups and gaps"])
def case(request):
    rng, n = np.random.default_rng(1), 200
    X, y = smooth(n + 10)
    X[n:] = 0.05 + 0.9 * X[n:]  # queries beyond the data have tests of their own
    X, w, arguments = X * [1, 10, 0.1] + [0, 100, -3], np.ones(n), {}
    if request.param != "clean":
        X[rng.random(X.shape) < 0.08] = X[-1, 0] = np.nan
        w = rng.uniform(0.2, 5, n) * (np.arange(n) % 40 > 0)
        arguments = {"sample_weight": w, "groups": rng.integers(120, size=n)}
    return SimpleNamespace(X=X[:n], y=y[:n], queries=X[n:], w=w, arguments=arguments)


def assert_close(actual, expected, case):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6 * case.y.std(), equal_nan=False)


def check_regressor(model, case, columns):
    X, y, queries, w = case.X, case.y, case.queries, case.w
    new, oob = reference.leaf_shares(model, X, queries), reference.leaf_shares(model, X)
    A, A_oob = reference.forest_weights(new, w), reference.forest_weights(oob, w)
    np.testing.assert_allclose(model.forest_weights(queries).toarray(), A, rtol=0, atol=1e-12)
    np.testing.assert_allclose(model.forest_weights().toarray(), A_oob, rtol=0, atol=1e-12)
    assert not A_oob.diagonal().any()

    def fits(shares, at, errors=True):
        penalty = (ridges_of(model, at is X), model.penalty != "identity") if columns else ()
        return reference.local_fits(
            shares, w, X[:, columns], y, at[:, columns], *penalty, errors=errors
        )

    thetas, stds = fits(new, queries)
    if model.honest:
        thetas_oob, stds_oob = fits(oob, X)
        assert_close(model.predict(queries, return_std=True), (thetas[:, 0], stds[:, 0]), case)
        assert_close(model.predict_oob(return_std=True), (thetas_oob[:, 0], stds_oob[:, 0]), case)
        reach = 1.2815515655446 * stds_oob[:, :1] * [-1, 1]
        assert_close(model.confidence_interval(level=0.8), thetas_oob[:, :1] + reach, case)
    else:
        thetas_oob = fits(oob, X, errors=False)
    assert_close(model.predict(queries), thetas[:, 0], case)
    assert_close(model.predict_oob(), thetas_oob[:, 0], case)

    return thetas[:, 1:], stds[:, 1:]


def test_quantiles(device, case):
    """Given the neighbours that the spread's forest finds."""
    model = untuned(TREES, device=device).fit(case.X, case.y, **case.arguments)
    quantiles = model.predict_quantiles(case.queries, LEVELS)
    predicted = model.predict(case.queries)
    kept, fits = case.w > 0, model.predict_oob()
    with model._request(case.queries) as request:
        runtime = request.runtime
        (spread,) = model._model.spreads
        to_host = request.runtime.backend.to_host
        bins = request.queries.batch(slice(None)).X_binned
        bins = with_estimates(runtime, bins, runtime.backend.asarray(predicted), spread.edges)
        weights = runtime.backend.asarray(np.append(case.w[kept], 1.0))
        new = Queries(len(bins), lambda span: Batch(bins[span], None, runtime.xp.empty(0, "int32")))

        def dense(queries):
            parts = tuple(map(to_host, weight_matrix(runtime, spread.forest, queries, weights)))
            return csr_array(parts, (queries.size, kept.sum() + 1)).toarray()[: kept.sum(), :-1]

        A, A_oob = dense(new), dense(spread.forest.out_of_bag(runtime))
    # A cumulative weight can equal its level exactly, and rounding then picks either neighbour.
    low, high = (
        np.clip(
            predicted[:, None]
            + reference.quantiles(A, A_oob, (case.y - fits)[kept], case.w[kept], LEVELS, slack),
            case.y[kept].min(),
            case.y[kept].max(),
        )
        for slack in (-1e-8, 1e-8)
    )
    assert_close(quantiles, np.clip(quantiles, low, high), case)


def ridges_of(model, out_of_bag):
    """How the adaptive penalty is shared among features is tuned, so that is taken as given."""
    penalty = model._on_host(model._model).first.models[0].penalty
    shares = (
        penalty.fold_shares[penalty.folds]
        if out_of_bag and penalty.folds is not None
        else penalty.shares
    )
    return model.ridge * (shares if model.penalty == "adaptive" else 1.0)


def took_route(model):
    return "summaries" if model._model.first.models[0]._live.summaries.masses.size else "rows"


@pytest.mark.parametrize(
    "sampling", [{}, {"max_samples": 0.4}, {"honest": True}, {"honest": True, "max_depth": 1}]
)
def test_random_forest(device, case, sampling):
    model = make("regressor", TREES, max_features=2, device=device, **sampling)
    check_regressor(model.fit(case.X, case.y, **case.arguments), case, [])


@pytest.mark.parametrize(
    ("penalty", "honest", "route", "rule"),
    [
        ("identity", True, "rows", "cart"),
        ("identity", False, "summaries", "residual"),
        ("moment", False, "rows", "residual"),
        ("moment", True, "summaries", "cart"),
        ("adaptive", True, "rows", "residual"),
        ("adaptive", False, "summaries", "cart"),
    ],
)
def test_local_linear_forest(device, case, penalty, honest, route, rule):
    settings = {"penalty": penalty, "honest": honest, "split_rule": rule, **ROUTES[route]}
    model = untuned(TREES, ridge=0.05, linear_features=[2, 0, 1], device=device, **settings)
    model.fit(case.X, case.y, **case.arguments)
    expected = check_regressor(model, case, [2, 0, 1])
    assert took_route(model) == route

    known = ~np.isnan(case.queries[:, [2, 0, 1]])
    actual = model.predict_slopes(case.queries, return_std=honest)
    for ours, theirs in zip(actual if honest else [actual], expected, strict=False):
        np.testing.assert_array_equal(~np.isnan(ours), known)
        assert_close(ours[known], theirs[known], case)


@pytest.mark.parametrize(
    ("penalty", "route", "columns", "binary"),
    [
        ("moment", "rows", [0, 1, 2], True),
        ("identity", "summaries", [1, 2], False),
        ("adaptive", "rows", [0, 1], False),
        ("moment", "rows", [], True),
    ],
)
def test_causal_forest(device, case, penalty, route, columns, binary, monkeypatch):
    if route == "summaries":  # too few rows fill a causal tree here for the real threshold
        monkeypatch.setattr("gpuforest.local.model.summary_size", lambda data: 10)
    rng, X, w = np.random.default_rng(2), case.X, case.w
    propensity, outcome_mean = rng.uniform(0.4, 0.6, len(X)), rng.normal(0, 0.1, len(X))
    treatment = rng.random(len(X)) < propensity if binary else rng.normal(propensity)
    outcome = case.y * treatment + rng.normal(0, 0.1, len(X))
    model = make("causal", TREES, ridge=0.05, penalty=penalty, device=device, **ROUTES[route])
    model.set_params(linear_features=columns)
    model.fit(
        X, outcome, treatment, propensity=propensity, outcome_mean=outcome_mean, **case.arguments
    )
    y, t, q = outcome - outcome_mean, treatment - propensity, len(columns)

    def effects(queries):
        at, shares = X if queries is None else queries, reference.leaf_shares(model, X, queries)
        ridges = ridges_of(model, queries is None) * (np.arange(2 * q + 1) != q)
        fits = reference.local_fits(
            shares, w, X[:, columns], y, at[:, columns], ridges, penalty != "identity", t, True
        )
        return np.array(fits)[:, :, q + 1]

    assert_close(model.predict(case.queries, return_std=True), effects(case.queries), case)
    tau = effects(None)[0]
    assert_close(model.predict_oob(), tau, case)
    assert route == "rows" or took_route(model) == route
    if binary:
        scores = tau + t * (y - tau * t) / (propensity * (1 - propensity))
        assert_close(model.average_treatment_effect().estimate, np.average(scores, weights=w), case)


def test_probabilities_and_several_outputs_are_weighted_means(device, case):
    classes = np.digitize(case.y, [0.5, 1.2, 2])
    Y = np.c_[case.y, 1000 * case.y**2]
    for kind, y, labels, method in [
        ("classifier", classes, np.eye(4)[classes], "predict_proba"),
        ("regressor", Y, Y, "predict"),
    ]:
        model = make(kind, 6, device=device).fit(case.X, y, **case.arguments)
        A = reference.forest_weights(reference.leaf_shares(model, case.X, case.queries), case.w)
        assert_close(getattr(model, method)(case.queries), A @ labels, case)
