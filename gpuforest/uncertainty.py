"""The estimators' methods for uncertainty: of the estimate itself, and of a new y."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.base import BaseForest, Call, warn_of_gaps
from gpuforest.local.quantiles import Residuals

NO_PAIR = "standard error, for want of a pair of trees"


def _check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, got {level!r}.")


class StandardErrors(BaseForest):
    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict y, or for a causal forest the treatment's effect.

        Parameters
        ----------
        X : table of shape (m, p)
        return_std : bool
            Also return standard errors, which only honest forests have. They cover sampling
            noise, not bias.

        Returns
        -------
        array of shape (m,), or two of them
        """
        return self._with_errors(X, out_of_bag=False) if return_std else self._estimate(X)

    def confidence_interval(self, X: Any = None, level: float = 0.95) -> Array:
        """Bounds (m, 2) for what `predict` estimates. None means the training rows, out of bag."""
        _check_level(level)
        estimates, errors = self._with_errors(X, out_of_bag=True)
        with self._runtime(self.device_).backend.activate():
            bounds = estimates[..., None].repeat(2, axis=-1)
            reach = float(ndtri(0.5 + level / 2)) * errors
            bounds[..., 0] -= reach
            bounds[..., 1] += reach
        return bounds

    def _require_honesty(self) -> None:
        if not self._fitted.forest.sampling.choosers:
            raise ValueError("Standard errors need an honest forest: fit with honest=True.")

    def _with_errors(self, X: Any, out_of_bag: bool) -> tuple[Array, Array]:
        with self._call(X, out_of_bag=out_of_bag) as call:
            self._require_honesty()
            fitted = self._fitted
            outputs = [
                call.collect(
                    model.map(
                        call.runtime, fitted.forest, call.queries, model.estimate_with_error, 1
                    )
                )
                for model in fitted.models
            ]
            both = self._by_output(call, outputs)
            return both[..., 0].copy(), warn_of_gaps(both[..., 1].copy(), NO_PAIR)

    def _by_output(self, call: Call, outputs: list[Array]) -> Array:
        """(m, k) for each output as (m, outputs, k), or as it is if y had one dimension."""
        xp = np if call.to_host else call.runtime.xp
        return xp.stack(outputs, axis=1) if self._fitted.output_shape else outputs[0]


class Quantiles(StandardErrors):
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
        with self._call(X) as call:
            runtime, forest = call.runtime, self._fitted.forest
            estimates = call.collect(self._estimates(runtime, call.queries))
            outputs = [
                call.collect(residuals.quantiles(runtime, forest, call.queries, levels.ravel()))
                for residuals in self._residuals(runtime)
            ]
            for output, offsets in enumerate(outputs):
                offsets += estimates[:, output, None]
            result = self._by_output(call, outputs)
            return result if levels.ndim else result[..., 0]

    def prediction_interval(self, X: Any, level: float = 0.9) -> Array:
        """Bounds (m, 2) that hold a new y with probability `level`."""
        _check_level(level)
        return self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2])

    def _residuals(self, runtime: Runtime) -> list[Residuals]:
        fitted = self._fitted
        if fitted.residuals is None:
            queries = fitted.forest.out_of_bag(runtime)
            estimates = runtime.stack(self._estimates(runtime, queries), queries.size)
            residuals = [
                Residuals.of(
                    runtime, fitted.forest, model.data.y - estimates[:, output], fitted.weights
                )
                for output, model in enumerate(fitted.models)
            ]
            fitted.residuals = runtime.finished(residuals)
        return fitted.residuals
