"""Each column's share of what a forest explains."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from gpuforest.backends.runtime import Runtime
from gpuforest.local.model import LocalModel
from gpuforest.training.penalty import Slopes

_WINDOWS = 8  # along a feature, within each of which its local slopes are averaged


def as_shares(amounts: np.ndarray) -> np.ndarray:
    """Rows scaled to sum to 1, unless they are all 0."""
    totals = amounts.sum(axis=-1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


def explained_variances(
    runtime: Runtime, model: LocalModel, rule: str, gains: np.ndarray, slopes: Slopes
) -> np.ndarray:
    """What the splits on each column gain, plus the variance that its slopes explain."""
    blocks, explained = model.blocks, slopes.explained
    if blocks.treatments:
        explained = np.sum(
            [explained[own] for _, own in blocks.products(blocks.regressors)], axis=0
        )
    elif rule == "residual":
        # Such splits leave a feature's whole trend to the slopes, and CART only the local part.
        pairs = zip(slopes.places.T, slopes.slopes.T, strict=True)
        explained = np.array([_trend_variance(*pair, slopes.weights) for pair in pairs])
    total = gains.copy()
    total[runtime.backend.to_host(model.features.columns)] += explained
    return total


def _trend_variance(x: np.ndarray, slopes: np.ndarray, weights: np.ndarray) -> float:
    """The variance of the curve that has these slopes at x: its accumulated local effect.

    A slope counts only over the stretch where it was measured, so a long tail inflates nothing.
    """
    known = np.flatnonzero(~np.isnan(x))
    if len(known) < 2:
        return 0.0
    order = known[np.argsort(x[known], kind="stable")]
    smooth = uniform_filter1d(slopes[order], 1 + len(order) // _WINDOWS)
    curve = np.cumsum(np.diff(x[order], prepend=x[order[0]]) * smooth)
    return float(np.cov(curve, aweights=weights[order], ddof=0)) * len(known) / len(x)
