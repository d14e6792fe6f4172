"""Given grf's centring and effects, every summary equals grf's."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gpuforest.inference.scores import arm_scores
from tests.common import make

FIXTURE = json.loads((Path(__file__).parents[1] / "fixtures/grf/summaries.json").read_text())
DATA = SimpleNamespace(**{name: np.array(each) for name, each in FIXTURE["inputs"].items()})


@pytest.fixture(params=FIXTURE["designs"])
def grf(request):
    rows = {
        "sample_weight": DATA.weights if request.param in ("weights", "both") else None,
        "groups": DATA.groups if request.param in ("groups", "both") else None,
    }
    return SimpleNamespace(rows=rows, **FIXTURE["designs"][request.param])


def like_grf(grf, part="causal", kind="causal", factors=(DATA.treatment,)):
    given = {name: np.array(each) for name, each in getattr(grf, part).items()}
    effects, scores = given.pop("effects"), given.pop("scores")
    model = make(kind, 2, ridge=1.0).fit(DATA.X, DATA.y, *factors, **grf.rows, **given)
    model.effects_, model.scores_ = effects, scores
    return model


def assert_equal(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-7)


@pytest.mark.parametrize("target", ["all", "treated", "control", "overlap"])
def test_averages(grf, target):
    assert_equal(like_grf(grf).average_treatment_effect(target=target), getattr(grf, target))


def test_a_subset(grf):
    assert_equal(like_grf(grf).average_treatment_effect(DATA.X[:, 0] > 0.5), grf.subset)


def test_projection(grf):
    assert_equal(like_grf(grf).best_linear_projection(DATA.X[:, :2]), grf.projection)


def test_calibration(grf):
    assert_equal(like_grf(grf).calibration_test(), grf.calibration)


@pytest.mark.parametrize("target", ["autoc", "qini"])
def test_ranking(grf, target):
    """Errors are from random half-samples: 200 of them differ from grf's 4,000 by about 5%."""
    found = like_grf(grf).rank_average_treatment_effect(DATA.priorities, target)
    (estimate, error), (curve, errors) = getattr(grf, target).values()
    assert_equal(found.estimate, estimate)
    assert found.std_error == pytest.approx(error, rel=0.15)
    np.testing.assert_allclose(found.curve[1].estimate[1::2], curve, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(found.curve[1].std_error[1::2], errors, rtol=0.15, atol=1e-9)


def test_several_arms(grf):
    model = like_grf(grf, "arms", factors=[DATA.arm])
    assert_equal(model.average_treatment_effect(), grf.arms_all)
    arms, chances = DATA.arm.astype(int) - 1, model.propensity_
    centred = (np.eye(3)[arms] - chances)[:, 1:]
    residuals = DATA.y - model.outcome_mean_ - (centred * model.effects_).sum(axis=1)
    scores = arm_scores(model.effects_, residuals, arms, chances, np.full(200, 1 / 200))
    np.testing.assert_allclose(scores, model.scores_, atol=1e-8)


def test_an_instrument(grf):
    model = like_grf(grf, "instrumental", "instrumental", [DATA.uptake, DATA.instrument])
    assert_equal(model.average_treatment_effect(), grf.instrumental_all)
