"""Growing a forest in batches of trees. A tree depends on its spec and its keys alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import (
    Array,
    Labels,
    Leaves,
    NodeEquation,
    Rules,
    Sampling,
    Seeds,
    Training,
    Trees,
)
from gpuforest.backends.nested import map_arrays
from gpuforest.backends.runtime import Runtime, even_spans, refuse_beyond
from gpuforest.forest.levels import Categories
from gpuforest.forest.model import Forest, leaves_bytes
from gpuforest.forest.piles import LeafPile, Pile
from gpuforest.forest.pruning import Pruning, prune

SMALLER_FOREST = "Lower n_estimators or max_samples, or raise min_samples_leaf."


@dataclass
class ForestSpec:
    """All that decides a forest's trees, but for their keys."""

    training: Training
    rules: Rules
    sampling: Sampling
    categories: Categories
    split_mask: Array | None  # (p,) bool: the columns that may be split on, unless that is all
    leaf_means: bool = False  # whether queries need the leaves' means, or else their members
    averaged: Array | None = None  # what those are the means of, if not the targets
    pruning: Pruning = field(default_factory=Pruning)

    def with_rules(self, **changes: Any) -> "ForestSpec":
        return replace(self, rules=self.rules._replace(**changes))

    def with_targets(self, y: Array) -> "ForestSpec":
        """The same trees, for other outcomes (n, 1)."""
        training = self.training._replace(targets=y)
        categories = replace(self.categories, signals=y)
        return replace(self, training=training, categories=categories)

    def with_equation(self, equation: NodeEquation) -> "ForestSpec":
        """The same trees, split on the influences of this equation."""
        return replace(self, training=self.training._replace(equation=equation)).with_rules(
            labels=int(Labels.INFLUENCES),
            channels=max(1, equation.reported),
            balanced=equation.reported > 0,
        )


class TreeBatch(NamedTuple):
    """A batch of grown trees."""

    trees: Trees
    seeds: Seeds
    gains: Array  # (trees, p)
    sizes: Array  # (trees, 2) int64: the sum of the leaves' sizes, and of their squares
    means: Array | None
    leaves: Leaves | None


def _sizes(runtime: Runtime, trees: Trees, leaves: Leaves) -> Array:
    xp, lasts = runtime.xp, trees.offsets[1:] - 1
    squares = leaves.ends - leaves.begins
    squares *= squares
    squares = xp.cumsum(squares, out=squares)[lasts]
    squares[1:] -= squares[:-1].copy()
    return xp.stack([leaves.ends[lasts] - leaves.begins[trees.offsets[:-1]], squares], axis=1)


def _narrowed(means: Array) -> Array:
    """As float32 if that loses nothing, as with pure leaves of classes, counts or float32 y."""
    with np.errstate(over="ignore", under="ignore"):
        singles = means.astype(np.float32)
    return means if any_true(singles != means) else singles


def _pruned(
    runtime: Runtime,
    spec: ForestSpec,
    training: Training,
    seeds: Seeds,
    trees: Trees,
    leaves: Leaves,
) -> tuple[Trees, Leaves, Array]:
    backend, sampling, X_binned = runtime.backend, spec.sampling, training.X_binned
    if sampling.n_splitting:  # the rows that fill an honest tree's leaves must have no say
        limits = backend.asarray(np.array([sampling.n_splitting], np.int32))
        leaves = backend.fill(
            trees, seeds, sampling._replace(limits=limits, n_splitting=0), X_binned
        )
    targets = Training.plain(np, X_binned[:0], training.targets, training.weights)
    trees, leaves, targets = map_arrays([trees, leaves, targets], backend.to_host)
    pruned = prune(trees, leaves, targets, spec.rules, spec.pruning)
    trees, gains = map_arrays(list(pruned), backend.asarray)
    return trees, backend.fill(trees, seeds, sampling, X_binned), gains


def grow_batches(runtime: Runtime, spec: ForestSpec, keys: np.ndarray) -> Iterator[TreeBatch]:
    backend, training, rules, sampling = runtime.backend, spec.training, spec.rules, spec.sampling
    stop = np.zeros(1, np.uint8)
    if spec.split_mask is not None:  # the trees see the other columns as constant
        masked = runtime.xp.where(spec.split_mask, training.X_binned, np.uint16(1))
        training = training._replace(X_binned=masked)
    training = training._replace(rare=backend.rare_cells(training.X_binned, rules))
    filling = training if spec.averaged is None else training._replace(targets=spec.averaged)
    ordering = spec.categories.sampling(runtime, sampling, len(training.X_binned))

    def grow(batch: slice) -> TreeBatch:
        seeds = spec.categories.seeds(runtime, training, rules, ordering, keys[batch])
        trees, leaves, gains = backend.grow(training, rules, sampling, seeds, stop)
        if stop[0]:
            raise InterruptedError
        if spec.pruning.prunes:
            trees, leaves, gains = _pruned(runtime, spec, training, seeds, trees, leaves)
        sizes = _sizes(runtime, trees, leaves)
        if spec.leaf_means:
            means = _narrowed(backend.leaf_means(leaves, filling, rules))
            return TreeBatch(trees, seeds, gains, sizes, means, None)
        return TreeBatch(trees, seeds, gains, sizes, None, leaves)

    tree_bytes = backend.growth_bytes(training, rules, sampling)
    tree_bytes += spec.categories.tree_bytes(training, ordering)
    budget = runtime.memory if spec.leaf_means else runtime.beside_cache(tree_bytes)
    threads, size = runtime.within_memory(tree_bytes, "Growing one tree", budget)
    batches = even_spans(len(keys), min(size, backend.growth_batch(training.X_binned)), threads)
    return runtime.map(grow, batches, "Growing trees", threads, stop)


def grow_forest(runtime: Runtime, spec: ForestSpec, keys: np.ndarray) -> tuple[Forest, np.ndarray]:
    """The forest, and the gains of its trees on the host."""
    backend, xp, n_trees = runtime.backend, runtime.xp, len(keys)
    free = backend.free_bytes()
    splits, ranks, means, leaves = Pile(xp), Pile(xp), Pile(xp), LeafPile(xp)
    counts, gains, sizes = [xp.zeros(1, np.int64)], list[Array](), list[Array]()
    for grown in (runtime.executor or grow_batches)(runtime, spec, keys):
        done = (ranks.size + len(grown.gains)) / n_trees
        # How large trees are depends on the data, so the first batch speaks for the rest.
        if not gains:
            arrays = (grown.trees.splits, grown.seeds.level_ranks, grown.gains, grown.means)
            needed = sum(array.nbytes for array in arrays if array is not None) / done
            refuse_beyond(free, needed, f"{n_trees} trees", SMALLER_FOREST)
            held = grown.leaves is not None and (
                leaves_bytes(len(grown.trees.splits), len(grown.leaves.members)) / done
                <= runtime.cache_memory
            )
            level_offsets = grown.seeds.level_offsets
        splits.add(grown.trees.splits, done)
        ranks.add(grown.seeds.level_ranks, done)
        if grown.means is not None:
            means.add(grown.means, done)
        if held and grown.leaves is not None:
            leaves.add(grown.leaves, done)
        counts.append(xp.diff(grown.trees.offsets))
        gains.append(grown.gains)
        sizes.append(grown.sizes)
        del grown  # or it would stay while the next batch grows

    members, squares = backend.to_host(runtime.join(sizes)).T
    forest = Forest(
        trees=Trees(splits.array, xp.cumsum(xp.concatenate(counts))),
        seeds=Seeds(backend.asarray(keys), level_offsets, ranks.array),
        sampling=spec.sampling,
        X_binned=spec.training.X_binned,
        means=means.array if spec.leaf_means else xp.empty((0, 0)),
        members=int(members.sum()),
        visits=float((squares / members).sum()),
    )
    if held:
        forest.leaves = leaves.leaves
    return forest, backend.to_host(runtime.join(gains))
