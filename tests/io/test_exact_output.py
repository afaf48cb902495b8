"""What passes through a table comes out as it went in."""

import csv
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mtml
from mtml.core.tasks import as_vector
from mtml.io.writers import write_table

BIG, ID = 2**60 + 1, UUID(int=2**127 + 5)
TOKYO, NANO = "2024-03-01T00:30:00+09:00", "2024-03-01T00:30:00.000000001"
NOON, LONG = datetime(2024, 3, 1, 12), "12345678901234567890.12"
# A type, a value, and that value in CSV, in JSON and in a workbook.
TYPES = [
    (pa.int64(), BIG, str(BIG), BIG, str(BIG)),
    (pa.int64(), -BIG, str(-BIG), -BIG, str(-BIG)),
    (pa.uint64(), 2**64 - 1, str(2**64 - 1), 2**64 - 1, str(2**64 - 1)),
    (pa.int64(), 7, "7", 7, 7),
    (pa.uint8(), 7, "7", 7, 7),
    (pa.float32(), 0.1, "0.1", 0.1, 0.1),
    (pa.float64(), 0.1 + 0.2, "0.30000000000000004", 0.1 + 0.2, 0.3),
    (pa.float64(), np.inf, "inf", "Infinity", "inf"),
    (pa.bool_(), True, "True", True, True),
    (pa.decimal128(5, 2), Decimal("-1.50"), "-1.50", "-1.50", -1.5),
    (pa.decimal128(30, 2), Decimal(LONG), LONG, LONG, LONG),
    (pa.date32(), NOON.date(), "2024-03-01", "2024-03-01", datetime(2024, 3, 1)),
    (pa.date32(), date(1850, 1, 1), *["1850-01-01"] * 3),
    (pa.timestamp("ms"), NOON, *["2024-03-01T12:00:00"] * 2, NOON),
    (pa.timestamp("ns"), pd.Timestamp(NANO), NANO, NANO, NANO),
    (pa.timestamp("us", "Asia/Tokyo"), pd.Timestamp(TOKYO), TOKYO, TOKYO, TOKYO),
    (pa.time32("ms"), time(1, 2, 3), *["01:02:03"] * 3),
    (pa.duration("ms"), timedelta(minutes=2), *["0:02:00"] * 3),
    (pa.binary(), b"\x00\xff", *["00ff"] * 3),
    (pa.large_string(), " '=a\xa0", *[" '=a\xa0"] * 3),
    (pa.dictionary(pa.int8(), pa.string()), "b", "b", "b", "b"),
    (pa.list_(pa.float32()), [1.5, None], "[1.5, null]", [1.5, None], "[1.5, null]"),
    (pa.list_(pa.int64(), 1), [BIG], f"[{BIG}]", [BIG], f"[{BIG}]"),
    (pa.struct({"b": pa.binary()}), {"b": b"a"}, '{"b": "61"}', {"b": "61"}, '{"b": "61"}'),
]
if hasattr(pa, "uuid"):
    TYPES.append((pa.uuid(), ID.bytes, *[str(ID)] * 3))


def pass_through(source, target):
    write_table(mtml.read_table(source).iloc[[0, 0, 1, 1]], target)
    return target


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize(("kind", "value", "text", "in_json", "in_sheet"), TYPES, ids=str)
def test_parquet_values(kind, value, text, in_json, in_sheet, tmp_path):
    source = tmp_path / "in.parquet"
    pq.write_table(pa.table({"c": pa.array([None, value], kind), "n": [1, 2]}), source)
    try:
        pq.read_table(source)
    except pa.ArrowInvalid:
        pytest.skip("older pyarrow cannot read back a list of fixed size that is null")
    rows = csv_rows(pass_through(source, tmp_path / "o.csv"))
    assert [row[0] for row in rows] == ["c", "", "", text, text]
    rows = json.loads(pass_through(source, tmp_path / "o.json").read_text())
    assert [row["c"] for row in rows] == [None, None, in_json, in_json]
    sheet = openpyxl.load_workbook(pass_through(source, tmp_path / "o.xlsx")).active
    assert [cell.value for cell in sheet["A"]] == ["c", None, None, in_sheet, in_sheet]
    found, given = map(pq.read_table, (pass_through(source, tmp_path / "o.parquet"), source))
    may_change = pa.types.is_dictionary(kind) or pa.types.is_large_string(kind)  # in pandas 2
    assert found.schema.types == given.schema.types or may_change
    assert found.to_pylist() == given.take([0, 0, 1, 1]).to_pylist()


@pytest.mark.parametrize("name", ["a.parquet", "a.npz"])
def test_damage_anywhere_names_the_file(name, tmp_path):
    path, columns = tmp_path / name, {"x": np.arange(50.0), "s": np.array(["ab", "cd"] * 25)}
    if name == "a.npz":
        np.savez_compressed(path, **columns)
    else:
        pq.write_table(pa.table(columns), path, row_group_size=25)
    whole, errors = path.read_bytes(), []
    for start in range(0, len(whole), 13):
        path.write_bytes(whole[:start] + b"\xff" * 8 + whole[start + 8 :])
        try:
            mtml.read_table(path)
        except (ValueError, MemoryError) as error:
            errors.append(str(error))
    assert len(errors) > 10
    assert all(name in error and "\n" not in error for error in errors)


TEXTS = ["a\r=1+1", "a\r\nb", "\xa0a\u200c\u3000", "\x00\x1b\uffff", "_x000D_", "_x0041\x01", "'-1"]


def test_text_in_csv(tmp_path):
    write_table(pd.DataFrame({"=t": [*TEXTS, "\r=1", "=2", "-1"]}), tmp_path / "a.csv")
    assert [row[0] for row in csv_rows(tmp_path / "a.csv")] == ["'=t", *TEXTS, "'\r=1", "'=2", "-1"]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.json"])
def test_text_that_a_spreadsheet_would_run_is_read_back_as_it_was(name, tmp_path):
    cells = ["=1+1", "@x", "-1", "-a", "<r>a</r>", "{=A1}", "#N/A", "http://a.b"]
    write_table(pd.DataFrame({"=head": cells, "n": -1.5}), tmp_path / name)
    assert mtml.read_table(tmp_path / name)["=head"].tolist() == cells


def test_text_in_a_workbook(tmp_path):
    given = [*TEXTS[:3], "_x000D_", "=1+1", "'=1", "#N/A"]
    write_table(pd.DataFrame({"t": given}), tmp_path / "a.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"][1:]
    assert {cell.data_type for cell in cells} == {"s"}
    assert mtml.read_table(tmp_path / "a.xlsx").t.tolist() == given


@pytest.mark.parametrize("cell", ["x" * 32_768, "😀" * 20_000], ids=["ascii", "emoji"])
def test_a_long_cell_is_refused(cell, tmp_path):
    with pytest.raises(ValueError, match="row 1, column 'note'"):
        write_table(pd.DataFrame({"note": ["fine", cell]}), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shape", [(2**20, 1), (1, 2**14 + 1)])
def test_a_table_too_large_for_a_sheet_is_refused(shape, tmp_path):
    with pytest.raises(ValueError, match="too large for an Excel sheet"):
        write_table(pd.DataFrame(np.zeros(shape)), tmp_path / "a.xlsx")


@pytest.mark.parametrize("form", [list, np.array, lambda values: np.array(values, object)])
def test_a_long_name_is_stored_once(form, tmp_path):
    X, long = np.random.default_rng(0).normal(size=(600, 2)), "x" * 2000
    y, tasks = [long] * 6 + ["a", "b"] * 297, ["s", "t"] * 3 + [long] * 6 + ["s", "s", "t"] * 196
    ids = [long, *map(str, range(599))]
    model = mtml.MultitaskKNeighborsClassifier(mtml.Euclidean(), n_neighbors=3)
    model.fit(X, form(y), tasks=form(tasks), ids=form(ids))
    mtml.save(model, tmp_path / "m.mtml")
    assert (tmp_path / "m.mtml").stat().st_size < 100_000
    for rows in (model.rows_, mtml.load(tmp_path / "m.mtml").rows_):
        assert [rows.ids.tolist(), rows.y.tolist(), rows.tasks.tolist()] == [ids, y, tasks]
        assert rows.ids.nbytes + rows.y.nbytes + rows.tasks.nbytes < 100_000


@pytest.mark.parametrize(
    "form", [pa.array, lambda v: pa.chunked_array([v]), lambda v: pd.Series(v, dtype="Int64")]
)
def test_long_integers_beside_a_null(form):
    assert as_vector(form([BIG, BIG + 1, None]), "y", 3).tolist()[:2] == [BIG, BIG + 1]


@pytest.mark.parametrize(
    "make",
    [
        mtml.MultitaskLDA,
        mtml.Euclidean,
        lambda **options: mtml.MultitaskKNeighborsClassifier(
            mtml.MultitaskLDA(), random_state=0, **options
        ),
    ],
)
def test_an_arrow_table_is_its_pandas_frame(make):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=40) + y,
            "site": pd.Categorical(["north"] * 20 + ["south"] * 20),
            "n": rng.integers(0, 9, 40),
            "b": rng.random(40) < 0.5,
        },
        index=rng.permutation(40),
    )
    table = pa.Table.from_pandas(frame)
    expected, model = (make(task_column="site").fit(X, y) for X in (frame, table))
    method = "transform" if hasattr(model, "transform") else "predict_proba"
    assert list(model.feature_names_in_) == list(frame)
    np.testing.assert_allclose(getattr(model, method)(table), getattr(expected, method)(frame))
