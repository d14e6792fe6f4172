"""One call to a fitted estimator: its queries, and the way its results go back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest.backends.flags import any_true, count_true
from gpuforest.backends.layout import Array
from gpuforest.backends.runtime import Runtime
from gpuforest.forest.model import Queries
from gpuforest.training.fitted import FittedModel
from gpuforest.warning import warn


@dataclass
class Request:
    runtime: Runtime
    model: FittedModel
    queries: Queries
    to_host: bool  # whether the user's table was on the host
    values: Any = None  # that table as numbers, unless the queries are the training rows

    @property
    def xp(self) -> Any:
        """The module of the results' arrays."""
        return np if self.to_host else self.runtime.xp

    def collect(self, batches: Iterable[Array]) -> Array:
        return self.runtime.stack(batches, self.queries.size, self.to_host)

    def shaped(self, results: Array) -> Array:
        """(m, outputs, ...) without that second axis, if y had none."""
        return results if self.model.output_shape else results[:, 0]

    def estimates(self) -> Array:
        return self.shaped(self.model.estimates(self.runtime, self.queries, self.to_host))

    def require_honesty(self) -> None:
        if not self.model.honest:
            raise ValueError("Standard errors need an honest forest: fit with honest=True.")


def warn_of_gaps(values: Array, what: str, more: str = "") -> Array:
    """Pass results on, with one warning if the trees were too few to give them for some rows."""
    if count := int(count_true(any_true((values != values).reshape(len(values), -1), 1))):
        message = (
            f"{count} of {len(values)} rows have no {what}, and get NaN. "
            f"More trees, or fewer rows in each, would help.{more}"
        )
        warn(message)
    return values
