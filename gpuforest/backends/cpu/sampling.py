"""Counter-based randomness and the rows that a tree draws, as `interface` and `Sampling` define."""

import numpy as np

from gpuforest.backends.cpu.jit import inline, int64, kernel
from gpuforest.backends.cpu.lanes import (
    LANES,
    Vector,
    bits,
    convert,
    lane_numbers,
    load_guarded,
    lowest_one,
    minimum,
    select,
    splat,
    store,
)
from gpuforest.backends.layout import BAG_KEY, ROW_BITS, SAMPLE_KEY, Array, Sampling

# An entry is a row's number, with its draws in the bits above.
ROW_MASK = 2**ROW_BITS - 1

# The roles of a row in a tree.
SPLITTING, FILLING, OUT_OF_BAG = np.int64(0), np.int64(1), np.int64(2)


@inline
def mix(key: int, values: Vector) -> Vector:
    x = (values * 0x9E3779B9) ^ key
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


@inline
def _below(x: Vector, size: int) -> Vector:
    return convert((convert(x, np.uint64) * (size & 0xFFFFFFFF)) >> 32, np.uint32)


@inline
def shuffle(key: int, indices: Vector, size: int) -> Vector:
    """Where a random permutation of range(size) sends each index. Larger indices give junk."""
    width = 0
    while size >> (2 * width + 1):
        width += 1
    mask = (1 << width) - 1
    highs = (size + mask) >> width
    indices = minimum(indices, size - 1)
    pending = indices < size
    while bits(pending):
        high, low = indices >> width, indices & mask
        for step in range(0, 6, 2):
            low ^= mix(key + step, high) & mask
            high += _below(mix(key + step + 1, low), highs)
            high = minimum(high, high - highs)
        indices = select(pending, (high << width) | low, indices)
        pending = indices >= size
    indices += _below(mix(key, splat(np.uint32, 0xFFFFFFFF)), size)
    return minimum(indices, indices - size)


@kernel
def draw(
    sampling: Sampling, keys: Array, role: int, rows: Array, count: int, entries: Array
) -> int:
    """Write an entry for each of `count` rows that has this role in the tree, and count them.

    `rows`, if not empty, gives the training row at each position. Entries hold positions, and
    need LANES slots to spare.
    """
    written = 0
    for first in range(0, count, LANES):
        positions = lane_numbers() + first
        clusters = load_guarded(rows, first) if rows.size else positions
        if sampling.clusters.size:
            store(entries, written, convert(clusters, np.uint32))
            for index in range(written, written + min(LANES, count - first)):
                entries[index] = sampling.clusters[entries[index]]
            places = load_guarded(entries, written)
        else:
            places = convert(clusters, np.uint32)

        size, in_bag = sampling.n_clusters, places < sampling.n_clusters
        if sampling.bag_size:
            places = shuffle(int64(keys[BAG_KEY]), places, size)
            size, in_bag = sampling.bag_size, in_bag & (places < sampling.bag_size)
        places = shuffle(int64(keys[SAMPLE_KEY]), places, size)
        draws = splat(np.uint32, 0)
        for limit in sampling.limits:
            draws = select(in_bag & (places < limit), draws + 1, draws)

        wanted = draws == 0 if role == OUT_OF_BAG else draws > 0
        if sampling.n_splitting and role != OUT_OF_BAG:
            choosing = places < sampling.n_splitting
            wanted &= choosing if role == SPLITTING else choosing ^ True
        start, chosen = written, bits(wanted & (positions < count))
        store(entries, start, convert(positions, np.uint32) | (draws << ROW_BITS))
        while chosen:
            entries[written] = entries[start + lowest_one(chosen)]
            written += 1
            chosen &= chosen - 1
    return written
