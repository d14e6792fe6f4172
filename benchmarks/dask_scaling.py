"""Seconds for one fit on one, and on two, one-thread Dask workers on this machine."""

import argparse
import time

import numpy as np
from distributed import Client, LocalCluster

import gpuforest
from benchmarks import designs, report

MODELS = {
    "forest": gpuforest.RandomForestRegressor,
    "linear": gpuforest.LocalLinearForestRegressor,
}


def timed_fit(workers, model, problem):
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        # Every worker imports the library and loads its compiled code before the clock starts.
        gpuforest.dask.fit(model, problem.X[:500], problem.y[:500], client)
        start = time.perf_counter()
        gpuforest.dask.fit(model, problem.X, problem.y, client)
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="forest")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--json", metavar="FILE")
    options = parser.parse_args()

    problem = designs.regression(designs.friedman, options.rows, columns=20, noise=5)
    # What stays in this process has one thread too, however many workers there are.
    model = MODELS[options.model](options.trees, device="cpu", n_jobs=1, random_state=0)
    rows, predictions = [], []
    for workers in options.workers:
        rows.append({"workers": workers, "seconds": timed_fit(workers, model, problem)})
        predictions.append(model.predict(problem.queries))
        rows[-1]["speed-up"] = rows[0]["seconds"] / rows[-1]["seconds"]
        rows[-1]["same predictions"] = str(np.array_equal(predictions[-1], predictions[0]))
    title = f"{type(model).__name__}, {options.trees} trees, {options.rows:,} rows, 20 columns"
    report.print_table(title, rows)
    report.write_json(options.json, rows)
    if rows[0]["seconds"] < 30:
        print("The first fit took under half a minute: raise --rows or --trees.")


if __name__ == "__main__":
    main()
