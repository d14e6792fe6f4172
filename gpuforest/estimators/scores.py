"""scikit-learn's `score`, for arrays on a device too."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from gpuforest.data.containers import on_host


class R2Mixin(RegressorMixin):
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions."""
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return r2_score(y, predicted, sample_weight=weights)


class AccuracyMixin(ClassifierMixin):
    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows whose class is predicted."""
        y, predicted, weights = map(on_host, (y, self.predict(X), sample_weight))
        return accuracy_score(y, predicted, sample_weight=weights)
