"""Time a named workload beside the peers, one fresh process after another on the same cores."""

import argparse

from benchmarks import report
from benchmarks.measure import NAMES, OURS, available, exit_status, measure
from benchmarks.workloads import DATA_KINDS, WORKLOADS

JOB_OPTIONS = ("columns", "queries", "trees", "leaf", "max_memory", "passes", "data", "device")


def count(text):
    """An integer that may be written as 1e6."""
    return int(float(text))


def table_row(result, ours):
    """Seconds by stage, each followed by its ratio to ours; then errors, start-up and memory."""
    row = {"contender": result["contender"], "rows": result["job"]["rows"]}
    for stage, seconds in result["seconds"].items():
        row[f"{stage} s"] = seconds
        if result is not ours and stage in ours.get("seconds", {}):
            row[f"{stage} / ours"] = seconds / ours["seconds"][stage]
    row |= {f"{stage} error": error for stage, error in result["errors"].items()}
    extras = {
        "first_call": "first call s",
        "peak_gb": "peak GB",
        "gpu_pool_gb": "GPU pool GB",
        "failure": "failure",
    }
    return row | {label: result[key] for key, label in extras.items() if key in result}


def plot(results, title, path):
    """Seconds against rows: a panel for each stage and a line for each contender."""
    from matplotlib.figure import Figure

    stages = list(dict.fromkeys(stage for result in results for stage in result["seconds"]))
    figure = Figure(figsize=(4.5 * len(stages), 4), layout="constrained")
    panels = figure.subplots(1, len(stages), squeeze=False)[0]
    for panel, stage in zip(panels, stages, strict=True):
        for name in dict.fromkeys(result["contender"] for result in results):
            runs = [run for run in results if run["contender"] == name and stage in run["seconds"]]
            rows = [run["job"]["rows"] for run in runs]
            panel.loglog(rows, [run["seconds"][stage] for run in runs], "o-", label=name)
        panel.set(title=stage, xlabel="training rows", ylabel="seconds")
    panels[0].legend()
    figure.suptitle(title)
    figure.savefig(path, dpi=150)


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--rows", type=count, nargs="+", help="several give a curve")
    for name in ("--columns", "--queries", "--trees", "--leaf"):
        add(name, type=count)
    add("--max-memory", type=count, metavar="BYTES")
    add("--passes", type=int, help="time each of our stages at least so often, and keep the best")
    add("--data", choices=DATA_KINDS)
    add("--device", default="cpu", help="cpu (the default) or cuda, for XGBoost too")
    add("--json", metavar="FILE")
    add("--plot", metavar="FILE")
    return parser


def run(job, contenders, options):
    job = job.but(**{name: getattr(options, name) for name in JOB_OPTIONS})
    results, rows = [], []
    for n in options.rows or [job.rows]:
        runs = {name: measure(name, job.but(rows=n)) for name in contenders if available(name)}
        rows += [table_row(result, runs.get(OURS, {})) for result in runs.values()]
        results += runs.values()
        report.write_json(options.json, results)  # A later size may run out of time.
    title = (
        f"{job.model} on {job.device}: {job.columns} {job.data} columns, {job.trees} trees, "
        f"{job.queries:,} queries"
    )
    report.print_table(title, rows)
    if options.plot:
        plot(results, title, options.plot)
    return exit_status(results)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=NAMES[1:], help="default: the workload's")
    parser.add_argument("--peers-only", action="store_true", help="leave gpuforest out")
    options = parser.parse_args()
    job = WORKLOADS[options.workload]
    peers = options.peers
    if peers is None:
        peers = [peer for peer in job.peers if peer != "cuml" or options.device != "cpu"]
    return run(job, peers if options.peers_only else [OURS, *peers], options)


if __name__ == "__main__":
    raise SystemExit(main())
