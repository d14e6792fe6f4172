"""Trees on the host, read level by level: to check them, prune them and spell them out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gpuforest.backends.layout import (
    COLUMN_SHIFT,
    LEFT_LEAVES_SHIFT,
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


class Nodes(NamedTuple):
    """Splits and leaves together in preorder, as scikit-learn numbers them.

    Tree t has the slots from ``2 * offsets[t]`` to ``2 * offsets[t + 1]``; the last is spare.
    """

    offsets: np.ndarray  # as in `Trees`
    splits: np.ndarray  # by node; 0 at a leaf
    leaves: np.ndarray  # each leaf's node
    depths: list[np.ndarray]  # the nodes at each depth that have a split

    @classmethod
    def of(cls, trees: Trees) -> "Nodes":
        splits, depths = np.zeros(2 * len(trees.splits), np.uint64), []
        for level in levels(trees):
            depths.append(level.nodes + level.firsts)
            splits[depths[-1]] = trees.splits[level.nodes]
        is_leaf = splits == 0
        is_leaf[2 * trees.offsets[1:] - 1] = False
        return cls(trees.offsets, splits, np.flatnonzero(is_leaf), depths)

    @property
    def roots(self) -> np.ndarray:
        return 2 * self.offsets[:-1]

    @property
    def trees(self) -> np.ndarray:
        """Each node's."""
        return np.repeat(np.arange(len(self.roots)), 2 * np.diff(self.offsets))

    def children(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return nodes + 1, nodes + 2 * (self.splits[nodes] >> LEFT_LEAVES_SHIFT).astype(np.int64)

    def sums(self, by_leaf: np.ndarray) -> np.ndarray:
        """For each node, over the leaves below it."""
        sums = np.zeros((len(self.splits), *by_leaf.shape[1:]), by_leaf.dtype)
        sums[self.leaves] = by_leaf
        for nodes in reversed(self.depths):
            left, right = self.children(nodes)
            sums[nodes] = sums[left] + sums[right]
        return sums

    def ancestry(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's parent, or -1, and its depth."""
        parents, depths = np.full(len(self.splits), -1), np.zeros(len(self.splits), np.int64)
        for depth, nodes in enumerate(self.depths, start=1):
            for children in self.children(nodes):
                parents[children], depths[children] = nodes, depth
        return parents, depths

    def paths(self, found: np.ndarray) -> scipy.sparse.csr_matrix:
        """(m, nodes), without the spare slots: 1 on the way to each of the leaves (m, trees)."""
        (parents, depths), nodes = self.ancestry(), self.leaves[found].ravel()
        ends = np.cumsum(depths[nodes] + 1)
        visited, places = np.empty(ends[-1], np.int64), ends - 1
        while len(nodes):
            visited[places], nodes = nodes, parents[nodes]
            nodes, places = nodes[nodes >= 0], places[nodes >= 0] - 1
        indptr = np.append(0, ends[found.shape[1] - 1 :: found.shape[1]])
        return scipy.sparse.csr_matrix(
            (np.ones_like(visited), visited - self.trees[visited], indptr),
            shape=(len(found), len(self.splits) - len(self.roots)),
        )

    def only(self, kept: np.ndarray) -> Trees:
        """The trees with just the splits that are `kept`, as each one's parent must be."""
        counts = self.sums(np.ones(len(self.leaves), np.int64))  # of the leaves that remain
        for nodes in reversed(self.depths):
            left, right = self.children(nodes)
            counts[nodes] = np.where(kept[nodes], counts[left] + counts[right], 1)
        nodes, offsets = np.flatnonzero(kept), np.cumsum([0, *counts[self.roots]])
        splits = np.zeros(offsets[-1], np.uint64)
        lefts = counts[nodes + 1].astype(np.uint64) << LEFT_LEAVES_SHIFT
        rest = self.splits[nodes] & (2**LEFT_LEAVES_SHIFT - 1)
        splits[np.arange(len(nodes)) + self.trees[nodes]] = lefts | rest
        return Trees(splits, offsets)
