"""The project's speed targets, each beside what this machine measures.

A contender fits each forest once, however many targets read it.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from fnmatch import fnmatch

from benchmarks import grf, report
from benchmarks.measure import OURS, available, exit_status, measure
from benchmarks.workloads import DATA_KINDS, WORKLOADS

ERROR_ALLOWANCE = 1.02


@dataclass(frozen=True)
class Target:
    """With peers, `goal` is a least speed-up over the fastest; without, the most seconds."""

    workload: str
    stages: tuple[str, ...]
    goal: float | None
    peers: tuple[str, ...] = ()


FIT, PREDICT, BOTH = ("fit",), ("predict",), ("fit", "predict")
AT_EVERY_SIZE = [
    Target("honest-fit", FIT, 20, ("grf",)),
    Target("linear-predict", PREDICT, 5, ("grf",)),
    Target("linear-predict", ("predict_std",), 5, ("grf",)),
    Target("defaults", BOTH, 10, ("grf",)),
    Target("default-predict", PREDICT, 10, ("grf",)),
    Target("forest-fit-1", FIT, 15, ("sklearn",)),
    Target("forest-fit-5", FIT, 15, ("sklearn",)),
    Target("forest-fit-5", FIT, 5, ("ydf", "xgboost")),
    Target("forest-predict", PREDICT, 3, ("sklearn",)),
    Target("forest-predict", ("predict_one",), 10, ("sklearn",)),
    Target("weights", ("weights",), 5, ("grf",)),
    Target("quantiles", ("quantiles",), 2, ("quantile_forest",)),
]
OTHER_FORESTS = [
    Target("classifier", FIT, 8, ("sklearn",)),
    Target("multi-output", FIT, None, ("sklearn",)),
    Target("causal", ("fit", "average_effect"), 15, ("grf",)),
    Target("arms", FIT, 10, ("grf",)),
    Target("instrumental", FIT, 10, ("grf",)),
    Target("forest-fit-1", FIT, 6, ("sklearnex",)),
    Target("forest-fit-5", FIT, 6, ("sklearnex",)),
    Target("default-classifier", FIT, 4, ("sklearnex",)),
]
# The calls that users make with no settings, beside the nearest peer of each.
DEFAULT_CALLS = [
    target
    for target in AT_EVERY_SIZE + OTHER_FORESTS
    if target.workload in ("defaults", "default-predict", "quantiles", "causal")
    or "sklearnex" in target.peers
]
# The classes are cuts of Friedman's function, and a causal forest's y has a mean of its own.
OF_ANY_MEAN = [
    target for target in DEFAULT_CALLS if target.workload not in ("default-classifier", "causal")
]
BESIDE_CATBOOST = [Target("beside-catboost", BOTH, 2, ("catboost",))]
GPU_SECONDS = [
    Target("gpu-forest", FIT, 0.5),
    Target("gpu-forest", PREDICT, 0.08),
    Target("gpu-frame", FIT, 0.8),
    Target("gpu-classifier", FIT, 0.9),
    Target("gpu-linear", FIT, 1),
    Target("gpu-linear", PREDICT, 1),
    Target("gpu-linear", ("predict_std",), 2),
    Target("gpu-weights", ("weights_on_device",), 0.3),
    Target("gpu-defaults", BOTH, 3),
    Target("gpu-defaults-10m", BOTH, 15),
    Target("gpu-defaults-10k", BOTH, 0.2),
]
GPU_PEERS = [
    Target("gpu-forest", FIT, 10, ("xgboost",)),
    Target("gpu-forest", FIT, None, ("cuml",)),
    Target("gpu-classifier", FIT, None, ("cuml",)),
]
HOST_PEERS = [Target("gpu-forest", FIT, 100, ("sklearn",))]
# The same jobs on all the host's cores, whose test error the GPU must match.
OUR_CPU = [
    Target(f"gpu-{name}", BOTH, None, (f"{OURS}-cpu",))
    for name in ("forest", "frame", "classifier", "linear", "defaults", "defaults-10k")
]

# name: (targets, changes to their workloads). The CPU tables have few trees, so that the peers
# finish them all in about two hours on two cores; --tree-factor raises that. Beside grf there
# are never fewer than its tuning needs.
_cpu, _gpu = {"device": "cpu", "data": "mixed"}, {"device": "cuda"}
TABLES = {
    "medium": (AT_EVERY_SIZE, _cpu | {"trees": 100}),
    "wide": (AT_EVERY_SIZE, _cpu | {"rows": 10_000, "columns": 100, "trees": 200}),
    "tall": (AT_EVERY_SIZE, _cpu | {"rows": 1_000_000, "columns": 10, "trees": 6}),
    "others": (OTHER_FORESTS, _cpu | {"trees": 100}),
    "uniform": (DEFAULT_CALLS, _cpu | {"data": "uniform", "trees": 100}),
    "noisy": (OF_ANY_MEAN, _cpu | {"data": "noisy", "trees": 100}),
    "million": (DEFAULT_CALLS, _cpu | {"rows": 1_000_000, "trees": 6}),
    **{
        f"catboost-{data}-{size}": (
            BESIDE_CATBOOST,
            _cpu | {"data": data, "rows": rows, "queries": rows // 5},
        )
        for size, rows in (("100k", 10**5), ("1m", 10**6))
        for data in ("uniform", "mixed", "noisy")
    },
    **{
        f"catboost-mixed-{rows // 1000}k": (
            [Target("beside-catboost", BOTH, 1, ("catboost",))],
            _cpu | {"rows": rows, "queries": rows // 5},
        )
        for rows in (2_000, 20_000)
    },
    "gpu": (GPU_SECONDS, _gpu),
    "gpu-cpu": (OUR_CPU, _gpu),
    "gpu-peers": (GPU_PEERS, _gpu),
    "gpu-host-peers": (HOST_PEERS, _gpu),
}
CPU_TABLES = [name for name in TABLES if not name.startswith("gpu")]


def request(target, job, name):
    """What a contender must run for a target: (name, its forest), and the stages to add up."""
    stages = target.stages
    if name == "grf" and job.model == "defaults":
        # grf's default forest is the honest one. It tunes when it predicts.
        honest = WORKLOADS["honest-fit"]
        job = job.but(model=honest.model, leaf=honest.leaf, features=honest.features)
        job = job.but(queries=honest.queries)
        stages = ("fit", "predict_tuned") if stages == BOTH else stages
    return (name, job.but(stages=(), peers=())), stages


def scored_stage(stages):
    """The stage whose test error goes with these seconds."""
    scored = {"predict_std", "predict_tuned", "quantiles"}
    return stages[-1] if stages[-1] in scored else "predict"


def table_row(target, job, figures):
    """`figures` maps each contender that finished to its seconds and its test error."""
    row = {"workload": target.workload, "stage": " + ".join(target.stages), "trees": job.trees}
    ours = figures.pop(OURS, None)
    if ours:
        row["ours s"], row["our error"] = ours
    if figures:
        row["peer"] = min(figures, key=figures.get)
        row["peer s"], row["peer error"] = figures[row["peer"]]
    if ours and figures:
        row["speed-up"] = row["peer s"] / row["ours s"]
        row["error ratio"] = row["our error"] / row["peer error"]
    if target.goal is None:
        return row
    if "speed-up" in row:
        met = row["speed-up"] >= target.goal and row["error ratio"] <= ERROR_ALLOWANCE
    else:
        met = row["ours s"] <= target.goal if ours and not target.peers else None
    goal = f"≥ {target.goal}×" if target.peers else f"≤ {target.goal} s"
    return row | {"goal": goal, "met": {True: "yes", False: "no", None: "not run"}[met]}


def run_table(jobs, contenders):
    """Measure {target: job}. Returns the table's rows and the raw results."""
    requests = {
        target: [request(target, job, name) for name in contenders(target) if available(name)]
        for target, job in jobs.items()
    }
    needed = defaultdict(set)
    for forest, stages in (asked for each in requests.values() for asked in each):
        needed[forest] |= {*stages, scored_stage(stages)} - {"fit"}
    results = {
        (name, job): measure(name, job.but(stages=tuple(sorted(stages))))
        for (name, job), stages in needed.items()
    }
    rows = []
    for target, job in jobs.items():
        figures = {}
        for forest, stages in requests[target]:
            if "failure" not in (result := results[forest]):
                seconds = sum(result["seconds"][stage] for stage in stages)
                figures[result["contender"]] = seconds, result["errors"][scored_stage(stages)]
        rows.append(table_row(target, job, figures))
    return rows, list(results.values())


def complaints(rows, jobs, only):
    """Why a table proves nothing, or proves the two back ends unequal."""
    if not rows:
        yield "no workload was chosen"
    elif (
        not only and any(target.peers for target in jobs) and not any("peer" in row for row in rows)
    ):
        yield "no peer ran, so nothing was compared"
    for row in rows:
        if row.get("peer") == f"{OURS}-cpu" and row.get("error ratio", 1) > ERROR_ALLOWANCE:
            yield f"{row['workload']} has {row['error ratio']:.3f} times the CPU back end's error"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--tables", nargs="+", choices=TABLES, default=CPU_TABLES)
    add("--workloads", nargs="+", default=["*"], metavar="PATTERN", help="such as 'forest-*'")
    add("--data", choices=DATA_KINDS, help="default: mixed on the CPU, uniform on the GPU")
    add("--tree-factor", type=float, default=1, help="multiplies every tree count")
    add("--only", choices=["ours", "peers"])
    add("--json", metavar="FILE")
    options = parser.parse_args()

    def contenders(target):
        return {"ours": [OURS], "peers": target.peers}.get(options.only, [OURS, *target.peers])

    document, failed = {}, False
    for name in options.tables:
        targets, changes = TABLES[name]
        jobs = {}
        for target in targets:
            if any(fnmatch(target.workload, pattern) for pattern in options.workloads):
                job = WORKLOADS[target.workload].but(**changes).but(data=options.data)
                if job.trees != "auto":
                    pairs = max(1, round(job.trees * options.tree_factor / 2))  # for little bags
                    fewest = grf.fewest_trees(job.rows) if "grf" in target.peers else 0
                    job = job.but(trees=max(2 * pairs, fewest))
                jobs[target] = job
        rows, runs = run_table(jobs, contenders)
        shapes = sorted({f"{job.rows:,} × {job.columns} {job.data}" for job in jobs.values()})
        report.print_table(f"{name}: {'; '.join(shapes)}", rows)
        document[name] = {"rows": rows, "runs": runs}
        report.write_json(options.json, document)
        for complaint in complaints(rows, jobs, options.only):
            report.progress(f"{name} failed: {complaint}")
            failed = True
    return int(failed) or exit_status([run for table in document.values() for run in table["runs"]])


if __name__ == "__main__":
    raise SystemExit(main())
