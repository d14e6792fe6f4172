import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error

EXAMPLES = Path(__file__).parents[1] / "examples"

plt.switch_backend("agg")


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_wages_give_the_known_return_to_schooling(capsys):
    script = example("wages")
    errors, slopes = script["main"](rows=10_000, n_estimators=50, device="cpu")
    *tables, y, y_test = script["load"](10_000)
    X, X_test = (pd.get_dummies(table).assign(squared=table.age**2) for table in tables)
    mincer = root_mean_squared_error(y_test, LinearRegression().fit(X, y).predict(X_test))
    assert max(errors.values()) < 1.02 * mincer
    assert 0.08 < np.nanmean(slopes) < 0.10
    assert np.isnan(slopes).mean() < 0.05
    assert "Device: cpu" in capsys.readouterr().out


def test_wages_on_cuda_agree_with_the_cpu(cuda, capsys):
    main, small = example("wages")["main"], {"rows": 600, "n_estimators": 8}
    errors, slopes = main(device="cuda", **small)
    assert "Device: cuda" in capsys.readouterr().out
    cpu_errors, cpu_slopes = main(device="cpu", **small)
    # CART trees are the same on both back ends; residual splits only in distribution.
    assert errors["random forest"] == pytest.approx(cpu_errors["random forest"], rel=1e-6)
    assert errors == pytest.approx(cpu_errors, rel=0.02)
    assert np.nanmean(slopes) == pytest.approx(np.nanmean(cpu_slopes), abs=0.01)


def test_softplus_shows_the_bias_at_the_edge(tmp_path):
    biases = example("softplus")["main"](tmp_path / "softplus.png", trees=200)
    plt.close("all")
    assert biases["Random forest"] < -abs(biases["Local linear forest"])
    assert plt.imread(tmp_path / "softplus.png").std() > 0


def test_fewer_features_make_trees_worse_and_less_alike():
    one_tree, correlation, forest = example("decorrelation")["main"](rows=1000, trees=40).T
    assert one_tree[-1] > one_tree[0]
    assert correlation[3] < correlation[0]
    np.testing.assert_allclose(forest, one_tree * (correlation + (1 - correlation) / 40), rtol=0.05)


def test_the_experiment_agrees_with_least_squares_within_schools():
    script = example("experiment")
    pupils = script["load"]().astype({"small": float})
    means = pupils.groupby("schoolidk", observed=True)[["small", "score"]].transform("mean")
    slope = np.polyfit(pupils.small - means.small, pupils.score - means.score, 1)[0]
    effect, error = script["fit"](script["load"](), trees=40).average_treatment_effect()
    assert abs(effect - slope) < error < slope / 2
