// Rank codes. A thread owns one cell of the table.
#include "common.cuh"

// CuPy compiles with denormal floats flushed to 0, which a plain conversion would obey.
DEVICE double widened(float value) {
    u32 bits = __float_as_uint(value);
    if (bits & 0x7f800000) return value;
    return (bits & 0x007fffff) * (bits >> 31 ? -0x1p-149 : 0x1p-149);
}

// Exactly one of `singles` and `doubles` is given.
extern "C" __global__ void rank_codes(const float* singles, const double* doubles,
                                      const double* edges, const i64* offsets, u16* codes,
                                      int codes_width, i64 cells) {
    i64 cell = thread_in_grid();
    if (cell >= cells) return;
    int column = cell % codes_width;
    double value = singles ? widened(singles[cell]) : doubles[cell];
    i64 first = offsets[column];
    int below = 0;
    for (int unknown = offsets[column + 1] - first; unknown > 0;) {
        int half = unknown / 2;
        bool passed = __ldg(edges + first + below + half) < value;
        below += passed ? half + 1 : 0;
        unknown = passed ? unknown - half - 1 : half;
    }
    codes[cell] = value == value ? 1 + below : MISSING;
}
