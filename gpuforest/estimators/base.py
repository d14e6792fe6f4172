"""What every estimator shares: a fit that is all or nothing, and the way queries come and go."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuforest.backends import get_backend, run_on
from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime, refuse_beyond
from gpuforest.data.containers import (
    check_limits,
    column_names,
    native,
    on_device,
    on_host,
    open_table,
)
from gpuforest.data.records import Records
from gpuforest.data.sparse import dense
from gpuforest.data.table import read_queries
from gpuforest.data.vectors import warn_of_other_order
from gpuforest.estimators.parameters import check_parameters
from gpuforest.estimators.persistence import PersistentEstimator
from gpuforest.estimators.request import Request
from gpuforest.forest.growing import SMALLER_FOREST
from gpuforest.forest.model import Batch, Queries
from gpuforest.forest.neighbours import weight_matrix
from gpuforest.training.fitted import FittedModel
from gpuforest.training.settings import MOST_TREES


class BaseForest(PersistentEstimator):
    n_estimators: int | str
    n_jobs: int | None
    categorical_features: Any
    max_memory: float | None
    verbose: bool | int | str

    n_features_in_: int
    _executor: Callable[..., Iterable[Any]] | None = None
    _tunable: ClassVar[tuple[str, ...]] = ()

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's ``locals()`` unchanged, as scikit-learn asks."""
        for name, value in arguments.items():
            if value is not self:
                setattr(self, name, value)

    @property
    def _most_trees(self) -> int:
        return MOST_TREES if isinstance(self.n_estimators, str) else int(self.n_estimators)

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of what the forest explains. `fit` sets it."""
        check_is_fitted(self)
        raise AttributeError("feature_importances_")

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Grow the forest. If that fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : array, data frame, sparse matrix, dicts or device array of shape (n, p)
            May hold missing values, categories, text and times.
        y : array of shape (n,)
            The target. A random forest also takes (n, outputs).
        sample_weight : array of shape (n,), optional
            Case weights; only their ratios matter. Rows of weight 0 join no tree.
        groups : array of shape (n,), optional
            Rows with the same value are always drawn together.
        """
        return self._fit_whole(X, y, sample_weight, groups)

    def _train(
        self, runtime: Runtime, table: Any, seed: int, y: Any, sample_weight: Any, groups: Any
    ) -> FittedModel:
        """State the equation, train its forests, and set the public attributes."""
        raise NotImplementedError

    def _fit_whole(self, X: Any, y: Any, sample_weight: Any, groups: Any, **extras: Any) -> Self:
        parameters = self.get_params(deep=False)
        check_parameters(parameters, self._tunable)
        warn_of_other_order(X, {"y": y, "sample_weight": sample_weight, "groups": groups} | extras)
        seed = int(check_random_state(self.random_state).randint(2**32, dtype=np.int64))

        def fit_draft(backend: Backend) -> BaseForest:
            draft = type(self)(**parameters)
            runtime = Runtime(backend, self.n_jobs, self.max_memory, self.verbose, self._executor)
            table = open_table(X, backend)
            check_limits(*table.shape)
            validate_data(draft, native(table), y, skip_check_array=True)
            if isinstance(table, Records):
                draft.feature_names_in_ = np.array(table.columns, object)
            least = self._most_trees * (24 + 8 * table.shape[1])  # each tree's keys and gains
            refuse_beyond(backend.free_bytes(), least, f"{self._most_trees} trees", SMALLER_FOREST)
            draft.device_ = backend.name
            draft._model = draft._train(runtime, table, seed, y, sample_weight, groups, **extras)
            for forest in draft._model.forests:
                del forest.report  # published by now, and it may hold a fit for every row
            return runtime.finished(draft)

        draft = run_on(self.device, fit_draft)
        unfitted = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = unfitted | vars(draft)
        return self

    def _runtime(self) -> Runtime:
        return Runtime(get_backend(self.device_), self.n_jobs, self.max_memory, self.verbose)

    @contextmanager
    def _request(
        self, X: Any, needs_rows: bool = True, out_of_bag: bool = False
    ) -> Iterator[Request]:
        """Queries from X, or where `out_of_bag` allows X to be None, from the training rows.

        All work on the results belongs inside, where the model's device is the current one.
        """
        if not hasattr(self, "_model"):  # or the check would take a fifth of a one-row call
            check_is_fitted(self)
        runtime, model = self._runtime(), self._model
        forest, mapper = model.first.forest, model.bin_mapper
        if needs_rows and len(forest.X_binned) == 0:
            raise ValueError("This needs the training rows, which predict_only=True left out.")
        with runtime.backend.activate():
            if X is None and out_of_bag:
                yield Request(runtime, model, forest.out_of_bag(runtime), to_host=True)
                return
            if X is None:
                raise ValueError("X is None. For the training rows, out of bag, see predict_oob.")
            table = open_table(X, runtime.backend, mapper.schema)
            self._check_columns(X, table)
            values = read_queries(table, mapper.schema, runtime.backend)

            def batch(span: slice) -> Batch:
                return Batch.of(runtime, mapper, values[span], bins_only=forest.means.size > 0)

            yield Request(runtime, model, Queries(values.shape[0], batch), not on_device(X), values)

    def _check_columns(self, X: Any, table: Any) -> None:
        known, names = self._model.bin_mapper.schema.names, column_names(table)
        if names == known and table.shape[1] == self.n_features_in_:
            return
        if known and names and names != known and sorted(names) == sorted(known):
            moved = [name for name, expected in zip(names, known, strict=True) if name != expected]
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"Out of place: {moved}"
            )
        validate_data(self, native(table), reset=False, skip_check_array=True)

    def apply(self, X: Any) -> Array:
        """The leaf (m, trees) that each row lands in, numbered from the left within its tree."""
        with self._request(X, needs_rows=False) as request:
            runtime, forest = request.runtime, request.model.first.forest
            firsts = forest.trees.offsets[:-1]
            return request.collect(
                forest.map(
                    runtime, request.queries, lambda batch: forest.find(runtime, batch) - firsts
                )
            )

    def forest_weights(self, X: Any = None) -> Any:
        """The weight of each training row for each query.

        Parameters
        ----------
        X : table of shape (m, p), optional
            None means the training rows, out of bag.

        Returns
        -------
        CSR array of shape (m, n)
            Each row sums to 1, except that of a training row that is never out of bag.
        """
        with self._request(X, out_of_bag=True) as request:
            backend, first = request.runtime.backend, request.model.first
            parts = weight_matrix(request.runtime, first.forest, request.queries, first.weights)
            data, indices, indptr = map(backend.to_host, parts) if request.to_host else parts
            backend = get_backend("cpu") if request.to_host else backend
            return backend.csr(data, indices, indptr, len(first.forest.X_binned))

    def explain(self, X: Any) -> Any:
        """Each column's part in each prediction, for shap's plots. It needs the extra `shap`.

        A random forest's parts are exact, by shap's tree algorithm. Other forests' come from its
        model-agnostic one, against a sample of the training rows.

        Returns
        -------
        shap.Explanation of shape (m, p), or (m, p, outputs or classes)
            A row's `values` and `base_values` add up to `predict`, or to `predict_proba`.
        """
        from gpuforest.exports.shapley import explain

        with self._request(X, needs_rows=False) as request:
            values = dense(on_host(request.values)).astype(np.float64)
            return explain(request.runtime, request.model, values, self._output_names())

    def _output_names(self) -> list[str] | None:
        return None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags


@contextmanager
def growing_on(estimator: BaseForest, executor: Callable[..., Iterable[Any]]) -> Iterator[None]:
    """Within this, the estimator's `fit` trains with `executor` as its `Runtime.executor`."""
    estimator._executor = executor
    try:
        yield
    finally:
        del estimator._executor
