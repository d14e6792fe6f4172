"""Given grf's trees, our solver and variance give grf's numbers."""

from pathlib import Path

import numpy as np
import pytest

from gpuforest.backends import get_backend
from gpuforest.backends.layout import Leaves, Neighbourhoods
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Batch
from gpuforest.local.equation import Equation
from gpuforest.local.features import Features
from gpuforest.local.model import LocalModel
from gpuforest.local.summaries import summarise
from gpuforest.local.systems import Penalty
from gpuforest.local.variance import standard_errors

GRF = dict(np.load(Path(__file__).parents[1] / "fixtures/grf/forests.npz"))
CENTRED_Y, CENTRED_T = GRF["y"] - GRF["outcome_mean"], GRF["treatment"] - GRF["propensity"]


def neighbourhoods_of(forest, out_of_bag, put):
    filling = GRF[f"{forest}_filling_leaves"]
    landings = GRF[f"{forest}_row_leaves" if out_of_bag else f"{forest}_query_leaves"]
    found, members = np.full(landings.shape, -1), []
    for tree, column in enumerate(filling.T):
        for leaf in np.unique(column[column >= 0]):
            found[landings[:, tree] == leaf, tree] = len(members)
            members.append(np.flatnonzero(column == leaf))
    if out_of_bag:
        found[GRF[f"{forest}_drawn"]] = -1
    starts = np.cumsum([0, *map(len, members)])
    leaves = Leaves(put(starts[:-1]), put(starts[1:]), put(np.concatenate(members, dtype=np.int32)))
    return Neighbourhoods(put(found), leaves)


def local_model(runtime, forest, q):
    put, ridge = runtime.backend.asarray, float(GRF["ridge"])
    X, no_weights = GRF["X"][:, :q], put(np.empty(0))
    statistics = X.mean(axis=0), X.std(axis=0), np.zeros(q)
    bins, ranges = np.ones((2, q), np.uint16), np.full((2, q), 1e100) * [[-1], [1]]
    features = Features(*map(put, (np.arange(q), *statistics, bins, ranges)))
    equation = Equation(put(GRF["y"][:, None]))
    if forest == "causal":
        equation = Equation(put(CENTRED_Y[:, None]), put(CENTRED_T[:, None]))
    model = LocalModel.unpenalised(runtime, equation, features, put(X), no_weights, slice(None))
    model.penalty = Penalty(ridge, put(1.0 * (np.arange(model.blocks.regressors) != q)), True)
    return model


@pytest.mark.parametrize("summary_size", [1, 1000], ids=["summaries", "rows"])
@pytest.mark.parametrize("oob", ["", "_oob"])
@pytest.mark.parametrize("fit", ["plain", "linear"])
@pytest.mark.parametrize("forest", ["regression", "causal"])
def test_estimates_and_variances(device, forest, fit, oob, summary_size):
    runtime = Runtime(backend := get_backend(device))
    put, queries = backend.asarray, GRF["X" if oob else "queries"]
    with backend.activate():
        model = local_model(runtime, forest, 3 * (fit == "linear"))
        neighbourhoods = neighbourhoods_of(forest, oob, put)
        summaries = summarise(runtime, neighbourhoods.leaves, model.data, summary_size)
        X_binned, no_rows = np.ones(queries.shape, np.uint16), np.empty(0, np.int32)
        fitted = model.set_up(
            runtime, Batch(put(X_binned), put(queries), put(no_rows)), neighbourhoods, summaries
        )
        estimates, influences = model.estimates_with_influences(fitted)
        errors = standard_errors(backend, influences, neighbourhoods.found)
        estimates, errors = backend.to_host(estimates)[:, 0], backend.to_host(errors)[:, 0]
        paired = (backend.to_host(neighbourhoods.found) >= 0).reshape(len(queries), -1, 2)

    # Our lightest penalty, 1e-10, falls on the treatment too, and moves effects by about 1e-9.
    np.testing.assert_allclose(estimates, GRF[f"{forest}_{fit}{oob}_prediction"], rtol=0, atol=1e-8)
    # grf centres the influences only in linear fits. That is moot where no tree lacks its pair.
    alike = (paired.all(axis=2) == paired.any(axis=2)).all(axis=1) | (fit == "linear")
    assert alike.mean() > 0.5
    expected = GRF[f"{forest}_{fit}{oob}_variance"]
    np.testing.assert_allclose(errors[alike] ** 2, expected[alike], rtol=0, atol=1e-9)


@pytest.mark.parametrize("oob", ["", "_oob"])
def test_forest_weights(device, oob):
    backend = get_backend(device)
    put, expected = backend.asarray, GRF[f"regression{oob}_weights"]
    with backend.activate():
        absent = put(np.empty(0)), put(np.empty(0, np.int32))
        parts = backend.weight_rows(neighbourhoods_of("regression", oob, put), *absent, 120)
        A = get_backend("cpu").csr(*map(backend.to_host, parts), 120)
    np.testing.assert_allclose(A.toarray(), expected, rtol=0, atol=1e-12)
