// What is learnt about a node before its cuts are scored: the ranges of its labels and columns,
// the scales that make its labels integers, and the columns to try.
//
// Every range is kept as two maxima of unsigned numbers, so a survey starts as 0 and any number of
// blocks can add to it with atomicMax.
#include "nodes.cuh"

struct Findings {
    u64 heaviest;             // the bits of the largest weight × draws
    u64 best_rank, best_cut;  // see `Best`
    double label_scale, weight_scale;
    double gain_unit;  // the squared error that one unit of the integer sums stands for
    double mean_outcome, mean_treatment, effect;
    float weight;  // the sum of the integer weights
    int tried;     // how many columns; 0 if the node is a leaf
    u32 left_rows, left_high, right_low_inverted;
};

struct Extent {
    u64 high, low_inverted;  // see `ordered`
};

struct Span {
    u32 high, low_negated, missing;  // `low_negated` is 65536 - low, and 0 if all are missing
    u16 varying, tried;              // two lists of columns, which borrow this array's indices

    DEVICE int low() const { return MAX_CODE + 1 - low_negated; }
    DEVICE bool varies() const { return high && (missing || low() < high); }
};

struct Survey {
    Findings* findings;
    Extent* extents;  // by channel
    double* slopes;   // by linear feature
    Span* spans;      // by column

    DEVICE Survey(const Growth& growth, u8* memory)
        : findings(reinterpret_cast<Findings*>(memory)),
          extents(reinterpret_cast<Extent*>(findings + 1)),
          slopes(reinterpret_cast<double*>(extents + (MULTI_OUTPUT ? growth.rules.channels : 1))),
          spans(reinterpret_cast<Span*>(
              slopes + (LABELS == RESIDUALS ? growth.training.linear_width : 0))) {}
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
DEVICE double low_of(const Extent& extent) { return unordered(~extent.low_inverted); }
DEVICE double centre_of(const Extent& extent) {
    return low_of(extent) / 2 + unordered(extent.high) / 2;
}
DEVICE double reach_of(const Extent& extent) {
    return max(unordered(extent.high) - centre_of(extent), centre_of(extent) - low_of(extent));
}

DEVICE double target_of(const Training& training, u32 entry, int column) {
    return __ldg(table_row(training.targets + column, row_of(entry), training.targets_width));
}

DEVICE double mass_of(const Training& training, u32 entry) {
    return WEIGHTED ? __ldg(training.weights + row_of(entry)) * draws_of(entry) : draws_of(entry);
}

// What the i-th row is labelled with, before scaling. For CLASSES it is the class.
DEVICE double y_of(const Training& training, const Findings& findings, const Rows& rows, int i,
                   int channel) {
    if (LABELS == RESIDUALS) return rows.residuals[i];
    double y = target_of(training, rows.entries[i], channel);
    if (LABELS != EFFECTS) return y;
    double treatment = target_of(training, rows.entries[i], 1) - findings.mean_treatment;
    return treatment * (y - findings.mean_outcome - findings.effect * treatment);
}

// Each warp calls this once. In shared memory a 64-bit atomic is a loop, which a lone warp can
// skip.
DEVICE void raise_to_warp_max(u64* maximum, u64 value) {
    value = warp_max(value);
    if (lane() != 0) return;
    if (blockDim.x == WARP) *maximum = value;
    else if (value) atomicMax(maximum, value);
}

DEVICE void measure_labels(const Growth& growth, const Survey& survey, const Rows& rows) {
    if (threadIdx.x - lane() >= rows.count) return;
    for (int channel = 0; channel < (MULTI_OUTPUT ? growth.rules.channels : 1); ++channel) {
        u64 high = 0, low_inverted = 0, heaviest = 0;
#pragma unroll 1
        for (int i = threadIdx.x; i < rows.count; i += blockDim.x) {
            u64 y = ordered(y_of(growth.training, *survey.findings, rows, i, channel));
            high = max(high, y), low_inverted = max(low_inverted, ~y);
            heaviest =
                max(heaviest, u64(__double_as_longlong(mass_of(growth.training, rows.entries[i]))));
        }
        raise_to_warp_max(&survey.extents[channel].high, high);
        raise_to_warp_max(&survey.extents[channel].low_inverted, low_inverted);
        if (channel == 0) raise_to_warp_max(&survey.findings->heaviest, heaviest);
    }
}

template <int UNROLL>
DEVICE void measure_columns(const Growth& growth, const Survey& survey, int tree,
                            const Rows& rows) {
    for (int first = 0; first < growth.training.codes_width; first += WARP) {
        Seat seat(min(WARP, growth.training.codes_width - first));
        if (seat.first >= rows.count) continue;
        Column column(growth, tree, first + seat.slot);
        u32 high = 0, low_less_one = ~0u, lowest = ~0u;  // MISSING less one wraps to the top
#pragma unroll 1
        for (int i = seat.first; i < rows.count; i += UNROLL * seat.step) {
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) {
                // Reading the last row again changes no range, and keeps the loads free of
                // branches.
                u32 code = column.code(
                    *table_row(rows.entries, min(i + k * seat.step, rows.count - 1), 1));
                high = max(high, code), low_less_one = min(low_less_one, code - 1),
                lowest = min(lowest, code);
            }
        }
        Span& span = survey.spans[first + seat.slot];
        if (high)
            atomicMax(&span.high, high), atomicMax(&span.low_negated, MAX_CODE - low_less_one);
        if (lowest == MISSING) atomicMax(&span.missing, 1u);
    }
}

// One warp turns a node's ranges into its scales and its list of columns.
DEVICE void plan(const Growth& growth, const Survey& survey, const Node& node) {
    double reach = reach_of(survey.extents[0]);
    if (MULTI_OUTPUT) {
        for (int channel = lane(); channel < growth.rules.channels; channel += WARP)
            reach = max(reach, reach_of(survey.extents[channel]));
        reach = unordered(warp_max(ordered(reach)));
    }
    if (!(reach > 1e-290)) return;

    int count = 0;
#pragma unroll 1
    for (int column = lane(); column - lane() < growth.training.codes_width; column += WARP) {
        bool varies = column < growth.training.codes_width && survey.spans[column].varies();
        u32 varying = __ballot_sync(ALL_LANES, varies);
        if (varies) survey.spans[count + __popc(varying & lanes_below())].varying = column;
        count += __popc(varying);
    }
    __syncwarp();
    int tried = min(count, growth.rules.max_features);
#pragma unroll 1
    for (int j = lane(); j < tried; j += WARP)
        survey.spans[j].tried =
            survey.spans[tried < count ? shuffle(mix(node.key, 3), j, count) : j].varying;

    if (lane() != 0) return;
    Findings& findings = *survey.findings;
    double heaviest = __longlong_as_double(findings.heaviest);
    double widest = reach * (WEIGHTED ? WEIGHT_SCALE : heaviest);
    double label_unit = LABELS == CLASSES ? 1.0 : widest * (1.0 / LABEL_SCALE);
    if (LABELS != CLASSES) findings.label_scale = LABEL_SCALE / widest;
    if (WEIGHTED) findings.weight_scale = WEIGHT_SCALE / heaviest;
    findings.gain_unit = label_unit * label_unit * (WEIGHTED ? heaviest / WEIGHT_SCALE : 1.0);
    findings.tried = tried;
}
