"""What the local linear forests share: choosing features, tuning, and growing the forest."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gpuforest.backends.layout import MAX_LINEAR_FEATURES, Array, Labels, Sampling, Training
from gpuforest.backends.runtime import Runtime
from gpuforest.base import as_shares
from gpuforest.data.dataset import Dataset
from gpuforest.fitted import Fitted
from gpuforest.forest import sampling
from gpuforest.forest.growing import Plan, grow_forest, with_rules
from gpuforest.forest.levels import Categories
from gpuforest.forest.model import Queries
from gpuforest.local.features import Features, for_splitting, forward_gains, read_features
from gpuforest.local.model import LocalModel
from gpuforest.local.search import search, tuning_rows
from gpuforest.local.tuning import Strengths, Tuner, tame
from gpuforest.parameters import make_rules, sample_size
from gpuforest.uncertainty import StandardErrors

_NARROW, _SCREENED = 40, 32
_SCREENING_CELLS = 2**22


def _by_rule(
    runtime: Runtime, plain: Plan, split_rules: dict[str, Labels], features: Features, values: Array
) -> dict[str, Plan]:
    plans = {}
    for name, labels in split_rules.items():
        if labels == Labels.RESIDUALS and len(features.columns):
            training = plain.training._replace(linear=for_splitting(runtime, features, values))
            plans[name] = with_rules(replace(plain, training=training), labels=int(labels))
        elif not plans:  # with nothing to regress on, residual splits are the plain ones
            plans[name] = plain
    return plans


class LocalForest(StandardErrors):
    max_features: float | str | None
    max_depth: int | None
    max_samples: float | None
    min_samples_leaf: float | str
    ridge: float | str
    penalty: str
    linear_features: Any
    split_features: Any

    _tunable: ClassVar[tuple[str, ...]] = ("min_samples_leaf",)

    def _local_model(
        self, runtime: Runtime, features: Features, values: Array, training: Training, rows: Array
    ) -> LocalModel:
        """The model for these targets and weights, with any penalty. `rows` are a sample."""
        raise NotImplementedError

    def _relevance(self, gains: np.ndarray, columns: list[int]) -> Array:
        """What the splits add to the evidence for each slope, as a factor."""
        return 1.0

    def _fit_forest(
        self,
        runtime: Runtime,
        data: Dataset,
        seed: int,
        targets: Array,
        *,
        split_rules: dict[str, Labels],
        leaf_sizes: tuple[int, ...],
        choosing: float | None,
    ) -> tuple[str, np.ndarray, Strengths]:
        """Settle every "auto" and set `_fitted`. Return the rule, and what splits and slopes gain.

        Of `split_rules`, the last wins ties. `choosing` is the share of an honest tree's rows that
        chooses its splits, or None for trees that are not honest.
        """
        draws, pilot_draws = self._samplings(runtime, data, choosing)
        count = tuning_rows(data.n_kept)
        rows = sampling.some_rows(
            runtime, data.units, len(data.codes), count, [seed, sampling.TUNING_ROWS]
        )
        tamed = tame(runtime, targets, data.weights, rows)

        plain = self._plan(
            runtime, data, pilot_draws, next(iter(split_rules.values())), tamed.for_tuning
        )
        columns = self._linear_columns(runtime, data, plain, rows, seed)
        features, values = read_features(runtime, data, columns, rows)
        plans = _by_rule(runtime, plain, split_rules, features, values)
        ridge = None if isinstance(self.ridge, str) else float(self.ridge)
        judged = self._local_model(
            runtime, features, values, plain.training._replace(weights=tamed.weights), rows
        )
        tuner = Tuner(runtime, judged, rows, self.penalty, ridge)
        sizes = leaf_sizes if self.min_samples_leaf == "auto" else (plain.rules.min_samples_leaf,)
        rule, leaf = search(tuner, plans, sizes, seed, self.n_estimators)

        pilot = with_rules(plans.pop(rule), min_samples_leaf=leaf)
        plans.clear()
        plan = replace(
            pilot, sampling=draws, training=pilot.training._replace(targets=tamed.for_growing)
        )
        keys = sampling.tree_keys(seed, sampling.FOREST, self.n_estimators)
        forest, gains = grow_forest(runtime, plan, keys)
        gains = gains.mean(axis=0)
        out_of_bag = forest if pilot_draws is draws else grow_forest(runtime, pilot, keys[:128])[0]
        penalty, strengths = tuner.settle(out_of_bag, self._relevance(gains, columns), rule, leaf)

        model = self._local_model(
            runtime, features, values, plan.training._replace(targets=targets), rows
        )
        model.penalty, model.light_slopes = penalty, ridge is None
        self._fitted = Fitted(data.ranker, forest, [model], data.weights, [])
        self.ridge_, self.min_samples_leaf_ = penalty.ridge, leaf
        names = getattr(self, "feature_names_in_", None)
        self.linear_features_ = columns if names is None else [names[column] for column in columns]
        self.best_params_ = {
            "min_samples_leaf": leaf,
            "ridge": self.ridge_,
            "linear_features": list(self.linear_features_),
        }
        self.tuning_results_ = tuner.table()
        return rule, gains, strengths

    def _samplings(
        self, runtime: Runtime, data: Dataset, choosing: float | None
    ) -> tuple[Sampling, Sampling]:
        """The forest's, and one for tuning: the same, unless too few rows are out of bag."""
        size = sample_size(self.max_samples or 0.5, data.n_units)
        if choosing is None:
            draws = sampling.subsample(runtime, data, size)
        else:
            draws = sampling.little_bags(runtime, data, size, choosing)
        most = max(1, data.n_units * 3 // 4)
        return draws, draws if size <= most else sampling.subsample(runtime, data, most)

    def _set_importances(
        self, gains: np.ndarray, columns: np.ndarray, by_slopes: np.ndarray
    ) -> None:
        gains[columns] += by_slopes
        self.feature_importances_ = as_shares(gains)

    def _plan(
        self, runtime: Runtime, data: Dataset, draws: Sampling, labels: Labels, targets: Array
    ) -> Plan:
        schema, codes = data.ranker.schema, data.codes
        allowed = list(range(codes.shape[1]))
        if not isinstance(self.split_features, str):
            allowed = schema.positions(self.split_features, "split_features")
            # The trees see the other columns as constant.
            mask = np.zeros(codes.shape[1], bool)
            mask[allowed] = True
            codes = runtime.xp.where(runtime.backend.asarray(mask), codes, np.uint16(1))
        rules = make_rules(
            labels if labels != Labels.RESIDUALS else Labels.VALUES,
            1,
            data.n_kept,
            len(allowed),
            max_features=self.max_features,
            max_depth=self.max_depth,
            min_samples_leaf=1 if isinstance(self.min_samples_leaf, str) else self.min_samples_leaf,
        )
        training = Training(codes, targets, data.weights, runtime.xp.empty((0, 0), np.float32))
        return Plan(
            training, rules, draws, Categories.of(runtime, schema, codes, draws), leaf_means=False
        )

    def _linear_columns(
        self, runtime: Runtime, data: Dataset, plan: Plan, rows: Array, seed: int
    ) -> list[int]:
        schema, wanted = data.ranker.schema, self.linear_features
        columns = [
            place
            for place, levels in enumerate(schema.levels)
            if levels is None or len(levels) <= 2
        ]
        if not isinstance(wanted, str):
            chosen = schema.positions(wanted, "linear_features")
            if unfit := sorted(set(chosen) - set(columns)):
                raise ValueError(
                    f"linear_features has {schema.label(unfit[0])}, a category with more than two "
                    "levels."
                )
            columns = chosen
        elif wanted == "auto" and len(columns) > _NARROW:
            # Those that explain most, in a greedy linear fit or in a few shallow trees.
            shallow = with_rules(plan, min_samples_leaf=max(5, data.n_kept // 200))
            _, gains = grow_forest(runtime, shallow, sampling.tree_keys(seed, sampling.PILOT, 16))
            rows = rows[:: 1 + len(rows) * len(columns) // _SCREENING_CELLS]
            y = plan.training.targets[rows].prod(axis=1)
            values = data.block(
                runtime, runtime.backend.to_host(rows), runtime.backend.asarray(np.array(columns))
            )
            scores = as_shares(gains.mean(axis=0)[columns]) + as_shares(
                forward_gains(runtime, values, y, _SCREENED)
            )
            columns = sorted(
                columns[place] for place in np.argsort(-scores, kind="stable")[:_SCREENED]
            )
        if len(columns) > MAX_LINEAR_FEATURES:
            raise ValueError(
                f"linear_features has {len(columns)} columns; the limit is {MAX_LINEAR_FEATURES}. "
                '"auto" chooses a few dozen.'
            )
        return columns

    def _estimates(self, runtime: Runtime, queries: Queries) -> Iterator[Array]:
        forest, (model,) = self._fitted.forest, self._fitted.models
        return model.map(runtime, forest, queries, lambda fit: model.estimate(fit)[:, None])

    def extrapolation_score(self, X: Any) -> Array:
        """How far each query lies from its neighbours' mean, in their standard deviations.

        The score (m,) is the largest over the linear features. Inside the data it is seldom above
        3. Standard errors do not grow outside the data, so look here before trusting them.
        """
        with self._call(X) as call:
            forest, (model,) = self._fitted.forest, self._fitted.models
            return call.collect(model.map(call.runtime, forest, call.queries, model.extrapolation))
