"""Errors of treatment effects beside grf and EconML, and coverage of the average effect."""

import warnings
from functools import partial

import numpy as np
from scipy.stats import norm

from benchmarks import designs, peers
from benchmarks.report import rmse
from benchmarks.study import Study, averaged, with_ratios

FIRST_SEED = 200  # those below were seen while the defaults were designed
_SHAPES = {"smooth": designs.gentle_effect, "stepped": designs.stepped_effect}
_PAPER = {
    "steep": partial(designs.experiment, designs.steep_effect),
    "gentle": partial(designs.experiment, designs.gentle_effect),
    "confounded": partial(designs.experiment, designs.gentle_effect, confounded=True),
}
# Each design is a function of a seed, and of the number of queries.
EFFECTS = {
    **{f"{name}_{n}": partial(make, n) for name, make in _PAPER.items() for n in (400, 1200)},
    **{f"nie_wager_{setup}": partial(designs.nie_wager, setup, 1000) for setup in "ABCD"},
    "clustered": partial(designs.clustered_trial, 1000),
    "rare": partial(designs.rare_treatment, 5000),
    **{
        f"{make.__name__}_{name}_{n}": partial(make, effect, n)
        for make in (designs.three_arms, designs.encouragement)
        for name, effect in _SHAPES.items()
        for n in (4000, 16000)
    },
}
AVERAGES = {
    "confounded": partial(_PAPER["confounded"], 800),
    "clustered": EFFECTS["clustered"],
    "rare": partial(designs.rare_treatment, 4000, share=0.008),
    "rare_known": partial(designs.rare_treatment, 4000, share=0.008, known=True),
}


def fit(study, problem, seed):
    kind = "Causal" if problem.instrument is None else "Instrumental"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Poor overlap")
        return study.fit(f"LocalLinear{kind}Forest", problem, seed)


def effect_errors(study, problem, seed):
    effects, trees = {}, study.options.peer_trees
    if peers.installed("grf"):
        effects["grf"], _ = study.cached(peers.grf_causal)(problem, trees, seed)
    if len(problem.factors) == problem.truth.ndim == 1 and peers.installed("econml"):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            effects["econml"] = study.cached(peers.econml_causal)(problem, trees, seed)
    row = {name: rmse(effect, problem.truth) for name, effect in effects.items()}
    if study.ours:
        ours, errors = fit(study, problem, seed).predict(problem.queries, return_std=True)
        covered = abs(ours - problem.truth) <= norm.ppf(0.975) * errors
        row |= {"ours": rmse(ours, problem.truth), "coverage": float(covered.mean())}
    return row


def effects(study):
    """RMSE of the effect at new points, and the coverage of our 95% intervals"""
    rows = []
    for name, design in study.picked(EFFECTS):
        seeds = study.seeds(2 if len(design().y) > 10_000 else 5)
        runs = [effect_errors(study, design(seed=seed + FIRST_SEED), seed) for seed in seeds]
        rows.append({"case": name, **averaged(runs)})
    return with_ratios(rows, "ours", ["grf"])


def average_scores(estimates, truth):
    estimate, std_error = np.transpose(estimates)
    return {
        "data sets": len(estimates),
        "coverage": float(np.mean(np.abs(estimate - truth) <= norm.ppf(0.975) * std_error)),
        "bias": float(estimate.mean() - truth),
        "rmse": rmse(estimate, truth),
        "mean std error": float(std_error.mean()),
    }


def average(study):
    """95% intervals for the population's average effect"""
    rows = []
    for name, design in study.picked(AVERAGES):
        truth, estimates = design(queries=2**20).truth.mean(), {}
        problems = [(design(seed=seed + FIRST_SEED, queries=2), seed) for seed in study.seeds(100)]
        if name == "clustered" and peers.installed("grf"):
            estimates["grf"] = [
                study.cached(peers.grf_causal)(problem, study.options.peer_trees, seed)[1]
                for problem, seed in problems
            ]
        if study.ours:
            estimates["ours"] = [
                fit(study, problem, seed).average_treatment_effect() for problem, seed in problems
            ]
        for method, found in estimates.items():
            rows.append({"case": name, "method": method, **average_scores(found, truth)})
    return rows


if __name__ == "__main__":
    Study(__doc__, [effects, average]).run()
