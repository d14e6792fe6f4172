"""Seconds of the main calls, from arrays and data frames; start-up; and serving latency."""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import gpuforest
from benchmarks import peers, report
from benchmarks.measure import best_seconds, timed
from benchmarks.workloads import DATA_KINDS, QUANTILE_LEVELS, REHEARSAL, Job, make_problem

# name: (class, parameters, the job model whose data it takes)
ESTIMATORS = {
    "forest": ("RandomForestRegressor", {}, "forest"),
    "classifier": ("RandomForestClassifier", {}, "classifier"),
    "linear": ("LocalLinearForestRegressor", {}, "defaults"),
    "honest": ("LocalLinearForestRegressor", {"honest": True}, "defaults"),
    "causal": ("LocalLinearCausalForest", {}, "causal"),
    "arms": ("LocalLinearCausalForest", {}, "arms"),
    "instrumental": ("LocalLinearInstrumentalForest", {}, "instrumental"),
}
FIRST_SCRIPT = """
import numpy as np, gpuforest
X = np.random.default_rng(0).random(({rows}, 20))
gpuforest.LocalLinearForestRegressor(device={device!r}).fit(X, np.sin(6 * X[:, 0])).predict(X)
"""
CHECK_SCRIPT = """
import time, cupy, gpuforest.backends.cuda
cupy.empty(1)  # which starts CUDA, as any use of the card must
start = time.perf_counter()
gpuforest.backends.get_backend({device!r})
print(time.perf_counter() - start)
"""
SERVING_SCRIPT = """
import numpy as np, gpuforest
gpuforest.load({path!r}, device={device!r}).predict(np.ones((1, {columns})))
"""
# Of compiled code. NVRTC keeps its own results in the last, which is the driver's.
CACHES = ("NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH")
NEEDS = {"as_treelite": "treelite", "explain": "shap"}
SERVED_REQUESTS, EXPLAINED_ROWS = 300, 10


def as_frame(X, text=False):
    """With `text`, the last column becomes strings with 50 levels."""
    frame = pd.DataFrame(X).add_prefix("x")
    if text:
        frame[frame.columns[-1]] = [f"level {row % 50}" for row in range(len(X))]
    return frame


def as_polars(X):
    import polars

    return polars.from_pandas(as_frame(X, text=True))


INPUTS = {
    "array": np.asarray,
    "frame": as_frame,
    "text": partial(as_frame, text=True),
    "polars": as_polars,
}
EXPORTS = ("export_trees", "as_sklearn", "as_treelite")


def unfitted(name, options):
    estimator, parameters, _ = ESTIMATORS[name]
    model = getattr(gpuforest, estimator)(device=options.device, random_state=0, verbose=False)
    return model.set_params(n_estimators=options.trees or model.n_estimators, **parameters)


def prepare(name, rows, options, convert=np.asarray):
    """An unfitted estimator, the arguments of its fit, and queries."""
    model, data, queries = unfitted(name, options), ESTIMATORS[name][2], min(rows, options.queries)
    problem = make_problem(Job(data, (), (), rows, options.columns, queries, data=options.data))
    return model, (convert(problem.X), problem.y, *problem.factors), convert(problem.queries)


def public_calls(name, model, training, queries, path):
    """This estimator's calls, in an order in which they can run."""
    calls = {
        "fit": lambda: model.fit(*training),
        "predict, one row": lambda: model.predict(queries[:1]),
        "forest_weights, out of bag": lambda: model.forest_weights(),
        "feature_importances_": lambda: model.feature_importances_,
        "save": lambda: model.save(path),
        "load": lambda: gpuforest.load(path, device=model.device),
        "pickle and back": lambda: pickle.loads(pickle.dumps(model)),
    }
    methods = {
        "predict": [queries],
        "predict_oob": [],
        "predict_proba": [queries],
        "apply": [queries],
        "forest_weights": [queries],
        "predict_quantiles": [queries, list(QUANTILE_LEVELS)],
        "prediction_interval": [queries],
        "predict_slopes": [queries],
        "extrapolation_score": [queries],
        "export_trees": [],
        "as_sklearn": [],
        "as_treelite": [],
        "explain": [queries[:EXPLAINED_ROWS]],
        "average_treatment_effect": [],
    }
    for method, arguments in methods.items():
        if hasattr(model, method) and (method not in NEEDS or peers.installed(NEEDS[method])):
            calls[method] = partial(getattr(model, method), *arguments)
    if name not in ("forest", "classifier", "linear"):
        calls["predict, std"] = partial(model.predict, queries, return_std=True)
        calls["confidence_interval"] = partial(model.confidence_interval, queries)
        calls["confidence_interval, out of bag"] = model.confidence_interval
    if name == "honest":
        calls["predict_slopes, std"] = partial(model.predict_slopes, queries, return_std=True)
    return calls


def time_calls(name, rows, kind, options, folder):
    """Seconds of the first call, which may fill a cache, and of the best later one."""
    model, training, queries = prepare(name, rows, options, INPUTS[kind])
    for call, function in public_calls(name, model, training, queries, folder / "model").items():
        # Splits on categories are not thresholds.
        if kind in ("array", "frame") or call not in EXPORTS:
            first, _ = timed(function)
            yield call, {"first": first, "again": best_seconds(function, passes=1)}


def calls(options, folder):
    """Seconds of each call: the first on a fitted model, then the best of later ones"""
    table = {}
    for name in options.estimators:
        for rows in options.rows:
            for kind in options.inputs:
                report.progress(f"  {name}, {rows:,} rows, {kind}")
                for call, seconds in time_calls(name, rows, kind, options, folder):
                    row = table.setdefault((name, rows, call), {"call": f"{name}: {call}"})
                    row |= {"rows": rows} | {f"{kind} {key}": seconds[key] for key in seconds}
    return list(table.values())


def frames(options, folder):
    """A frame with five categories, weights and groups, beside the same with codes in an array"""
    rows = max(options.rows)
    problem = make_problem(Job("forest", rows=rows, queries=rows, frame=True).rehearsed())

    def coded(frame):
        codes = {name: column.cat.codes for name, column in frame.select_dtypes("category").items()}
        return frame.assign(**codes).to_numpy(np.float32)

    table = []
    for name in ("forest", "linear"):
        row = {"model": name}
        for kind, convert in (("array", coded), ("frame", pd.DataFrame)):
            model = unfitted(name, options)
            X = convert(problem.X)
            queries = convert(problem.queries)
            row[f"{kind} fit"] = best_seconds(
                partial(model.fit, X, problem.y, **problem.fit_arguments)
            )
            row[f"{kind} predict"] = best_seconds(partial(model.predict, queries))
            one = partial(model.predict, queries[:1])
            row[f"{kind} row ms"] = 1000 * np.median(
                [timed(one)[0] for _ in range(SERVED_REQUESTS)]
            )
        table.append(row)
    return table


def process_seconds(script, **environment):
    command = [sys.executable, "-c", script]
    return timed(lambda: subprocess.run(command, env=os.environ | environment, check=True))[0]


def startup(options, folder):
    """A new process that imports, fits with defaults at 500 × 20, and predicts"""
    caches = {name: str(folder / name) for name in CACHES}
    script = FIRST_SCRIPT.format(device=options.device, rows=20 if REHEARSAL else 500)
    cold, cached = (process_seconds(script, **caches) for _ in range(2))
    table = [
        {"process": "empty cache of compiled code", "seconds": cold},
        {"process": "cached", "seconds": cached},
        {"process": "what the empty cache adds", "seconds": cold - cached},
        {"process": "import alone", "seconds": process_seconds("import gpuforest", **caches)},
    ]
    if options.device.startswith("cuda"):
        command = [sys.executable, "-c", CHECK_SCRIPT.format(device=options.device)]
        seconds = float(subprocess.check_output(command, env=os.environ | caches))
        table.append({"process": "the card's check, cached", "seconds": seconds})
    return table


def serving(options, folder):
    """Loading a saved model and answering one row at a time"""
    table, path, rows = [], folder / "model", max(options.rows)
    for name in options.estimators:
        model, training, queries = prepare(name, rows, options)
        model.fit(*training).save(path)
        load_seconds, model = timed(partial(gpuforest.load, path, device=options.device))
        requests = np.resize(queries, (SERVED_REQUESTS, 1, options.columns))
        first, *later = (timed(partial(model.predict, request))[0] for request in requests)
        script = SERVING_SCRIPT.format(path=str(path), **vars(options))
        table.append(
            {
                "model": name,
                "rows": rows,
                "file MB": path.stat().st_size / 1e6,
                "load s": load_seconds,
                "first answer s": first,
                "median ms": 1000 * float(np.median(later)),
                "99% ms": 1000 * float(np.quantile(later, 0.99)),
                "new process to answer s": process_seconds(script),
            }
        )
    return table


def main():
    parts = {part.__name__: part for part in (calls, frames, startup, serving)}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=parts, default=list(parts))
    add("--estimators", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    add("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    add("--rows", nargs="+", type=int, default=[500, 100_000])
    add("--columns", type=int, default=20)
    add("--queries", type=int, default=10_000, help="at most; never more than the rows")
    add("--trees", type=int, default=100, help="0 for each estimator's default")
    add("--data", choices=DATA_KINDS, default="mixed")
    add("--device", default="cpu")
    add("--json", metavar="FILE")
    if REHEARSAL:
        parser.set_defaults(rows=[200], columns=6, trees=4)
    options = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts:
            results[name] = parts[name](options, Path(folder))
            report.print_table(parts[name].__doc__, results[name])
            report.write_json(options.json, results)


if __name__ == "__main__":
    main()
