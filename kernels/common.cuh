// Integer types, and reductions over a warp or a block. Those on doubles have a fixed order.
//
// The constants of gpuforest/backends/layout.py are defined ahead of every source.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;

DEVICE int lane() { return threadIdx.x % WARP; }
DEVICE u32 lanes_below() { return (1u << lane()) - 1; }
DEVICE i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE i64 warp_in_grid() { return thread_in_grid() / WARP; }
template <class T>
DEVICE T ceil_div(T count, int size) {
    return (count + size - 1) / size;
}

// a / b, rounded down, for a up to 65536 and b up to 32. An integer division takes five times as
// long.
DEVICE int small_quotient(int a, int b) { return int(__fdividef(a + 0.5f, b)); }

// A row of a table. Counting in bytes makes its 64-bit address a single instruction.
template <class T>
DEVICE const T* table_row(const T* table, u32 row, int stride) {
    return reinterpret_cast<const T*>(reinterpret_cast<const u8*>(table) +
                                      u64(row) * u32(stride * sizeof(T)));
}

DEVICE u32 warp_max(u32 value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    for (int step = 1; step < WARP; step *= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
#endif
}

DEVICE u64 warp_max(u64 value) {
    u32 high = warp_max(u32(value >> 32));
    return u64(high) << 32 | warp_max(value >> 32 == high ? u32(value) : 0u);
}

// The sum over each aligned group of LANES lanes, in all of them.
template <int LANES, class T>
DEVICE T group_sum(T value) {
#pragma unroll
    for (int step = 1; step < LANES; step *= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

DEVICE u32 warp_sum(u32 value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(ALL_LANES, value);
#else
    return group_sum<WARP>(value);
#endif
}

// The sum over this lane and those below it.
template <class T>
DEVICE T warp_scan(T value) {
#pragma unroll
    for (int step = 1; step < WARP; step *= 2) {
        T below = __shfl_up_sync(ALL_LANES, value, step);
        if (lane() >= step) value += below;
    }
    return value;
}

DEVICE double block_sum(double value) {
    __shared__ double of_warp[WARP];
    value = group_sum<WARP>(value);
    __syncthreads();  // an earlier call may still be reading
    if (lane() == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    return group_sum<WARP>(lane() < blockDim.x / WARP ? of_warp[lane()] : 0.0);
}
