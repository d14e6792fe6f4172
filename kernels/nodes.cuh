// Nodes that wait to be split, their rows, and the memory in which a block works on one.
//
// The growing kernels are compiled for each combination of these options that is used:
//   LABELS         one of VALUES, CLASSES, RESIDUALS and EFFECTS
//   MULTI_OUTPUT   VALUES with several channels
//   WEIGHTED       there are case weights
//   RANKED         there are categorical columns
//   SPILL_SURVEY   a node's survey is too large for shared memory: there are very many columns
//   SPILL_SCRATCH  so is its scratch: there are very many channels or linear features
#include "random.cuh"
#include "records.cuh"

// Two full blocks on a multiprocessor leave a thread 64 registers. The rare variants need more.
constexpr int MOST_THREADS = 512;
#define FULL_BLOCKS (MULTI_OUTPUT || SPILL_SURVEY || SPILL_SCRATCH ? 1 : 2)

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
    double* residuals;
    i64 entries_width;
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
           node.rows / (LABELS == EFFECTS ? 4 : 2) >= rules.min_samples_leaf;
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
    double* residuals;
    int count;
};

DEVICE Rows rows_at(const Growth& growth, int tree, int depth, int begin, int count) {
    i64 start = (depth & 1) * growth.entries_width + __ldg(growth.slots.tree_starts + tree) + begin;
    return {growth.entries + start, LABELS == RESIDUALS ? growth.residuals + start : nullptr,
            count};
}

DEVICE Rows rows_of(const Growth& growth, const Node& node) {
    return rows_at(growth, node.tree, node.depth, node.begin, node.rows);
}

// One column, as one tree reads it.
struct Column {
    const u16* codes;
    const u16* ranks;
    int width;

    DEVICE Column(const Growth& growth, int tree, int column)
        : codes(growth.training.codes + column),
          ranks(RANKED ? level_ranks(growth.seeds, tree, column) : nullptr),
          width(growth.training.codes_width) {}

    DEVICE u32 code(u32 entry) const {
        u32 code = __ldg(table_row(codes, row_of(entry), width));
        return RANKED && ranks ? __ldg(ranks + code) : code;
    }
};

// A block's threads laid over a table of up to 32 columns. A thread keeps to one column, so a warp
// reads neighbouring codes, and its lanes add to different histograms however skewed the data.
struct Seat {
    int slot, first, step;  // a thread that is left over starts past any end

    DEVICE Seat(int columns)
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
// then its scratch and its survey unless they spill.
struct Workspace {
    u8* spilled;  // (blocks, spilled_width)
    i64 spilled_width;
    int staged_rows, staged_bytes, scratch_bytes, survey_bytes;
};

DEVICE u8* shared_memory() {
    extern __shared__ __align__(16) u8 dynamic[];
    return dynamic;
}

DEVICE u8* scratch_memory(const Workspace& work) {
    return SPILL_SCRATCH ? work.spilled + blockIdx.x * work.spilled_width
                         : shared_memory() + work.staged_bytes;
}

DEVICE u8* survey_memory(const Workspace& work) {
    if (SPILL_SURVEY)
        return work.spilled + (blockIdx.x + 1) * work.spilled_width - work.survey_bytes;
    return shared_memory() + work.staged_bytes + (SPILL_SCRATCH ? 0 : work.scratch_bytes);
}
