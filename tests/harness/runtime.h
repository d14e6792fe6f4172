// What compiled kernels, the runtime and raw_module.py agree on.
#pragma once

using Word = unsigned long long;
struct Dim3 {
    unsigned x, y, z;
};
struct Range {
    char *begin, *end;
};
struct Kernel {
    void (*run)(void** arguments);
    Range static_shared;
    int max_threads;
};
enum Collective { SYNC, SHUFFLE, MATCH, ADD, MIN, MAX, MMA };

extern "C" {
void harness_block_barrier();
Word harness_collective(unsigned mask, Collective kind, Word value, int source_lane);
const double* harness_mma(double a, double b, double c0, double c1);
void harness_atomic(void* address, int bytes);
void* harness_dynamic_shared();
}
