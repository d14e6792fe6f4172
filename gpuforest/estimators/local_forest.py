"""What the local linear forests share: their parameters as settings, and what tuning chose."""

from typing import Any, ClassVar

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.estimators.base import BaseForest
from gpuforest.training.fitted import FittedForest
from gpuforest.training.settings import LocalSettings, Settings


class BaseLocalForest(BaseForest):
    max_features: float | str | None
    max_depth: int | None
    max_samples: float | None
    min_samples_leaf: float | str
    ridge: float | str
    penalty: str
    linear_features: Any
    split_features: Any

    _tunable: ClassVar[tuple[str, ...]] = ("n_estimators", "min_samples_leaf")

    @property
    def _bare(self) -> bool:
        """Whether this is one of the papers' forests, to which "auto" adds no stage or curve."""
        plain = not isinstance(self.linear_features, str) and len(self.linear_features) == 0
        return plain or not isinstance(self.ridge, str)

    def _settings(
        self,
        seed: int,
        leaf_sizes: tuple[int, ...],
        honesty_fraction: float | None,
        split_rules: tuple[str, ...] = (),
        additive_shares: tuple[float, ...] = (0.0,),
    ) -> Settings:
        """`leaf_sizes` are those that "auto" chooses from."""
        ridge = None if isinstance(self.ridge, str) else float(self.ridge)
        leaf = self.min_samples_leaf
        return Settings(
            self._most_trees,
            seed,
            max_samples=self.max_samples or 0.5,
            honesty_fraction=honesty_fraction,
            max_features=self.max_features,
            split_features=self.split_features,
            max_depth=self.max_depth,
            leaf_sizes=leaf_sizes if isinstance(leaf, str) else (leaf,),
            local=LocalSettings(
                ridge, self.penalty, self.linear_features, split_rules, additive_shares
            ),
            thrifty=isinstance(self.n_estimators, str) and not honesty_fraction,
        )

    def _publish(self, runtime: Runtime, forest: FittedForest) -> None:
        """Set the attributes that say what training chose."""
        (model,), report = forest.models, forest.report
        columns = runtime.backend.to_host(model.features.columns).tolist()
        names = getattr(self, "feature_names_in_", None)
        self.ridge_, self.min_samples_leaf_ = model.penalty.ridge, report.min_samples_leaf
        self.linear_features_ = columns if names is None else [names[column] for column in columns]
        self.n_estimators_ = forest.forest.n_trees
        self.best_params_ = {
            "min_samples_leaf": self.min_samples_leaf_,
            "ridge": self.ridge_,
            "linear_features": list(self.linear_features_),
        }
        self.tuning_results_, self.feature_importances_ = report.tuning, report.importances

    def extrapolation_score(self, X: Any) -> Array:
        """How far each query lies from its neighbours' mean, in their standard deviations.

        The score (m,) is the largest over the linear features. Inside the data it is seldom above
        3. Standard errors grow little outside the data, so look here before trusting them.
        """
        with self._request(X) as request:
            forest, (model,) = request.model.first.forest, request.model.first.models
            return request.collect(
                model.map(request.runtime, forest, request.queries, model.extrapolation)
            )
