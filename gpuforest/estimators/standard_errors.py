"""The methods that say how sure an estimate is."""

from typing import Any

from gpuforest.backends.layout import Array
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.request import Request, warn_of_gaps
from gpuforest.inference.summary import normal_reach


class StandardErrorsMixin(BaseForest):
    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict y, or for a causal forest the treatment's effect.

        Parameters
        ----------
        X : table of shape (m, p)
        return_std : bool
            Also return standard errors, which only honest forests have.

        Returns
        -------
        array of shape (m,), or two of them
        """
        with self._request(X, needs_rows=return_std) as request:
            if return_std:
                estimates, errors = _with_errors(request)
                return request.shaped(estimates), request.shaped(errors)
            estimates = request.estimates()
            if any(model.blocks.treatments for model in request.model.first.models):
                warn_of_gaps(estimates, "neighbours that differ in treatment")
            return estimates

    def predict_oob(self, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict each training row from the trees that did not draw it, or NaN if all did.

        `return_std` is as for `predict`.
        """
        with self._request(None, out_of_bag=True) as request:
            if not return_std:
                return warn_of_gaps(request.estimates(), "out-of-bag prediction")
            estimates, errors = _with_errors(request)
            return request.shaped(estimates), request.shaped(errors)

    def confidence_interval(self, X: Any = None, level: float = 0.95) -> Array:
        """Bounds (m, 2) for what `predict` estimates. None means the training rows, out of bag."""
        errors_reached = normal_reach(level)
        with self._request(X, out_of_bag=True) as request:
            estimates, errors = _with_errors(request)
            reach = errors_reached * errors
            bounds = request.xp.stack([estimates - reach, estimates + reach], axis=2)
            return request.shaped(request.model.within_support(bounds))


def _with_errors(request: Request) -> tuple[Array, Array]:
    """Both (m, outputs)."""
    request.require_honesty()
    asked = request.runtime, request.queries, request.to_host
    estimates, errors = request.model.estimates_with_errors(*asked)
    return estimates, warn_of_gaps(errors, "standard error, for want of a pair of trees")
