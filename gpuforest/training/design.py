"""The additive model's design matrix, and its sums of products.

The matrix is rounded to integers, about as finely as float32 would round it. Its sums are then
exact: the same on any device, and a fold can be taken out of them by subtraction.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.training.bases import Basis

_LENGTH = 2**30  # of the longest column, so that an entry fits in int32 and a sum in int64


@dataclass
class Design:
    """Each row's shares in the slots of `Terms`, then y and 1, all times the root of its weight.

    A term's rare levels, which have no coefficients and may be many, share one column.
    """

    columns: Array  # (rows, entries) int32, as `Backend.sparse_gram` takes them
    values: Array
    unit: float  # what a value of 1 stands for
    slots: np.ndarray  # for each column, its first slot; y and 1 count as two more

    @classmethod
    def of(
        cls,
        runtime: Runtime,
        bases: list[Basis],
        features: int,
        locate: Callable[[slice], tuple[Array, Array]],
        y: np.ndarray,
        weights: np.ndarray,
    ) -> "Design":
        """`locate` gives `Terms.locate` of some rows. y has a weighted mean square of 1."""
        xp, put, (slots, numbers) = runtime.xp, runtime.backend.asarray, _number_slots(bases)
        unit = np.sqrt(weights.sum()) / _LENGTH
        roots, y, numbers = put(np.floor(np.sqrt(weights) / unit)), put(y), put(numbers)
        lower, upper = slice(0, 2 * features, 2), slice(1, 2 * features, 2)
        width = len(bases) + features + 2

        def entries(span: slice) -> Array:
            (places, fractions), root = locate(span), roots[span, None]
            both = xp.empty((len(root), 2, width), np.int32)
            columns, values = both[:, 0], both[:, 1]
            columns[:, lower] = numbers[places[:, :features]]
            columns[:, upper] = numbers[places[:, :features] + 1]
            columns[:, 2 * features : -2] = numbers[places[:, features:]]
            columns[:, -2:] = numbers[-2:]
            values[:] = root
            values[:, upper] = xp.rint(fractions[:, :features] * root)
            values[:, lower] -= values[:, upper]
            values[:, -2] = xp.rint(y[span] * roots[span])
            return both

        both = runtime.stack(runtime.map_rows(entries, len(y), 56 * width, "Smoothing"), len(y))
        columns, values = (xp.ascontiguousarray(both[:, part]) for part in (0, 1))
        return runtime.finished(cls(columns, values, unit, slots))

    def gram(self, runtime: Runtime, mask: np.ndarray | None = None) -> np.ndarray:
        """On the host: `Backend.sparse_gram` of all rows, or of those in `mask`."""
        backend = runtime.backend
        rows = slice(None) if mask is None else backend.asarray(np.flatnonzero(mask))
        gram = backend.sparse_gram(self.columns[rows], self.values[rows], len(self.slots))
        return backend.to_host(gram)

    def moments(self, gram: np.ndarray, transform: scipy.sparse.csr_array) -> np.ndarray:
        """The sums of products of those combinations of columns that are `transform`'s rows."""
        half = gram * self.unit**2
        np.fill_diagonal(half, half.diagonal() / 2)
        half = transform @ (transform @ half).T
        return half + half.T


def _number_slots(bases: list[Basis]) -> tuple[np.ndarray, np.ndarray]:
    """`Design.slots`, and each slot's column. A gap always has a column of its own."""
    keys, start = [], 0
    for basis in bases:
        places = np.arange(basis.heights.shape[0])
        own = (basis.heights.count_nonzero(axis=1) > 0) | (places == 0)
        keys.append(start + np.where(own, places, 0.5))
        start += len(places)
    keys.append(start + np.arange(2))
    return np.unique(np.concatenate(keys), return_index=True, return_inverse=True)[1:]
