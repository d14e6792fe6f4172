"""How the growing kernels are compiled and sized for a problem. See kernels/nodes.cuh."""

import math
from typing import NamedTuple

from gpuforest.backends.cuda.launch import SHARED_BYTES, WARP, Kernels, ceil_div
from gpuforest.backends.cuda.sources import constant
from gpuforest.backends.layout import EXACT_ROWS, MAX_BUCKETS, TILE_ROWS, Labels, Rules, Training


class Tier(NamedTuple):
    """Nodes of up to `rows` rows get blocks of `threads`, and `shared_bytes` if that is enough."""

    rows: int
    threads: int
    shared_bytes: int


SMALL = Tier(EXACT_ROWS, WARP, SHARED_BYTES)
TILE = Tier(TILE_ROWS, constant("grow", "MOST_THREADS"), SHARED_BYTES)
TIERS = (SMALL, Tier(128, 128, 26 * 1024), Tier(512, 256, 52 * 1024), TILE)

STORED = ("Record", "Node", "Tile", "SplitInfo", "LabelRange", "BinRange")

_SHARED_STATS_BYTES = 8 * 1024  # beyond this, a node's statistics would crowd out its histograms
_SPILLED_SCRATCH_BYTES = 2**20  # of a block, so that many blocks' scratch stays in the L2 cache
_FEW_COLUMNS = 4  # one 16-byte load, which is not worth sharing among lanes
_EXACT_COLUMN_BYTES = 16 * constant("grow", "COLUMN_QUADS")


def _whole_quads(size: int) -> int:
    return ceil_div(size, 16) * 16


class GrowthKernels:
    """The kernels for a problem, and the bytes of each part of their memory."""

    def __init__(self, training: Training, rules: Rules, ranked: bool) -> None:
        columns, equation = training.X_binned.shape[1], training.equation
        weighted, relabelled = training.weights.size > 0, rules.labels == Labels.INFLUENCES
        outputs = 1 if rules.labels == Labels.CLASSES else rules.channels
        weights_apart = weighted or rules.balanced
        sizeof = Kernels("grow", STORED).sizeof

        width, regressors = equation.columns.shape[1], len(equation.instruments)
        self.gram_cells = relabelled * (width + 2) ** 2
        self.gram_squares = math.comb(ceil_div(width + 2, constant("grow", "OUTER_SIDE")) + 1, 2)
        self.system_cells = regressors * ((1 + rules.balanced) * regressors + 1)
        self.small_nodes_solve = relabelled and equation.min_rows <= EXACT_ROWS
        self.labels_by_row = outputs if relabelled and outputs > 1 else 0
        forms = relabelled * (width + 1 + (1 + equation.reported) * regressors)

        self.tried = min(columns, rules.max_features)
        self.planes = 1 + weights_apart + rules.channels + rules.balanced * (rules.channels - 1)
        self.row_bytes = 4 * (2 + weights_apart)
        self.histogram_cells = self.tried * self.planes * (MAX_BUCKETS + 1)
        self.stats_bytes = _whole_quads(
            sizeof("SplitInfo")
            + outputs * sizeof("LabelRange")
            + 8 * forms
            + columns * sizeof("BinRange")
        )
        self.spill_stats = self.stats_bytes > _SHARED_STATS_BYTES
        self.spill_scratch = self._scratch_for(TILE, 1) > self._room(TILE)
        self.kernels = Kernels(
            "grow",
            STORED,
            LABELS=rules.labels,
            CRITERION=rules.criterion,
            MIN_WEIGHT=rules.min_leaf_weight > 0,
            MULTI_OUTPUT=outputs > 1,
            BALANCED=rules.balanced,
            SMALL_NODES_SOLVE=self.small_nodes_solve,
            FEW_COLUMNS=0 < width <= _FEW_COLUMNS,
            WEIGHTED=weighted,
            RANKED=ranked,
            SPILL_STATS=self.spill_stats,
            SPILL_SCRATCH=self.spill_scratch,
        )

    def _room(self, tier: Tier) -> int:
        """Shared memory that is left for scratch."""
        stats = 0 if self.spill_stats else self.stats_bytes
        return tier.shared_bytes - tier.rows * self.row_bytes - stats

    def _scratch_for(self, tier: Tier, columns: int) -> int:
        teams = max(1, tier.threads // WARP // self.gram_squares)
        solving = _whole_quads(8 * (self.system_cells + teams * self.gram_cells))
        if tier is SMALL:
            return max(columns * _EXACT_COLUMN_BYTES, self.small_nodes_solve * solving)
        histograms = 4 * columns * self.planes * (min(tier.rows, MAX_BUCKETS) + 1)
        return max(_whole_quads(histograms), solving)

    def scratch_bytes(self, tier: Tier) -> int:
        wanted = self._scratch_for(tier, min(WARP, self.tried))
        if tier is SMALL:
            return wanted
        room = _SPILLED_SCRATCH_BYTES if self.spill_scratch else self._room(tier)
        return max(self._scratch_for(tier, 1), min(wanted, room))

    def spilled_bytes(self, tier: Tier) -> int:
        """The global memory that a block needs."""
        return self.spill_scratch * self.scratch_bytes(tier) + self.spill_stats * self.stats_bytes

    def shared_bytes(self, tier: Tier) -> int:
        total = tier.rows * self.row_bytes + self.scratch_bytes(tier) + self.stats_bytes
        return total - self.spilled_bytes(tier)
