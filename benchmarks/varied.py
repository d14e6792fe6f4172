"""Random tables with the awkward traits of ordinary data. A seed decides everything about one."""

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import rankdata

from benchmarks.designs import Problem

ROWS, COLUMNS, TEST_ROWS = (100, 20_000), (2, 40), 3000


def _log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _category(rng, n):
    levels = round(_log_uniform(rng, 3, 300))
    shares = np.arange(1, levels + 1) ** -rng.choice([0.0, 1.0])
    return rng.permutation(levels)[rng.choice(levels, n, p=shares / shares.sum())]


COLUMN_KINDS = {
    "uniform": lambda rng, n: rng.random(n),
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, rng.uniform(0.5, 2), n),
    "dummy": lambda rng, n: rng.random(n) < rng.uniform(0.1, 0.5),
    "rare": lambda rng, n: rng.random(n) < _log_uniform(rng, 0.002, 0.03),
    "count": lambda rng, n: rng.poisson(_log_uniform(rng, 0.3, 10), n),
    "hour": lambda rng, n: rng.integers(rng.choice([7, 12, 24, 52]), size=n),
    "category": _category,
}


def _per_level(rng, x):
    values, numbers = np.unique(x, return_inverse=True)
    return rng.standard_t(rng.choice([2, 30]), len(values))[numbers]


def _ranks(x):
    return (rankdata(x) - 0.5) / len(x)


SHAPES = {
    "line": lambda rng, x: x,
    "curve": lambda rng, x: np.sin(rng.uniform(2, 8) * _ranks(x) + rng.uniform(0, 6)),
    "wave": lambda rng, x: np.sin(rng.uniform(10, 40) * _ranks(x)),
    "step": lambda rng, x: x > np.quantile(x, rng.uniform(0.1, 0.9)),
    "stairs": lambda rng, x: _per_level(rng, np.floor(rng.integers(3, 12) * _ranks(x))),
    "tail": lambda rng, x: x > np.quantile(x, 1 - _log_uniform(rng, 0.004, 0.05)),
    "hinge": lambda rng, x: np.maximum(x - np.quantile(x, rng.uniform(0.3, 0.9)), 0),
}

OUTCOMES = {
    "normal": lambda rng, mean, noise: mean + noise * rng.normal(size=len(mean)),
    "heavy": lambda rng, mean, noise: mean + noise * rng.standard_t(2.5, len(mean)),
    "uneven": lambda rng, mean, noise: rng.normal(mean, 2 * noise * _ranks(mean)),
    "prices": lambda rng, mean, noise: np.exp(rng.normal(mean.clip(-4, 4), min(noise, 1))),
    "counts": lambda rng, mean, noise: rng.poisson(np.exp(mean.clip(-4, 4)) / noise),
    "zeros": lambda rng, mean, noise: np.maximum(rng.normal(mean - 0.3, noise), 0),
    "binary": lambda rng, mean, noise: rng.random(len(mean)) < expit(mean / noise),
}


def _standardised(x):
    return (x - x.mean()) / (x.std() or 1)


def table(seed, sizes=ROWS):
    """A problem whose features are a data frame, and a description of it."""
    rng = np.random.default_rng(seed)
    rows, width = round(_log_uniform(rng, *sizes)), round(_log_uniform(rng, *COLUMNS))
    n, kinds = rows + TEST_ROWS, rng.choice([*COLUMN_KINDS], width, p=rng.dirichlet(np.ones(8)))
    X = np.column_stack([COLUMN_KINDS[kind](rng, n) for kind in kinds]).astype(float)
    for j in np.flatnonzero((kinds == "normal") & (rng.random(width) < 0.4)):
        X[:, j] = 0.4 * X[:, j] + _standardised(_ranks(X[:, rng.integers(width)]))

    def factor():
        j = rng.integers(width)
        by_level = kinds[j] in ("category", "rare", "dummy") or (
            kinds[j] == "hour" and rng.random() < 0.7
        )
        shape = "levels" if by_level else rng.choice([*SHAPES])
        values = (_per_level if by_level else SHAPES[shape])(rng, X[:, j])
        return _standardised(1.0 * values), f"{shape}({kinds[j]})"

    mean, terms = np.zeros(n), []
    for _ in range(rng.integers(1, 7)):
        values, names = zip(*(factor() for _ in range(rng.choice([1, 1, 1, 2, 2, 3]))), strict=True)
        mean += rng.lognormal(0, 0.7) * _standardised(np.prod(values, axis=0))
        terms.append("×".join(names))
    outcome, noise = rng.choice([*OUTCOMES], p=[0.4, *[0.1] * 6]), _log_uniform(rng, 0.03, 1.5)
    y = OUTCOMES[outcome](rng, _standardised(mean), noise).astype(float)

    for trait, filling, most in (("gaps", np.nan, 0.3), ("sentinels", -999.0, 0.1)):
        if rng.random() < 0.2:
            chosen = (rng.random(width) < 0.5) & ((kinds != "category") | (trait == "gaps"))
            X[(rng.random(X.shape) < _log_uniform(rng, 0.002, most)) & chosen] = filling
            terms.append(trait)
    frame = pd.DataFrame(X).add_prefix("x")
    for name in frame.columns[kinds == "category"]:
        frame[name] = frame[name].map("level {:.0f}".format, na_action="ignore")
    problem = Problem(frame[:rows], y[:rows], frame[rows:], y[rows:], y[rows:])
    return problem, f"{rows} × {width}, {outcome} {noise:.2f}: {', '.join(terms)}"
