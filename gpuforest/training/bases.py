"""The shapes that an additive model's terms can take, and their priors.

A feature's broken line is a straight line plus cosines over its knots, so it can be as straight, as
smooth or as rough as the data show. A category has one coefficient for each common level.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

# A fit costs the cube of its coefficients. These bound it at about a second.
_ALL_KNOTS, ALL_LEVELS = 800, 700
_KNOTS_PER_CUBE_ROOT, _MOST_KNOTS = 3, 64  # of the rows; for one feature
# The variance of the k-th cosine falls as 1 / k to these powers: a smooth curve, and a rough one.
_DECAYS = (4, 1)
_OUTER = 4  # beyond the data, the trend of one part in so many goes on for as many of its lengths


class Basis(NamedTuple):
    """One term's coefficients."""

    heights: scipy.sparse.sparray  # (slots, coefficients)
    components: np.ndarray  # (components, coefficients): their prior variances, at a size of 1


def knot_count(rows: int, features: int) -> int:
    return int(min(_KNOTS_PER_CUBE_ROOT * np.cbrt(rows), _ALL_KNOTS / features, _MOST_KNOTS))


def broken_line(known: np.ndarray, count: int, bends: bool) -> tuple[np.ndarray, Basis]:
    """From a feature's values, about `count` knots and their basis."""
    known = np.sort(known).astype(np.float64)
    knots = known[np.diff(known, prepend=-np.inf) > 0]  # `unique` would sort again
    if len(knots) < 2:
        knots, shapes = np.zeros(2), np.zeros((2, 1))
    else:
        if len(knots) > count:
            # Values that many rows share would take up all the knots of the first kind.
            by_rows, by_values = (
                np.unique(each[np.linspace(0, len(each) - 1, count, dtype=int)])
                for each in (known, knots)
            )
            knots = by_rows if 2 * len(by_rows) > count else by_values
        places = (knots - known[len(known) // 2]) / np.ptp(knots)
        waves = np.arange(1, len(knots) if bends and len(knots) > 2 else 1)
        cosines = np.cos(np.pi * np.outer(np.arange(len(knots)) + 0.5, waves) / len(knots))
        knots, shapes = _continued(knots, np.c_[places, cosines])
    curves = [np.arange(1.0, shapes.shape[1]) ** -decay for decay in _DECAYS]
    # The coefficients are those of a gap, of the straight line, and of the cosines.
    heights = scipy.sparse.csr_array(scipy.linalg.block_diag(1.0, shapes))
    return knots, Basis(heights, scipy.linalg.block_diag(1.0, 1.0, curves))


def _continued(knots: np.ndarray, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With a knot more on each side, up to which the outer trend goes on. A dummy has none."""
    if len(knots) == 2:
        return knots, shapes
    # The outer part is by knots or by range, whichever is shorter: in a long tail, the first would
    # carry the slope of the crowded middle far beyond where the curve has levelled off.
    most, ends = max(1, len(knots) // _OUTER), [0, -1]
    near = _OUTER * abs(knots - knots[ends, None]) < np.ptp(knots)
    below, above = np.minimum(near.sum(axis=1), most)
    chords, rises = (each[ends] - each[[below, -1 - above]] for each in (knots, shapes))
    lengths = _OUTER / np.maximum(1, _OUTER * abs(chords) / np.ptp(knots))  # at most one range
    first, last = knots[ends] + lengths * chords
    low, high = shapes[ends] + lengths[:, None] * rises
    return np.r_[first, knots, last], np.vstack([low, shapes, high])


def level_effects(bins: np.ndarray, sizes: list[int]) -> list[Basis]:
    """Of all the categories' levels, the most common get a coefficient. A lone row's gets none."""
    counts = [np.bincount(own, minlength=size) for own, size in zip(bins.T, sizes, strict=True)]
    least = np.sort(np.concatenate([np.ones(1 + ALL_LEVELS), *counts]))[-1 - ALL_LEVELS]
    return [
        Basis(
            scipy.sparse.eye_array(len(own), format="csc")[:, own > least],
            np.ones((1, (own > least).sum())),
        )
        for own in counts
    ]
