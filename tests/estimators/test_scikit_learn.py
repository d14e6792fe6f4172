"""The estimators behave as scikit-learn's do, in its checks and in its tools."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from gpuforest import LocalLinearCausalForest
from tests import reference
from tests.common import make, smooth

pytestmark = pytest.mark.filterwarnings(r"ignore:\d+ of \d+ rows have no", "ignore:Poor overlap")


class AlternateRowsTreated(LocalLinearCausalForest):
    """Supplies the treatment that the checks know nothing of."""

    def fit(self, X, y, sample_weight=None):
        treatment = None if y is None else np.arange(len(np.asarray(y))) % 2
        return super().fit(X, y, treatment, sample_weight, propensity=0.5, outcome_mean=0)

    def score(self, X, y):
        return super().score(X, y, np.arange(len(y)) % 2, propensity=0.5, outcome_mean=0)


@estimator_checks.parametrize_with_checks(
    [
        make("regressor", 8),
        make("classifier", 100),  # class_weight needs trees enough for some to see each class
        make("local", 8),
        AlternateRowsTreated(8, min_samples_leaf=2, device="cpu"),
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{layout}_data": (
            "Trees draw rows, so a weight is not a repetition. scikit-learn's forests fail it too."
        )
        for layout in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["regressor", "classifier", "local"])
def test_column_names_are_kept_and_checked(kind):
    model = make(kind, 4)
    estimator_checks.check_dataframe_column_names_consistency(type(model).__name__, model)


def test_groups_are_routed_to_fit():
    (X, y), groups = smooth(), np.arange(200) // 5
    with sklearn.config_context(enable_metadata_routing=True):
        model = make("regressor").set_fit_request(groups=True)
        results = cross_validate(
            model, X, y, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True
        )
    for fitted in results["estimator"]:
        assert not np.ptp(reference.draws(fitted)[0].reshape(-1, 5), axis=1).any()


def test_a_treatment_is_routed_to_fit_and_score():
    (X, y), t = smooth(400), np.arange(400) % 2
    wanted = {"treatment": True, "propensity": True, "outcome_mean": True}
    with sklearn.config_context(enable_metadata_routing=True):
        model = make("causal").set_fit_request(**wanted).set_score_request(**wanted)
        search = GridSearchCV(model, {"ridge": [1e6, 0.1], "max_depth": [1]}, cv=2)
        search.fit(X, y * t, treatment=t, propensity=0.5, outcome_mean=y / 2)
    assert search.best_params_["ridge"] == 0.1


def test_scaling_in_a_pipeline_changes_nothing():
    X, y = smooth()
    pipeline = make_pipeline(StandardScaler(), model := make("local", honest=True))
    np.testing.assert_allclose(
        clone(pipeline).fit(X, y).predict(X, return_std=True),
        model.fit(X, y).predict(X, return_std=True),
        atol=1e-7,
    )


def test_partial_dependence_and_permutation_importance():
    X, y = smooth(400, noise=0.1)
    model = make("local").fit(X, y)
    dependence = partial_dependence(model, X, [1], grid_resolution=5)
    slope = np.polyfit(dependence["grid_values"][0], dependence["average"][0], 1)[0]
    assert slope == pytest.approx(2, abs=0.15)
    importances = permutation_importance(model, X, y, n_repeats=2, random_state=0).importances_mean
    assert importances[:2].min() > 0.3 > 0.03 > importances[2]


def test_out_of_bag_scores():
    X, y = smooth()
    w = np.arange(200) % 4
    model = make("regressor", 40, oob_score=True).fit(X, y, w)
    np.testing.assert_array_equal(model.oob_prediction_, model.predict_oob())
    assert model.oob_score_ == pytest.approx(r2_score(y, model.predict_oob(), sample_weight=w))
    model.set_params(oob_score=mean_absolute_error).fit(X, y)
    assert model.oob_score_ == mean_absolute_error(y, model.predict_oob())
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")

    labels = np.where(y > 2, "high", "low")
    model = make("classifier", 40, oob_score=True, class_weight="balanced").fit(X, labels, w)
    assert model.oob_score_ == pytest.approx(np.average(model.predict_oob() == labels, weights=w))


def test_class_weight_is_a_sample_weight():
    X, y = smooth()
    by_class = make("classifier", class_weight={True: 4}).fit(X, y > 2)
    by_row = make("classifier").fit(X, y > 2, np.where(y > 2, 4, 1))
    np.testing.assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


def test_balanced_classes_have_equal_total_weight():
    X, y = smooth()
    stump = make("classifier", 1, class_weight="balanced", bootstrap=False, min_samples_leaf=200)
    np.testing.assert_allclose(stump.fit(X, y > 2, np.exp(y)).predict_proba(X[:1]), 0.5)


def test_a_hundred_classes(device):
    X = np.arange(300)[:, None] // 3
    model = make("classifier", 1, bootstrap=False, device=device).fit(X, X[:, 0] * 7 % 100)
    np.testing.assert_array_equal(model.predict(X), X[:, 0] * 7 % 100)
