"""scikit-learn's three ways to limit a tree by what its splits gain.

A node's split does not depend on the order in which nodes are grown, so each is a subtree of the
full tree. It is chosen on the host, from sums in a fixed order, and is the same on every back end.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div

from gpuforest.backends import get_backend
from gpuforest.backends.layout import Criterion, Leaves, Rules, Training, Trees
from gpuforest.forest.structure import Nodes, split_columns


class Pruning(NamedTuple):
    """scikit-learn's parameters, in the order in which they apply."""

    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    ccp_alpha: float = 0.0
    outputs: int = 1  # impurity is their mean

    @property
    def prunes(self) -> bool:
        return bool(self.min_impurity_decrease or self.max_leaf_nodes or self.ccp_alpha)


def leaf_totals(means: np.ndarray, sizes: np.ndarray, channels: int) -> np.ndarray:
    """(leaves, channels + 1): weighted sums and then the weight, from `Backend.leaf_means`."""
    totals = means * sizes[:, None]
    return totals if means.shape[1] > channels else np.c_[totals, sizes]


def impurity_decreases(nodes: Nodes, totals: np.ndarray, criterion: int) -> np.ndarray:
    """By node: the fall in weight × impurity, summed over outputs. `totals` are by node too."""
    inner, decreases = np.flatnonzero(nodes.splits), np.zeros(len(totals))
    means = totals[inner, :-1] / totals[inner, -1:]
    for child in (totals[children] for children in nodes.children(inner)):
        own = child[:, :-1] / child[:, -1:]
        departures = (own - means) ** 2 if criterion == Criterion.SQUARES else kl_div(own, means)
        decreases[inner] += child[:, -1] * departures.sum(axis=1)
    return decreases / np.log(2) if criterion == Criterion.ENTROPY else decreases


def prune(
    trees: Trees, leaves: Leaves, training: Training, rules: Rules, pruning: Pruning
) -> tuple[Trees, np.ndarray]:
    """The pruned trees and their gains. `leaves` hold the rows that chose the splits."""
    nodes, means = Nodes.of(trees), get_backend("cpu").leaf_means(leaves, training, rules)
    totals = nodes.sums(leaf_totals(means, leaves.ends - leaves.begins, rules.channels))
    decreases = impurity_decreases(nodes, totals, rules.criterion)
    decreases /= pruning.outputs * totals[nodes.roots, -1][nodes.trees]

    kept = (nodes.splits > 0) & (decreases + np.finfo(float).eps >= pruning.min_impurity_decrease)
    if pruning.max_leaf_nodes:
        kept = _best_first(nodes, kept, decreases, pruning.max_leaf_nodes)
    if pruning.ccp_alpha:
        kept = _worth_their_cost(nodes, kept, decreases - pruning.ccp_alpha)
    for parents in nodes.depths:
        for children in nodes.children(parents):
            kept[children] &= kept[parents]

    gains = np.zeros((len(nodes.roots), training.X_binned.shape[1]))
    np.add.at(gains, (nodes.trees[kept], split_columns(nodes.splits[kept])), decreases[kept])
    return nodes.only(kept), gains


def _best_first(nodes: Nodes, allowed: np.ndarray, decreases: np.ndarray, most: int) -> np.ndarray:
    """Always split the leaf that gains most, until there are so many."""
    kept, (_, rights) = np.zeros_like(allowed), nodes.children(np.arange(len(allowed)))
    for root in nodes.roots[allowed[nodes.roots]].tolist():
        frontier, leaves = [(0.0, root)], 1
        while frontier and leaves < most:
            _, node = heapq.heappop(frontier)
            kept[node], leaves = True, leaves + 1
            for child in (node + 1, rights.item(node)):
                if allowed[child]:
                    heapq.heappush(frontier, (-decreases.item(child), child))
    return kept


def _worth_their_cost(nodes: Nodes, allowed: np.ndarray, profits: np.ndarray) -> np.ndarray:
    """Minimal cost-complexity pruning: a split stays if it and its best subtrees make a profit."""
    best = np.zeros(len(profits))
    for parents in reversed(nodes.depths):
        left, right = nodes.children(parents)
        best[parents] = allowed[parents] * np.maximum(
            profits[parents] + best[left] + best[right], 0
        )
    return best > 0
