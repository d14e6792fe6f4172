"""Random forests and local linear forests, on a GPU or a CPU."""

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
