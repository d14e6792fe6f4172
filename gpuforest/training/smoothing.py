"""Fitting the additive model to a sample of rows: once to all of it, and once without each fold."""

import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from threadpoolctl import ThreadpoolController

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.sampling import Stream, some_rows, weights_of
from gpuforest.local.additive import Additive, Terms
from gpuforest.local.model import LocalModel
from gpuforest.training.bases import ALL_LEVELS, Basis, broken_line, knot_count, level_effects
from gpuforest.training.design import Design
from gpuforest.training.evidence import NEGLIGIBLE, Normal
from gpuforest.training.settings import Settings, splittable

_FOLDS = 10
# The sample has about so many rows times terms squared, and rows within these bounds.
_PRODUCTS, _SAMPLE_ROWS = 2**26, (1000, 2**18)
# Beyond so many rows, the sample keeps its share of them. Trees that see far more rows than it has
# would all spend their first splits on its errors.
_LARGE_TABLE = 2**20
# Priors that have seen a row's y flatter its R² by about terms / clusters, while the noise in that
# is √(2 / clusters). Up to terms² clusters, or this many, each fold learns its own.
_CROSS_FITTED_CLUSTERS = 1000
_MATRICES = 6  # of the normal equations' size, that one thread needs

_BLAS_THREADS = threading.Lock()  # their number belongs to the whole process
_thread_pools = cache(ThreadpoolController)  # which searches all loaded libraries


class Smoothed(NamedTuple):
    additive: Additive
    variances: np.ndarray  # (p,): of each column's term
    out_of_fold: Array  # (n, 1): each training row's estimate from the fit without its fold


def fit_additive(
    runtime: Runtime, data: Dataset, model: LocalModel, settings: Settings
) -> Callable[[], Smoothed] | None:
    """Start the fit to `model`'s y, and return what waits for it. None if there is no fit.

    Only columns that may be split can bend, or be taken as categories.
    """
    backend, to_host, schema = runtime.backend, runtime.backend.to_host, data.bin_mapper.schema
    seed, allowed = [settings.seed, Stream.ADDITIVE], splittable(schema, settings.split_features)
    categories = [column for column in schema.unordered if allowed[column]][:ALL_LEVELS]
    columns = [*to_host(model.features.columns), *categories]
    if not columns or data.n_clusters < 2 * _FOLDS:
        return None
    growth = max(1, data.n_kept / _LARGE_TABLE)
    most = int(growth * np.clip(_PRODUCTS / len(columns) ** 2, *_SAMPLE_ROWS))
    rows = some_rows(runtime, data.clusters, len(data.X_binned), most, seed)
    weights = weights_of(runtime, data.weights, rows)
    y = to_host(model.data.y[rows]) - model.y_origin
    y -= np.average(y, weights=weights)
    if (scale := scipy.linalg.norm(np.sqrt(weights / weights.sum()) * y)) == 0:
        return None
    # Weights sum to the number of independent rows that the sample is worth.
    weights = weights * (weights.sum() / (weights @ weights) * min(1, data.n_clusters / len(rows)))

    # Knots and levels are chosen from about as many rows as a table of `_LARGE_TABLE` would give.
    terms, bases = _choose_terms(runtime, data, model, categories, allowed, rows[:: int(growth)])
    folds = data.folds(runtime, _FOLDS, seed)
    offsets, sample_folds = to_host(terms.offsets), folds[to_host(rows)]

    def locate(places: Array) -> tuple[Array, Array]:
        return _locate(runtime, data, model, terms, rows[places])

    features = len(columns) - len(categories)
    design = Design.of(runtime, bases, features, locate, y / scale, weights, sample_folds, _FOLDS)
    cross_fitted = data.n_clusters <= max(_CROSS_FITTED_CLUSTERS, len(columns) ** 2)

    @runtime.in_background
    def solved() -> tuple[np.ndarray, np.ndarray]:
        # One thread for BLAS, so that rounding does not depend on how many it has.
        with _BLAS_THREADS, _thread_pools().limit(limits=1, user_api="blas"):
            return _solve(runtime, design, bases, cross_fitted)

    @cache
    def smoothed() -> Smoothed:
        heights, variances = _centred(*solved(), offsets, features)
        heights = np.pad(scale * heights, [(0, 0), (0, 1)])
        additive = Additive(terms, backend.asarray(heights), backend.asarray(1 + folds))
        by_column = np.bincount(columns, scale**2 * variances, len(allowed))
        return Smoothed(additive, by_column, _out_of_fold(runtime, data, model, additive))

    return smoothed


def _centred(
    heights: np.ndarray, masses: np.ndarray, offsets: np.ndarray, features: int
) -> tuple[np.ndarray, np.ndarray]:
    """Terms that leave the intercept to the forest, and their variances."""
    starts = offsets[:-1]
    means = np.add.reduceat(heights * masses, starts, axis=1)
    # A gap that no row had is either a missing value, and so average, or a new level. That gets
    # the prior's height, as did the levels that some fit had not seen when the forest learnt what
    # they lack. By Good and Turing, the number of those is the odds of a new level.
    unseen = np.add.reduceat((heights == 0).any(axis=0), starts) - 1  # less the gap itself
    unseen[:features] = 0
    heights = heights - means.repeat(np.diff(offsets), axis=1)
    heights[:, starts] *= np.where(masses[starts] > 0, 1, unseen / np.maximum(unseen + 1, 1))
    return heights, np.add.reduceat(heights[0] ** 2 * masses, starts)


def _out_of_fold(runtime: Runtime, data: Dataset, model: LocalModel, additive: Additive) -> Array:
    def fits(span: slice) -> Array:
        rows = runtime.xp.arange(span.start, span.stop, dtype=np.int32)
        places = _locate(runtime, data, model, additive.terms, rows)
        return additive.estimates(runtime, *places, rows)[:, None]

    rows = len(data.X_binned)
    return runtime.stack(runtime.map_rows(fits, rows, additive.query_bytes, "Smoothing"), rows)


def _locate(
    runtime: Runtime, data: Dataset, model: LocalModel, terms: Terms, rows: Array
) -> tuple[Array, Array]:
    X_binned = data.X_binned[rows]
    return terms.locate(runtime, model.data.linear[rows], model.features.gaps(X_binned), X_binned)


def _choose_terms(
    runtime: Runtime,
    data: Dataset,
    model: LocalModel,
    categories: list[int],
    allowed: np.ndarray,
    rows: Array,
) -> tuple[Terms, list[Basis]]:
    backend, X_binned = runtime.backend, data.X_binned[rows]
    features = backend.to_host(model.features.columns)
    values, gaps = map(backend.to_host, (model.data.linear[rows], model.features.gaps(X_binned)))
    lines = [
        broken_line(own[~missing], knot_count(len(rows), len(features)), allowed[column])
        for column, own, missing in zip(features, values.T, gaps.T, strict=True)
    ]
    sizes = [1 + data.bin_mapper.schema.unordered[column] for column in categories]
    bases = [basis for _, basis in lines]
    bases += level_effects(backend.to_host(X_binned)[:, categories], sizes)
    offsets = np.cumsum([0, *(basis.heights.shape[0] for basis in bases)])
    knots = np.concatenate([np.empty(0), *(own for own, _ in lines)])
    return Terms(*map(backend.asarray, (offsets, knots, np.array(categories, np.int64)))), bases


def _solve(
    runtime: Runtime, design: Design, bases: list[Basis], cross_fitted: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`Additive.heights` without the spare slot, and each slot's share of the rows."""
    onto = scipy.sparse.block_diag([*(basis.heights for basis in bases), np.eye(2)], "csr")
    components = scipy.linalg.block_diag(*(basis.components for basis in bases))
    transform, total = onto[design.slots].T.toarray("C"), design.grams.sum(axis=0)
    whole = Normal.of(design.moments(total, transform))
    shared = whole.best_ratios(components)
    coefficients, live, _ = whole.factor(shared)
    # Under the same priors, what is negligible on all rows is so on fewer.
    wanted = np.arange(len(shared)) if cross_fitted else live
    transform = transform[np.append(wanted, [-2, -1])]

    def without(fold: np.ndarray) -> np.ndarray:
        fit, rest = np.zeros(len(shared)), total - fold
        if rest[-1, -1] >= NEGLIGIBLE * total[-1, -1]:  # or the weight lies in this one fold
            normal = Normal.of(design.moments(rest, transform))
            ratios = normal.best_ratios(components) if cross_fitted else shared[wanted]
            fit[wanted] = normal.factor(ratios)[0]
        return fit

    room = (runtime.memory - runtime.cache_memory) // (_MATRICES * total.nbytes)
    threads = max(1, min(runtime.host_threads, room))
    fits = [coefficients, *runtime.map(without, list(design.grams), "Smoothing", threads)]
    masses = np.zeros(onto.shape[0])
    masses[design.slots] = total[-1] / total[-1, -1]
    return np.ascontiguousarray((onto[:-2, :-2] @ np.transpose(fits)).T), masses[:-2]
