"""The defaults are statistically sound. Full measurements belong to the benchmarks."""

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.datasets import load_digits

from tests.common import friedman, make, rmse, smooth


def test_errors_beside_scikit_learns_forest():
    (X, y), (queries, truth) = friedman(1000, 10, 1), friedman(1000, 10, 0, seed=1)
    peer = sklearn.ensemble.RandomForestRegressor(60, max_features=3, random_state=0)
    theirs, plain, local = (
        rmse(model.fit(X, y).predict(queries), truth)
        for model in (peer, make("regressor", 60, max_features=3), make("local", 60))
    )
    assert plain == pytest.approx(theirs, rel=0.05)
    assert local < 0.6 * theirs


def test_the_classifier_reads_digits():
    model = make("classifier", 100, oob_score=True).fit(*load_digits(return_X_y=True))
    assert model.oob_score_ > 0.965


def test_slopes_on_friedmans_function():
    X, y = friedman(5000, 10, 1)
    model = make("local", 60).fit(X, y)
    np.testing.assert_allclose(model.predict_slopes(X[:500]).mean(axis=0)[3:5], [10, 5], rtol=0.05)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[:5].min() > model.feature_importances_[5:].max()


def test_confidence_intervals_cover_the_mean():
    covered, widths = [], []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 1, (700, 5))
        mean = np.logaddexp(0, 6 * X[:, 0])
        model = make("local", 300, honest=True).fit(X[:500], rng.normal(mean[:500], np.sqrt(20)))
        low, high = model.confidence_interval(X[500:]).T
        covered.append((low < mean[500:]) & (mean[500:] < high))
        widths.append(high - low)
    # The errors of noise alone give a width of 3.37.
    assert np.mean(covered) > 0.92 and np.mean(widths) < 1.35 * 3.37


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_prediction_intervals_cover_new_rows_and_widen_with_the_noise(kind):
    X, mean = smooth(6000, noise=0)
    noisy = X[:, 1] > 0.5
    y = np.random.default_rng(1).normal(mean, np.where(noisy, 1, 0.2))
    model = make(kind, 60, min_samples_leaf=5).fit(X[:3000], y[:3000])
    low, high = model.prediction_interval(X[3000:]).T
    assert 0.875 < np.mean((low <= y[3000:]) & (y[3000:] <= high)) < 0.925
    assert np.mean((high - low)[noisy[3000:]]) > 2 * np.mean((high - low)[~noisy[3000:]])
    assert (np.diff(model.predict_quantiles(X[:200], np.linspace(0, 1, 21))) >= 0).all()


@pytest.mark.parametrize("binary", [True, False])
def test_effects_under_confounding(binary):
    rng = np.random.default_rng(0)
    X = rng.random((3000, 4))
    effect, propensity = 2 * X[:, 0], 0.2 + 0.6 * X[:, 1]
    t = rng.random(3000) < propensity if binary else rng.normal(propensity, 0.5)
    y = 5 * X[:, 1] + t * effect + rng.normal(0, 0.5, 3000)
    model = make("causal", 100).fit(X[:2000], y[:2000], t[:2000])
    assert rmse(model.predict(X[2000:]), effect[2000:]) < 0.2
    for subset in (np.arange(2000), X[:2000, 0] > 0.5):
        estimate, error = model.average_treatment_effect(subset)
        assert abs(estimate - effect[:2000][subset].mean()) < 3 * error < 0.15
    blind = make("causal", split_features=[3], linear_features=[]).fit(X[:2000], y[:2000], t[:2000])
    held_out = X[2000:], y[2000:], t[2000:]
    assert model.score(*held_out) > blind.score(*held_out)


def test_copies_within_groups_do_not_shrink_the_average_effects_error():
    X, y = smooth(300)
    t, errors = np.arange(300) % 2, []
    for rows in (np.arange(300), np.arange(1200) // 4):
        model = make("causal", 40).fit(X[rows], y[rows], t[rows], groups=rows, propensity=0.5)
        errors.append(model.average_treatment_effect().std_error)
    assert errors[1] == pytest.approx(errors[0], rel=0.25)


def test_the_average_effects_error_is_the_weighted_sandwich():
    (X, y), rng = smooth(300), np.random.default_rng(1)
    w, groups = rng.lognormal(size=300), rng.integers(60, size=300)
    model = make("causal", 40).fit(X, y, np.arange(300) % 2, w, groups, propensity=0.5)
    deviations = w * (model.scores_ - np.average(model.scores_, weights=w)) / w.sum()
    sums = np.array([deviations[groups == group].sum() for group in np.unique(groups)])
    expected = np.sqrt(sums @ sums * len(sums) / (len(sums) - 1))
    assert model.average_treatment_effect().std_error == pytest.approx(expected)


def test_poor_overlap_is_a_warning_with_the_share_of_rows():
    X, y = smooth()
    propensity = np.where(np.arange(200) < 50, 0.01 + 0.98 * (np.arange(200) % 2), 0.5)
    with pytest.warns(UserWarning, match=r"overlap: for 25\.0%"):
        make("causal").fit(X, y, np.arange(200) % 2, propensity=propensity)
