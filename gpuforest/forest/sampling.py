"""The ways to draw a tree's rows, as `Sampling`, and the keys that a seed gives each tree."""

import numpy as np
from scipy.special import bdtrc

from gpuforest.backends.layout import BAG_KEY, MAX_DRAWS, Array, Sampling
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset

# Independent streams of one seed.
FOREST, PILOT, TUNING_ROWS, CALIBRATION_ROWS = range(4)


def tree_keys(seed: int, stream: int, n_trees: int) -> np.ndarray:
    """`Seeds.keys`. More trees extend fewer, and each pair shares its bag."""
    keys = np.random.default_rng([seed, stream]).integers(2**32, size=(n_trees, 3), dtype=np.uint32)
    keys[1::2, BAG_KEY] = keys[: n_trees // 2 * 2 : 2, BAG_KEY]
    return keys


def _sampling(
    runtime: Runtime, data: Dataset, limits: Array, bag: int = 0, choosers: int = 0
) -> Sampling:
    limits = runtime.backend.asarray(np.array(limits, np.int32))
    return Sampling(data.units, data.n_units, bag, limits, choosers)


def subsample(runtime: Runtime, data: Dataset, size: int) -> Sampling:
    return _sampling(runtime, data, [size])


def bootstrap(runtime: Runtime, data: Dataset, size: int) -> Sampling:
    """`size` draws with replacement. As many units are drawn once, twice and so on as are expected
    to be; only which they are is random, so that any unit's draws follow from its place alone.
    """
    at_least = data.n_units * bdtrc(np.arange(min(size, MAX_DRAWS)), size, 1 / data.n_units)
    limits = np.diff(np.floor(np.cumsum(at_least) + 0.49), prepend=0)
    return _sampling(runtime, data, np.sort(limits[limits > 0])[::-1])


def little_bags(runtime: Runtime, data: Dataset, size: int, choosing: float = 0.5) -> Sampling:
    """Honest trees in pairs that share half of the units. A share of `size` chooses the splits."""
    if size > (data.n_units + 1) // 2:
        raise ValueError(
            f"An honest tree draws at most half of the {data.n_units} rows or groups, but "
            f"max_samples asks for {size}."
        )
    if size < 2:
        raise ValueError(
            "An honest tree needs 2 rows or groups, one to choose splits and one to fill leaves, "
            f"but max_samples gives it {size} sample out of n_samples={data.n_units}."
        )
    return _sampling(
        runtime, data, [size], bag=max(size, data.n_units // 2), choosers=int(size * choosing)
    )


def some_rows(runtime: Runtime, units: Array, n_rows: int, most: int, seed: list[int]) -> Array:
    """Up to `most` random training rows that trees can draw, ascending, as int32 on the device."""
    kept = runtime.xp.flatnonzero(units >= 0) if units.size else None
    count = n_rows if kept is None else len(kept)
    places = np.sort(np.random.default_rng(seed).choice(count, min(most, count), replace=False))
    places = runtime.backend.asarray(places)
    return (places if kept is None else kept[places]).astype(np.int32)
