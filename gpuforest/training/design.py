"""The additive model's design matrix, and its sums of products.

The matrix is rounded to integers, about as finely as float32 would round it. Its sums are then
exact: the same on any device, and a fold can be taken out of them by subtraction.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime, spans
from gpuforest.training.bases import Basis

_LENGTH = 2**30  # of the longest column, so that an entry fits in int32 and a sum in int64
_BAND_ROWS = 32  # about one feature's coefficients


@dataclass
class Design:
    """Each row's shares in the slots of `Terms`, then y and 1, all times the root of its weight.

    A term's rare levels, which have no coefficients and may be many, share one column.
    """

    grams: np.ndarray  # by fold, on the host: `Backend.sparse_gram` of its rows
    unit: float  # what a value of 1 stands for
    slots: np.ndarray  # for each column, its first slot; y and 1 count as two more

    @classmethod
    def of(
        cls,
        runtime: Runtime,
        bases: list[Basis],
        features: int,
        locate: Callable[[Array], tuple[Array, Array]],
        y: np.ndarray,
        weights: np.ndarray,
        folds: np.ndarray,
        n_folds: int,
    ) -> "Design":
        """`locate` gives `Terms.locate` of the rows at some places. y has a weighted mean square of
        1, and `folds` count from 0. The matrix is made a batch of rows at a time, fold after fold.
        """
        backend, xp, (slots, numbers) = runtime.backend, runtime.xp, _number_slots(bases)
        unit, order = np.sqrt(weights.sum()) / _LENGTH, np.argsort(folds, kind="stable")
        roots, folds = np.floor(np.sqrt(weights) / unit), folds[order]
        roots, y, order, numbers = map(backend.asarray, (roots[order], y[order], order, numbers))
        lower, upper = slice(0, 2 * features, 2), slice(1, 2 * features, 2)
        width = len(bases) + features + 2

        def entries(span: slice) -> tuple[Array, Array]:
            """As `Backend.sparse_gram` takes them."""
            (places, fractions), root = locate(order[span]), roots[span, None]
            columns, values = xp.empty((2, len(root), width), np.int32)
            columns[:, lower] = numbers[places[:, :features]]
            columns[:, upper] = numbers[places[:, :features] + 1]
            columns[:, 2 * features : -2] = numbers[places[:, features:]]
            columns[:, -2:] = numbers[-2:]
            values[:] = root
            values[:, upper] = xp.rint(fractions[:, :features] * root)
            values[:, lower] -= values[:, upper]
            values[:, -2] = xp.rint(y[span] * roots[span])
            return columns, values

        grams, lock = np.zeros((n_folds, len(slots), len(slots)), np.int64), threading.Lock()

        def add_rows(span: slice) -> None:
            columns, values = entries(span)
            bounds = np.searchsorted(folds[span], range(n_folds + 1)).tolist()
            for fold, (start, end) in enumerate(pairwise(bounds)):
                if start < end:
                    gram = backend.sparse_gram(columns[start:end], values[start:end], len(slots))
                    with lock:
                        grams[fold] += backend.to_host(gram)

        list(runtime.map_rows(add_rows, len(y), 56 * width, "Smoothing"))
        return cls(grams, unit, slots)

    def moments(self, gram: np.ndarray, transform: np.ndarray) -> np.ndarray:
        """The sums of products of those combinations of columns that are `transform`'s rows."""
        half = gram * self.unit**2
        np.fill_diagonal(half, half.diagonal() / 2)
        half = _banded_product(transform, _banded_product(transform, half).T)
        return half + half.T


def _banded_product(band: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """``band @ matrix``, where neighbouring rows of `band` are 0 but in a short run of columns."""
    product = np.empty((len(band), matrix.shape[1]))
    for rows in spans(len(band), _BAND_ROWS):
        used = np.flatnonzero(band[rows].any(axis=0))
        run = slice(used[0], used[-1] + 1)
        np.matmul(band[rows, run], matrix[run], out=product[rows])
    return product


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
