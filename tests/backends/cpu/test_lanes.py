"""Each vector operation of the CPU back end equals NumPy's."""

import numba
import numpy as np
import pytest

from gpuforest.backends.cpu import lanes
from gpuforest.backends.cpu.lanes import HALF, LANES, load, store

rng = np.random.default_rng(0)


def samples(dtype):
    """Two vectors that reach the type's ends, where signed and unsigned instructions differ."""
    if np.dtype(dtype).kind == "f":
        pair = rng.normal(0, 1000, (2, LANES)).astype(dtype)
    else:
        pair = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, LANES), dtype)
    pair[0, 3] = pair[1, 3]
    return pair


@numba.njit
def common(a, b, out, scalars):
    x, y = load(a, 0), load(b, 0)
    results = (x + y, x - y, x * y, 3 - x, lanes.minimum(x, y), lanes.maximum(x, y))
    for row, result in enumerate(results):
        store(out, row * LANES, result)
    store(out, 6 * LANES, lanes.select(x < y, lanes.zeros_like(x), y))
    scalars[0], scalars[1], scalars[2] = lanes.smallest(x), lanes.largest(x), lanes.lane(x, 5)
    return [lanes.bits(mask) for mask in (x < y, x <= y, x > y, x >= y, x == y, x != y)]


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.uint32, np.float32])
def test_arithmetic_and_comparisons(dtype):
    (a, b), out, scalars = samples(dtype), np.empty((7, LANES), dtype), np.empty(3, dtype)
    masks = common(a, b, out, scalars)
    expected = [a + b, a - b, a * b, 3 - a, np.minimum(a, b), np.maximum(a, b), b * (a >= b)]
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(scalars, [a.min(), a.max(), a[5]])
    compared = np.array([a < b, a <= b, a > b, a >= b, a == b, a != b])
    assert masks == (compared @ 2 ** np.arange(LANES)).tolist()


@numba.njit
def bitwise(a, b, out):
    x, y = load(a, 0), load(b, 0)
    for row, result in enumerate((x & y, x | y, x ^ y, x << 3, x >> 3)):
        store(out, row * LANES, result)
    return lanes.total(x)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_bits_shifts_and_wrapping_sums(dtype):
    (a, b), out = samples(dtype), np.empty((5, LANES), dtype)
    assert bitwise(a, b, out) == a.sum(dtype=dtype)
    np.testing.assert_array_equal(out, [a & b, a | b, a ^ b, a << 3, a >> 3])


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.int32, np.int64),
        (np.uint32, np.int64),
        (np.int64, np.uint16),
        (np.uint32, np.float64),
        (np.int32, np.float32),
        (np.float64, np.int32),
        (np.float32, np.float64),
        (np.float64, np.float32),
    ],
)
def test_conversions(source, target):
    values, out = samples(source)[0], np.empty(LANES, target)
    numba.njit(lambda a, out: store(out, 0, lanes.convert(load(a, 0), target)))(values, out)
    np.testing.assert_array_equal(out, values.astype(target))


@numba.njit
def moves(a, places, out):
    first, second = lanes.load_pairs(a, 2)
    guarded = lanes.load_guarded(a[: LANES + 5], LANES)
    results = (first, second, guarded, lanes.gather(a, load(places, 0)), lanes.rint(load(a, 0)))
    for row, result in enumerate(results):
        store(out, row * LANES, result)
    return lanes.count_ones(0b101100), lanes.lowest_one(0b101100)


def test_loads_and_rounding_to_even():
    a, places, out = np.arange(64) / 2 - 3, rng.integers(64, size=LANES), np.empty((5, LANES))
    assert moves(a, places, out) == (3, 2)
    guarded = np.where(np.arange(LANES) < 5, a[LANES : 2 * LANES], 0)
    np.testing.assert_array_equal(
        out, [a[2::2][:LANES], a[3::2][:LANES], guarded, a[places], a[:LANES].round()]
    )


@numba.njit
def outer_transposed(block, vectors):
    left, right = lanes.load_half(vectors, 0), lanes.load_half(vectors, HALF)
    store(block, 0, lanes.transposed(lanes.add_outer(lanes.load_block(block, 0), left, right)))


def test_lowest_bits():
    values, out = rng.normal(size=LANES), np.empty(LANES, np.uint32)
    numba.njit(lambda a, out: store(out, 0, lanes.lowest_bits(load(a, 0))))(values, out)
    np.testing.assert_array_equal(out, values.view(np.uint64).astype(np.uint32))


def test_blocks():
    block, vectors = rng.normal(size=(HALF, HALF)), rng.normal(size=(2, HALF))
    expected = (block + np.outer(*vectors)).T
    outer_transposed(block, vectors)
    np.testing.assert_allclose(block, expected, rtol=1e-14)
