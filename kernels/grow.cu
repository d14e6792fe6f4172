// Many trees, one level at a time. How a node is split depends on its size:
//
//   small     up to EXACT_ROWS   one warp grows its whole subtree
//   middling  up to TILE_ROWS    one block splits it, in one kernel
//   large                        a block for each tile of its rows, with a kernel for each step
//
// Both kinds of block take the same steps: fit, measure, plan, search, mark and scatter.
#include "exact.cuh"
#include "histogram.cuh"
#include "partition.cuh"
#include "relabel.cuh"

constexpr int MOST_THREADS = 512;

// A block owns one tree.
extern "C" __global__ void plant_roots(Growth growth, Queues queues, double* root_masses) {
    int tree = blockIdx.x, count = growth.slots.tree_starts[tree + 1] - growth.slots.tree_starts[tree];
    Node root = {tree, 0, count, 0, 0, tree_key(growth.seeds, tree, ROOT_KEY)};
    Rows rows = rows_of(growth, root);
    double mass = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) mass += mass_of(growth.training, rows.entries[i]);
    if (LABELS == RESIDUALS && !fits_ridge(growth.training, count))
        for (int i = threadIdx.x; i < count; i += blockDim.x) rows.residuals[i] = target_of(growth.training, rows.entries[i], 0);
    mass = block_sum(mass);
    if (threadIdx.x != 0) return;
    root_masses[tree] = mass;
    growth.slots.starts_leaf[growth.slots.first(tree)] = 1;
    enqueue(queues, growth.rules, root);
}

// Splits a node of up to TILE_ROWS rows. Returns the rows that went left, or 0 for a leaf.
template <bool EXACT> DEVICE int split_node(const Growth& growth, const Workspace& work, const Node& node) {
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
            count_rows(growth, survey, node, staged, node.rows, chunk, reinterpret_cast<u32*>(scratch));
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
extern "C" __global__ void __launch_bounds__(WARP) grow_small_nodes(Growth growth, Workspace work, const Node* nodes, int count) {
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

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2) split_middling_nodes(
    Growth growth, Workspace work, const Node* nodes, int count, Queues queues
) {
    for (int index = blockIdx.x; index < count; index += gridDim.x) {
        Node node = nodes[index];
        int left_rows = split_node<false>(growth, work, node);
        if (left_rows && threadIdx.x < 2) enqueue(queues, growth.rules, child_of(node, left_rows, threadIdx.x));
    }
}

struct Tile {
    int node, begin;  // `begin` counts from the node's first row
    u32 left_rows;
};

// As many large nodes as have room for their histograms. A node's tiles are consecutive.
struct Wave {
    const Node* nodes;
    u8* surveys;      // (nodes, survey_bytes)
    u64* histograms;  // (nodes, histograms_width): chunk after chunk, starting as 0
    Tile* tiles;
    u32* sides;       // (tiles, TILE_ROWS / 32)
    double* grams;    // (tiles, grams_width), for RESIDUALS
    int* first_tiles;
    int* tile_count;
    i64 histograms_width, grams_width;
    int count;
};

DEVICE Survey survey_of(const Growth& growth, const Workspace& work, const Wave& wave, int node) {
    return Survey(growth, wave.surveys + i64(node) * work.survey_bytes);
}

// Blocks take the tiles in turn, and call visit(tile's number, node, its survey, the tile's rows).
template <class Visit> DEVICE void for_tiles(const Growth& growth, const Workspace& work, const Wave& wave, Visit visit) {
    for (int tile = blockIdx.x; tile < *wave.tile_count; tile += gridDim.x) {
        int index = wave.tiles[tile].node, begin = wave.tiles[tile].begin;
        Node node = wave.nodes[index];
        Rows rows = rows_at(growth, node.tree, node.depth, node.begin + begin, min(TILE_ROWS, node.rows - begin));
        visit(tile, node, survey_of(growth, work, wave, index), rows);
    }
}

// A block owns one node, and lists its tiles.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) open_large_nodes(Growth growth, Workspace work, Wave wave) {
    int index = blockIdx.x;
    Node node = wave.nodes[index];
    int tiles = ceil_div(node.rows, TILE_ROWS);
    if (threadIdx.x == 0) wave.first_tiles[index] = atomicAdd(wave.tile_count, tiles);
    clear(wave.surveys + i64(index) * work.survey_bytes, work.survey_bytes);
    __syncthreads();
    for (int i = threadIdx.x; i < tiles; i += blockDim.x) wave.tiles[wave.first_tiles[index] + i] = {index, i * TILE_ROWS, 0};
    if (LABELS == EFFECTS) fit_effect(growth.training, *survey_of(growth, work, wave, index).findings, rows_of(growth, node));
}

extern "C" __global__ void sum_tile_grams(Growth growth, Workspace work, Wave wave) {
    if (LABELS != RESIDUALS) return;
    for_tiles(growth, work, wave, [&](int tile, const Node& node, const Survey&, const Rows& rows) {
        sum_gram(growth.training, rows_of(growth, node), rows, wave.grams + tile * wave.grams_width);
    });
}

// A block owns one node. It adds the tiles' Gram matrices to the first, in order, and solves there.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) fit_large_nodes(Growth growth, Workspace work, Wave wave) {
    if (LABELS != RESIDUALS) return;
    int rows = wave.nodes[blockIdx.x].rows;
    double* gram = wave.grams + wave.first_tiles[blockIdx.x] * wave.grams_width;
    for (int cell = threadIdx.x; cell < wave.grams_width; cell += blockDim.x) {
        double sum = 0;
        for (int tile = 0; tile < ceil_div(rows, TILE_ROWS); ++tile) sum += gram[tile * wave.grams_width + cell];
        gram[cell] = sum;
    }
    solve_ridge(growth.training, survey_of(growth, work, wave, blockIdx.x), rows, gram);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2) measure_tiles(Growth growth, Workspace work, Wave wave) {
    for_tiles(growth, work, wave, [&](int, const Node& node, const Survey& survey, const Rows& rows) {
        measure<false>(growth, survey, node, rows);
    });
}

// A warp owns one node.
extern "C" __global__ void plan_large_nodes(Growth growth, Workspace work, Wave wave) {
    if (warp_in_grid() < wave.count) plan(growth, survey_of(growth, work, wave, warp_in_grid()), wave.nodes[warp_in_grid()]);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2) count_tiles(Growth growth, Workspace work, Wave wave) {
    for_tiles(growth, work, wave, [&](int tile, const Node& node, const Survey& survey, const Rows& rows) {
        if (!survey.findings->tried) return;
        Staged staged(work);
        u32* cells = reinterpret_cast<u32*>(scratch_memory(work));
        u64* totals = wave.histograms + wave.tiles[tile].node * wave.histograms_width;
        stage(growth, survey, rows, staged);
        for (int first = 0; first < survey.findings->tried;) {
            Chunk chunk(growth, survey, node, work, first);
            count_rows(growth, survey, node, staged, rows.count, chunk, cells);
            flush(chunk, cells, totals);
            __syncthreads();
            first += chunk.columns, totals += chunk.cells();
        }
    });
}

// A block owns one node.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) search_large_nodes(Growth growth, Workspace work, Wave wave) {
    Node node = wave.nodes[blockIdx.x];
    Survey survey = survey_of(growth, work, wave, blockIdx.x);
    u64* totals = wave.histograms + blockIdx.x * wave.histograms_width;
    Best best;
    for (int first = 0; first < survey.findings->tried;) {
        Chunk chunk(growth, survey, node, work, first);
        search_histogram(growth, survey, node, chunk, totals, best);
        first += chunk.columns, totals += chunk.cells();
    }
    best.elect(*survey.findings);
}

DEVICE u32* sides_of(const Wave& wave, int tile) { return wave.sides + i64(tile) * (TILE_ROWS / WARP); }

extern "C" __global__ void __launch_bounds__(MOST_THREADS) mark_tiles(Growth growth, Workspace work, Wave wave) {
    for_tiles(growth, work, wave, [&](int tile, const Node& node, const Survey& survey, const Rows& rows) {
        if (!survey.findings->best_rank) return;
        u32 left_rows = mark_sides(growth, survey, node, rows, sides_of(wave, tile));
        if (lane() == 0 && left_rows) atomicAdd(&wave.tiles[tile].left_rows, left_rows);
    });
}

// The block with a node's first tile also records the split and queues the children.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) scatter_tiles(Growth growth, Workspace work, Wave wave, Queues queues) {
    for_tiles(growth, work, wave, [&](int tile, const Node& node, const Survey& survey, const Rows& rows) {
        if (!survey.findings->best_rank) return;
        int before = wave.tiles[tile].begin;
        u32 lefts_before = 0;
        for (int earlier = tile - before / TILE_ROWS + lane(); earlier < tile; earlier += WARP)
            lefts_before += wave.tiles[earlier].left_rows;
        scatter(growth, survey, node, rows, sides_of(wave, tile), before, warp_sum(lefts_before));
        if (before || threadIdx.x >= 2) return;
        if (threadIdx.x == 0) record_split(growth, survey, node);
        enqueue(queues, growth.rules, child_of(node, survey.findings->left_rows, threadIdx.x));
    });
}
