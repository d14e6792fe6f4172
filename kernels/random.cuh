// Counter-based randomness and the draws of a tree, as gpuforest/backends/interface.py defines
// them.
#include "layout.cuh"

DEVICE u32 mix(u32 key, u32 value) {
    u32 x = key ^ value * 0x9E3779B9u;
    x = (x ^ x >> 16) * 0x7FEB352Du;
    x = (x ^ x >> 15) * 0x846CA68Bu;
    return x ^ x >> 16;
}

DEVICE u32 add_modulo(u32 a, u32 b, u32 size) { return a + b >= size ? a + b - size : a + b; }

// The place of `index` in a permutation of [0, size).
DEVICE u32 shuffle(u32 key, u32 index, u32 size) {
    int bits = (32 - __clz(size)) / 2;
    u32 low_mask = (1u << bits) - 1, highs = (size + low_mask) >> bits;
    do {
        u32 high = index >> bits, low = index & low_mask;
#pragma unroll
        for (u32 step = 0; step < 6; step += 2) {
            low ^= mix(key + step, high) & low_mask;
            high = add_modulo(high, __umulhi(mix(key + step + 1, low), highs), highs);
        }
        index = high << bits | low;
    } while (index >= size);
    return add_modulo(index, __umulhi(mix(key, 0xffffffff), size), size);
}

// A row's place in a tree's sample. For a row that it cannot draw, that is past every limit.
DEVICE int place_of(const Sampling& sampling, const Seeds& seeds, int tree, int row) {
    int place = sampling.clusters ? __ldg(sampling.clusters + row) : row;
    if (place < 0) return sampling.n_clusters;
    if (sampling.bag_size) {
        place = shuffle(tree_key(seeds, tree, BAG_KEY), place, sampling.n_clusters);
        if (place >= sampling.bag_size) return sampling.n_clusters;
    }
    return shuffle(tree_key(seeds, tree, SAMPLE_KEY), place,
                   sampling.bag_size ? sampling.bag_size : sampling.n_clusters);
}

// How often a tree draws a row to fill its leaves, or else to choose its splits.
DEVICE u32 draws_in_role(const Sampling& sampling, const Seeds& seeds, int tree, int row,
                         bool filling) {
    int place = place_of(sampling, seeds, tree, row);
    if (sampling.n_splitting && (place >= sampling.n_splitting) != filling) return 0;
    int draws = 0;
    while (draws < sampling.limits_width && place < __ldg(sampling.limits + draws)) ++draws;
    return draws;
}

DEVICE bool out_of_bag(const Sampling& sampling, const Seeds& seeds, int tree, int row) {
    return place_of(sampling, seeds, tree, row) >= __ldg(sampling.limits);
}
