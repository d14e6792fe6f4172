// One row's way down one tree.
#include "layout.cuh"

struct Descent {
    const u64* node;
    int leaf, count;  // the run of the tree's leaves that lies below `node`

    DEVICE Descent() {}
    DEVICE Descent(const Trees& trees, int tree)
        : node(trees.splits + trees.offsets[tree]),
          leaf(0),
          count(trees.offsets[tree + 1] - trees.offsets[tree]) {}

    DEVICE bool arrived() const { return count <= 1; }

    DEVICE void turn(u64 split, bool right) {
        int left = split >> LEFT_LEAVES_SHIFT;
        node += right ? left : 1;
        leaf += right ? left : 0;
        count = right ? count - left : left;
    }
};

DEVICE int column_of(u64 split) { return u16(split >> COLUMN_SHIFT); }

DEVICE u32 ranked(const Seeds& seeds, int tree, int column, u32 bin) {
    const u16* ranks = level_ranks(seeds, tree, column);
    return ranks ? __ldg(ranks + bin) : bin;
}

DEVICE bool goes_right(u64 split, u32 bin) {
    return u16(bin - (split >> MISSING_RIGHT_SHIFT & 1)) > u16(split);
}
