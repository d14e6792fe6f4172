// Sums of outer products in float64, on the tensor cores where there are such.
#include "common.cuh"

constexpr int OUTER_SIDE = 8, OUTER_TERMS = 4;

// An 8 × 8 matrix spread over a warp. A lane holds two neighbours in one row.
struct OuterSum {
    double cells[2] = {0, 0};

    DEVICE static int row() { return lane() / OUTER_TERMS; }
    DEVICE static int column(int cell) { return 2 * (lane() % OUTER_TERMS) + cell; }
    DEVICE static int term() { return lane() % OUTER_TERMS; }

    // Adds four outer products. A lane brings element `row()` of both vectors of its `term()`.
    DEVICE void add(double left, double right) {
#if __CUDA_ARCH__ >= 800
        asm volatile(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 "
            "{%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(cells[0]), "+d"(cells[1])
            : "d"(left), "d"(right));
#else
#pragma unroll
        for (int k = 0; k < OUTER_TERMS; ++k) {
            double factor = __shfl_sync(ALL_LANES, left, row() * OUTER_TERMS + k);
            cells[0] =
                fma(factor, __shfl_sync(ALL_LANES, right, column(0) * OUTER_TERMS + k), cells[0]);
            cells[1] =
                fma(factor, __shfl_sync(ALL_LANES, right, column(1) * OUTER_TERMS + k), cells[1]);
        }
#endif
    }
};
