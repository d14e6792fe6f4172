// The tuples of gpuforest/backends/layout.py, as kernels take them.
//
// The launcher fills these structs by name. An absent array is a null pointer, and `x_width` is the
// last dimension of the array `x`. Its rows start `x_stride` elements apart, which is more than
// their width where tables are interleaved.
#include "common.cuh"

struct NodeEquation {
    const float* columns;
    const int* instruments;
    int columns_width, columns_stride, instruments_width, reported, min_rows, max_stride;
};

struct Scale {
    const double* values;
    const double* edges;
    const i64* offsets;
};

struct Training {
    const u16* X_binned;
    const double* targets;
    const double* weights;
    NodeEquation equation;
    Scale scale;
    int X_binned_width, X_binned_stride, targets_stride, weights_stride;
};

struct Rules {
    int labels, channels, max_features, max_depth, min_samples_split, min_samples_leaf;
    double min_leaf_weight;
};

struct Sampling {
    const int* clusters;
    const int* limits;
    int limits_width, n_clusters, bag_size, n_splitting;
};

struct Seeds {
    const u32* keys;
    const int* level_offsets;
    const u16* level_ranks;
    int keys_width, level_ranks_width;
};

struct Trees {
    const u64* splits;
    const i64* offsets;
};

struct Leaves {
    const i64* begins;
    const i64* ends;
    const int* members;
};

struct Neighbourhoods {
    const i64* found;
    Leaves leaves;
    int found_width;
};

struct Summaries {
    const int* index;
    const double* masses;
    const double* means;
    const double* scatters;
};

// An entry is a row's number, with how often it was drawn above ROW_BITS.
DEVICE int row_of(u32 entry) { return entry & ((1u << ROW_BITS) - 1); }
DEVICE u32 draws_of(u32 entry) { return entry >> ROW_BITS; }

DEVICE double target_of(const Training& training, u32 entry, int column = 0) {
    return __ldg(table_row(training.targets + column, row_of(entry), training.targets_stride));
}

DEVICE double case_weight(const Training& training, u32 entry) {
    return __ldg(table_row(training.weights, row_of(entry), training.weights_stride));
}

DEVICE u32 tree_key(const Seeds& seeds, int tree, int which) {
    return __ldg(seeds.keys + i64(tree) * seeds.keys_width + which);
}

// The table through which a tree reads a column's bins, or null for a numeric column.
DEVICE const u16* level_ranks(const Seeds& seeds, int tree, int column) {
    int offset = seeds.level_offsets ? __ldg(seeds.level_offsets + column) : -1;
    return offset < 0 ? nullptr : seeds.level_ranks + i64(tree) * seeds.level_ranks_width + offset;
}
