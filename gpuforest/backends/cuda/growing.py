"""Grows a batch of trees level by level. Only the number of nodes in each tier reaches the host."""

from typing import Any

import cupy
import numpy as np

from gpuforest.backends.cuda import leaves
from gpuforest.backends.cuda.interleaving import interleaved, share_bytes
from gpuforest.backends.cuda.launch import (
    BLOCK_THREADS,
    WARP,
    Kernels,
    Packed,
    ceil_div,
    counts_before,
    resident_blocks,
)
from gpuforest.backends.cuda.sources import constant
from gpuforest.backends.cuda.tiers import SMALL, TIERS, TILE, GrowthKernels, Tier
from gpuforest.backends.layout import (
    TILE_ROWS,
    Array,
    Labels,
    Leaves,
    Rules,
    Sampling,
    Seeds,
    Training,
    Trees,
)
from gpuforest.backends.runtime import spans

_ASSEMBLE = Kernels("assemble")

# What large nodes' histograms may take for each row, and spilled workspaces for each tree.
_HISTOGRAM_BYTES = 16
_SPILLED_BYTES = 2**23
_ROWS_PER_PLACE = 64  # in the first queues


def _slot_shift(rules: Rules) -> int:
    return int(rules.min_samples_leaf).bit_length() - 1


def _too_few(nodes: int) -> bool:
    """Whether a level of these middling nodes would leave much of the card idle."""
    return nodes <= resident_blocks(TILE.threads)


def growth_bytes(training: Training, rules: Rules, sampling: Sampling) -> int:
    build = GrowthKernels(training, rules, ranked=False)
    rows = sampling.max_rows

    # For a row: two entries, its share of the queues and tiles, histograms and two labels.
    row_bytes = 8 + 16 + _HISTOGRAM_BYTES + (16 if rules.labels == Labels.INFLUENCES else 0)
    growing = rows * (row_bytes + share_bytes(training)) + 8 * build.histogram_cells
    growing += (build.stats_bytes + 16 * (build.gram_cells + build.system_cells)) * ceil_div(
        rows, TILE_ROWS
    )
    growing += 8 * len(training.X_binned) * build.labels_by_row
    growing += max(build.spilled_bytes(TILE), _SPILLED_BYTES) * (build.spilled_bytes(TILE) > 0)
    # For a leaf: its record, and its split and bounds before and after pruning.
    filling = leaves.MEMBER_BYTES * sampling.max_members
    return 112 * ((rows >> _slot_shift(rules)) + 1) + max(growing, filling)


class _Grower:
    """Leaves a record of each split in `slots`."""

    def __init__(self, training: Training, rules: Rules, sampling: Sampling, seeds: Seeds) -> None:
        n_rows = len(training.X_binned)
        entries, tree_starts = leaves.draw(sampling, seeds, n_rows, filling=False)
        self.trees, self.rows = len(seeds.keys), entries.shape[1]
        self.build = GrowthKernels(training, rules, ranked=seeds.level_offsets.size > 0)
        self.kernels = self.build.kernels
        self.tier_rows = cupy.asarray([tier.rows for tier in TIERS], np.int32)
        slots = (self.rows >> _slot_shift(rules)) + self.trees
        self.slots = {
            "tree_starts": tree_starts,
            "records": self.kernels.empty("Record", slots),
            "starts_leaf": cupy.zeros(slots, np.uint8),
            "shift": _slot_shift(rules),
        }
        self.root_masses = cupy.empty(self.trees)
        growth = {
            "training": interleaved(training, self.rows * share_bytes(training)),
            "rules": rules,
            "seeds": seeds,
            "slots": self.slots,
            "entries": entries,
            "labels": cupy.empty(entries.shape) if rules.labels == Labels.INFLUENCES else None,
            "labels_by_row": cupy.empty((self.trees, n_rows, self.build.labels_by_row)),
            "n_rows": n_rows,
        }
        self.growth = self.kernels.pack("Growth", growth)
        self.works = {tier: self._work(tier) for tier in TIERS}  # without memory to spill to

    def grow(self, stop: np.ndarray) -> None:
        queues = self._queues(max(self.trees, self.rows // _ROWS_PER_PLACE))
        arguments = {"growth": self.growth, "queues": queues, "root_masses": self.root_masses}
        self.kernels.launch("plant_roots", self.trees, TILE.threads, **arguments)
        while not stop[0] and any(counts := queues.members["counts"].tolist()):
            *_, large = counts
            nodes = queues.members["nodes"][-1, :large]
            if large and max(counts) + 2 * large <= queues.members["capacity"]:
                # The other tiers wait while they have room, for fewer and fuller launches.
                nodes, queues.members["counts"][-1] = nodes.copy(), 0
            else:
                queues = self._split_in_blocks(queues.members["nodes"], counts)
            if not any(counts[1:]):  # small nodes leave nothing behind
                return
            wave = max(self.trees, _HISTOGRAM_BYTES * self.rows // (8 * self.build.histogram_cells))
            for span in spans(large, wave):
                self._split_large_nodes(nodes[span], queues)

    def _split_in_blocks(self, waiting: Array, counts: list[int]) -> Packed:
        """All but the large nodes. Returns the next level's queues, with room for those too."""
        _, *middling, large = counts
        if depth_first := not large and _too_few(sum(middling)):
            # All that is left for the next level is small nodes, of two rows or more.
            queues = self._queues(min(TILE_ROWS * sum(middling), self.rows) // 2, tiers=1)
        else:
            queues = self._queues(2 * (sum(middling) + large))
        for place, tier in enumerate(TIERS):
            if count := counts[place]:
                kernel = "grow_small_nodes" if tier is SMALL else "split_middling_nodes"
                nodes = {"nodes": waiting[place, :count], "count": count, "queues": queues}
                self._launch_tier(kernel, tier, count, **nodes, depth_first=depth_first)
        return queues

    def _queues(self, capacity: int, tiers: int = len(TIERS) + 1) -> Packed:
        queues = {
            "nodes": self.kernels.empty("Node", tiers, capacity),
            "counts": cupy.zeros(len(TIERS) + 1, np.int32),
            "tier_rows": self.tier_rows,
            "capacity": capacity,
        }
        return self.kernels.pack("Queues", queues)

    def _work(self, tier: Tier, blocks: int = 0) -> Packed:
        spilled = self.build.spilled_bytes(tier)
        work = {
            "spilled": cupy.empty((blocks, spilled), np.uint8) if blocks and spilled else None,
            "spilled_width": spilled,
            "staged_rows": tier.rows,
            "staged_bytes": tier.rows * self.build.row_bytes,
            "scratch_bytes": self.build.scratch_bytes(tier),
            "stats_bytes": self.build.stats_bytes,
        }
        return self.kernels.pack("Workspace", work)

    def _launch_tier(self, kernel: str, tier: Tier, blocks: int, **arguments: Any) -> None:
        """Launch a kernel whose blocks each need a workspace, with no more than have room."""
        work = self.works[tier]
        if spilled := work.members["spilled_width"]:
            room = self.trees * max(1, _SPILLED_BYTES // spilled)
            blocks = min(blocks, room, resident_blocks(tier.threads))
            work = self._work(tier, blocks)
        arguments |= {"growth": self.growth, "work": work}
        shared_bytes = self.build.shared_bytes(tier)
        self.kernels.launch(kernel, blocks, tier.threads, shared_bytes, **arguments)

    def _split_large_nodes(self, nodes: Array, queues: Packed) -> None:
        count, build, launch = len(nodes), self.build, self.kernels.launch
        tiles = self.rows // TILE_ROWS + count
        members = {
            "nodes": nodes,
            "stats": cupy.empty((count, build.stats_bytes), np.uint8),
            "histograms": cupy.zeros((count, build.histogram_cells), np.uint64),
            "tiles": self.kernels.empty("Tile", tiles),
            "sides": cupy.empty((tiles, TILE_ROWS // WARP), np.uint32),
            "grams": cupy.empty((tiles, build.gram_cells)),
            "systems": cupy.empty((count, build.system_cells)),
            "first_tiles": cupy.empty(count, np.int32),
            "tile_count": cupy.zeros(1, np.int32),
            "count": count,
        }
        large = self.kernels.pack("LargeNodes", members)
        arguments = {"growth": self.growth, "work": self.works[TILE], "large": large}
        blocks = min(tiles, resident_blocks(TILE.threads))

        launch("open_large_nodes", count, TILE.threads, **arguments)
        if build.gram_cells:
            threads = min(build.gram_squares * WARP, BLOCK_THREADS)
            launch("sum_tile_grams", min(tiles, resident_blocks(threads)), threads, **arguments)
            launch("solve_large_nodes", count, TILE.threads, **arguments)
        launch("measure_tiles", blocks, TILE.threads, **arguments)
        self.kernels.spread("choose_large_columns", count * WARP, **arguments)
        self._launch_tier("count_tiles", TILE, blocks, large=large)
        launch("search_large_nodes", count, BLOCK_THREADS, **arguments)
        launch("mark_tiles", blocks, TILE.threads, **arguments)
        launch("scatter_tiles", blocks, TILE.threads, queues=queues, **arguments)


def grow(
    training: Training, rules: Rules, sampling: Sampling, seeds: Seeds, stop: np.ndarray
) -> tuple[Trees, Leaves, Array]:
    grower = _Grower(training, rules, sampling, seeds)
    grower.grow(stop)
    slots, root_masses, n_trees = grower.slots, grower.root_masses, grower.trees
    del grower

    gains = cupy.empty((n_trees, training.X_binned.shape[1]))
    blocks = (ceil_div(gains.shape[1], constant("assemble", "GAIN_COLUMNS")), n_trees)
    _ASSEMBLE.launch(
        "sum_gains", blocks, BLOCK_THREADS, slots=slots, root_masses=root_masses, gains=gains
    )

    leaves_before = counts_before(slots["starts_leaf"])
    n_leaves = int(leaves_before[-1])

    def place_splits(filled_before: Array) -> tuple[Array, Array]:
        splits, offsets = cupy.zeros(n_leaves, np.uint64), cupy.empty(n_trees + 1, np.int64)
        _ASSEMBLE.launch(
            "place_splits",
            (ceil_div(len(leaves_before), 4 * BLOCK_THREADS * n_trees), n_trees),
            BLOCK_THREADS,
            slots=slots,
            leaves_before=leaves_before,
            filled_before=filled_before,
            splits=splits,
            offsets=offsets,
        )
        return splits, offsets

    trees = Trees(*place_splits(None))
    filled = leaves.fill(trees, seeds, sampling, training.X_binned)
    if not sampling.n_splitting:
        return trees, filled, gains

    has_members = filled.ends != 0
    splits, offsets = place_splits(counts_before(has_members))
    kept = cupy.flatnonzero(has_members)
    filled = Leaves(filled.begins[kept], filled.ends[kept], filled.members)
    return Trees(splits[splits != constant("assemble", "DROPPED")], offsets), filled, gains
