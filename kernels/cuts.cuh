// Integer labels, the score of a cut and the choice among cuts, whichever search finds them.
#include "stats.cuh"

// A tally counts rows in its lower half. Its upper half sums draws, or, when weights are summed on
// their own, counts the rows that are marked in the first channel.
#define WEIGHTS_APART (WEIGHTED || BALANCED)

// Up to TILE_ROWS rows in shared memory, padded to whole quads with rows of no draws.
struct Staged {
    // For CLASSES a label is the class. `weights` holds weight × 2 + mark.
    Quad *entries, *labels, *weights;

    DEVICE Staged(const Workspace& work)
        : entries(reinterpret_cast<Quad*>(shared_memory())),
          labels(entries + work.staged_rows / 4),
          weights(labels + work.staged_rows / 4) {}

    DEVICE Quad weights_at(int quad) const { return WEIGHTS_APART ? weights[quad] : Quad{}; }
    DEVICE static u32& word(Quad* quads, int i) { return reinterpret_cast<u32*>(quads)[i]; }
    DEVICE static u32 weight(u32 entry, u32 staged) {
        return WEIGHTS_APART ? staged / 2 : draws_of(entry);
    }
    DEVICE static u32 upper(u32 entry, u32 staged) {
        return WEIGHTS_APART ? staged % 2 : draws_of(entry);
    }
    DEVICE u32 weight(int i) const {
        return weight(word(entries, i), WEIGHTS_APART ? word(weights, i) : 0);
    }
};

DEVICE u32 label_of(const NodeStats& stats, double y, u32 weight, int channel) {
    double centre = centre_of(stats.label_ranges[channel]);
    return __double2int_rn(weight * ((y - centre) * stats.info->label_scale));
}

DEVICE void stage(const Growth& growth, const NodeStats& stats, const Rows& rows,
                  const Staged& staged) {
    const SplitInfo& info = *stats.info;
#pragma unroll 1
    for (int i = threadIdx.x; i < ceil_div(rows.count, 4) * 4; i += blockDim.x) {
        u32 entry = 0, weight = 0, label = 0, marked = 0;
        if (i < rows.count) {
            entry = rows.entries[i], weight = draws_of(entry);
            if (WEIGHTED)
                weight =
                    max(1, __double2int_rn(mass_of(growth.training, entry) * info.weight_scale));
            double y = first_y(growth.training, rows, i);
            if (BALANCED) marked = mark_of(y);
            label = LABELS == CLASSES ? u32(y) : label_of(stats, y, weight, 0);
        }
        Staged::word(staged.entries, i) = entry;
        Staged::word(staged.labels, i) = label;
        if (WEIGHTS_APART) Staged::word(staged.weights, i) = weight * 2 + marked;
    }
}

// Sums are unsigned and wrap: 32 bits within a tile, 64 beyond.
DEVICE float real(u32 sum) { return float(int(sum)) * 0x1p-20f; }
DEVICE float real(u64 sum) { return float(i64(sum)) * 0x1p-20f; }

template <class Sum>
struct Side {
    int rows, marked;
    Sum weight;

    DEVICE static Side of(int rows, Sum upper, Sum weight) {
        return {rows, WEIGHTS_APART ? int(upper) : 0, WEIGHTS_APART ? weight : upper};
    }
    DEVICE Side operator-(const Side& part) const {
        return {rows - part.rows, marked - part.marked, weight - part.weight};
    }
    DEVICE bool large_enough(const Rules& rules) const {
        return (BALANCED ? min(marked, rows - marked) : rows) >= rules.min_samples_leaf;
    }
    // The same rows, with the marks of another channel.
    DEVICE Side with_marks(int count) const { return {rows, count, weight}; }
};

template <class Sum>
DEVICE bool allowed(const Rules& rules, Side<Sum> left, Side<Sum> whole) {
    return left.large_enough(rules) && (whole - left).large_enough(rules);
}

// Of a positive float, in steps that every device rounds alike.
DEVICE float portable_log(float x) {
    int word = __float_as_uint(x), exponent = (word - 0x3F3504F3) >> 23;  // from the root of a half
    float mantissa = __uint_as_float(word - exponent * OCTAVE);
    float s = (mantissa - 1) / (mantissa + 1), square = s * s;
    float series = s * (2 + square * (2.0f / 3 + square * (2.0f / 5 + square * (2.0f / 7))));
    return float(exponent) * float(0.6931471805599453) + series;
}

// ((1 + u) log(1 + u) - u) / u², by its series where that would cancel.
DEVICE float bend(float u) {
    float ratio = fmaxf(1 + u, float(LEAST_TOTAL)), square = u * u;
    if (!(square < 1.0f / 16)) return (ratio * portable_log(ratio) - u) / square;
    return 1.0f / 2 -
           u * (1.0f / 6 - u * (1.0f / 12 - u * (1.0f / 20 - u * (1.0f / 30 - u * (1.0f / 42)))));
}

// The label of a row of unit weight, had its channel not been centred.
DEVICE float origin_of(const NodeStats& stats, int channel) {
    double centre = LABELS == CLASSES ? 0.0 : centre_of(stats.label_ranges[channel]);
    return centre > 0 ? min(max(centre * stats.info->label_scale, LEAST_ORIGIN), MOST_ORIGIN) : 0.0;
}

struct Score {
    float left_weight, right_weight, squares;

    template <class Sum>
    DEVICE void add_channel(const NodeStats& stats, int channel, Sum left, Sum whole) {
        float imbalance = real(left) * right_weight - real(whole - left) * left_weight;
        float term = imbalance * imbalance;
        if (CRITERION != SQUARES) {
            float origin = origin_of(stats, channel);
            float total =
                fmaxf(real(whole) + origin * (left_weight + right_weight), float(LEAST_TOTAL));
            float bends = bend(imbalance / (left_weight * total)) * right_weight +
                          bend(-imbalance / (right_weight * total)) * left_weight;
            term *= bends / total;
            if (CRITERION == POISSON && origin == 0 && (left == 0 || left == whole))
                term = __uint_as_float(0xFF800000);  // minus infinity
        }
        squares += term;
    }
};

// A cut sends left the buckets from 1 to `limit`, and bucket 0 of the missing rows unless told.
struct Cut {
    int column, limit;
    bool missing_right;
};

// The best cut so far, as two numbers to maximise in turn: (score, the column's random tie-break),
// and then (how early the cut comes in its column, the column). No cut at all is 0.
struct Best {
    u64 rank = 0, cut = 0;

    // Scores a cut, with `add_channels(score)` to bring the labels. That returns whether the
    // marks of the channels after the first allow the cut.
    template <class Sum, class AddChannels>
    DEVICE void offer(const Rules& rules, const NodeStats& stats, const Node& node, Cut offered,
                      Side<Sum> left, Side<Sum> whole, AddChannels add_channels) {
        if (!allowed(rules, left, whole)) return;
        Score score = {real(left.weight), real(whole.weight - left.weight), 0.0f};
        if (MIN_WEIGHT && min(score.left_weight, score.right_weight) < stats.info->min_weight)
            return;
        if (!add_channels(score)) return;
        float value = score.squares / (score.left_weight * score.right_weight);
        if (!(value > 0) || __float_as_uint(value) < u32(rank >> 32)) return;
        u64 new_rank = u64(__float_as_uint(value)) << 32 | mix(mix(node.key, 4), offered.column);
        u64 new_cut = u64(~u32(offered.missing_right << 16 | offered.limit)) << 32 | offered.column;
        if (new_rank > rank || (new_rank == rank && new_cut > cut)) rank = new_rank, cut = new_cut;
    }

    // Leaves the best of all threads in the split's info.
    DEVICE void elect(SplitInfo& info) const {
        raise_to_warp_max(&info.best_rank, rank);
        __syncthreads();
        raise_to_warp_max(&info.best_cut, rank == info.best_rank ? cut : 0);
        __syncthreads();
    }
};

DEVICE Cut best_cut(const SplitInfo& info) {
    u32 order = ~u32(info.best_cut >> 32);
    return {int(u32(info.best_cut)), u16(order), bool(order >> 16)};
}

// How a node of more than EXACT_ROWS rows buckets one column's bins. Bucket 0 holds the missing
// rows.
struct Buckets {
    int low, octaves = 0;
    float slope = OCTAVE, near = FAR_AWAY, far = FAR_AWAY;

    DEVICE static int count(const BinRange& span, int rows) {
        int bins = int(span.high) - span.low() + 1;
        if (bins <= min(rows, MAX_BUCKETS)) return bins;
        return min(FEWEST_BUCKETS + rows / BUCKET_ROWS, MAX_BUCKETS);
    }
    DEVICE Buckets(const BinRange& span, int rows) {
        low = span.low();
        int bins = int(span.high) - low + 1;
        if (bins == count(span, rows)) return;
        near = int(fmaxf(float(bins) / float(rows), 1.0f)), far = near + float(bins - 1);
        octaves = __float_as_uint(far) - __float_as_uint(near);
        slope = float(count(span, rows) * OCTAVE - 2 * octaves) / float(bins);
    }
    DEVICE int of(u32 bin) const {
        float above = int(bin) - low;
        u32 ends = __float_as_uint(near + above) - __float_as_uint(far - above);
        return bin == MISSING ? 0 : 1 + (u32(int(above * slope)) + octaves + ends) / OCTAVE;
    }
};
