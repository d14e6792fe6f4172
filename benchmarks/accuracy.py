"""Test error with default settings, beside CatBoost, LightGBM, grf and scikit-learn."""

from functools import partial

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold, cross_val_score

from benchmarks import designs, peers
from benchmarks.report import rmse
from benchmarks.study import Study, averaged, with_ratios
from benchmarks.tables import HELD_OUT, class_table, prepare

# name: (mean, rows, columns, noise, repetitions)
SIMULATIONS = {
    "friedman_1000": (designs.friedman, 1000, 10, 5, 5),
    "friedman_5000": (designs.friedman, 5000, 30, 5, 3),
    "friedman_100000": (designs.friedman, 100_000, 20, 5, 1),
    "softplus": (designs.softplus, 500, 20, 1, 5),
    "step": (designs.step, 2000, 10, 1, 5),
    "nearly_linear": (designs.nearly_linear, 80_000, 18, 3, 1),
}
CLASS_TABLES = {
    "breast_cancer": partial(load_breast_cancer, return_X_y=True),
    "digits": partial(load_digits, return_X_y=True),
    "diamonds": partial(class_table, "diamonds", "cut"),
    "ames": partial(class_table, "ames", "Neighborhood"),
    "cps_wage": partial(class_table, "cps_wage", "gender"),
}
# grf's 500 trees would take minutes and gigabytes from this size on.
LARGE_ROWS, LARGE_GRF_TREES = 100_000, 200
PEERS = ("grf", "sklearn forest", "boosting", "catboost", "lightgbm")


def grf_trees(study, rows):
    trees = study.options.peer_trees
    return trees if rows < LARGE_ROWS else min(trees, LARGE_GRF_TREES)


def our_error(study, estimator, problem, seed=0):
    return rmse(study.fit(estimator, problem, seed).predict(problem.queries), problem.truth)


def errors(study, problem, seed=0):
    predictions = {}
    if peers.installed("grf"):
        trees = grf_trees(study, len(problem.y))
        predictions["grf"] = study.cached(peers.grf_local_linear)(problem, trees, seed)
    predictions["sklearn forest"] = study.cached(peers.sklearn_forest)(problem, seed)
    predictions["boosting"] = study.cached(peers.sklearn_boosting)(problem, seed)
    row = {name: rmse(prediction, problem.truth) for name, prediction in predictions.items()}
    return row | boosters(study, problem, seed)


def boosters(study, problem, seed=0):
    """Our error, and those of the peers that take categories."""
    row = {
        peer.__name__: rmse(study.cached(peer)(problem, seed), problem.truth)
        for peer in (peers.catboost, peers.lightgbm)
        if peers.installed(peer.__name__)
    }
    if study.ours:
        row["ours"] = our_error(study, "LocalLinearForestRegressor", problem, seed)
    return row


def raw_frames(study, held_out):
    rows = [
        {"case": name, **boosters(study, prepare(name, frame, raw=True))}
        for name, frame in study.tables()
        if (name in HELD_OUT) == held_out
    ]
    return with_ratios(rows, "ours", PEERS)


def design(study):
    """Local linear forest: test RMSE on the raw frames that the defaults were designed on"""
    return raw_frames(study, held_out=False)


def held_out(study):
    """Local linear forest: test RMSE on the raw frames that were held out"""
    return raw_frames(study, held_out=True)


def real(study):
    """Local linear forest: test RMSE on real tables, coded as numbers"""
    rows = [{"case": name, **errors(study, prepare(name, frame))} for name, frame in study.tables()]
    return with_ratios(rows, "ours", PEERS)


def simulated(study):
    """Local linear forest: RMSE against the true mean"""
    rows = []
    for name, (mean, n, p, noise, repetitions) in study.picked(SIMULATIONS):
        runs = [
            errors(study, designs.regression(mean, n, p, noise, seed), seed)
            for seed in study.seeds(repetitions)
        ]
        rows.append({"case": name, "grf trees": grf_trees(study, n), **averaged(runs)})
    return with_ratios(rows, "ours", PEERS)


def forest(study):
    """Random forest: test RMSE on real tables"""
    rows = []
    for name, frame in study.tables():
        problem = prepare(name, frame)
        theirs = study.cached(peers.sklearn_forest)(problem, 0)
        rows.append({"case": name, "sklearn": rmse(theirs, problem.truth)})
        if study.ours:
            rows[-1]["ours"] = our_error(study, "RandomForestRegressor", problem)
    return with_ratios(rows, "ours", ["sklearn"])


def classes(study):
    """Random forest: cross-validated accuracy in percent on real classes, over three seeds"""
    import gpuforest

    def accuracy(model, X, y):
        folds = KFold(3, shuffle=True, random_state=0)
        seeded = (model.set_params(random_state=seed) for seed in range(3))
        return 100 * float(np.mean([cross_val_score(each, X, y, cv=folds) for each in seeded]))

    rows = []
    for name, read in study.picked(CLASS_TABLES):
        X, y = read()
        ours = accuracy(gpuforest.RandomForestClassifier(device=study.options.device), X, y)
        theirs = accuracy(RandomForestClassifier(n_jobs=-1), X, y)
        rows.append({"case": name, "sklearn": theirs, "ours": ours, "difference": ours - theirs})
    return rows


def frames(study):
    """Local linear forest: test RMSE from frames with text or gaps, and from their coded copies"""
    rows = []
    for name, frame in study.tables() if study.ours else ():
        if frame.select_dtypes("number").dropna(axis=1).shape == frame.shape:
            continue
        raw, coded = (
            our_error(study, "LocalLinearForestRegressor", prepare(name, frame, raw))
            for raw in (True, False)
        )
        rows.append({"case": name, "raw": raw, "coded": coded})
    return with_ratios(rows, "raw", ["coded"])


if __name__ == "__main__":
    Study(__doc__, [design, held_out, real, simulated, forest, classes, frames]).run()
