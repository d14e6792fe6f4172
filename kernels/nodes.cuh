// Nodes that wait to be split, their rows, and the memory in which a block works on one.
//
// The growing kernels are compiled for each combination of these options that is used:
//   LABELS             one of VALUES, CLASSES and INFLUENCES
//   CRITERION          one of SQUARES, ENTROPY and POISSON
//   MIN_WEIGHT         leaves have a least weight
//   MULTI_OUTPUT       several channels, other than classes
//   BALANCED           labels carry marks, which is so if an equation reports coefficients
//   SMALL_NODES_SOLVE  nodes of up to EXACT_ROWS rows solve the equation too
//   FEW_COLUMNS        the equation has so few columns that one thread should own a row
//   WEIGHTED           there are case weights
//   RANKED             there are categorical columns
//   SPILL_STATS        a node's statistics are too large for shared memory: very many columns
//   SPILL_SCRATCH      so is its scratch: very many channels or regressors
#include "random.cuh"
#include "records.cuh"

// Two full blocks on a multiprocessor leave a thread 64 registers. The rare variants need more.
constexpr int MOST_THREADS = 512;
#define FULL_BLOCKS (MULTI_OUTPUT || CRITERION != SQUARES || SPILL_STATS || SPILL_SCRATCH ? 1 : 2)

struct Node {
    int tree, begin, rows, depth, left_turns;
    u32 key;
};

struct Growth {
    Training training;
    Rules rules;
    Seeds seeds;
    Slots slots;
    // (2, rows of all trees). A node's rows are in the half that the parity of its depth names.
    u32* entries;
    // For INFLUENCES: the first channel beside the entries, and the others as (trees, n, channels).
    double* labels;
    double* labels_by_row;
    i64 entries_width, n_rows;
};

// The nodes of the next level, in one list for each tier of sizes.
struct Queues {
    Node* nodes;  // (tiers, capacity)
    int* counts;
    const int* tier_rows;  // the most rows of each tier but the last
    int tier_rows_width, capacity;
};

DEVICE Node child_of(const Node& node, int left_rows, bool right) {
    return {node.tree,
            right ? node.begin + left_rows : node.begin,
            right ? node.rows - left_rows : left_rows,
            node.depth + 1,
            node.left_turns + !right,
            mix(node.key, 1 + right)};
}

DEVICE bool may_split(const Rules& rules, const Node& node) {
    return node.depth < rules.max_depth && node.rows >= rules.min_samples_split &&
           node.rows / (BALANCED ? 4 : 2) >= rules.min_samples_leaf;
}

DEVICE void enqueue(const Queues& queues, const Rules& rules, const Node& node) {
    if (!may_split(rules, node)) return;
    int tier = 0;
    while (tier < queues.tier_rows_width && node.rows > queues.tier_rows[tier]) ++tier;
    queues.nodes[i64(tier) * queues.capacity + atomicAdd(queues.counts + tier, 1)] = node;
}

// Consecutive rows of a node.
struct Rows {
    u32* entries;
    double* labels;
    int count;
};

DEVICE Rows rows_at(const Growth& growth, int tree, int depth, int begin, int count) {
    i64 start = (depth & 1) * growth.entries_width + __ldg(growth.slots.tree_starts + tree) + begin;
    return {growth.entries + start, LABELS == INFLUENCES ? growth.labels + start : nullptr, count};
}

DEVICE Rows rows_of(const Growth& growth, const Node& node) {
    return rows_at(growth, node.tree, node.depth, node.begin, node.rows);
}

DEVICE double* labels_of_row(const Growth& growth, int tree, u32 entry) {
    return growth.labels_by_row + (tree * growth.n_rows + row_of(entry)) * growth.rules.channels;
}

// A label's mark is its lowest bit, far below what rounding it to an integer keeps.
DEVICE double with_mark(double label, bool mark) {
    return __longlong_as_double((__double_as_longlong(label) & -2) | mark);
}
DEVICE u32 mark_of(double label) { return __double_as_longlong(label) & 1; }

// One column, as one tree reads it.
struct Column {
    const u16* bins;
    const u16* ranks;
    int stride;

    DEVICE Column(const Growth& growth, int tree, int column)
        : bins(growth.training.X_binned + column),
          ranks(RANKED ? level_ranks(growth.seeds, tree, column) : nullptr),
          stride(growth.training.X_binned_stride) {}

    DEVICE u32 bin(u32 entry) const {
        u32 bin = __ldg(table_row(bins, row_of(entry), stride));
        return RANKED && ranks ? __ldg(ranks + bin) : bin;
    }
};

// A block's threads laid over a table of up to 32 columns. A thread keeps to one column, so a warp
// reads neighbouring bins, and its lanes add to different histograms however skewed the data.
// With 3 columns and 32 threads, thread 7 has slot 1 and takes the rows 2, 12, 22 and so on.
struct TableThread {
    int slot, first, step;  // its column and its rows; a thread that is left over has none

    DEVICE TableThread(int columns)
        : first(small_quotient(threadIdx.x, columns)), step(small_quotient(blockDim.x, columns)) {
        slot = threadIdx.x - first * columns;
        if (first >= step) first = TILE_ROWS;
    }
};

// Four rows' words, which load in one instruction.
struct __align__(16) Quad {
    u32 of[4];
};

// Sizes in bytes, each a multiple of 16. A block's dynamic shared memory holds its staged rows,
// then its scratch and its statistics unless they spill.
struct Workspace {
    u8* spilled;  // (blocks, spilled_width)
    i64 spilled_width;
    int staged_rows, staged_bytes, scratch_bytes, stats_bytes;
};

DEVICE u8* shared_memory() {
    extern __shared__ __align__(16) u8 dynamic[];
    return dynamic;
}

DEVICE u8* scratch_memory(const Workspace& work) {
    return SPILL_SCRATCH ? work.spilled + blockIdx.x * work.spilled_width
                         : shared_memory() + work.staged_bytes;
}

DEVICE u8* stats_memory(const Workspace& work) {
    if (SPILL_STATS) return work.spilled + (blockIdx.x + 1) * work.spilled_width - work.stats_bytes;
    return shared_memory() + work.staged_bytes + (SPILL_SCRATCH ? 0 : work.scratch_bytes);
}
