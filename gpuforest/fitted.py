"""All that a fitted estimator predicts from."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpuforest.backends.layout import Array
from gpuforest.data.ranks import Ranker
from gpuforest.forest.model import Forest
from gpuforest.local.model import LocalModel
from gpuforest.local.quantiles import Residuals


@dataclass
class Fitted:
    ranker: Ranker
    forest: Forest
    # One for each output of a regressor; a random forest's have no features. None for a classifier,
    # and none are left in a model that only predicts.
    models: list[LocalModel]
    weights: Array  # as `Training.weights`
    output_shape: list[int]  # of one row's prediction
    leaf_sizes: Array | None = None  # kept only where the training rows are not
    # Made for each output by the first call for quantiles.
    residuals: list[Residuals] | None = field(default=None, init=False)

    @property
    def channels(self) -> int:
        return self.output_shape[0] if self.output_shape else 1


def parts_of(value: Any) -> dict[str, Any] | None:
    """What a dataclass or named tuple is made from, which leaves out its caches."""
    if dataclasses.is_dataclass(value):
        return {
            part.name: getattr(value, part.name) for part in dataclasses.fields(value) if part.init
        }
    return value._asdict() if hasattr(value, "_asdict") else None


def map_arrays(value: Any, convert: Callable[[Array], Array]) -> Any:
    """A copy of nested parts with every array converted. Arrays that were one stay one."""
    converted: dict[int, Array] = {}

    def visit(item: Any) -> Any:
        if (parts := parts_of(item)) is not None:
            return type(item)(**{name: visit(part) for name, part in parts.items()})
        if isinstance(item, list):
            return [visit(element) for element in item]
        if getattr(item, "ndim", 0) == 0:
            return item
        if id(item) not in converted:
            converted[id(item)] = convert(item)
        return converted[id(item)]

    return visit(value)
