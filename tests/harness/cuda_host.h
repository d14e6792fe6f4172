// The CUDA built-ins that the kernels use, mapped onto runtime.cpp.
//
// Kernels are compiled with this header and with sanitizer instrumentation, so every load and store
// calls a hook in the runtime. Anything that is missing here fails to compile.
#pragma once
#include <type_traits>
#include <utility>

#include "runtime.h"

#ifndef __CUDA_ARCH__
#define __CUDA_ARCH__ 900
#endif
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(condition) ((condition) ? void() : __builtin_trap())
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, so a static variable is a block's own. Nothing else lives in .bss.
#define __shared__ static
#define UNCHECKED __attribute__((noinline, no_sanitize("thread", "undefined")))

// The runtime changes these between fibres. Each fibre does see constants.
extern "C" const Dim3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" const int harness_options[16];

template <class To, class From>
inline To harness_cast(From from) {
    return __builtin_bit_cast(To, from);
}
template <class T>
using HarnessBits = std::conditional_t<sizeof(T) == 8, Word, unsigned>;

// Barriers and warp collectives.
inline void __syncthreads() { harness_block_barrier(); }
inline void __syncwarp(unsigned mask = ~0u) { harness_collective(mask, SYNC, 0, 0); }
template <class T>
inline T __shfl_sync(unsigned mask, T value, int lane) {
    Word bits = harness_collective(mask, SHUFFLE, harness_cast<HarnessBits<T>>(value), lane & 31);
    return harness_cast<T>(HarnessBits<T>(bits));
}
template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return __shfl_sync(mask, value, threadIdx.x ^ flip);
}
template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned by) {
    unsigned lane = threadIdx.x & 31;
    return __shfl_sync(mask, value, lane >= by ? lane - by : lane);
}
template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned by) {
    unsigned lane = threadIdx.x & 31;
    return __shfl_sync(mask, value, lane + by < 32 ? lane + by : lane);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
    return harness_collective(mask, ADD, Word(vote) << (threadIdx.x & 31), 0);
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline bool __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) == ~0u; }
template <class T>
inline unsigned __match_any_sync(unsigned mask, T value) {
    return harness_collective(mask, MATCH, harness_cast<HarnessBits<T>>(value), 0);
}
UNCHECKED inline void harness_mma_in_place(double& c0, double& c1, double a, double b) {
    const double* c = harness_mma(a, b, c0, c1);
    c0 = c[0], c1 = c[1];
}
#define HARNESS_REDUCE(name, op)                                  \
    template <class T>                                            \
    inline T name(unsigned mask, T value) {                       \
        static_assert(std::is_integral_v<T> && sizeof(T) == 4);   \
        return harness_collective(mask, op, (long long)value, 0); \
    }
HARNESS_REDUCE(__reduce_add_sync, ADD)
HARNESS_REDUCE(__reduce_min_sync, MIN)
HARNESS_REDUCE(__reduce_max_sync, MAX)

// Atomics, for the integer types that CUDA has. Those on floats are left out: they have no order.
#define HARNESS_ATOMIC(name, T, result)            \
    UNCHECKED inline T name(T* address, T value) { \
        harness_atomic(address, sizeof(T));        \
        T old = *address;                          \
        *address = result;                         \
        return old;                                \
    }
#define HARNESS_ATOMICS(T)                                  \
    HARNESS_ATOMIC(atomicAdd, T, Word(old) + Word(value))   \
    HARNESS_ATOMIC(atomicOr, T, old | value)                \
    HARNESS_ATOMIC(atomicMin, T, value < old ? value : old) \
    HARNESS_ATOMIC(atomicMax, T, value > old ? value : old)
HARNESS_ATOMICS(int)
HARNESS_ATOMICS(unsigned)
HARNESS_ATOMICS(unsigned long long)
HARNESS_ATOMIC(atomicMin, long long, value < old ? value : old)
HARNESS_ATOMIC(atomicMax, long long, value > old ? value : old)

// Arithmetic. Both operands must have one type, which is stricter than CUDA.
template <class T>
inline T min(T a, T b) {
    return b < a ? b : a;
}
template <class T>
inline T max(T a, T b) {
    return b > a ? b : a;
}
template <class T>
inline T __ldg(const T* address) {
    return *address;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return Word(a) * b >> 32; }
inline Word __umul64hi(Word a, Word b) { return (unsigned __int128)a * b >> 64; }
inline int __double2int_rn(double x) { return int(__builtin_rint(x)); }
inline long long __double2ll_rn(double x) { return (long long)__builtin_rint(x); }
inline long long __double_as_longlong(double x) { return harness_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return harness_cast<double>(x); }
inline unsigned __float_as_uint(float x) { return harness_cast<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return harness_cast<float>(x); }
inline float __fdividef(float a, float b) { return a / b; }
extern "C" {
double fabs(double), sqrt(double), floor(double), rint(double), fma(double, double, double);
double fmin(double, double), fmax(double, double), ldexp(double, int), frexp(double, int*);
float fabsf(float), fmaf(float, float, float), fmaxf(float, float);
}

// What the launcher needs to know of a kernel: how to call it, and its parameters' kinds and sizes.
template <class T>
constexpr int harness_parameter() {
    char kind = std::is_pointer_v<T>          ? 'p'
                : std::is_floating_point_v<T> ? 'f'
                : std::is_class_v<T>          ? 'V'
                : std::is_same_v<T, bool>     ? 'b'
                : std::is_signed_v<T>         ? 'i'
                                              : 'u';
    return sizeof(T) << 8 | kind;
}
template <class... T, std::size_t... I>
UNCHECKED void harness_call(void (*kernel)(T...), void** arguments, std::index_sequence<I...>) {
    kernel(*static_cast<T*>(arguments[I])...);
}
template <class... T>
UNCHECKED void harness_call(void (*kernel)(T...), void** arguments) {
    harness_call(kernel, arguments, std::index_sequence_for<T...>{});
}
template <class... T>
UNCHECKED void harness_describe(void (*)(T...), int* parameters) {
    ((*parameters++ = harness_parameter<T>()), ...);
}
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];
#define HARNESS_EXPORT(kernel, most_threads, ...)                                       \
    extern "C" UNCHECKED void describe_##kernel(Kernel* out, int* parameters) {         \
        out->run = [](void** arguments) UNCHECKED { harness_call(kernel, arguments); }; \
        out->static_shared = {__bss_start, _end};                                       \
        out->max_threads = most_threads;                                                \
        harness_describe(kernel, parameters);                                           \
    }
