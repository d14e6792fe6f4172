"""Moving every array of a nested structure to another device, or process."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array


def adopted(backend: Backend, array: np.ndarray) -> Array:
    """From a file or a wire. Numba would compile again for a read-only, mapped or unaligned one."""
    return backend.asarray(np.require(array, None, ["W", "E", "A"]))


def map_arrays(value: Any, convert: Callable[[Array], Array]) -> Any:
    """A copy of nested dataclasses, named tuples and lists, with every array converted.

    Arrays that were one stay one. Fields that a constructor does not take, such as caches, are left
    behind.
    """
    converted: dict[int, Array] = {}

    def visit(item: Any) -> Any:
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            names = [field.name for field in dataclasses.fields(item) if field.init]
            return type(item)(**{name: visit(getattr(item, name)) for name in names})
        if hasattr(item, "_make"):
            return item._make(map(visit, item))
        if isinstance(item, list):
            return [visit(element) for element in item]
        if getattr(item, "ndim", 0) == 0:
            return item
        if id(item) not in converted:
            converted[id(item)] = convert(item)
        return converted[id(item)]

    return visit(value)
