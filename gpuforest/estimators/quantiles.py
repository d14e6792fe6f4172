"""The methods that say where a new y will fall."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuforest.backends.layout import Array
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.parameters import check_level


class QuantilesMixin(BaseForest):
    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Array:
        """Quantiles of a new y: the prediction plus those of the neighbours' out-of-bag residuals.

        The first call predicts every training row out of bag; later calls reuse that.

        Parameters
        ----------
        X : table of shape (m, p)
        quantiles : number or array of shape (k,), in [0, 1]

        Returns
        -------
        array of shape (m, k), or (m,) for one number
        """
        levels = np.asarray(quantiles, dtype=np.float64)
        if levels.ndim > 1 or levels.size == 0 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be one or more numbers in [0, 1], got {quantiles!r}.")
        with self._request(X) as request:
            asked = request.runtime, request.queries, levels.ravel(), request.to_host
            result = request.shaped(request.model.quantiles(*asked))
            return result if levels.ndim else result[..., 0]

    def prediction_interval(self, X: Any, level: float = 0.9) -> Array:
        """Bounds (m, 2) that hold a new y with probability `level`."""
        check_level(level)
        return self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2])
