"""Format 2: which named arrays and JSON fields make a model. docs/format.md lists them.

Every name here is part of the format, and none follows from a name in the code. To change one, or
what it means, raise FORMAT and add a migration.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest.backends import get_backend
from gpuforest.backends.layout import LocalData, Seeds, Trees
from gpuforest.data.binning import BinMapper
from gpuforest.data.schema import Schema
from gpuforest.forest.model import Forest
from gpuforest.forest.sampling import make_sampling
from gpuforest.local.additive import Additive, Terms
from gpuforest.local.equation import Blocks
from gpuforest.local.features import Features
from gpuforest.local.model import LocalModel
from gpuforest.local.quantiles import Distribution, Spread
from gpuforest.local.systems import Penalty
from gpuforest.saving import format1
from gpuforest.saving.archive import Archive
from gpuforest.saving.checks import check_model, check_sampling
from gpuforest.training.fitted import FittedForest, FittedModel

FORMAT = 2
# Leaves are rebuilt from keys, so `mix`, `shuffle` and the rule in `Sampling` are part of the
# format.
SAMPLER = 1
_MIGRATIONS: dict[int, Callable[[Archive], Archive]] = {1: format1.migrate}

type Arrays = dict[str, np.ndarray]


class Saved(NamedTuple):
    """An estimator, with its arrays on the host."""

    kind: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]
    model: FittedModel


def pack(saved: Saved) -> Archive:
    mapper = saved.model.bin_mapper
    arrays = {"bin_edges": mapper.edges, "bin_offsets": mapper.offsets}
    if saved.model.whole_y is not None:
        arrays["y"] = saved.model.whole_y
    fields = {
        "format": FORMAT,
        "kind": saved.kind,
        "parameters": {
            k: _pack_value(v, f"parameters/{k}", arrays) for k, v in saved.parameters.items()
        },
        "attributes": {
            k: _pack_value(v, f"attributes/{k}", arrays) for k, v in saved.attributes.items()
        },
        "column_names": mapper.schema.names,
        "column_kinds": mapper.schema.kinds,
        "levels": mapper.schema.levels,
        "output_shape": saved.model.output_shape,
        "bounds": saved.model.bounds,
        "local_slopes": saved.model.local_slopes,
        "spread_forests": saved.model.spread_forests,
        "forests": [
            _pack_forest(forest, f"forests/{number}/", arrays)
            for number, forest in enumerate(saved.model.forests)
        ],
        "spreads": [
            _pack_spread(spread, f"spreads/{number}/", arrays)
            for number, spread in enumerate(saved.model.spreads)
        ],
    }
    return Archive(fields, arrays)


def unpack(archive: Archive) -> Saved:
    """From any released format. Raises ValueError, or whatever a wrong type provokes."""
    while (version := archive.fields["format"]) != FORMAT:
        if version not in _MIGRATIONS:
            raise ValueError(
                f"it has format {version}, and this release reads formats up to {FORMAT}. "
                "A newer file needs a newer gpuforest"
            )
        archive = _MIGRATIONS[version](archive)
    fields, arrays = archive
    schema = Schema(fields["column_names"], fields["levels"], fields["column_kinds"])
    forests = [
        _unpack_forest(forest, _within(arrays, f"forests/{number}/"))
        for number, forest in enumerate(fields["forests"])
    ]
    mapper = BinMapper(schema, arrays["bin_edges"], arrays["bin_offsets"])
    model = FittedModel(
        mapper,
        forests,
        fields["output_shape"],
        arrays.get("y"),
        fields["bounds"],
        fields["local_slopes"],
        fields["spread_forests"],
        [
            _unpack_spread(spread, _within(arrays, f"spreads/{number}/"))
            for number, spread in enumerate(fields["spreads"])
        ],
    )
    check_model(model)
    parameters, attributes = (
        {name: _unpack_value(value, arrays) for name, value in fields[part].items()}
        for part in ("parameters", "attributes")
    )
    return Saved(fields["kind"], parameters, attributes, model)


def _within(arrays: Arrays, folder: str) -> Arrays:
    return {
        name.removeprefix(folder): array
        for name, array in arrays.items()
        if name.startswith(folder)
    }


def _pack_trees(forest: Forest, folder: str, arrays: Arrays) -> dict[str, Any]:
    sampling = forest.sampling
    own = {
        "splits": forest.trees.splits,
        "tree_offsets": forest.trees.offsets,
        "keys": forest.seeds.keys,
        "level_offsets": forest.seeds.level_offsets,
        "level_ranks": forest.seeds.level_ranks,
        "X_binned": forest.X_binned,
        "clusters": sampling.clusters,
        "limits": sampling.limits,
        "leaf_means": forest.means,
    }
    arrays |= {folder + name: array for name, array in own.items()}
    return {
        "sampler": SAMPLER,
        "n_clusters": sampling.n_clusters,
        "bag_size": sampling.bag_size,
        "n_splitting": sampling.n_splitting,
        "members": forest.members,
        "visits": forest.visits,
    }


def _unpack_trees(fields: dict[str, Any], arrays: Arrays) -> Forest:
    if fields["sampler"] != SAMPLER:
        raise ValueError(f"its sampler {fields['sampler']} needs a newer gpuforest")
    draws = (
        arrays["clusters"],
        fields["n_clusters"],
        arrays["limits"],
        fields["bag_size"],
        fields["n_splitting"],
    )
    check_sampling(len(arrays["X_binned"]), *draws)
    return Forest(
        Trees(arrays["splits"], arrays["tree_offsets"]),
        Seeds(arrays["keys"], arrays["level_offsets"], arrays["level_ranks"]),
        make_sampling(get_backend("cpu"), *draws),
        arrays["X_binned"],
        arrays["leaf_means"],
        fields["members"],
        fields["visits"],
    )


def _pack_forest(fitted: FittedForest, folder: str, arrays: Arrays) -> dict[str, Any]:
    own = {"weights": fitted.weights, "leaf_sizes": fitted.leaf_sizes}
    if additive := fitted.additive:
        own |= {
            "additive/offsets": additive.terms.offsets,
            "additive/knots": additive.terms.knots,
            "additive/categories": additive.terms.categories,
            "additive/heights": additive.heights,
            "additive/folds": additive.folds,
        }
    arrays |= {folder + name: array for name, array in own.items() if array is not None}
    return _pack_trees(fitted.forest, folder, arrays) | {
        "outputs": fitted.outputs,
        "share": fitted.share,
        "error_scale": fitted.error_scale,
        "equations": [
            _pack_equation(model, f"{folder}equations/{number}/", arrays)
            for number, model in enumerate(fitted.models)
        ],
    }


def _unpack_forest(fields: dict[str, Any], arrays: Arrays) -> FittedForest:
    models = [
        _unpack_equation(equation, _within(arrays, f"equations/{number}/"), arrays["weights"])
        for number, equation in enumerate(fields["equations"])
    ]
    return FittedForest(
        _unpack_trees(fields, arrays),
        models,
        arrays["weights"],
        fields["outputs"],
        arrays.get("leaf_sizes"),
        fields["share"],
        _unpack_additive(own) if (own := _within(arrays, "additive/")) else None,
        fields["error_scale"],
    )


def _unpack_additive(arrays: Arrays) -> Additive:
    terms = Terms(arrays["offsets"], arrays["knots"], arrays["categories"])
    return Additive(terms, arrays["heights"], arrays["folds"])


def _pack_spread(spread: Spread, folder: str, arrays: Arrays) -> dict[str, Any]:
    own = {
        "estimate_edges": spread.edges,
        "stand_ins": spread.stand_ins,
        "residuals": spread.residuals.ascending,
        "residual_shares": spread.residuals.cumulative,
        "levels": spread.calibration.ascending,
        "level_shares": spread.calibration.cumulative,
        "values": spread.values,
        "atoms": spread.atoms,
    }
    arrays |= {folder + name: array for name, array in own.items()}
    return _pack_trees(spread.forest, folder, arrays) | {"observed": spread.observed}


def _unpack_spread(fields: dict[str, Any], arrays: Arrays) -> Spread:
    return Spread(
        _unpack_trees(fields, arrays),
        arrays["estimate_edges"],
        arrays["stand_ins"],
        Distribution(arrays["residuals"], arrays["residual_shares"]),
        Distribution(arrays["levels"], arrays["level_shares"]),
        fields["observed"],
        arrays["values"],
        arrays["atoms"],
    )


def _pack_equation(model: LocalModel, folder: str, arrays: Arrays) -> dict[str, Any]:
    own = {
        "feature_columns": model.features.columns,
        "feature_centres": model.features.centres,
        "feature_spreads": model.features.spreads,
        "feature_steps": model.features.steps,
        "feature_bins": model.features.bins,
        "feature_ranges": model.features.ranges,
        "design": model.data.linear,
        "y": model.data.y,
        "penalty_shares": model.penalty.shares,
        "penalty_fold_shares": model.penalty.fold_shares,
        "penalty_folds": model.penalty.folds,
    }
    arrays |= {folder + name: array for name, array in own.items() if array is not None}
    return {
        "treatments": model.blocks.treatments,
        "instrumented": model.blocks.instrumented,
        "y_origin": model.y_origin,
        "ridge": model.penalty.ridge,
        "relative_penalty": model.penalty.relative,
        "light_slopes": model.light_slopes,
        "bounds": model.bounds,
        "support": model.support,
    }


def _unpack_equation(fields: dict[str, Any], arrays: Arrays, weights: np.ndarray) -> LocalModel:
    features = Features(
        arrays["feature_columns"],
        arrays["feature_centres"],
        arrays["feature_spreads"],
        arrays["feature_steps"],
        arrays["feature_bins"],
        arrays["feature_ranges"],
    )
    cross_fitted = arrays.get("penalty_fold_shares"), arrays.get("penalty_folds")
    return LocalModel(
        features,
        Blocks(len(features.columns), fields["treatments"], fields["instrumented"]),
        LocalData(arrays["design"], arrays["y"], weights),
        fields["y_origin"],
        Penalty(
            fields["ridge"], arrays["penalty_shares"], fields["relative_penalty"], *cross_fitted
        ),
        fields["light_slopes"],
        fields["bounds"],
        fields["support"],
    )


def _pack_value(value: Any, name: str, arrays: Arrays) -> Any:
    """A parameter or public attribute as JSON. `name` is free for an array."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name] = value
        return {"array": name}
    if isinstance(value, np.ndarray):
        return {"objects": _pack_value(list(value), name, arrays)}
    if isinstance(value, dict):
        return {"dict": _pack_value(list(value.items()), name, arrays)}
    if np.iterable(value) and not isinstance(value, str):
        return [_pack_value(item, f"{name}/{place}", arrays) for place, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _unpack_value(value: Any, arrays: Arrays) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"objects": items}:
            return np.array(items, dtype=object)
        case {"dict": pairs}:
            return dict(_unpack_value(pairs, arrays))
        case list():
            return [_unpack_value(item, arrays) for item in value]
    return value
