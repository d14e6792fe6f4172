// Queries down trees. A thread takes one query down ABREAST trees at once, so that their loads
// overlap, and neighbouring threads share those trees, so that the upper levels stay in cache.
#include "descent.cuh"
#include "random.cuh"

constexpr int ABREAST = 4;

struct Lookup {
    Trees trees;
    Seeds seeds;
    Sampling sampling;
    const u16* X_binned;
    const int* rows;
    i64 queries;
    int X_binned_width, n_trees;
};

// The query's leaves in ABREAST trees from `first` on, or -1 where a tree does not count.
DEVICE void descend(const Lookup& lookup, i64 query, int first, i64 (&leaves)[ABREAST]) {
    const u16* X_binned = lookup.X_binned + query * lookup.X_binned_width;
    Descent descents[ABREAST];
    bool walking = false;
#pragma unroll
    for (int i = 0; i < ABREAST; ++i) {
        int tree = min(first + i, lookup.n_trees - 1);
        descents[i] = Descent(lookup.trees, tree);
        if (first + i > tree ||
            (lookup.rows && !out_of_bag(lookup.sampling, lookup.seeds, tree, lookup.rows[query])))
            descents[i].count = 0;
        walking |= !descents[i].arrived();
    }
    while (walking) {
        u64 splits[ABREAST];
        u32 bin[ABREAST];
#pragma unroll
        for (int i = 0; i < ABREAST; ++i)
            splits[i] = descents[i].arrived() ? 0 : __ldg(descents[i].node);
#pragma unroll
        for (int i = 0; i < ABREAST; ++i) bin[i] = __ldg(X_binned + column_of(splits[i]));
        if (lookup.seeds.level_offsets) {
#pragma unroll
            for (int i = 0; i < ABREAST; ++i)
                if (!descents[i].arrived())
                    bin[i] = ranked(lookup.seeds, first + i, column_of(splits[i]), bin[i]);
        }
        walking = false;
#pragma unroll
        for (int i = 0; i < ABREAST; ++i) {
            if (!descents[i].arrived()) descents[i].turn(splits[i], goes_right(splits[i], bin[i]));
            walking |= !descents[i].arrived();
        }
    }
#pragma unroll
    for (int i = 0; i < ABREAST; ++i)
        leaves[i] = descents[i].count ? lookup.trees.offsets[first + i] + descents[i].leaf : -1;
}

// The grid passes over all queries for one group of trees before the next.
extern "C" __global__ void find_leaves(Lookup lookup, i64* found) {
    i64 query = thread_in_grid() % lookup.queries,
        first = thread_in_grid() / lookup.queries * ABREAST;
    if (first >= lookup.n_trees) return;
    i64 leaves[ABREAST];
    descend(lookup, query, first, leaves);
#pragma unroll
    for (int i = 0; i < ABREAST; ++i)
        if (first + i < lookup.n_trees) found[query * lookup.n_trees + first + i] = leaves[i];
}

// A thread takes its query through all trees in order. `sums` starts as 0. The values are in one
// precision or the other.
extern "C" __global__ void sum_leaf_values(Lookup lookup, const float* singles,
                                           const double* doubles, double* sums, int sums_width,
                                           int* counts) {
    i64 query = thread_in_grid();
    if (query >= lookup.queries) return;
    int count = 0;
    for (int first = 0; first < lookup.n_trees; first += ABREAST) {
        i64 leaves[ABREAST];
        descend(lookup, query, first, leaves);
#pragma unroll 1
        for (int channel = 0; channel < sums_width; ++channel) {
            double sum = sums[query * sums_width + channel];
#pragma unroll
            for (int i = 0; i < ABREAST; ++i) {
                i64 cell = leaves[i] * sums_width + channel;
                sum += leaves[i] < 0 ? 0.0
                       : singles     ? __ldg(singles + cell)
                                     : __ldg(doubles + cell);
            }
            sums[query * sums_width + channel] = sum;
        }
#pragma unroll
        for (int i = 0; i < ABREAST; ++i) count += leaves[i] >= 0;
    }
    counts[query] = count;
}

// A thread owns one found leaf, and descends towards it while the subtree is large enough.
extern "C" __global__ void widen(Trees trees, Leaves leaves, const i64* found, int found_width,
                                 i64 cells, i64 size, i64* firsts, i64* counts) {
    i64 cell = thread_in_grid();
    if (cell >= cells) return;
    int tree = cell % found_width;
    i64 leaf = found[cell], offset = trees.offsets[tree];
    Descent descent(trees, tree);
    while (leaf >= 0 && !descent.arrived()) {
        u64 split = __ldg(descent.node);
        Descent child = descent;
        child.turn(split, leaf - offset - descent.leaf >= i64(split >> LEFT_LEAVES_SHIFT));
        i64 first = offset + child.leaf;
        if (leaves.ends[first + child.count - 1] - leaves.begins[first] < size) break;
        descent = child;
    }
    firsts[cell] = leaf < 0 ? -1 : offset + descent.leaf;
    counts[cell] = leaf < 0 ? 0 : descent.count;
}
