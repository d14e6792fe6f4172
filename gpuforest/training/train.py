"""The one way to train a forest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.backends.flags import any_true
from gpuforest.backends.layout import Array, Labels, Sampling, Training
from gpuforest.backends.nested import map_arrays
from gpuforest.backends.runtime import Runtime
from gpuforest.data.dataset import Dataset
from gpuforest.forest.growing import ForestSpec, grow_forest
from gpuforest.forest.levels import Categories
from gpuforest.forest.model import Forest
from gpuforest.forest.neighbours import whole_leaves
from gpuforest.forest.sampling import Stream, subsample, tree_keys
from gpuforest.local.equation import Equation, residual_splits
from gpuforest.local.features import Features, for_splitting, read_features
from gpuforest.local.model import LocalModel
from gpuforest.training.bounds import piled_ends, prediction_bounds
from gpuforest.training.fitted import FittedForest, Report
from gpuforest.training.importances import as_shares, explained_variances
from gpuforest.training.penalty import PenaltyChoice, choose_penalty
from gpuforest.training.pilots import Candidate, choose_trees
from gpuforest.training.screening import choose_features
from gpuforest.training.settings import LocalSettings, Settings, splittable
from gpuforest.training.smoothing import fit_additive
from gpuforest.training.tuning import Tuner, tuning_rows

# Tuning needs rows out of bag. If trees draw more than this share, it grows so many that draw less.
_MOST_DRAWN, _STAND_IN_TREES = 0.75, 128
# A forest falls short of its pilot's forecast if it is worse by this share and two standard errors.
_SHORTFALL = 0.02
_COMPARED_TREES = 16  # which between them have drawn nearly every row
_ORIGIN_ROWS = 1000  # whose median is a typical y


class _Grown(NamedTuple):
    leaf: int
    forest: Forest
    gains: np.ndarray  # (p,)
    choice: PenaltyChoice


def train(runtime: Runtime, data: Dataset, equation: Equation, settings: Settings) -> FittedForest:
    """Settle every choice that `settings` leave open, and grow the forest.

    Trees are grown by `runtime.executor`, if it has one. The result depends on the seed alone.
    """
    if settings.local is None:
        return train_random_forest(runtime, data, equation, settings)
    return _train_local_forest(runtime, data, equation, settings, settings.local)


def train_random_forest(
    runtime: Runtime,
    data: Dataset,
    equation: Equation,
    settings: Settings,
    earlier: Forest | None = None,
) -> FittedForest:
    """The `earlier` trees, grown on the same data, are kept. Importances are of the new ones."""
    spec = _plain_spec(runtime, data, equation, settings, settings.sampling(runtime, data))
    spec.training = spec.training._replace(scale=data.scale)
    if equation.guides is not None:
        spec = replace(spec.with_targets(equation.guides), averaged=equation.outcomes)
    if settings.min_weight_fraction_leaf:
        weight = settings.min_weight_fraction_leaf * _tree_weight(runtime, data, spec.sampling)
        spec = spec.with_rules(min_leaf_weight=float(weight))
    spec = replace(spec, leaf_means=True, pruning=settings.pruning)
    if earlier is not None and equation.classes:
        _refuse_other_targets(runtime, spec, earlier)
    first = None if earlier is None else runtime.backend.to_host(earlier.seeds.keys)
    keys = tree_keys(settings.seed, Stream.FOREST, settings.n_trees, first)
    if earlier is None:
        forest, gains = grow_forest(runtime, spec, keys)
    elif earlier.n_trees < settings.n_trees:
        more, gains = grow_forest(runtime, spec, keys[earlier.n_trees :])
        forest = earlier.followed_by(runtime, more)
    else:
        forest, gains = earlier, np.zeros((1, data.X_binned.shape[1]))

    rows = len(data.X_binned)
    no_features = Features.none(runtime), runtime.xp.empty((rows, 0), np.float32)
    sample = slice(None, None, 1 + rows // _ORIGIN_ROWS)
    models = [
        LocalModel.unpenalised(runtime, Equation(y[:, None]), *no_features, data.weights, sample)
        for y in (() if equation.classes else equation.outcomes.T)
    ]
    for model in models:
        model.support = piled_ends(runtime, data, model.data.y)
    fitted = FittedForest(forest, models, data.weights, spec.rules.channels)
    fitted.report = Report(as_shares(as_shares(gains).sum(axis=0)), spec.rules.min_samples_leaf)
    return fitted


def _refuse_other_targets(runtime: Runtime, spec: ForestSpec, earlier: Forest) -> None:
    """A classifier keeps no labels, but its leaves' means show what they were."""
    some = replace(earlier).first(_COMPARED_TREES)
    means = runtime.backend.leaf_means(whole_leaves(runtime, some), spec.training, spec.rules)
    if any_true(~runtime.xp.isclose(means, earlier.means[: len(means)])):
        raise ValueError("warm_start adds trees on the same training rows, but y changed.")


def _tree_weight(runtime: Runtime, data: Dataset, sampling: Sampling) -> float:
    """The expected sum of weight × draws over the rows that choose a tree's splits."""
    to_host = runtime.backend.to_host
    whole = to_host(data.keep(runtime, data.weights)).sum() if data.weights.size else data.n_kept
    return whole * (sampling.n_splitting or to_host(sampling.limits).sum()) / data.n_clusters


def _train_local_forest(
    runtime: Runtime, data: Dataset, equation: Equation, settings: Settings, local: LocalSettings
) -> FittedForest:
    sampling = tuning_sampling = settings.sampling(runtime, data)
    if int(sampling.limits[0]) > (most := max(1, int(_MOST_DRAWN * data.n_clusters))):
        tuning_sampling = subsample(runtime, data, most)
    rows = tuning_rows(runtime, data, settings.seed)
    plain = _plain_spec(runtime, data, equation, settings, tuning_sampling)

    columns = choose_features(
        runtime, data, plain, equation, local.linear_features, rows, settings.seed
    )
    model = _local_model(runtime, data, equation, local, columns, rows)
    base = Tuner(runtime, model, rows, local.penalty, local.ridge)
    smoothed = fit_additive(runtime, data, model, settings) if any(local.additive_shares) else None
    specs = _by_rule(runtime, plain, model, local)

    def candidate(rule: str, share: float) -> Candidate:
        if not (smoothed and share):
            return Candidate(rule, base, specs[rule])
        y = data.mask(runtime, equation.outcomes - share * smoothed().out_of_fold)
        tuner = replace(base, model=_with_y(runtime, model, y[:, 0], rows), additive_share=share)
        return Candidate(rule, tuner, specs[rule].with_targets(y))

    sizes, shares = settings.leaf_rows(data.n_kept), local.additive_shares if smoothed else (0.0,)
    (rule, tuner, spec), forecast = choose_trees(candidate, tuple(specs), shares, sizes, settings)
    model, share = tuner.model, tuner.additive_share

    def grow(leaf: int) -> _Grown:
        keys = tree_keys(settings.seed, Stream.FOREST, settings.trees(data.n_kept, leaf))
        sized = spec.with_rules(min_samples_leaf=leaf)
        forest, gains = grow_forest(runtime, replace(sized, sampling=sampling), keys)
        judged, gains = forest, gains.mean(axis=0)
        if tuning_sampling is not sampling:
            judged, _ = grow_forest(runtime, sized, keys[:_STAND_IN_TREES])
        choice = choose_penalty(tuner, judged, gains[columns], rule, leaf, len(sizes) > 1)
        return _Grown(leaf, forest, gains, choice)

    # A pilot's subtrees are not quite leaves grown to their size: those cannot part a level that
    # has fewer rows. If the forest falls short, smaller leaves are tried for as long as they help.
    best = grow(spec.rules.min_samples_leaf)
    while best.leaf > sizes[0] and tuner.worse(best.choice.errors, forecast, _SHORTFALL, 2):
        best.forest.leaves = None  # to make room
        smaller = grow(max(sizes[0], best.leaf // 3))
        if tuner.worse(smaller.choice.errors, best.choice.errors, 0, 0):
            break
        best = smaller

    model.penalty = map_arrays(best.choice.penalty, runtime.backend.asarray)
    fitted = FittedForest(best.forest, [model], data.weights, model.blocks.reported)
    explained = explained_variances(runtime, model, rule, best.gains, best.choice.slopes)
    if smoothed and share:
        additive, variances, _ = smoothed()
        fitted.additive = replace(additive, heights=share * additive.heights)
        # The forest has seen what that left of each trend, which is (1 - share)² of it.
        explained = explained + (1 - (1 - share) ** 2) * variances
    found = tuner.finds_signal(best.choice.errors), tuner.finds_misses(best.choice.errors)
    fitted.report = Report(as_shares(explained), best.leaf, rule, share, *found, tuner.table())
    return fitted


def _with_y(runtime: Runtime, model: LocalModel, y: Array, sample: Array) -> LocalModel:
    """The same model for a part of its y, which no longer piles up at any end."""
    origin = float(np.median(runtime.backend.to_host(y[sample])))
    bounds = model.bounds and prediction_bounds(runtime, y, (None, None))
    return replace(model, data=model.data._replace(y=y), y_origin=origin, bounds=bounds)


def _local_model(
    runtime: Runtime,
    data: Dataset,
    equation: Equation,
    local: LocalSettings,
    columns: list[int],
    sample: Array,
) -> LocalModel:
    """All of it but the penalty."""
    # Without a penalty, a fit is the same from any origin, and steadiest from within the data.
    ranged = local.robust or local.ridge == 0
    features, values = read_features(runtime, data, columns, sample, local.robust, ranged)
    model = LocalModel.unpenalised(runtime, equation, features, values, data.weights, sample)
    if local.robust and equation.treatments is None:
        model.support = piled_ends(runtime, data, model.data.y)
        model.bounds = prediction_bounds(runtime, model.data.y, model.support)
    return model


def _by_rule(
    runtime: Runtime, plain: ForestSpec, model: LocalModel, local: LocalSettings
) -> dict[str, ForestSpec]:
    """The trees of each split rule to choose from."""
    if model.blocks.treatments:
        return {"effect": plain}
    if not model.blocks.features:  # with nothing to regress on, residual splits are the plain ones
        return {local.split_rules[0]: plain}
    specs = dict.fromkeys(local.split_rules, plain)
    if "residual" in specs:
        features = for_splitting(runtime, model.features, model.data.linear)
        specs["residual"] = plain.with_equation(residual_splits(runtime, features))
    return specs


def _plain_spec(
    runtime: Runtime, data: Dataset, equation: Equation, settings: Settings, sampling: Sampling
) -> ForestSpec:
    """Trees that split on the outcomes, or if there are treatments, on their effects."""
    schema, X_binned = data.bin_mapper.schema, data.X_binned
    allowed = splittable(schema, settings.split_features)
    mask = None if allowed.all() else runtime.backend.asarray(allowed)
    labels = (
        Labels.CLASSES if equation.classes and equation.outcomes.shape[1] == 1 else Labels.VALUES
    )
    channels = equation.classes or equation.outcomes.shape[1]
    levels = {column: count for column, count in schema.unordered.items() if allowed[column]}
    spec = ForestSpec(
        Training.plain(runtime.xp, X_binned, equation.outcomes, data.weights),
        settings.rules(labels, channels, data.n_kept, allowed),
        sampling,
        Categories.of(runtime, levels, X_binned, data.clusters, equation.signals()),
        mask,
    )
    if equation.treatments is None:
        return spec
    return spec.with_equation(equation.effect_splits(runtime))
