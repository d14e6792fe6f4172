"""What the random forests share: scikit-learn's parameters, and how they fit and save."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.nested import map_arrays
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.estimators.parameters import check_parameters
from gpuforest.estimators.request import warn_of_gaps
from gpuforest.estimators.trees import TreesMixin
from gpuforest.forest.model import Forest
from gpuforest.forest.pruning import Pruning
from gpuforest.local.equation import Equation
from gpuforest.training.fitted import FittedForest
from gpuforest.training.importances import as_shares
from gpuforest.training.settings import Settings
from gpuforest.training.train import train_random_forest
from gpuforest.warning import warn


class BaseRandomForest(TreesMixin):
    """Where scikit-learn has a message for a case, ours holds its words: programs match on them."""

    max_features: float | str | None
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: float
    bootstrap: bool
    max_samples: float | None
    oob_score: bool | Callable[..., float]
    warm_start: bool
    honest: bool

    def _fit_whole(self, X: Any, y: Any, *arguments: Any, **extras: Any) -> Self:
        check_parameters(self.get_params(deep=False))
        self._criterion()  # which refuses a wrong one
        if not (self.honest or self.bootstrap) and self.max_samples is not None:
            raise ValueError(
                "max_samples needs bootstrap=True or honest=True: `max_sample` cannot be set if "
                "`bootstrap=False`. Either switch to `bootstrap=True` or set `max_sample=None`."
            )
        if not (self.honest or self.bootstrap) and self.oob_score:
            raise ValueError(
                "oob_score: Out of bag estimation only available if bootstrap=True or honest=True."
            )
        earlier = self if self.warm_start and hasattr(self, "_model") else None
        if earlier and self._most_trees < len(self):
            raise ValueError(
                f"With warm_start, n_estimators must be at least the {len(self)} that are grown."
            )
        if earlier and self._most_trees == len(self):
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warn(message)
            if not self.oob_score or hasattr(self, "oob_score_"):
                return self
        return super()._fit_whole(X, y, *arguments, earlier=earlier)

    def _train_forest(
        self,
        runtime: Runtime,
        data: Dataset,
        equation: Equation,
        seed: int,
        earlier: "BaseRandomForest | None",
    ) -> FittedForest:
        settings = Settings(
            self._most_trees,
            seed,
            max_samples=self.max_samples or (0.5 if self.honest else 1.0),
            bootstrap=self.bootstrap,
            honesty_fraction=0.5 if self.honest else None,
            max_features=self.max_features,
            max_depth=self.max_depth,
            min_samples_split=self.min_samples_split,
            leaf_sizes=(self.min_samples_leaf,),
            local=None,
            criterion=self._criterion(),
            min_weight_fraction_leaf=self.min_weight_fraction_leaf,
            pruning=Pruning(
                self.min_impurity_decrease, self.max_leaf_nodes, self.ccp_alpha, self.n_outputs_
            ),
        )
        kept = (
            None
            if earlier is None
            else earlier._kept_trees(self, runtime, data, equation, settings)
        )
        forest = train_random_forest(runtime, data, equation, settings, kept)
        self.feature_importances_ = new = forest.report.importances
        if earlier:
            old = len(earlier) * earlier.feature_importances_
            self.feature_importances_ = as_shares(old + (settings.n_trees - len(earlier)) * new)
        return forest

    def _kept_trees(
        self,
        draft: "BaseRandomForest",
        runtime: Runtime,
        data: Dataset,
        equation: Equation,
        settings: Settings,
    ) -> Forest:
        """For a warm start. A forest's trees share their rows, bins and way of sampling."""
        model = self._on_host(self._model)
        fitted, mapper = model.first, model.bin_mapper
        pairs = {
            "X": [
                (fitted.forest.X_binned, data.X_binned),
                (mapper.edges, data.bin_mapper.edges),
                (mapper.schema == data.bin_mapper.schema, True),
            ],
            "y": [
                (self.n_outputs_, draft.n_outputs_),
                (self._output_names() == draft._output_names(), True),
                *(
                    (each.data.y, y)
                    for each, y in zip(fitted.models, equation.outcomes.T, strict=False)
                ),
            ],
            "sample_weight or class_weight": [(fitted.weights, data.weights)],
            "groups, bootstrap, honest or max_samples": list(
                zip(fitted.forest.sampling, settings.sampling(runtime, data), strict=True)
            ),
        }
        for name, own in pairs.items():
            if not all(
                np.array_equal(old, map_arrays(new, runtime.backend.to_host)) for old, new in own
            ):
                raise ValueError(
                    f"warm_start adds trees on the same training rows, but {name} changed. For "
                    "other rows, fit another forest and average the two, or fit one to all rows."
                )
        return map_arrays(fitted.forest, runtime.backend.asarray)

    def _score_out_of_bag(
        self,
        runtime: Runtime,
        data: Dataset,
        forest: FittedForest,
        weights: Array | None,
        y: np.ndarray,
        decide: Callable[[np.ndarray], np.ndarray],
        metric: Callable[..., float],
    ) -> np.ndarray:
        """Set `oob_score_` and return the estimates, which `decide` turns into predictions."""
        to_host = runtime.backend.to_host
        estimates = warn_of_gaps(
            to_host(forest.predict_oob(runtime)),
            "out-of-bag prediction",
            " Some inputs do not have OOB scores.",
        )
        known, predicted = ~np.isnan(estimates[:, 0]), decide(estimates)
        rows = np.flatnonzero(known) if data.kept is None else data.kept[known[data.kept]]
        if len(rows) == 0:
            self.oob_score_ = np.nan
        elif callable(self.oob_score):
            self.oob_score_ = self.oob_score(y[rows], predicted[rows])
        else:
            weights = None if weights is None else to_host(weights)[rows]
            self.oob_score_ = metric(y[rows], predicted[rows], sample_weight=weights)
        return estimates

    def save(self, path: str | os.PathLike[str], predict_only: bool = False) -> None:
        """Write the model to one file, which `gpuforest.load` opens.

        With `predict_only`, the file leaves out the training rows and their out-of-bag predictions,
        and serves `predict`, `predict_proba`, `apply`, `explain` and the exports. A leaf of one row
        still holds that row's y.
        """
        if not predict_only:
            return super().save(path)
        with self._request(None, needs_rows=False, out_of_bag=True) as request:
            fitted = request.model.first
            forest, sizes = fitted.forest, fitted.sizes(request.runtime)
        sampling = forest.sampling._replace(clusters=forest.sampling.clusters[:0])
        forest = replace(forest, X_binned=forest.X_binned[:0], sampling=sampling)
        fitted = FittedForest(forest, [], fitted.weights[:0], fitted.outputs, sizes)
        model = self._on_host(replace(self._model, forests=[fitted], spreads=[]))
        self._save(path, model, omit=("oob_prediction_", "oob_decision_function_"))
