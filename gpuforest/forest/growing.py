"""Growing a forest in batches of trees. A tree depends on its plan and its keys alone."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuforest.backends.layout import Array, Leaves, Rules, Sampling, Seeds, Training, Trees
from gpuforest.backends.runtime import Runtime, refuse_beyond, spans
from gpuforest.forest.levels import Categories
from gpuforest.forest.model import Forest, join_leaves, leaves_bytes

SMALLER_FOREST = "Lower n_estimators or max_samples, or raise min_samples_leaf."


@dataclass
class Plan:
    training: Training
    rules: Rules
    sampling: Sampling
    categories: Categories
    leaf_means: bool  # whether queries need the leaves' means, or else their members


class Part(NamedTuple):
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


def grow_parts(runtime: Runtime, plan: Plan, keys: np.ndarray) -> Iterator[Part]:
    backend, training, rules, sampling = runtime.backend, plan.training, plan.rules, plan.sampling
    stop = np.zeros(1, np.uint8)

    def grow(batch: slice) -> Part:
        batch_keys = backend.asarray(keys[batch])
        seeds = plan.categories.seeds(runtime, training, rules, sampling, batch_keys)
        trees, leaves, gains = backend.grow(training, rules, sampling, seeds, stop)
        if stop[0]:
            raise InterruptedError
        sizes = _sizes(runtime, trees, leaves)
        if plan.leaf_means:
            return Part(
                trees, seeds, gains, sizes, backend.leaf_means(leaves, training, rules), None
            )
        return Part(trees, seeds, gains, sizes, None, leaves)

    tree_bytes = backend.growth_bytes(training, rules, sampling) + plan.categories.tree_bytes(
        training
    )
    budget = runtime.memory if plan.leaf_means else runtime.beside_cache(tree_bytes)
    threads, size = runtime.within_memory(tree_bytes, "Growing one tree", budget)
    size = min(size, backend.growth_batch(training), -(-len(keys) // threads))
    return runtime.map(grow, spans(len(keys), size), "Growing trees", threads, stop)


# What grows the parts. `gpuforest.dask` sets this to spread them over a cluster.
grower: ContextVar[Callable[[Runtime, Plan, np.ndarray], Iterable[Part]]] = ContextVar(
    "grower", default=grow_parts
)


def grow_forest(runtime: Runtime, plan: Plan, keys: np.ndarray) -> tuple[Forest, np.ndarray]:
    """The forest, and the gains of its trees on the host."""
    backend, xp, n_trees = runtime.backend, runtime.xp, len(keys)
    free = backend.free_bytes()
    parts: list[Part] = []
    held: list[Leaves] | None = []
    for part in grower.get()(runtime, plan, keys):
        # How large trees are depends on the data, so the first batch speaks for the rest.
        if not parts:
            scale = n_trees / len(part.gains)
            arrays = (part.trees.splits, part.seeds.level_ranks, part.gains, part.means)
            needed = scale * sum(array.nbytes for array in arrays if array is not None)
            refuse_beyond(free, needed, f"{n_trees} trees", SMALLER_FOREST)
            members = int(part.sizes[:, 0].sum())
            fits = scale * leaves_bytes(len(part.trees.splits), members) <= runtime.cache_memory
        held = [*held, part.leaves] if held is not None and part.leaves and fits else None
        parts.append(part._replace(leaves=None))

    trees, seeds, gains, sizes, means, _ = map(list, zip(*parts, strict=True))
    del part, parts
    counts = xp.concatenate([xp.zeros(1, np.int64), *(xp.diff(batch.offsets) for batch in trees)])
    splits = [trees.pop(0).splits for _ in range(len(trees))]
    members, squares = backend.to_host(runtime.join(sizes)).T
    forest = Forest(
        trees=Trees(runtime.join(splits), xp.cumsum(counts)),
        seeds=Seeds(
            backend.asarray(keys),
            seeds[0].level_offsets,
            runtime.join([batch.level_ranks for batch in seeds]),
        ),
        sampling=plan.sampling,
        codes=plan.training.codes,
        means=runtime.join(means) if plan.leaf_means else xp.empty((0, 0)),
        members=int(members.sum()),
        visits=float((squares / members).sum()),
    )
    if held:
        forest.leaves = join_leaves(runtime, held)
    return forest, backend.to_host(runtime.join(gains))


def with_rules(plan: Plan, **changes: int) -> Plan:
    return replace(plan, rules=plan.rules._replace(**changes))
