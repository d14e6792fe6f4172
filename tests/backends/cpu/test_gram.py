"""Gram sums at every width, against a matrix product."""

import numpy as np
import pytest

from gpuforest.backends.cpu.gram import Gram, add_rows


@pytest.mark.parametrize("ends_with_y", [False, True])
def test_sums_are_right_and_stay_within_their_blocks(ends_with_y):
    rng = np.random.default_rng(0)
    for features in range(24):
        v = np.c_[np.ones(70), rng.normal(size=(70, features + 1))]
        gram = Gram.for_rows(70, features)
        count = len(gram.blocks)
        room = np.zeros((2 * count + 1, *gram.blocks.shape[1:]))
        gram = gram._replace(blocks=room[:count])
        gram.rows[:70], gram.weights[:] = np.arange(70), rng.random(70)
        add_rows(gram, 70, v[:, 1 : features + 1 + ends_with_y].copy(), v[:, -1].copy())

        sums = np.block([list(row) for row in gram.blocks])[: features + 2, : features + 2]
        np.testing.assert_allclose(np.tril(sums), np.tril(v.T * gram.weights @ v), atol=1e-12)
        assert not room[count:].any()
