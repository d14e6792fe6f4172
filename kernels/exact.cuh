// The search in a node of at most 32 rows, by one warp. A lane owns one (column, row) pair at a
// time: the cut just above that row's bin. It sums the left side by comparing with every row.
#include "cuts.cuh"

static_assert(EXACT_ROWS <= WARP && EXACT_ROWS * MAX_DRAWS < 1024, "a tally must fit in 16 bits");

// A column is staged as words of | bin: 16 | 1 row: 6 | upper half of the tally: 10 |, so that
// one comparison and one addition serve for a row. The ninth quad spreads columns over the banks.
constexpr int COLUMN_QUADS = 9;

struct ClassShare {
    u32 rows, weight;  // the rows as a mask
};

DEVICE Side<u32> exact_side(u32 words, u32 weight) {
    return Side<u32>::of(words >> 10 & 63, words & 1023, weight);
}
DEVICE u32 exact_tally(u32 entry, u32 staged_weight) {
    return entry ? 1 << 10 | Staged::upper(entry, staged_weight) : 0;
}

// The classes in the node, in ascending order. The others add exactly 0 to a score.
DEVICE int list_classes(u32 label, u32 weight, int rows, ClassShare* shares) {
    int count = 0;
    for (u32 left = ALL_LANES >> (WARP - rows); left; ++count) {
        bool waiting = left >> lane() & 1;
        u32 lowest = ~warp_max(waiting ? ~label : 0u);
        bool member = waiting && label == lowest;
        ClassShare share = {__ballot_sync(ALL_LANES, member), warp_sum(member ? weight : 0u)};
        if (lane() == 0) shares[count] = share;
        left &= ~share.rows;
    }
    return count;
}

DEVICE void stage_columns(const Growth& growth, const NodeStats& stats, const Node& node,
                          const Staged& staged, int first, int columns, Quad* table) {
    TableThread thread(columns);
    Column column(growth, node.tree, stats.bin_ranges[first + thread.slot].tried);
#pragma unroll 2
    for (int quad = thread.first; quad < ceil_div(node.rows, 4); quad += thread.step) {
        Quad entries = staged.entries[quad], weights = staged.weights_at(quad), words;
#pragma unroll
        for (int k = 0; k < 4; ++k)
            words.of[k] =
                column.bin(entries.of[k]) << 16 | exact_tally(entries.of[k], weights.of[k]);
        table[thread.slot * COLUMN_QUADS + quad] = words;
    }
}

DEVICE Best search_exactly(const Growth& growth, const NodeStats& stats, const Node& node,
                           const Staged& staged, u8* scratch) {
    __shared__ ClassShare shares[WARP];
    Quad* table = reinterpret_cast<Quad*>(scratch);
    Rows rows = rows_of(growth, node);
    bool inside = lane() < node.rows;
    u32 entry = inside ? Staged::word(staged.entries, lane()) : 0;
    u32 label = inside ? Staged::word(staged.labels, lane()) : 0;
    u32 staged_weight = inside && WEIGHTS_APART ? Staged::word(staged.weights, lane()) : 0;
    u32 weight = Staged::weight(entry, staged_weight);
    Side<u32> whole = exact_side(warp_sum(exact_tally(entry, staged_weight)),
                                 WEIGHTS_APART ? warp_sum(weight) : 0);
    if (lane() == 0) stats.info->weight = whole.weight;

    // With several channels each row is labelled with a bit of its own, so sums are masks of rows.
    bool masks = LABELS == CLASSES || MULTI_OUTPUT;
    int classes = LABELS == CLASSES ? list_classes(label, weight, node.rows, shares) : 0;
    u32 all_labels = masks ? 0 : warp_sum(label);
    if (masks && inside) Staged::word(staged.labels, lane()) = 1u << lane();

    auto add_channels = [&](Score& score, Side<u32> side, u32 labels) {
        if (!masks) score.add_channel(stats, 0, labels, all_labels);
        for (int i = 0; i < classes; ++i) {
            u32 left = 0;
            for (u32 rest = labels & shares[i].rows; rest; rest &= rest - 1)
                left += staged.weight(__ffs(rest) - 1);
            score.add_channel(stats, i, left, shares[i].weight);
        }
        for (int channel = 0; MULTI_OUTPUT && channel < growth.rules.channels; ++channel) {
            u32 left = 0, both = 0, marks = 0;
#pragma unroll 1
            for (int i = 0; i < node.rows; ++i) {
                double y =
                    channel ? further_y(growth, node.tree, Staged::word(staged.entries, i), channel)
                            : first_y(growth.training, rows, i);
                u32 one = label_of(stats, y, staged.weight(i), channel);
                both += one, left += labels >> i & 1 ? one : 0, marks |= mark_of(y) << i;
            }
            score.add_channel(stats, channel, left, both);
            if (BALANCED && !allowed(growth.rules, side.with_marks(__popc(marks & labels)),
                                     whole.with_marks(__popc(marks))))
                return false;
        }
        return true;
    };

    Best best;
    u32 reciprocal = small_quotient(65536, node.rows) + 1;  // divides any number of pairs exactly
    for (int first = 0; first < stats.info->tried; first += WARP) {
        int columns = min(WARP, stats.info->tried - first);
        bool missing = __any_sync(
            ALL_LANES,
            lane() < columns && stats.bin_ranges[stats.bin_ranges[first + lane()].tried].missing);
        stage_columns(growth, stats, node, staged, first, columns, table);
        __syncwarp();
        auto try_cuts = [&](bool missing_right) {
            u32 wrap = missing_right << 16;  // takes MISSING to the top
#pragma unroll 1
            for (int pair = lane(); pair < columns * node.rows; pair += WARP) {
                int slot = pair * reciprocal >> 16;
                Quad* words = table + slot * COLUMN_QUADS;
                u32 own = Staged::word(words, pair - slot * node.rows),
                    bound = (own | 0xffff) - wrap;
                u32 tally = 0, labels = 0, weights = 0;
#pragma unroll 1
                for (int quad = 0; quad < ceil_div(node.rows, 4); ++quad) {
                    Quad word = words[quad], labelled = staged.labels[quad],
                         weighted = staged.weights_at(quad);
#pragma unroll
                    for (int k = 0; k < 4; ++k)
                        if (word.of[k] - wrap <= bound)
                            tally += word.of[k], labels += labelled.of[k],
                                weights += weighted.of[k] / 2;
                }
                Cut cut = {stats.bin_ranges[first + slot].tried, int(own >> 16), missing_right};
                Side<u32> left = exact_side(tally, weights);
                best.offer(growth.rules, stats, node, cut, left, whole,
                           [&](Score& score) { return add_channels(score, left, labels); });
            }
        };
        try_cuts(false);
        if (missing) try_cuts(true);
        __syncwarp();
    }
    return best;
}
