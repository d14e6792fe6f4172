// Nodes of more than TILE_ROWS rows. Blocks share a node by tiles of its rows, so each step of a
// split is a kernel of its own, and the survey and histograms are in global memory.
#include "histogram.cuh"
#include "partition.cuh"
#include "relabel.cuh"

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
    u32* sides;     // (tiles, TILE_ROWS / 32)
    double* grams;  // (tiles, grams_width), for RESIDUALS
    int* first_tiles;
    int* tile_count;
    i64 histograms_width, grams_width;
    int count;
};

DEVICE Survey survey_of(const Growth& growth, const Workspace& work, const Wave& wave, int node) {
    return Survey(growth, wave.surveys + i64(node) * work.survey_bytes);
}

// Blocks take the tiles in turn, and call visit(tile's number, node, its survey, the tile's rows).
template <class Visit>
DEVICE void for_tiles(const Growth& growth, const Workspace& work, const Wave& wave, Visit visit) {
    for (int tile = blockIdx.x; tile < *wave.tile_count; tile += gridDim.x) {
        int index = wave.tiles[tile].node, begin = wave.tiles[tile].begin;
        Node node = wave.nodes[index];
        Rows rows = rows_at(growth, node.tree, node.depth, node.begin + begin,
                            min(TILE_ROWS, node.rows - begin));
        visit(tile, node, survey_of(growth, work, wave, index), rows);
    }
}

// A block owns one node, and lists its tiles.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    open_large_nodes(Growth growth, Workspace work, Wave wave) {
    int index = blockIdx.x;
    Node node = wave.nodes[index];
    int tiles = ceil_div(node.rows, TILE_ROWS);
    if (threadIdx.x == 0) wave.first_tiles[index] = atomicAdd(wave.tile_count, tiles);
    clear(wave.surveys + i64(index) * work.survey_bytes, work.survey_bytes);
    __syncthreads();
    for (int i = threadIdx.x; i < tiles; i += blockDim.x)
        wave.tiles[wave.first_tiles[index] + i] = {index, i * TILE_ROWS, 0};
    if (LABELS == EFFECTS)
        fit_effect(growth.training, *survey_of(growth, work, wave, index).findings,
                   rows_of(growth, node));
}

extern "C" __global__ void sum_tile_grams(Growth growth, Workspace work, Wave wave) {
    if (LABELS != RESIDUALS) return;
    for_tiles(growth, work, wave, [&](int tile, const Node& node, const Survey&, const Rows& rows) {
        sum_gram(growth.training, rows_of(growth, node), rows,
                 wave.grams + tile * wave.grams_width);
    });
}

// A block owns one node. It adds the tiles' Gram matrices to the first, in order, and solves there.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    fit_large_nodes(Growth growth, Workspace work, Wave wave) {
    if (LABELS != RESIDUALS) return;
    int rows = wave.nodes[blockIdx.x].rows;
    double* gram = wave.grams + wave.first_tiles[blockIdx.x] * wave.grams_width;
    for (int cell = threadIdx.x; cell < wave.grams_width; cell += blockDim.x) {
        double sum = 0;
        for (int tile = 0; tile < ceil_div(rows, TILE_ROWS); ++tile)
            sum += gram[tile * wave.grams_width + cell];
        gram[cell] = sum;
    }
    solve_ridge(growth.training, survey_of(growth, work, wave, blockIdx.x), rows, gram);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, FULL_BLOCKS)
    measure_tiles(Growth growth, Workspace work, Wave wave) {
    for_tiles(growth, work, wave,
              [&](int, const Node& node, const Survey& survey, const Rows& rows) {
                  measure<false>(growth, survey, node, rows);
              });
}

// A warp owns one node.
extern "C" __global__ void plan_large_nodes(Growth growth, Workspace work, Wave wave) {
    if (warp_in_grid() < wave.count)
        plan(growth, survey_of(growth, work, wave, warp_in_grid()), wave.nodes[warp_in_grid()]);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, FULL_BLOCKS)
    count_tiles(Growth growth, Workspace work, Wave wave) {
    for_tiles(growth, work, wave,
              [&](int tile, const Node& node, const Survey& survey, const Rows& rows) {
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
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    search_large_nodes(Growth growth, Workspace work, Wave wave) {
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

DEVICE u32* sides_of(const Wave& wave, int tile) {
    return wave.sides + i64(tile) * (TILE_ROWS / WARP);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    mark_tiles(Growth growth, Workspace work, Wave wave) {
    for_tiles(growth, work, wave,
              [&](int tile, const Node& node, const Survey& survey, const Rows& rows) {
                  if (!survey.findings->best_rank) return;
                  u32 left_rows = mark_sides(growth, survey, node, rows, sides_of(wave, tile));
                  if (lane() == 0 && left_rows) atomicAdd(&wave.tiles[tile].left_rows, left_rows);
              });
}

// The block with a node's first tile also records the split and queues the children.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    scatter_tiles(Growth growth, Workspace work, Wave wave, Queues queues) {
    for_tiles(
        growth, work, wave,
        [&](int tile, const Node& node, const Survey& survey, const Rows& rows) {
            if (!survey.findings->best_rank) return;
            int before = wave.tiles[tile].begin;
            u32 lefts_before = 0;
            for (int earlier = tile - before / TILE_ROWS + lane(); earlier < tile; earlier += WARP)
                lefts_before += wave.tiles[earlier].left_rows;
            scatter(growth, survey, node, rows, sides_of(wave, tile), before,
                    warp_sum(lefts_before));
            if (before || threadIdx.x >= 2) return;
            if (threadIdx.x == 0) record_split(growth, survey, node);
            enqueue(queues, growth.rules, child_of(node, survey.findings->left_rows, threadIdx.x));
        });
}
