"""A fitted model on its way to a file, a pickle or another device."""

import os
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpuforest.backends import get_backend, run_on
from gpuforest.backends.interface import Backend, UnusableDevice
from gpuforest.backends.nested import adopted, map_arrays
from gpuforest.saving.archive import write_archive
from gpuforest.saving.format import Saved, pack
from gpuforest.training.fitted import FittedModel


class PersistentEstimator(BaseEstimator):
    device: str
    random_state: Any

    device_: str
    _model: FittedModel
    _kind: ClassVar[str]  # what a saved file calls this estimator

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `gpuforest.load` opens. It holds the training rows."""
        check_is_fitted(self)
        self._save(path, self._on_host(self._model))

    def _save(
        self, path: str | os.PathLike[str], model: FittedModel, omit: tuple[str, ...] = ()
    ) -> None:
        if "_kind" not in vars(type(self)):
            raise TypeError(
                f"A saved file holds no code, so a {type(self).__name__} would open as the class "
                "that it derives from. Pickle it instead."
            )
        parameters = self.get_params(deep=False)
        # A generator and a function are not data, and only matter to a later fit.
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        if callable(parameters.get("oob_score")):
            parameters["oob_score"] = True
        attributes = {
            name: value
            for name, value in vars(self).items()
            if name.endswith("_") and name not in omit
        }
        write_archive(path, pack(Saved(self._kind, parameters, attributes, model)))

    def _on_host(self, model: FittedModel) -> FittedModel:
        backend = get_backend(self.device_)
        with backend.activate():
            return map_arrays(model, backend.to_host)

    def _adopt(self, model: FittedModel, device: str) -> None:
        """Take a model that is on the host."""

        def upload(backend: Backend) -> None:
            self._model = map_arrays(model, partial(adopted, backend))
            backend.synchronize()
            self.device_ = backend.name

        run_on(device, upload)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_model" in state:
            state["_model"] = self._on_host(self._model)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in state:
            # A model from a GPU must still open without one, and in a worker that was forked.
            try:
                self._adopt(self._model, self.device)
            except UnusableDevice:
                self._adopt(self._model, "auto")
