"""The default local linear forest beside our own random forest, on random awkward tables.

Tuning must not lose what a plain forest finds. This lists the tables where it comes closest to
that, and exits with 1 if any test RMSE is more than 1.1 times the random forest's.
"""

import argparse

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import gmean

import gpuforest
from benchmarks import report, varied

ALLOWED = 1.1


def compare(seed, options):
    problem, description = varied.table(seed, options.rows)
    common = {"device": options.device, "random_state": 0, "verbose": False}
    local = gpuforest.LocalLinearForestRegressor(**common)
    local.set_params(n_estimators=options.trees or local.n_estimators)
    ours, plain = (
        report.rmse(model.fit(problem.X, problem.y).predict(problem.queries), problem.truth)
        for model in (local, gpuforest.RandomForestRegressor(**common))
    )
    chosen = f"{local.split_rule_} {local.min_samples_leaf_} {local.ridge_:g} {local.blend_}"
    ratio = ours / plain if plain else 1.0 + ours
    return {"seed": seed, "ratio": ratio, "RMSE": ours, "chosen": chosen, "table": description}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first table's seed")
    add("--tables", type=int, default=200)
    add("--seeds", type=int, nargs="+", help="just these tables")
    add("--rows", type=int, nargs=2, default=varied.ROWS, metavar=("FEWEST", "MOST"))
    add("--trees", type=int, help="in place of the default")
    add("--worst", type=int, default=10, help="tables to list")
    add("--device", default="cpu")
    add("--json", metavar="FILE")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first, options.first + options.tables)
    workers = Parallel(-1 if options.device == "cpu" else 1)
    rows = workers(delayed(compare)(seed, options) for seed in seeds)
    rows.sort(key=lambda row: -row["ratio"])
    ratios = np.array([row["ratio"] for row in rows])
    summary = {
        "tables": len(rows),
        "geometric mean": float(gmean(ratios)),
        "worst": float(ratios[0]),
        f"above {ALLOWED}": int((ratios > ALLOWED).sum()),
    }
    report.print_table("Test RMSE over the random forest's", [summary])
    report.print_table("The worst tables", rows[: options.worst])
    report.write_json(options.json, {"summary": summary, "worst": rows[: options.worst]})
    return int(ratios[0] > ALLOWED)


if __name__ == "__main__":
    raise SystemExit(main())
