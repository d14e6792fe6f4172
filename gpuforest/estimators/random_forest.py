"""What the random forests share: they predict from the means of their leaves."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.request import warn_of_gaps
from gpuforest.forest.neighbours import leaf_sizes
from gpuforest.forest.structure import spell_out
from gpuforest.local.equation import Equation
from gpuforest.training.fitted import FittedForest, FittedModel
from gpuforest.training.settings import Settings
from gpuforest.training.train import train


class BaseRandomForest(BaseForest):
    max_features: float | str | None
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    bootstrap: bool
    max_samples: float | None
    oob_score: bool | Callable[..., float]
    honest: bool

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_features: float | str | None = 1.0,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool | Callable[..., float] = False,
        honest: bool = False,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        categorical_features: Any = "from_dtype",
        max_memory: float | None = None,
        verbose: bool | int | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def _train_forest(
        self, runtime: Runtime, data: Dataset, equation: Equation, seed: int
    ) -> FittedForest:
        if not (self.honest or self.bootstrap) and (self.max_samples is not None or self.oob_score):
            raise ValueError("max_samples and oob_score need bootstrap=True or honest=True.")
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
        )
        forest = train(runtime, data, equation, settings)
        self.feature_importances_ = forest.report.importances
        return forest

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
            to_host(forest.predict_oob(runtime)), "out-of-bag prediction", depth=5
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

    def _without_rows(self) -> FittedModel:
        """The model on the host, with leaf sizes in place of the training rows."""
        check_is_fitted(self)
        runtime, (fitted,) = self._runtime(), self._model.forests
        if fitted.leaf_sizes is None:
            with runtime.backend.activate():
                forest, sizes = fitted.forest, leaf_sizes(runtime, fitted.forest)
                sampling = forest.sampling._replace(clusters=forest.sampling.clusters[:0])
                forest = replace(forest, X_binned=forest.X_binned[:0], sampling=sampling)
                fitted = FittedForest(forest, [], fitted.weights[:0], fitted.outputs, sizes)
        return self._on_host(replace(self._model, forests=[fitted], spreads=[]))

    def save(self, path: str | os.PathLike[str], predict_only: bool = False) -> None:
        """Write the model to one file, which `gpuforest.load` opens.

        With `predict_only`, the file leaves out the training rows and their out-of-bag predictions,
        and serves `predict`, `predict_proba`, `apply` and `export_trees`. A leaf of one row still
        holds that row's y.
        """
        if not predict_only:
            return super().save(path)
        self._save(path, self._without_rows(), omit=("oob_prediction_", "oob_decision_function_"))

    def export_trees(self) -> dict[str, Any]:
        """The trees as plain arrays with real thresholds, as `shap.TreeExplainer` takes them."""
        model = self._without_rows()
        fitted, bin_mapper = model.first, model.bin_mapper
        forest, channels = fitted.forest, fitted.outputs
        edges = bin_mapper.edges.copy()
        for column, levels in enumerate(bin_mapper.schema.levels):
            if levels and len(levels) > 2:
                raise ValueError(
                    "Splits on categories are not thresholds, so these trees cannot be exported. "
                    "Encode the categorical columns as numbers and fit again."
                )
            if levels and len(levels) == 2 and not any(isinstance(each, str) for each in levels):
                if (low := float(levels[0])) > (high := float(levels[1])):
                    raise ValueError(
                        f"Column {bin_mapper.schema.label(column)} has descending levels."
                    )
                edges[slice(*bin_mapper.offsets[column : column + 2])] = (low + high) / 2
        means, masses = forest.means, np.asarray(fitted.leaf_sizes, np.float64)
        if means.shape[1] > channels:
            warnings.warn(
                "With weights, the forest weighs each tree by its leaf's mean weight. The exported "
                "trees are averaged evenly, so their predictions differ from `predict`.",
                stacklevel=2,
            )
            means, masses = means[:, :-1] / means[:, -1:], masses * means[:, -1]
        spans = map(slice, forest.trees.offsets[:-1], forest.trees.offsets[1:])
        trees = [
            spell_out(
                forest.trees.splits[span],
                means[span] / forest.n_trees,
                masses[span],
                edges,
                bin_mapper.offsets,
            )
            for span in spans
        ]
        return {"trees": trees, "input_dtype": np.float64, "internal_dtype": np.float64}
