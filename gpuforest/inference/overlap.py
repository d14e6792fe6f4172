"""Whether rows that are alike in x differ in treatment, and whether a propensity fits the data."""

import numpy as np

from gpuforest.inference.contrast import Contrast
from gpuforest.inference.sample import Sample

# Overlap is poor where an arm's chance is below this share of its chance overall. For even arms,
# that is a propensity outside 0.05 to 0.95. A rare arm alone is thus no fault of x.
_POOR = 0.1
_MOST_UNMATCHED = 0.2  # share of the rows, beyond which an average would be mere extrapolation
_NO_VARIANCE = 1e-6  # a dose's given x, as a share of its variance overall
# A mean is plainly not 0 if it is so many standard errors away, and large beside the spread.
_SURE, _MISCENTRED, _SELECTED = 5, 0.2, 0.5
_IMPOSSIBLE = 1e-3  # the chance that any row takes an arm as unlikely as one did
_WEAK = 10  # Staiger and Stock's bound for the first stage's F
_CURES = (
    'Average over a subset that has both arms, use target="overlap" or "treated", or drop any '
    "column of X that is a result or a copy of the treatment."
)


def refuse_decided(
    sample: Sample, t: np.ndarray, expected: np.ndarray, is_arm: bool, name: str
) -> None:
    """Raise if x leaves next to nothing of a dose, or of an arm's indicator."""
    left, whole = (sample.weights @ (t - mean) ** 2 for mean in (expected, sample.weights @ t))
    # Less than one row of an arm that could have been in another, where there should be many.
    if left < _NO_VARIANCE * whole or (is_arm and left * len(t) < 1 and left < _POOR * whole):
        raise ValueError(
            f"There is no overlap: X decides the {name}, so no rows that are alike differ in it. "
            f"Drop any column of X that is a result or a copy of the {name}."
        )


def refuse_contradicted(sample: Sample, t: np.ndarray, given: np.ndarray, name: str) -> None:
    """Raise if `given` is plainly not the expectation of `t`."""
    mean, stated = sample.weights @ t, sample.weights @ given
    spread = np.sqrt(sample.weights @ (t - mean) ** 2)
    if abs(sample.sureness(t - given)) > _SURE and abs(mean - stated) > _MISCENTRED * spread:
        raise ValueError(
            f"{name} has a mean of {stated:.3g}, but what it is to predict has {mean:.3g}. It must "
            "be the expected value given x, in the same units."
        )
    if np.ptp(given) > 0 and sample.sureness((t - mean) * (given - stated)) < -_SURE:
        raise ValueError(f"{name} is high where what it is to predict is low. Is it reversed?")


def refuse_impossible(arms: np.ndarray, chances: np.ndarray, name: str) -> None:
    if count := int((chances[np.arange(len(arms)), arms] < _IMPOSSIBLE / len(arms)).sum()):
        raise ValueError(f"{name} gives {count:,} rows no chance of the arm that they are in.")


def poor_overlap(relative: np.ndarray, has_arms: bool) -> str | None:
    """A warning, from each row's least chance or variance as a share of that overall."""
    if not (count := int((relative < _POOR).sum())):
        return None
    targets = '"overlap" or "treated"' if has_arms else '"overlap"'
    return (
        f"Poor overlap: for {count / len(relative):.1%} of the rows ({count:,}), little moves the "
        "treatment once x is known, so their effects are poorly identified. Leave them out of "
        f"averages with subset, or use target={targets}."
    )


def weak_instrument(sample: Sample, t: np.ndarray, z: np.ndarray) -> str | None:
    """A warning, from the centred treatment and instrument. Raises if they are unrelated."""
    covariance, error = sample.mean(t * z)
    if not covariance**2 > _NO_VARIANCE**2 * (sample.weights @ t**2) * (sample.weights @ z**2):
        raise ValueError("The instrument is too weak: given X, it does not move the treatment.")
    if abs(covariance) >= np.sqrt(_WEAK) * error:
        return None
    return (
        f"Weak instrument: given X, its first stage has an F of {(covariance / error) ** 2:.1f}, "
        f"and below {_WEAK} neither effects nor intervals can be trusted. It needs more rows, or "
        "an instrument that moves the treatment more."
    )


def refuse_selected(contrast: Contrast) -> None:
    """Raise if the rows were chosen by their treatment, and not by x alone."""
    sample, z = contrast.sample, contrast.z
    one_arm = contrast.sides is not None and not {-1, 1} <= set(np.unique(contrast.sides))
    shifted = abs(sample.weights @ z) > _SELECTED * np.sqrt(sample.weights @ z**2)
    if one_arm or (shifted and abs(sample.sureness(z)) > _SURE):
        raise ValueError(
            "subset must depend on x alone, and hold rows that differ in treatment. For the effect "
            'on the treated or the controls, use target="treated" or "control".'
        )


def refuse_lone_arm(contrast: Contrast) -> None:
    for side in () if contrast.sides is None else (-1, 1):
        clusters = contrast.sample.clusters[contrast.sides == side]
        if len(clusters) == 0 or np.ptp(clusters) == 0:
            raise ValueError("A standard error needs at least two rows or groups in each arm.")


def refuse_unmatched(contrast: Contrast, side: int = 0) -> None:
    """Raise if too many rows on this `side`, or on any, have no counterparts in the other arm."""
    sample, sides, chances = contrast.sample, contrast.sides, contrast.chances
    averaged = np.asarray(sides == side) if side else np.ones(len(contrast.t), bool)
    lacking = np.isnan(contrast.scores) & averaged
    if not lacking.any() and sides is not None and chances is not None:
        for arm, own in zip((-1, 1), chances.T, strict=True):
            if arm != side:  # less likely to be in that arm than any row that is
                least = own[sides == arm].min(initial=1.0)
                lacking |= averaged & (own < min(least, _POOR * sample.weights @ (sides == arm)))
        lacking &= sample.weights @ lacking > _MOST_UNMATCHED * sample.weights @ averaged
    if count := int(lacking.sum()):
        cures = _CURES if sides is not None else 'Use target="overlap", or a subset without them.'
        raise ValueError(
            f"No overlap: for {count:,} of {averaged.sum():,} rows, nothing moves the treatment "
            f"once x is known, so the data say nothing of their effects. {cures}"
        )
