"""Moments of large leaves, so that a query's cost does not grow with the leaves it lands in."""

import numpy as np

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import Array, Leaves, LocalData, Neighbourhoods, Summaries
from gpuforest.backends.runtime import Runtime, spans

_STEP = 2**22  # leaves whose sizes are compared at a time, because there can be a billion
# A row with less than this share of its leaf's mean weight may lie any number of the leaf's spreads
# from the mean. Moments about it would cancel, so they are taken again about the mean.
_STRAY = 1e-4
_FEWEST_ROWS = 16  # however few the features: a summary is a cache miss of its own


def summary_size(data: LocalData) -> int:
    """The leaf size from which a summary is quicker to read than the rows, and takes no more than
    sixteen times the memory of their numbers.
    """
    return max(_FEWEST_ROWS, (data.linear.shape[1] + 2) ** 2 // 16)


def summarise(runtime: Runtime, leaves: Leaves, data: LocalData, size: int) -> Summaries:
    """Summaries of the leaves with at least `size` members."""
    xp, width = runtime.xp, data.linear.shape[1] + 2
    none = Summaries(xp.empty(0, np.int32), xp.empty(0), xp.empty((0, width - 1)), xp.empty((0, 0)))
    parts = [
        span.start + xp.flatnonzero(leaves.ends[span] - leaves.begins[span] >= size)
        for span in spans(len(leaves.ends), _STEP)
    ]
    large = xp.concatenate([xp.empty(0, np.int64), *parts])
    if len(large) == 0:
        return none
    masses, means = xp.empty(len(large)), xp.empty((len(large), width - 1))
    down, across = np.tril_indices(width - 1)
    down, across, cells = runtime.backend.asarray([down, across, (down + 1) * width + across + 1])

    def scatters_of(span: slice) -> Array:
        # Seen from one of its own rows, a leaf's moments do not cancel, and a constant gives 0.
        rows = leaves.members[leaves.begins[large[span]]]
        origins = xp.concatenate([data.linear[rows].astype(np.float64), data.y[rows, None]], axis=1)
        alone = Neighbourhoods(xp.ascontiguousarray(large[span, None]), leaves)
        moments = runtime.backend.moments(alone, none, data, xp.ascontiguousarray(origins))
        mass = moments[:, 0, 0].copy()
        if data.weights.size and any_true(stray := data.weights[rows] < _STRAY * mass):
            origins = origins + stray[:, None] * moments[:, 0, 1:] / mass[:, None]
            moments = runtime.backend.moments(alone, none, data, xp.ascontiguousarray(origins))
        sums = moments[:, 0, 1:]
        shifts = sums / mass[:, None]
        masses[span], means[span] = mass, origins + shifts
        lower = moments.reshape(len(mass), -1).take(cells, axis=1)
        lower -= sums.take(down, axis=1) * shifts.take(across, axis=1)
        return lower

    batches = runtime.map_rows(scatters_of, len(large), 32 * width**2, "Summarising leaves")
    scatters = runtime.stack(batches, len(large))
    index = xp.full(len(leaves.ends), -1, np.int32)
    index[large] = xp.arange(len(large), dtype=np.int32)
    return Summaries(index, masses, means, scatters)
