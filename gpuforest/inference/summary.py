"""Estimates with their standard errors, as every causal summary returns them."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri


class _Estimates(NamedTuple):
    estimate: Any
    std_error: Any


class Summary(_Estimates):
    """Unpacks as ``(estimate, std_error)``, which are numbers or arrays, and prints as a table.

    Attributes
    ----------
    terms : list of str
        The name of each estimate, in the order of ``np.ravel(estimate)``.
    one_sided : bool
        Whether `p_value` tests only for a value above 0.
    curve : (shares, Summary) or None
        For a ranking: by how much the effect among each top share of the rows exceeds the average.
    """

    terms: Sequence[str] = ()
    one_sided = False
    curve: tuple[np.ndarray, "Summary"] | None = None

    @classmethod
    def of(cls, estimate: Any, std_error: Any, terms: Sequence[str]) -> Self:
        numbers = (estimate, std_error)
        summary = cls(*(each if np.ndim(each) else float(each) for each in numbers))
        summary.terms = list(terms)
        return summary

    @classmethod
    def side_by_side(cls, summaries: Sequence["Summary"], names: Sequence[str]) -> "Summary":
        """Those of several arms, along a last axis."""
        first = summaries[0]
        estimate, std_error = np.stack(summaries, axis=-1)
        terms = [f"{term}: {name}" for term in first.terms for name in names]
        joined = cls.of(estimate, std_error, terms)
        joined.one_sided = first.one_sided
        if first.curve:
            curves = [each.curve[1] for each in summaries if each.curve]
            joined.curve = first.curve[0], cls.side_by_side(curves, names)
        return joined

    @property
    def p_value(self) -> Any:
        """Of the hypothesis that the value is 0, by the normal distribution."""
        with np.errstate(divide="ignore", invalid="ignore"):
            z = np.divide(self.estimate, self.std_error)
        return ndtr(-z) if self.one_sided else 2 * ndtr(-abs(z))

    def confidence_interval(self, level: float = 0.95) -> np.ndarray:
        """The lower and the upper bounds, along a last axis."""
        reach = normal_reach(level) * self.std_error
        return np.stack([self.estimate - reach, self.estimate + reach], axis=-1)

    def __repr__(self) -> str:
        numbers = [self.estimate, self.std_error, *np.moveaxis(self.confidence_interval(), -1, 0)]
        columns = [["", *self.terms]]
        for name, values in zip(("estimate", "std. error", "2.5%", "97.5%"), numbers, strict=True):
            columns.append([name, *map(_written, np.ravel(values))])
        p_values = ["<0.001" if p < 0.001 else f"{p:.3f}" for p in np.ravel(self.p_value)]
        columns.append(["one-sided p" if self.one_sided else "p", *p_values])
        widths = [max(map(len, column)) for column in columns]
        return "\n".join(
            "  ".join([term.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for term, *cells in zip(*columns, strict=False)
        )


def _written(number: float) -> str:
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e12 else f"{number:#.4g}"


def normal_reach(level: float) -> float:
    """How many standard errors an interval reaches to either side."""
    check_level(level)
    return float(ndtri(0.5 + level / 2))


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must be between 0 and 1, got {level!r}.")
