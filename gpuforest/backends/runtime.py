"""How one call spends threads and memory: work goes in batches, and results come back in order."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import joblib
import numpy as np
from tqdm.auto import tqdm

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array

# Work on less scratch than this is over before a thread would have started.
_SMALL_BYTES = 2**18


_cores = cache(joblib.cpu_count)


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def even_spans(count: int, most: int, threads: int) -> list[slice]:
    """Of at most `most` items, as equal as can be, and as many for each thread."""
    batches = min(count, threads * -(-count // (most * threads)))
    return [slice(count * at // batches, count * (at + 1) // batches) for at in range(batches)]


def refuse_beyond(available: int, needed: float, what: str, cure: str) -> None:
    if needed > available:
        raise MemoryError(
            f"{what} would take about {int(needed):,} bytes, and {available:,} are available. "
            f"{cure}"
        )


def _in_order[Task, Result](
    pool: ThreadPoolExecutor, run: Callable[[Task], Result], tasks: Sequence[Task], ahead: int
) -> Iterator[Result]:
    """Only so many tasks run `ahead` of the reader, or their results would pile up in memory.

    This is `pool.map` with a `buffersize`, which the Python of GPU images lacks.
    """
    started = deque(pool.submit(run, task) for task in tasks[:ahead])
    for task in tasks[ahead:]:
        started.append(pool.submit(run, task))
        yield started.popleft().result()
    while started:
        yield started.popleft().result()


@dataclass
class Runtime:
    backend: Backend
    n_jobs: int | None = None
    max_memory: float | None = None
    verbose: bool | int | str = False
    # Grows trees elsewhere, in place of `forest.growing.grow_batches` and with its signature.
    executor: Callable[..., Iterable[Any]] | None = None

    @property
    def xp(self) -> Any:
        return self.backend.xp

    @property
    def threads(self) -> int:
        """For the back end's own work."""
        return self.host_threads if self.backend.threaded else 1

    @cached_property
    def host_threads(self) -> int:
        if self.n_jobs is None:  # joblib gives each of its worker processes a share in this way
            return min(_cores(), int(os.environ.get("NUMBA_NUM_THREADS", _cores())))
        return self.n_jobs if self.n_jobs > 0 else max(1, _cores() + 1 + self.n_jobs)

    @cached_property
    def memory(self) -> int:
        """Bytes for scratch and caches. A cache takes at most `cache_memory` of them."""
        return int(self.max_memory or 0.75 * self.backend.free_bytes())

    @property
    def cache_memory(self) -> int:
        return self.memory * 2 // 3

    def beside_cache(self, item_bytes: int) -> int:
        """The budget for work that builds a cache: the rest, or more if one item needs it."""
        return min(self.memory, max(item_bytes, self.memory - self.cache_memory))

    def within_memory(self, item_bytes: float, what: str, budget: int) -> tuple[int, int]:
        """How many threads can work at once, and on how many items each."""
        needed = item_bytes * self.memory / max(1, budget)
        refuse_beyond(self.memory, needed, what, "Raise max_memory.")
        threads = int(min(self.threads, max(1, budget // item_bytes)))
        return threads, max(1, int(budget // (item_bytes * threads)))

    def map_rows[Result](
        self, work: Callable[[slice], Result], count: int, row_bytes: float, label: str
    ) -> Iterator[Result]:
        """Apply `work` to batches of `count` rows that need `row_bytes` of scratch each."""
        if count * row_bytes < min(_SMALL_BYTES, (self.max_memory or np.inf) / 3):
            return iter([work(slice(0, count))])
        threads, size = self.within_memory(row_bytes, "One row", self.memory - self.cache_memory)
        size = min(size, max(1, int(self.backend.batch_bytes // row_bytes)))
        if count <= size and (threads == 1 or count == 1):
            return iter([work(slice(0, count))])
        return self.map(work, even_spans(count, size, threads), label, threads)

    def map[Task, Result](
        self,
        work: Callable[[Task], Result],
        tasks: Sequence[Task],
        label: str,
        threads: int,
        stop: np.ndarray | None = None,
    ) -> Iterator[Result]:
        """Run tasks off the main thread, which is then free to see Ctrl-C and to set `stop`."""

        def run(task: Task) -> Result:
            with self.backend.activate():
                if self.max_memory:
                    self.backend.release(self.max_memory)
                return work(task)

        if threads == 1 and not self.backend.threaded:
            yield from self.progress(map(run, tasks), len(tasks), label)
            return
        pool = ThreadPoolExecutor(threads, "gpuforest")
        try:
            yield from self.progress(_in_order(pool, run, tasks, 2 * threads), len(tasks), label)
        finally:
            if stop is not None:
                stop[0] = 1
            pool.shutdown(cancel_futures=True)

    def in_background[Result](self, work: Callable[[], Result]) -> Callable[[], Result]:
        """Start some work of the host's, and return what waits for its result.

        It goes on beside a GPU's work. On the CPU, whose threads are taken, it is done at once.
        """
        pool = ThreadPoolExecutor(1, "gpuforest")
        future = pool.submit(work)
        pool.shutdown(wait=self.backend.threaded or self.host_threads == 1)
        return future.result

    def progress[Result](
        self, results: Iterable[Result], total: int, label: str
    ) -> Iterable[Result]:
        automatic = self.verbose == "auto"
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if not (watched if automatic else self.verbose):
            return results
        return tqdm(results, label, total, leave=False, unit="batch", delay=2 if automatic else 0)

    def stack(self, batches: Iterable[Array], count: int, to_host: bool = False) -> Array:
        """Join batches of rows as they come, so that no more than the result is held."""
        joined, start = None, 0
        for batch in batches:
            batch = self.backend.to_host(batch) if to_host else batch
            if len(batch) == count:
                joined = batch
                continue
            if joined is None:
                joined = (np if to_host else self.xp).empty((count, *batch.shape[1:]), batch.dtype)
            joined[start : start + len(batch)] = batch
            start += len(batch)
        return joined

    def finished[Result](self, result: Result) -> Result:
        """Pass on what is about to be kept in a model, once other threads' streams may read it."""
        self.backend.synchronize()
        return result

    def join(self, parts: list[Array]) -> Array:
        """Concatenate, emptying `parts` on the way: fresh pages count only once written."""
        count = sum(len(part) for part in parts)
        return self.stack((parts.pop(0) for _ in range(len(parts))), count)
