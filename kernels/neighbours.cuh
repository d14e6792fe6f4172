// A query's neighbours: the members of its leaves.
#include "layout.cuh"

// The query's leaf in one tree.
struct Leaf {
    i64 begin = 0,
        size = 0;  // the members to read: none if the tree does not count, or has a summary
    int summary = -1;

    DEVICE Leaf(const Neighbourhoods& neighbourhoods, const int* summary_index, i64 query,
                int tree) {
        if (tree >= neighbourhoods.found_width) return;
        i64 leaf = __ldg(neighbourhoods.found + query * neighbourhoods.found_width + tree);
        if (leaf < 0) return;
        if (summary_index) summary = __ldg(summary_index + leaf);
        begin = __ldg(neighbourhoods.leaves.begins + leaf);
        i64 end = __ldg(neighbourhoods.leaves.ends + leaf);
        size = summary < 0 ? end - begin : 0;
    }

    DEVICE double share() const { return size ? 1.0 / size : 0.0; }
};

// Lays the members of a warp's 32 leaves end to end, and calls visit(row, its share of its leaf,
// lanes in use) for 32 of them at a time. Spare lanes have row 0 and a share of 0.
template <class Visit>
DEVICE void for_members(const Neighbourhoods& neighbourhoods, const Leaf& leaf, Visit visit) {
    i64 through = warp_scan(leaf.size), total = __shfl_sync(ALL_LANES, through, WARP - 1);
    i64 shift = leaf.begin - (through - leaf.size);
    double share = leaf.share();
    for (i64 first = 0; first < total; first += WARP) {
        int reach = min(max(through - first, 0ll), i64(WARP)), owner = 0;
#pragma unroll
        for (int step = WARP / 2; step; step /= 2)
            if (__shfl_sync(ALL_LANES, reach, owner + step - 1) <= lane()) owner += step;
        i64 member = first + lane() + __shfl_sync(ALL_LANES, shift, owner);
        double owners_share = __shfl_sync(ALL_LANES, share, owner);
        int used = min(total - first, i64(WARP));
        visit(lane() < used ? __ldg(neighbourhoods.leaves.members + member) : 0,
              lane() < used ? owners_share : 0.0, used);
    }
}
