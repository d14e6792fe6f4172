// Applying the best cut. Rows keep their order on each side, so that floating-point sums over a
// node have a fixed order.
#include "cuts.cuh"

static_assert(TILE_ROWS <= 2 * WARP * WARP, "a lane counts two words of a tile's sides");

// Sets a bit in `sides` for each row that goes left, and adds to the split's info how many do and
// the gap between the sides. Returns, in lane 0, its warp's share of that count.
template <bool EXACT>
DEVICE u32 mark_sides(const Growth& growth, const NodeStats& stats, const Node& node,
                      const Rows& rows, u32* sides) {
    if (threadIdx.x - lane() >= rows.count) return 0;
    SplitInfo& info = *stats.info;
    Cut cut = best_cut(info);
    Column column(growth, node.tree, cut.column);
    Buckets buckets(stats.bin_ranges[cut.column], node.rows);
    u32 left_rows = 0, left_high = 0, right_low_inverted = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i - lane() < rows.count; i += blockDim.x) {
        bool left = false;
        if (i < rows.count) {
            u32 bin = column.bin(rows.entries[i]);
            int bucket = EXACT ? bin : buckets.of(bin);
            left = bin == MISSING ? !cut.missing_right : bucket <= cut.limit;
            if (left) left_high = max(left_high, bin);
            else if (bin != MISSING) right_low_inverted = max(right_low_inverted, ~bin);
        }
        u32 lefts = __ballot_sync(ALL_LANES, left);
        if (lane() == 0) sides[i / WARP] = lefts;
        left_rows += __popc(lefts);
    }
    left_high = warp_max(left_high), right_low_inverted = warp_max(right_low_inverted);
    if (lane() == 0) {
        atomicAdd(&info.left_rows, left_rows);
        atomicMax(&info.left_high, left_high);
        atomicMax(&info.right_low_inverted, right_low_inverted);
    }
    return left_rows;
}

// Copies marked rows to the children. `before` rows of the node precede them, `lefts_before` on the
// left.
DEVICE void scatter(const Growth& growth, const NodeStats& stats, const Node& node,
                    const Rows& rows, const u32* sides, int before, int lefts_before) {
    Rows children = rows_at(growth, node.tree, node.depth + 1, node.begin, node.rows);
    int left_rows = stats.info->left_rows;
#pragma unroll 1
    for (int i = threadIdx.x; i - lane() < rows.count; i += blockDim.x) {
        int word = i / WARP;
        u32 earlier = (lane() < word ? __popc(sides[lane()]) : 0) +
                      (lane() + WARP < word ? __popc(sides[lane() + WARP]) : 0);
        int lefts =
            lefts_before + (word ? warp_sum(earlier) : 0) + __popc(sides[word] & lanes_below());
        if (i >= rows.count) continue;
        int place = sides[word] >> lane() & 1 ? lefts : left_rows + before + i - lefts;
        children.entries[place] = rows.entries[i];
        if (LABELS == INFLUENCES && !BALANCED) children.labels[place] = rows.labels[i];
    }
}

// The last bin to go left, of those from `below` up to the one before `above`.
DEVICE u32 middle_bin(const Growth& growth, int tree, int column, u32 below, u32 above) {
    const Scale& scale = growth.training.scale;
    if (!scale.values || above - below == 1 || Column(growth, tree, column).ranks)
        return (below + above) / 2;
    i64 base = __ldg(scale.offsets + column) - 1;  // bins count from 1
    auto edge = [&](u32 bin) { return __ldg(scale.edges + (base + bin)); };
    auto value = [&](u32 bin) { return __ldg(scale.values + (base + column + bin)); };
    double middle = (value(below) + value(above)) / 2;
    u32 bin = below;  // becomes the last whose edge is below the middle, short of the gap's last
#pragma unroll 1
    for (u32 count = above - below - 1; count > 1; count -= count / 2)
        if (edge(bin + count / 2) < middle) bin += count / 2;
    return bin + (edge(bin + 1) - middle < middle - edge(bin));
}

// For one thread, once all of the node's rows are marked.
DEVICE void record_split(const Growth& growth, const NodeStats& stats, const Node& node) {
    const SplitInfo& info = *stats.info;
    Cut cut = best_cut(info);
    int left_rows = info.left_rows;
    u32 threshold =
        info.left_high == MISSING
            ? MISSING
            : middle_bin(growth, node.tree, cut.column, info.left_high, ~info.right_low_inverted);
    bool missing_right =
        stats.bin_ranges[cut.column].missing ? cut.missing_right : 2 * left_rows < node.rows;
    u64 split = u64(missing_right) << MISSING_RIGHT_SHIFT | u64(cut.column) << COLUMN_SHIFT |
                (threshold - missing_right);
    float gain = __fdividef(__uint_as_float(info.best_rank >> 32), info.weight);

    i64 slot = growth.slots.at(node.tree, node.begin + left_rows);
    growth.slots.records[slot] = {split, gain * 0x1p40 * info.gain_unit, node.begin,
                                  node.begin + node.rows, node.left_turns};
    growth.slots.starts_leaf[slot] = 1;
}
