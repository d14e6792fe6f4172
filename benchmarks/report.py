"""Scores, Markdown tables and JSON files, alike for every benchmark."""

import json
import platform
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import joblib
import numpy as np
import psutil

RECORDED_PACKAGES = (
    *("gpuforest", "numpy", "numba", "cupy", "scikit-learn"),
    *("catboost", "lightgbm", "xgboost", "ydf", "cuml", "quantile-forest", "econml"),
)


def rmse(prediction, truth):
    return float(np.sqrt(np.mean((prediction - truth) ** 2)))


def pinball_loss(quantiles, levels, y):
    """The mean over rows and levels; `quantiles` is (rows, levels)."""
    excess = y[:, None] - quantiles
    return float(np.mean(excess * (np.asarray(levels) - (excess < 0))))


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def print_table(title, rows):
    """Print dictionaries as a Markdown table, with a column for each key that any of them has."""
    if not rows:
        return
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(3, *map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    print(f"\n{title}\n")
    for first, *rest in lines:
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print("|", " | ".join(cells), "|", flush=True)


def progress(message):
    print(message, file=sys.stderr, flush=True)


def _output(*command):
    if shutil.which(command[0]):
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return None


def environment():
    """The hardware and versions that a figure depends on."""
    lscpu = dict(line.partition(":")[::2] for line in (_output("lscpu") or "").splitlines())
    versions = {found.name.replace("_", "-"): found.version for found in distributions()}
    return {
        "processor": lscpu.get("Model name", platform.processor()).strip(),
        "cores": joblib.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "gpu": _output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"),
        "python": platform.python_version(),
        "grf": _output("Rscript", "-e", "cat(format(packageVersion('grf')))"),
        **{name: versions[name] for name in sorted(versions) if name.startswith(RECORDED_PACKAGES)},
    }


def write_json(path, results):
    if path is not None:
        arguments = [Path(argument).name for argument in sys.argv[1:]]  # without their folders
        document = {"arguments": arguments, "environment": environment(), "results": results}
        Path(path).write_text(json.dumps(document, indent=1) + "\n")
