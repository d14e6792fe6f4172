"""What every estimator shares: a fit that is all or nothing, and the way queries come and go."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuforest.archive import write_archive
from gpuforest.backends import get_backend, run_on
from gpuforest.backends.interface import Backend, UnusableDevice
from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime, refuse_beyond
from gpuforest.data.table import (
    check_limits,
    column_names,
    on_device,
    on_host,
    open_table,
    read_queries,
)
from gpuforest.fitted import Fitted, map_arrays
from gpuforest.forest.growing import SMALLER_FOREST
from gpuforest.forest.model import Batch, Queries
from gpuforest.forest.neighbours import weight_matrix
from gpuforest.parameters import check_parameters


@dataclass
class Call:
    """One call to a fitted estimator."""

    runtime: Runtime
    queries: Queries
    to_host: bool

    def collect(self, batches: Iterable[Array]) -> Array:
        return self.runtime.stack(batches, self.queries.size, self.to_host)


def warn_of_gaps(values: Array, what: str) -> Array:
    """Pass results on, with one warning if the trees were too few to give them for some rows."""
    if count := int((values != values).reshape(len(values), -1).any(axis=1).sum()):
        message = (
            f"{count} of {len(values)} rows have no {what}, and get NaN. "
            "More trees, or fewer rows in each, would help."
        )
        warnings.warn(message, UserWarning, stacklevel=3)
    return values


def as_shares(amounts: np.ndarray) -> np.ndarray:
    """Rows scaled to sum to 1, unless they are all 0."""
    totals = amounts.sum(axis=-1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


class Regressor(RegressorMixin):
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions."""
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return r2_score(y, predicted, sample_weight=weights)


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows whose class is predicted."""
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return accuracy_score(y, predicted, sample_weight=weights)


class BaseForest(BaseEstimator):
    n_estimators: int
    device: str
    n_jobs: int | None
    random_state: Any
    categorical_features: Any
    max_memory: float | None
    verbose: bool | int | str

    device_: str
    n_features_in_: int
    _fitted: Fitted
    _tunable: ClassVar[tuple[str, ...]] = ()

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's ``locals()`` unchanged, as scikit-learn asks."""
        for name, value in arguments.items():
            if value is not self:
                setattr(self, name, value)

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
        X : array, data frame or device array of shape (n, p)
            May hold missing values, categories, text and times.
        y : array of shape (n,)
            The target. A random forest regressor also takes (n, outputs).
        sample_weight : array of shape (n,), optional
            Case weights; only their ratios matter. Rows of weight 0 join no tree.
        groups : array of shape (n,), optional
            Rows with the same value are always drawn together.
        """
        return self._fit_whole(X, y, sample_weight, groups)

    def _fit(
        self, runtime: Runtime, table: Any, seed: int, y: Any, sample_weight: Any, groups: Any
    ) -> None:
        """Set `_fitted` and the public attributes."""
        raise NotImplementedError

    def _estimates(self, runtime: Runtime, queries: Queries) -> Iterator[Array]:
        """Batches (m, outputs) of predictions, probabilities or effects."""
        raise NotImplementedError

    def _fit_whole(self, X: Any, y: Any, *arguments: Any, **extras: Any) -> Self:
        parameters = self.get_params(deep=False)
        check_parameters(parameters, self._tunable)
        seed = int(check_random_state(self.random_state).randint(2**32, dtype=np.int64))

        def fit_draft(backend: Backend) -> BaseForest:
            draft = type(self)(**parameters)
            runtime = Runtime(backend, self.n_jobs, self.max_memory, self.verbose)
            table = open_table(X, backend)
            check_limits(*table.shape)
            named = table.to_native() if column_names(table) else table
            validate_data(draft, named, y, skip_check_array=True)
            least = self.n_estimators * (24 + 8 * table.shape[1])
            refuse_beyond(backend.free_bytes(), least, f"{self.n_estimators} trees", SMALLER_FOREST)
            draft.device_ = backend.name
            draft._fit(runtime, table, seed, y, *arguments, **extras)
            return runtime.finished(draft)

        draft = run_on(self.device, fit_draft)
        unfitted = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = unfitted | vars(draft)
        return self

    def _runtime(self, device: str) -> Runtime:
        return Runtime(get_backend(device), self.n_jobs, self.max_memory, self.verbose)

    @contextmanager
    def _call(self, X: Any, needs_rows: bool = True, out_of_bag: bool = False) -> Iterator[Call]:
        """Queries from X, or where `out_of_bag` allows X to be None, from the training rows."""
        if not hasattr(self, "_fitted"):  # or the check would take a fifth of a one-row call
            check_is_fitted(self)
        runtime, fitted = self._runtime(self.device_), self._fitted
        if needs_rows and len(fitted.forest.codes) == 0:
            raise ValueError("This needs the training rows, which predict_only=True left out.")
        with runtime.backend.activate():
            if X is None and out_of_bag:
                yield Call(runtime, fitted.forest.out_of_bag(runtime), to_host=True)
                return
            table = open_table(X, runtime.backend)
            self._check_columns(X, table)
            values = read_queries(table, fitted.ranker.schema, runtime.backend)

            def batch(span: slice) -> Batch:
                loaded = fitted.ranker.load(runtime, values[span])
                return Batch(
                    fitted.ranker.codes(runtime, loaded), loaded, runtime.xp.empty(0, np.int32)
                )

            yield Call(runtime, Queries(len(values), batch), to_host=not on_device(X))

    def _check_columns(self, X: Any, table: Any) -> None:
        known, names = self._fitted.ranker.schema.names, column_names(table)
        if names == known and table.shape[1] == self.n_features_in_:
            return
        if known and names and names != known and sorted(names) == sorted(known):
            moved = [name for name, expected in zip(names, known, strict=True) if name != expected]
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"Out of place: {moved}"
            )
        validate_data(
            self, table.to_native() if names else table, reset=False, skip_check_array=True
        )

    def _estimate(self, X: Any, out_of_bag: bool = False) -> Array:
        with self._call(X, needs_rows=out_of_bag, out_of_bag=out_of_bag) as call:
            estimates = call.collect(self._estimates(call.runtime, call.queries))
            return estimates.reshape(-1, *self._fitted.output_shape)

    def predict_oob(self) -> np.ndarray:
        """Predict each training row from the trees that did not draw it, or NaN if all did."""
        return warn_of_gaps(self._estimate(None, out_of_bag=True), "out-of-bag prediction")

    def apply(self, X: Any) -> Array:
        """The leaf (m, trees) that each row lands in, numbered from the left within its tree."""
        with self._call(X, needs_rows=False) as call:
            forest = self._fitted.forest
            firsts = forest.trees.offsets[:-1]
            return call.collect(
                self._map_batches(
                    call.runtime,
                    call.queries,
                    lambda batch: forest.find(call.runtime, batch) - firsts,
                )
            )

    def _map_batches(
        self, runtime: Runtime, queries: Queries, work: Callable[[Batch], Array]
    ) -> Iterator[Array]:
        row_bytes = self._fitted.forest.query_bytes + 24 * self._fitted.forest.means.shape[1]
        return runtime.map_rows(
            lambda span: work(queries.batch(span)), queries.size, row_bytes, "Predicting"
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
        with self._call(X, out_of_bag=True) as call:
            backend, forest = call.runtime.backend, self._fitted.forest
            parts = weight_matrix(call.runtime, forest, call.queries, self._fitted.weights)
            if call.to_host:
                data, indices, indptr = map(backend.to_host, parts)
                return get_backend("cpu").csr(data, indices, indptr, len(forest.codes))
            return backend.csr(*parts, len(forest.codes))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `gpuforest.load` opens. It holds the training rows."""
        check_is_fitted(self)
        self._save(path, self._on_host(self._fitted))

    def _save(
        self, path: str | os.PathLike[str], fitted: Fitted, omit: tuple[str, ...] = ()
    ) -> None:
        kind = next(kind for kind in type(self).__mro__ if kind.__module__.startswith("gpuforest."))
        parameters = {name: getattr(self, name) for name in kind().get_params()}
        # A generator and a function are not data, and only matter to a later fit.
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        if callable(parameters.get("oob_score")):
            parameters["oob_score"] = True
        attributes = {
            name: value
            for name, value in vars(self).items()
            if name.endswith("_") and name not in omit
        }
        contents = {"parameters": parameters, "attributes": attributes, "fitted": fitted}
        write_archive(path, {"estimator": kind.__name__, **contents})

    def _on_host(self, fitted: Fitted) -> Fitted:
        backend = get_backend(self.device_)
        with backend.activate():
            return map_arrays(fitted, backend.to_host)

    def _adopt(self, fitted: Fitted, device: str) -> None:
        """Take a fit that is on the host."""

        def upload(backend: Backend) -> None:
            self._fitted = map_arrays(
                fitted, lambda array: backend.asarray(np.require(array, None, ["W", "E"]))
            )
            backend.synchronize()
            self.device_ = backend.name

        run_on(device, upload)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_fitted" in state:
            state["_fitted"] = self._on_host(self._fitted)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fitted" in state:
            # A model from a GPU must still open without one, and in a worker that was forked.
            try:
                self._adopt(self._fitted, self.device)
            except UnusableDevice:
                self._adopt(self._fitted, "auto")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags
