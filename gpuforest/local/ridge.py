"""Local ridge regressions, solved from their moments.

Each is centred on the neighbours' mean, which takes the intercept out of the system. Cholesky does
not care about the columns' units, so nothing is rescaled. Sums run along the last axis only, which
keeps a query's result the same in any batch.
"""

from dataclasses import dataclass

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array

# Penalties, as shares of a feature's second moment. The first keeps copied columns and p > n
# solvable; the second switches a feature off.
_LIGHTEST, _HEAVIEST = 1e-10, 1e20
_CONSTANT = 1e-12  # a variance below this share is rounding error


@dataclass
class Penalty:
    """Feature j is penalised by ``ridge * shares[j]``, times its second moment if `relative`."""

    ridge: float
    shares: Array
    relative: bool


class Systems:
    """The regressions of a batch of queries, on the q middle columns of their moments.

    `absent` (m, q) marks features to leave out. `magnitudes` (m, q) is the size of what each
    diagonal moment was computed from, where that is more than the moment itself.
    """

    def __init__(
        self, backend: Backend, moments: Array, absent: Array, magnitudes: Array | None = None
    ) -> None:
        xp = backend.xp
        self.backend = backend
        self.usable = moments[:, 0, 0] > 0
        self.mass = xp.where(self.usable, moments[:, 0, 0], 1.0)
        scale = 1 / self.mass[:, None]
        self.means, self.mean_y = moments[:, 0, 1:-1] * scale, moments[:, 0, -1] * scale[:, 0]
        self.covariances = xp.ascontiguousarray(moments[:, 1:-1, 1:-1] * scale[:, None])
        self.covariances -= self.means[:, :, None] * self.means[:, None, :]
        self.with_y = moments[:, -1, 1:-1] * scale - self.means * self.mean_y[:, None]
        self.second_moments = moments.diagonal(0, 1, 2)[:, 1:-1] * scale
        self.variances = self.covariances.diagonal(0, 1, 2)
        self.magnitudes = self.second_moments if magnitudes is None else magnitudes * scale
        self.active = ~absent & (self.variances > _CONSTANT * self.magnitudes + 1e-280)

    def penalties(self, penalty: Penalty) -> Array:
        base = penalty.ridge * penalty.shares
        return base * self.second_moments if penalty.relative else base[None, :]

    def bounded(self, penalties: Array) -> Array:
        xp, heaviest = self.backend.xp, _HEAVIEST * self.magnitudes + 1e-260
        penalties = xp.minimum(xp.maximum(penalties, _LIGHTEST * self.magnitudes), heaviest)
        return xp.ascontiguousarray(xp.where(self.active, penalties, heaviest))

    def solve(self, penalties: Array, sides: Array) -> Array:
        """Solutions (m, r, q) for right-hand sides of that shape; 0 for features left out."""
        if sides.size == 0:
            return sides
        sides = self.backend.xp.ascontiguousarray(sides * self.active[:, None, :])
        solutions = self.backend.solve(self.covariances, self.bounded(penalties), sides)
        return solutions * self.active[:, None, :]

    def slopes(self, penalties: Array) -> Array:
        return self.solve(penalties, self.with_y[:, None, :])[:, 0]

    def inverse(self, penalties: Array) -> Array:
        xp = self.backend.xp
        return self.solve(
            penalties, xp.broadcast_to(xp.eye(self.means.shape[1]), self.covariances.shape)
        )

    def intercepts(self, slopes: Array) -> Array:
        at_query = self.mean_y - (self.means * slopes).sum(axis=1)
        return self.backend.xp.where(self.usable, at_query, np.nan)

    def residual_form(self, slopes: Array) -> Array:
        """(m, q + 2): the vector whose product with a row's v is that row's residual."""
        xp, at_query = self.backend.xp, self.mean_y - (self.means * slopes).sum(axis=1)
        return xp.concatenate([-at_query[:, None], -slopes, xp.ones((len(slopes), 1))], axis=1)

    def lever_forms(self, solutions: Array, constant: float) -> Array:
        """(m, r, q + 2): the vectors whose product with v is ``constant + solution · (d - mean)``."""
        first = constant - (solutions * self.means[:, None, :]).sum(axis=2, keepdims=True)
        return self.backend.xp.concatenate([first, solutions, 0 * first], axis=2)
