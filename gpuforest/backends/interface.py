"""What a back end provides: the few hot loops that exist twice, and access to its arrays.

Results never depend on how trees or queries are batched: each query's sums run in a fixed order.
Methods take valid input and may be called from several threads at once.

Randomness comes from two functions of uint32, the same on both back ends::

    mix(key, value):
        x = key ^ value * 0x9E3779B9
        x = (x ^ x >> 16) * 0x7FEB352D
        x = (x ^ x >> 15) * 0x846CA68B
        return x ^ x >> 16

    shuffle(key, index, size):  # a Feistel permutation of range(size)
        below(x, size) = x * size >> 32, in 64 bits
        bits = bit_length(size) // 2
        highs = ceil(size / 2**bits)
        repeat:
            high, low = divmod(index, 2**bits)
            for step in 0, 2, 4:
                low ^= mix(key + step, high) % 2**bits
                high = (high + below(mix(key + step + 1, low), highs)) % highs
            index = high * 2**bits + low
        until index < size
        return (index + below(mix(key, 2**32 - 1), size)) % size
"""

from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

import numpy as np

from gpuforest.backends.layout import (
    Array,
    Leaves,
    LocalData,
    Neighbourhoods,
    RareCells,
    Rules,
    Sampling,
    Seeds,
    Summaries,
    Training,
    Trees,
)


class UnusableDevice(RuntimeError):
    """The message gives the cause, and the cure where there is one."""


class Backend(Protocol):
    name: str  # "cpu" or "cuda:0"
    xp: Any  # numpy or cupy
    threaded: bool  # whether batches run side by side on host threads
    batch_bytes: int  # scratch memory beyond which a larger batch of queries gains nothing
    faults: tuple[type[Exception], ...]  # errors that the CPU need not share

    def describe(self) -> str:
        """The hardware, for a report."""

    def activate(self) -> AbstractContextManager[Any]:
        """Make this the calling thread's device. Every other call is made inside."""

    def free_bytes(self) -> int:
        """Memory that could be allocated now."""

    def release(self, spare: float) -> None:
        """Hand freed memory back to the system, if more than `spare` bytes of it are held."""

    def synchronize(self) -> None:
        """Finish this thread's work, so that any other thread may read what it made."""

    def asarray(self, array: Any, order: Literal["C", "K"] = "C") -> Array:
        """An array on this device, from a host array or any device's DLPack array.

        With order "K" it may keep the layout that it has.
        """

    def floats(self, array: Any) -> Array:
        """`asarray` as floats that this device compares exactly: float32 only if it can."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def csr(self, data: Array, indices: Array, indptr: Array, columns: int) -> Any:
        """A sparse matrix on this device. Its indices are as wide as `indptr`."""

    def erfcx(self, x: Array) -> Array: ...

    def sum_rows(self, array: Array) -> Array:
        """float64 sums along the last axis, in an order that depends on its length alone."""

    def map_to_bins(self, values: Array, edges: Array, offsets: Array) -> Array:
        """Bins (m, p) of values from `floats`: 1 + the edges below, or MISSING for NaN.

        Column j has the ascending float64 edges ``edges[offsets[j]:offsets[j + 1]]`` (int64).
        """

    def growth_bytes(self, training: Training, rules: Rules, sampling: Sampling) -> int:
        """An upper estimate of the scratch of `grow`, for each tree in the call."""

    def fill_bytes(self, sampling: Sampling) -> int:
        """The same for `fill`."""

    def growth_batch(self, X_binned: Array) -> int:
        """The number of trees beyond which a larger call to `grow` or `fill` gains nothing."""

    def rare_cells(self, X_binned: Array, rules: Rules) -> RareCells:
        """`Training.rare`, if that would speed up `grow` here. It changes no result."""

    def grow(
        self, training: Training, rules: Rules, sampling: Sampling, seeds: Seeds, stop: np.ndarray
    ) -> tuple[Trees, Leaves, Array]:
        """Grow a tree for each seed. Return them, their `fill`, and gains (trees, p) float64.

        `stop` is a host array of one uint8. Once it is set, the call may return anything.

        VALUES and CLASSES give the same trees on every back end, so what follows is exact: IEEE
        arithmetic in the order written, with no fused multiply-add, and ties to even in `rint`.

        **Nodes.** The root has the tree's ROOT_KEY; a child has ``mix(key, 1)`` on the left and
        ``mix(key, 2)`` on the right. A node of `rows` distinct splitting rows stays a leaf at
        `max_depth`, below `min_samples_split` rows, or if no cut scores above 0.

        **Weights** are integers: a row's draws, or with case weights, for ``u = weight * draws``,
        ``max(1, rint(u * (WEIGHT_SCALE / max u)))`` in float64. All maxima are over the node.

        **Labels** are integers. For CLASSES a row's label is its weight in its own channel.
        Otherwise each channel has ``centre = low/2 + high/2``, or `low` for a deviance; `reach` is
        the largest distance of a y from its centre (the node is a leaf unless reach > LEAST_REACH);
        and a label is ``rint(weight * ((y - centre) * scale))``, where ``scale = LABEL_SCALE /
        (reach * max weight)``.

        **INFLUENCES** replace y in each node of at least `min_rows` rows; a smaller one keeps its
        parent's, and the root's parent's is the target. With x, z and the target centred on the
        node's weighted means, and C the weighted sum of ``z x'``, θ solves ``C θ = Σ weight z
        target``. The diagonal of C is first multiplied by ``1 + NODE_RIDGE + regressors / (2
        rows)`` for the regressors that are not reported, and one with a SINGULAR pivot gets 0. The
        moments come from every ``min(max_stride, rows // enough)``-th row (see THINNED_ROWS).

        If the intercept is reported, y is the residual. Otherwise channel c is the residual times
        ``D[c] · z``, where D is the reported rows of C's inverse, scaled to unit Frobenius norm: a
        row's influence on coefficient c, as in equation 8 of Athey, Tibshirani and Wager (2019).
        The lowest bit of that y is the row's **mark**: whether its instrument c is above the mean.

        **Columns** are drawn in the order ``shuffle(mix(key, 3), j, p)``, for j = 0, 1, ... Of the
        first `max_features`, those are tried whose bins (MISSING included) vary in the node. If
        none does, the next that varies is tried.

        **Buckets.** Each bin is a bucket in a node of at most EXACT_ROWS rows, or where the `span`
        of bins from the lowest to the highest but MISSING is at most ``min(rows, MAX_BUCKETS)``.
        Otherwise the bin that is d above the lowest gets one of `count`::

            count = min(FEWEST_BUCKETS + rows // BUCKET_ROWS, MAX_BUCKETS)
            near = max(1, int(span / rows));  far = near + span - 1      # in float32
            octaves = bits(far) - bits(near)
            slope = (count * OCTAVE - 2 * octaves) / span
            bucket = (int(d * slope) + octaves + bits(near + d) - bits(far - d)) // OCTAVE

        A float's bits grow like its logarithm, so buckets narrow to about one row at either end.
        That matters where all the tried columns are noise: an exact search then often parts just a
        few rows at an end, and leaves the node nearly whole for its next draw.

        **Cuts** send the first 0, 1, 2, ... buckets left: first all of them with the missing rows
        on the left, then all with those on the right. Each side needs `min_samples_leaf` rows; if
        `balanced`, that many marked and that many unmarked, in each channel. Each also needs a W
        (see below) of at least ``min_leaf_weight * (WEIGHT_SCALE / max u) * 2**-20``, rounded to
        float32; without case weights the middle factor is 1.

        **Score.** With each side's exact sums of weights W and labels T rounded to float32 and
        multiplied by 2**-20, ``D = T_left * W_right - T_right * W_left`` and the score is
        ``(sum of D * D over the channels, in order) / (W_left * W_right)``, in float32. It is the
        same for a cut and its mirror image. A column's first best cut wins; among columns, a tie
        goes to the largest ``mix(mix(key, 4), column)``.

        **A deviance** multiplies each channel's ``D * D`` by ``(bend(D / (W_left * total)) *
        W_right + bend(-D / (W_right * total)) * W_left) / total``. There ``total = max(T + origin *
        (W_left + W_right), LEAST_TOTAL)`` with the node's T, and `origin` is 0 for classes or a
        centre of 0, and otherwise ``centre * scale`` within LEAST_ORIGIN and MOST_ORIGIN. `bend(u)`
        is ``((1 + u) log(1 + u) - u) / u²``, by the float32 steps that both back ends spell out.
        Unlike a difference of logarithms, this keeps its precision where the sides are nearly
        alike. POISSON forbids a cut that leaves a side with both a T and an origin of 0.

        **The split** sends left the bins up to 0 if only missing rows go left. Otherwise, with a
        the largest bin on the left and b the smallest on the right, that is up to ``(a + b) // 2``.
        With a `Scale`, in a column that is not ranked, it is up to the first bin from a to b - 1
        whose edge is nearest to half the sum of a's and b's values. If the node has no missing rows
        in that column, they go right when the right has more rows.

        **Honest trees** then lose each split that has no filling row on one side; the other side
        takes its place.

        **Gains** sum, by column and before that pruning, the fall in the weighted criterion,
        divided by the sum of ``weight * draws`` at the root. They are equal across back ends only
        up to rounding.
        """

    def fill(self, trees: Trees, seeds: Seeds, sampling: Sampling, X_binned: Array) -> Leaves:
        """The leaves of grown trees, from the bins of their training rows."""

    def find_leaves(
        self, trees: Trees, seeds: Seeds, sampling: Sampling, X_binned: Array, rows: Array
    ) -> Array:
        """`Neighbourhoods.found` for the queries with these bins.

        `rows` (m,) int32, optional, says which training row each query is. Only the trees for
        which it is out of bag then count.
        """

    def widen(self, trees: Trees, leaves: Leaves, found: Array, size: int) -> tuple[Array, Array]:
        """For each found leaf, the smallest subtree around it with `size` members, or the root.

        Returns its first leaf and its number of leaves, both shaped like `found` and int64, or
        -1 and 0 where no leaf was found.
        """

    def leaf_means(self, leaves: Leaves, training: Training, rules: Rules) -> Array:
        """(leaves, channels) float64: the mean over the members of weight × each channel's target.

        For VALUES or CLASSES. With case weights, one more column has the mean weight.
        """

    def sum_leaf_values(
        self,
        trees: Trees,
        seeds: Seeds,
        sampling: Sampling,
        X_binned: Array,
        rows: Array,
        values: Array,
    ) -> tuple[Array, Array]:
        """`find_leaves` fused with a sum of ``values[leaf]``, floats (leaves, width), over trees.

        Returns the float64 sums (m, width) and the number of trees that counted, (m,) int32.
        """

    def weight_rows(
        self, neighbourhoods: Neighbourhoods, weights: Array, columns: Array, n_rows: int
    ) -> tuple[Array, Array, Array]:
        """The queries' rows of A, in CSR: float64 data, ascending int32 indices, int64 indptr.

        A row sums to 1, or is empty if no tree counts. `weights` are the optional case weights.
        `columns` (n,) int32, optional, is a permutation that gives each training row's column.
        """

    def moments(
        self, neighbourhoods: Neighbourhoods, summaries: Summaries, data: LocalData, origins: Array
    ) -> Array:
        """(m, q + 2, q + 2) float64: the sum over trees of the leaf's mean of ``weight * v v'``.

        `origins` is (m, q + 1) float64.
        """

    def influences(
        self,
        neighbourhoods: Neighbourhoods,
        summaries: Summaries,
        data: LocalData,
        origins: Array,
        directions: Array,
        residuals: Array,
    ) -> Array:
        """(m, r, trees) float64: the leaf's mean of ``weight * (direction · v) * (residual · v)``.

        `directions` is (m, r, q + 2) and `residuals` (m, q + 2). It is 0 where no leaf was found.
        """

    def solve(self, matrices: Array, ridges: Array, sides: Array) -> Array:
        """Solve ``(matrices[i % m] + diag(ridges[i])) x = sides[i, j]`` by Cholesky, in float64.

        Shapes are (m, q, q), (k m, q) and (k m, r, q), with q and m at least 1; the result is
        shaped like `sides`. Matrices are symmetric up to rounding, and not scaled. Inputs are left
        as they are. Raises `numpy.linalg.LinAlgError` if any system is not positive definite.
        """

    def sparse_gram(self, columns: Array, values: Array, size: int) -> Array:
        """(size, size) int64: the lower triangle of ``D' D``, for a sparse D of integers.

        Row i of D has ``values[i]`` in the ascending ``columns[i]``, both (m, k) int32.
        """
