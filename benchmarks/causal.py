"""Errors of treatment effects beside grf and EconML, and coverage of the average effect."""

import warnings

import numpy as np
from scipy.stats import norm, qmc

from benchmarks import designs, peers
from benchmarks.report import rmse
from benchmarks.study import Study, averaged, with_ratios

ESTIMATOR = "LocalLinearCausalForest"
# name: (effect, whether confounded)
DESIGNS = {
    "steep": (designs.steep_effect, False),
    "gentle": (designs.gentle_effect, False),
    "confounded": (designs.gentle_effect, True),
}
EFFECT_ROWS, AVERAGE_ROWS = (400, 1200), 800
GRF_REPETITIONS = 20  # of the average effect: enough to compare standard errors


def effect_errors(study, problem, seed):
    effects, trees = {}, study.options.peer_trees
    if peers.installed("grf"):
        effects["grf"], _ = study.cached(peers.grf_causal)(problem, trees, seed)
    if peers.installed("econml"):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            effects["econml"] = study.cached(peers.econml_causal)(problem, trees, seed)
    row = {name: rmse(effect, problem.truth) for name, effect in effects.items()}
    if study.ours:
        ours, errors = study.fit(ESTIMATOR, problem, seed).predict(problem.queries, return_std=True)
        covered = abs(ours - problem.truth) <= norm.ppf(0.975) * errors
        row |= {"ours": rmse(ours, problem.truth), "coverage": float(covered.mean())}
    return row


def effects(study):
    """RMSE of the effect at new points, and the coverage of our 95% intervals"""
    cases = {f"{name}_{n}": (*design, n) for name, design in DESIGNS.items() for n in EFFECT_ROWS}
    rows = []
    for name, (effect, confounded, n) in study.picked(cases):
        runs = [
            effect_errors(study, designs.experiment(effect, n, confounded, seed), seed)
            for seed in study.seeds(5)
        ]
        rows.append({"case": name, **averaged(runs)})
    return with_ratios(rows, "ours", ["grf", "econml"])


def average_scores(estimates, truth):
    estimate, std_error = np.transpose(estimates)
    return {
        "data sets": len(estimates),
        "coverage": float(np.mean(np.abs(estimate - truth) <= norm.ppf(0.975) * std_error)),
        "bias": float(estimate.mean() - truth),
        "spread": float(estimate.std(ddof=1)),
        "mean std error": float(std_error.mean()),
    }


def average(study):
    """95% intervals for the population's average effect"""
    rows = []
    for name, (effect, confounded) in study.picked(DESIGNS):
        truth = effect(qmc.Sobol(2, seed=0).random_base2(16)).mean()
        problems = [
            (designs.experiment(effect, AVERAGE_ROWS, confounded, seed, queries=2), seed)
            for seed in study.seeds(200)
        ]
        estimates = {}
        if peers.installed("grf"):
            estimates["grf"] = [
                study.cached(peers.grf_causal)(problem, study.options.peer_trees, seed)[1]
                for problem, seed in problems[:GRF_REPETITIONS]
            ]
        if study.ours:
            estimates["ours"] = [
                study.fit(ESTIMATOR, problem, seed).average_treatment_effect()
                for problem, seed in problems
            ]
        for method, found in estimates.items():
            rows.append({"case": name, "method": method, **average_scores(found, truth)})
    return rows


if __name__ == "__main__":
    Study(__doc__, [effects, average]).run()
