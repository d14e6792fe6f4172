// The ridge systems as cuSOLVER takes them, its verdict on them, and sums in a fixed order.
#include "common.cuh"

// Copies matrices with the ridge on their diagonals. A thread owns one cell.
extern "C" __global__ void add_ridges(const double* matrices, const double* ridges,
                                      int ridges_width, i64 matrix_cells, i64 cells,
                                      double* systems) {
    i64 cell = thread_in_grid(), row = cell / ridges_width;
    if (cell >= cells) return;
    bool diagonal = cell - row * ridges_width == row % ridges_width;
    double entry = matrices[cell % matrix_cells];
    systems[cell] = diagonal ? entry + ridges[row] : entry;
}

// `pointers` is (1 + sides, systems): each system's matrix, then each of its right-hand sides.
extern "C" __global__ void point_at_systems(const double* systems, const double* solutions,
                                            int solutions_width, int sides, u64* pointers,
                                            i64 pointers_width) {
    i64 system = thread_in_grid();
    if (system >= pointers_width) return;
    pointers[system] = u64(systems + system * solutions_width * solutions_width);
    for (int side = 0; side < sides; ++side)
        pointers[(1 + side) * pointers_width + system] =
            u64(solutions + (system * sides + side) * solutions_width);
}

// A NaN need not set a status, but it always reaches the last pivot.
extern "C" __global__ void count_failures(const double* factors, int factors_width,
                                          const int* statuses, i64 statuses_width, int* failures) {
    i64 system = thread_in_grid();
    if (system >= statuses_width) return;
    double last_pivot = factors[(system + 1) * factors_width * factors_width - 1];
    if (statuses[system] != 0 || !(last_pivot > 0)) atomicAdd(failures, 1);
}

// ROW_LANES lanes own one row. Eight doubles are two sectors, and most rows are short.
constexpr int ROW_LANES = 8;

extern "C" __global__ void sum_rows(const double* terms, i64 terms_width, i64 rows, double* sums) {
    i64 row = thread_in_grid() / ROW_LANES;
    double sum = 0;
    for (i64 i = lane() % ROW_LANES; row < rows && i < terms_width; i += ROW_LANES)
        sum += terms[row * terms_width + i];
    sum = group_sum<ROW_LANES>(sum);
    if (row < rows && lane() % ROW_LANES == 0) sums[row] = sum;
}
