"""Tasks that come as several files, sheets or columns."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mtml


@pytest.fixture
def sites(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    tables = {}
    for name in ("north", "south", "west"):
        ill = np.arange(12) % 2
        columns = {"a": 4 * ill + rng.normal(size=12), "b": rng.normal(size=12)}
        tables[name] = pd.DataFrame(columns).round(2).assign(y=np.where(ill, "ill", "well"))
    return tables


def output(result):
    return pd.read_csv(io.StringIO(result.stdout))


def test_each_file_is_a_task_however_it_was_saved(run, sites):
    sites["north"].to_csv("north.csv", index=False)
    sites["south"].iloc[:, ::-1].rename(columns=str.upper).to_csv("south.csv", sep=";", decimal=",")
    sites["west"].to_parquet("west.parquet")
    paths = "north.csv", "south.csv", "west.parquet"
    run("fit", *paths, "--label", "y", "--method", "euclidean", "-o", "m.mtml")
    rows = mtml.load("m.mtml").rows_
    np.testing.assert_array_equal(rows.X, pd.concat(sites)[["a", "b"]])
    assert rows.tasks.tolist() == np.repeat(list(sites), 12).tolist()


def test_a_wrong_cell_is_named_in_its_own_file(run, sites, tmp_path):
    sites["south"] = sites["south"].astype(object)
    sites["south"].loc[3, "b"] = "oops"
    for name, table in sites.items():
        (tmp_path / name).mkdir()
        table.to_csv(tmp_path / name / "data.csv", index=False)
    fit = "fit", *(f"{name}/data.csv" for name in sites), "--label", "y", "-o", "m.mtml"
    assert "row 5 of south/data.csv, column 'b'" in run(*fit, status=1).stderr
    run(*fit, "--ignore", "b")
    assert set(mtml.load("m.mtml").tasks_) == set(sites)


def test_a_model_of_sheets_finds_a_files_task_by_its_name(run, sites):
    with pd.ExcelWriter("sites.xlsx") as book:
        for name, table in sites.items():
            table.to_excel(book, sheet_name=name, index=False)
            table.to_csv(f"{name}.csv", index=False)
    run("fit", "sites.xlsx", "--label", "y", "-o", "m.mtml")
    found = output(run("predict", "m.mtml", "west.csv", "north.csv"))
    rows = pd.concat([sites["west"], sites["north"]]).assign(
        **found[["file or sheet"]].to_dict("list")
    )
    assert found["file or sheet"].tolist() == ["west"] * 12 + ["north"] * 12
    expected = mtml.load("m.mtml").predict_proba(rows).max(axis=1)
    assert found.probability.tolist() == pytest.approx(expected)


def test_several_task_columns_make_a_task_of_each_combination(run, sites):
    table = pd.concat(sites, names=["site"]).reset_index(level=0)
    table.assign(year=2020 + np.arange(36) // 2 % 2).to_csv("t.csv", index=False)
    flags = "--label", "y", "--task", "site", "--task", "year", "--method", "euclidean"
    about = json.loads(run("fit", "t.csv", *flags, "--json", "-o", "m.mtml").stdout)
    assert [task["task"] for task in about["tasks"]][:2] == ["north / 2020", "north / 2021"]
    assert about["features"] == ["a", "b"]
    found = output(run("neighbors", "m.mtml", "t.csv", "-k", "1"))
    assert found["neighbor task"].tolist() == (found.site + " / " + found.year.astype(str)).tolist()


def test_neighbors_can_leave_out_each_row_itself(run, sites):
    table = pd.concat([sites["north"], sites["north"].head(1)])  # the last row copies the first
    table.to_csv("t.csv", index=False)
    run("fit", "t.csv", "--label", "y", "--method", "euclidean", "-o", "m.mtml")
    found = output(run("neighbors", "m.mtml", "t.csv", "-k", "2", "--exclude-self"))
    distances, rows = mtml.load("m.mtml").kneighbors(n_neighbors=2)
    assert found.distance.tolist() == pytest.approx(distances.ravel())
    assert found.neighbor[[0, 24]].tolist() == rows[[0, 12], 0].tolist() == [12, 0]


@pytest.mark.skipif(sys.platform == "win32", reason="no /dev/stdin")
def test_a_table_may_come_through_a_pipe(sites):
    command = [sys.executable, "-m", "mtml", "fit", "/dev/stdin", "--label", "y", "-o", "m.mtml"]
    text = sites["north"].to_csv(index=False)
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert "Read 12 rows from /dev/stdin" in done.stderr
    assert len(mtml.load("m.mtml").rows_.ids) == 12


def test_what_a_sheet_cannot_hold_is_refused_by_its_cell(run, sites):
    model = mtml.MultitaskKNeighborsClassifier(mtml.Euclidean(), n_neighbors=1)
    mtml.save(model.fit(sites["north"][["a", "b"]], sites["north"].y), "m.mtml")
    sites["west"].assign(note=["fine"] * 11 + ["long " * 8000]).to_csv("t.csv", index=False)
    said = run("predict", "m.mtml", "t.csv", "-o", "out.xlsx", status=1).stderr
    assert "row 13, column 'note'" in said
