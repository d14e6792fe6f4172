"""Each column's share of what a forest explains."""

import numpy as np

from gpuforest.backends.runtime import Runtime
from gpuforest.local.model import LocalModel
from gpuforest.training.tuning import Strengths


def as_shares(amounts: np.ndarray) -> np.ndarray:
    """Rows scaled to sum to 1, unless they are all 0."""
    totals = amounts.sum(axis=-1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


def local_importances(
    runtime: Runtime, model: LocalModel, rule: str, gains: np.ndarray, strengths: Strengths
) -> np.ndarray:
    """What the splits on each column gain, plus the variance that its slopes explain."""
    to_host, blocks, explained = runtime.backend.to_host, model.blocks, strengths.explained
    if blocks.treatments:
        explained = np.sum(
            [explained[own] for _, own in blocks.products(blocks.regressors)], axis=0
        )
    elif rule == "residual":
        # Such splits leave a feature's whole trend to the slopes, and CART only the local part.
        explained = strengths.squared_slopes * to_host(model.features.spreads) ** 2
    total = gains.copy()
    total[to_host(model.features.columns)] += explained
    return as_shares(total)
