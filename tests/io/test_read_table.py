"""Tables as people save them give the frame of a clean one."""

import csv
import io
import json
import re
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

import mtml

HEADER = "mass,age,site,label\n"
BODY = "1.5,30,NA,ill\n-2.5,41,007,well\n3.5,52,Köln,well\n"
CLEAN = HEADER + BODY
NAMES, *RECORDS = csv.reader(CLEAN.splitlines())
TYPED = pd.DataFrame(RECORDS, columns=NAMES).astype({"mass": float, "age": int})
CODES = ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(4)) + "\n"


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def each_line(text, change):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, **options):
    with open("t.csv", "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return mtml.read_table("t.csv", **options)


def read_book(rows, merged=(), xml=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place in merged:
        book.active.merge_cells(place)
    book.save(whole := io.BytesIO())
    with zipfile.ZipFile(whole) as old, zipfile.ZipFile("t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, xml(old.read(name)) if xml and "sheet1" in name else old.read(name))
    return mtml.read_table("t.xlsx")


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "quoted": each_line(CLEAN, lambda line: ",".join(f'"{c}"' for c in line.split(","))),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Study 4, final\n\n" + CLEAN.replace(",", ";"),
    "padded title": f"label,,,\n,,,\n{CLEAN}",
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": each_line(CLEAN, lambda line: f"{line},,"),
    "margin": each_line(CLEAN, lambda line: f",{line}"),
    "spaces": CLEAN.replace(",", " , "),
    "units": HEADER + "kg,years,,\n" + BODY,
    "no units": HEADER + "-,-,,\n" + BODY,
    "fenced": f"```csv\n{CLEAN}```\n",
    "wording": HEADER + "Body mass,Age at entry,Clinic,Outcome\n" + BODY,
    "survey": HEADER + "How heavy?,How old?,Where?,How are you?\n" + CODES + BODY,
}


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(form):
    table = read(FORMS[form])
    assert (list(table), cells(table)) == (NAMES, RECORDS)
    assert table.index.tolist() == [0, 1, 2]


def test_cells_reach_the_model_as_written():
    row = ["01", "1,5", "12.5%", "21/05/2025", "NA", None, "a\xa0b\rc\n\ufeffd"]
    assert cells(read(pd.DataFrame([row], columns=[*"abcdefg"]).to_csv(index=False))) == [row]


def test_named_columns_find_the_header_and_give_their_spelling():
    assert list(read("a,long,wide,title\nx,Y,z\n0.5,1,2\n", columns=["y"])) == ["x", "y", "z"]


@pytest.mark.parametrize(
    "text", [",a,b\n48,0.5,1\n7,2,3\n", "a,b\n1,0.5,1\n2,2,3\n", ",0,1\n48,0.5,1\n7,2,3\n"]
)
def test_an_index_has_no_name(text):
    table = read(text)
    assert (table.columns[0], cells(table.iloc[:, 1:])) == (
        "Unnamed: 0",
        [["0.5", "1"], ["2", "3"]],
    )


def test_a_header_may_lack_a_name():
    assert list(read("a,b,,d,e\nx,y,z,w,1\nx,y,z,w,2\n")) == ["a", "b", "Unnamed: 2", "d", "e"]


def test_tabs_win_over_marks_within_cells():
    assert list(read("name\ttags\ty\n" + "Doe, Jane\ta|b|c|d|e\t1\n" * 40)) == ["name", "tags", "y"]


@pytest.mark.parametrize("top", [HEADER, f"Study 4\n{HEADER}kg,years,,\n"])
@pytest.mark.parametrize("change", [str, str.upper, "\ufeff".__add__])
def test_files_joined_end_to_end(top, change):
    table = read(top + BODY + change(top) + BODY)
    assert cells(table) == RECORDS * 2
    assert table.attrs["notes"]


@pytest.mark.parametrize(
    "first", [",,east,odd", "NA,n/a,east,odd", "<LOD,not asked,east,odd", "kg,30,east,odd"]
)
def test_an_odd_first_record_is_kept(first):
    assert len(read(f"{HEADER}{first}\n{BODY}")) == 4


@pytest.mark.parametrize("text", ["ask,label\nWhy?,kg\nHow?,b\n", "0,1\n5,3\n0,1\n", "a\nb\na\n"])
def test_records_that_look_like_headings_are_kept(text):
    assert len(read(text)) == 2


def test_a_bare_na_is_empty_only_where_text_is_quoted():
    table = read('"x","site","label"\n1,"NA",NA\nNA,NA,"a ""NA"""\n')
    assert cells(table) == [["1", "NA", None], [None, None, 'a "NA"']]
    assert read('"site","label"\nNA,1\nEU,2\n').site.tolist() == ["NA", "EU"]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Tromsø", "España", "it’s"]),
        ("cp1252", ["£5", "£6", "£7"]),
        ("cp1250", ["Łódź", "Wrocław", "Poznań"]),
        ("cp1251", ["Москва", "Казань", "Пермь"]),
        ("gbk", ["北京", "上海", "广州"]),
        ("shift_jis", ["東京", "おおさか", "名古屋"]),
        ("utf-8", ["−0.13", "≥5", "20 °C"]),
        ("utf-16-le", ["Tromsø", "España", "it’s"]),
    ],
)
def test_encodings(encoding, names):
    content = "x,site\n" + "".join(f"1.5,{name}\n" for name in names * 10)
    assert read(content.encode(encoding)).site.tolist() == names * 10


def test_late_rows_are_read_like_early_ones():
    table = read(("x,note,y\n" + "0.25,,a\n" * 100_000 + "-0.424,café,b\n").encode("cp1252"))
    assert cells(table[-2:]) == [["0.25", None, "a"], ["-0.424", "café", "b"]]


def test_a_long_cell_is_read_whole():
    cell, limit = "a.b," * 100_000, csv.field_size_limit()
    assert read(f'x;note;label\n1;"{cell}";a\n2;b;c\n').note[0] == cell
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("site,x\na\0,1\n", "NUL bytes"),
        (HEADER, "no rows"),
        ('site,x,label\na,1,"b\na,2,c\n', "row 2: .*quote"),
        ('site,x,label\na,1,b\na,2,"c', "row 3: .*quote"),
        ('site,x,label\na,1,"b\na,2,c\na,3,"b\na,4,c\n', "row 2: .*quote"),
        ("site,x,x\na,1,2\n", "several columns named 'x'"),
        ("site,x,label\na,1,b\na,1,5,b\n", "row 3: 'b' lies beyond"),
        (CLEAN + "age,mass,site,label\n" + BODY, "row 5: .*another order"),
        ("5.0e-01,1.0e+00\n2,3\n", "row 1: expected column names"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


WRITERS = {
    "t.xlsx": lambda name: TYPED.to_excel(name, index=False, startrow=2, startcol=1),
    "t.ods": lambda name: TYPED.to_excel(name, index=False),
    "t.parquet": TYPED.to_parquet,
    "t.dta": lambda name: TYPED.astype({"label": "category"}).to_stata(name, write_index=False),
    "t.sav": lambda name: pyreadstat.write_sav(TYPED, name),
    "t.json": lambda name: TYPED.to_json(name, orient="records"),
    "columns.json": TYPED.to_json,
    "t.jsonl": lambda name: TYPED.to_json(name, orient="records", lines=True),
    "t.npz": lambda name: np.savez(name, **{n: np.array(c.tolist()) for n, c in TYPED.items()}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_typed_formats_keep_their_types_and_name_their_damage(name, tmp_path):
    WRITERS[name](name)
    table = mtml.read_table(name)
    assert (list(table), cells(table), table.mass.dtype) == (NAMES, cells(TYPED), float)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:70])
    with pytest.raises(ValueError, match=name):
        mtml.read_table(name)


def test_long_integers_beside_a_null_are_exact(tmp_path):
    rows = [{"id": 2**60 + 1, "x": 1}, {"id": None, "x": 2}]
    (tmp_path / "t.json").write_text(json.dumps(rows))
    assert cells(mtml.read_table("t.json")) == [[2**60 + 1, 1], [None, 2]]


def test_a_workbooks_cells_keep_their_own_types():
    day, noon = datetime(2024, 1, 31), datetime(2024, 1, 31, 12)
    rows = [[1.234, 7, day, False], ["0,5", None, noon, True]]
    table = read_book([["x", "n", "seen", "ill"], *rows, ["#DIV/0!", 0, day, False]])
    assert cells(table) == [*rows, [None, 0, day, False]]
    assert [dtype.kind for dtype in table.dtypes] == [*"OiMb"]


def test_merged_cells_are_filled():
    rows = [["Study"], ["site", "Blood", None, "label"], [None, "x", "y"]]
    rows += [["north", 1, None, "a"], [None, 2, 3, "b"], ["Measured in May"]]
    table = read_book(rows, ["A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A5", "B4:C4", "A6:F6"])
    assert list(table) == ["site", "x", "y", "label"]
    assert cells(table) == [["north", 1, 1, "a"], ["north", 2, 3, "b"]]


def test_merged_cells_of_an_ods_file_are_filled():
    TYPED.assign(site=["north", "north", "south"]).set_index(["site", "age"]).to_excel("t.ods")
    assert mtml.read_table("t.ods").site.tolist() == ["north", "north", "south"]


def test_formulas_that_were_never_calculated_are_refused():
    with pytest.raises(ValueError, match="A3 was never calculated"):
        read_book([["x", "label"], [1, "a"], ["=A2*2", "b"]])
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x", 1, "=A2*2"])
    with pytest.raises(ValueError, match="A3 was never calculated"):
        mtml.read_table("t.xlsx")


@pytest.mark.parametrize(("kind", "text", "value"), [("n", "2", 2), ("str", "", None)])
def test_a_formula_gives_its_stored_value(kind, text, value):
    stored = f'<c r="A2" t="{kind}"><f>B9</f><v>{text}</v></c>'.encode()
    rows = [["x", "label"], ["=B9", "a"]]
    table = read_book(rows, xml=lambda xml: re.sub(rb'<c r="A2".*?</c>', stored, xml))
    assert cells(table) == [[value, "a"]]


def test_no_sheet_is_dropped_unnamed():
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        for title in ("north", "old", "south"):
            TYPED.to_excel(book, sheet_name=title, index=False)
        book.sheets["old"].sheet_state = "hidden"
    with pytest.warns(mtml.DataWarning, match="'About', 'old'"):
        table = mtml.read_table("t.xlsx")
    assert table["file or sheet"].tolist() == ["north"] * 3 + ["south"] * 3
    assert "'About', 'old'" in mtml.read_table("t.xlsx", columns=["label"]).attrs["notes"][0]
    assert cells(mtml.read_table("t.xlsx", sheet="old")) == cells(TYPED)


def test_several_files_match_by_name():
    TYPED.to_parquet("north.parquet")
    TYPED.drop(columns="age").iloc[:, ::-1].rename(columns=str.upper).to_parquet("south.parquet")
    table = mtml.read_table(["north.parquet", "south.parquet"])
    assert cells(table[3:4]) == [[1.5, None, "NA", "ill", "south"]]
    assert "'age'" in table.attrs["notes"][0]
    with pytest.raises(ValueError, match="twice"):
        mtml.read_table(["north.parquet"] * 2)


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize(
    "quotes",
    [
        {(5, 1): '"', (20, 1): '"'},
        {(5, 2): '"', (6, 1): '"'},
        {(5, 1): '"', (5, 2): '"'},
        {(5, 1): '"big', (20, 1): '12"'},
    ],
)
def test_stray_quotes_swallow_no_rows_or_cells(quotes, delimiter):
    rows = [["id", "note", "kind"], *([str(i), "fine", "a"] for i in range(30))]
    for (row, column), text in quotes.items():
        rows[row][column] = text
    with pytest.raises(ValueError, match="row 6"):
        read("".join(delimiter.join(row) + "\n" for row in rows))
    rows[9][1] = "\nHello, Jo\nthanks, bye\n"
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert cells(read(text.getvalue())) == [[it.strip() for it in row] for row in rows[1:]]


@pytest.mark.parametrize("padded", ["{}\t", "\t{}", '"{}\t"'])
def test_a_tab_that_pads_a_cell_is_no_delimiter(padded):
    frame = read("id,x,y\n" + "".join(f"{padded.format(i)},{i}.5,a\n" for i in range(30)))
    assert cells(frame) == [[str(i), f"{i}.5", "a"] for i in range(30)]


def test_metadata_may_be_wider_than_the_header():
    title = "Report,Sales,Region,EU,By,Tom\n"
    for text in (title + CLEAN, title + "Year,2024,Unit,A,Page\n" + CLEAN):
        assert read(text).columns.tolist() == NAMES
        assert cells(read(text)) == RECORDS
    assert read_book(csv.reader((title + CLEAN).splitlines())).columns.tolist() == NAMES
    for units in ("", "kg,years\n"):  # a last column may well be empty
        frame = read(HEADER.replace("label", "label,notes") + units + BODY)
        assert (frame.columns.tolist(), len(frame)) == ([*NAMES, "notes"], 3)


def test_a_row_of_descriptions_is_no_header_though_the_last_column_is_empty():
    text = "id,age,comment\nPatient id,Age in years,\n" + "".join(f"P{i},{i},\n" for i in range(20))
    assert read(text).columns.tolist() == ["id", "age", "comment"]
