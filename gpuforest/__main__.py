"""Check this installation: ``python -m gpuforest [--device cuda:1]``.

It prints the versions and the device, checks each estimator there against NumPy, and times a small
job. It exits with 1 on a mismatch, or if there is a GPU that cannot be used.
"""

import argparse
import platform
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from time import perf_counter
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_friedman1

import gpuforest
from gpuforest.backends import get_backend, has_gpu
from gpuforest.backends.interface import UnusableDevice

_PACKAGES = ("gpuforest", "numpy", "numba", "scipy", "scikit-learn", "cupy")
# Enough rows for a root of several tiles, so that every growing kernel runs.
_ROWS, _QUERIES, _TREES, _RIDGE = 5000, 20, 4, 0.1
_TOLERANCE = 1e-7  # of the largest expected value

# What is compared, what the estimator gave, and what it should have.
type Check = tuple[str, Any, Any]


def describe(device: str) -> Iterator[str]:
    yield f"Python {platform.python_version()} on {platform.platform()}"
    versions = {found.name: found.version for found in distributions()}
    yield ", ".join(f"{k} {v}" for k, v in sorted(versions.items()) if k.startswith(_PACKAGES))
    start = perf_counter()
    backend = get_backend(device)
    with backend.activate():
        yield (
            f"Device: {backend.name}, {backend.describe()}, {backend.free_bytes() / 1e9:.1f} GB "
            f"free; ready in {perf_counter() - start:.2f} s"
        )


def _ridge_fit(weights: np.ndarray, design: np.ndarray, y: np.ndarray, free: int) -> np.ndarray:
    """The paper's equation, with no penalty on the first `free` columns."""
    moments = design.T * weights @ design
    penalties = _RIDGE * moments.diagonal() * (np.arange(len(moments)) >= free)
    return np.linalg.solve(moments + np.diag(penalties), design.T * weights @ y)


def checks(device: str) -> Iterator[Check]:
    """Each result from its dense formula, and the trees from the CPU back end's."""
    X, y = make_friedman1(_ROWS, 6, noise=1.0, random_state=0)
    queries, t = X[:_QUERIES] * 0.99, np.arange(_ROWS) % 2 - 0.5
    common: dict[str, Any] = {"device": device, "random_state": 0, "min_samples_leaf": 20}
    local: dict[str, Any] = {"ridge": _RIDGE, "penalty": "moment", **common}

    model: Any = gpuforest.RandomForestRegressor(_TREES, bootstrap=False, max_features=3, **common)
    shared = model.fit(X, y).apply(queries)[:, None] == model.apply(X)
    A = (shared / shared.sum(axis=1, keepdims=True)).mean(axis=2)
    yield "random forest weights", model.forest_weights(queries).toarray(), A
    yield "random forest predictions", model.predict(queries), A @ y

    classes = np.digitize(y, [12, 17])
    classifier = gpuforest.RandomForestClassifier(_TREES, **common).fit(X, classes)
    expected = classifier.forest_weights(queries) @ np.eye(3)[classes]
    yield "classifier probabilities", classifier.predict_proba(queries), expected

    linear = gpuforest.LocalLinearForestRegressor(
        _TREES, honest=True, split_rule="residual", **local
    )
    A = linear.fit(X, y).forest_weights(queries).toarray()
    designs = [np.c_[np.ones(_ROWS), X - query] for query in queries]
    fits = np.array([_ridge_fit(a, D, y, 1) for a, D in zip(A, designs, strict=True)])
    yield "local linear predictions", linear.predict(queries), fits[:, 0]
    yield "local linear slopes", linear.predict_slopes(queries), fits[:, 1:]

    causal = gpuforest.LocalLinearCausalForest(_TREES, **local)
    A = causal.fit(X, y * t, t, propensity=0, outcome_mean=0).forest_weights(queries).toarray()
    designs = [np.c_[t, D, t[:, None] * D[:, 1:]] for D in designs]
    fits = np.array([_ridge_fit(a, D, y * t, 2) for a, D in zip(A, designs, strict=True)])
    yield "causal effects", causal.predict(queries), fits[:, 0]

    if model.device_ != "cpu":
        linear.set_params(split_rule="cart").fit(X, y)
        for name, ours, target in [
            ("random forest", model, y),
            ("classifier", classifier, classes),
            ("local linear", linear, y),
        ]:
            twin = clone(ours).set_params(device="cpu").fit(X, target)
            yield f"{name} trees, as the CPU's", ours.apply(X), twin.apply(X)
        errors = (each.predict(queries, return_std=True)[1] for each in (linear, twin))
        yield "standard errors, as the CPU's", next(errors), next(errors)


def _seconds(work: Callable[..., Any], *arguments: Any) -> float:
    start = perf_counter()
    work(*arguments)
    return perf_counter() - start


def timings(device: str, rows: int) -> Iterator[str]:
    X, y = make_friedman1(rows, 20, noise=1.0, random_state=0)
    X = X.astype(np.float32)
    for kind in (gpuforest.RandomForestRegressor, gpuforest.LocalLinearForestRegressor):
        model = kind(device=device, random_state=0, verbose=False)
        first, fit = _seconds(model.fit, X, y), _seconds(model.fit, X, y)
        yield (
            f"{kind.__name__}() on {rows:,} × 20: fit {fit:.3f} s ({first:.3f} s the first time), "
            f"predict {_seconds(model.predict, X):.3f} s"
        )


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m gpuforest", description=__doc__)
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default the GPU if there is one")
    parser.add_argument("--rows", type=int, default=10_000, help="of the timed job; 0 for none")
    options = parser.parse_args(arguments)
    device = options.device or ("cuda" if has_gpu() else "cpu")
    try:
        for line in describe(device):
            print(line, flush=True)
    except (UnusableDevice, ValueError) as error:
        print(f"FAILED: {error}")
        return 1

    failed = False
    for name, actual, expected in checks(device):
        gap = abs(actual - expected).max() / abs(expected).max()
        failed |= not gap <= _TOLERANCE
        print(f"{'ok' if gap <= _TOLERANCE else 'FAILED':7}{name}: off by {gap:.1e}", flush=True)
    if options.rows and not failed:
        for line in timings(device, options.rows):
            print(line, flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
