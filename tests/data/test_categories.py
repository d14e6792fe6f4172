"""Text that is not a category, and columns that changed between `fit` and `predict`."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.common import make

rng = np.random.default_rng(0)
x = rng.random(300)
days = pd.to_datetime(9000 * x, unit="D")

NUMBERS_AS_TEXT = {
    "one ?": ["?", *map(str, x[1:].round(5))],
    "mostly n/a": [f"{value:.4f}" if row % 3 == 0 else "n/a" for row, value in enumerate(x)],
    "decimal commas": [f"{value:.5f}".replace(".", ",") for value in x],
    "money": [f"${1e6 * value:,.0f}" for value in x],
    "units": [f"{1e4 * value:.0f} kg" for value in x],
    "exponents": [f"{value:.3e}" for value in x],
    "dates": list(days.strftime("%Y-%m-%d")),
    "months by name": list(days.strftime("%d %b %Y")),
    "timestamps": list(days.strftime("%Y-%m-%dT%H:%M:%SZ")),
}


def fit(cells, frame=pd.DataFrame, **parameters):
    return make("regressor", 2, **parameters).fit(frame({"area": cells, "other": x}), x)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("kind", NUMBERS_AS_TEXT)
def test_numbers_left_as_text_are_named_with_a_cell_and_the_cures(kind, frame):
    cells = NUMBERS_AS_TEXT[kind]
    with pytest.raises(ValueError, match=r"Column 'area'.*Convert.*drop.*declare") as caught:
        fit(cells, frame)
    assert repr(cells[0]) in str(caught.value)
    fit(cells, frame, categorical_features=["area"])
    fit(pd.Categorical(cells))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{10_000 + 37 * level:05}" for level in rng.integers(60, size=300)],
        [f"N{row:05}" for row in range(300)],
        [f"user_{row}" for row in range(300)],
        [f"{row} Acacia Avenue" for row in range(300)],
    ],
    ids=["postcodes", "tail numbers", "users", "addresses"],
)
def test_codes_that_repeat_and_names_stay_categories(cells):
    assert fit(cells).predict(pd.DataFrame({"area": cells, "other": x})).shape == (300,)


def test_a_column_that_changed_kind_is_named():
    kinds = {"dates": days, "durations": days - days[0], "numbers": days.astype("int64")}
    for known, cells in kinds.items():
        model = fit(cells)
        model.predict(pd.DataFrame({"area": [None] * 300, "other": x}))
        for now in set(kinds) - {known}:
            with pytest.raises(
                ValueError, match=f"'area' held {known} in fit, and now holds {now}"
            ):
                model.predict(pd.DataFrame({"area": kinds[now], "other": x}))


def test_a_misspelt_level_is_named_and_a_new_one_is_missing():
    model = fit(["New York", "Ohio", "Utah"] * 100)

    def ask(level):
        return model.predict(pd.DataFrame({"area": ["Ohio", level], "other": x[:2]}))

    for level in ("new york", "New  York", " New York", "NewYork", "New\u00a0York"):
        with pytest.raises(ValueError, match=r"'area'.*case or spacing from 'New York'"):
            ask(level)
    np.testing.assert_array_equal(ask("Texas"), ask(None))


def test_in_free_text_another_spelling_is_a_new_level():
    model = fit(["manager", "Manager", "nurse"] * 100)
    new, missing = (
        pd.DataFrame({"area": ["nurse", level], "other": x[:2]}) for level in (" nurse", None)
    )
    np.testing.assert_array_equal(model.predict(new), model.predict(missing))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_row_alone_is_read_as_in_a_batch(frame):
    shops = [["p", "q", None, "r"][row % 4] for row in range(300)]
    cells = {"shop": shops, "open": (x > 0.3).tolist(), "size": np.where(x < 0.2, np.nan, x)}
    y = x + np.arange(300) % 4
    model = make("regressor", 4).fit(frame(cells), y)
    queries = frame(cells | {"shop": ["new", *shops[1:]]})
    alone = [model.predict(queries[row : row + 1])[0] for row in range(12)]
    np.testing.assert_array_equal(alone, model.predict(queries)[:12])


@pytest.mark.parametrize("kind", ["regressor", "local"])
def test_an_identifier_changes_nothing(kind):
    names = ["".join(chr(97 + int(digit)) for digit in str(row)) for row in range(300)]
    plain, y = pd.DataFrame({"x": x, "z": x[::-1]}), np.sin(9 * x) + np.arange(300) % 2
    named = plain.assign(name=names)
    found = [make(kind).fit(X[:200], y[:200]).predict(X[200:]) for X in (plain, named)]
    np.testing.assert_allclose(*found)


def test_dates_that_repeat_as_text_are_a_category_with_a_warning():
    X = pd.DataFrame({"week": pd.date_range("2024", periods=20, freq="W").astype(str).repeat(5)})
    with pytest.warns(UserWarning, match="'week' of X holds dates as text") as caught:
        make("regressor").fit(X, np.arange(100))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        make("regressor").fit(X.astype("category"), np.arange(100))
