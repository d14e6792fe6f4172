"""The methods that say where a new y will fall."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuforest.backends.layout import Array
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.request import warn_of_gaps
from gpuforest.inference.summary import check_level
from gpuforest.training import spread
from gpuforest.training.settings import splittable


class QuantilesMixin(BaseForest):
    def predict_quantiles(self, X: Any, quantiles: ArrayLike) -> Array:
        """Quantiles of a new y: the prediction plus those of similar rows' out-of-bag residuals.

        They stay within the observed y unless the prediction leaves it, and for counts or grades
        they are counts or grades. The first call grows a small forest, which later calls reuse
        and which is saved with the model.

        Parameters
        ----------
        X : table of shape (m, p), or None
            None means the training rows, out of bag.
        quantiles : number or array of shape (k,), in [0, 1]

        Returns
        -------
        array of shape (m, k), or (m,) for one number
        """
        levels = np.asarray(quantiles, dtype=np.float64)
        if levels.ndim > 1 or levels.size == 0 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be one or more numbers in [0, 1], got {quantiles!r}.")
        with self._request(X, out_of_bag=True) as request:
            model = request.model
            columns = splittable(model.bin_mapper.schema, getattr(self, "split_features", "all"))
            result = spread.quantiles(
                request.runtime, model, columns, request.queries, levels.ravel()
            )
            result = request.shaped(request.collect(result))
            warn_of_gaps(result, "out-of-bag prediction")
            return result if levels.ndim else result[..., 0]

    def prediction_interval(self, X: Any = None, level: float = 0.9) -> Array:
        """Bounds (m, 2) that hold a new y with probability `level`. X is as for the quantiles."""
        check_level(level)
        return self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2])
