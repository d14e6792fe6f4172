"""The local linear forest for regression."""

from functools import partial
from typing import Any

import numpy as np

from gpuforest.backends.layout import Array, Labels, LocalData, Training
from gpuforest.backends.runtime import Runtime
from gpuforest.base import Regressor
from gpuforest.data.dataset import Dataset
from gpuforest.data.vectors import read_numbers, read_weights
from gpuforest.local.features import Features
from gpuforest.local.model import LocalModel
from gpuforest.local.ridge import Penalty
from gpuforest.local.search import LEAF_SIZES
from gpuforest.local_forest import LocalForest
from gpuforest.uncertainty import Quantiles

_SPLIT_RULES = {"cart": Labels.VALUES, "residual": Labels.RESIDUALS}
# Leaves that are tuned for error carry a bias that confidence intervals do not cover.
_HONEST_LEAF = 2
# How far past the observed y, in its own ranges, the adaptive penalty lets a prediction go. That
# penalty is too light on a strong feature to hold back a query with a typing error in it.
_REACH = 1.5


class LocalLinearForestRegressor(Regressor, LocalForest, Quantiles):
    """A forest whose weights feed a ridge regression around each query. It tunes itself.

    Parameters
    ----------
    n_estimators, max_features, max_depth
        As for `RandomForestRegressor`.
    max_samples : int or float
        Rows drawn for each tree, without replacement. At most half for an honest forest.
    honest : bool
        Let one half of a tree's rows choose its splits and the other fill its leaves. Standard
        errors need this; it costs some accuracy.
    min_samples_leaf : "auto", int or float
        The fewest rows in a leaf. For an honest forest "auto" is 2.
    split_rule : "auto", "cart" or "residual"
        Split on y, or on what a ridge fit in the node leaves of it.
    ridge : "auto" or float
        The penalty's strength. As it grows, predictions tend to the plain forest's.
    penalty : "adaptive", "moment" or "identity"
        "identity" depends on the columns' units. "moment" scales it by each feature's second moment
        about the query. "adaptive" also eases it on features that explain much of y, and keeps
        predictions within 1.5 ranges of the observed y.
    linear_features : "auto", "all" or a list of names or positions
        The regression's columns. "auto" takes all of up to 40, and otherwise the best 32.
    split_features : "all" or a list of names or positions
        The columns that trees may split on.
    device, n_jobs, random_state, categorical_features, max_memory, verbose
        As for `RandomForestRegressor`.

    Attributes
    ----------
    ridge_, min_samples_leaf_, split_rule_, linear_features_
        What each parameter came to. Features are names if X had them, else positions.
    best_params_ : dict
        The same, to pass to another estimator.
    tuning_results_ : dict of arrays
        Each setting that was tried, and its mean squared error out of bag.
    feature_importances_ : array of shape (p,)
        Each column's share of what the splits and the slopes explain.
    device_ : str
    """

    honest: bool
    split_rule: str

    def __init__(
        self,
        n_estimators: int = 500,
        *,
        max_features: float | str | None = 1.0,
        max_depth: int | None = None,
        max_samples: float = 0.5,
        honest: bool = False,
        min_samples_leaf: float | str = "auto",
        split_rule: str = "auto",
        ridge: float | str = "auto",
        penalty: str = "adaptive",
        linear_features: Any = "auto",
        split_features: Any = "all",
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        categorical_features: Any = "from_dtype",
        max_memory: float | None = None,
        verbose: bool | int | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def _fit(
        self, runtime: Runtime, table: Any, seed: int, y: Any, sample_weight: Any, groups: Any
    ) -> None:
        backend, rows = runtime.backend, table.shape[0]
        y, weights = read_numbers(backend, y, rows, "y"), read_weights(backend, sample_weight, rows)
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        self._fit_data(runtime, data, seed, y)

    def _fit_data(self, runtime: Runtime, data: Dataset, seed: int, y: Array) -> None:
        rules = {
            name: labels
            for name, labels in _SPLIT_RULES.items()
            if self.split_rule in ("auto", name)
        }
        self.split_rule_, gains, strengths = self._fit_forest(
            runtime,
            data,
            seed,
            data.mask(runtime, y[:, None]),
            split_rules=rules,
            leaf_sizes=(_HONEST_LEAF,) if self.honest else LEAF_SIZES,
            choosing=0.5 if self.honest else None,
        )
        self.best_params_["split_rule"] = self.split_rule_

        (model,) = self._fitted.models
        if self.penalty == "adaptive" and self.ridge_ > 0:
            low, high = float(model.data.y.min()), float(model.data.y.max())
            model.bounds = low - _REACH * (high - low), high + _REACH * (high - low)
        # Residual splits leave a feature's whole trend to the slopes, and CART only the local part.
        explained = strengths.explained
        if self.split_rule_ == "residual":
            explained = (
                strengths.squared_slopes * runtime.backend.to_host(model.features.spreads) ** 2
            )
        self._set_importances(gains, runtime.backend.to_host(model.features.columns), explained)

    def _local_model(
        self, runtime: Runtime, features: Features, values: Array, training: Training, rows: Array
    ) -> LocalModel:
        y = training.targets.reshape(-1)
        origin = float(np.median(runtime.backend.to_host(y[rows])))
        unset = Penalty(0.0, runtime.xp.ones(values.shape[1]), relative=True)
        return LocalModel(features, LocalData(values, y, training.weights), origin, unset)

    def predict_slopes(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The local slope of y in each linear feature, in the table's own units.

        With ``ridge="auto"`` slopes are hardly penalised, whatever suited the predictions. A ridge
        that you give applies to them in full.

        Parameters
        ----------
        X : table of shape (m, p)
        return_std : bool
            Also return standard errors, which only honest forests have.

        Returns
        -------
        array of shape (m, q), or two of them
            Columns follow `linear_features_`. A slope is NaN where the neighbours cannot tell it:
            the feature is missing in the query, barely varies among them, or copies another.
        """
        with self._call(X) as call:
            if return_std:
                self._require_honesty()
            forest, (model,) = self._fitted.forest, self._fitted.models
            read, errors = (
                partial(model.slopes, with_errors=return_std),
                return_std * len(self.linear_features_),
            )
            slopes = call.collect(
                model.map(call.runtime, forest, call.queries, read, errors, inverse=True)
            )
            return (slopes[:, 0], slopes[:, 1]) if return_std else slopes
