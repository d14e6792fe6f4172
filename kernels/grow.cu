// Many trees, one level at a time. How a node is split depends on its size:
//
//   small     up to EXACT_ROWS   one warp grows its whole subtree
//   middling  up to TILE_ROWS    one block splits it, in one kernel
//   large                        a block for each tile of its rows (large.cuh)
//
// All take the same steps: fit, measure, plan, search, mark and scatter.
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
    if (LABELS == RESIDUALS && !fits_ridge(growth.training, count))
        for (int i = threadIdx.x; i < count; i += blockDim.x)
            rows.residuals[i] = target_of(growth.training, rows.entries[i], 0);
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
    Survey survey(growth, survey_memory(work));
    Staged staged(work);
    u8* scratch = scratch_memory(work);

    __syncthreads();  // the last node is done with this memory, and its children's rows are written
    clear(survey_memory(work), work.survey_bytes);
    __syncthreads();
    fit_model<EXACT>(growth, survey, rows, scratch);
    measure<EXACT>(growth, survey, node, rows);
    __syncthreads();
    if (threadIdx.x < WARP) plan(growth, survey, node);
    __syncthreads();
    if (!survey.findings->tried) return 0;

    stage(growth, survey, rows, staged);
    Best best;
    if (EXACT) {
        __syncthreads();
        best = search_exactly(growth, survey, node, staged, scratch);
    } else {
        for (int first = 0; first < survey.findings->tried;) {
            Chunk chunk(growth, survey, node, work, first);
            count_rows(growth, survey, node, staged, node.rows, chunk,
                       reinterpret_cast<u32*>(scratch));
            search_histogram(growth, survey, node, chunk, reinterpret_cast<u32*>(scratch), best);
            __syncthreads();
            first += chunk.columns;
        }
    }
    best.elect(*survey.findings);
    if (!survey.findings->best_rank) return 0;

    mark_sides(growth, survey, node, rows, sides);
    __syncthreads();
    scatter(growth, survey, node, rows, sides, 0, 0);
    if (threadIdx.x == 0) record_split(growth, survey, node);
    return survey.findings->left_rows;
}

// A block is one warp, and grows a subtree depth first.
extern "C" __global__ void __launch_bounds__(WARP, MULTI_OUTPUT ? 16 : 0)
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

extern "C" __global__ void __launch_bounds__(MOST_THREADS, FULL_BLOCKS)
    split_middling_nodes(Growth growth, Workspace work, const Node* nodes, int count,
                         Queues queues) {
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
        Node node = nodes[index];
        int left_rows = split_node<false>(growth, work, node);
        if (left_rows && threadIdx.x < 2)
            enqueue(queues, growth.rules, child_of(node, left_rows, threadIdx.x));
    }
}
