// The search in a node of more than EXACT_ROWS rows, by histograms of a few columns at a time.
#include "cuts.cuh"

static_assert(TILE_ROWS * MAX_DRAWS < 65536, "a tile's tally must fit in 32 bits");

// The planes of a histogram: the tally, the weights if they are apart, the channels, and then the
// marks of the channels after the first.
constexpr int TALLY_PLANE = 0, WEIGHT_PLANE = 1;
#define FIRST_CHANNEL (WEIGHTS_APART ? 2 : 1)

DEVICE int channels_of(const Rules& rules) {
    return LABELS == CLASSES || MULTI_OUTPUT ? rules.channels : 1;
}

DEVICE int mark_plane(const Rules& rules, int channel) {
    return FIRST_CHANNEL + channels_of(rules) + channel - 1;
}

// As many tried columns, from `first` on, as have room in the scratch, and the shape of their
// histogram: [bucket, plane, slot]. Columns of few bins need few buckets.
struct Chunk {
    int first, columns, planes, buckets;

    DEVICE Chunk(const Growth& growth, const NodeStats& stats, const Node& node,
                 const Workspace& work, int from)
        : first(from), planes(mark_plane(growth.rules, BALANCED ? channels_of(growth.rules) : 1)) {
        bool tried = first + lane() < stats.info->tried;
        int most =
            tried ? 1 + Buckets::count(stats.bin_ranges[stats.bin_ranges[first + lane()].tried],
                                       node.rows)
                  : 0;
#pragma unroll
        for (int step = 1; step < WARP; step *= 2)
            most = max(most, __shfl_up_sync(ALL_LANES, most, step));
        columns = __popc(__ballot_sync(
            ALL_LANES, tried && (lane() + 1) * planes * most * 4 <= work.scratch_bytes));
        buckets = __shfl_sync(ALL_LANES, most, columns - 1);
    }

    DEVICE int cells() const { return buckets * planes * columns; }
    DEVICE int cell(int bucket, int plane, int slot) const {
        return (bucket * planes + plane) * columns + slot;
    }
};

// The histogram of the staged rows, for all threads of the block to read.
DEVICE void count_rows(const Growth& growth, const NodeStats& stats, const Node& node,
                       const Staged& staged, int rows, const Chunk& chunk, u32* cells) {
    clear(reinterpret_cast<u8*>(cells), ceil_div(chunk.cells(), 4) * 16);
    __syncthreads();
    TableThread thread(chunk.columns);
    int index = stats.bin_ranges[chunk.first + thread.slot].tried;
    Column column(growth, node.tree, index);
    Buckets buckets(stats.bin_ranges[index], node.rows);
    for (int quad = thread.first; quad < ceil_div(rows, 4); quad += thread.step) {
        Quad entries = staged.entries[quad], labels = staged.labels[quad],
             weights = staged.weights_at(quad), bins;
#pragma unroll
        for (int k = 0; k < 4; ++k) bins.of[k] = column.bin(entries.of[k]);
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            u32 entry = entries.of[k], weight = Staged::weight(entry, weights.of[k]);
            // Padding adds nothing, to a bucket that exists.
            u32* cell = cells + chunk.cell(entry ? buckets.of(bins.of[k]) : 0, 0, thread.slot);
            auto add = [&](int plane, u32 value) {
                atomicAdd(cell + plane * chunk.columns, value);
            };
            add(TALLY_PLANE, Staged::upper(entry, weights.of[k]) << 16 | (entry != 0));
            if (WEIGHTS_APART) add(WEIGHT_PLANE, weight);
            if (LABELS == CLASSES) add(FIRST_CHANNEL + labels.of[k], weight);
            else add(FIRST_CHANNEL, labels.of[k]);
#pragma unroll 1
            for (int channel = 1; MULTI_OUTPUT && entry && channel < growth.rules.channels;
                 ++channel) {
                double y = further_y(growth, node.tree, entry, channel);
                add(FIRST_CHANNEL + channel, label_of(stats, y, weight, channel));
                if (BALANCED) add(mark_plane(growth.rules, channel), mark_of(y));
            }
        }
    }
    __syncthreads();
}

// Adds a tile's histogram to its node's.
DEVICE void flush(const Chunk& chunk, const u32* cells, u64* totals) {
    TableThread thread(chunk.columns);
    for (int bucket = thread.first; bucket < chunk.buckets; bucket += thread.step) {
        for (int plane = 0; plane < chunk.planes; ++plane) {
            int cell = chunk.cell(bucket, plane, thread.slot);
            u32 sum = cells[cell];
            if (sum)
                atomicAdd(totals + cell, plane == TALLY_PLANE ? u64(sum >> 16) << 32 | u16(sum)
                                                              : u64(i64(int(sum))));
        }
    }
}

// Makes each bucket the sum of itself and those before it. A thread owns one plane of one column.
template <class Sum>
DEVICE void accumulate(const Chunk& chunk, Sum* cells) {
    constexpr int UNROLL = 8;
    int width = chunk.planes * chunk.columns;
    for (int line = threadIdx.x; line < width; line += blockDim.x) {
        Sum sum = 0;
        Sum* next = cells + line;
        int left = chunk.buckets;
        for (; left >= UNROLL; left -= UNROLL, next += UNROLL * width) {
            Sum loaded[UNROLL];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) loaded[k] = next[k * width];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) next[k * width] = sum += loaded[k];
        }
#pragma unroll 1
        for (; left; --left, next += width) *next = sum += *next;
    }
}

// Offers every cut of a node's histogram, which it overwrites.
template <class Sum>
DEVICE void search_histogram(const Growth& growth, const NodeStats& stats, const Node& node,
                             const Chunk& chunk, Sum* cells, Best& best) {
    accumulate(chunk, cells);
    __syncthreads();
    TableThread thread(chunk.columns);
    auto sum = [&](int bucket, int plane) { return cells[chunk.cell(bucket, plane, thread.slot)]; };
    auto side = [&](int bucket) {
        constexpr int HALF = 4 * sizeof(Sum);
        Sum tally = sum(bucket, TALLY_PLANE);
        return Side<Sum>::of(tally & ((Sum(1) << HALF) - 1), tally >> HALF,
                             WEIGHTS_APART ? sum(bucket, WEIGHT_PLANE) : 0);
    };
    int column = stats.bin_ranges[chunk.first + thread.slot].tried, last = chunk.buckets - 1;
    Side<Sum> whole = side(last), missing = side(0);
    if (threadIdx.x == 0) stats.info->weight = whole.weight;

    auto try_cuts = [&](bool missing_right) {
        for (int limit = thread.first; limit < last; limit += thread.step) {
            Side<Sum> left = missing_right ? side(limit) - missing : side(limit);
            auto on_left = [&](int plane) {
                return sum(limit, plane) - (missing_right ? sum(0, plane) : 0);
            };
            best.offer(growth.rules, stats, node, {column, limit, missing_right}, left, whole,
                       [&](Score& score) {
                           for (int channel = 0; channel < channels_of(growth.rules); ++channel) {
                               int labels = FIRST_CHANNEL + channel,
                                   marks = mark_plane(growth.rules, channel);
                               score.add_channel(stats, channel, on_left(labels),
                                                 sum(last, labels));
                               if (BALANCED && channel &&
                                   !allowed(growth.rules, left.with_marks(on_left(marks)),
                                            whole.with_marks(sum(last, marks))))
                                   return false;
                           }
                           return true;
                       });
        }
    };
    try_cuts(false);
    if (missing.rows) try_cuts(true);
}
