"""Random forests and local linear forests, on a GPU or a CPU."""

import importlib
from types import ModuleType

from gpuforest.causal import LocalLinearCausalForest
from gpuforest.loading import load
from gpuforest.local_linear import LocalLinearForestRegressor
from gpuforest.random_forest import RandomForestClassifier, RandomForestRegressor

__all__ = [
    "LocalLinearCausalForest",
    "LocalLinearForestRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
]


def __getattr__(name: str) -> ModuleType:
    """Modules that need an extra are imported when they are first used."""
    if name in ("dask", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
