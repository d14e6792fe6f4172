"""The same values give the same forest, whatever holds them."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.common import assert_same, every_kind, fit, make, messy, outputs, smooth, untuned

X, Y = smooth(120)
X = (X * 100).round()


def predictions(table, y=Y, queries=None, **parameters):
    return untuned(4, **parameters).fit(table, y).predict(table if queries is None else queries)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


NUMERIC = {
    **{
        dtype: lambda X, dtype=dtype: X.astype(dtype)
        for dtype in ("f2", "f4", ">f8", "longdouble", "i1", "u2", "i4", "u8", "object")
    },
    "fortran": np.asfortranarray,
    "strided": lambda X: X[::-1].repeat(2, axis=-1)[::-1][..., ::2],
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X) if X.ndim == 2 else pd.Series(X, np.arange(len(X))[::-1]),
    "nullable": lambda X: (pd.DataFrame(X) if X.ndim == 2 else pd.Series(X)).astype("Int32"),
    "arrow": lambda X: (pd.DataFrame(X) if X.ndim == 2 else pd.Series(X)).astype("int16[pyarrow]"),
    "polars": lambda X: pl.DataFrame(X) if X.ndim == 2 else pl.Series(X),
    "decimal": np.vectorize(decimal.Decimal),
}


@pytest.mark.parametrize("container", NUMERIC)
@pytest.mark.filterwarnings("ignore:.*index of X in another order")
def test_numbers(container):
    hold, y, w, groups = NUMERIC[container], (Y * 10).round() + 20, X[:, 0] + 1, X[:, 2]
    model = untuned(4).fit(*map(hold, (X, y, w, groups)))
    np.testing.assert_array_equal(
        model.predict(hold(X)), untuned(4).fit(X, y, w, groups).predict(X)
    )


def test_a_memory_mapped_table(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    np.testing.assert_array_equal(predictions(mapped), predictions(X))


GAPPY = {
    "masked": lambda X: np.ma.masked_array(np.nan_to_num(X).astype(int), np.isnan(X)),
    "None": lambda X: np.where(np.isnan(X), None, X).tolist(),
    "pd.NA": lambda X: np.where(np.isnan(X), pd.NA, X),
    "nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: object}),
    "polars null": lambda X: pl.DataFrame(X).fill_nan(None).cast(pl.Int16),
    "polars NaN": pl.DataFrame,
}


@pytest.mark.parametrize("container", GAPPY)
def test_missing_numbers(container):
    gappy = np.where(X % 7 == 0, np.nan, X)
    np.testing.assert_array_equal(predictions(GAPPY[container](gappy)), predictions(gappy))


def beside_a_number(column):
    if isinstance(column, list):
        return list(zip(X[:, 0].tolist(), column, strict=True))
    frame = pd.DataFrame if isinstance(column, pd.Series) else pl.DataFrame
    return frame({"x": X[:, 0], "column": column})


CODES = np.where(X[:, 1] > 90, np.nan, X[:, 1] // 20)


def spelled(spell):
    return [None if np.isnan(code) else spell(int(code)) for code in CODES]


WORDS = spelled("abcde".__getitem__)


@pytest.mark.parametrize(
    "column",
    [
        WORDS,
        *(pd.Series(WORDS, dtype=dtype) for dtype in (object, "string", "category")),
        pd.Series(WORDS, dtype=pd.CategoricalDtype([*"zedcba"])),
        pd.Series(CODES, dtype="category"),
        *(pl.Series(WORDS, dtype=kind) for kind in (pl.String, pl.Categorical)),
    ],
    ids=lambda column: f"{type(column).__module__} {getattr(column, 'dtype', '')}",
)
def test_categories(column):
    expected = predictions(np.c_[X[:, 0], CODES], categorical_features=[1])
    np.testing.assert_array_equal(predictions(beside_a_number(column)), expected)


DAYS = spelled(lambda day: datetime.datetime(1970, 1, 1 + day))
SPANS, FLAGS = spelled(datetime.timedelta), spelled(lambda code: code > 2)


@pytest.mark.parametrize(
    ("column", "numbers"),
    [
        *(
            (column, CODES * 86_400)
            for column in (
                DAYS,
                SPANS,
                spelled(lambda day: datetime.date(1970, 1, 1 + day)),
                pd.Series(DAYS, dtype="datetime64[s]"),
                pd.Series(DAYS, dtype="datetime64[ns, UTC]").dt.tz_convert("Asia/Tokyo"),
                pd.Series(SPANS),
                pl.Series(DAYS),
                pl.Series(DAYS).dt.date(),
                pl.Series(SPANS),
            )
        ),
        *(
            (column, np.array(FLAGS, float))
            for column in (
                FLAGS,
                pd.Series(FLAGS),
                pd.Series(FLAGS, dtype="boolean"),
                pl.Series(FLAGS),
            )
        ),
    ],
)
def test_times_are_seconds_and_flags_are_0_or_1(column, numbers):
    expected = predictions(np.c_[X[:, 0], numbers], penalty="identity")
    np.testing.assert_array_equal(
        predictions(beside_a_number(column), penalty="identity"), expected
    )


def test_levels_are_matched_by_value_and_an_unseen_one_is_missing():
    model = untuned(4).fit(beside_a_number(pd.Series(WORDS, dtype="category")), Y)

    def ask(word, dtype):
        return model.predict(beside_a_number(pd.Series([word] * 120, dtype=dtype)))

    np.testing.assert_array_equal(ask("e", "category"), ask("e", object))
    np.testing.assert_array_equal(ask("new", "category"), ask(None, object))
    np.testing.assert_array_equal(ask("new", "string"), ask(np.nan, float))
    assert (ask("e", object) != ask(None, object)).any()


def test_text_in_a_column_that_was_empty_in_fit_is_missing():
    empty = beside_a_number(pd.Series([None] * 120, dtype="string"))
    filled = beside_a_number(pd.Series(WORDS))
    np.testing.assert_array_equal(predictions(empty, queries=filled), predictions(empty))


def test_identifiers_that_float64_cannot_tell_apart_are_distinct_levels():
    small = np.nan_to_num(CODES).astype(np.int64)
    expected = predictions(small[:, None], categorical_features=[0])
    for hold in (np.array, pd.DataFrame, pl.DataFrame, np.ndarray.tolist):
        actual = predictions(hold(small[:, None] + 2**60), categorical_features=[0])
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("beside", ["numbers", "text"])
def test_a_single_row_keeps_its_long_identifier(beside):
    identifiers = pd.Categorical(np.nan_to_num(CODES).astype(np.int64) + 2**60)
    frame = pd.DataFrame({"id": identifiers, "x": X[:, 0].astype("f"), "flag": X[:, 1] > 0.5})
    frame["flag"] = frame["flag"].astype(int if beside == "numbers" else "category")
    if beside == "text":
        frame["word"] = pd.Categorical(WORDS)
    model = untuned(4).fit(frame, Y + np.nan_to_num(CODES))
    singly = [model.predict(frame[row : row + 1])[0] for row in range(30)]
    np.testing.assert_array_equal(singly, model.predict(frame[:30]))


def test_columns_are_chosen_by_name_position_or_mask():
    frame = pd.DataFrame(X, columns=[*"abc"])
    expected = predictions(X, linear_features=[0, 2])
    for chosen in (["a", "c"], frame.columns[::2], [0, -1], np.array([True, False, True])):
        np.testing.assert_array_equal(predictions(frame, linear_features=chosen), expected)


def test_group_names_do_not_matter():
    groups = np.arange(120) // 3
    expected = untuned(4).fit(X, Y, groups=groups).predict(X)
    for names in ([f"{-g}" for g in groups], pd.Series(groups + 2**60, dtype="Int64")):
        np.testing.assert_array_equal(untuned(4).fit(X, Y, groups=names).predict(X), expected)


@every_kind
def test_a_model_neither_changes_its_input_nor_depends_on_it_afterwards(kind):
    given = [np.where(X % 7 == 0, np.nan, X), Y.copy(), X[:, 0] + 1]
    before = [array.copy() for array in given]
    model = fit(make(kind), given[0], given[1], sample_weight=given[2])
    twin = fit(make(kind), before[0].copy(), Y, sample_weight=before[2].copy())
    for array, original in zip(given, before, strict=True):
        np.testing.assert_array_equal(array, original)
        array[:] = 1
    assert_same(outputs(model, X), outputs(twin, X))


@every_kind
def test_pandas_and_polars_agree_in_every_method(kind):
    frame, y, arguments = messy()
    first, second = (
        outputs(fit(make(kind), table, y, **arguments), table)
        for table in (frame, pl.from_pandas(frame))
    )
    assert_same(second, first)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(WORDS, dtype=pd.CategoricalDtype([*"zedcba"], ordered=True)),
        pl.Series(WORDS, dtype=pl.Enum([*"edcba"])),
    ],
    ids=["pandas", "polars"],
)
def test_an_ordered_category_is_its_levels_places(column):
    expected = predictions(np.c_[X[:, 0], 4 - CODES])
    np.testing.assert_allclose(predictions(beside_a_number(column)), expected, atol=1e-6)


def test_an_ordered_level_that_no_training_row_has_keeps_its_place():
    grades = pd.Series(pd.Categorical.from_codes(np.arange(120) % 6, [*"fedcba"], ordered=True))
    frame, seen = grades.to_frame("grade"), grades != "c"
    model = untuned(4, ridge=0, min_samples_leaf=60).fit(frame[seen], grades.cat.codes[seen])
    np.testing.assert_allclose(model.predict(frame), grades.cat.codes, atol=1e-6)


def test_durations_in_y_are_seconds_in_any_unit():
    for y in (pd.to_timedelta(X[:, 0], unit="s"), X[:, 0].astype("m8[s]").astype("m8[ms]")):
        np.testing.assert_array_equal(predictions(X, y), predictions(X, X[:, 0]))
