"""The rank-weighted average effect of Yadlowsky, Fleming, Shah, Brunskill and Wager."""

import numpy as np

from gpuforest.inference.contrast import Contrast
from gpuforest.inference.overlap import refuse_unmatched
from gpuforest.inference.summary import Summary

_TERMS = {"autoc": "AUTOC", "qini": "Qini"}
_SHARES = np.arange(1, 21) / 20  # of the rows, at which the curve is read
_HALF_SAMPLES = 200


def rank_average_effect(contrast: Contrast, priorities: np.ndarray, target: str) -> Summary:
    """Errors come from half-samples of the clusters, which are the same in every call."""
    if not isinstance(target, str) or target.lower() not in _TERMS:
        raise ValueError(f"target must be one of {list(_TERMS)}, got {target!r}.")
    refuse_unmatched(contrast)
    order, target = np.argsort(-priorities, kind="stable"), target.lower()
    sample, scores = contrast.sample.take(order), contrast.scores[order]
    ties, count = np.unique(-priorities[order], return_inverse=True)[1], sample.n_clusters
    if not ties.any():
        raise ValueError("priorities are all equal, so they rank nothing.")
    if count < 4:
        raise ValueError("A ranking needs at least four rows or groups of positive weight.")

    def statistics(rows: np.ndarray) -> np.ndarray:
        return _area_and_curve(scores[rows], sample.weights[rows], ties[rows], target)

    rng, half = np.random.default_rng(0), np.arange(count) < count // 2
    halves = (np.flatnonzero(rng.permutation(half)[sample.clusters]) for _ in range(_HALF_SAMPLES))
    estimates, errors = statistics(np.arange(len(order))), np.std(list(map(statistics, halves)), 0)
    summary = Summary.of(estimates[0], errors[0], [_TERMS[target]])
    summary.curve = (
        _SHARES.copy(),
        Summary.of(estimates[1:], errors[1:], [f"top {q:.0%}" for q in _SHARES]),
    )
    return summary


def _area_and_curve(
    scores: np.ndarray, weights: np.ndarray, ties: np.ndarray, target: str
) -> np.ndarray:
    """Rows are in order of priority. Those that tie have no order, so they share their mean."""
    weights = weights / weights.sum()
    centred = weights * (scores - weights @ scores)
    means = np.bincount(ties, centred)[ties] / np.bincount(ties, weights)[ties]
    shares, gains = np.cumsum(weights), np.cumsum(weights * means)
    area = weights @ (gains / shares if target == "autoc" else gains)
    curve = np.interp(_SHARES, np.append(0, shares), np.append(0, gains)) / _SHARES
    return np.append(area, curve)
