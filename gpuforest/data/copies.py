"""Exact copies of a row, which are drawn together so that none is in bag for another.

A join or an append leaves copies, but in a discrete table different observations are equal too, and
those must stay apart. Equal rows therefore count as copies only where chance cannot explain them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset

# Equal rows are copies if fewer coincidences than this are expected for one of them.
_CHANCE = 0.05
# X recurs by itself, as it does for the same shop on other days, if this share of its repeated
# values come with several outcomes.
_RECURRING = 0.1
# Fewer distinct rows than this are a small design that new rows will repeat as well.
_FEWEST_DISTINCT = 50
_PROBED_ROWS, _PROBED_BINS = 2**15, 256  # copies that so many lack are too few to matter
_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, which spreads any bits upwards


def cluster_copies(runtime: Runtime, data: Dataset, outcomes: Array) -> Dataset:
    """`data`, with rows in one cluster if they copy X and `outcomes` (n, k). Groups stay."""
    rows = data.n_kept
    if data.n_clusters < rows or data.tails.distinct.max() == rows:
        return data
    bins = data.keep(runtime, data.X_binned)
    y_bits = data.keep(runtime, outcomes + 0.0).view(np.uint64)
    # Most tables are cleared by the rows in every so many bins of the finest column. Copies share
    # their bins, so those rows hold whole sets of them.
    finest, distinct = int(data.tails.distinct.argmax()), int(data.tails.distinct.max())
    stride = max(1, min(rows // _PROBED_ROWS, distinct // _PROBED_BINS))
    probed = runtime.xp.flatnonzero(bins[:, finest] % stride == 0)
    some = _bin_hashes(runtime, bins, probed) + _hashes(runtime, y_bits[probed].T) * _ODD
    if _count_distinct(some) == len(probed):
        return data
    x_keys, y_keys = _bin_hashes(runtime, bins, runtime.xp.arange(rows)), _hashes(runtime, y_bits.T)
    keys = x_keys + y_keys * _ODD
    if not _FEWEST_DISTINCT <= _count_distinct(keys) < rows:
        return data

    # A *set* is of equal rows, and a *cell* of rows with equal X.
    _, firsts, sets, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    _, cells, sets_in_cell = np.unique(x_keys[firsts], return_inverse=True, return_counts=True)
    rows_in_cell = np.bincount(cells, sizes)
    if np.mean(sets_in_cell[rows_in_cell > 1] > 1) > _RECURRING:
        # Only the outcome is evidence then: how often it is seen in the other sets.
        _, values, counts = np.unique(y_keys[firsts], return_inverse=True, return_counts=True)
        chances = rows_in_cell[cells] * (counts[values] - 1) / len(firsts)
    else:
        chances = rows * np.exp(_log_frequencies(runtime, data)[firsts])
    copied = (chances < _CHANCE) & (sizes > 1)
    # A few rare coincidences among many common ones are still coincidences.
    if 2 * copied.sum() <= (sizes > 1).sum():
        return data

    _, numbers = np.unique(
        np.where(copied[sets], firsts[sets], np.arange(rows)), return_inverse=True
    )
    clusters = np.full(len(data.X_binned), -1, np.int32)
    clusters[slice(None) if data.kept is None else data.kept] = numbers
    clustered = runtime.backend.asarray(clusters)
    return replace(data, clusters=clustered, n_clusters=int(numbers.max()) + 1, has_copies=True)


def _hashes(runtime: Runtime, columns: Sequence[Array]) -> np.ndarray:
    """A uint64 for each row, on the host, from columns of unsigned integers."""
    hashes = runtime.xp.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes += column
        hashes ^= hashes >> 32
        hashes *= _ODD
    return runtime.backend.to_host(hashes)


def _bin_hashes(runtime: Runtime, bins: Array, rows: Array) -> np.ndarray:
    """The same for some rows of bins, which are small enough for a random linear form to mix."""
    width = bins.shape[1]
    factors = runtime.backend.asarray(
        np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64)
    )
    sums = runtime.map_rows(
        lambda span: (bins[rows[span]] * factors).sum(axis=1), len(rows), 12 * width, "Reading"
    )
    return runtime.stack(sums, len(rows), to_host=True)


def _count_distinct(keys: np.ndarray) -> int:
    keys = np.sort(keys)
    return len(keys) - int(np.count_nonzero(keys[1:] == keys[:-1]))


def _log_frequencies(runtime: Runtime, data: Dataset) -> np.ndarray:
    """How likely each row's X would be if the columns were independent."""
    total = np.zeros(data.n_kept)
    for column in data.X_binned.T:
        bins = runtime.backend.to_host(data.keep(runtime, column))
        total += np.log(np.maximum(np.bincount(bins), 1) / len(bins))[bins]
    return total
