// What is learnt about a node before its cuts are scored: the ranges of its labels and columns,
// the scales that make its labels integers, and the columns to try.
//
// Every range is kept as two maxima of unsigned numbers: the low end is stored inverted. So the
// statistics start as 0, and any number of blocks can add to them with atomicMax.
#include "nodes.cuh"

struct SplitInfo {
    u64 heaviest;             // the bits of the largest weight × draws
    u64 best_rank, best_cut;  // the best cut so far, packed as in `Best`
    double label_scale, weight_scale;
    double gain_unit;  // the impurity that one unit of the integer sums stands for
    float weight;      // the sum of the integer weights
    float min_weight;  // of a child, in the units of `real`
    int tried;         // how many columns; 0 if the node is a leaf
    u32 left_rows, left_high, right_low_inverted;
};

struct LabelRange {
    u64 high, low_inverted;  // see `ordered`
};

struct BinRange {
    u32 high, low_negated, missing;  // `low_negated` is 65536 - low, and 0 if all are missing
    // Not about this column: entry j of the list of columns that are tried.
    u16 tried;

    DEVICE int low() const { return MAX_BIN + 1 - low_negated; }
    DEVICE bool varies() const { return high && (missing || low() < high); }
};

struct NodeStats {
    SplitInfo* info;
    LabelRange* label_ranges;  // by channel
    double* forms;             // of the solved equation, in the three parts below
    BinRange* bin_ranges;      // by column

    DEVICE NodeStats(const Growth& growth, u8* memory)
        : info(reinterpret_cast<SplitInfo*>(memory)),
          label_ranges(reinterpret_cast<LabelRange*>(info + 1)),
          forms(
              reinterpret_cast<double*>(label_ranges + (MULTI_OUTPUT ? growth.rules.channels : 1))),
          bin_ranges(reinterpret_cast<BinRange*>(
              LABELS == INFLUENCES ? end_of_forms(growth.training.equation) : forms)) {}

    // By column, and then the target's.
    DEVICE double* means(const NodeEquation&) const { return forms; }
    // By regressor.
    DEVICE double* coefficients(const NodeEquation& equation) const {
        return forms + equation.columns_width + 1;
    }
    // By reported coefficient and regressor.
    DEVICE double* directions(const NodeEquation& equation) const {
        return coefficients(equation) + equation.instruments_width;
    }
    DEVICE double* end_of_forms(const NodeEquation& equation) const {
        return directions(equation) + equation.reported * equation.instruments_width;
    }
};

DEVICE void clear(u8* memory, int bytes) {
#pragma unroll 1
    for (int i = threadIdx.x; i < bytes / 16; i += blockDim.x)
        reinterpret_cast<Quad*>(memory)[i] = {};
}

// Unsigned integers in the order of the doubles that they stand for.
DEVICE u64 ordered(double value) {
    i64 bits = __double_as_longlong(value);
    return bits < 0 ? ~u64(bits) : u64(bits) | 1ull << 63;
}
DEVICE double unordered(u64 key) {
    return __longlong_as_double(key >> 63 ? key ^ 1ull << 63 : ~key);
}
DEVICE double low_of(const LabelRange& range) { return unordered(~range.low_inverted); }
DEVICE double centre_of(const LabelRange& range) {
    return CRITERION == SQUARES ? low_of(range) / 2 + unordered(range.high) / 2 : low_of(range);
}
DEVICE double reach_of(const LabelRange& range) {
    return max(unordered(range.high) - centre_of(range), centre_of(range) - low_of(range));
}

DEVICE double mass_of(const Training& training, u32 entry) {
    return WEIGHTED ? case_weight(training, entry) * draws_of(entry) : draws_of(entry);
}

// A row's label in a channel after the first, before scaling.
DEVICE double further_y(const Growth& growth, int tree, u32 entry, int channel) {
    return LABELS == INFLUENCES ? labels_of_row(growth, tree, entry)[channel]
                                : target_of(growth.training, entry, channel);
}

// The i-th row's label in the first channel. For CLASSES it is the class.
DEVICE double first_y(const Training& training, const Rows& rows, int i) {
    return LABELS == INFLUENCES ? rows.labels[i] : target_of(training, rows.entries[i]);
}

// Each warp calls this once. In shared memory a 64-bit atomic is a loop, which a lone warp can
// skip.
DEVICE void raise_to_warp_max(u64* maximum, u64 value) {
    value = warp_max(value);
    if (lane() != 0) return;
    if (blockDim.x == WARP) *maximum = value;
    else if (value) atomicMax(maximum, value);
}

DEVICE void measure_labels(const Growth& growth, const NodeStats& stats, int tree,
                           const Rows& rows) {
    if (threadIdx.x - lane() >= rows.count) return;
    for (int channel = 0; channel < (MULTI_OUTPUT ? growth.rules.channels : 1); ++channel) {
        u64 high = 0, low_inverted = 0, heaviest = 0;
#pragma unroll 1
        for (int i = threadIdx.x; i < rows.count; i += blockDim.x) {
            u64 y = ordered(channel ? further_y(growth, tree, rows.entries[i], channel)
                                    : first_y(growth.training, rows, i));
            high = max(high, y), low_inverted = max(low_inverted, ~y);
            heaviest =
                max(heaviest, u64(__double_as_longlong(mass_of(growth.training, rows.entries[i]))));
        }
        raise_to_warp_max(&stats.label_ranges[channel].high, high);
        raise_to_warp_max(&stats.label_ranges[channel].low_inverted, low_inverted);
        if (channel == 0) raise_to_warp_max(&stats.info->heaviest, heaviest);
    }
}

template <int UNROLL>
DEVICE void measure_columns(const Growth& growth, const NodeStats& stats, int tree,
                            const Rows& rows) {
    for (int first = 0; first < growth.training.X_binned_width; first += WARP) {
        TableThread thread(min(WARP, growth.training.X_binned_width - first));
        if (thread.first >= rows.count) continue;
        Column column(growth, tree, first + thread.slot);
        u32 high = 0, low_less_one = ~0u, lowest = ~0u;  // MISSING less one wraps to the top
#pragma unroll 1
        for (int i = thread.first; i < rows.count; i += UNROLL * thread.step) {
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) {
                // Reading the last row again changes no range, and keeps the loads free of
                // branches.
                u32 bin = column.bin(
                    *table_row(rows.entries, min(i + k * thread.step, rows.count - 1), 1));
                high = max(high, bin), low_less_one = min(low_less_one, bin - 1),
                lowest = min(lowest, bin);
            }
        }
        BinRange& span = stats.bin_ranges[first + thread.slot];
        if (high) atomicMax(&span.high, high), atomicMax(&span.low_negated, MAX_BIN - low_less_one);
        if (lowest == MISSING) atomicMax(&span.missing, 1u);
    }
}

// One warp turns a node's ranges into its scales and its list of columns.
DEVICE void choose_columns(const Growth& growth, const NodeStats& stats, const Node& node) {
    double reach = reach_of(stats.label_ranges[0]);
    if (MULTI_OUTPUT) {
        for (int channel = lane(); channel < growth.rules.channels; channel += WARP)
            reach = max(reach, reach_of(stats.label_ranges[channel]));
        reach = unordered(warp_max(ordered(reach)));
    }
    if (!(reach > LEAST_REACH)) return;

    int width = growth.training.X_binned_width, most = growth.rules.max_features, tried = 0;
#pragma unroll 1
    for (int first = 0; first < width && (first < most || !tried); first += WARP) {
        int j = first + lane();
        int column = j < width && most < width ? shuffle(mix(node.key, 3), j, width) : j;
        u32 varying = __ballot_sync(ALL_LANES, j < width && stats.bin_ranges[column].varies());
        int place = tried + __popc(varying & lanes_below());
        bool wanted = (varying >> lane() & 1) && (j < most || place == 0);
        if (wanted) stats.bin_ranges[place].tried = column;
        tried += __popc(__ballot_sync(ALL_LANES, wanted));
    }

    if (lane() != 0) return;
    SplitInfo& info = *stats.info;
    double heaviest = __longlong_as_double(info.heaviest);
    double widest = reach * (WEIGHTED ? WEIGHT_SCALE : heaviest);
    double label_unit = LABELS == CLASSES ? 1.0 : widest * (1.0 / LABEL_SCALE);
    if (LABELS != CLASSES) info.label_scale = LABEL_SCALE / widest;
    if (WEIGHTED) info.weight_scale = WEIGHT_SCALE / heaviest;
    info.gain_unit = label_unit * (CRITERION == SQUARES ? label_unit : 1.0) *
                     (WEIGHTED ? heaviest / WEIGHT_SCALE : 1.0);
    if (MIN_WEIGHT)
        info.min_weight =
            growth.rules.min_leaf_weight * (WEIGHTED ? info.weight_scale : 1.0) * 0x1p-20;
    info.tried = tried;
}
