"""The methods that show a random forest's trees, or hand them to another library."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends.layout import Criterion
from gpuforest.backends.nested import map_arrays
from gpuforest.data.containers import on_host
from gpuforest.estimators.base import BaseForest
from gpuforest.exports import scikit_learn, trees
from gpuforest.forest.sampling import drawn_rows
from gpuforest.forest.structure import Nodes


class TreesMixin(BaseForest):
    criterion: str
    n_outputs_: int

    _criteria: ClassVar[dict[str, Criterion]]

    def _criterion(self) -> Criterion:
        if not isinstance(self.criterion, str) or self.criterion not in self._criteria:
            raise ValueError(
                f"criterion must be {' or '.join(map(repr, self._criteria))}; "
                f"{self.criterion!r} is not supported."
            )
        return self._criteria[self.criterion]

    def __len__(self) -> int:
        check_is_fitted(self)
        return self._model.first.forest.n_trees

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self.estimators_

    @property
    def estimator(self) -> Any:
        """An unfitted scikit-learn tree with this forest's parameters."""
        return scikit_learn.unfitted_tree(self.get_params(deep=False), is_classifier(self))

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """Which columns were read as categories, or None if none was."""
        check_is_fitted(self)
        mask = np.array([levels is not None for levels in self._model.bin_mapper.schema.levels])
        return mask if mask.any() else None

    @property
    def estimators_(self) -> list[Any]:
        """Copies of the trees as scikit-learn's own, made on first use.

        Each predicts its leaves' weighted means. Without weights, `predict` is their average.
        """
        check_is_fitted(self)
        if self._model.estimators is None:
            self._model.estimators = self._new_estimators()
        return list(self._model.estimators)

    def _new_estimators(self) -> list[Any]:
        return scikit_learn.fitted_trees(self, self._spelt_out(statistics=True))

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """For each tree, the training rows that it drew, ascending and with their repeats."""
        with self._request(None, out_of_bag=True) as request:
            return drawn_rows(
                map_arrays(request.model.first.forest, request.runtime.backend.to_host)
            )

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """The nodes that each row passes, numbered as in `estimators_`.

        Returns
        -------
        CSR matrix of shape (m, nodes of all trees), on the host
        array of shape (trees + 1,)
            Where each tree's columns start.
        """
        leaves = on_host(self.apply(X))
        with self._request(None, needs_rows=False, out_of_bag=True) as request:
            nodes = Nodes.of(
                map_arrays(request.model.first.forest.trees, request.runtime.backend.to_host)
            )
        starts = 2 * nodes.offsets - np.arange(len(nodes.offsets))
        return nodes.paths(leaves + nodes.offsets[:-1]), starts

    def _spelt_out(self, statistics: bool = False) -> list[trees.Tree]:
        with self._request(None, needs_rows=False, out_of_bag=True) as request:
            criterion = self._criterion() if statistics else None
            return trees.spell_out(request.runtime, request.model, criterion, is_classifier(self))

    def export_trees(self) -> dict[str, Any]:
        """The trees as plain arrays with real thresholds, as `shap.TreeExplainer` takes them.

        Raises
        ------
        ValueError
            If the export could not predict as this model does: with weights, or with columns that
            are not numbers. So do the other exports.
        """
        check_is_fitted(self)
        trees.refuse_weights(self._model)
        arrays = [tree.for_shap(tree.values / len(self)) for tree in self._spelt_out()]
        return {"trees": arrays, "input_dtype": np.float64, "internal_dtype": np.float64}

    def as_sklearn(self) -> Any:
        """This forest as scikit-learn's own, which rounds its input to float32."""
        check_is_fitted(self)
        trees.refuse_weights(self._model)
        trees.refuse_float32(self._on_host(self._model))
        return scikit_learn.fitted_forest(self, self._new_estimators())

    def as_onnx(self) -> Any:
        """This forest as a graph whose input "X" is float32. It needs the extra `onnx`."""
        from gpuforest.exports.onnx import graph

        return graph(self.as_sklearn())

    def as_treelite(self) -> Any:
        """This forest as a `treelite.Model`. It needs the extra `treelite`."""
        import treelite.sklearn

        check_is_fitted(self)
        trees.refuse_weights(self._model)
        forest = scikit_learn.fitted_forest(self, self._new_estimators())
        return treelite.sklearn.import_model(forest)
