"""Trees on the host, read level by level: to check them, and to spell them out for other tools."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import (
    COLUMN_SHIFT,
    LEFT_LEAVES_SHIFT,
    MISSING_RIGHT_SHIFT,
    Trees,
)


class Level(NamedTuple):
    """The subtrees at one depth that have a split."""

    nodes: np.ndarray
    firsts: np.ndarray  # their first leaves
    counts: np.ndarray  # their leaves
    lefts: np.ndarray  # those on the left


def levels(trees: Trees) -> Iterator[Level]:
    """Raises ValueError if a split does not divide its subtree's leaves."""
    nodes = firsts = trees.offsets[:-1]
    counts = np.diff(trees.offsets)
    while (inner := counts > 1).any():
        nodes, firsts, counts = nodes[inner], firsts[inner], counts[inner]
        lefts = (trees.splits[nodes] >> LEFT_LEAVES_SHIFT).astype(np.int64)
        if ((lefts < 1) | (lefts >= counts)).any():
            raise ValueError("a tree is malformed")
        yield Level(nodes, firsts, counts, lefts)
        nodes = np.concatenate([nodes + 1, nodes + lefts])
        firsts = np.concatenate([firsts, firsts + lefts])
        counts = np.concatenate([lefts, counts - lefts])


def split_columns(splits: np.ndarray) -> np.ndarray:
    return (splits >> COLUMN_SHIFT).astype(np.uint16)


def spell_out(
    splits: np.ndarray,
    means: np.ndarray,
    masses: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
) -> dict[str, np.ndarray]:
    """One tree as SHAP takes it, from its leaves' means and masses: splits first, then leaves."""
    inner = len(splits) - 1
    left, right = np.full((2, 2 * inner + 1), -1)
    covers = np.concatenate([np.zeros(inner), masses])
    sums = np.concatenate([np.zeros((inner, means.shape[1])), means * masses[:, None]])
    for nodes, firsts, counts, lefts in reversed(
        list(levels(Trees(splits, np.array([0, inner + 1]))))
    ):
        left[nodes] = np.where(lefts > 1, nodes + 1, inner + firsts)
        right[nodes] = np.where(counts - lefts > 1, nodes + lefts, inner + firsts + lefts)
        covers[nodes] = covers[left[nodes]] + covers[right[nodes]]
        sums[nodes] = sums[left[nodes]] + sums[right[nodes]]

    splits, leaves = splits[:inner], np.ones(inner + 1, np.int64)
    columns = split_columns(splits).astype(np.int64)
    missing_right = (splits >> MISSING_RIGHT_SHIFT).astype(np.int64) & 1
    last_bin = splits.astype(np.uint16) + missing_right
    thresholds = np.where(
        last_bin > 0, np.append(edges, 0)[offsets[columns] + last_bin - 1], -np.inf
    )
    return {
        "children_left": left,
        "children_right": right,
        "children_default": np.where(np.append(missing_right, leaves), right, left),
        "features": np.append(columns, -2 * leaves),
        "thresholds": np.append(thresholds, 0 * leaves),
        "values": sums / covers[:, None],
        "node_sample_weight": covers,
    }
