"""Quantiles as models of format 1 give them, from the residuals of the mean's own neighbours.

A's columns are put in the order of the residuals, so a row's cumulative weight is its distribution
function. Weights are summed as integers, which makes one running sum over a batch exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import Array, Neighbourhoods
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Batch, Forest, Queries
from gpuforest.forest.neighbours import VISIT_BYTES, map_neighbourhoods
from gpuforest.forest.sampling import Stream, some_rows, weights_of
from gpuforest.local.quantiles import NEVER_OUT_OF_BAG

_UNIT = 2.0**40  # a row's whole weight, as an integer. A batch of 2**22 rows sums within an int64.
# Calibration reads about so many neighbours, of a number of rows within these bounds.
_CALIBRATION_VISITS, _CALIBRATION_ROWS = 10**8, (2_000, 10_000)
_UNKNOWN_WEIGHT = 1e-9  # not 0, or a leaf of such rows would have no distribution


class _Distributions(NamedTuple):
    places: Array  # CSR indices: places in the sorted residuals
    indptr: Array
    before: Array  # the batch's weight before each entry, and then its total


@dataclass
class Residuals:
    ascending: Array
    places: Array  # (n,) int32: each training row's place in `ascending`
    weights: Array  # optional
    # A residual is seldom as uniform among its neighbours' as it should be, so a level is replaced
    # by that quantile of where training rows' residuals really fell. Both are on the host.
    ranks: np.ndarray
    rank_weights: np.ndarray

    @classmethod
    def of(cls, runtime: Runtime, forest: Forest, residuals: Array, weights: Array) -> "Residuals":
        """`residuals` are NaN for rows that are never out of bag, which then hardly count."""
        xp, n_rows = runtime.xp, len(residuals)
        most = int(np.clip(_CALIBRATION_VISITS / forest.visits, *_CALIBRATION_ROWS))
        seed = [int(forest.seeds.keys[0, 0]), Stream.CALIBRATION_ROWS]
        rows = some_rows(runtime, forest.sampling.clusters, n_rows, most, seed)
        unknown = xp.isnan(residuals)
        rows = rows[~unknown[rows]]
        if len(rows) == 0:
            raise ValueError(NEVER_OUT_OF_BAG)
        if any_true(unknown):
            weights = xp.where(unknown, _UNKNOWN_WEIGHT, 1.0) * (weights if weights.size else 1.0)
            residuals = xp.where(unknown, 0.0, residuals)
        order = xp.argsort(residuals, kind="stable")
        places = xp.empty(n_rows, np.int32)
        places[order] = xp.arange(n_rows, dtype=np.int32)
        made = cls(residuals[order], places, weights, np.empty(0), np.empty(0))

        def rank(batch: Batch, found: _Distributions) -> Array:
            queries = xp.arange(len(batch.rows))
            owners = xp.searchsorted(found.indptr, xp.arange(len(found.places)), side="right") - 1
            own = xp.searchsorted(
                owners * n_rows + found.places, queries * n_rows + places[batch.rows]
            )
            starts = found.before[found.indptr]
            return (found.before[own] - starts[:-1]) / xp.diff(starts)

        batches = made._map(runtime, forest, forest.out_of_bag(runtime, rows), rank)
        made.ranks = runtime.stack(batches, len(rows), to_host=True)
        made.rank_weights = weights_of(runtime, weights, rows)
        return made

    def quantiles(
        self, runtime: Runtime, forest: Forest, queries: Queries, levels: np.ndarray
    ) -> Iterator[Array]:
        """Batches (m, levels) of what to add to the prediction."""
        xp = runtime.xp
        calibrated = np.quantile(
            self.ranks, levels, weights=self.rank_weights, method="inverted_cdf"
        )
        shares = runtime.backend.asarray(np.where((levels > 0) & (levels < 1), calibrated, levels))

        def read(batch: Batch, found: _Distributions) -> Array:
            starts = found.before[found.indptr][:, None]
            needed = xp.maximum(xp.ceil((starts[1:] - starts[:-1]) * shares).astype(np.int64), 1)
            return self.ascending[
                found.places[xp.searchsorted(found.before, starts[:-1] + needed) - 1]
            ]

        return self._map(runtime, forest, queries, read)

    def _map(
        self,
        runtime: Runtime,
        forest: Forest,
        queries: Queries,
        read: Callable[[Batch, _Distributions], Array],
    ) -> Iterator[Array]:
        xp = runtime.xp

        def work(batch: Batch, neighbourhoods: Neighbourhoods) -> Array:
            data, places, indptr = runtime.backend.weight_rows(
                neighbourhoods, self.weights, self.places, len(self.places)
            )
            before = xp.zeros(len(data) + 1, np.int64)
            before[1:] = xp.cumsum((data * _UNIT).astype(np.int64) + 1)
            return read(batch, _Distributions(places, indptr, before))

        return map_neighbourhoods(
            runtime, forest, queries, lambda _: work, VISIT_BYTES * forest.visits
        )


@dataclass
class PlainSpread:
    forest: Forest
    residuals: Residuals

    def quantiles(
        self, runtime: Runtime, queries: Queries, estimates: Array, levels: np.ndarray
    ) -> Array:
        offsets = self.residuals.quantiles(runtime, self.forest, queries, levels)
        return estimates[:, None] + runtime.stack(offsets, queries.size)
