"""The additive model."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import r2_score

from gpuforest.training.evidence import Normal, _invert_in_place
from tests.common import make, messy, rmse, smooth


def additive(**parameters):
    """Trees that cannot split, under a ridge that leaves them only the mean."""
    bare = {"min_samples_leaf": 1.0, "ridge": 1e12, "penalty": "moment", "split_rule": "cart"}
    return make("local", 40, additive=1, **bare | parameters)


def normal_equations(x, y):
    columns = np.c_[x, y, np.ones(len(y))]
    return Normal.of(columns.T @ columns)


def test_coefficients_are_those_of_a_dense_ridge():
    X, y = smooth(80, 6)
    ratios = np.array([3, 0.1, 1, 0.02, 50, 0.5])
    stacked = np.r_[np.c_[X, np.ones(80)], np.eye(6, 7) / np.sqrt(ratios)[:, None]]
    expected = np.linalg.lstsq(stacked, np.r_[y, np.zeros(6)])[0][:6]
    np.testing.assert_allclose(normal_equations(X, y).factor(ratios)[0], expected, rtol=1e-8)


@pytest.mark.parametrize("size", [1, 96, 300])
def test_a_cholesky_factor_is_inverted(size):
    x = np.random.default_rng(0).normal(size=(2 * size, size))
    lower = np.linalg.cholesky(x.T @ x)
    np.testing.assert_allclose(_invert_in_place(lower.copy()) @ lower, np.eye(size), atol=1e-13)


def test_the_prior_is_near_the_peak_of_the_evidence_and_drops_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 80))
    x -= x.mean(axis=0)
    y = x[:, :60] @ rng.normal(0, 0.1, 60) + rng.normal(size=300)
    y = (y - y.mean()) / y.std()
    ratios = normal_equations(x, y).best_ratios(np.eye(2).repeat([60, 20], axis=1))
    ratios = ratios.clip(max=np.median(ratios))  # the shared prior, without those of lone effects

    def evidence(factor):
        shape = np.eye(300) + factor * (x * ratios) @ x.T
        return multivariate_normal(cov=shape * (y @ np.linalg.solve(shape, y)) / 300).logpdf(y)

    assert evidence(1) > max(evidence(0.6), evidence(1.6))
    assert ratios[60:].max() < 0.05 * ratios[:60].min()


def test_curves_levels_gaps_and_sentinels_are_recovered(device):
    rng = np.random.default_rng(0)
    a, b, level = rng.random(1500), rng.lognormal(size=1500), rng.integers(30, size=1500)
    gap = rng.random(1500) < 0.1
    mean = np.where(gap, 3, np.sin(9 * a)) + np.log(b) + rng.normal(size=30)[level]
    X = pd.DataFrame({"a": np.where(gap, -999, a), "b": b, "level": pd.Categorical(level)})
    model = additive(device=device).fit(X[:1000], rng.normal(mean[:1000], 0.1))
    assert rmse(model.predict(X[1000:]), mean[1000:]) < 0.06
    assert model.feature_importances_.min() > 0.2


def test_a_new_level_is_predicted_as_the_lone_ones_were():
    """Two large makers build airliners. Small ones build light aircraft, many just one."""
    rng = np.random.default_rng(0)
    maker = np.r_[rng.integers(2, size=900), 2 + np.arange(100) // 4, 100 + np.arange(40)]
    seats = np.where(maker < 2, 150, 4) + rng.normal(size=len(maker))
    X = pd.DataFrame({"maker": pd.Categorical(maker), "light": maker >= 2})
    new = pd.DataFrame({"maker": [999], "light": [True]})
    model = make("local", 40, additive=1, linear_features=[]).fit(X, seats)
    assert abs(model.predict(new)[0] - 4) < 10


def test_a_gap_is_average_where_all_levels_are_common():
    rng = np.random.default_rng(0)
    level = rng.choice(3, 1000, p=[0.8, 0.1, 0.1])
    y = rng.normal(10 * level, 0.1)
    model = additive(categorical_features=[0]).fit(level[:, None], y)
    assert model.predict([[np.nan]])[0] == pytest.approx(y.mean(), abs=0.1)


def test_a_row_has_no_say_in_its_own_fit_or_its_groups():
    X, y, arguments = messy(400)
    own = arguments["groups"] == arguments["groups"][0]
    before, after = (
        additive().fit(X, each, **arguments)._model.first.additive for each in (y, y + 5 * own)
    )
    (fold,) = set(before.folds[own & (arguments["sample_weight"] > 0)])
    # Terms are centred on all rows, and the evidence starts from the spread of all of y.
    moved = np.ptp(after.heights - before.heights, axis=1)
    assert moved[fold] < 0.1 * np.median(moved)


@pytest.mark.parametrize("rows", [100, 1100])
def test_noise_does_not_look_like_signal_out_of_bag(rows):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(rows, 40)), rng.normal(size=rows)
    assert r2_score(y, additive().fit(X, y).predict_oob()) < 0.01


def test_weights_count():
    X, _ = smooth(600)
    up = np.arange(600) % 2
    model = additive().fit(X, (2 * up - 1) * np.sin(6 * X[:, 0]), np.where(up, 9, 1))
    assert np.polyfit(np.sin(6 * X[:, 0]), model.predict(X), 1)[0] == pytest.approx(0.8, abs=0.08)


def test_a_column_that_may_not_be_split_enters_only_as_a_line():
    X, y = smooth(500, noise=0.05)
    model = additive(split_features=[1], linear_features=[0, 1]).fit(X, y + 5 * X[:, 2])
    along = np.linspace([0.1, 0.5, 0], [0.9, 0.5, 1], 9)
    np.testing.assert_allclose(np.diff(model.predict(along), 2), 0, atol=1e-6)


def test_beyond_the_data_a_trend_goes_on_and_then_levels_off():
    x = np.linspace(0, 1, 300)
    predicted = additive().fit(x[:, None], 2 * x).predict([[-50], [-3], [-0.5], [1.5], [4], [50]])
    np.testing.assert_allclose(predicted[2:4], [-1, 3], atol=0.05)
    np.testing.assert_allclose(predicted[[0, 5]], predicted[[1, 4]], atol=1e-6)


def test_a_curve_that_levelled_off_in_a_long_tail_stays_level_beyond_it():
    x = np.random.default_rng(0).lognormal(0, 1.2, 300)
    far = additive().fit(x[:, None], np.tanh(x / 3)).predict([[3 * x.max()]])
    assert far == pytest.approx(1, abs=0.1)


def test_tuning_takes_it_for_curves_and_not_for_a_step():
    X, _ = smooth(1500, 6)
    noise = np.random.default_rng(1).normal(0, 0.3, 1500)
    assert make("local", 60).fit(X, np.sin(8 * X).sum(axis=1) + noise).additive_ == 1
    assert make("local", 60).fit(X, 5 * (X[:, 0] > 0.5) + noise).additive_ == 0


def test_its_own_noise_reaches_the_errors():
    """The forest cannot tell a level apart here, so only the additive model's errors can cover."""
    rng = np.random.default_rng(0)
    level, effects = rng.integers(100, size=(1000, 1)), rng.normal(size=100)
    model = additive(honest=True, categorical_features=[0])
    model.fit(level, rng.normal(effects[level[:, 0]]))
    estimates, errors = model.predict(np.arange(100)[:, None], return_std=True)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(rmse(estimates, effects), rel=0.25)


def test_the_sample_keeps_its_share_of_a_large_table(monkeypatch):
    (X, y), (queries, truth) = smooth(20_000, noise=1), smooth(noise=0, seed=1)
    monkeypatch.setattr("gpuforest.training.smoothing._SAMPLE_ROWS", (500, 500))
    capped = rmse(additive().fit(X, y).predict(queries), truth)
    monkeypatch.setattr("gpuforest.training.smoothing._LARGE_TABLE", 1000)
    assert rmse(additive().fit(X, y).predict(queries), truth) < capped / 2
