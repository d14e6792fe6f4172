// From records to trees in preorder, and their gains.
#include "descent.cuh"
#include "records.cuh"

constexpr u64 DROPPED = 1;

// Blocks in row `blockIdx.y` own the slots of that tree. `splits` starts as 0.
//
// A split's place in preorder is the number of leaves to the left of its node plus its left turns.
// `leaves_before` counts leaves by slot. For pruning, `filled_before` counts by leaf those that
// have members: only they are counted then, and a split with none on one side is DROPPED.
extern "C" __global__ void place_splits(Slots slots, const i64* leaves_before,
                                        const i64* filled_before, u64* splits, i64* offsets) {
    int tree = blockIdx.y;
    if (thread_in_grid() == 0) {
        if (tree == 0) offsets[0] = 0;
        i64 end = leaves_before[slots.first(tree + 1)];
        offsets[tree + 1] = filled_before ? filled_before[end] : end;
    }
    i64 slot = slots.first(tree) + 1 + thread_in_grid();
    for (; slot < slots.first(tree + 1); slot += i64(gridDim.x) * blockDim.x) {
        if (!slots.starts_leaf[slot]) continue;
        Record record = slots.records[slot];
        i64 first = leaves_before[slots.at(tree, record.begin)], middle = leaves_before[slot];
        i64 left = middle - first;
        if (filled_before) {
            i64 end = leaves_before[slots.at(tree, record.end)];
            left = filled_before[end] > filled_before[middle]
                       ? filled_before[middle] - filled_before[first]
                       : 0;
        }
        splits[first + record.left_turns] =
            left ? record.split | u64(left) << LEFT_LEAVES_SHIFT : DROPPED;
    }
}

// A block owns GAIN_COLUMNS columns of one tree.
constexpr int GAIN_COLUMNS = 16;

extern "C" __global__ void sum_gains(Slots slots, const double* root_masses, double* gains,
                                     int gains_width) {
    int tree = blockIdx.y, first = blockIdx.x * GAIN_COLUMNS;
    double sums[GAIN_COLUMNS] = {};
    for (i64 slot = slots.first(tree) + 1 + threadIdx.x, end = slots.first(tree + 1); slot < end;
         slot += blockDim.x) {
        if (!slots.starts_leaf[slot]) continue;
        int column = column_of(slots.records[slot].split) - first;
        double gain = slots.records[slot].gain;
#pragma unroll
        for (int i = 0; i < GAIN_COLUMNS; ++i) sums[i] += column == i ? gain : 0.0;
    }
#pragma unroll
    for (int i = 0; i < GAIN_COLUMNS; ++i) {
        if (first + i >= gains_width) continue;
        double sum = block_sum(sums[i]);
        if (threadIdx.x == 0)
            gains[i64(tree) * gains_width + first + i] = sum > 0 ? sum / root_masses[tree] : 0.0;
    }
}
