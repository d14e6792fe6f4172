"""What the random forests share: they predict from the means of their leaves."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends.layout import Array, Labels, Sampling, Training
from gpuforest.backends.runtime import Runtime
from gpuforest.base import BaseForest, as_shares
from gpuforest.data.dataset import Dataset
from gpuforest.fitted import Fitted
from gpuforest.forest import sampling
from gpuforest.forest.growing import Plan, grow_forest
from gpuforest.forest.levels import Categories
from gpuforest.forest.model import Queries
from gpuforest.forest.neighbours import leaf_sizes
from gpuforest.forest.structure import spell_out
from gpuforest.parameters import make_rules, sample_size


class PlainForest(BaseForest):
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

    def _sampling(self, runtime: Runtime, data: Dataset) -> Sampling:
        if self.honest:
            size = sample_size(self.max_samples or 0.5, data.n_units)
            return sampling.little_bags(runtime, data, size)
        if self.bootstrap:
            return sampling.bootstrap(
                runtime, data, sample_size(self.max_samples or 1.0, data.n_units)
            )
        if self.max_samples is not None or self.oob_score:
            raise ValueError("max_samples and oob_score need bootstrap=True or honest=True.")
        return sampling.subsample(runtime, data, data.n_units)

    def _grow(
        self,
        runtime: Runtime,
        data: Dataset,
        seed: int,
        labels: Labels,
        targets: Array,
        shape: list[int],
    ) -> None:
        rules = make_rules(
            labels,
            shape[0] if shape else 1,
            data.n_kept,
            data.codes.shape[1],
            max_features=self.max_features,
            max_depth=self.max_depth,
            min_samples_leaf=self.min_samples_leaf,
            min_samples_split=self.min_samples_split,
        )
        draws = self._sampling(runtime, data)
        training = Training(data.codes, targets, data.weights, runtime.xp.empty((0, 0), np.float32))
        categories = Categories.of(runtime, data.ranker.schema, data.codes, draws)
        plan = Plan(training, rules, draws, categories, leaf_means=True)
        forest, gains = grow_forest(
            runtime, plan, sampling.tree_keys(seed, sampling.FOREST, self.n_estimators)
        )
        self._fitted = Fitted(data.ranker, forest, [], data.weights, shape)
        self.feature_importances_ = as_shares(as_shares(gains).sum(axis=0))

    def _score_out_of_bag(
        self,
        runtime: Runtime,
        data: Dataset,
        metric: Callable[..., float],
        y: np.ndarray,
        predicted: np.ndarray,
        known: np.ndarray,
    ) -> None:
        to_host = runtime.backend.to_host
        rows = np.flatnonzero(known) if data.kept is None else data.kept[known[data.kept]]
        if len(rows) == 0:
            self.oob_score_ = np.nan
        elif callable(self.oob_score):
            self.oob_score_ = self.oob_score(y[rows], predicted[rows])
        else:
            weights = to_host(data.weights)[rows] if data.weights.size else None
            self.oob_score_ = metric(y[rows], predicted[rows], sample_weight=weights)

    def _estimates(self, runtime: Runtime, queries: Queries) -> Iterator[Array]:
        forest, channels = self._fitted.forest, self._fitted.channels
        return self._map_batches(
            runtime, queries, lambda batch: forest.average(runtime, batch, channels)
        )

    def _without_rows(self) -> Fitted:
        """The fit on the host, with leaf sizes in place of the training rows."""
        check_is_fitted(self)
        fitted, runtime = self._fitted, self._runtime(self.device_)
        if fitted.leaf_sizes is None:
            with runtime.backend.activate():
                forest, sizes = fitted.forest, leaf_sizes(runtime, fitted.forest)
                draws = forest.sampling._replace(units=forest.sampling.units[:0])
                forest = replace(forest, codes=forest.codes[:0], sampling=draws)
                fitted = replace(
                    fitted, forest=forest, models=[], weights=fitted.weights[:0], leaf_sizes=sizes
                )
        return self._on_host(fitted)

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
        fitted = self._without_rows()
        forest, ranker, channels = fitted.forest, fitted.ranker, fitted.channels
        if forest.seeds.level_offsets.size:
            raise ValueError(
                "Splits on categories are not thresholds, so these trees cannot be exported. "
                "Encode the categorical columns as numbers and fit again."
            )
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
                ranker.edges,
                ranker.offsets,
            )
            for span in spans
        ]
        return {"trees": trees, "input_dtype": np.float64, "internal_dtype": np.float64}
