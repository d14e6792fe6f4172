"""Random forests with scikit-learn's parameters."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends.layout import MAX_CHANNELS, Array, Labels, LocalData, Sampling, Training
from gpuforest.backends.runtime import Runtime
from gpuforest.base import BaseForest, as_shares, warn_of_gaps
from gpuforest.data.dataset import Dataset
from gpuforest.data.table import on_device
from gpuforest.data.vectors import read_labels, read_numbers, read_weights
from gpuforest.fitted import Fitted
from gpuforest.forest import sampling
from gpuforest.forest.growing import Plan, grow_forest
from gpuforest.forest.levels import Categories
from gpuforest.forest.model import Queries
from gpuforest.forest.neighbours import leaf_sizes
from gpuforest.forest.structure import spell_out
from gpuforest.local.features import Features
from gpuforest.local.model import LocalModel
from gpuforest.local.ridge import Penalty
from gpuforest.parameters import make_rules, sample_size
from gpuforest.uncertainty import Quantiles


class _RandomForest(BaseForest):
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


class RandomForestRegressor(RegressorMixin, _RandomForest, Quantiles):
    """A random forest for one or several outputs, with scikit-learn's parameters.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_features : int, float, "sqrt", "log2" or None
        The columns tried at each node. One that is constant there does not count.
    max_depth : int or None
        The most splits between the root and a leaf.
    min_samples_split, min_samples_leaf : int or float
        The fewest distinct rows in a node that is split, and in each child. A float is a share.
    bootstrap : bool
        Draw each tree's rows with replacement. Otherwise every tree has all rows.
    max_samples : int, float or None
        Draws for each tree, at most n. None means n, or half of n for an honest forest.
    oob_score : bool or callable
        Set `oob_score_` to R², or to ``oob_score(y, prediction)``.
    honest : bool
        Let one half of a tree's rows choose its splits and the other fill its leaves, drawn without
        replacement whatever `bootstrap` says. Standard errors need this.
    device : "auto", "cpu", "cuda" or "cuda:N"
        "auto" takes the GPU if there is one. "cuda" never falls back.
    n_jobs : int or None
        CPU threads. None means all usable cores, or a joblib worker's share of them.
    random_state : int, RandomState or None
        The seed. It fixes the forest whatever the threads or memory.
    categorical_features : "from_dtype", None or a list of names or positions
        "from_dtype" takes the columns that hold categories or text.
    max_memory : int or None
        Bytes for scratch and caches, beyond the data and the trees. None is most of what is free.
    verbose : "auto" or bool
        "auto" shows a progress bar on a terminal or in a notebook, after two seconds.

    Attributes
    ----------
    feature_importances_ : array of shape (p,)
        Each column's share of the fall in squared error.
    oob_score_ : float
    oob_prediction_ : array of shape (n,) or (n, outputs)
    device_ : str
    """

    def _fit(
        self, runtime: Runtime, table: Any, seed: int, y: Any, sample_weight: Any, groups: Any
    ) -> None:
        backend, xp, rows = runtime.backend, runtime.xp, table.shape[0]
        y = read_numbers(backend, y, rows, "y", several=True).reshape(rows, -1)
        weights = read_weights(backend, sample_weight, rows)
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        y, self.n_outputs_ = data.mask(runtime, y), y.shape[1]
        self._grow(
            runtime, data, seed, Labels.VALUES, y, list(y.shape[1:]) if y.shape[1] > 1 else []
        )

        no_features, no_penalty = xp.empty((rows, 0), np.float32), Penalty(0.0, xp.empty(0), True)
        for output in xp.ascontiguousarray(y.T):
            local = LocalData(no_features, output, data.weights)
            origin = float(xp.median(output[:: 1 + rows // 1000]))
            self._fitted.models.append(
                LocalModel(Features.none(runtime), local, origin, no_penalty)
            )
        if self.oob_score:
            self.oob_prediction_ = predicted = self.predict_oob()
            known = ~np.isnan(predicted.reshape(rows, -1)[:, 0])
            self._score_out_of_bag(
                runtime,
                data,
                r2_score,
                backend.to_host(y).reshape(predicted.shape),
                predicted,
                known,
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class RandomForestClassifier(ClassifierMixin, _RandomForest):
    """A random forest for classes, split by Gini impurity.

    It has the parameters of `RandomForestRegressor`, with ``max_features="sqrt"`` by default and
    accuracy as the out-of-bag score, and one more.

    Parameters
    ----------
    class_weight : dict, "balanced", "balanced_subsample" or None
        Multiplies `sample_weight` by class. Both words mean equal total weight for every class in
        the whole table.

    Attributes
    ----------
    classes_ : array of shape (classes,)
    feature_importances_ : array of shape (p,)
    oob_score_ : float
    oob_decision_function_ : array of shape (n, classes)
    """

    class_weight: dict[Any, float] | str | None

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_features: float | str | None = "sqrt",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool | Callable[..., float] = False,
        honest: bool = False,
        class_weight: dict[Any, float] | str | None = None,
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
        y = read_labels(backend, y, rows, "y")
        if y.dtype == object and not isinstance(y[0], str):
            y = np.array(y.tolist())
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self.n_classes_, self.n_outputs_ = len(self.classes_), 1
        if self.n_classes_ > MAX_CHANNELS:
            raise ValueError(f"y has {self.n_classes_} classes; the limit is {MAX_CHANNELS}.")
        weights = read_weights(backend, sample_weight, rows)
        if self.class_weight is not None:
            wanted = self.class_weight if isinstance(self.class_weight, dict) else None
            if wanted is not None:
                by_class = compute_class_weight(wanted, classes=self.classes_, y=y)
            else:
                totals = np.bincount(numbers, None if weights is None else backend.to_host(weights))
                by_class = 1 / np.where(totals > 0, totals, 1)
            if not (np.isfinite(by_class) & (by_class >= 0)).all():
                raise ValueError(f"class_weight must be finite and not negative, got {wanted}.")
            weights = backend.asarray(by_class[numbers]) * (1.0 if weights is None else weights)
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        targets = backend.asarray(numbers[:, None].astype(np.float64))
        self._grow(runtime, data, seed, Labels.CLASSES, targets, [self.n_classes_])
        if self.oob_score:
            self.oob_decision_function_ = shares = BaseForest.predict_oob(self)
            if self.class_weight is not None:  # the score is weighted by `sample_weight` alone
                given = read_weights(backend, sample_weight, rows)
                data = replace(data, weights=data.weights[:0] if given is None else given)
            predicted = self.classes_[shares.argmax(axis=1)]
            self._score_out_of_bag(
                runtime, data, accuracy_score, y, predicted, ~np.isnan(shares[:, 0])
            )

    def predict_proba(self, X: Any) -> Array:
        """Probabilities (m, classes), in the order of `classes_`."""
        return self._estimate(X)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """The likeliest class (m,). Labels that are text always come back on the host."""
        with self._call(X, needs_rows=False) as call:
            backend = call.runtime.backend
            call.to_host = not (on_device(X) and self.classes_.dtype.kind in "biuf")
            numbers = call.collect(
                shares.argmax(axis=1) for shares in self._estimates(call.runtime, call.queries)
            )
            return (self.classes_ if call.to_host else backend.asarray(self.classes_))[numbers]

    def predict_oob(self) -> np.ndarray:
        """The likeliest class of each training row, by the trees that did not draw it.

        If some rows are never out of bag, the result holds objects, with NaN for those.
        """
        shares = warn_of_gaps(self._estimate(None, out_of_bag=True), "out-of-bag prediction")
        predicted, unknown = self.classes_[shares.argmax(axis=1)], np.isnan(shares[:, 0])
        return np.where(unknown, np.nan, predicted.astype(object)) if unknown.any() else predicted
