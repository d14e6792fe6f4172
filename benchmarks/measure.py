"""Time one contender on one job, in a process of its own."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from time import perf_counter

import numpy as np

from benchmarks import grf, peers, report
from benchmarks.contenders import CONTENDERS
from benchmarks.workloads import FIXED_RIDGE, QUANTILE_LEVELS, make_problem

OURS = "gpuforest"
NAMES = (*CONTENDERS, "grf")
COMPILE_AS_THEY_GO = {OURS, "gpuforest-cpu", "cuml"}
GRF_FORESTS = {
    "honest": "ll_regression_forest",
    "defaults": "ll_regression_forest",
    "causal": "causal_forest",
    "arms": "multi_arm_causal_forest",
    "instrumental": "instrumental_forest",
}
FIRST_CALL_ROWS, FIRST_CALL_TREES = 2000, 8
ENOUGH_SECONDS, MAX_PASSES = 0.5, 200


def available(name):
    return name.startswith(OURS) or peers.installed(name)


def timed(function):
    start = perf_counter()
    result = function()
    return perf_counter() - start, result


def best_seconds(function, earlier=(), passes=2):
    """The shortest of at least `passes` calls, and of more while they are too brief to trust."""
    seconds = list(earlier)
    while len(seconds) < passes or (sum(seconds) < ENOUGH_SECONDS and len(seconds) < MAX_PASSES):
        seconds.append(timed(function)[0])
    return min(seconds)


def _errors(job, problem, stage, output):
    """The stage's test error, if it has one: RMSE against the truth, error rate or pinball loss."""
    if stage == "quantiles":
        return {stage: report.pinball_loss(output, QUANTILE_LEVELS, problem.y_test)}
    if stage not in ("predict", "predict_std", "predict_tuned"):
        return {}
    if job.model == "classifier":
        return {stage: float(np.mean(output != problem.truth))}
    if job.model == "arms":  # grf gives the columns one after another
        return {stage: report.rmse(np.ravel(output, "F"), problem.truth.ravel("F"))}
    # grf appends its standard errors to predict_std, and gives predict_tuned fewer queries.
    return {stage: report.rmse(output[: job.queries], problem.truth[: len(output)])}


def _peak_gb(who):
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(who).ru_maxrss * unit / 1e9


def _run_grf(job):
    if job.model not in GRF_FORESTS:
        raise ValueError(f"grf has no counterpart of the model {job.model!r}")
    problem = make_problem(job)
    ridge = FIXED_RIDGE if job.model == "honest" else None
    outputs, seconds = grf.run(GRF_FORESTS[job.model], problem, job.stages, job.trees, ridge=ridge)
    errors = {}
    for stage, output in outputs.items():
        errors |= _errors(job, problem, stage, output)
    return {"seconds": seconds, "errors": errors, "peak_gb": _peak_gb(resource.RUSAGE_CHILDREN)}


def _first_call(name, job):
    """Seconds to import the library and run every stage on a small job."""
    small = job.but(rows=FIRST_CALL_ROWS, queries=FIRST_CALL_ROWS, trees=FIRST_CALL_TREES)
    problem = make_problem(small := small.rehearsed())
    start = perf_counter()
    stages = CONTENDERS[name](small, problem)
    for stage in ("fit", *job.stages):
        stages[stage]()
    return perf_counter() - start


def _watch_pool(device):
    """A function that gives the most bytes CuPy's pool has held. Only `release` shrinks it."""
    import cupy

    from gpuforest.backends import get_backend

    backend, pool, sizes = get_backend(device), cupy.get_default_memory_pool(), []
    release = backend.release
    backend.release = lambda spare: (sizes.append(pool.total_bytes()), release(spare))
    return lambda: max([*sizes, pool.total_bytes()])


def _run_python(name, job):
    result = {"first_call": _first_call(name, job)}
    problem = make_problem(job)
    stages = CONTENDERS[name](job, problem)
    pool_peak = name == OURS and job.device.startswith("cuda") and _watch_pool(job.device)
    seconds, errors = {}, {}
    for stage in ("fit", *job.stages):
        seconds[stage], output = timed(stages[stage])
        errors |= _errors(job, problem, stage, output)
        del output
    # Read before any stage is repeated: a second fit holds two forests for a while.
    result["peak_gb"] = _peak_gb(resource.RUSAGE_SELF)
    if pool_peak:
        result["gpu_pool_gb"] = pool_peak() / 1e9
    passes = job.passes if name in COMPILE_AS_THEY_GO else 1
    best = {stage: best_seconds(stages[stage], [first], passes) for stage, first in seconds.items()}
    return {"seconds": best, "first_pass_seconds": seconds, "errors": errors, **result}


def measure(name, job):
    """Seconds and test error by stage, first-call seconds and peak memory, the data's included.

    A contender that fails, or is killed for its memory, gets the reason in place of them.
    """
    job = job.rehearsed()
    report.progress(f"  {name}: {job.model}, {job.rows:,} × {job.columns}, {job.trees} trees")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run = pool.submit(_run_grf, job) if name == "grf" else pool.submit(_run_python, name, job)
        if (error := run.exception()) is None:
            result = run.result()
            if not all(value <= (job.most_error or np.inf) for value in result["errors"].values()):
                result["failure"] = "wrong predictions"
        else:
            report.progress(f"  {name} failed: {error.__cause__ or error}")
            result = {"seconds": {}, "errors": {}, "failure": " ".join(repr(error).split())[:100]}
    return {"contender": name, "job": asdict(job), **result}


def exit_status(results):
    """1 if gpuforest failed anywhere. A peer's failure is only reported."""
    return int(any("failure" in run for run in results if run["contender"].startswith(OURS)))
