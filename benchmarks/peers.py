"""Which peers are installed, and their answers with default settings.

Each answer is a pure function of its arguments, so `joblib.Memory` can keep it.
"""

import shutil
import sys
from functools import cache
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

from benchmarks import grf


@cache
def installed(peer):
    """Whether a peer, named as its module, can run. Says so once if it cannot."""
    found = bool(shutil.which("Rscript") if peer == "grf" else find_spec(peer))
    if not found:
        reason = "no Rscript on PATH" if peer == "grf" else "not installed"
        print(f"Skipping {peer}: {reason}", file=sys.stderr)
    return found


def grf_local_linear(problem, trees, seed):
    outputs, _ = grf.run("ll_regression_forest", problem, ["predict"], trees, seed)
    return outputs["predict"]


def grf_local_linear_std(problem, trees, seed):
    """Predictions and their standard errors."""
    outputs, _ = grf.run("ll_regression_forest", problem, ["predict_std"], trees, seed)
    return outputs["predict_std"].reshape(2, -1)


def grf_causal(problem, trees, seed):
    """Effects at the queries, and the average effect with its standard error."""
    stages, shape = ["predict", "average_effect"], problem.truth.shape
    outputs, _ = grf.run(grf.effect_forest(problem), problem, stages, trees, seed)
    effects, average = outputs["predict"], outputs["average_effect"]
    return effects.reshape(shape, order="F"), average.reshape(2, *shape[1:])


def sklearn_forest(problem, seed):
    model = RandomForestRegressor(n_jobs=-1, random_state=seed)
    return model.fit(problem.X, problem.y).predict(problem.queries)


def sklearn_boosting(problem, seed):
    model = HistGradientBoostingRegressor(random_state=seed)
    return model.fit(problem.X, problem.y).predict(problem.queries)


def _as_categories(problem):
    """The training rows and the queries, with text as categories. A gap in it is a level."""
    frame = (
        pd.DataFrame(np.r_[problem.X, problem.queries])
        if isinstance(problem.X, np.ndarray)
        else pd.concat([problem.X, problem.queries])
    )
    text = frame.select_dtypes(exclude=["number", "bool"]).columns
    frame = frame.assign(
        **{name: frame[name].fillna("(gap)").astype(str).astype("category") for name in text}
    )
    return frame.iloc[: len(problem.y)], frame.iloc[len(problem.y) :], list(text)


def catboost(problem, seed):
    from catboost import CatBoostRegressor

    X, queries, categories = _as_categories(problem)
    model = CatBoostRegressor(
        random_seed=seed, cat_features=categories, silent=True, allow_writing_files=False
    )
    return model.fit(X, problem.y).predict(queries)


def lightgbm(problem, seed):
    from lightgbm import LGBMRegressor

    X, queries, _ = _as_categories(problem)
    return LGBMRegressor(random_state=seed, verbose=-1).fit(X, problem.y).predict(queries)


def quantile_forest(problem, levels):
    from quantile_forest import RandomForestQuantileRegressor

    model = RandomForestQuantileRegressor(n_jobs=-1, random_state=0)
    return model.fit(problem.X, problem.y).predict(problem.queries, quantiles=list(levels))


def econml_causal(problem, trees, seed):
    from econml.dml import CausalForestDML

    model = CausalForestDML(discrete_treatment=True, n_estimators=trees, random_state=seed)
    return model.fit(problem.y, problem.treatment, X=problem.X).effect(problem.queries)
