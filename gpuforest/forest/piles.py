"""Batches of trees' arrays, joined as they come.

Joining them at the end would hold a forest twice: on a GPU outright, and on the host because the
heaps of the threads that grew the batches keep what is freed.
"""

from typing import Any

import numpy as np

from gpuforest.backends.layout import Array, Leaves

_SLACK = 1.03  # trees differ little in size


class Pile:
    def __init__(self, xp: Any) -> None:
        self.xp, self.size = xp, 0
        self._room: Array = None

    def add(self, batch: Array, done: float) -> None:
        """`done` is the share of the trees that have now come, by which room is set aside."""
        start, self.size = self.size, self.size + len(batch)
        if not start and done == 1:
            self._room = batch
            return
        held = self._room if start else batch[:0]
        dtype = np.result_type(held.dtype, batch.dtype)
        if not start or self.size > len(held) or dtype != held.dtype:
            rows = self.size if done == 1 else int(_SLACK * self.size / done)
            self._room = self.xp.empty((rows, *batch.shape[1:]), dtype)
            self._room[:start] = held[:start]
        self._room[start : self.size] = batch

    @property
    def array(self) -> Array:
        return self._room[: self.size]


class LeafPile:
    """For batches of leaves without gaps."""

    def __init__(self, xp: Any) -> None:
        self.xp, self._starts, self._members = xp, Pile(xp), Pile(xp)

    def add(self, batch: Leaves, done: float) -> None:
        starts = batch.ends + self._members.size
        if not self._starts.size:
            starts = self.xp.concatenate([batch.begins[:1], starts])
        self._starts.add(starts, done)
        self._members.add(batch.members, done)

    @property
    def leaves(self) -> Leaves:
        starts = self._starts.array
        return Leaves(starts[:-1], starts[1:], self._members.array)
