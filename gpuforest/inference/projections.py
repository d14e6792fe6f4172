"""Regressions that say how effects vary, and whether a forest has found that."""

import numpy as np

from gpuforest.inference.contrast import Contrast
from gpuforest.inference.overlap import refuse_unmatched
from gpuforest.inference.summary import Summary

_COLLINEAR = 1e-9  # what is left of a column of length 1 that those before it already span


def best_linear_projection(contrast: Contrast, X: np.ndarray, names: list[str]) -> Summary:
    """Semenova and Chernozhukov's regression of the scores on an intercept and X."""
    refuse_unmatched(contrast)
    X, names = np.c_[np.ones(len(X)), X], ["intercept", *names]
    left = abs(np.diagonal(np.linalg.qr(X, mode="r")))
    spanned = left <= _COLLINEAR * np.hypot.reduce(X, axis=0)[: len(left)]
    if spanned.any():
        raise ValueError(
            f"Column {names[spanned.argmax()]!r} of X is constant, or follows from the columns "
            "before it. Drop it; the intercept is added for you."
        )
    return Summary.of(*contrast.sample.regress(contrast.scores, X), names)


def calibration_test(contrast: Contrast) -> Summary:
    """The best linear predictor of Chernozhukov, Demirer, Duflo and Fernández-Val."""
    contrast = contrast.of_both_arms()
    mean = contrast.sample.weights @ contrast.effects
    if not (mean and np.ptp(contrast.effects)):
        raise ValueError("The effects are all the same or have a mean of 0, so there is no test.")
    parts = np.c_[np.full(len(contrast.t), mean), contrast.effects - mean]
    X, Z = contrast.t[:, None] * parts, contrast.z[:, None] * parts
    summary = Summary.of(*contrast.sample.regress(contrast.y, X, Z), ["mean effect", "variation"])
    summary.one_sided = True
    return summary
