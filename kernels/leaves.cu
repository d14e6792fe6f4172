// Who lives in each leaf, and their means.
//
// Filling gives each drawn row the key (leaf, row). Sorted, the keys are the members of the leaves.
#include "descent.cuh"

// A thread owns one entry. Those of a tree start at `tree_starts[tree]`.
extern "C" __global__ void key_members(Trees trees, Seeds seeds, const u16* X_binned,
                                       int X_binned_width, const u32* entries,
                                       const i64* tree_starts, int n_trees, u64* keys) {
    i64 position = thread_in_grid();
    if (position >= tree_starts[n_trees]) return;
    int tree = 0;
    for (int step = 1 << (31 - __clz(n_trees)); step; step /= 2)
        if (tree + step < n_trees && tree_starts[tree + step] <= position) tree += step;

    int row = row_of(entries[position]);
    Descent descent(trees, tree);
    while (!descent.arrived()) {
        u64 split = __ldg(descent.node);
        u32 bin = __ldg(X_binned + i64(row) * X_binned_width + column_of(split));
        descent.turn(split, goes_right(split, ranked(seeds, tree, column_of(split), bin)));
    }
    keys[position] = u64(trees.offsets[tree] + descent.leaf) << ROW_BITS | row;
}

// A thread owns one sorted key. The bounds of a leaf without members are not written.
extern "C" __global__ void unpack_members(const u64* keys, i64 keys_width, i64* begins, i64* ends,
                                          int* members) {
    i64 position = thread_in_grid();
    if (position >= keys_width) return;
    u64 leaf = keys[position] >> ROW_BITS;
    members[position] = row_of(u32(keys[position]));
    if (position == 0 || keys[position - 1] >> ROW_BITS != leaf) begins[leaf] = position;
    if (position + 1 == keys_width || keys[position + 1] >> ROW_BITS != leaf)
        ends[leaf] = position + 1;
}

struct Means {
    Leaves leaves;
    Training training;
    Rules rules;
    double* means;
    i64* large;  // the leaves that a thread passes on to a warp
    u64* large_count;
    int means_width;
};

constexpr int THREAD_LEAF_ROWS = 64;

template <int LANES>
DEVICE void average_leaf(const Means& out, i64 leaf) {
    const Training& training = out.training;
    i64 begin = out.leaves.begins[leaf], end = out.leaves.ends[leaf];
    for (int channel = 0; channel < out.means_width; ++channel) {
        double sum = 0;
        for (i64 member = begin + lane() % LANES; member < end; member += LANES) {
            int row = __ldg(out.leaves.members + member);
            double target = channel == out.rules.channels ? 1.0
                            : out.rules.labels == CLASSES ? target_of(training, row) == channel
                                                          : target_of(training, row, channel);
            sum += training.weights ? case_weight(training, row) * target : target;
        }
        sum = group_sum<LANES>(sum);
        if (lane() % LANES == 0) out.means[leaf * out.means_width + channel] = sum / (end - begin);
    }
}

// A thread owns one leaf.
extern "C" __global__ void average_small_leaves(Means out, i64 n_leaves) {
    i64 leaf = thread_in_grid();
    if (leaf >= n_leaves) return;
    if (out.leaves.ends[leaf] - out.leaves.begins[leaf] <= THREAD_LEAF_ROWS)
        average_leaf<1>(out, leaf);
    else out.large[atomicAdd(out.large_count, 1ull)] = leaf;
}

// Warps take the large leaves in turn.
extern "C" __global__ void average_large_leaves(Means out) {
    for (u64 i = warp_in_grid(); i < *out.large_count; i += gridDim.x * (blockDim.x / WARP))
        average_leaf<WARP>(out, out.large[i]);
}
