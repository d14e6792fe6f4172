// Nodes of more than TILE_ROWS rows. Blocks share a node by tiles of its rows, so each step of a
// split is a kernel of its own, and the statistics and histograms are in global memory.
#include "histogram.cuh"
#include "partition.cuh"
#include "relabel.cuh"

struct Tile {
    int node, begin;  // `begin` counts from the node's first row
    u32 left_rows;
};

// As many large nodes as have room for their histograms. A node's tiles are consecutive.
struct LargeNodes {
    const Node* nodes;
    u8* stats;        // (nodes, stats_bytes)
    u64* histograms;  // (nodes, histograms_width): chunk after chunk, starting as 0
    Tile* tiles;
    u32* sides;       // (tiles, TILE_ROWS / 32)
    double* grams;    // (tiles, grams_width), for INFLUENCES
    double* systems;  // (nodes, systems_width), likewise
    int* first_tiles;
    int* tile_count;
    i64 histograms_width, grams_width, systems_width;
    int count;
};

DEVICE NodeStats stats_of(const Growth& growth, const Workspace& work, const LargeNodes& large,
                          int node) {
    return NodeStats(growth, large.stats + i64(node) * work.stats_bytes);
}

// Blocks take the tiles in turn, and call visit(tile's number, node, stats, the tile's rows).
template <class Visit>
DEVICE void for_tiles(const Growth& growth, const Workspace& work, const LargeNodes& large,
                      Visit visit) {
    for (int tile = blockIdx.x; tile < *large.tile_count; tile += gridDim.x) {
        int index = large.tiles[tile].node, begin = large.tiles[tile].begin;
        Node node = large.nodes[index];
        Rows rows = rows_at(growth, node.tree, node.depth, node.begin + begin,
                            min(TILE_ROWS, node.rows - begin));
        visit(tile, node, stats_of(growth, work, large, index), rows);
    }
}

// A block owns one node, and lists its tiles.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    open_large_nodes(Growth growth, Workspace work, LargeNodes large) {
    int index = blockIdx.x;
    Node node = large.nodes[index];
    int tiles = ceil_div(node.rows, TILE_ROWS);
    if (threadIdx.x == 0) large.first_tiles[index] = atomicAdd(large.tile_count, tiles);
    clear(large.stats + i64(index) * work.stats_bytes, work.stats_bytes);
    __syncthreads();
    for (int i = threadIdx.x; i < tiles; i += blockDim.x)
        large.tiles[large.first_tiles[index] + i] = {index, i * TILE_ROWS, 0};
}

// Launched with no more warps than the matrix has squares, so that a tile gives one Gram matrix.
extern "C" __global__ void sum_tile_grams(Growth growth, Workspace work, LargeNodes large) {
    if (LABELS != INFLUENCES) return;
    for_tiles(growth, work, large,
              [&](int tile, const Node& node, const NodeStats&, const Rows& rows) {
                  sum_grams(growth.training, rows_of(growth, node), rows,
                            large.grams + tile * large.grams_width);
              });
}

// A block owns one node.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, FULL_BLOCKS)
    solve_large_nodes(Growth growth, Workspace work, LargeNodes large) {
    if (LABELS != INFLUENCES) return;
    Node node = large.nodes[blockIdx.x];
    solve_equation(
        growth.training, stats_of(growth, work, large, blockIdx.x), rows_of(growth, node),
        large.grams + large.first_tiles[blockIdx.x] * large.grams_width,
        ceil_div(node.rows, TILE_ROWS), large.systems + blockIdx.x * large.systems_width);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, FULL_BLOCKS)
    measure_tiles(Growth growth, Workspace work, LargeNodes large) {
    for_tiles(growth, work, large,
              [&](int, const Node& node, const NodeStats& stats, const Rows& rows) {
                  measure<false>(growth, stats, node, rows);
              });
}

// A warp owns one node.
extern "C" __global__ void choose_large_columns(Growth growth, Workspace work, LargeNodes large) {
    if (warp_in_grid() < large.count)
        choose_columns(growth, stats_of(growth, work, large, warp_in_grid()),
                       large.nodes[warp_in_grid()]);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, FULL_BLOCKS)
    count_tiles(Growth growth, Workspace work, LargeNodes large) {
    for_tiles(growth, work, large,
              [&](int tile, const Node& node, const NodeStats& stats, const Rows& rows) {
                  if (!stats.info->tried) return;
                  Staged staged(work);
                  u32* cells = reinterpret_cast<u32*>(scratch_memory(work));
                  u64* totals = large.histograms + large.tiles[tile].node * large.histograms_width;
                  stage(growth, stats, rows, staged);
                  for (int first = 0; first < stats.info->tried;) {
                      Chunk chunk(growth, stats, node, work, first);
                      count_rows(growth, stats, node, staged, rows.count, chunk, cells);
                      flush(chunk, cells, totals);
                      __syncthreads();
                      first += chunk.columns, totals += chunk.cells();
                  }
              });
}

// A block owns one node.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    search_large_nodes(Growth growth, Workspace work, LargeNodes large) {
    Node node = large.nodes[blockIdx.x];
    NodeStats stats = stats_of(growth, work, large, blockIdx.x);
    u64* totals = large.histograms + blockIdx.x * large.histograms_width;
    Best best;
    for (int first = 0; first < stats.info->tried;) {
        Chunk chunk(growth, stats, node, work, first);
        search_histogram(growth, stats, node, chunk, totals, best);
        first += chunk.columns, totals += chunk.cells();
    }
    best.elect(*stats.info);
}

DEVICE u32* sides_of(const LargeNodes& large, int tile) {
    return large.sides + i64(tile) * (TILE_ROWS / WARP);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    mark_tiles(Growth growth, Workspace work, LargeNodes large) {
    for_tiles(growth, work, large,
              [&](int tile, const Node& node, const NodeStats& stats, const Rows& rows) {
                  if (!stats.info->best_rank) return;
                  u32 left_rows =
                      mark_sides<false>(growth, stats, node, rows, sides_of(large, tile));
                  if (lane() == 0 && left_rows) atomicAdd(&large.tiles[tile].left_rows, left_rows);
              });
}

// The block with a node's first tile also records the split and queues the children.
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
    scatter_tiles(Growth growth, Workspace work, LargeNodes large, Queues queues) {
    for_tiles(growth, work, large,
              [&](int tile, const Node& node, const NodeStats& stats, const Rows& rows) {
                  if (!stats.info->best_rank) return;
                  int before = large.tiles[tile].begin;
                  u32 lefts_before = 0;
                  for (int earlier = tile - before / TILE_ROWS + lane(); earlier < tile;
                       earlier += WARP)
                      lefts_before += large.tiles[earlier].left_rows;
                  scatter(growth, stats, node, rows, sides_of(large, tile), before,
                          warp_sum(lefts_before));
                  if (before || threadIdx.x >= 2) return;
                  if (threadIdx.x == 0) record_split(growth, stats, node);
                  enqueue(queues, growth.rules, child_of(node, stats.info->left_rows, threadIdx.x));
              });
}
