// The Gram matrix of sparse rows of integers. A thread owns one entry of one row.
#include "common.cuh"

// `gram` starts as 0. Its sums wrap, so they can be read as signed.
extern "C" __global__ void add_products(const int* columns, const int* values, int columns_width,
                                        i64 entries, u64* gram, i64 gram_width) {
    i64 entry = thread_in_grid();
    if (entry >= entries) return;
    u64* sums = gram + columns[entry] * gram_width;
    i64 value = values[entry];
    for (i64 other = entry - entry % columns_width; other <= entry; ++other)
        atomicAdd(sums + columns[other], u64(value * values[other]));
}
