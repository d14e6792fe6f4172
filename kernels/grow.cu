// Many trees, one level at a time. How a node is split depends on its size:
//
//   small     up to EXACT_ROWS   one warp grows its whole subtree
//   middling  up to TILE_ROWS    one block splits it, in one kernel
//   large                        a block for each tile of its rows (large.cuh)
//
// The last middling nodes of a batch are too few to fill the card, and grow depth first too.
//
// All take the same steps: solve the equation, measure ranges, choose columns, search cuts, mark
// each row's side, and scatter the rows.
#include "exact.cuh"
#include "histogram.cuh"
#include "large.cuh"
#include "partition.cuh"
#include "relabel.cuh"

// A block owns one tree.
extern "C" __global__ void plant_roots(Growth growth, Queues queues, double* root_masses) {
    int tree = blockIdx.x;
    int count = growth.slots.tree_starts[tree + 1] - growth.slots.tree_starts[tree];
    Node root = {tree, 0, count, 0, 0, tree_key(growth.seeds, tree, ROOT_KEY)};
    Rows rows = rows_of(growth, root);
    double mass = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        mass += mass_of(growth.training, rows.entries[i]);
    if (LABELS == INFLUENCES && !solves_equation<false>(growth.training, count))
        for (int i = threadIdx.x; i < count; i += blockDim.x)
            rows.labels[i] = target_of(growth.training, rows.entries[i]);
    mass = block_sum(mass);
    if (threadIdx.x != 0) return;
    root_masses[tree] = mass;
    growth.slots.starts_leaf[growth.slots.first(tree)] = 1;
    enqueue(queues, growth.rules, root);
}

// Splits a node of up to TILE_ROWS rows. Returns the rows that went left, or 0 for a leaf.
template <bool EXACT>
DEVICE int split_node(const Growth& growth, const Workspace& work, const Node& node) {
    __shared__ u32 sides[(EXACT ? WARP : TILE_ROWS) / WARP];
    Rows rows = rows_of(growth, node);
    NodeStats stats(growth, stats_memory(work));
    Staged staged(work);
    u8* scratch = scratch_memory(work);

    __syncthreads();  // the last node is done with this memory, and its children's rows are written
    clear(stats_memory(work), work.stats_bytes);
    __syncthreads();
    solve_in_block<EXACT>(growth.training, stats, rows, scratch);
    measure<EXACT>(growth, stats, node, rows);
    __syncthreads();
    if (threadIdx.x < WARP) choose_columns(growth, stats, node);
    __syncthreads();
    if (!stats.info->tried) return 0;

    stage(growth, stats, rows, staged);
    Best best;
    if (EXACT) {
        __syncthreads();
        best = search_exactly(growth, stats, node, staged, scratch);
    } else {
        for (int first = 0; first < stats.info->tried;) {
            Chunk chunk(growth, stats, node, work, first);
            count_rows(growth, stats, node, staged, node.rows, chunk,
                       reinterpret_cast<u32*>(scratch));
            search_histogram(growth, stats, node, chunk, reinterpret_cast<u32*>(scratch), best);
            __syncthreads();
            first += chunk.columns;
        }
    }
    best.elect(*stats.info);
    if (!stats.info->best_rank) return 0;

    mark_sides<EXACT>(growth, stats, node, rows, sides);
    __syncthreads();
    scatter(growth, stats, node, rows, sides, 0, 0);
    if (threadIdx.x == 0) record_split(growth, stats, node);
    return stats.info->left_rows;
}

// A block is one warp, and grows a subtree depth first.
extern "C" __global__ void __launch_bounds__(WARP, MULTI_OUTPUT || SMALL_NODES_SOLVE ? 16 : 0)
    grow_small_nodes(Growth growth, Workspace work, const Node* nodes, int count) {
    __builtin_assume(blockDim.x == WARP);
    __shared__ Node waiting[EXACT_ROWS];
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
        if (lane() == 0) waiting[0] = nodes[index];
        for (int height = 1; height > 0;) {
            __syncwarp();
            Node node = waiting[--height];
            int left_rows = split_node<true>(growth, work, node);
            if (!left_rows) continue;
            Node child = child_of(node, left_rows, lane());
            bool splits = lane() < 2 && may_split(growth.rules, child);
            u32 splitting = __ballot_sync(ALL_LANES, splits);
            if (splits) waiting[height + __popc(splitting & lanes_below())] = child;
            height += __popc(splitting);
        }
    }
}

// If `depth_first`, a block keeps its node's descendants, and only small ones go to the queues. The
// larger child waits for the smaller, so fewer wait than the times that a tile can be halved.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, FULL_BLOCKS)
    split_middling_nodes(Growth growth, Workspace work, const Node* nodes, int count, Queues queues,
                         int depth_first) {
    constexpr int HALVINGS = 8;
    static_assert(TILE_ROWS >> HALVINGS < EXACT_ROWS);
    __shared__ Node waiting[HALVINGS];
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
        if (threadIdx.x == 0) waiting[0] = nodes[index];
        for (int height = 1; height > 0;) {
            __syncthreads();
            Node node = waiting[--height];
            int left_rows = split_node<false>(growth, work, node);
            for (int smaller = 0; left_rows && smaller < 2; ++smaller) {
                Node child = child_of(node, left_rows, (2 * left_rows < node.rows) != smaller);
                bool kept =
                    depth_first && child.rows > EXACT_ROWS && may_split(growth.rules, child);
                if (threadIdx.x == 0 && kept) waiting[height] = child;
                if (threadIdx.x == 0 && !kept) enqueue(queues, growth.rules, child);
                height += kept;
            }
        }
    }
}
