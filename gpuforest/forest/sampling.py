"""The ways to draw a tree's rows, as `Sampling`, and the keys that a seed gives each tree."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc

from gpuforest.backends import get_backend
from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import BAG_KEY, MAX_DRAWS, Array, Sampling, Trees
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.model import Forest


class Stream(IntEnum):
    """Independent streams of random numbers from one seed."""

    FOREST, PILOT, TUNING_ROWS, CALIBRATION_ROWS, ADDITIVE, STAGES = range(6)


def tree_keys(
    seed: int, stream: Stream, n_trees: int, first: np.ndarray | None = None
) -> np.ndarray:
    """`Seeds.keys`, which may begin with given ones. More trees extend fewer, and each pair shares
    its bag.
    """
    keys = np.random.default_rng([seed, stream]).integers(2**32, size=(n_trees, 3), dtype=np.uint32)
    if first is not None:
        keys[: len(first)] = first
    keys[1::2, BAG_KEY] = keys[: n_trees // 2 * 2 : 2, BAG_KEY]
    return keys


def make_sampling(
    backend: Backend,
    clusters: Array,
    n_clusters: int,
    limits: ArrayLike,
    bag_size: int = 0,
    n_splitting: int = 0,
) -> Sampling:
    """`limits` are on the host. The bounds are those of a tree that draws the largest clusters."""
    limits = np.array(limits, np.int32)
    most = np.maximum(limits - n_splitting, n_splitting).astype(np.int64)
    if clusters.size:
        most = np.sort(np.bincount(backend.to_host(clusters) + 1)[1:])[::-1].cumsum()[most - 1]
    draws = (bag_size, backend.asarray(limits), n_splitting)
    return Sampling(clusters, n_clusters, *draws, int(most[0]), int(most.sum()))


def subsample(runtime: Runtime, data: Dataset, size: int) -> Sampling:
    return make_sampling(runtime.backend, data.clusters, data.n_clusters, [size])


def bootstrap(runtime: Runtime, data: Dataset, size: int) -> Sampling:
    """`size` draws with replacement. As many clusters are drawn once, twice and so on as are
    expected to be; only which they are is random, so that a cluster's draws follow from its place.
    """
    at_least = data.n_clusters * bdtrc(np.arange(min(size, MAX_DRAWS)), size, 1 / data.n_clusters)
    if size - at_least.sum() > 0.5:
        raise ValueError(
            f"max_samples asks for {size} draws from {data.n_clusters} rows or groups, but a tree "
            f"draws none more than {MAX_DRAWS} times. bootstrap=False gives nearly the same forest."
        )
    # Rounding the running sum keeps the total at `size`. Short of a half, no tie depends on
    # rounding.
    limits = np.diff(np.floor(np.cumsum(at_least) + 0.49), prepend=0)
    limits = np.sort(limits[limits > 0])[::-1]
    return make_sampling(runtime.backend, data.clusters, data.n_clusters, limits)


def little_bags(runtime: Runtime, data: Dataset, size: int, honesty_fraction: float) -> Sampling:
    """Honest trees in pairs that share half of the clusters. A fraction of `size` splits."""
    if size > (data.n_clusters + 1) // 2:
        raise ValueError(
            f"An honest tree draws at most half of the {data.n_clusters} rows or groups, but "
            f"max_samples asks for {size}."
        )
    if size < 2:
        raise ValueError(
            "An honest tree needs 2 rows or groups, one to choose splits and one to fill leaves, "
            f"but max_samples gives it {size} sample out of n_samples={data.n_clusters}."
        )
    honesty = max(size, data.n_clusters // 2), int(size * honesty_fraction)
    return make_sampling(runtime.backend, data.clusters, data.n_clusters, [size], *honesty)


def drawn_rows(forest: Forest) -> list[np.ndarray]:
    """For each tree of a forest on the host, its rows in either role, as often as it drew them."""
    backend, own = get_backend("cpu"), forest.sampling
    sampling = make_sampling(backend, own.clusters, own.n_clusters, own.limits, own.bag_size)
    roots = Trees(np.zeros(forest.n_trees, np.uint64), np.arange(forest.n_trees + 1))
    _, ends, members = backend.fill(roots, forest.seeds, sampling, forest.X_binned)
    return np.split(members, ends[:-1])


def some_rows(runtime: Runtime, clusters: Array, n_rows: int, most: int, seed: list[int]) -> Array:
    """Up to `most` random training rows that trees can draw, ascending, as int32 on the device."""
    kept = runtime.xp.flatnonzero(clusters >= 0) if clusters.size else None
    count = n_rows if kept is None else len(kept)
    places = np.sort(np.random.default_rng(seed).choice(count, min(most, count), replace=False))
    places = runtime.backend.asarray(places)
    return (places if kept is None else kept[places]).astype(np.int32)


def weights_of(runtime: Runtime, weights: Array, rows: Array) -> np.ndarray:
    """On the host: these rows' case weights, which are optional."""
    return runtime.backend.to_host(weights[rows]) if weights.size else np.ones(len(rows))
