"""Batches joined as they come."""

import numpy as np
import pytest

from gpuforest.forest.piles import Pile


@pytest.mark.parametrize("sizes", [[7], [5, 5, 5], [1, 50, 2, 400], [90, 1, 1]])
def test_a_pile_is_the_concatenation_whatever_the_first_batch_forecast(sizes):
    rng, pile = np.random.default_rng(0), Pile(np)
    batches = [rng.random((size, 2), "fdf"[place % 3]) for place, size in enumerate(sizes)]
    for place, batch in enumerate(batches, start=1):
        pile.add(batch, place / len(sizes))
    np.testing.assert_array_equal(pile.array, np.concatenate(batches), strict=True)
