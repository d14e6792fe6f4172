"""Random forests and local linear forests, on a GPU or a CPU."""

import importlib.metadata
from typing import Any

from gpuforest.estimators.causal import LocalLinearCausalForest
from gpuforest.estimators.classifier import RandomForestClassifier
from gpuforest.estimators.instrumental import LocalLinearInstrumentalForest
from gpuforest.estimators.loading import load
from gpuforest.estimators.local_linear import LocalLinearForestRegressor
from gpuforest.estimators.regressor import RandomForestRegressor

__all__ = [
    "LocalLinearCausalForest",
    "LocalLinearForestRegressor",
    "LocalLinearInstrumentalForest",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
]


def __getattr__(name: str) -> Any:
    """Modules that need an extra are imported when they are first used."""
    if name == "__version__":
        return importlib.metadata.version(__name__)
    if name in ("dask", "plot"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
