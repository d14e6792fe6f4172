"""The emulated machine: its two cards, their memory, streams, and the process that owns them.

A test changes `machine`'s fields to get a card that is small, old or under another allocator.
"""

import collections
import dataclasses
import itertools
import os
import threading
import weakref

import cupy as real_cupy
import numpy as np

POOLED_BYTES = 4096  # smaller arrays are many, and matter little to the pool's size
CARDS, H100_MULTIPROCESSORS = 2, 132
NOT_INITIALISED, INVALID_DEVICE = 3, 101  # cudaError_t


@dataclasses.dataclass
class Activity:
    """What the device was asked to do, each counted by name."""

    launches: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    array_calls: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    synchronisations: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    bytes_moved: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    # The most bytes at any time: "device" with libraries' workspace, and "pinned" on the host.
    peaks: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    def clear(self):
        for counter in vars(self).values():
            counter.clear()

    def reach(self, kind, size):
        self.peaks[kind] = max(self.peaks[kind], size)


@dataclasses.dataclass
class Machine:
    compute_capability: str = "90"
    multiprocessors: int = 1  # so that persistent grids are cheap to emulate
    memory: int = 2**33
    cache_bytes: int = 50 * 2**20
    pool_limit: int = 0  # none
    # Another library's pool, such as RMM's, has taken all the memory from the driver.
    foreign_pool: bool = False
    used: int = 0
    owner: int | None = None  # the process that started CUDA

    def start(self):
        self.owner = self.owner or os.getpid()
        if self.owner != os.getpid():
            raise real_cupy.cuda.runtime.CUDARuntimeError(NOT_INITIALISED)

    def take(self, size):
        self.start()
        if self.used + size > min(self.memory, self.pool_limit or self.memory):
            raise real_cupy.cuda.memory.OutOfMemoryError(size, self.used, self.pool_limit)
        self.used += size
        activity.reach("device", self.used)

    def give_back(self, size):
        self.used -= size

    def borrow(self, size):
        """A library's workspace, for the length of one call."""
        self.take(size)
        self.give_back(size)


activity, machine = Activity(), Machine()


class Stream:
    """Work on a stream is finished only once the host has waited for it."""

    ptr = 0

    def __init__(self, non_blocking=False):
        self.waits = 0

    def synchronize(self, reason="synchronize"):
        activity.synchronisations[reason] += 1
        self.waits += 1

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *error):
        current.streams.pop()


class _Current(threading.local):
    """Each thread has its own current card and stream: the last of these."""

    default_stream = Stream()

    def __init__(self):
        self.cards, self.streams = [0], [self.default_stream]


current = _Current()


class Device:
    @property
    def attributes(self):
        return {
            "MultiProcessorCount": machine.multiprocessors,
            "L2CacheSize": machine.cache_bytes,
            "MaxSharedMemoryPerBlockOptin": 64 * 1024,
        }

    def __init__(self, device=None):
        self.id = current.cards[-1] if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return self.id == other.id

    def __enter__(self):
        machine.start()
        if self.id >= CARDS:
            raise real_cupy.cuda.runtime.CUDARuntimeError(INVALID_DEVICE)
        current.cards.append(self.id)
        return self

    def __exit__(self, *error):
        current.cards.pop()

    @property
    def compute_capability(self):
        return machine.compute_capability

    @property
    def mem_info(self):
        return (0 if machine.foreign_pool else machine.memory - machine.used), machine.memory

    def synchronize(self):
        current.streams[-1].synchronize()


@dataclasses.dataclass
class Block:
    """Memory that the pool has taken from the driver."""

    size: int
    arrays: dict = dataclasses.field(default_factory=dict)  # each one's end, by its start

    def gaps(self):
        """Each free stretch's size and start."""
        bounds = [0, *itertools.chain(*sorted(self.arrays.copy().items())), self.size]
        return [(end - start, start) for start, end in itertools.batched(bounds, 2)]


class Pool:
    """CuPy's default pool. It keeps what it has taken from the driver, and cuts each array from the
    smallest gap that holds it. Only a block with no array in it can go back.
    """

    def __init__(self):
        self.blocks = []

    def place(self, size):
        """The block of a new array, and where in that it starts."""
        gaps = [(*gap, block) for block in self.blocks for gap in block.gaps() if gap[0] >= size]
        if not gaps:
            self.blocks.append(Block(size))
            activity.reach("pool", self.total_bytes())
        _, start, block = min(gaps, key=lambda gap: gap[0], default=(size, 0, self.blocks[-1]))
        block.arrays[start] = start + size
        return block, start

    def malloc(self, size):
        machine.borrow(size)

    def used_bytes(self):
        return 0 if machine.foreign_pool else machine.used

    def free_bytes(self):
        return sum(size for block in self.blocks for size, _ in block.gaps())

    def total_bytes(self):
        return sum(block.size for block in self.blocks)

    def get_limit(self):
        return machine.pool_limit

    def free_all_blocks(self):
        self.blocks = [block for block in self.blocks if block.arrays]


pool = Pool()


def get_allocator():
    return machine.borrow if machine.foreign_pool else pool.malloc


class Allocation:
    """The memory behind an array and all its views."""

    _by_owner: dict = {}  # noqa: RUF012

    def __init__(self, size):
        machine.take(size)
        self.size, self.card, self.stream = size, current.cards[-1], current.streams[-1]
        self.waits = self.stream.waits
        self.block, self.start = pool.place(size) if size > POOLED_BYTES else (Block(0), 0)

    @classmethod
    def of(cls, array):
        owner = array.base if isinstance(array.base, np.ndarray) else array
        if id(owner) not in cls._by_owner:
            cls._by_owner[id(owner)] = cls(owner.nbytes if owner.base is None else 0)
            weakref.finalize(owner, cls._release, id(owner))
        return cls._by_owner[id(owner)]

    @classmethod
    def _release(cls, key):
        allocation = cls._by_owner.pop(key)
        allocation.block.arrays.pop(allocation.start, None)
        machine.give_back(allocation.size)

    def check_ready(self):
        machine.start()
        if self.stream is not current.streams[-1] and self.stream.waits == self.waits:
            raise AssertionError("an array was read before the stream that makes it had finished")

    def check_usable(self):
        self.check_ready()
        if self.card != current.cards[-1]:
            raise ValueError(f"an array of card {self.card} was used on card {current.cards[-1]}")
