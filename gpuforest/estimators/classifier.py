"""The random forest for classes."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import MAX_CHANNELS, Array, Criterion
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.data.vectors import read_labels, read_weights
from gpuforest.estimators.random_forest import BaseRandomForest
from gpuforest.estimators.request import warn_of_gaps
from gpuforest.estimators.scores import AccuracyMixin
from gpuforest.local.equation import Equation
from gpuforest.training.fitted import FittedModel

type ClassWeight = dict[Any, float] | list[dict[Any, float]] | str | None


class RandomForestClassifier(AccuracyMixin, BaseRandomForest):
    """A random forest for one or several outputs of classes.

    It has the parameters of `RandomForestRegressor`, with ``max_features="sqrt"`` by default and
    accuracy as the out-of-bag score. These two are its own.

    Parameters
    ----------
    criterion : "gini", "entropy" or "log_loss"
        The impurity that splits lower. The last two are the same.
    class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None
        Multiplies `sample_weight` by class. Both words mean equal total weight for every class in
        the whole table. Several outputs take a dict each, and their weights multiply.

    Attributes
    ----------
    classes_ : array of shape (classes,), or a list with one for each output
    feature_importances_ : array of shape (p,)
    oob_score_ : float
    oob_decision_function_ : array of shape (n, classes) or (n, classes, outputs)
    """

    class_weight: ClassWeight

    _kind = "random forest classifier"
    _criteria: ClassVar = {
        "gini": Criterion.SQUARES,
        "entropy": Criterion.ENTROPY,
        "log_loss": Criterion.ENTROPY,
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_features: float | str | None = "sqrt",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        bootstrap: bool = True,
        max_samples: float | None = None,
        oob_score: bool | Callable[..., float] = False,
        warm_start: bool = False,
        honest: bool = False,
        class_weight: ClassWeight = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        categorical_features: Any = "from_dtype",
        max_memory: float | None = None,
        verbose: bool | int | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def _train(
        self,
        runtime: Runtime,
        table: Any,
        seed: int,
        y: Any,
        sample_weight: Any,
        groups: Any,
        earlier: BaseRandomForest | None = None,
    ) -> FittedModel:
        backend, rows = runtime.backend, table.shape[0]
        y = read_labels(backend, y, rows, "y", several=True)
        if y.dtype == object and not isinstance(y.flat[0], str):
            y = np.array(y.tolist())
        check_classification_targets(y)
        classes, numbers = zip(
            *(np.unique(each, return_inverse=True) for each in y.reshape(rows, -1).T), strict=True
        )
        counts, several = list(map(len, classes)), y.ndim > 1
        self.classes_: Any = list(classes) if several else classes[0]
        self.n_classes_, self.n_outputs_ = counts if several else counts[0], len(counts)
        if sum(counts) > MAX_CHANNELS:
            raise ValueError(f"y has {sum(counts)} classes; the limit is {MAX_CHANNELS}.")
        if self.oob_score and several and not set(counts) == {len(np.unique(y))} == {2}:
            raise ValueError(
                "The type of target cannot be used to compute OOB estimates: with several outputs, "
                "oob_score needs the same two classes in all."
            )
        given = read_weights(backend, sample_weight, rows)
        weights = self._with_class_weight(backend, given, numbers)
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        # The squared error and the deviance of indicators are their classes' impurities.
        pairs = zip(numbers, counts, strict=True)
        columns = [own[:, None] == np.arange(count) for own, count in pairs] if several else numbers
        outcomes = backend.asarray(np.column_stack(columns)).astype(np.float64)
        forest = self._train_forest(
            runtime, data, Equation(outcomes, classes=sum(counts)), seed, earlier
        )
        if self.oob_score:  # weighted by `sample_weight` alone
            shares = self._score_out_of_bag(
                runtime, data, forest, given, y, self._likeliest, accuracy_score
            )
            self.oob_decision_function_ = (
                np.stack(self._by_output(shares), 2) if several else shares
            )
        return FittedModel(data.bin_mapper, [forest], [sum(counts)])

    def _with_class_weight(
        self, backend: Backend, weights: Array | None, numbers: tuple[np.ndarray, ...]
    ) -> Array | None:
        if self.class_weight is None:
            return weights
        given: Any = self.class_weight
        if not isinstance(given, list):
            given = [given] * (self.n_outputs_ if isinstance(given, str) else 1)
        if len(given) != self.n_outputs_:
            raise ValueError(
                f"class_weight must have a dict for each of y's {self.n_outputs_} outputs."
            )
        product = 1.0
        for wanted, classes, own in zip(given, self._classes, numbers, strict=True):
            if isinstance(wanted, dict):
                by_class = compute_class_weight(wanted, classes=classes, y=classes)
            else:
                totals = np.bincount(own, None if weights is None else backend.to_host(weights))
                by_class = totals.mean() / np.where(totals > 0, totals, 1)
            if not (np.isfinite(by_class) & (by_class >= 0)).all():
                raise ValueError(f"class_weight must be finite and not negative, got {wanted}.")
            product = product * by_class[own]
        return backend.asarray(product) * (1.0 if weights is None else weights)

    @property
    def _classes(self) -> list[np.ndarray]:
        return self.classes_ if self.n_outputs_ > 1 else [self.classes_]

    def _output_names(self) -> list[str]:
        if self.n_outputs_ == 1:
            return list(map(str, self.classes_))
        return [
            f"y{output}: {name}" for output, names in enumerate(self.classes_) for name in names
        ]

    def _by_output(self, shares: Array) -> list[Array]:
        ends = np.cumsum([0, *map(len, self._classes)]).tolist()
        return [shares[:, start:end] for start, end in pairwise(ends)]

    def _numbers(self, xp: Any, shares: Array) -> Array:
        """(m, outputs): the likeliest classes, as places among those of all outputs."""
        firsts = np.cumsum([0, *map(len, self._classes)]).tolist()
        parts = zip(self._by_output(shares), firsts, strict=False)
        numbers = xp.stack([part.argmax(axis=1) + first for part, first in parts], axis=1)
        return numbers if self.n_outputs_ > 1 else numbers[:, 0]

    def _likeliest(self, shares: np.ndarray) -> np.ndarray:
        return np.concatenate(self._classes)[self._numbers(np, shares)]

    def predict_proba(self, X: Any) -> Array:
        """Probabilities (m, classes) in the order of `classes_`; for several outputs, a list."""
        with self._request(X, needs_rows=False) as request:
            shares = request.estimates()
            return self._by_output(shares) if self.n_outputs_ > 1 else shares

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with self._request(X, needs_rows=False) as request, np.errstate(divide="ignore"):
            logarithms = np.log(request.estimates())
            return self._by_output(logarithms) if self.n_outputs_ > 1 else logarithms

    def predict(self, X: Any) -> Array:
        """The likeliest class, (m,) or (m, outputs). Text always comes back on the host."""
        with self._request(X, needs_rows=False) as request:
            runtime, classes = request.runtime, np.concatenate(self._classes)
            request.to_host |= classes.dtype.kind not in "biuf"
            batches = request.model.first.estimates(runtime, request.queries)
            numbers = request.collect(self._numbers(runtime.xp, shares) for shares in batches)
            return (classes if request.to_host else runtime.backend.asarray(classes))[numbers]

    def predict_oob(self) -> np.ndarray:
        """The likeliest class of each training row, by the trees that did not draw it.

        If some rows are never out of bag, the result holds objects, with NaN for those.
        """
        with self._request(None, out_of_bag=True) as request:
            shares = warn_of_gaps(request.estimates(), "out-of-bag prediction")
        predicted, unknown = self._likeliest(shares), np.isnan(shares[:, 0])
        return (
            np.where(unknown, np.nan, predicted.astype(object).T).T if unknown.any() else predicted
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags
