"""From format 1 to format 2.

Format 1's document mirrored the classes of release 0.1.0: an object was ``{"type": its class,
"parts": its fields}``, and an array ``{"array": its entry}``. It held one forest.
"""

from typing import Any

import numpy as np

from gpuforest.saving.archive import Archive

_KINDS = {
    "RandomForestRegressor": "random forest regressor",
    "RandomForestClassifier": "random forest classifier",
    "LocalLinearForestRegressor": "local linear forest",
    "LocalLinearCausalForest": "causal forest",
}
_ROUNDING = 1e-6
_TREATMENTS = {"LocalModel": 0, "EffectModel": 1}
# Each array's name in format 2, and its path in format 1: from "fitted", or from one of its models.
_ARRAYS = {
    "bin_edges": "ranker edges",
    "bin_offsets": "ranker offsets",
    "forests/0/splits": "forest trees splits",
    "forests/0/tree_offsets": "forest trees offsets",
    "forests/0/keys": "forest seeds keys",
    "forests/0/level_offsets": "forest seeds level_offsets",
    "forests/0/level_ranks": "forest seeds level_ranks",
    "forests/0/X_binned": "forest codes",
    "forests/0/clusters": "forest sampling units",
    "forests/0/limits": "forest sampling limits",
    "forests/0/weights": "weights",
    "forests/0/leaf_means": "forest means",
    "forests/0/leaf_sizes": "leaf_sizes",
}
_MODEL_ARRAYS = {
    "feature_columns": "features columns",
    "feature_centres": "features centres",
    "feature_spreads": "features spreads",
    "feature_steps": "features steps",
    "design": "data linear",
    "y": "data y",
    "penalty_shares": "penalty shares",
}


def _part(node: Any, path: str) -> Any:
    for name in path.split():
        node = node["parts"][name]
    return node


def migrate(archive: Archive) -> Archive:
    old, fitted = archive.fields, archive.fields["fitted"]
    models, shape = _part(fitted, "models"), _part(fitted, "output_shape")
    entries = {name: _part(fitted, path) for name, path in _ARRAYS.items()}
    for number, model in enumerate(models):
        folder = f"forests/0/equations/{number}/"
        entries |= {folder + name: _part(model, path) for name, path in _MODEL_ARRAYS.items()}
    forest = {
        "outputs": shape[0] if shape else 1,
        "share": 1.0,
        "error_scale": 1.0,
        "sampler": 1,
        "n_clusters": _part(fitted, "forest sampling n_units"),
        "bag_size": _part(fitted, "forest sampling bag"),
        "n_splitting": _part(fitted, "forest sampling choosers"),
        "members": _part(fitted, "forest members"),
        "visits": _part(fitted, "forest visits"),
        "equations": [_equation(model) for model in models],
    }
    fields = {
        "format": 2,
        "kind": _KINDS[old["estimator"]],
        "parameters": dict(old["parameters"]["dict"]),
        "attributes": dict(old["attributes"]["dict"]),
        "column_names": _part(fitted, "ranker schema names"),
        "column_kinds": None,
        "levels": _part(fitted, "ranker schema levels"),
        "output_shape": shape,
        "bounds": None,
        "local_slopes": True,
        "spread_forests": False,
        "spreads": [],
        "forests": [forest],
    }
    # The old entries stay, for the parameters and attributes that name them.
    renamed = {name: archive.arrays[entry["array"]] for name, entry in entries.items() if entry}
    for number in range(len(models)):
        # Every bin but that of missing values counted, and every query was fitted where it was.
        folder = f"forests/0/equations/{number}/"
        count = len(renamed[folder + "feature_columns"])
        renamed[folder + "feature_bins"] = np.tile(np.array([[1], [65_535]], np.uint16), count)
        renamed[folder + "feature_ranges"] = np.array([[-1e100], [1e100]]).repeat(count, axis=1)
    arrays = archive.arrays | renamed
    if fields["kind"].startswith("causal"):
        _restore_study(fields["attributes"], arrays)
    if fields["kind"].startswith(("causal", "local")):
        fields["attributes"]["n_estimators_"] = len(arrays["forests/0/keys"])
    return Archive(fields, arrays)


def _restore_study(attributes: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """The outcome and the treatment, which were kept only less their expectations."""
    folder = "forests/0/equations/0/"
    outcome_mean, propensity = (
        arrays[attributes[name]["array"]] for name in ("outcome_mean_", "propensity_")
    )
    treatment = propensity + arrays[folder + "design"][:, len(arrays[folder + "feature_columns"])]
    ends = treatment.min(), treatment.max()
    nearest = np.where(treatment < np.mean(ends), *ends)
    if abs(treatment - nearest).max() < _ROUNDING * np.ptp(ends):
        treatment = nearest
    for name, array in (
        ("outcome_", outcome_mean + arrays[folder + "y"]),
        ("treatment_", treatment),
    ):
        attributes[name], arrays[f"attributes/{name}"] = {"array": f"attributes/{name}"}, array
    attributes["arms_"] = None


def _equation(model: Any) -> dict[str, Any]:
    return {
        "treatments": _TREATMENTS[model["type"]],
        "instrumented": False,
        "y_origin": _part(model, "y_origin"),
        "ridge": _part(model, "penalty ridge"),
        "relative_penalty": _part(model, "penalty relative"),
        "light_slopes": _part(model, "light_slopes"),
        "bounds": _part(model, "bounds"),
        "support": (None, None),
    }
