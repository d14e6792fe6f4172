"""How the growing kernels are compiled and sized for a problem. See kernels/nodes.cuh."""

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

_SHARED_SURVEY_BYTES = 8 * 1024
_EXACT_COLUMN_BYTES = 16 * constant("grow", "COLUMN_QUADS")


def _whole_quads(size: int) -> int:
    return ceil_div(size, 16) * 16


class Blueprint:
    """The kernels for a problem, and the bytes of each part of their memory."""

    def __init__(self, training: Training, rules: Rules, ranked: bool) -> None:
        columns, features = training.codes.shape[1], training.linear.shape[1]
        weighted = training.weights.size > 0
        outputs = rules.channels if rules.labels == Labels.VALUES else 1
        weights_apart = weighted or rules.labels == Labels.EFFECTS
        sizeof = Kernels("grow").sizeof

        self.tried = min(columns, rules.max_features)
        self.planes = 1 + weights_apart + rules.channels
        self.row_bytes = 4 * (2 + weights_apart)
        self.gram_cells = (features + 2) ** 2 if rules.labels == Labels.RESIDUALS else 0
        self.histogram_cells = self.tried * self.planes * (MAX_BUCKETS + 1)
        self.survey_bytes = _whole_quads(
            sizeof("Findings")
            + outputs * sizeof("Extent")
            + 8 * features
            + columns * sizeof("Span")
        )
        self.spill_survey = self.survey_bytes > _SHARED_SURVEY_BYTES
        self.spill_scratch = self._scratch_for(TILE, 1) > self._room(TILE)
        self.kernels = Kernels(
            "grow",
            LABELS=rules.labels,
            MULTI_OUTPUT=outputs > 1,
            WEIGHTED=weighted,
            RANKED=ranked,
            SPILL_SURVEY=self.spill_survey,
            SPILL_SCRATCH=self.spill_scratch,
        )

    def _room(self, tier: Tier) -> int:
        """Shared memory that is left for scratch."""
        survey = 0 if self.spill_survey else self.survey_bytes
        return tier.shared_bytes - tier.rows * self.row_bytes - survey

    def _scratch_for(self, tier: Tier, columns: int) -> int:
        if tier is SMALL:
            return columns * _EXACT_COLUMN_BYTES
        histograms = 4 * columns * self.planes * (min(tier.rows, MAX_BUCKETS) + 1)
        return _whole_quads(max(histograms, 8 * self.gram_cells))

    def scratch_bytes(self, tier: Tier) -> int:
        wanted = self._scratch_for(tier, min(WARP, self.tried))
        if tier is SMALL:
            return wanted
        room = 2**20 if self.spill_scratch else self._room(tier)
        return max(self._scratch_for(tier, 1), min(wanted, room))

    def spilled_bytes(self, tier: Tier) -> int:
        """The global memory that a block needs."""
        return self.spill_scratch * self.scratch_bytes(tier) + self.spill_survey * self.survey_bytes

    def shared_bytes(self, tier: Tier) -> int:
        total = tier.rows * self.row_bytes + self.scratch_bytes(tier) + self.survey_bytes
        return total - self.spilled_bytes(tier)
