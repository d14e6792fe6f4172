"""Random problems, and calls that run on both back ends."""

from typing import NamedTuple

import numpy as np

from gpuforest.backends import get_backend
from gpuforest.backends.layout import (
    MAX_BIN,
    MISSING,
    Criterion,
    Labels,
    Leaves,
    LocalData,
    Neighbourhoods,
    NodeEquation,
    RareCells,
    Rules,
    Sampling,
    Scale,
    Seeds,
    Summaries,
    Training,
)
from gpuforest.forest.sampling import make_sampling

NO_INTEGERS = np.empty(0, np.int32)
N_LEAVES = 90
GO_ON = np.zeros(1, np.uint8)


def map_arrays(function, value):
    if isinstance(value, tuple):
        items = [map_arrays(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return function(value) if hasattr(value, "shape") and value is not GO_ON else value


def on(device, method, *arguments):
    """Calls a method of a back end, from host arrays to host arrays."""
    backend = get_backend(device)
    with backend.activate():
        result = getattr(backend, method)(*map_arrays(backend.asarray, arguments))
        return map_arrays(backend.to_host, result)


def arrays_in(value):
    found = []
    map_arrays(found.append, value)
    return found


def assert_same(actual, expected, rtol=0.0):
    """Arrays, or tuples of them, agree in type and shape, and to `rtol` of their largest value."""
    for ours, theirs in zip(arrays_in(actual), arrays_in(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            tolerance = rtol * np.abs(theirs).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False)
        else:
            np.testing.assert_array_equal(ours, theirs)


def assert_twins(method, *arguments, rtol=0.0):
    expected = on("cpu", method, *arguments)
    assert_same(on("cuda", method, *arguments), expected, rtol)
    return expected


class Problem(NamedTuple):
    training: Training
    rules: Rules
    sampling: Sampling
    seeds: Seeds

    def grow(self, device):
        return on(device, "grow", *self, GO_ON)


def random_bins(rng, rows, columns, missing):
    """Columns of every kind in turn: fine, categorical, skewed, binary and constant."""
    kinds = [
        lambda: rng.integers(1, MAX_BIN + 1, rows),
        lambda: rng.integers(1, 12, rows),
        lambda: np.minimum(1 + rng.lognormal(3, 2, rows), MAX_BIN).astype(int),
        lambda: 1 + (rng.random(rows) < 0.2),
        lambda: np.full(rows, 7),
    ]
    X_binned = np.column_stack([kinds[j % len(kinds)]() for j in range(columns)]).astype(np.uint16)
    X_binned[rng.random(X_binned.shape) < missing * (np.arange(columns) % 3 != 2)] = MISSING
    return X_binned


SHARES = {"all": [1], "subsample": [0.63], "bootstrap": [0.63, 0.26, 0.08, 0.02], "honest": [0.4]}


def random_sampling(rng, rows, draws, groups):
    clusters = rng.integers(-1, groups, rows).astype(np.int32) if groups else NO_INTEGERS
    n = groups or rows
    limits = np.ceil(np.multiply(SHARES[draws], n)).astype(np.int32)
    honesty = (n // 2, int(limits[0]) // 2) if draws == "honest" else ()
    return make_sampling(get_backend("cpu"), clusters, n, limits, *honesty)


def random_scale(rng, columns):
    """Uneven values, in whole numbers so that some edges are equally near a gap's middle."""
    values = np.ceil(rng.lognormal(0, 2, (columns, MAX_BIN))).cumsum(axis=1)
    edges = (values[:, 1:] + values[:, :-1]) / 2
    return Scale(values.ravel(), edges.ravel(), np.arange(columns + 1) * (MAX_BIN - 1))


def random_seeds(rng, trees, columns, ranked):
    keys = rng.integers(2**32, size=(trees, 3), dtype=np.uint32)
    if not ranked:
        return Seeds(keys, NO_INTEGERS, np.empty((trees, 0), np.uint16))
    categorical = np.arange(columns) % 5 == 1
    offsets = np.where(categorical, 12 * (np.arange(columns) // 5), -1).astype(np.int32)
    return Seeds(
        keys, offsets, rng.integers(12, size=(trees, 12 * categorical.sum()), dtype=np.uint16)
    )


def problem(
    rows,
    columns=6,
    trees=2,
    *,
    labels=Labels.VALUES,
    channels=1,
    features=0,
    treatments=0,
    instrumented=False,
    draws=None,
    groups=0,
    missing=0.0,
    weighted=False,
    ranked=False,
    max_features=None,
    max_depth=1000,
    min_split=2,
    min_leaf=1,
    criterion=Criterion.SQUARES,
    min_weight=0.0,
    scaled=False,
):
    rng = np.random.default_rng([rows, columns])
    draws = draws or ("subsample" if treatments else "bootstrap")
    X_binned = random_bins(rng, rows, columns, missing)
    linear = rng.normal(50, 3, (rows, features)).astype(np.float32)
    linear[:, 2:3] = 4
    labels = Labels.INFLUENCES if features or treatments else labels
    signal = np.sin(X_binned[:, :4] @ np.array([1e-4, 0.3, 0.01, 1.0])[:columns]) + (
        X_binned[:, -1] == 0
    )
    targets = signal[:, None] + rng.normal(
        0, 0.5, (rows, 1 if labels == Labels.CLASSES else channels)
    )
    targets += linear.sum(axis=1, keepdims=True)
    if labels == Labels.CLASSES:
        targets = np.floor(targets * channels / 3) % channels
    equation = NodeEquation.none(np)
    if treatments:
        z = rng.normal(size=(rows, treatments))
        t = z + rng.normal(0, 0.5, z.shape)
        targets = (targets * t).sum(axis=1, keepdims=True)
        table = np.c_[t, linear, z[:, : treatments * instrumented]].astype(np.float32)
        instruments = np.arange(treatments + features, dtype=np.int32)
        instruments[:treatments] += instrumented * len(instruments)
        equation, channels = NodeEquation(table, instruments, treatments, 0, 1), treatments
    elif features:
        instruments = np.arange(features, dtype=np.int32)
        equation = NodeEquation(linear, instruments, 0, max(40, 4 * features), 4)
    weights = rng.uniform(0.01, 1, rows) ** 3 if weighted else np.empty(0)
    sizes = (max_features or columns, max_depth, min_split, min_leaf)
    if criterion and labels == Labels.VALUES:  # with zeros, and one channel far from them
        targets = targets.clip(0) + 1000 * (np.arange(channels) == 1)
    return Problem(
        Training(
            X_binned,
            targets,
            weights,
            equation,
            random_scale(rng, columns * scaled),
            RareCells.none(np),
        ),
        Rules(int(labels), channels, treatments > 0, *sizes, int(criterion), min_weight),
        random_sampling(rng, rows, draws, groups),
        random_seeds(rng, trees, columns, ranked),
    )


def neighbourhoods(rng, n_rows, queries, trees):
    """Overlapping leaves of 1 to 70 members. The first query has no tree that counts."""
    sizes = np.where(np.arange(N_LEAVES) % 15, rng.integers(1, 8, N_LEAVES), 70)
    begins = rng.integers(400, size=N_LEAVES)
    members = rng.integers(n_rows, size=470, dtype=np.int32)
    members[begins[:2]] = 0, n_rows - 1
    found = rng.integers(-N_LEAVES // 3, N_LEAVES, (queries, trees)).clip(-1)
    found[0], found[1:3, 0] = -1, (0, 1)
    return Neighbourhoods(found, Leaves(begins, begins + sizes, members))


def local_fit(rng, features, dtype, trees, weighted, summarised):
    linear = rng.normal(1000, 1, (200, features)).astype(dtype)
    data = LocalData(linear, rng.normal(size=200), rng.uniform(0.1, 1, 200 * weighted))
    count = 9 * summarised
    index = rng.integers(-20, 9, N_LEAVES * summarised, dtype=np.int32).clip(-1)
    spreads = rng.normal(size=(count, features + 1, 3))
    scatters = (spreads @ spreads.mT)[:, *np.tril_indices(features + 1)].copy()
    centre = np.append(np.full(features, 1000.0), 0)
    means, origins = (rng.normal(centre, 1, (m, features + 1)) for m in (count, 5))
    summaries = Summaries(index, rng.random(count), means, scatters)
    return neighbourhoods(rng, 200, 5, trees), summaries, data, origins
