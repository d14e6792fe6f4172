"""Opening a saved model."""

import os
from pathlib import Path
from typing import Any

from gpuforest.archive import read_archive
from gpuforest.causal import LocalLinearCausalForest
from gpuforest.consistency import check_consistent, require
from gpuforest.local_linear import LocalLinearForestRegressor
from gpuforest.random_forest import RandomForestClassifier, RandomForestRegressor

_RANDOM_FORESTS = (RandomForestRegressor, RandomForestClassifier)
_ESTIMATORS = {
    kind.__name__: kind
    for kind in (*_RANDOM_FORESTS, LocalLinearForestRegressor, LocalLinearCausalForest)
}


def load(path: str | os.PathLike[str], device: str = "auto") -> Any:
    """Open a model that `save` wrote, on any device. Nothing in the file is run.

    Raises
    ------
    ValueError
        If the file is cut, damaged, inconsistent, or of a newer format.
    """
    with Path(path).open("rb") as file:
        try:
            contents = read_archive(file)
            model = _ESTIMATORS[contents["estimator"]](**contents["parameters"])
            fitted, attributes = contents["fitted"], contents["attributes"]
            check_consistent(fitted, has_means=isinstance(model, _RANDOM_FORESTS))
            require(all(name.endswith("_") and name[0] != "_" for name in attributes), "attributes")
            require(attributes["n_features_in_"] == fitted.forest.codes.shape[1], "columns")
            if isinstance(model, RandomForestClassifier):
                require([len(attributes["classes_"])] == fitted.output_shape, "classes")
        except Exception as error:
            raise ValueError(f"{path} cannot be opened as a gpuforest model: {error}.") from error
    model.__dict__.update(attributes, device=device)
    model._adopt(fitted, device)
    return model
