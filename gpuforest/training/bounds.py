"""How far predictions may go from the observed y."""

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset

# y piles up at an end that holds this share of the rows, and more of them than a tie would.
_PILED_SHARE, _PILED_ROWS = 0.005, 3
# How far past any other end a prediction may go, in ranges of y. The penalty on a strong feature is
# too light to hold back a query with a typing error in it.
_REACH = 1.5

Ends = tuple[float | None, float | None]


def piled_ends(runtime: Runtime, data: Dataset, y: Array) -> Ends:
    """The least and the greatest y, each only if y piles up there, as at 0 spending.

    A y with two values does so at both, however rare one is.
    """
    y = data.keep(runtime, y)
    low, high = float(y.min()), float(y.max())
    at_low, at_high = int((y == low).sum()), int((y == high).sum())
    enough = max(_PILED_ROWS, _PILED_SHARE * len(y))
    binary = at_low + at_high == len(y) >= _PILED_ROWS
    return (
        low if binary or at_low >= enough else None,
        high if binary or at_high >= enough else None,
    )


def prediction_bounds(y: Array, piled: Ends) -> tuple[float, float]:
    low, high = float(y.min()), float(y.max())
    reach = _REACH * (high - low)
    return low - reach * (piled[0] is None), high + reach * (piled[1] is None)
