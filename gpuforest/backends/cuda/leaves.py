"""The rows that trees draw, the leaves that they fill, and the leaves' means."""

from typing import Any

import cupy
import numpy as np

from gpuforest.backends.cuda.launch import (
    BLOCK_THREADS,
    WARP,
    Kernels,
    ceil_div,
    counts_before,
    resident_blocks,
)
from gpuforest.backends.layout import Array, Leaves, Rules, Sampling, Seeds, Training, Trees

_SAMPLING, _LEAVES = Kernels("sampling"), Kernels("leaves")
_STRIP_ROWS = 1024  # that one warp draws
MEMBER_BYTES = 20  # while leaves are filled: an entry, its key, and the sort's copy of that


def fill_bytes(sampling: Sampling) -> int:
    # For a leaf, of which there are no more than rows: its bounds, and a caller's copies.
    return MEMBER_BYTES * sampling.max_members + 48 * sampling.max_rows


def _strips(sampling: Sampling, seeds: Seeds, n_rows: int, filling: bool) -> dict[str, Any]:
    per_tree = ceil_div(n_rows, _STRIP_ROWS)
    return {
        "sampling": sampling,
        "seeds": seeds,
        "count": per_tree * len(seeds.keys),
        "per_tree": per_tree,
        "strip_rows": _STRIP_ROWS,
        "n_rows": n_rows,
        "filling": filling,
    }


def draw(sampling: Sampling, seeds: Seeds, n_rows: int, filling: bool) -> tuple[Array, Array]:
    """The trees' entries in one role, and where each tree's start.

    Choosing entries are the first of two rows, between which growing moves them to and fro.
    """
    strips = _strips(sampling, seeds, n_rows, filling)
    threads, counts = strips["count"] * WARP, cupy.empty(strips["count"], np.int64)
    _SAMPLING.spread("count_entries", threads, strips=strips, counts=counts)
    starts = counts_before(counts)
    total = int(starts[-1])
    entries = cupy.empty(total if filling else (2, total), np.uint32)
    _SAMPLING.spread("list_entries", threads, strips=strips, starts=starts, entries=entries)
    return entries, starts[:: strips["per_tree"]].copy()


def fill(trees: Trees, seeds: Seeds, sampling: Sampling, X_binned: Array) -> Leaves:
    """A leaf that no row reaches begins and ends at 0."""
    entries, tree_starts = draw(sampling, seeds, len(X_binned), filling=True)
    keys = cupy.empty(len(entries), np.uint64)
    _LEAVES.spread(
        "key_members",
        len(keys),
        trees=trees,
        seeds=seeds,
        X_binned=X_binned,
        entries=entries,
        tree_starts=tree_starts,
        n_trees=len(seeds.keys),
        keys=keys,
    )
    keys.sort()
    begins, ends = (cupy.zeros(len(trees.splits), np.int64) for _ in range(2))
    leaves = Leaves(begins, ends, entries.view(np.int32))
    _LEAVES.spread("unpack_members", len(keys), keys=keys, **leaves._asdict())
    return leaves


def leaf_means(leaves: Leaves, training: Training, rules: Rules) -> Array:
    count = len(leaves.begins)
    out = {
        "leaves": leaves,
        "training": training,
        "rules": rules,
        "means": cupy.empty((count, rules.channels + (training.weights.size > 0))),
        "large": cupy.empty(count, np.int64),
        "large_count": cupy.zeros(1, np.uint64),
    }
    _LEAVES.spread("average_small_leaves", count, out=out, n_leaves=count)
    _LEAVES.launch("average_large_leaves", resident_blocks(BLOCK_THREADS), BLOCK_THREADS, out=out)
    return out["means"]
