"""Where in the gap between its sides a split falls, as `Backend.grow` defines it.

A column's edges are seldom in cache, so splits wait until a block of them can interpolate in step.
"""

from typing import NamedTuple

import numpy as np

from gpuforest.backends.cpu.jit import inline, int64
from gpuforest.backends.cpu.lanes import prefetch
from gpuforest.backends.layout import LEAST_REACH, Array, Scale, Seeds

BLOCK = 32
_GUESSES, _WINDOW = 3, 6


class Gaps(NamedTuple):
    """The splits that wait. Edges are known by their places in `Scale.edges`."""

    nodes: Array
    columns: Array
    lowest: Array  # the gap's first edge
    highest: Array
    guesses: Array
    middles: Array
    densities: Array  # edges for each unit of value

    @classmethod
    def for_block(cls) -> "Gaps":
        return cls._make([*np.empty((5, BLOCK), np.int64), *np.empty((2, BLOCK))])


@inline
def by_value(scale: Scale, seeds: Seeds, column: int) -> bool:
    ranked = seeds.level_offsets.size > 0 and seeds.level_offsets[column] >= 0
    return scale.values.size > 0 and not ranked


@inline
def add_gap(
    gaps: Gaps, place: int, scale: Scale, node: int, column: int, below: int, width: int
) -> None:
    """For a split just above the bin `below`, whose gap has `width` edges: 2 or more."""
    first = scale.offsets[column] + below - 1
    gaps.nodes[place], gaps.columns[place], gaps.guesses[place] = node, column, first + (width >> 1)
    gaps.lowest[place], gaps.highest[place] = first, first + width - 1
    prefetch(scale.values, first + column)
    prefetch(scale.values, first + column + width)
    prefetch(scale.edges, first + (width >> 1))


@inline
def centre_thresholds(splits: Array, scale: Scale, gaps: Gaps, size: int) -> None:
    """Move the first `size` waiting splits up to the middles of their gaps."""
    nodes, columns, lowest, highest, guesses, middles, densities = gaps
    for place in range(size):
        low = scale.values[np.uint64(lowest[place] + columns[place])]
        high = scale.values[np.uint64(highest[place] + columns[place] + 1)]
        middles[place] = (low + high) / 2
        densities[place] = (highest[place] + 1 - lowest[place]) / max(high - low, LEAST_REACH)
    for _ in range(_GUESSES):
        for place in range(size):
            step = (middles[place] - scale.edges[np.uint64(guesses[place])]) * densities[place]
            guesses[place] = min(
                max(guesses[place] + int64(step), lowest[place]), highest[place] - 1
            )
    for place in range(size):
        # Bisect for the last edge below the middle, short of the gap's last: near the guess if it
        # is there, as it mostly is.
        first, end, middle = lowest[place], highest[place], middles[place]
        before, after = max(guesses[place] - _WINDOW, first), min(guesses[place] + _WINDOW, end)
        first = before if scale.edges[np.uint64(before)] < middle else first
        count = (end if scale.edges[np.uint64(after)] < middle else after) - first
        while count > 1:
            half = count >> 1
            first += half * (scale.edges[np.uint64(first + half)] < middle)
            count -= half
        first += scale.edges[np.uint64(first + 1)] - middle < middle - scale.edges[np.uint64(first)]
        splits[nodes[place]] += np.uint64(first - lowest[place])
