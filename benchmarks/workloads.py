"""The named jobs of the speed suite, and the synthetic data that they run on."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from benchmarks import designs

# Set while `gpu.sh` tries itself in the host harness, which only tiny jobs get through.
REHEARSAL = bool(os.environ.get("REHEARSAL"))
FIXED_RIDGE = 0.1
QUANTILE_LEVELS = (0.05, 0.5, 0.95)
OUTPUTS = 4
# Cuts of Friedman's function that make seven classes of about equal size.
CLASS_EDGES = (9.0, 11.5, 13.5, 15.4, 17.4, 19.9)


@dataclass(frozen=True)
class Job:
    """One forest, and the stages to time on it after "fit".

    `model` is "forest", "classifier" or "multi_output", a random forest; "honest" or "linear", a
    local linear forest with CART splits and a fixed ridge; or "defaults", "causal", "arms" or
    "instrumental", which tune themselves and ignore `leaf`, `features` and `depth`.
    """

    model: str
    stages: tuple[str, ...] = ("predict",)
    peers: tuple[str, ...] = ()
    rows: int = 100_000
    columns: int = 20
    queries: int = 100_000
    trees: int | str = 100
    leaf: int = 5
    features: float | str = 1.0  # tried at a node: a share, "sqrt", or "grf" for grf's default
    depth: int | None = None
    max_memory: int | None = None
    data: str = "uniform"
    device: str = "auto"
    passes: int = 2  # at least, for contenders that compile their code as they go
    frame: bool = False  # a data frame with five categories, weights and groups
    most_error: float | None = None  # beyond which the result is wrong, not merely slow

    def but(self, **changes):
        """A copy with those of the changes that are not None."""
        return replace(self, **{name: new for name, new in changes.items() if new is not None})

    def rehearsed(self):
        """This job, or in a rehearsal a tiny one like it."""
        tiny = {"rows": 300, "queries": 20, "trees": 4, "columns": min(self.columns, 45)}
        return replace(self, **tiny, most_error=None) if REHEARSAL else self


_like_grf = Job("honest", peers=("grf",), leaf=2, features="grf")
_forest = Job("forest", peers=("sklearn", "ydf", "xgboost", "cuml"))
_classifier = Job("classifier", peers=("sklearn", "ydf", "cuml"), leaf=1)
_causal = Job("causal", ("predict", "average_effect"), ("grf",), queries=10_000, passes=1)
_million = {"rows": 1_000_000, "queries": 1_000_000}
_gpu_linear = Job("honest", ("predict", "predict_std"), trees=500, **_million)
# Half the noise. A forest on a hundredth of these rows is already within that.
_gpu_large = Job("linear", leaf=50, passes=1, most_error=0.5)

WORKLOADS = {
    "honest-fit": _like_grf,
    "linear-predict": _like_grf.but(stages=("predict", "predict_std")),
    "defaults": Job("defaults", peers=("grf",), queries=10_000),
    "forest-fit-1": _forest.but(leaf=1),
    "forest-fit-5": _forest,
    "forest-predict": _forest.but(leaf=1, stages=("predict", "predict_one")),
    "weights": _like_grf.but(stages=("predict", "weights")),
    "quantiles": Job("forest", ("quantiles",), ("quantile_forest",)),
    "classifier": _classifier.but(columns=50, features="sqrt"),
    "multi-output": Job("multi_output", peers=("sklearn",)),
    "causal": _causal,
    "arms": _causal.but(model="arms"),
    "instrumental": _causal.but(model="instrumental"),
    "default-predict": Job("defaults", peers=("grf",)),
    "beside-catboost": Job("defaults", peers=("catboost",), trees="auto", passes=1),
    "default-classifier": _classifier.but(features="sqrt"),
    "gpu-forest": _forest.but(peers=("xgboost", "cuml", "sklearn", "gpuforest-cpu"), **_million),
    "gpu-frame": _forest.but(peers=(), frame=True, **_million),
    "gpu-classifier": _classifier.but(peers=("cuml",), rows=465_000, columns=54, depth=30),
    "gpu-linear": _gpu_linear,
    "gpu-weights": _gpu_linear.but(stages=("predict", "weights_on_device")),
    "gpu-defaults": Job("defaults", trees="auto", **_million),
    "gpu-defaults-10m": Job("defaults", rows=10_000_000, queries=1_000_000, trees="auto"),
    "gpu-defaults-10k": Job("defaults", rows=10_000, queries=10_000, trees="auto"),
    "gpu-50m": _gpu_large.but(rows=50_000_000, columns=43),
    "gpu-4gb": _gpu_large.but(rows=10_000_000, trees=500, max_memory=4 * 10**9),
}

# Each kind of data cycles through these kinds of column. grf's local linear forest refuses gaps,
# so "mixed" has none.
DATA_KINDS = {
    "uniform": ("uniform",),
    "skewed": ("skewed",),
    "discrete": ("discrete",),
    "gappy": ("gappy",),
    "mixed": ("uniform", "skewed", "discrete"),
    "noisy": ("uniform",),  # with a y in which all columns matter
}
DISCRETE_LEVELS = (50, 20, 10, 5, 2)
CATEGORY_LEVELS = (5, 12, 50, 200, 1000)
GROUP_ROWS = 10
GAP_SHARE = 0.1
BLOCK_ROWS = 10_000


def _features(kind, columns, rng):
    """A block of features X, and the points U of the unit cube that decide their outcomes."""
    U = rng.random((BLOCK_ROWS, columns), dtype=np.float32)
    X = U.copy()
    for j, column_kind in enumerate(np.resize(DATA_KINDS[kind], columns)):
        if column_kind == "skewed":
            X[:, j] = np.exp(1.5 * ndtri(U[:, j]))
        elif column_kind == "discrete":
            levels = DISCRETE_LEVELS[j % len(DISCRETE_LEVELS)]
            X[:, j] = np.floor(U[:, j] * levels)
            U[:, j] = (X[:, j] + 0.5) / levels
        elif column_kind == "gappy":
            X[rng.random(BLOCK_ROWS) < GAP_SHARE, j] = np.nan
    return X, U


def _block(job, seed):
    """Features, outcomes, what a prediction should be, and a treatment."""
    rng = np.random.default_rng(seed)
    X, U = _features(job.data, job.columns, rng)
    treatment = rng.integers(2, size=BLOCK_ROWS).astype(np.float32)
    mean = truth = designs.friedman(U)
    if job.data == "noisy":
        mean = truth = designs.nearly_linear(U) / 3 + designs.friedman(U) / 10
    if job.model == "multi_output":
        outputs = [designs.friedman(np.roll(U, -shift, axis=1)) for shift in range(OUTPUTS)]
        mean = truth = np.column_stack(outputs)
    elif job.model == "causal":
        truth = designs.gentle_effect(U)
        mean = treatment * truth
    y = mean + rng.standard_normal(mean.shape, dtype=np.float32)
    if job.model == "classifier":
        y = truth = np.digitize(y, CLASS_EDGES).astype(np.int32)
    return X, y, truth, treatment


def _sample(job, rows, stream):
    """Blocks have their own seeds, so a small sample is the start of a large one."""
    arrays = [np.empty((rows, *part.shape[1:]), part.dtype) for part in _block(job, 0)]

    def fill(start):
        for array, part in zip(arrays, _block(job, (stream, start)), strict=True):
            array[start : start + BLOCK_ROWS] = part[: rows - start]

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, rows, BLOCK_ROWS)))
    return arrays


def _with_categories(X):
    """Uniform columns as a frame. Two that matter, and three that do not, become categories."""
    frame = pd.DataFrame(X).add_prefix("x")
    for name, levels in zip(frame.columns[3:], CATEGORY_LEVELS, strict=False):
        codes = (frame[name] * levels).astype(int).clip(upper=levels - 1)
        frame[name] = pd.Categorical.from_codes(codes, [f"level {k}" for k in range(levels)])
    return frame


def make_problem(job):
    """Friedman's function, or for a causal forest the paper's gentle effect; σ = 1, float32."""
    if make := {"arms": designs.three_arms, "instrumental": designs.encouragement}.get(job.model):
        return make(designs.gentle_effect, job.rows, columns=job.columns, queries=job.queries)
    X, y, _, treatment = _sample(job, job.rows, stream=0)
    queries, y_test, truth, _ = _sample(job, job.queries, stream=1)
    if job.frame:
        weights = np.random.default_rng(0).uniform(0.5, 2, job.rows)
        extras = {"sample_weight": weights, "groups": np.arange(job.rows) // GROUP_ROWS}
        X, queries = _with_categories(X), _with_categories(queries)
        return designs.Problem(X, y, queries, truth, y_test, fit_arguments=extras)
    return designs.Problem(
        X, y, queries, truth, y_test, treatment if job.model == "causal" else None
    )
