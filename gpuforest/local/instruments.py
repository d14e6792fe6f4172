"""Equations with instruments, by two-stage least squares.

The first stage replaces each regressor by its fit on the instruments. What is left is an ordinary
ridge regression, whose penalty means the same whichever way an instrument pushes its treatment.
"""

import numpy as np

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array
from gpuforest.local.equation import Blocks
from gpuforest.local.systems import Systems


class TwoStageSystems(Systems):
    """`moments` and `magnitudes` have all of `blocks`' columns, and so have the forms."""

    def __init__(
        self, backend: Backend, moments: Array, absent: Array, magnitudes: Array, blocks: Blocks
    ) -> None:
        xp = backend.xp
        features, regressors, last = blocks.features, blocks.regressors, blocks.width + 1
        # Places in v: of (1, regressors, y), and of (1, instruments, y).
        self._x = x = backend.asarray(np.r_[: regressors + 1, last])
        self._z = z = backend.asarray(np.r_[: features + 1, regressors + 1 : last + 1])
        own_moments = xp.ascontiguousarray(moments[:, z][:, :, z])
        self._first = first = Systems(backend, own_moments, absent, magnitudes[:, z[1:-1] - 1])

        rows = moments[:, x] / first.mass[:, None, None]
        means = rows[:, :, 0]
        covariances = rows[:, 1:][:, :, z[1:-1]] - means[:, 1:, None] * first.means[:, None, :]
        self._fits = first.solve(0 * first.means, covariances)
        fitted = means[:, :, None] * means[:, None, :]
        fitted[:, 1:, 1:] += self._through_fits(covariances, self._fits)
        fitted = xp.ascontiguousarray(fitted * moments[:, :1, :1])
        super().__init__(backend, fitted, absent, magnitudes[:, :regressors])
        self._width = last + 1

    def _through_fits(self, left: Array, right: Array) -> Array:
        """``left @ right.mT``, in an order that does not depend on the batch."""
        backend = self._first.backend
        rows = [backend.sum_rows(left[:, row, None, :] * right) for row in range(left.shape[1])]
        return backend.xp.stack(rows, axis=1)

    def _placed(self, forms: Array, places: Array) -> Array:
        placed = self.backend.xp.zeros((*forms.shape[:2], self._width))
        placed[:, :, places] = forms
        return placed

    def residual_forms(self, slopes: Array) -> Array:
        """Residuals are from the regressors themselves, not from their fits."""
        return self._placed(super().residual_forms(slopes), self._x)

    def lever_forms(self, solutions: Array, constant: float) -> Array:
        on_instruments = self._through_fits(solutions, self._fits[:, :-1].swapaxes(1, 2))
        return self._placed(self._first.lever_forms(on_instruments, constant), self._z)
