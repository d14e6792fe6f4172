"""Pictures of a fitted forest. Each function draws on `ax`, or on new axes, and returns them.

A feature is a column's name or position.
"""

from gpuforest.plot.fits import fit_along, neighbours, slopes_along, tuning_curve
from gpuforest.plot.studies import effects, overlap, ranking_curve

__all__ = [
    "effects",
    "fit_along",
    "neighbours",
    "overlap",
    "ranking_curve",
    "slopes_along",
    "tuning_curve",
]
