"""Local ridge regressions, solved from their moments.

The back end gets the moments as they are. The intercept is their first column, so Cholesky's first
step centres them on the neighbours' mean; it does not care about units, so nothing is rescaled; and
a huge penalty takes y, or a feature, out of the system. Sums go through `Backend.sum_rows`, which
keeps a query's result the same in any batch.

A *form* is a vector whose product with a row's v = (1, regressors, y) gives a number for that row.
"""

from dataclasses import dataclass, replace

from gpuforest.backends.interface import Backend
from gpuforest.backends.layout import Array

# Penalties, as shares of a feature's second moment. The first keeps copied columns and p > n
# solvable; the second switches a feature off.
_LIGHTEST, _HEAVIEST = 1e-10, 1e20
_CONSTANT = 1e-12  # a variance below this share of the second moment is rounding error
# A variance below this counts as 0. Nearer to float64's least, _LIGHTEST of it would underflow.
_LEAST_VARIANCE = 1e-280
SWITCHED_OFF = 1e30  # a share that takes its regressor out, unless the ridge is next to 0


@dataclass
class Penalty:
    """Regressor j is penalised by ``ridge * shares[j]``, times its second moment if `relative`.

    Shares may have a first axis of several penalties. What follows from them then has it too.
    """

    ridge: float
    shares: Array
    relative: bool
    # On a small table, a training row is predicted with the shares (folds, regressors) that were
    # learnt without its fold. `folds` is (n,) uint8.
    fold_shares: Array | None = None
    folds: Array | None = None

    def of_regressors(self, places: Array) -> "Penalty":
        fold_shares = None if self.fold_shares is None else self.fold_shares[:, places]
        return replace(self, shares=self.shares[places], fold_shares=fold_shares)


def _switched_off(second_moments: Array) -> Array:
    return _HEAVIEST * (second_moments + _LEAST_VARIANCE)


class Systems:
    """The regressions of a batch of queries, of the last column of their moments on the others.

    `absent` (m, q) marks regressors to leave out. `magnitudes` (m, q) is the size of what each
    diagonal moment was computed from, where that is more than the moment itself.
    """

    def __init__(
        self, backend: Backend, moments: Array, absent: Array, magnitudes: Array | None = None
    ) -> None:
        xp = backend.xp
        self.backend, self.moments = backend, moments
        self.usable = moments[:, 0, 0] > 0
        self.mass = xp.where(self.usable, moments[:, 0, 0], 1.0)
        scale = 1 / self.mass[:, None]
        self.means, self.mean_y = moments[:, 0, 1:-1] * scale, moments[:, 0, -1] * scale[:, 0]
        self.with_y = moments[:, -1, 1:-1] * scale - self.means * self.mean_y[:, None]
        self.second_moments = moments.diagonal(0, 1, 2)[:, 1:-1] * scale
        self.variances = self.second_moments - self.means**2
        self.magnitudes = self.second_moments if magnitudes is None else magnitudes * scale
        self.active = ~absent & (self.variances > _CONSTANT * self.magnitudes + _LEAST_VARIANCE)

    def penalties(self, penalty: Penalty, rows: Array) -> Array:
        """`rows` are the training rows that the queries are, if they are out of bag."""
        shares = penalty.shares[..., None, :]
        if rows.size and penalty.fold_shares is not None and penalty.folds is not None:
            shares = penalty.fold_shares.take(penalty.folds[rows], axis=-2)
        base = penalty.ridge * shares
        return base * self.second_moments if penalty.relative else base

    def bounded(self, penalties: Array) -> Array:
        xp, heaviest = self.backend.xp, _switched_off(self.magnitudes)
        penalties = xp.minimum(xp.maximum(penalties, _LIGHTEST * self.magnitudes), heaviest)
        return xp.where(self.active, penalties, heaviest)

    def solve(self, penalties: Array, sides: Array) -> Array:
        """Solutions (m, r, q) for right-hand sides of that shape; 0 for regressors left out."""
        xp, moments, active = self.backend.xp, self.moments, self.active[:, None, :]
        lead, width = (*penalties.shape[:-2], len(moments)), moments.shape[2]
        padded = xp.zeros((*lead, sides.shape[1], width))
        if sides.size == 0:
            return padded[..., 1:-1]
        ridges = xp.empty((*lead, width))
        ridges[..., 0], ridges[..., -1] = ~self.usable, _switched_off(moments[:, -1, -1])
        ridges[..., 1:-1] = self.bounded(penalties) * self.mass[:, None]
        padded[..., 1:-1] = sides * active * self.mass[:, None, None]
        flat = ridges.reshape(-1, width), padded.reshape(-1, *padded.shape[-2:])
        return self.backend.solve(moments, *flat).reshape(padded.shape)[..., 1:-1] * active

    def slopes(self, penalties: Array) -> Array:
        return self.solve(penalties, self.with_y[:, None, :])[..., 0, :]

    def inverse(self, penalties: Array) -> Array:
        xp, (queries, size) = self.backend.xp, self.means.shape
        return self.solve(penalties, xp.broadcast_to(xp.eye(size), (queries, size, size)))

    def residual_forms(self, slopes: Array) -> Array:
        """(m, 1, q + 2): the form of a row's residual."""
        xp, intercepts = self.backend.xp, self.mean_y - self.backend.sum_rows(self.means * slopes)
        parts = [-intercepts[:, None], -slopes, xp.ones((len(slopes), 1))]
        return xp.concatenate(parts, axis=1)[:, None, :]

    def lever_forms(self, solutions: Array, constant: float) -> Array:
        """(m, r, q + 2): the forms of ``constant + solution · (regressors - their means)``.

        Such a lever times the residual is a row's influence on an estimate.
        """
        first = constant - self.backend.sum_rows(solutions * self.means[:, None, :])[:, :, None]
        return self.backend.xp.concatenate([first, solutions, 0 * first], axis=2)
