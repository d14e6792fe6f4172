"""How far predictions may go from the observed y."""

from gpuforest.backends.flags import count_true
from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset

# y piles up at an end that holds this share of the rows, and more of them than a tie would.
_PILED_SHARE, _PILED_ROWS = 0.005, 3
# How far past any other end a prediction may go, in ranges of y. The penalty on a strong feature is
# too light to hold back a query with a typing error in it.
_REACH = 1.5

type Ends = tuple[float | None, float | None]


def _ends(runtime: Runtime, y: Array) -> Array:
    return runtime.xp.stack([y.min(), y.max()])


def piled_ends(runtime: Runtime, data: Dataset, y: Array) -> Ends:
    """The least and the greatest y, each only if y piles up there, as at 0 spending.

    A y with two values does so at both, however rare one is.
    """
    y = data.keep(runtime, y)
    ends = _ends(runtime, y)
    counts = runtime.xp.stack([count_true(y == ends[side]) for side in (0, 1)])
    low, high, at_low, at_high = runtime.xp.concatenate([ends, counts]).tolist()
    enough = max(_PILED_ROWS, _PILED_SHARE * len(y))
    binary = at_low + at_high == len(y) >= _PILED_ROWS
    return (
        low if binary or at_low >= enough else None,
        high if binary or at_high >= enough else None,
    )


def prediction_bounds(runtime: Runtime, y: Array, piled: Ends) -> tuple[float, float]:
    low, high = _ends(runtime, y).tolist()
    reach = _REACH * (high - low)
    return low - reach * (piled[0] is None), high + reach * (piled[1] is None)
