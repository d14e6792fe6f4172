"""The README's picture: each library's default call on one table, in seconds and in test error."""

import argparse

from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.measure import OURS, available, exit_status, measure
from benchmarks.workloads import WORKLOADS

_TABLE = {"data": "mixed", "rows": 100_000, "queries": 10_000, "device": "cpu", "passes": 1}
_DEFAULTS = WORKLOADS["beside-catboost"].but(**_TABLE)
_FOREST = WORKLOADS["forest-fit-1"].but(**_TABLE)
# grf's default of 2,000 trees would take ten times as long.
_GRF = WORKLOADS["honest-fit"].but(**_TABLE, trees=200, stages=("predict_tuned",))
CALLS = {
    "gpuforest: local linear forest": (OURS, _DEFAULTS),
    "gpuforest: random forest": (OURS, _FOREST),
    "CatBoost": ("catboost", _DEFAULTS),
    "scikit-learn-intelex": ("sklearnex", _FOREST),
    "scikit-learn": ("sklearn", _FOREST),
    "grf, 200 trees": ("grf", _GRF),
}


def draw(rows, path):
    figure = Figure(figsize=(9, 2.7), layout="constrained")
    names = [row["call"] for row in rows]
    colours = ["C0" if name.startswith(OURS) else "0.65" for name in names]
    panels = {"seconds": "Seconds to fit and predict", "error": "Error from the true mean (RMSE)"}
    for ax, (key, title) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        bars = ax.barh(names, [row[key] for row in rows], color=colours)
        ax.bar_label(
            bars, fmt=lambda size: f"{size:.2g}" if size < 10 else f"{size:.0f}", padding=3
        )
        ax.set(title=title, xticks=[], xmargin=0.12, yinverted=True)
        ax.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", metavar="FILE")
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    runs = {call: measure(name, job) for call, (name, job) in CALLS.items() if available(name)}
    rows = [
        {
            "call": call,
            "seconds": sum(run["seconds"].values()),
            "error": max(run["errors"].values()),
        }
        for call, run in runs.items()
        if "failure" not in run
    ]
    report.print_table("Default calls", rows)
    report.write_json(options.json, rows)
    if options.plot:
        draw(rows, options.plot)
    return exit_status(list(runs.values()))


if __name__ == "__main__":
    raise SystemExit(main())
