"""Bayesian ridge regression, with priors that maximise the evidence.

Each coefficient has a normal prior. Its variance is a sum of *components*, such as "this feature's
smooth part", and their sizes are what is learnt. y has a variance of 1. All is on the host.

The long steps go through NumPy, which lets other threads run meanwhile. SciPy's LAPACK does not.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from gpuforest.backends.runtime import spans

NEGLIGIBLE = 0.01  # a coefficient that the data would move by less than this share is left at 0
_EVIDENCE_STEPS = 8  # few, since stopping early keeps components from fitting chance
# A component must explain this many degrees of freedom beyond its own, or it dwindles. Without
# that, a third of all noise columns would stay.
_SPARSITY = 0.75
_BEYOND_CHANCE = 5  # times log D; see `_lone_priors`
_LEAST_NOISE = 1e-10
_JITTER = 1e-11  # as a share of the diagonal, since some columns are sums of others
_BLOCK_ROWS = 96


@dataclass
class Normal:
    """Normal equations, with the intercept solved out."""

    gram: np.ndarray
    with_y: np.ndarray
    squares: float  # of y
    rows: float

    @classmethod
    def of(cls, moments: np.ndarray) -> "Normal":
        """From the sums of products of (coefficients' columns, y, 1)."""
        sums, rows = moments[-1, :-1], moments[-1, -1]
        gram = np.outer(sums[:-1], sums[:-1] / -rows)
        gram += moments[:-2, :-2]
        with_y = moments[-2, :-1] - sums * (sums[-1] / rows)
        return cls(gram, with_y[:-1], with_y[-1], rows)

    def factor(self, ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For these prior variances over the noise's: the coefficients, which of them are not 0,
        and the Cholesky factor of those ones' precision.
        """
        live = np.flatnonzero(ratios * self.gram.diagonal() > NEGLIGIBLE)
        precision, coefficients = self.gram[live].take(live, axis=1), np.zeros(len(ratios))
        np.fill_diagonal(precision, 1 / ratios[live] + precision.diagonal() * (1 + _JITTER))
        lower = np.linalg.cholesky(precision.T)
        coefficients[live] = scipy.linalg.cho_solve(
            (lower.T, False), self.with_y[live], False, False
        )
        return coefficients, live, lower

    def best_ratios(self, components: np.ndarray) -> np.ndarray:
        """MacKay's updates, from a start at which all components share half of y's variance."""
        spans = components @ self.gram.diagonal() / self.rows
        components = components[spans > _JITTER] / spans[spans > _JITTER, None]
        sizes, noise = np.full(len(components), 0.5 / max(1, len(components))), 0.5
        for _ in range(_EVIDENCE_STEPS):
            priors = sizes @ components
            coefficients, live, lower = self.factor(priors / noise)
            if len(live) == 0:
                break
            # How far the data, rather than its prior, determine each coefficient.
            inverse = _invert_in_place(lower)
            determined = 1 - np.einsum("ij,ij->j", inverse, inverse) * noise / priors[live]
            shares = sizes[:, None] * components[:, live] / priors[live]
            expected = shares @ determined
            found = shares @ (coefficients[live] ** 2 / priors[live])
            sizes *= found / (expected + _SPARSITY)
            left = self.squares - coefficients @ (2 * self.with_y - self.gram @ coefficients)
            noise = max(left / max(1, self.rows - 1 - determined.sum()), _LEAST_NOISE)
        return np.maximum(sizes @ components, self._lone_priors(coefficients, noise)) / noise

    def _lone_priors(self, coefficients: np.ndarray, noise: float) -> np.ndarray:
        """A shared prior would shrink one large effect among many of 0. The largest of D squared
        normals is about 2 log D, so a coefficient well beyond that has a prior of its own.
        """
        information = np.where(self.gram.diagonal() > NEGLIGIBLE, self.gram.diagonal(), np.inf)
        unshrunk = coefficients + (self.with_y - self.gram @ coefficients) / information
        chance = _BEYOND_CHANCE * np.log(1 + len(coefficients)) * noise / information
        return unshrunk**2 * (unshrunk**2 > chance)


def _invert_in_place(lower: np.ndarray) -> np.ndarray:
    """The inverse of a lower triangular matrix, by forward substitution in blocks."""
    blocks = spans(len(lower), _BLOCK_ROWS)
    for place, rows in enumerate(blocks):
        for columns in blocks[:place]:
            between = slice(columns.start, rows.start)
            lower[rows, columns] = lower[rows, between] @ lower[between, columns]
        lower[rows, rows] = scipy.linalg.lapack.dtrtri(lower[rows, rows], lower=1)[0]
        lower[rows, : rows.start] = -lower[rows, rows] @ lower[rows, : rows.start]
    return lower
