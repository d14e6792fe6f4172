"""Fitting the additive model, by Bayesian ridge regression on the host.

A feature's broken line is a straight line plus cosines over its knots, and a category has one
coefficient for each common level. Every coefficient has a normal prior of its own. Its variance is
a sum of *components*, such as "this feature's smooth part", whose sizes maximise the evidence. So a
term is as straight, as smooth or as rough as the data show, or vanishes.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from threadpoolctl import ThreadpoolController

from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.sampling import Stream, some_rows
from gpuforest.local.additive import Additive, Terms
from gpuforest.local.model import LocalModel

FOLDS = 10
# The fit costs rows times terms squared, and coefficients cubed. These bound both at about a
# second.
_PRODUCTS, _ALL_KNOTS, _ALL_LEVELS = 2**26, 800, 700
_KNOTS_PER_CUBE_ROOT, _MOST_KNOTS = 3, 64  # of the rows; for one feature
# The variance of the k-th cosine falls as 1 / k to these powers: a smooth curve, and a rough one.
_DECAYS = (4, 1)
# Few, since stopping early keeps components from fitting chance.
_EVIDENCE_STEPS = 8
# With no more clusters than this, components that have seen a row's y would flatter its fit. Each
# fold then learns its own.
_CROSS_FITTED_CLUSTERS = 1000
_NEGLIGIBLE = 0.01  # a coefficient that the data would move by less than this share is left at 0
# A component must explain this many degrees of freedom beyond its own, or it dwindles. Without
# that, a third of all noise columns would stay.
_SPARSITY = 0.75
_BEYOND_CHANCE = 5
_LEAST_NOISE = 1e-10  # as a share of y's variance
_JITTER = 1e-11  # as a share of the diagonal, since the line is nearly a sum of the cosines

_BLAS = ThreadpoolController()


class _Basis(NamedTuple):
    """One term's coefficients."""

    heights: scipy.sparse.sparray  # (slots, coefficients)
    components: np.ndarray  # (components, coefficients): their prior variances, at a size of 1


@dataclass
class _Normal:
    """Normal equations, with the intercept solved out."""

    gram: np.ndarray
    with_y: np.ndarray
    squares: float  # of y
    rows: float

    @classmethod
    def of(cls, moments: np.ndarray) -> "_Normal":
        """From the sums of products of (coefficients' columns, y, 1)."""
        sums, rows = moments[-1, :-1], moments[-1, -1]
        centred = moments[:-1, :-1] - np.outer(sums, sums / rows)
        return cls(centred[:-1, :-1], centred[-1, :-1], centred[-1, -1], rows)

    def factor(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For these prior variances over the noise's: the coefficients, which of them are not 0,
        and the Cholesky factor of those ones' precision, in units of their priors.
        """
        live = np.flatnonzero(ratios * self.gram.diagonal() > _NEGLIGIBLE)
        spreads, coefficients = np.sqrt(ratios[live]), np.zeros(len(ratios))
        precision = self.gram[np.ix_(live, live)] * spreads * spreads[:, None]
        np.fill_diagonal(precision, 1 + precision.diagonal() * (1 + _JITTER))
        lower = scipy.linalg.cholesky(precision.T, True, overwrite_a=True, check_finite=False)
        solved = scipy.linalg.cho_solve((lower, True), spreads * self.with_y[live], False, False)
        coefficients[live] = spreads * solved
        return coefficients, live, lower

    def best_ratios(self, components: np.ndarray) -> np.ndarray:
        """MacKay's updates, from a start at which all components share half of y's variance."""
        spans = components @ self.gram.diagonal() / self.rows
        components = components[spans > _JITTER] / spans[spans > _JITTER, None]
        sizes, noise = np.full(len(components), 0.5 / max(1, len(components))), 0.5
        for _ in range(_EVIDENCE_STEPS):
            priors = sizes @ components
            coefficients, live, lower = self.factor(priors / noise)
            if len(live) == 0:
                break
            # How far the data, rather than its prior, determine each coefficient.
            determined = 1 - (scipy.linalg.lapack.dtrtri(lower, lower=1)[0] ** 2).sum(axis=0)
            shares = sizes[:, None] * components[:, live] / priors[live]
            expected = shares @ determined
            found = shares @ (coefficients[live] ** 2 / priors[live])
            sizes *= found / (expected + _SPARSITY)
            left = self.squares - coefficients @ (2 * self.with_y - self.gram @ coefficients)
            noise = max(left / max(1, self.rows - 1 - determined.sum()), _LEAST_NOISE)
        return np.maximum(sizes @ components, self._lone_priors(coefficients, noise)) / noise

    def _lone_priors(self, coefficients: np.ndarray, noise: float) -> np.ndarray:
        """A shared prior would shrink one large effect among many of 0. The largest of D squared
        normals is about 2 log D, so a coefficient well beyond that has a prior of its own.
        """
        information = np.where(self.gram.diagonal() > _NEGLIGIBLE, self.gram.diagonal(), np.inf)
        unshrunk = coefficients + (self.with_y - self.gram @ coefficients) / information
        chance = _BEYOND_CHANCE * np.log(1 + len(coefficients)) * noise / information
        return unshrunk**2 * (unshrunk**2 > chance)


def fit_additive(
    runtime: Runtime, data: Dataset, model: LocalModel, splittable: np.ndarray, seed: int
) -> tuple[Additive, np.ndarray] | None:
    """The fit to `model`'s y, and the variance of each column's term. None if there is no fit.

    Only the `splittable` (p,) columns may bend, or be taken as categories.
    """
    backend, to_host, schema = runtime.backend, runtime.backend.to_host, data.bin_mapper.schema
    features, n_rows = to_host(model.features.columns), len(data.X_binned)
    categories = [column for column in schema.unordered if splittable[column]][:_ALL_LEVELS]
    if not (columns := [*features, *categories]) or data.n_clusters < 2 * FOLDS:
        return None
    most = max(_PRODUCTS // len(columns) ** 2, _CROSS_FITTED_CLUSTERS)
    rows = some_rows(runtime, data.clusters, n_rows, most, [seed, Stream.ADDITIVE])
    X_binned, values = data.X_binned[rows], model.data.linear[rows]
    gaps, y = model.features.gaps(X_binned), to_host(model.data.y[rows]) - model.y_origin
    weights = to_host(data.weights[rows]) if data.weights.size else np.ones(len(rows))
    # They sum to the number of independent rows that the sample is worth.
    weights = weights * (weights.sum() / (weights @ weights) * min(1, data.n_clusters / len(rows)))
    if (
        not (
            scale := scipy.linalg.norm(
                np.sqrt(weights / weights.sum()) * (y - np.average(y, weights=weights))
            )
        )
        > 0
    ):
        return None

    count = min(_KNOTS_PER_CUBE_ROOT * np.cbrt(len(rows)), _ALL_KNOTS / max(1, len(features)))
    known = np.where(to_host(gaps), np.nan, to_host(values).astype(np.float64))
    lines = [
        _broken_line(column, int(min(count, _MOST_KNOTS)), splittable[feature])
        for feature, column in zip(features, known.T, strict=True)
    ]
    sizes = [1 + schema.unordered[column] for column in categories]
    bases = [basis for _, basis in lines] + _levels(to_host(X_binned)[:, categories], sizes)
    offsets = np.cumsum([0, *(basis.heights.shape[0] for basis in bases)])
    knots = np.concatenate([np.empty(0), *(own for own, _ in lines)])
    terms = Terms(*map(backend.asarray, (offsets, knots, np.array(categories, np.int64))))

    folds = data.folds(runtime, FOLDS, [seed, Stream.ADDITIVE]) + 1
    slots, fractions = map(to_host, terms.locate(runtime, values, gaps, X_binned))
    design = _design(slots, fractions, offsets[-1])
    # One thread, so that rounding does not depend on how many there are.
    with _BLAS.limit(limits=1, user_api="blas"):
        heights = _solve(
            runtime, design, y / scale, weights, folds[to_host(rows)], bases, data.n_clusters
        )

    # Terms are centred, and leave the intercept to the forest.
    masses = weights @ design / weights.sum()
    heights -= np.repeat(
        np.add.reduceat(heights * masses, offsets[:-1], axis=1), np.diff(offsets), 1
    )
    heights *= scale
    variances = np.zeros(len(splittable))
    variances[columns] = np.add.reduceat(heights[0] ** 2 * masses, offsets[:-1])
    heights = backend.asarray(np.pad(heights, [(0, 0), (0, 1)]))
    return Additive(terms, heights, backend.asarray(folds)), variances


def _design(slots: np.ndarray, fractions: np.ndarray, width: int) -> scipy.sparse.csr_array:
    """(rows, slots): each row's shares in the slots on either side of it."""
    shares = np.stack([1 - fractions, fractions], axis=2).ravel()
    places = np.stack([slots, np.minimum(slots + 1, width - 1)], axis=2).ravel()
    starts = np.arange(len(slots) + 1) * 2 * slots.shape[1]
    design = scipy.sparse.csr_array((shares, places, starts), shape=(len(slots), width))
    design.eliminate_zeros()
    return design


def _solve(
    runtime: Runtime,
    design: scipy.sparse.csr_array,
    y: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    bases: list[_Basis],
    n_clusters: int,
) -> np.ndarray:
    """`Additive.heights`, without the spare slot."""
    heights = scipy.sparse.block_diag([basis.heights for basis in bases], "csr")
    components = scipy.linalg.block_diag(*(basis.components for basis in bases))
    used = np.flatnonzero(np.diff(heights.indptr))
    columns = scipy.sparse.hstack([design[:, used], np.c_[y, np.ones(len(y))]], "csr")
    columns = scipy.sparse.diags_array(np.sqrt(weights)) @ columns
    onto = scipy.sparse.block_diag([heights[used], np.eye(2)], "csr").T.tocsr()

    def moments_of(fold: int) -> np.ndarray:
        own = columns[folds == fold]
        return onto @ (onto @ (own.T @ own).toarray()).T

    parts = list(runtime.map(moments_of, range(1, 1 + FOLDS), "Smoothing", runtime.threads))
    total = reduce(np.add, parts)
    shared = _Normal.of(total).best_ratios(components)

    def fit(left_out: np.ndarray | None) -> np.ndarray:
        # Rounding would be all that is left of a sample whose weight lies in one fold.
        if left_out is None or left_out[-1, -1] > (1 - _NEGLIGIBLE) * total[-1, -1]:
            return _Normal.of(total).factor(shared * (left_out is None))[0]
        normal = _Normal.of(total - left_out)
        own = n_clusters <= _CROSS_FITTED_CLUSTERS
        return normal.factor(normal.best_ratios(components) if own else shared)[0]

    fits = runtime.map(fit, [None, *parts], "Smoothing", runtime.threads)
    return np.array([heights @ coefficients for coefficients in fits])


def _broken_line(column: np.ndarray, count: int, bends: bool) -> tuple[np.ndarray, _Basis]:
    """A feature's knots, about `count` of them, and its basis. Gaps in `column` are NaN."""
    known = np.sort(column[~np.isnan(column)])
    knots = np.unique(known)
    if len(knots) < 2:
        knots, shapes = np.zeros(2), np.zeros((2, 1))
    else:
        if len(knots) > count:
            # Values that many rows share would take up all the knots of the first kind.
            by_rows, by_values = (
                np.unique(each[np.linspace(0, len(each) - 1, count, dtype=int)])
                for each in (known, knots)
            )
            knots = by_rows if 2 * len(by_rows) > count else by_values
        places = (knots - known[len(known) // 2]) / np.ptp(knots)
        waves = np.arange(1, len(knots) if bends and len(knots) > 2 else 1)
        cosines = np.cos(np.pi * np.outer(np.arange(len(knots)) + 0.5, waves) / len(knots))
        knots, shapes = _continued(knots, np.c_[places, cosines])
    curves = [np.arange(1.0, shapes.shape[1]) ** -decay for decay in _DECAYS]
    # The coefficients are those of a gap, of the straight line, and of the cosines.
    heights = scipy.sparse.csr_array(scipy.linalg.block_diag(1.0, shapes))
    return knots, _Basis(heights, scipy.linalg.block_diag(1.0, 1.0, curves))


def _continued(knots: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a knot more on each side, up to which the trend of the outer quarter goes on.

    A dummy has no trend to follow.
    """
    if len(knots) == 2:
        return knots, shapes
    reach, inner = np.ptp(knots), max(1, len(knots) // 4)
    low, high = (
        shapes[end] + (shapes[end] - shapes[within]) * (reach / abs(knots[end] - knots[within]))
        for end, within in ((0, inner), (-1, -1 - inner))
    )
    return np.r_[knots[0] - reach, knots, knots[-1] + reach], np.vstack([low, shapes, high])


def _levels(bins: np.ndarray, sizes: list[int]) -> list[_Basis]:
    """Of all the categories' levels, the most common get a coefficient. A lone row's gets none."""
    counts = [np.bincount(own, minlength=size) for own, size in zip(bins.T, sizes, strict=True)]
    least = np.sort(np.concatenate([np.ones(1 + _ALL_LEVELS), *counts]))[-1 - _ALL_LEVELS]
    return [
        _Basis(
            scipy.sparse.eye_array(len(own), format="csc")[:, own > least],
            np.ones((1, (own > least).sum())),
        )
        for own in counts
    ]
