// The rows that trees draw. A warp owns one strip of rows in one tree.
#include "random.cuh"

struct Strips {
    Sampling sampling;
    Seeds seeds;
    i64 count;
    int per_tree, strip_rows, n_rows;
    int filling;  // filling rows are listed once for each draw, splitting rows once
};

// Calls visit(tree, row, draws) in every lane, for 32 consecutive rows at a time.
template <class Visit>
DEVICE void walk_strip(const Strips& strips, Visit visit) {
    int tree = warp_in_grid() / strips.per_tree;
    int begin = warp_in_grid() % strips.per_tree * strips.strip_rows;
    int end = min(begin + strips.strip_rows, strips.n_rows);
    for (int row = begin + lane(); row - lane() < end; row += WARP)
        visit(tree, row,
              row < end ? draws_in_role(strips.sampling, strips.seeds, tree, row, strips.filling)
                        : 0);
}

extern "C" __global__ void count_entries(Strips strips, i64* counts) {
    if (warp_in_grid() >= strips.count) return;
    u32 count = 0;
    walk_strip(strips, [&](int, int, u32 draws) { count += strips.filling ? draws : draws > 0; });
    count = warp_sum(count);
    if (lane() == 0) counts[warp_in_grid()] = count;
}

// Each tree's entries ascend by row.
extern "C" __global__ void list_entries(Strips strips, const i64* starts, u32* entries) {
    if (warp_in_grid() >= strips.count) return;
    u32* next = entries + starts[warp_in_grid()];
    walk_strip(strips, [&](int, int row, u32 draws) {
        int copies = strips.filling ? draws : draws > 0, through = warp_scan(copies);
        for (int slot = through - copies; slot < through; ++slot)
            next[slot] = draws << ROW_BITS | row;
        next += __shfl_sync(ALL_LANES, through, WARP - 1);
    });
}
