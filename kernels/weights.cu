// Rows of the weight matrix A, in CSR. A block owns one query.
//
// The query's neighbours set bits in a bitmap of a window of columns, in shared memory. A column's
// place in the row is the number of bits before its own, so nothing is sorted. Shares are added
// there in fixed point, which does not depend on their order.
#include "neighbours.cuh"

struct Assembly {
    Neighbourhoods neighbourhoods;
    const int* columns;
    int n_rows;
    int thread_words;  // of the bitmap, for each thread; odd, against bank conflicts
};

// Calls visit(column - first, share) for the query's neighbours in the window from `first` on.
template <class Visit>
DEVICE void for_window(const Assembly& assembly, int first, Visit visit) {
    u32 window = assembly.thread_words * blockDim.x * 32;
    for (int tree = threadIdx.x; tree - lane() < assembly.neighbourhoods.found_width;
         tree += blockDim.x) {
        Leaf leaf(assembly.neighbourhoods, nullptr, blockIdx.x, tree);
        for_members(assembly.neighbourhoods, leaf, [&](int row, double share, int used) {
            u32 bit = (assembly.columns ? __ldg(assembly.columns + row) : row) - first;
            if (lane() < used && bit < window) visit(bit, share);
        });
    }
}

// Fills the bitmap, and returns the number of bits in this thread's words.
DEVICE u32 mark_window(const Assembly& assembly, int first, u32* bitmap) {
    u32* own = bitmap + threadIdx.x * assembly.thread_words;
    for (int word = 0; word < assembly.thread_words; ++word) own[word] = 0;
    __syncthreads();
    for_window(assembly, first,
               [&](u32 bit, double) { atomicOr(bitmap + bit / 32, 1u << bit % 32); });
    __syncthreads();
    u32 count = 0;
    for (int word = 0; word < assembly.thread_words; ++word) count += __popc(own[word]);
    return count;
}

// `counts` starts as 0.
extern "C" __global__ void count_neighbours(Assembly assembly, u64* counts) {
    extern __shared__ u32 bitmap[];
    u32 count = 0;
    for (int first = 0; first < assembly.n_rows; first += assembly.thread_words * blockDim.x * 32)
        count += mark_window(assembly, first, bitmap);
    count = warp_sum(count);
    if (lane() == 0) atomicAdd(counts + blockIdx.x, u64(count));
}

// `weights` are the optional case weights, by column. `data` starts as 0.
extern "C" __global__ void write_weights(Assembly assembly, const double* weights,
                                         const i64* indptr, double* data, int* indices) {
    extern __shared__ u32 bitmap[];
    __shared__ u32 of_warp[WARP];
    u32* places = bitmap + assembly.thread_words * blockDim.x;  // of each word's first column
    data += indptr[blockIdx.x], indices += indptr[blockIdx.x];
    u64* sums = reinterpret_cast<u64*>(data);
    double unit = 0x1p62 / assembly.neighbourhoods.found_width;

    u32 length = 0;
    for (int first = 0; first < assembly.n_rows; first += assembly.thread_words * blockDim.x * 32) {
        u32 count = mark_window(assembly, first, bitmap), through = warp_scan(count);
        if (lane() == WARP - 1) of_warp[threadIdx.x / WARP] = through;
        __syncthreads();
        u32 place =
            length + through - count + warp_sum(lane() < threadIdx.x / WARP ? of_warp[lane()] : 0);
        length += warp_sum(lane() < blockDim.x / WARP ? of_warp[lane()] : 0);
        for (int word = threadIdx.x * assembly.thread_words, end = word + assembly.thread_words;
             word < end; ++word) {
            places[word] = place;
            for (u32 bits = bitmap[word]; bits; bits &= bits - 1)
                indices[place++] = first + word * 32 + __ffs(bits) - 1;
        }
        __syncthreads();
        for_window(assembly, first, [&](u32 bit, double share) {
            u32 before = __popc(bitmap[bit / 32] & ((1u << bit % 32) - 1));
            atomicAdd(sums + places[bit / 32] + before, u64(__double2ll_rn(share * unit)));
        });
        __syncthreads();
    }

    auto weight = [&](u32 i) {
        return double(sums[i]) * (weights ? __ldg(weights + indices[i]) : 1.0);
    };
    double total = 0;
    for (u32 i = threadIdx.x; i < length; i += blockDim.x) total += weight(i);
    total = block_sum(total);
    for (u32 i = threadIdx.x; i < length; i += blockDim.x)
        sums[i] = __double_as_longlong(weight(i) / total);
}
