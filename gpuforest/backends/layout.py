"""The arrays that pass between the shared code and a back end, and the constants that shape them.

Arrays are C-contiguous and live on the back end's device. An optional array is empty when it is
absent, so that compiled code sees one type. In shapes, n counts training rows, m queries, p columns
and q linear features.
"""

from enum import IntEnum
from typing import Any, NamedTuple

type Array = Any  # numpy.ndarray or cupy.ndarray

# A value's bin is its rank among its column's distinct values, from 1 to MAX_BIN.
MISSING = 0
MAX_BIN = 65_535

# A split is one uint64:  | leaves on the left: 31 | missing go right: 1 | column: 16 | cut: 16 |
# A row goes right if uint16(bin - missing_go_right) > cut: the subtraction wraps MISSING to the
# top. So `cut` is the largest bin that goes left, less `missing_go_right`.
COLUMN_SHIFT = 16
MISSING_RIGHT_SHIFT = 32
LEFT_LEAVES_SHIFT = 33

# While a tree grows, a row's number and how often it was drawn share one uint32.
ROW_BITS = 27
MAX_DRAWS = 31

# The split search (see `Backend.grow`). TILE_ROWS labels of LABEL_SCALE sum within an int32.
EXACT_ROWS = 32
FEWEST_BUCKETS, BUCKET_ROWS = 16, 4
MAX_BUCKETS = 255
TILE_ROWS = 2048
LABEL_SCALE = 1_000_000
WEIGHT_SCALE = 65_536
OCTAVE = 2**23  # what doubling a float32 adds to its bits
FAR_AWAY = 2.0**60  # a float32 that adding a bin to does not change

# A node's equation (see `Backend.grow`). More ridge would shrink the forest's slopes too, since
# trees group rows by what the fit leaves.
NODE_RIDGE = 0.003
SINGULAR = 1e-9  # a pivot below this share of its raw moments is rounding error
# A node is thinned only as far as leaves it this many rows, in all and for each column.
THINNED_ROWS = 256
THINNED_ROWS_PER_COLUMN = 12

# Below this, a range of labels is taken as 0. LABEL_SCALE over it is still finite.
LEAST_REACH = 1e-290

# A deviance (see `Backend.grow`). Within these bounds float32 neither overflows nor underflows.
LEAST_ORIGIN, MOST_ORIGIN = 1e-20, 1e12
LEAST_TOTAL = 1e-26

MAX_ROWS = 2**ROW_BITS
MAX_COLUMNS = 65_535
MAX_CHANNELS = 1024
MAX_LINEAR_FEATURES = 126


class Labels(IntEnum):
    """What a node's rows are labelled with, given `Training.targets`."""

    VALUES = 0  # targets (n, k): one channel for each column
    CLASSES = 1  # targets (n, 1), holding class numbers: one indicator channel for each class
    INFLUENCES = 2  # targets (n, 1): each row's influence on the solution of `Training.equation`


class Criterion(IntEnum):
    """The impurity that a split lowers. The deviances need labels that are not negative."""

    SQUARES = 0  # squared error, which for classes is Gini impurity
    ENTROPY = 1  # the deviance of classes, or of their indicators
    POISSON = 2  # the same deviance, but no child's labels may all be 0


class NodeEquation(NamedTuple):
    """The linear estimating equation ``Σ weight × z (target - intercept - x·θ) = 0`` of a node.

    For a causal forest x and z are the treatment, and its coefficient is reported. For residual
    splits they are the linear features, and the intercept is.
    """

    columns: Array  # (n, width) float32, finite: the regressors x, then any other instruments
    instruments: Array  # (regressors,) int32: z's column for each of x's, without repeats
    reported: int  # the first so many coefficients, or if 0 the intercept; the rest are penalised
    min_rows: int  # a smaller node keeps its parent's labels; 0 if coefficients are reported
    max_stride: int  # a large node may solve the equation on every so many rows

    @classmethod
    def none(cls, xp: Any) -> "NodeEquation":
        return cls(xp.empty((0, 0), "float32"), xp.empty(0, "int32"), 0, 0, 1)


class Scale(NamedTuple):
    """What the bins stand for, so that a threshold can fall in the middle of a gap in value.

    Bin b of column j ends at ``edges[offsets[j] + b - 1]`` and has ``values[offsets[j] + j + b -
    1]``, since a column has one more bin than edges.
    """

    values: Array  # float64; optional
    edges: Array  # float64
    offsets: Array  # (p + 1,) int64

    @classmethod
    def none(cls, xp: Any) -> "Scale":
        return cls(xp.empty(0), xp.empty(0), xp.empty(0, "int64"))


class RareCells(NamedTuple):
    """The cells that differ from their column's usual bin, in a table where few do.

    Column j's are at ``starts[j]:starts[j + 1]``, by ascending row.
    """

    usual: Array  # (p,) uint16
    starts: Array  # (p + 1,) int64; optional
    rows: Array  # uint32
    bins: Array  # uint16
    row_starts: Array  # (n + 1,) int64: the same cells by row, in `columns`
    columns: Array  # uint16

    @classmethod
    def none(cls, xp: Any) -> "RareCells":
        kinds = "uint16", "int64", "uint32", "uint16", "int64", "uint16"
        return cls._make(xp.empty(0, kind) for kind in kinds)


class Training(NamedTuple):
    """The rows that trees grow on."""

    X_binned: Array  # (n, p) uint16
    targets: Array  # (n, columns) float64
    weights: Array  # (n,) float64 in (0, 1], optional
    equation: NodeEquation  # `none` unless labels are INFLUENCES
    scale: Scale  # with `none`, thresholds fall in the middle by rank
    rare: RareCells

    @classmethod
    def plain(cls, xp: Any, X_binned: Array, targets: Array, weights: Array) -> "Training":
        return cls(
            X_binned, targets, weights, NodeEquation.none(xp), Scale.none(xp), RareCells.none(xp)
        )


class Rules(NamedTuple):
    """How trees grow. Sizes count distinct rows that choose the splits."""

    labels: int
    channels: int  # outputs, classes or reported coefficients; at least 1
    # Whether labels carry marks, of which each child needs enough of both kinds. Such a tree
    # draws no row twice.
    balanced: bool
    max_features: int
    max_depth: int
    min_samples_split: int
    min_samples_leaf: int
    criterion: int = int(Criterion.SQUARES)
    min_leaf_weight: float = 0.0  # a sum of weight × draws


class Sampling(NamedTuple):
    """Which rows each tree draws. Nothing is stored per row: any draw is recomputed from a key.

    Rows are drawn by cluster. A tree gives every cluster a place::

        place = cluster
        if bag_size:  place = shuffle(bag_key, place, n_clusters)   # drawn only if below bag_size
        place = shuffle(sample_key, place, bag_size or n_clusters)
        draws = count(place < limit for limit in limits)

    In an honest tree the drawn clusters with ``place < n_splitting`` choose the splits and the
    others fill the leaves. Otherwise every drawn cluster does both. With no draws it is out of bag.
    """

    # (n,) int32 below n_clusters, or -1 if never drawn; optional: each row is its own cluster
    clusters: Array
    n_clusters: int
    bag_size: int  # clusters in the half that a pair of trees shares; 0 without little bags
    limits: Array  # (at most MAX_DRAWS,) int32, descending; a single one without replacement
    n_splitting: int  # 0 unless honest
    # Bounds for any one tree, by which memory is set aside.
    max_rows: int  # distinct rows that split, or that fill
    max_members: int  # of all its leaves


# The columns of `Seeds.keys`.
BAG_KEY, SAMPLE_KEY, ROOT_KEY = 0, 1, 2


class Seeds(NamedTuple):
    """What sets each tree apart before it grows.

    Wherever a tree reads a categorical column, it reads
    ``level_ranks[tree, level_offsets[column] + bin]`` in place of the bin.
    """

    keys: Array  # (trees, 3) uint32
    level_offsets: Array  # (p,) int32, -1 for a numeric column; optional
    level_ranks: Array  # (trees, bins of all categorical columns) uint16


class Trees(NamedTuple):
    """Binary trees, as their splits in preorder. Leaves are numbered from left to right.

    Tree t owns leaves ``offsets[t]:offsets[t + 1]`` and the same slots of `splits`, of which the
    last is spare and 0. To descend, start with ``node = leaf = offsets[t]`` and ``count`` leaves::

        while count > 1:
            left = splits[node] >> LEFT_LEAVES_SHIFT
            if the row goes right:  node += left;  leaf += left;  count -= left
            else:                   node += 1;                    count = left

    Every subtree therefore covers a run of leaves, and a run of `Leaves.members`.
    """

    splits: Array  # (leaves,) uint64
    offsets: Array  # (trees + 1,) int64


class Leaves(NamedTuple):
    """The matrix L: leaf j holds the rows ``members[begins[j]:ends[j]]``, and is never empty.

    Within a leaf of a tree the rows ascend, and each stands as often as it was drawn. A back end
    returns leaves that follow one another without gaps, but must not expect that of its input.
    """

    begins: Array  # (leaves,) int64
    ends: Array  # (leaves,) int64
    members: Array  # int32


class Neighbourhoods(NamedTuple):
    """The matrices Q and L of some queries, whose product is their rows of A."""

    found: Array  # (m, trees) int64: a leaf of `leaves`, or -1 where the tree does not count
    leaves: Leaves


class Summaries(NamedTuple):
    """Moments of large leaves, which stand in for their members in a local fit.

    For such a leaf, the mean over its members of ``weight * v v'`` (see `LocalData`) is
    ``masses[s] * u u' + S``, for ``s = index[leaf]`` and ``u = (1, means[s] - origin)``. S has a
    first row and column of 0, and the lower triangle of the rest is ``scatters[s]``, row by row.
    """

    index: Array  # (leaves,) int32, -1 for a leaf that is read row by row; optional
    masses: Array  # (summaries,) float64
    means: Array  # (summaries, q + 1) float64
    scatters: Array  # (summaries, (q + 1)(q + 2) / 2) float64


class LocalData(NamedTuple):
    """The rows that local models are fitted to.

    Seen from an origin of q + 1 numbers, row i is ``v = (1, (linear[i], y[i]) - origin)``, computed
    in float64. q may be 0.
    """

    linear: Array  # (n, q) float32 or float64, finite
    y: Array  # (n,) float64
    weights: Array  # (n,) float64, optional
