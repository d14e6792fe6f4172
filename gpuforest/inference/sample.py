"""Weighted rows in clusters, and the means and regressions that summaries are made of."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

# Added to a cluster's share of the information, which is at most 1. Without it, a term that only
# one cluster has would make the fit without that cluster singular.
_JITTER = 1e-9


@dataclass
class Sample:
    weights: np.ndarray  # with a sum of 1
    clusters: np.ndarray  # numbered from 0, without gaps

    @classmethod
    def of(cls, weights: np.ndarray, clusters: np.ndarray) -> "Sample":
        """From positive weights, and any numbers from 0 up for the clusters."""
        numbers = np.cumsum(np.bincount(clusters) > 0) - 1
        return cls(weights / weights.sum(), numbers[clusters])

    @classmethod
    def of_rows(cls, weights: np.ndarray, clusters: np.ndarray, rows: np.ndarray) -> "Sample":
        """Some training rows of positive weight, from a forest's optional weights and clusters."""
        own = weights[rows] if weights.size else np.ones(len(rows))
        return cls.of(own, clusters[rows] if clusters.size else rows)

    @property
    def n_clusters(self) -> int:
        return int(self.clusters.max()) + 1

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample.of(self.weights[rows], self.clusters[rows])

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.clusters, self.weights * values)

    def error_of_sum(self, influences: np.ndarray) -> float:
        """The standard error of the weighted sum of numbers whose expectations are 0."""
        if (count := self.n_clusters) < 2:
            raise ValueError(
                "A standard error needs at least two rows or groups of positive weight."
            )
        return float(np.hypot.reduce(self._sums(influences)) * np.sqrt(count / (count - 1)))

    def mean(self, values: np.ndarray) -> tuple[float, float]:
        """With its standard error."""
        mean = float(self.weights @ values)
        return mean, self.error_of_sum(values - mean)

    def sureness(self, values: np.ndarray) -> float:
        """The mean, in the standard errors that it would have if 0 were expected.

        That is at most the root of the clusters' number, so a few clusters are never sure.
        """
        sums = self._sums(values)
        return float(sums.sum() / (np.hypot.reduce(sums) or 1.0))

    def regress(
        self, y: np.ndarray, X: np.ndarray, Z: np.ndarray | None = None, jackknife: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients of X, with instruments Z or by least squares, and their standard errors.

        The `jackknife` leaves out each cluster in turn, which is HC3. Otherwise errors are HC1.
        """
        (rows, width), count = X.shape, self.n_clusters
        if count <= width:
            raise ValueError(f"{width} terms need more than {count} rows or groups.")
        # On these bases the whole sample's moments are the identity, whatever the columns' scales.
        roots = np.sqrt(self.weights)[:, None]
        Z = np.linalg.qr(roots * (X if Z is None else Z))[0]
        back = np.linalg.inv(Z.T @ (roots * X))
        X, y = roots * X @ back, roots[:, 0] * y
        fitted = Z.T @ y
        members = scipy.sparse.csc_array((np.ones(rows), self.clusters, np.arange(rows + 1)))
        influences = Z * (y - X @ fitted)[:, None]
        changes = members @ influences
        if not jackknife:
            changes *= np.sqrt(count / (count - 1) * (rows - 1) / (rows - width))
        elif count == rows:
            changes /= members @ (1 + _JITTER - (X * Z).sum(axis=1))[:, None]
        else:
            # As in R's sandwich, and so in grf, a cluster's hat matrix acts on weighted residuals.
            own, unweighted = (
                np.stack([members @ (each * column[:, None]) for column in X.T], axis=2)
                for each in (Z, Z / roots**2)
            )
            weighted = (members @ (influences * roots**2))[:, :, None]
            solved = np.linalg.solve((1 + _JITTER) * np.eye(width) - own, weighted)
            changes += (unweighted @ solved)[:, :, 0]
        return back @ fitted, np.hypot.reduce(changes @ back.T, axis=0)
