"""A random forest's trees as plain arrays, and what such arrays cannot express."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import kl_div, xlogy

from gpuforest.backends.layout import MISSING_RIGHT_SHIFT, Criterion, Leaves, Trees
from gpuforest.backends.nested import map_arrays
from gpuforest.backends.runtime import Runtime
from gpuforest.data.binning import BinMapper
from gpuforest.data.columns import DATES, DURATIONS
from gpuforest.forest.neighbours import whole_leaves
from gpuforest.forest.pruning import impurity_decreases, leaf_totals
from gpuforest.forest.structure import Nodes, split_columns
from gpuforest.training.fitted import FittedForest, FittedModel

LEAF, UNDEFINED = -1, -2  # a leaf's children, and its column and threshold
_BLURRED = 0.05  # the share of a column's edges that float32 may merge


class NotExportable(ValueError, AttributeError):
    """Also an AttributeError, so that ``hasattr(model, "estimators_")`` is False."""


class Tree(NamedTuple):
    """Arrays by node, in preorder. A value that is at most the threshold goes left."""

    key: int
    left: np.ndarray
    right: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    missing_left: np.ndarray
    values: np.ndarray  # (nodes, channels): weighted means
    weights: np.ndarray  # sums of weight × draws
    depths: np.ndarray
    rows: np.ndarray  # distinct ones; draws where the training rows are not kept
    impurities: np.ndarray  # summed over outputs

    def for_shap(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "children_left": self.left,
            "children_right": self.right,
            "children_default": np.where(self.missing_left, self.left, self.right),
            "features": self.columns,
            "thresholds": self.thresholds,
            "values": values,
            "node_sample_weight": self.weights,
        }


def on_bins(nodes: Nodes, keys: np.ndarray, totals: np.ndarray) -> Iterator[Tree]:
    """The trees, with thresholds on the bins as each reads them. `totals` are as `leaf_totals`."""
    inner, (_, depths), sums = nodes.splits > 0, nodes.ancestry(), nodes.sums(totals)
    lefts, rights = nodes.children(np.arange(len(inner)))
    missing_right = (nodes.splits >> MISSING_RIGHT_SHIFT).astype(np.int64) & 1
    columns = np.where(inner, split_columns(nodes.splits).astype(np.int64), UNDEFINED)
    last_bins = np.where(inner, nodes.splits.astype(np.uint16) + missing_right, UNDEFINED)
    for key, (root, end) in zip(keys[:, -1].tolist(), pairwise(2 * nodes.offsets), strict=True):
        own = slice(root, end - 1)
        yield Tree(
            key,
            np.where(inner[own], lefts[own] - root, LEAF),
            np.where(inner[own], rights[own] - root, LEAF),
            columns[own],
            last_bins[own].astype(np.float64),
            missing_right[own] == 0,
            sums[own, :-1] / sums[own, -1:],
            sums[own, -1],
            depths[own],
            *np.empty((2, 0)),
        )


def spell_out(
    runtime: Runtime, model: FittedModel, criterion: Criterion | None, classes: bool
) -> list[Tree]:
    """With thresholds on the values. Only with a `criterion` do they have rows and impurities."""
    to_host, fitted = runtime.backend.to_host, model.first
    forest, mapper = map_arrays([fitted.forest, model.bin_mapper], to_host)
    edges, nodes = _real_edges(mapper, forest.trees), Nodes.of(forest.trees)
    sizes = to_host(fitted.sizes(runtime)).astype(np.int64)
    totals, trees = leaf_totals(forest.means, sizes, fitted.outputs), []
    for tree in on_bins(nodes, forest.seeds.keys, totals):
        cut = tree.thresholds > 0
        tree.thresholds[tree.thresholds == 0] = -np.inf  # only the missing rows go left
        places = mapper.offsets[tree.columns[cut]] + tree.thresholds[cut].astype(np.int64) - 1
        tree.thresholds[cut] = edges[places]
        trees.append(tree)
    if criterion is None:
        return trees

    has_rows = fitted.leaf_sizes is None
    leaves = map_arrays(whole_leaves(runtime, fitted.forest), to_host) if has_rows else None
    rows = nodes.sums(sizes if leaves is None else _distinct_rows(leaves))
    if classes:
        shares = totals[:, :-1] / totals[:, -1:]
        terms = -xlogy(shares, shares) / np.log(2) if criterion else shares * (1 - shares)
        within = nodes.sums(totals[:, -1] * terms.sum(axis=1))
    else:
        within = nodes.sums(_leaf_errors(map_arrays(fitted, to_host), leaves, totals, criterion))
    decreases = impurity_decreases(nodes, nodes.sums(totals), criterion)
    for parents in reversed(nodes.depths):
        left, right = nodes.children(parents)
        within[parents] = within[left] + within[right] + decreases[parents]
    spans = (slice(root, end - 1) for root, end in pairwise(2 * nodes.offsets))
    return [
        tree._replace(rows=rows[own], impurities=within[own] / tree.weights)
        for tree, own in zip(trees, spans, strict=True)
    ]


def _distinct_rows(leaves: Leaves) -> np.ndarray:
    is_new = np.append(True, leaves.members[1:] != leaves.members[:-1])
    is_new[leaves.begins] = True
    return np.add.reduceat(is_new, leaves.begins, dtype=np.int64)


def _leaf_errors(
    fitted: FittedForest, leaves: Leaves | None, totals: np.ndarray, criterion: Criterion
) -> np.ndarray:
    """A regressor's weight × impurity. Without its training rows that is unknown, and 0."""
    if leaves is None:
        return np.zeros(len(totals))
    means, sizes, total = totals[:, :-1] / totals[:, -1:], leaves.ends - leaves.begins, 0.0
    for model, mean in zip(fitted.models, means.T, strict=True):
        y, fit = model.data.y[leaves.members], np.repeat(mean, sizes)
        total = total + (kl_div(y, fit) if criterion else (y - fit) ** 2)
    return np.add.reduceat(
        total * fitted.weights[leaves.members] if fitted.weights.size else total, leaves.begins
    )


def _used_columns(trees: Trees) -> list[int]:
    return np.unique(split_columns(trees.splits[trees.splits > 0])).tolist()


def _real_edges(mapper: BinMapper, trees: Trees) -> np.ndarray:
    """The edges, with those of a category between its levels, which must be ascending numbers."""
    schema, edges = mapper.schema, mapper.edges.copy()
    for column in _used_columns(trees):
        levels, kind = schema.levels[column], schema.kinds and schema.kinds[column]
        is_numeric = levels is not None and not any(isinstance(level, str) for level in levels)
        if levels and is_numeric and column not in schema.unordered and levels == sorted(levels):
            own = slice(*mapper.offsets[column : column + 2])
            edges[own] = np.interp(edges[own], np.arange(len(levels)), np.array(levels, float))
        elif levels is not None or kind in (DATES, DURATIONS):
            raise NotExportable(
                f"Column {schema.label(column)} holds {kind if levels is None else 'categories'}, "
                "and the splits on it are not thresholds on numbers, so these trees cannot be "
                "exported. Encode it as numbers and fit again, or use `explain` and `save`."
            )
    return edges


def refuse_weights(model: FittedModel) -> None:
    if model.first.forest.means.shape[1] > model.first.outputs:
        raise NotExportable(
            "With sample_weight or class_weight, the forest is a ratio of two sums of trees, and "
            "an average of trees would predict otherwise. Use `explain` and `save`, or resample "
            "the rows in place of weighing them."
        )


def refuse_float32(model: FittedModel) -> None:
    """For a model on the host."""
    mapper = model.bin_mapper
    for column in _used_columns(model.first.forest.trees):
        levels = mapper.schema.levels[column]
        edges = mapper.edges[slice(*mapper.offsets[column : column + 2])]
        if levels and isinstance(levels[0], str):
            continue
        edges = np.array(levels, float) if levels else edges
        with np.errstate(over="ignore", invalid="ignore"):
            blurred = ~(np.diff(edges) >= abs(np.spacing(edges[1:].astype(np.float32))))
        if blurred.sum() > _BLURRED * len(blurred):
            raise NotExportable(
                f"scikit-learn rounds its input to float32, which would merge the values of "
                f"column {mapper.schema.label(column)}. Centre or scale it and fit again, or use "
                "`as_treelite`."
            )
