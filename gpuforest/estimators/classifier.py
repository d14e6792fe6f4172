"""The random forest for classes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import MAX_CHANNELS, Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.data.vectors import read_labels, read_weights
from gpuforest.estimators.random_forest import BaseRandomForest
from gpuforest.estimators.request import warn_of_gaps
from gpuforest.estimators.scores import AccuracyMixin
from gpuforest.local.equation import Equation
from gpuforest.training.fitted import FittedModel


class RandomForestClassifier(AccuracyMixin, BaseRandomForest):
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

    _kind = "random forest classifier"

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

    def _train(
        self, runtime: Runtime, table: Any, seed: int, y: Any, sample_weight: Any, groups: Any
    ) -> FittedModel:
        backend, rows = runtime.backend, table.shape[0]
        y = read_labels(backend, y, rows, "y")
        if y.dtype == object and not isinstance(y[0], str):
            y = np.array(y.tolist())
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self.n_classes_, self.n_outputs_ = len(self.classes_), 1
        if self.n_classes_ > MAX_CHANNELS:
            raise ValueError(f"y has {self.n_classes_} classes; the limit is {MAX_CHANNELS}.")
        given = read_weights(backend, sample_weight, rows)
        weights = self._with_class_weight(backend, given, y, numbers)
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        equation = Equation(
            backend.asarray(numbers[:, None].astype(np.float64)), classes=self.n_classes_
        )
        forest = self._train_forest(runtime, data, equation, seed)
        if self.oob_score:  # weighted by `sample_weight` alone
            self.oob_decision_function_ = self._score_out_of_bag(
                runtime, data, forest, given, y, self._likeliest, accuracy_score
            )
        return FittedModel(data.bin_mapper, [forest], [self.n_classes_])

    def _with_class_weight(
        self, backend: Backend, weights: Array | None, y: np.ndarray, numbers: np.ndarray
    ) -> Array | None:
        if self.class_weight is None:
            return weights
        if isinstance(self.class_weight, dict):
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        else:
            totals = np.bincount(numbers, None if weights is None else backend.to_host(weights))
            by_class = 1 / np.where(totals > 0, totals, 1)
        if not (np.isfinite(by_class) & (by_class >= 0)).all():
            raise ValueError(
                f"class_weight must be finite and not negative, got {self.class_weight}."
            )
        return backend.asarray(by_class[numbers]) * (1.0 if weights is None else weights)

    def _likeliest(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classes_[probabilities.argmax(axis=1)]

    def predict_proba(self, X: Any) -> Array:
        """Probabilities (m, classes), in the order of `classes_`."""
        with self._request(X, needs_rows=False) as request:
            return request.estimates()

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with self._request(X, needs_rows=False) as request, np.errstate(divide="ignore"):
            return np.log(request.estimates())

    def predict(self, X: Any) -> Array:
        """The likeliest class (m,). Labels that are text always come back on the host."""
        with self._request(X, needs_rows=False) as request:
            runtime = request.runtime
            request.to_host |= self.classes_.dtype.kind not in "biuf"
            batches = request.model.first.estimates(runtime, request.queries)
            numbers = request.collect(shares.argmax(axis=1) for shares in batches)
            return (self.classes_ if request.to_host else runtime.backend.asarray(self.classes_))[
                numbers
            ]

    def predict_oob(self) -> np.ndarray:
        """The likeliest class of each training row, by the trees that did not draw it.

        If some rows are never out of bag, the result holds objects, with NaN for those.
        """
        with self._request(None, out_of_bag=True) as request:
            shares = warn_of_gaps(request.estimates(), "out-of-bag prediction")
        predicted, unknown = self._likeliest(shares), np.isnan(shares[:, 0])
        return np.where(unknown, np.nan, predicted.astype(object)) if unknown.any() else predicted
