"""Opening a saved model."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.causal import LocalLinearCausalForest
from gpuforest.estimators.classifier import RandomForestClassifier
from gpuforest.estimators.instrumental import LocalLinearInstrumentalForest
from gpuforest.estimators.local_linear import LocalLinearForestRegressor
from gpuforest.estimators.random_forest import BaseRandomForest
from gpuforest.estimators.regressor import RandomForestRegressor
from gpuforest.saving.archive import read_archive
from gpuforest.saving.checks import require
from gpuforest.saving.format import unpack

_ESTIMATORS: tuple[type[BaseForest], ...] = (
    RandomForestRegressor,
    RandomForestClassifier,
    LocalLinearForestRegressor,
    LocalLinearCausalForest,
    LocalLinearInstrumentalForest,
)


def load(path: str | os.PathLike[str], device: str = "auto") -> Any:
    """Open a model that `save` wrote, on any device. Nothing in the file is run.

    Raises
    ------
    ValueError
        If the file is cut, damaged, inconsistent, or of a newer format.
    """
    with Path(path).open("rb") as file:
        try:
            kind, parameters, attributes, model = unpack(read_archive(file))
            if kind not in (known := {each._kind: each for each in _ESTIMATORS}):
                raise ValueError(f"its kind, {kind!r}, needs a newer gpuforest")
            estimator = known[kind](**parameters)
            has_means = model.first.forest.means.size > 0
            require(has_means == isinstance(estimator, BaseRandomForest), "leaf values")
            require(all(name.endswith("_") and name[0] != "_" for name in attributes), "attributes")
            require(attributes["n_features_in_"] == len(model.bin_mapper.schema.levels), "columns")
            if isinstance(estimator, RandomForestClassifier):
                classes, several = attributes["classes_"], attributes["n_outputs_"] > 1
                counts = list(map(len, classes)) if several else len(classes)
                require(
                    counts == attributes["n_classes_"] and [np.sum(counts)] == model.output_shape,
                    "classes",
                )
        except Exception as error:
            raise ValueError(f"{path} cannot be opened as a gpuforest model: {error}.") from error
    estimator.__dict__.update(attributes, device=device)
    estimator._adopt(model, device)
    return estimator
