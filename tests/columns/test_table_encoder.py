"""The features of raw tables."""

import subprocess
import sys
import tracemalloc
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import mtml
from mtml import TableEncoder
from mtml.columns.column import COMPONENT, CYCLE, DAYS, LEVEL, NUMBER
from mtml.columns.encoder import feature_layout, inputs

TABLE = pd.DataFrame(
    {
        "patient_id": [7, 3, 9, 4],
        "age": [30.0, np.nan, 50.0, 70.0],
        "ward": ["b", "a", None, "b"],
        "pain": pd.Categorical(["low", "high", None, "high"], ["low", "high"], ordered=True),
        "seen": pd.to_datetime(["1970-01-01", "1970-01-02", "1970-01-08", None], utc=True),
        "scan": [[1.0, 2.0], None, [3.0, 6.0], [5.0, 4.0]],
        "smokes": pd.array([True, None, False, True], "boolean"),
    }
)
TURN = 2 * np.pi / 7
FEATURES = [
    [30, 0, 1, 0, 1, 0, 0, 0, 1, 1, 2, 1],
    [50, 1, 0, 1, 0, 1, 1, np.sin(TURN), np.cos(TURN), 3, 4, 1],
    [50, 0, 0, 1, 0, 0, 7, 0, 1, 3, 6, 0],
    [70, 0, 1, 1, 0, 1, 1, 0, 0, 5, 4, 1],
]
KINDS = {
    "pandas": lambda t: t,
    "arrow": pa.Table.from_pandas,
    "pandas on arrow": lambda t: pa.Table.from_pandas(t).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda t: pl.from_pandas(t).with_columns(
        pl.col("pain").cast(pl.String).cast(pl.Enum(["low", "high"]))
    ),
}


@parametrize_with_checks([TableEncoder()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_frame_gives_the_same_features(kind):
    before = TABLE.copy()
    X = KINDS[kind](TABLE)
    encoder = TableEncoder().fit(X)
    features, gaps = encoder.transform(X), encoder.find_gaps(X)
    assert_allclose(features, FEATURES, atol=1e-12)
    assert_array_equal(gaps, TABLE.iloc[:, 1:].isna())
    assert_array_equal(encoder.transform(TABLE.iloc[:, :0:-1].assign(extra=1j)), features)
    pd.testing.assert_frame_equal(TABLE, before)


def test_layout_names_and_notes_survive_a_file(tmp_path):
    model = mtml.MultitaskKNeighborsClassifier(
        mtml.MultitaskLDA(), n_neighbors=1, encoder=TableEncoder()
    ).fit(pd.concat([TABLE] * 2), [0, 1] * 4)
    mtml.save(model, tmp_path / "m.mtml")
    encoder = mtml.load(tmp_path / "m.mtml").encoder_
    assert_allclose(encoder.transform(TABLE), FEATURES, atol=1e-12)
    assert inputs(encoder) == list(TABLE)[1:]
    sources, kinds = feature_layout(encoder)
    assert sources.tolist() == [0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]
    assert kinds.tolist() == [
        NUMBER,
        LEVEL,
        LEVEL,
        NUMBER,
        LEVEL,
        LEVEL,
        DAYS,
        CYCLE,
        CYCLE,
        COMPONENT,
        COMPONENT,
        NUMBER,
    ]
    assert encoder.get_feature_names_out()[[1, 3, 7, 10]].tolist() == [
        "ward=a",
        "pain",
        "seen:week_sin",
        "scan[1]",
    ]
    assert any("'patient_id'" in note for note in encoder.notes_)


def test_the_neighbour_classifier_drops_an_id_among_numbers():
    X = pd.DataFrame({"id": range(12), "x": np.linspace(0, 1, 12), "y": np.cos(np.arange(12))})
    model = mtml.MultitaskKNeighborsClassifier(
        mtml.MultitaskLDA(), n_neighbors=1, encoder=TableEncoder()
    ).fit(X, X.x > 0.5)
    assert model.n_features_in_ == 2
    assert_array_equal(model.predict(X[["x", "y"]]), X.x > 0.5)


def test_polars_needs_no_arrow():
    script = """
import sys; sys.modules["pyarrow"] = None
import datetime as d, polars as pl, mtml
X = pl.DataFrame({"a": [1, None], "b": ["u", "v"], "c": [[1, 2], [3, 4]],
                  "d": [d.date(1970, 1, 2), d.date(1970, 1, 3)]})
rows = mtml.TableEncoder().fit_transform(X).tolist()
assert rows == [[1, 1, 0, 1, 2, 1], [1, 0, 1, 3, 4, 2]], rows
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("make", [list, np.array, lambda rows: np.array(rows, object)])
def test_rows_are_matched_by_position(make):
    X = make([[1.5, "u", True], [np.nan, "v", False], [2.5, "u", True]])
    encoder = TableEncoder().fit(X)
    assert encoder.roles_ == {0: "number", 1: "category", 2: "number"}
    assert encoder.transform(X).tolist() == [[1.5, 1, 0, 1], [2, 0, 1, 0], [2.5, 1, 0, 1]]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        *[(name, range(1, 201), "number") for name in ("age", "Year", "days_ill", "x1", 0)],
        *[(name, range(1, 41), "id") for name in ("Unnamed: 0", "entry", "userID", "patient")],
        ("paid", range(0, 400, 10), "number"),
        ("dose", range(10), "number"),
        ("id", range(5, 100, 10), "id"),
        ("site_id", [1, 2, 3] * 5, "number"),
        ("tube", [f"T{i:03}" for i in range(10)], "id"),
        ("who", [*"abcdefghij"], "code"),
        ("colour", [*"abcdeabcde"], "category"),
        ("remark", [f"it was a bit late on day {i % 14}" for i in range(20)], "text"),
        ("zip", ["02134", "10001"] * 5, "category"),
        ("mixed", [1, "a", 2.5] * 3, "category"),
        ("typed", ["1.5", " 2", "NA", "1e3"], "number"),
        ("when", ["2020-01-01", "2020-02-01T10:00:00+02:00", None], "date"),
        ("same", ["a"] * 5, "constant"),
        ("ticked", ["yes", None] * 3, "category"),
        ("zero", [0] * 5, "number"),
        ("blank", [None, ""] * 3, "empty"),
        ("blank", [np.nan] * 3, "empty"),
    ],
)
def test_roles_depend_on_neither_order_nor_repeats(name, cells, role):
    X = pd.DataFrame({name: list(cells), "other": np.linspace(0.1, 0.9, len(cells))})
    for table in (X, X.sample(frac=1, random_state=0), pd.concat([X] * 3)):
        assert TableEncoder().fit(table).roles_[name] == role


def test_every_column_of_a_numeric_array_is_a_number():
    X = np.c_[np.arange(200), np.ones(200), np.full(200, np.nan)]
    assert_array_equal(TableEncoder().fit_transform(X), np.nan_to_num(X))


def test_stated_roles_win():
    X = pd.DataFrame({"id": [10, 9, 2], "zip": ["01", "02", "03"], "n": [10, 9, 2], "o": [{}] * 3})
    roles = {"id": "number", "zip": "number", "n": "ordered", "o": "ignore", "y": "label"}
    assert TableEncoder(columns=roles).fit_transform(X)[0].tolist() == [10, 1, 2, 0, 0, 1]


@pytest.mark.parametrize(
    ("cell", "value"), [(Decimal("1.5"), 1.5), (timedelta(minutes=1), 60), (time(1), 3600)]
)
def test_other_types_of_number(cell, value):
    cells = {"a": [cell, None]}
    for X in (pd.DataFrame(cells), pl.DataFrame(cells), pa.table(cells), [[cell], [None]]):
        assert TableEncoder().fit_transform(X).tolist() == [[value], [value]]


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [("h", 30, ["day"]), ("D", 365, ["year", "week"]), ("MS", 30, ["year"]), ("YS", 30, [])],
)
def test_only_cycles_that_the_dates_can_show(step, count, cycles):
    X = pd.DataFrame({"t": pd.date_range("2020", periods=count, freq=step, tz="Europe/Paris")})
    names = TableEncoder().fit(X).get_feature_names_out()
    assert names[1::2].tolist() == [f"t:{cycle}_sin" for cycle in cycles]


def test_levels_are_capped_by_count_and_then_by_text():
    X = pd.DataFrame({"job": [f"j{i:03}" for i in range(300)] * 2 + ["z"] * 3})
    encoder = TableEncoder().fit(X)
    assert encoder.levels_["job"] == [f"j{i:03}" for i in range(199)] + ["z"]
    assert sum("job" in note for note in encoder.notes_) == 2
    assert len(TableEncoder(columns={"job": "category"}).fit(X).levels_["job"]) == 301


def test_cells_may_arrive_in_other_types():
    X = pd.DataFrame({"n": [1, 3], "c": [1, 2], "d": [date(1970, 1, 2), date(1970, 1, 4)]})
    encoder = TableEncoder(columns={"c": "category"}).fit(X)
    new = pd.DataFrame({"n": ["7", None, "2.5"], "c": [1.0, "2", 9], "d": ["1970-01-11", None, ""]})
    assert encoder.transform(new).tolist() == [[7, 1, 0, 10], [2, 0, 1, 2], [2.5, 0, 0, 2]]
    assert encoder.transform([[None] * 3]).tolist() == [[2, 0, 0, 2]]


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("age", "old", "'old', which is not a number"),
        ("age", np.inf, "infinity"),
        ("age", -1e101, "too large"),
        ("age", 1j, "1j"),
        ("seen", "2020-13-01", "not a date"),
        ("scan", [1.0], "length 1, not a vector of length 2"),
        ("scan", [1.0, np.inf], "infinity"),
    ],
)
def test_bad_cells_are_named(name, cell, message):
    cells = TABLE[name].tolist()
    cells[2] = cell
    with pytest.raises(ValueError, match=f"row 2, column '{name}'.*{message}"):
        TableEncoder().fit(TABLE).transform(TABLE.assign(**{name: pd.Series(cells, dtype=object)}))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (sparse.eye(3), TypeError, "toarray"),
        ([1, 2], ValueError, "Reshape your data"),
        ([[1, 2], [3]], ValueError, "1 cells in row 1"),
        ([[1], [{}]], TypeError, "row 1, column 0.*must be a string or a number"),
        (np.array([[1], [np.inf]], np.float32), ValueError, "row 1, column 0 holds infinity"),
        (TABLE[["age", "age"]], ValueError, "duplicate columns named 'age'"),
        (TABLE[["patient_id"]], ValueError, "No column.*Set aside as ids: 'patient_id'"),
    ],
)
def test_bad_tables_are_refused(X, error, message):
    with pytest.raises(error, match=message):
        TableEncoder().fit(X)


def test_float32_costs_about_one_float64_copy():
    X = np.random.default_rng(0).random((500_000, 30), np.float32)
    X[-1, -1] = np.nan
    tracemalloc.start()
    features = TableEncoder().fit_transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * features.nbytes
    assert_array_equal(features[:-1], X[:-1])
    assert features[-1, -1] == np.median(X[:-1, -1])
