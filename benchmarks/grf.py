"""Run the R package grf on a problem, through grf.R."""

import math
import subprocess
import tempfile
from pathlib import Path

import joblib
import numpy as np

SEED_SPACING = 100_003  # grf seeds tree b with seed + b, so close seeds share their trees.


def fewest_trees(rows):
    """Enough that every row is out of bag for some pair of trees, 49 times in 50.

    One row that is not makes grf's tuning fail, and it then returns no predictions.
    """
    return 2 * math.ceil(math.log2(50 * rows))


def effect_forest(problem):
    """The name of grf's forest for this study."""
    if problem.instrument is not None:
        return "instrumental_forest"
    return "causal_forest" if problem.truth.ndim == 1 else "multi_arm_causal_forest"


def run(forest, problem, stages, trees, seed=0, ridge=None):
    """Fit grf's function `forest` with its defaults and run the named stages of grf.R.

    Returns each stage's flat output, and each stage's seconds with those of "fit". A `ridge`
    fixes the local linear penalty, in the form that we call "moment"; None lets grf tune its own.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for array in ("X", "y", "queries", "treatment", "instrument", "groups"):
            if (values := (vars(problem) | problem.fit_arguments).get(array)) is not None:
                (folder / array).write_bytes(values.astype(np.float64).tobytes(order="F"))
        (folder / "settings.R").write_text(
            f"n <- {len(problem.X)}; m <- {len(problem.queries)}\n"
            f"ridge <- {'NULL' if ridge is None else ridge}\n"
            f"fit_arguments <- list(num.trees = {trees}, seed = {(seed + 1) * SEED_SPACING})\n"
            f"threads <- {joblib.cpu_count()}\n"
        )
        command = ["Rscript", Path(__file__).with_suffix(".R"), folder, forest, *stages]
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            raise RuntimeError(f"grf failed: {finished.stderr.strip()[-300:]}")
        outputs = {stage: np.fromfile(folder / f"{stage}.out") for stage in stages}
        seconds = {
            stage: np.fromfile(folder / f"{stage}.seconds.out").item() for stage in ("fit", *stages)
        }
    if not all(output.size for output in outputs.values()):
        raise RuntimeError(f"grf returned nothing; it needs {fewest_trees(len(problem.X))} trees")
    return outputs, seconds
