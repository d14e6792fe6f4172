// Applying the best cut. Rows keep their order on each side, so that floating-point sums over a
// node have a fixed order.
#include "cuts.cuh"

static_assert(TILE_ROWS <= 2 * WARP * WARP, "a lane counts two words of a tile's sides");

// Sets a bit in `sides` for each row that goes left, and adds to the findings how many do and the
// gap between the sides. Returns, in lane 0, its warp's share of that count.
DEVICE u32 mark_sides(const Growth& growth, const Survey& survey, const Node& node,
                      const Rows& rows, u32* sides) {
    if (threadIdx.x - lane() >= rows.count) return 0;
    Findings& findings = *survey.findings;
    Cut cut = best_cut(findings);
    Column column(growth, node.tree, cut.column);
    Buckets buckets(survey.spans[cut.column], node.rows);
    u32 left_rows = 0, left_high = 0, right_low_inverted = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i - lane() < rows.count; i += blockDim.x) {
        bool left = false;
        if (i < rows.count) {
            u32 code = column.code(rows.entries[i]);
            left = code == MISSING ? !cut.missing_right : buckets.of(code) <= cut.limit;
            if (left) left_high = max(left_high, code);
            else if (code != MISSING) right_low_inverted = max(right_low_inverted, ~code);
        }
        u32 lefts = __ballot_sync(ALL_LANES, left);
        if (lane() == 0) sides[i / WARP] = lefts;
        left_rows += __popc(lefts);
    }
    left_high = warp_max(left_high), right_low_inverted = warp_max(right_low_inverted);
    if (lane() == 0) {
        atomicAdd(&findings.left_rows, left_rows);
        atomicMax(&findings.left_high, left_high);
        atomicMax(&findings.right_low_inverted, right_low_inverted);
    }
    return left_rows;
}

// Copies marked rows to the children. `before` rows of the node precede them, `lefts_before` on the
// left.
DEVICE void scatter(const Growth& growth, const Survey& survey, const Node& node, const Rows& rows,
                    const u32* sides, int before, int lefts_before) {
    Rows children = rows_at(growth, node.tree, node.depth + 1, node.begin, node.rows);
    int left_rows = survey.findings->left_rows;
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
        if (LABELS == RESIDUALS) children.residuals[place] = rows.residuals[i];
    }
}

// For one thread, once all of the node's rows are marked.
DEVICE void record_split(const Growth& growth, const Survey& survey, const Node& node) {
    const Findings& findings = *survey.findings;
    Cut cut = best_cut(findings);
    int left_rows = findings.left_rows;
    u32 threshold = findings.left_high == MISSING
                        ? MISSING
                        : (findings.left_high + ~findings.right_low_inverted) / 2;
    bool missing_right =
        survey.spans[cut.column].missing ? cut.missing_right : 2 * left_rows < node.rows;
    u64 split = u64(missing_right) << MISSING_RIGHT_SHIFT | u64(cut.column) << COLUMN_SHIFT |
                (threshold - missing_right);
    float gain = __fdividef(__uint_as_float(findings.best_rank >> 32), findings.weight);

    i64 slot = growth.slots.at(node.tree, node.begin + left_rows);
    growth.slots.records[slot] = {split, gain * 0x1p40 * findings.gain_unit, node.begin,
                                  node.begin + node.rows, node.left_turns};
    growth.slots.starts_leaf[slot] = 1;
}
