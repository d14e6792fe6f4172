"""What is drawn is read back from the axes, and compared with the estimators' own answers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from gpuforest import (
    LocalLinearCausalForest,
    LocalLinearForestRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    plot,
)
from gpuforest.plot.drawing import label_ends

plt.switch_backend("agg")

ROWS = 301
SETTINGS = {"n_estimators": 40, "device": "cpu", "random_state": 0}
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "a": rng.random(ROWS),
        "b": rng.random(ROWS),
        "shop": pd.Categorical(rng.choice(list("pqr"), ROWS, p=[0.2, 0.6, 0.2])),
    }
)
y = 3 * X.b + (X.shop == "r") + 0.1 * rng.normal(size=ROWS)
NUMBERS = X[["a", "b"]].to_numpy()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return LocalLinearForestRegressor(honest=True, **SETTINGS).fit(X, y)


def band(ax, grid):
    x, height = ax.collections[-1].get_paths()[0].vertices.T
    return [(height[x == point].min(), height[x == point].max()) for point in grid]


@pytest.mark.parametrize(("table", "feature"), [(X, "b"), (X, 1), (pl.from_pandas(X), "b")])
def test_fit_along_a_number_holds_the_rest_at_typical_values(model, table, feature):
    _, ax = plt.subplots()
    assert plot.fit_along(model, table, feature, y, level=0.8, ax=ax) is ax
    grid, fit = ax.lines[0].get_data()
    queries = pd.DataFrame({"a": X.a.median(), "b": grid, "shop": "q"})
    assert (grid[0], grid[-1], ax.get_xlabel()) == (X.b.min(), X.b.max(), "b")
    assert_allclose(fit, model.predict(queries))
    assert_allclose(band(ax, grid), model.confidence_interval(queries, 0.8))


def test_fit_along_a_category_at_a_given_row(model):
    ax = plot.fit_along(model, X, "shop", at=X[:1])
    assert [label.get_text() for label in ax.get_xticklabels()] == list("pqr")
    assert_allclose(ax.lines[0].get_ydata(), model.predict(X.iloc[[0] * 3].assign(shop=[*"pqr"])))


def test_a_forest_that_is_not_honest_shows_its_prediction_interval():
    model = RandomForestRegressor(**SETTINGS).fit(NUMBERS, y)
    ax = plot.fit_along(model, NUMBERS, 1)
    grid = ax.lines[0].get_xdata()
    queries = np.column_stack([np.full_like(grid, X.a.median()), grid])
    assert_allclose(band(ax, grid), model.prediction_interval(queries, 0.95))
    assert "95% prediction interval" in ax.get_legend_handles_labels()[1]


def test_a_causal_forest_shows_its_effect():
    treatment = np.arange(ROWS) % 2
    model = LocalLinearCausalForest(**SETTINGS).fit(X, y + 5 * treatment, treatment)
    ax = plot.fit_along(model, X, "a")
    assert_allclose(ax.lines[0].get_ydata(), 5, atol=0.5)
    assert "effect" in ax.get_ylabel()


def test_slopes_are_averaged_by_level(model):
    slopes = pd.Series(model.predict_slopes(X)[:, 1])
    ax = plot.slopes_along(model, X, "b", along="shop")
    assert_allclose(ax.lines[0].get_ydata(), slopes.groupby(X.shop, observed=True).mean())
    assert_allclose(plot.slopes_along(model, X, "b").lines[0].get_ydata().mean(), 3, rtol=0.1)


def test_an_honest_forests_slopes_have_a_band_and_a_dummy_names_its_levels():
    table = X.assign(shop=np.where(X.shop == "r", "rural", "city"))
    model = LocalLinearForestRegressor(honest=True, **SETTINGS).fit(table, y)
    slopes, errors = (part[:, 2] for part in model.predict_slopes(table, return_std=True))
    ax = plot.slopes_along(model, table, "shop", level=0.6827)
    assert ax.get_ylabel() == "shop: rural against city" and slopes.mean() > 0.8
    ends = pd.DataFrame({"low": slopes - errors, "high": slopes + errors}).groupby(table.shop)
    assert_allclose(np.array(ax.collections[-1].get_segments())[..., 1], ends.mean(), rtol=1e-4)


def test_neighbours_have_areas_in_proportion_to_their_weights(model):
    discs = plot.neighbours(model, X, X[5:6], ("a", "b")).collections[-1]
    centre = np.average(discs.get_offsets(), axis=0, weights=discs.get_sizes())
    assert_allclose(centre, (model.forest_weights(X[5:6]) @ NUMBERS)[0])


def test_the_tuning_curve_shows_every_trial_and_the_choice(model):
    *curves, chosen = plot.tuning_curve(model).lines
    errors = np.concatenate([curve.get_ydata() for curve in curves])
    assert_allclose(np.sort(errors), np.sort(model.tuning_results_["error"]))
    assert chosen.get_xdata()[0] == model.ridge_


def test_labels_of_curves_that_end_together_stand_apart():
    ax = plt.subplots()[1]
    ax.set(xlim=(0, 2), ylim=(0, 1))
    heights = [0.5, 0.5, 0.51, 0.53, 0.9]
    label_ends(ax, [(1, height, "150", "k") for height in heights])
    boxes = [text.get_window_extent() for text in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(heights)
    assert boxes[-1].x0 == boxes[0].x0


def test_a_classifier_gets_its_probabilities_along_a_calendar():
    frame = pd.DataFrame({"day": pd.date_range("2020-03-01", periods=ROWS, freq="W")})
    model = RandomForestClassifier(**SETTINGS).fit(frame, np.where(frame.index > 99, "new", "old"))
    ax = plot.fit_along(model, frame, "day")
    assert {line.get_label(): line.get_ydata()[0] for line in ax.lines} == {"new": 0, "old": 1}
    ticks = {tick.get_text(): tick.get_position()[0] for tick in ax.get_xticklabels()}
    assert ticks["2022"] == pd.Timestamp("2022-01-01").timestamp()


def test_mistakes_are_named(model):
    classifier = RandomForestClassifier(**SETTINGS).fit(X, y > 2)
    twofold = RandomForestClassifier(**SETTINGS).fit(X, NUMBERS > 0.5)
    for message, call in {
        "not one of X's 3 columns": lambda: plot.fit_along(model, X, "c"),
        "with one output": lambda: plot.fit_along(twofold, X, "a"),
        "not among linear_features_": lambda: plot.slopes_along(model, X, "shop"),
        "has no slopes": lambda: plot.slopes_along(classifier, X, "a"),
        "table of one row": lambda: plot.neighbours(model, X, X[:2]),
        "301 training rows": lambda: plot.neighbours(model, X[:9], X[:1]),
        "does not tune": lambda: plot.tuning_curve(classifier),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_pictures_of_a_study():
    arms = np.array(["control", "x", "z"])[np.arange(ROWS) % 3]
    model = LocalLinearCausalForest(**SETTINGS).fit(X, y + 5 * (arms == "z"), arms)
    ax = plot.fit_along(model, X, "a", y)
    assert_allclose([line.get_ydata().mean() for line in ax.lines], [0, 5], atol=0.5)
    assert len(ax.collections) == 2  # the bands, and no outcomes

    bars = plot.overlap(model).containers
    assert_allclose([each.datavalues.sum() for each in bars], [1, 1, 1])
    assert_allclose(
        [line.get_xdata()[0] for line in plot.effects(model).lines], model.effects_.mean(axis=0)
    )
    ranking = model.rank_average_treatment_effect(X.a)
    assert_allclose(
        plot.ranking_curve(ranking).lines[1].get_ydata(), ranking.curve[1].estimate[:, 1]
    )

    dose = LocalLinearCausalForest(**SETTINGS).fit(X, y, np.sin(np.arange(ROWS)))
    drawn = plot.overlap(dose).collections[0].get_offsets()
    assert_allclose(np.sort(drawn, axis=0), np.sort(np.c_[dose.propensity_, dose.treatment_], 0))
