// Splits as they are found, in any order.
//
// A tree's splitting rows stand in one run, and each split cuts a part of it in two. No two cuts
// are closer than min_samples_leaf, so a cut's position less its `shift` low bits names a slot of
// its own. In slot order the cuts separate the leaves from left to right, however the tree was
// grown.
// For example, with leaves of at least 4 rows, cuts after rows 5, 9 and 17 take slots 1, 2 and 4.
#include "layout.cuh"

struct Record {
    u64 split;  // without its count of left leaves
    double gain;
    int begin, end;  // the node's rows
    int left_turns;  // on the way from the root
};

struct Slots {
    const i64* tree_starts;  // (trees + 1,): where each tree's rows start
    Record* records;
    u8* starts_leaf;  // 1 in each slot with a record, and in the first slot of each tree
    int shift;        // floor(log2(min_samples_leaf))

    DEVICE i64 first(int tree) const { return (tree_starts[tree] >> shift) + tree; }
    DEVICE i64 at(int tree, int position) const { return first(tree) + (position >> shift); }
};
