"""The one way to train a forest."""

from dataclasses import replace

import numpy as np

from gpuforest.backends.layout import Labels, NodeEquation, Sampling, Training
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.growing import ForestSpec, grow_forest
from gpuforest.forest.levels import Categories
from gpuforest.forest.sampling import Stream, some_rows, subsample, tree_keys
from gpuforest.local.equation import Equation, residual_splits
from gpuforest.local.features import Features, for_splitting, read_features
from gpuforest.local.model import LocalModel
from gpuforest.training.fitted import FittedForest, Report
from gpuforest.training.importances import as_shares, local_importances
from gpuforest.training.outliers import clip_outliers
from gpuforest.training.pilots import choose_trees
from gpuforest.training.screening import choose_features
from gpuforest.training.settings import LocalSettings, Settings
from gpuforest.training.tuning import Tuner, tuning_rows

# Tuning needs rows out of bag. If trees draw more than this share, it grows so many that draw less.
_MOST_DRAWN, _STAND_IN_TREES = 0.75, 128
# How far past the observed y, in its own ranges, the adaptive penalty lets a prediction go. That
# penalty is too light on a strong feature to hold back a query with a typing error in it.
_REACH = 1.5
_ORIGIN_ROWS = 1000  # whose median is a typical y


def train(runtime: Runtime, data: Dataset, equation: Equation, settings: Settings) -> FittedForest:
    """Settle every choice that `settings` leave open, and grow the forest.

    Trees are grown by `runtime.executor`, if it has one. The result depends on the seed alone.
    """
    if settings.local is None:
        return _train_random_forest(runtime, data, equation, settings)
    return _train_local_forest(runtime, data, equation, settings, settings.local)


def _train_random_forest(
    runtime: Runtime, data: Dataset, equation: Equation, settings: Settings
) -> FittedForest:
    spec = _plain_spec(runtime, data, equation, settings, settings.sampling(runtime, data))
    keys = tree_keys(settings.seed, Stream.FOREST, settings.n_trees)
    forest, gains = grow_forest(runtime, replace(spec, leaf_means=True), keys)

    rows = len(data.X_binned)
    no_features = Features.none(runtime), runtime.xp.empty((rows, 0), np.float32)
    sample = slice(None, None, 1 + rows // _ORIGIN_ROWS)
    models = [
        LocalModel.unpenalised(runtime, Equation(y[:, None]), *no_features, data.weights, sample)
        for y in (() if equation.classes else equation.outcomes.T)
    ]
    fitted = FittedForest(forest, models, data.weights, spec.rules.channels)
    fitted.report = Report(as_shares(as_shares(gains).sum(axis=0)), spec.rules.min_samples_leaf)
    return fitted


def _train_local_forest(
    runtime: Runtime, data: Dataset, equation: Equation, settings: Settings, local: LocalSettings
) -> FittedForest:
    sampling = tuning_sampling = settings.sampling(runtime, data)
    if int(sampling.limits[0]) > (most := max(1, int(_MOST_DRAWN * data.n_clusters))):
        tuning_sampling = subsample(runtime, data, most)
    seed = [settings.seed, Stream.TUNING_ROWS]
    rows = some_rows(runtime, data.clusters, len(data.X_binned), tuning_rows(data.n_kept), seed)
    clipped = clip_outliers(runtime, equation.outcomes, data.weights, rows)
    tamed = replace(equation, outcomes=clipped.for_tuning)

    plain = _plain_spec(runtime, data, tamed, settings, tuning_sampling)
    columns = choose_features(
        runtime, data, plain, tamed, local.linear_features, rows, settings.seed
    )
    features, values = read_features(runtime, data, columns, rows)
    model = LocalModel.unpenalised(runtime, equation, features, values, data.weights, rows)
    judged = model.data._replace(y=clipped.for_tuning[:, 0].copy(), weights=clipped.weights)
    tuner = Tuner(runtime, replace(model, data=judged), rows, local.penalty, local.ridge)

    rules = local.split_rules if equation.treatments is None else ("effect",)
    # With nothing to regress on, residual splits are the plain ones.
    specs = dict.fromkeys(rules if columns else rules[:1], plain)
    if columns and "residual" in specs:
        nodes = residual_splits(runtime, for_splitting(runtime, features, values))
        specs["residual"] = plain.with_equation(nodes)
    del values
    rule, leaf = choose_trees(tuner, specs, settings.leaf_rows(data.n_kept), settings)
    spec = specs[rule].with_rules(min_samples_leaf=leaf)
    del specs

    keys = tree_keys(settings.seed, Stream.FOREST, settings.n_trees)
    training = spec.training._replace(targets=clipped.for_growing)
    forest, gains = grow_forest(runtime, replace(spec, sampling=sampling, training=training), keys)
    gains, judged_forest = gains.mean(axis=0), forest
    if tuning_sampling is not sampling:
        judged_forest, _ = grow_forest(runtime, spec, keys[:_STAND_IN_TREES])
    model.penalty, strengths = tuner.choose_penalty(judged_forest, gains[columns], rule, leaf)
    model.light_slopes = local.ridge is None
    if equation.treatments is None and local.penalty == "adaptive" and model.penalty.ridge > 0:
        low, high = float(model.data.y.min()), float(model.data.y.max())
        model.bounds = low - _REACH * (high - low), high + _REACH * (high - low)

    fitted = FittedForest(forest, [model], data.weights, model.blocks.reported)
    importances = local_importances(runtime, model, rule, gains, strengths)
    fitted.report = Report(importances, leaf, rule, tuner.table())
    return fitted


def _plain_spec(
    runtime: Runtime, data: Dataset, equation: Equation, settings: Settings, sampling: Sampling
) -> ForestSpec:
    """Trees that split on the outcomes, or if there are treatments, on their effects."""
    schema, X_binned, xp = data.bin_mapper.schema, data.X_binned, runtime.xp
    allowed = np.ones(X_binned.shape[1], bool)
    if settings.local and not isinstance(chosen := settings.local.split_features, str):
        allowed = np.isin(range(len(allowed)), schema.positions(chosen, "split_features"))
        # The trees see the other columns as constant.
        X_binned = xp.where(runtime.backend.asarray(allowed), X_binned, np.uint16(1))
    labels = Labels.CLASSES if equation.classes else Labels.VALUES
    channels = equation.classes or equation.outcomes.shape[1]
    spec = ForestSpec(
        Training(X_binned, equation.outcomes, data.weights, NodeEquation.none(xp)),
        settings.rules(labels, channels, data.n_kept, int(allowed.sum())),
        sampling,
        Categories.of(runtime, schema, X_binned, sampling, equation.signals()),
    )
    return (
        spec if equation.treatments is None else spec.with_equation(equation.effect_splits(runtime))
    )
