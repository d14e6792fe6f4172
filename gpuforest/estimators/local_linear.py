"""The local linear forest for regression."""

from functools import partial
from typing import Any

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.copies import cluster_copies
from gpuforest.data.dataset import Dataset
from gpuforest.data.vectors import read_numbers, read_weights
from gpuforest.estimators.local_forest import BaseLocalForest
from gpuforest.estimators.quantiles import QuantilesMixin
from gpuforest.estimators.scores import R2Mixin
from gpuforest.estimators.standard_errors import StandardErrorsMixin
from gpuforest.local.equation import Equation
from gpuforest.training.blending import train_forests
from gpuforest.training.bounds import prediction_bounds
from gpuforest.training.fitted import FittedModel
from gpuforest.training.settings import ADDITIVE_SHARES, LEAF_SIZES, SPLIT_RULES
from gpuforest.training.slopes import differences

# Leaves that are tuned for error carry a bias that confidence intervals do not cover.
_HONEST_LEAF = 2


class LocalLinearForestRegressor(R2Mixin, BaseLocalForest, StandardErrorsMixin, QuantilesMixin):
    """A forest whose weights feed a ridge regression around each query. It tunes itself.

    By default it also guards against sentinels such as -999, wild y and far queries. A given
    `ridge` with the "moment" or "identity" penalty, or a ridge of 0, is the bare equation.

    Parameters
    ----------
    n_estimators : "auto" or int
        "auto" is 500 for an honest forest. Otherwise it falls from 500 to 32 as the table and its
        leaves grow, since further trees then cost more and gain less.
    max_features, max_depth
        As for `RandomForestRegressor`.
    max_samples : int or float
        Rows drawn for each tree, without replacement. At most half for an honest forest.
    honest : bool
        Let one half of a tree's rows choose its splits and the other fill its leaves. Standard
        errors need this; it costs some accuracy.
    min_samples_leaf : "auto", int or float
        The fewest rows in a leaf. For an honest forest "auto" is 2.
    split_rule : "auto", "cart" or "residual"
        Split on y, or on what a ridge fit in the node leaves of it.
    ridge : "auto" or float
        The penalty's strength. As it grows, predictions tend to the plain forest's.
    penalty : "adaptive", "moment" or "identity"
        "identity" depends on the columns' units. "moment" scales it by each feature's second moment
        about the query. "adaptive" also eases it on features that explain much of y.
    additive : "auto" or float
        The share of an additive model that is taken out of y before the forest is grown. "auto" is
        0 for a given `ridge`, or for ``linear_features=[]``.
    n_stages : "auto" or int
        Forests, each fitted to the out-of-bag residuals of those before. Later ones tune their own
        ridge. "auto" is 1 in those same cases, and otherwise adds up to two where they pay.
    blend : "auto" or float
        A plain random forest's share in the predictions. It keeps effects that only a handful of
        rows show. "auto" is 0 for an honest forest, for a given `ridge`, and beyond a million rows.
    linear_features : "auto", "all" or a list of names or positions
        The regression's columns. "auto" takes all of up to 40, and otherwise the best 32.
    split_features : "all" or a list of names or positions
        The columns that trees may split on.
    device, n_jobs, random_state, categorical_features, max_memory, verbose
        As for `RandomForestRegressor`.

    Attributes
    ----------
    n_estimators_ : int
        The first stage's trees.
    ridge_, min_samples_leaf_, split_rule_, additive_, n_stages_, blend_, linear_features_
        What each parameter came to. Features are names if X had them, else positions.
    best_params_ : dict
        The same, to pass to another estimator.
    tuning_results_ : dict of arrays
        Each setting that was tried, and its mean squared error out of bag.
    feature_importances_ : array of shape (p,)
        Each column's share of what the splits and the slopes explain.
    device_ : str
    """

    honest: bool
    split_rule: str
    blend: float | str
    additive: float | str
    n_stages: int | str

    _kind = "local linear forest"

    def __init__(
        self,
        n_estimators: int | str = "auto",
        *,
        max_features: float | str | None = 1.0,
        max_depth: int | None = None,
        max_samples: float = 0.5,
        honest: bool = False,
        min_samples_leaf: float | str = "auto",
        split_rule: str = "auto",
        ridge: float | str = "auto",
        penalty: str = "adaptive",
        additive: float | str = "auto",
        n_stages: int | str = "auto",
        blend: float | str = "auto",
        linear_features: Any = "auto",
        split_features: Any = "all",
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
        y, weights = read_numbers(backend, y, rows, "y"), read_weights(backend, sample_weight, rows)
        data = Dataset.read(runtime, table, self.categorical_features, weights, groups)
        settings = self._settings(
            seed,
            leaf_sizes=(_HONEST_LEAF,) if self.honest else LEAF_SIZES,
            honesty_fraction=0.5 if self.honest else None,
            split_rules=SPLIT_RULES if self.split_rule == "auto" else (self.split_rule,),
            additive_shares=self._additive_shares(),
        )
        y = data.mask(runtime, y[:, None])
        forests = train_forests(
            runtime,
            cluster_copies(runtime, data, y),
            Equation(y),
            settings,
            self._blend(),
            self._n_stages(),
        )
        first, stages = forests[0], [each for each in forests if not each.forest.means.size]
        self._publish(runtime, first)
        self.split_rule_ = self.best_params_["split_rule"] = first.report.split_rule
        self.blend_ = self.best_params_["blend"] = round(1 - first.share, 12)
        self.additive_ = self.best_params_["additive"] = first.report.additive_share
        self.n_stages_ = self.best_params_["n_stages"] = len(stages)

        model, (local,) = FittedModel(data.bin_mapper, forests, []), first.models
        if len(forests) > 1 or first.additive:
            model.whole_y = y[:, 0]
            model.bounds = local.bounds and prediction_bounds(runtime, model.whole_y, local.support)
        one_fit = len(stages) == 1 and not first.additive and first.share == 1
        model.local_slopes = one_fit and not isinstance(self.ridge, str)
        return model

    def _additive_shares(self) -> tuple[float, ...]:
        if not isinstance(self.additive, str):
            return (float(self.additive),)
        if self._bare:
            return (0.0,)
        return (0.0, 1.0) if self.honest else ADDITIVE_SHARES

    def _n_stages(self) -> int | None:
        """None to tune it."""
        if isinstance(self.n_stages, str):
            return 1 if self._bare else None
        return int(self.n_stages)

    def _blend(self) -> float | None:
        """None to tune it."""
        if isinstance(self.blend, str):
            return None if isinstance(self.ridge, str) and not self.honest else 0.0
        if self.blend and self.honest:
            raise ValueError("An honest forest takes no blend: its standard errors would not hold.")
        return float(self.blend)

    def predict_slopes(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """How the prediction changes with each linear feature, in the table's own units.

        A slope is the difference of two predictions, a short step to either side of the query, so
        it takes two predictions for each feature. A dummy's is from 0 to 1. With a given
        `ridge`, one stage, no additive model and no blend, they are the local fit's coefficients.

        Parameters
        ----------
        X : table of shape (m, p)
        return_std : bool
            Also return standard errors, which only honest forests have.

        Returns
        -------
        array of shape (m, q), or two of them
            Columns follow `linear_features_`. A slope is NaN where the feature is missing in the
            query, is constant or copies others. A coefficient is also NaN where the feature barely
            varies among the neighbours.
        """
        with self._request(X) as request:
            if return_std:
                request.require_honesty()
            runtime, queries, first = request.runtime, request.queries, request.model.first
            if request.model.local_slopes:
                (model,) = first.models
                read = partial(model.slopes, with_errors=return_std)
                errors = return_std * model.blocks.features
                slopes = request.collect(
                    model.map(runtime, first.forest, queries, read, errors, inverse=True)
                )
            else:
                slopes = request.collect(differences(runtime, request.model, queries, return_std))
            return (slopes[..., 0], slopes[..., 1]) if return_std else slopes
