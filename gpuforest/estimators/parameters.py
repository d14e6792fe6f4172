"""Checks of the estimators' parameters."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

type _Check = tuple[str, Callable[[Any], bool]]


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _whole(least: int) -> _Check:
    return (
        f"an integer of at least {least}",
        lambda value: _is_whole(value) and least <= value < 2**31,
    )


def _one_of(*options: str | None) -> list[_Check]:
    def check(option: str | None) -> _Check:
        return repr(option), lambda value: isinstance(value, str | None) and value == option

    return [check(option) for option in options]


def _real(text: str, holds: Callable[[Any], bool]) -> _Check:
    return (
        text,
        lambda value: isinstance(value, Real) and not isinstance(value, bool) and holds(value),
    )


_SHARE = _real("a share in (0, 1]", lambda value: 0 < value <= 1 and not _is_whole(value))
_ANY_SHARE = _real("a share in [0, 1]", lambda value: 0 <= value <= 1)
_NOT_NEGATIVE = _real("a finite number of at least 0", lambda value: 0 <= value < math.inf)
_FLAG: _Check = "True or False", lambda value: isinstance(value, bool | np.bool_)
_COLUMNS: _Check = (
    "a list of columns",
    lambda value: isinstance(value, Collection) and not isinstance(value, str),
)

# `device` and `criterion` are checked where they are used.
_ALLOWED: dict[str, list[_Check]] = {
    "n_estimators": [_whole(1)],
    "max_features": [_whole(1), _SHARE, *_one_of("sqrt", "log2", None)],
    "max_depth": [_whole(1), *_one_of(None)],
    "min_samples_split": [_whole(2), _SHARE],
    "min_samples_leaf": [_whole(1), _SHARE],
    "bootstrap": [_FLAG],
    "max_samples": [
        _whole(1),
        _real("a positive share", lambda value: 0 < value < 2**31 and not _is_whole(value)),
        *_one_of(None),
    ],
    "min_weight_fraction_leaf": [_real("a share in [0, 0.5]", lambda value: 0 <= value <= 0.5)],
    "max_leaf_nodes": [_whole(2), *_one_of(None)],
    "min_impurity_decrease": [_NOT_NEGATIVE],
    "ccp_alpha": [_NOT_NEGATIVE],
    "monotonic_cst": [
        ("None, since such constraints are not supported", lambda value: value is None)
    ],
    "warm_start": [_FLAG],
    "oob_score": [_FLAG, ("a function of (y, prediction)", callable)],
    "honest": [_FLAG],
    "class_weight": [
        ("a dict", lambda value: isinstance(value, dict)),
        (
            "a list of them",
            lambda value: isinstance(value, list) and all(isinstance(each, dict) for each in value),
        ),
        *_one_of("balanced", "balanced_subsample", None),
    ],
    "split_rule": _one_of("auto", "cart", "residual"),
    "ridge": [_NOT_NEGATIVE, *_one_of("auto")],
    "additive": [_ANY_SHARE, *_one_of("auto")],
    "n_stages": [_whole(1), *_one_of("auto")],
    "blend": [_ANY_SHARE, *_one_of("auto")],
    "penalty": _one_of("adaptive", "moment", "identity"),
    "linear_features": [_COLUMNS, *_one_of("auto", "all")],
    "split_features": [_COLUMNS, *_one_of("all")],
    "categorical_features": [_COLUMNS, *_one_of("from_dtype", None)],
    "n_jobs": [
        ("an integer other than 0", lambda value: _is_whole(value) and value != 0),
        *_one_of(None),
    ],
    "max_memory": [_real("a number of bytes", lambda value: 1 <= value < math.inf), *_one_of(None)],
    "random_state": [
        ("an integer in [0, 2**32)", lambda value: _is_whole(value) and 0 <= value < 2**32),
        ("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
        *_one_of(None),
    ],
    "verbose": [_FLAG, _whole(0), *_one_of("auto")],
}


def check_parameters(parameters: dict[str, Any], tunable: tuple[str, ...] = ()) -> None:
    """Those named in `tunable` may also be "auto"."""
    for name, value in parameters.items():
        checks = _ALLOWED.get(name, []) + (_one_of("auto") if name in tunable else [])
        if checks and not any(holds(value) for _, holds in checks):
            raise ValueError(
                f"{name} must be {' or '.join(text for text, _ in checks)}, got {value!r}."
            )
