"""One arm against the control, or one dose: all that a summary of its effects is made from."""

from dataclasses import dataclass, replace

import numpy as np

from gpuforest.inference.sample import Sample


@dataclass
class Contrast:
    """Arrays have one number for each row of positive weight."""

    sample: Sample
    effects: np.ndarray  # out of bag
    scores: np.ndarray
    residuals: np.ndarray  # what x and the effects of the row's treatment leave of y
    t: np.ndarray  # the treatment, less its expectation given x; 0 in any third arm
    z: np.ndarray  # the instrument, likewise. Without one, it is t.
    # Only for arms. A row's side is 1 if treated, -1 for the control, and 0 in any third arm.
    sides: np.ndarray | None = None
    chances: np.ndarray | None = None  # (rows, 2): of being in the control, and of being treated
    step: float = 1.0  # from the control's dose to the treated's, since effects are per unit

    @property
    def y(self) -> np.ndarray:
        """The outcome, less its expectation given x."""
        return self.residuals + self.effects * self.t

    def take(self, rows: np.ndarray) -> "Contrast":
        arrays = {name: part[rows] for name, part in vars(self).items() if np.ndim(part)}
        return replace(self, sample=self.sample.take(rows), **arrays)

    def of_both_arms(self) -> "Contrast":
        """Without the rows of other arms."""
        return self if self.sides is None else self.take(np.flatnonzero(self.sides))
