"""What training returns, and all that a fitted estimator predicts from."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.binning import BinMapper
from gpuforest.forest.model import Forest, Queries
from gpuforest.local.model import LocalModel
from gpuforest.local.quantiles import Residuals


@dataclass
class Report:
    """What training found and chose, on the host. Estimators publish it as their attributes."""

    importances: np.ndarray  # (p,), with a sum of 1 unless all are 0
    min_samples_leaf: int
    split_rule: str = "cart"
    tuning: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class FittedForest:
    forest: Forest
    # One for each outcome. A random forest's have no features, and serve only standard errors and
    # quantiles; a classifier has none, nor has a forest that was saved without its training rows.
    models: list[LocalModel]
    weights: Array  # as `Training.weights`
    outputs: int  # numbers in one row's estimate: outcomes, classes or effects
    leaf_sizes: Array | None = None  # kept only where the training rows are not
    share: float = 1.0  # what its estimates are multiplied by in a model
    report: Report = field(init=False, repr=False)  # only straight from training

    def estimates(self, runtime: Runtime, queries: Queries) -> Iterator[Array]:
        """Batches (m, outputs) of predictions, probabilities or effects; NaN without neighbours."""
        if self.forest.means.size:
            return self.forest.map(
                runtime, queries, lambda batch: self.forest.average(runtime, batch, self.outputs)
            )
        (model,) = self.models
        return model.map(runtime, self.forest, queries, model.estimates)

    def predict_oob(self, runtime: Runtime, rows: Array | None = None) -> Array:
        """(rows, outputs) on the device, for these training rows or all, out of bag."""
        queries = self.forest.out_of_bag(runtime, rows)
        return runtime.stack(self.estimates(runtime, queries), queries.size)

    def estimates_with_errors(self, runtime: Runtime, queries: Queries, to_host: bool) -> Array:
        """(m, outputs, 2).

        A forest that is not honest is one of wild values. Each of its estimates rests on a row or
        two, and is as unsure as it is large.
        """
        xp, parts = np if to_host else runtime.xp, []
        if not self.forest.sampling.n_splitting:
            estimates = runtime.stack(self.estimates(runtime, queries), queries.size, to_host)
            return xp.stack([estimates, abs(estimates)], axis=2)
        for model in self.models:
            read, errors = model.estimates_with_errors, model.blocks.reported
            batches = model.map(runtime, self.forest, queries, read, errors)
            parts.append(runtime.stack(batches, queries.size, to_host))
        return xp.concatenate(parts, axis=1)


@dataclass
class FittedModel:
    """Estimates add the forests', each times its share. Neighbours are the first forest's."""

    bin_mapper: BinMapper
    forests: list[FittedForest]
    output_shape: list[int]  # of one row's estimate
    # Made for each output by the first call for quantiles.
    residuals: list[Residuals] | None = field(default=None, init=False)

    @property
    def first(self) -> FittedForest:
        return self.forests[0]

    @property
    def honest(self) -> bool:
        return self.first.forest.sampling.n_splitting > 0

    def estimates(self, runtime: Runtime, queries: Queries, to_host: bool = False) -> Array:
        """(m, outputs)."""
        total = None
        for forest in self.forests:
            part = runtime.stack(forest.estimates(runtime, queries), queries.size, to_host)
            part = part if forest.share == 1 else forest.share * part
            total = part if total is None else total + part
        return self.within_support(total) if len(self.forests) > 1 else total

    def quantiles(
        self, runtime: Runtime, queries: Queries, levels: np.ndarray, to_host: bool
    ) -> Array:
        """(m, outputs, levels) of a new y."""
        forest, estimates = self.first.forest, self.estimates(runtime, queries, to_host)
        offsets = [
            runtime.stack(each.quantiles(runtime, forest, queries, levels), queries.size, to_host)
            for each in self._residuals(runtime)
        ]
        quantiles = (np if to_host else runtime.xp).stack(offsets, axis=1)
        quantiles += estimates[:, :, None]
        return self.within_support(quantiles)

    def within_support(self, values: Array) -> Array:
        """Clip (m, outputs, ...) in place to the ends at which y piles up."""
        for output, model in enumerate(self.first.models):
            if any(end is not None for end in model.support):
                values[:, output] = values[:, output].clip(*model.support)
        return values

    def _y(self, output: int) -> Array:
        return sum(forest.share * forest.models[output].data.y for forest in self.forests)

    def _residuals(self, runtime: Runtime) -> list[Residuals]:
        if self.residuals is None:
            forest, weights = self.first.forest, self.first.weights
            estimates = self.estimates(runtime, forest.out_of_bag(runtime))
            residuals = [
                Residuals.of(runtime, forest, self._y(output) - estimates[:, output], weights)
                for output in range(self.first.outputs)
            ]
            self.residuals = runtime.finished(residuals)
        return self.residuals
