// From a table's values to their bins. A thread owns one cell of the table.
#include "common.cuh"

// CuPy compiles with denormal floats flushed to 0, which a plain conversion would obey.
extern "C" __global__ void widen_floats(const u32* bits, double* doubles, i64 cells) {
    if (thread_in_grid() >= cells) return;
    u32 word = bits[thread_in_grid()];
    doubles[thread_in_grid()] = word & 0x7f800000
                                    ? double(__uint_as_float(word))
                                    : (word & 0x007fffff) * (word >> 31 ? -0x1p-149 : 0x1p-149);
}

extern "C" __global__ void map_to_bins(const double* values, const double* edges,
                                       const i64* offsets, u16* X_binned, int X_binned_width,
                                       i64 cells) {
    i64 cell = thread_in_grid();
    if (cell >= cells) return;
    int column = cell % X_binned_width;
    double value = values[cell];
    i64 first = offsets[column];
    int below = 0;
    for (int unknown = offsets[column + 1] - first; unknown > 0;) {
        int half = unknown / 2;
        bool passed = __ldg(edges + first + below + half) < value;
        below += passed ? half + 1 : 0;
        unknown = passed ? unknown - half - 1 : half;
    }
    X_binned[cell] = value == value ? 1 + below : MISSING;
}
