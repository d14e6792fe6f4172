"""Random forests with scikit-learn's parameters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from gpuforest.backends.layout import MAX_CHANNELS, Array, Labels, LocalData
from gpuforest.backends.runtime import Runtime
from gpuforest.base import BaseForest, Classifier, Regressor, warn_of_gaps
from gpuforest.data.dataset import Dataset
from gpuforest.data.table import on_device
from gpuforest.data.vectors import read_labels, read_numbers, read_weights
from gpuforest.local.features import Features
from gpuforest.local.model import LocalModel
from gpuforest.local.ridge import Penalty
from gpuforest.plain_forest import PlainForest
from gpuforest.uncertainty import Quantiles


class RandomForestRegressor(Regressor, PlainForest, Quantiles):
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


class RandomForestClassifier(Classifier, PlainForest):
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
        with np.errstate(divide="ignore"), self._runtime(self.device).backend.activate():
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
