"""What training returns, and all that a fitted estimator predicts from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.binning import BinMapper
from gpuforest.forest.model import Batch, Forest, Queries
from gpuforest.forest.neighbours import leaf_sizes
from gpuforest.local.additive import Additive
from gpuforest.local.model import LocalFits, LocalModel
from gpuforest.local.plain_quantiles import PlainSpread
from gpuforest.local.quantiles import Spread
from gpuforest.local.variance import jackknife, standard_errors


@dataclass
class Report:
    """What training found and chose. Estimators publish it as their attributes, and drop it."""

    importances: np.ndarray  # (p,), with a sum of 1 unless all are 0
    min_samples_leaf: int
    split_rule: str = "cart"
    additive_share: float = 0.0
    found_signal: bool = False  # as `Tuner.finds_signal`
    found_misses: bool = False  # as `Tuner.finds_misses`
    tuning: dict[str, np.ndarray] = field(default_factory=dict)
    fits: Array | None = None  # kept by `FittedForest.fits`; the one array that is on the device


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
    additive: Additive | None = None  # what a local forest's y had been relieved of
    error_scale: float = 1.0  # above 1 to allow for bias
    report: Report = field(init=False, repr=False)  # only straight from training

    def estimates(self, runtime: Runtime, queries: Queries) -> Iterator[Array]:
        """Batches (m, outputs) of predictions, probabilities or effects; NaN without neighbours."""
        if self.forest.means.size:
            return self.forest.map(
                runtime, queries, lambda batch: self.forest.average(runtime, batch, self.outputs)
            )
        model = self.models[0].live(runtime)
        return model.map(runtime, self.forest, queries, partial(self._local_estimates, model))

    def predict_oob(self, runtime: Runtime, rows: Array | None = None) -> Array:
        """(rows, outputs) on the device, for these training rows or all, out of bag."""
        queries = self.forest.out_of_bag(runtime, rows)
        return runtime.stack(self.estimates(runtime, queries), queries.size)

    def fits(self, runtime: Runtime) -> Array:
        """`predict_oob` of all rows, for training, which may ask more than once."""
        if self.report.fits is None:
            self.report.fits = self.predict_oob(runtime)
        return self.report.fits

    def sizes(self, runtime: Runtime) -> Array:
        """Each leaf's members."""
        return leaf_sizes(runtime, self.forest) if self.leaf_sizes is None else self.leaf_sizes

    @property
    def honest(self) -> bool:
        return self.forest.sampling.n_splitting > 0

    def estimates_with_errors(self, runtime: Runtime, queries: Queries, to_host: bool) -> Array:
        """(m, outputs, 2).

        A forest that is not honest is one of wild values. Each of its estimates rests on a row or
        two, and is as unsure as it is large.
        """
        xp, parts = np if to_host else runtime.xp, []
        if not self.honest:
            estimates = runtime.stack(self.estimates(runtime, queries), queries.size, to_host)
            return xp.stack([estimates, abs(estimates)], axis=2)

        def read(model: LocalModel, fits: LocalFits) -> Array:
            return self._summary(runtime, self._evidence(model, fits), fits.neighbourhoods.found)

        for model in (each.live(runtime) for each in self.models):
            errors = model.blocks.reported
            batches = model.map(runtime, self.forest, queries, partial(read, model), errors)
            parts.append(runtime.stack(batches, queries.size, to_host))
        return xp.concatenate(parts, axis=1)

    def changes_with_errors(self, runtime: Runtime, before: Queries, after: Queries) -> Array:
        """(m, 1, 2): how the estimate changes from each new query to its partner."""
        if not self.honest:
            low, high = (
                self.estimates_with_errors(runtime, each, False) for each in (before, after)
            )
            return runtime.xp.stack([(high - low)[..., 0], abs(high - low)[..., 0]], axis=2)
        model = self.models[0].live(runtime)
        low, high = (
            runtime.stack(
                model.map(runtime, self.forest, each, partial(self._evidence, model), 1), each.size
            )
            for each in (before, after)
        )
        every_tree = runtime.xp.zeros((1, self.forest.n_trees), np.int64)
        return self._summary(runtime, high - low, every_tree)

    def _local_estimates(self, model: LocalModel, fits: LocalFits) -> Array:
        estimates = model.estimates(fits)
        if self.additive:
            places = self._places(self.additive, fits)
            estimates += self.additive.estimates(fits.runtime, *places, fits.batch.rows)[:, None]
        return estimates

    def _evidence(self, model: LocalModel, fits: LocalFits) -> Array:
        """(m, reported, 1 + trees + folds): the estimate, the trees' influences on it, and the
        additive model's replicates. The difference of two queries' is that of their difference.
        """
        runtime, replicates = fits.runtime, []
        estimates, influences = model.estimates_with_influences(fits)
        if self.additive:
            places = self._places(self.additive, fits)
            estimates += self.additive.estimates(runtime, *places, fits.batch.rows)[:, None]
            replicates = [self.additive.replicates(runtime, *places)[:, None]]
        return runtime.xp.concatenate([estimates[:, :, None], influences, *replicates], axis=2)

    def _summary(self, runtime: Runtime, evidence: Array, found: Array) -> Array:
        """(m, reported, 2): estimates and their standard errors."""
        end = 1 + self.forest.n_trees
        errors = standard_errors(runtime.backend, evidence[:, :, 1:end], found)
        if self.additive:
            errors = runtime.xp.hypot(
                errors, jackknife(runtime.backend, evidence[:, 0, end:])[:, None]
            )
        return runtime.xp.stack([evidence[:, :, 0], self.error_scale * errors], axis=2)

    def _places(self, additive: Additive, fits: LocalFits) -> tuple[Array, Array]:
        (model,), runtime, batch = self.models, fits.runtime, fits.batch
        values, gaps = model.features.of_queries(runtime, batch, model.data.linear)
        return additive.terms.locate(runtime, values, gaps, batch.X_binned)


@dataclass
class FittedModel:
    """Estimates add the forests', each times its share. Neighbours are the first forest's.

    Each later stage smooths residuals with trees of its own, so the variances are taken to add too.
    """

    bin_mapper: BinMapper
    forests: list[FittedForest]
    output_shape: list[int]  # of one row's estimate
    # Only where the forests fit parts of y: all of it (n,), and the bounds of the estimates' sum.
    whole_y: Array | None = None
    bounds: tuple[float, float] | None = None
    local_slopes: bool = True  # whether slopes are the local fits' coefficients, or differences
    spread_forests: bool = True  # whether quantiles have forests of their own
    # Made for each output by the first call for quantiles, and saved from then on.
    spreads: list[Spread] = field(default_factory=list)
    plain_spreads: Sequence[PlainSpread] = field(default=(), init=False)  # or else these
    # Made by the first call for slopes that are differences.
    survey: tuple[np.ndarray, np.ndarray, np.ndarray] | None = field(default=None, init=False)
    estimators: list[Any] | None = field(default=None, init=False)  # kept by `estimators_`

    @property
    def first(self) -> FittedForest:
        return self.forests[0]

    @property
    def honest(self) -> bool:
        return self.first.honest

    def y(self, output: int) -> Array:
        return self.first.models[output].data.y if self.whole_y is None else self.whole_y

    def training_values(self, runtime: Runtime, rows: np.ndarray) -> np.ndarray:
        """These rows of X on the host, as values that the model cannot tell from those they had."""
        to_host, places = runtime.backend.to_host, runtime.backend.asarray(rows)
        batch = Batch(self.first.forest.X_binned[places], None, places)
        edges = np.split(to_host(self.bin_mapper.edges), to_host(self.bin_mapper.offsets)[1:-1])
        values = np.empty(batch.X_binned.shape)
        for column, (own, bins) in enumerate(zip(edges, to_host(batch.X_binned).T, strict=True)):
            last = np.nextafter(own[-1], np.inf) if len(own) else 0.0
            values[:, column] = np.r_[np.nan, own, last][bins]  # each bin's largest value
        for local in (local for forest in self.forests for local in forest.models):
            exact, gaps = map(to_host, local.features.of_queries(runtime, batch, local.data.linear))
            columns = to_host(local.features.columns)
            values[:, columns] = np.where(gaps, values[:, columns], exact)
        return values

    def estimates(self, runtime: Runtime, queries: Queries, to_host: bool = False) -> Array:
        """(m, outputs)."""
        total = None
        for forest in self.forests:
            part = runtime.stack(forest.estimates(runtime, queries), queries.size, to_host)
            part = part if forest.share == 1 else forest.share * part
            total = _added(total, part)
        return self._bounded(total)

    def estimates_with_errors(
        self, runtime: Runtime, queries: Queries, to_host: bool
    ) -> tuple[Array, Array]:
        """Both (m, outputs)."""
        estimates, errors = self._total(
            lambda forest: forest.estimates_with_errors(runtime, queries, to_host)
        )
        return self._bounded(estimates), errors

    def changes(
        self, runtime: Runtime, before: Queries, after: Queries, with_errors: bool
    ) -> Array:
        """(m, 1): the change from each new query to its partner, or (m, 2) with its error."""
        changes = self.estimates(runtime, after) - self.estimates(runtime, before)
        if not with_errors:
            return changes
        _, errors = self._total(lambda forest: forest.changes_with_errors(runtime, before, after))
        return runtime.xp.concatenate([changes, errors], axis=1)

    def within_support(self, values: Array) -> Array:
        """Clip (m, outputs, ...) in place to the ends at which y piles up."""
        for output, model in enumerate(self.first.models):
            if any(end is not None for end in model.support):
                values[:, output] = values[:, output].clip(*model.support)
        return values

    def _bounded(self, estimates: Array) -> Array:
        return estimates.clip(*self.bounds) if self.bounds else estimates

    def _total(self, with_errors: Callable[[FittedForest], Array]) -> tuple[Array, Array]:
        estimates, errors = None, 0.0
        for forest in self.forests:
            both = forest.share * with_errors(forest)
            estimates, errors = _added(estimates, both[..., 0]), np.hypot(errors, both[..., 1])
        return estimates, errors


def _added(total: Array | None, part: Array) -> Array:
    """Only the first forest can leave a row without an estimate. The others merely correct it."""
    if total is None:
        return part
    part[part != part] = 0
    return total + part
