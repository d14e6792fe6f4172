"""Forest types that exist only as data: each is an `Equation` handed to `train`, and no more."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpuforest import LocalLinearForestRegressor
from gpuforest.data.dataset import Dataset
from gpuforest.estimators.local_forest import BaseLocalForest
from gpuforest.estimators.standard_errors import StandardErrorsMixin
from gpuforest.local.equation import Equation
from gpuforest.training.fitted import FittedModel
from gpuforest.training.train import train
from tests import reference
from tests.common import rmse
from tests.forest.test_labels import TREES, assert_best_splits, grower


class EffectsForest(BaseLocalForest, StandardErrorsMixin):
    """The recipe of docs/architecture.md, for columns that are centred already."""

    __init__ = LocalLinearForestRegressor.__init__

    def fit(self, X, y, T, Z=None, sample_weight=None):
        return self._fit_whole(X, y, sample_weight, None, T=T, Z=Z)

    def _train(self, runtime, table, seed, y, weights, groups, T, Z):
        y, weights, T, Z = (
            None if array is None else runtime.backend.asarray(array)
            for array in (y[:, None], weights, T, Z)
        )
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        settings = self._settings(seed, leaf_sizes=(10,), honesty_fraction=0.75)
        forest = train(runtime, data, Equation(y, T, Z), settings)
        self._publish(runtime, forest)
        return FittedModel(data.bin_mapper, [forest], [forest.outputs])


def study(kind, X, seed=0):
    """Instruments come with a confounder, and push their treatments the other way."""
    rng, (n, count) = np.random.default_rng(seed), (len(X), 1 if kind == "instrument" else 2)
    noise, Z = rng.normal(size=n), None
    T = np.eye(3)[rng.integers(3, size=n), 1:] - 1 / 3
    if kind != "arms":
        Z = rng.normal(size=(n, count))
        T = -Z @ (np.eye(count) + 0.3) + noise[:, None] + 0.3 * rng.normal(size=(n, count))
    effects = 3 * X[:, :count] / X.max() * [1, -1][:count]
    return SimpleNamespace(y=(T * effects).sum(axis=1) + noise, T=T, Z=Z, effects=effects)


every_type = pytest.mark.parametrize("kind", ["arms", "instrument", "two instruments"])


@every_type
def test_nodes_split_on_the_influences(device, kind):
    rng = np.random.default_rng(1)
    X, w = rng.integers(12, size=(640, 3)).astype(float), rng.lognormal(size=640)
    y, T, Z, _ = vars(study(kind, X)).values()

    def labels_of(rows, inherited):
        # Effects are measured on treatments of one size.
        scaled = T[rows] / np.sqrt((T**2).mean(axis=0))
        return reference.effect_labels(scaled, (T if Z is None else Z)[rows], y[rows], w[rows])

    model = EffectsForest(TREES, min_samples_leaf=7, ridge=1.0, device=device, random_state=0)
    assert_best_splits(grower(model, X, y, T, Z, w), 2, X, w, labels_of, 7)


@every_type
@pytest.mark.parametrize("columns", [[], [0, 2]])
def test_effects_and_errors_solve_the_dense_equation(device, kind, columns):
    rng = np.random.default_rng(1)
    X, w, queries = rng.random((400, 3)), rng.uniform(0.5, 2, 400), rng.random((6, 3))
    queries[0, 0] = np.nan
    y, T, Z, _ = vars(study(kind, X)).values()
    settings = {"ridge": 0.05, "penalty": "moment", "linear_features": columns, "device": device}
    model = EffectsForest(12, random_state=0, **settings).fit(X, y, T, Z, w)
    shares = reference.leaf_shares(model, X, queries)
    expected = reference.two_stage_fits(
        shares, w, X[:, columns], y, queries[:, columns], T, Z, 0.05
    )
    np.testing.assert_allclose(
        model.predict(queries, return_std=True), expected, atol=1e-6, equal_nan=False
    )


@every_type
def test_tuned_forests_find_the_effects(kind):
    X = np.random.default_rng(1).random((6000, 4))
    y, T, Z, effects = vars(study(kind, X)).values()
    model = EffectsForest(100, device="cpu", random_state=0).fit(X, y, T, Z)
    assert rmse(model.predict_oob(), effects) < 0.25 * effects.std(axis=0).mean()
    assert model.feature_importances_[: T.shape[1]].min() > model.feature_importances_[2:].max()
