"""Local fits at the tuning rows, each from the trees that did not draw it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from gpuforest.backends.layout import Array, Neighbourhoods, Summaries
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Forest
from gpuforest.forest.neighbours import whole_leaves, widen_leaves
from gpuforest.local.model import LocalFits, LocalModel
from gpuforest.local.summaries import summarise, summary_size

# To keep the widened leaves: each row's leaf in each tree, with the copies that widening makes, and
# summaries, which may outweigh the lists of members sixteenfold.
_FOUND_BYTES, _SUMMARY_FACTOR = 48, 17
_CROWDED = 2  # rows times trees for each leaf, from which most leaves are landed in


@dataclass
class OutOfBagFits:
    """A forest, read through its first `n_trees` and as if its leaves had `min_leaf_size` rows.

    Tuning reads the same fits several times, so where there is room their leaves are kept. The
    results are the same either way.
    """

    runtime: Runtime
    model: LocalModel
    forest: Forest
    rows: Array
    n_trees: int
    min_leaf_size: int = 0
    found: Array | None = None  # (rows, trees), before widening
    widened: tuple[Neighbourhoods, Summaries] | None = None

    @classmethod
    def of(cls, runtime: Runtime, model: LocalModel, forest: Forest, rows: Array) -> "OutOfBagFits":
        fits = cls(runtime, model, forest, rows, forest.n_trees)
        needed = _SUMMARY_FACTOR * forest.leaves_bytes + _FOUND_BYTES * len(rows) * forest.n_trees
        if needed <= runtime.cache_memory:
            queries = forest.out_of_bag(runtime, rows)
            found = forest.map(runtime, queries, partial(forest.find, runtime))
            fits.found = runtime.stack(found, len(rows))
        return fits

    def widen(self, size: int) -> "OutOfBagFits":
        """Each leaf becomes the smallest subtree around it that has `size` members.

        If the rows land in few of the leaves only those are summarised, even for a size of 1.
        """
        if self.found is None:
            return replace(self, min_leaf_size=size)
        runtime, forest, data = self.runtime, self.forest, self.model.data
        wide = Neighbourhoods(self.found, whole_leaves(runtime, forest))
        if size > 1 or self.found.size < _CROWDED * len(wide.leaves.ends):
            wide = widen_leaves(runtime, forest.trees, wide.leaves, self.found, size)
        summaries = summarise(runtime, wide.leaves, data, summary_size(data))
        return replace(self, min_leaf_size=size, widened=(wide, summaries))

    def read(
        self, read: Callable[[LocalFits], Array], places: slice = slice(None), penalties: int = 1
    ) -> Array:
        """Apply `read` to the fits of the rows at `places`, and join the results on the host."""
        runtime, model = self.runtime, self.model
        queries = self.forest.out_of_bag(runtime, self.rows[places].copy())
        if self.widened is None:
            forest = self.forest.first(self.n_trees)
            batches = model.map(
                runtime,
                forest,
                queries,
                read,
                min_leaf_size=self.min_leaf_size,
                penalties=penalties,
            )
            return runtime.stack(batches, queries.size, to_host=True)
        (found, leaves), summaries = self.widened

        def work(span: slice) -> Array:
            own = runtime.xp.ascontiguousarray(found[places][span, : self.n_trees])
            return read(
                model.set_up(runtime, queries.batch(span), Neighbourhoods(own, leaves), summaries)
            )

        row_bytes = model.query_bytes(penalties=penalties) + self.forest.query_bytes
        batches = runtime.map_rows(work, queries.size, row_bytes, "Tuning")
        return runtime.stack(batches, queries.size, to_host=True)
