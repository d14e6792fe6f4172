"""What a card must get right before it is trusted: a tiny forest and local fit, against NumPy.

The CPU back end is no oracle here, because compiling it would take longer than most fits.
"""

from typing import Any

import numpy as np

from gpuforest.backends.interface import Backend, UnusableDevice
from gpuforest.backends.layout import (
    TILE_ROWS,
    Labels,
    Leaves,
    LocalData,
    Neighbourhoods,
    Rules,
    Sampling,
    Seeds,
    Summaries,
    Training,
)

# Every combination of these levels is a cell with a y of its own. The root is larger than a tile
# and the last nodes are smaller than a warp, so every growing kernel runs.
_LEVELS = (16, 5, 2)
_CELL_ROWS = TILE_ROWS // int(np.prod(_LEVELS)) + 1
# Any count from 15 to 22 compiles the same kernel, which a typical table then reuses.
_FEATURES = 20


def check_results(backend: Backend) -> None:
    """Raises UnusableDevice, naming the first thing that differs."""
    rng = np.random.default_rng(0)
    _check_forest(backend, rng)
    _check_local_fit(backend, rng)


def _compare(backend: Backend, what: str, actual: Any, expected: Any, rtol: float = 1e-9) -> None:
    actual = backend.to_host(actual)
    if actual.shape != expected.shape or not np.allclose(actual, expected, rtol, rtol):
        raise UnusableDevice(
            f"its {what} differ from NumPy's. Please report what `python -m gpuforest` prints."
        )


def _check_forest(backend: Backend, rng: np.random.Generator) -> None:
    """y adds a term for each column of a full grid. A tree must then fit it exactly, with a leaf
    for each cell, and each column must gain the variance of its own term.
    """
    put, columns = backend.asarray, len(_LEVELS)
    X = rng.permutation(np.indices(_LEVELS).reshape(columns, -1).T.repeat(_CELL_ROWS, axis=0))
    terms = X * np.array([0.25, 4.0, 20.0])
    y, rows = terms.sum(axis=1, keepdims=True), len(X)

    edges = np.concatenate([np.arange(count - 1) + 0.5 for count in _LEVELS])
    offsets = np.cumsum([0, *(count - 1 for count in _LEVELS)])
    X_binned = backend.map_to_bins(backend.floats(X.astype(np.float32)), put(edges), put(offsets))
    _compare(backend, "bins", X_binned, X + 1)

    absent = put(np.empty(0, np.int32))
    training = Training.plain(backend.xp, X_binned, put(y), put(np.empty(0)))
    rules = Rules(Labels.VALUES, 1, False, columns, rows, 2, 1)
    sampling = Sampling(absent, rows, 0, put(np.array([rows], np.int32)), 0, rows, rows)
    seeds = Seeds(put(np.ones((1, 3), np.uint32)), absent, put(np.empty((1, 0), np.uint16)))
    trees, leaves, gains = backend.grow(training, rules, sampling, seeds, np.zeros(1, np.uint8))
    # Scores are float32, from labels rounded to a millionth of their range.
    _compare(backend, "gains", gains, terms.var(axis=0)[None], rtol=1e-4)
    sizes = np.full(rows // _CELL_ROWS, _CELL_ROWS)
    _compare(backend, "leaves", leaves.ends - leaves.begins, sizes)
    means = backend.leaf_means(leaves, training, rules)
    sums, _ = backend.sum_leaf_values(trees, seeds, sampling, X_binned, absent, means)
    _compare(backend, "predictions", sums, y)


def _check_local_fit(backend: Backend, rng: np.random.Generator) -> None:
    """Three queries, each with one leaf."""
    put, queries, size, width = backend.asarray, 3, 50, _FEATURES + 2
    table = rng.normal(size=(queries * size, _FEATURES + 1)).astype(np.float32).astype(float)
    origins = rng.normal(size=(queries, _FEATURES + 1))
    v = np.insert(table.reshape(queries, size, -1) - origins[:, None], 0, 1.0, axis=2)
    expected = v.mT @ v / size

    begins, members = np.arange(queries) * size, np.arange(len(table), dtype=np.int32)
    leaves = Leaves(put(begins), put(begins + size), put(members))
    neighbourhoods, absent = Neighbourhoods(put(begins[:, None] // size), leaves), put(np.empty(0))
    data = LocalData(put(table[:, :-1].astype(np.float32)), put(table[:, -1]), absent)
    summaries = Summaries(absent, absent, absent, absent)
    moments = backend.moments(neighbourhoods, summaries, data, put(origins))
    _compare(backend, "moments", moments, expected)

    sides = rng.normal(size=(queries, 2, width))
    solutions = backend.solve(moments, put(np.ones((queries, width))), put(sides))
    expected = np.linalg.solve(expected + np.eye(width), sides.mT).mT
    _compare(backend, "ridge solutions", solutions, expected)
    _compare(backend, "sums", backend.sum_rows(solutions), expected.sum(axis=-1))
