"""The random forest for regression."""

from collections.abc import Callable
from typing import Any, ClassVar

from sklearn.metrics import r2_score
from sklearn.utils import Tags

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import Criterion
from gpuforest.backends.runtime import Runtime
from gpuforest.data.copies import cluster_copies
from gpuforest.data.dataset import Dataset
from gpuforest.data.vectors import read_numbers, read_weights
from gpuforest.estimators.quantiles import QuantilesMixin
from gpuforest.estimators.random_forest import BaseRandomForest
from gpuforest.estimators.scores import R2Mixin
from gpuforest.estimators.standard_errors import StandardErrorsMixin
from gpuforest.local.equation import Equation
from gpuforest.training.fitted import FittedModel
from gpuforest.warning import warn


class RandomForestRegressor(R2Mixin, BaseRandomForest, StandardErrorsMixin, QuantilesMixin):
    """A random forest for one or several outputs, with scikit-learn's parameters.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    criterion : "squared_error" or "poisson"
        What splits lower. scikit-learn's "absolute_error" is refused.
    max_features : int, float, "sqrt", "log2" or None
        The columns drawn at each node. If all are constant there, more are drawn until one is not.
    max_depth : int or None
        The most splits between the root and a leaf.
    min_samples_split, min_samples_leaf : int or float
        The fewest distinct rows in a node that is split, and in each child. A float is a share.
    min_weight_fraction_leaf : float
        The least share of a tree's expected weight in each child.
    max_leaf_nodes : int or None
        Keep so many leaves of each tree, by always splitting the one that gains most.
    min_impurity_decrease : float
        The least fall in impurity, times the node's share of the weight, that a split must bring.
    ccp_alpha : float
        The cost of a leaf, in minimal cost-complexity pruning.
    monotonic_cst : None
        Anything else is refused.
    bootstrap : bool
        Draw each tree's rows with replacement. Otherwise every tree has all rows.
    max_samples : int, float or None
        Draws for each tree; a float is a multiple of n. None means n, or half of n for an honest
        forest.
    oob_score : bool or callable
        Set `oob_score_` to R², or to ``oob_score(y, prediction)``.
    warm_start : bool
        Let `fit` keep the trees and add more, up to `n_estimators`. The data must be the same.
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
        Each column's share of the fall in the criterion.
    oob_score_ : float
    oob_prediction_ : array of shape (n,) or (n, outputs)
    device_ : str
    """

    _kind = "random forest regressor"
    _criteria: ClassVar = {
        "squared_error": Criterion.SQUARES,
        "poisson": Criterion.POISSON,
        "friedman_mse": Criterion.SQUARES,
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_features: float | str | None = 1.0,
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
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
        categorical_features: Any = "from_dtype",
        max_memory: float | None = None,
        verbose: bool | int | str = "auto",
    ) -> None:
        self._keep_parameters(locals())
        if isinstance(criterion, str) and criterion == "friedman_mse":
            message = (
                'scikit-learn is dropping "friedman_mse". "squared_error" grows the same trees.'
            )
            warn(message, FutureWarning)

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
        y = read_numbers(backend, y, rows, "y", several=True).reshape(rows, -1)
        weights = read_weights(backend, sample_weight, rows)
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        y, self.n_outputs_ = data.mask(runtime, y), y.shape[1]
        if self._criterion() == Criterion.POISSON:
            if any_true(y < 0):
                raise ValueError(
                    "Some value(s) of y are negative which is not allowed for Poisson regression."
                )
            if any_true(~any_true(y > 0, 0)):
                raise ValueError(
                    "Sum of y is not strictly positive which is necessary for Poisson regression."
                )
        data = cluster_copies(runtime, data, y)
        forest = self._train_forest(runtime, data, Equation(y), seed, earlier)
        shape = [self.n_outputs_] if self.n_outputs_ > 1 else []

        def shaped(outputs: Any) -> Any:
            return outputs.reshape(rows, *shape)

        if self.oob_score:
            y = shaped(backend.to_host(y))
            self.oob_prediction_ = shaped(
                self._score_out_of_bag(runtime, data, forest, weights, y, shaped, r2_score)
            )
        return FittedModel(data.bin_mapper, [forest], shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
