"""Average effects, over all rows or with the weights of a target."""

import numpy as np

from gpuforest.inference.contrast import Contrast
from gpuforest.inference.overlap import refuse_unmatched
from gpuforest.inference.summary import Summary

_TERMS = {
    "all": "average effect",
    "treated": "effect on the treated",
    "control": "effect on the controls",
    "overlap": "effect on the overlap",
}
_BEYOND_CHANCE = 1.5  # as a ratio of two standard errors, from about ten groups on


def average_effect(contrast: Contrast, target: str) -> Summary:
    if not isinstance(target, str) or target not in _TERMS:
        raise ValueError(f"target must be one of {list(_TERMS)}, got {target!r}.")
    if target == "all":
        refuse_unmatched(contrast)
        estimate, error = contrast.sample.mean(contrast.scores)
    elif target == "overlap":
        estimate, error = _on_overlap(contrast.of_both_arms())
    else:
        estimate, error = _on_one_arm(contrast.of_both_arms(), 1 if target == "treated" else -1)
    return Summary.of(estimate, error, [_TERMS[target]])


def _on_overlap(contrast: Contrast) -> tuple[float, float]:
    """Robinson's regression, which weighs each row's effect by its treatment's variance."""
    sample, ones = contrast.sample, np.ones(len(contrast.t))
    if not np.ptp(contrast.z) > 0:
        raise ValueError("No overlap: in these rows, nothing moves the treatment once x is known.")
    X, Z = np.c_[ones, contrast.t], np.c_[ones, contrast.z]
    estimates, errors = sample.regress(contrast.y, X, Z, jackknife=sample.n_clusters == len(ones))
    return estimates[1], errors[1]


def _on_one_arm(contrast: Contrast, side: int) -> tuple[float, float]:
    """The arm's mean effect, corrected by its residuals less those of the other arm's rows, which
    are weighted by their odds of being in this one.
    """
    sample, sides, chances = contrast.sample, contrast.sides, contrast.chances
    if sides is None or chances is None:
        raise ValueError(
            'With a dose or an instrument there are no arms, so target must be "all" or "overlap".'
        )
    refuse_unmatched(contrast, side)
    own, (other_chance, own_chance) = sides == side, chances.T[::side]
    odds = ~own * own_chance / np.where(own, 1.0, other_chance)
    if not odds.any():
        raise ValueError("No overlap: no row of the other arm had any chance of being in this one.")
    own, odds = (each / (sample.weights @ each) for each in (own, odds))
    mean = sample.weights @ (own * contrast.effects)
    corrections = side * (own - odds) * contrast.residuals / contrast.step
    # grf takes the effects as independent. So do we, unless their groups plainly make them alike.
    spread = own * (contrast.effects - mean)
    by_row, by_group = np.hypot.reduce(sample.weights * spread), sample.error_of_sum(spread)
    mean_error = by_group if by_group > _BEYOND_CHANCE * by_row else by_row
    error = np.hypot(mean_error, sample.error_of_sum(corrections))
    return mean + sample.weights @ corrections, error
