"""Flags in combination. These run in this process, which is quicker than `test_commands`."""

import json
import re
import shlex
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.cli.app import app
from tests.support import as_frame, split

COLUMNS = "--label class --task site --id name"
BAYES = "--method bayes --set max_iter=4 --set n_bases=1 --set n_neighbors=3"


def run_here(line):
    app(shlex.split(line), standalone_mode=False)


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Four sites, of which old.csv has the first two."""
    monkeypatch.chdir(tmp_path)
    rows = split(30, n_tasks=4)[0]
    table = as_frame(rows).assign(name=[f"p{i}" for i in range(120)])
    table["class"] = np.array(["a", "b", "c"], object)[rows.y]
    table[:60].to_csv("old.csv", index=False)
    return table


def test_standardize_cures_the_mixed_units_that_are_warned_of(table, run):
    table.assign(x5=table.x5 * 1e5).to_csv("mixed.csv", index=False)
    said = run(*f"compare mixed.csv {COLUMNS} --method lda --json -o raw.json".split()).stderr
    assert "--standardize" in said
    run_here(f"compare mixed.csv {COLUMNS} --method lda --standardize --json -o scaled.json")
    raw, scaled = (
        pd.read_json(name, typ="series").overall["multitask"]["value"]
        for name in ("raw.json", "scaled.json")
    )
    assert scaled > raw + 0.3
    run_here(f"fit mixed.csv {COLUMNS} --method lda --standardize -o a.mtml")
    run_here("predict a.mtml mixed.csv -o found.csv")
    assert (pd.read_csv("found.csv").prediction == table["class"]).mean() > 0.85


def test_answers_may_name_rows_that_have_no_label(table):
    run_here(f"fit old.csv {COLUMNS} {BAYES} --standardize -o first.mtml")
    pool = table[60:].assign(site="site 0", **{"class": None})
    pool.to_csv("pool.csv", index=False)
    run_here("suggest first.mtml pool.csv -n 5 -o asked.csv")
    pd.read_csv("asked.csv").assign(similar="no").to_csv("answers.csv", index=False)
    pd.concat([pool, table[:60]]).to_csv("both.csv", index=False)
    run_here(f"fit both.csv {COLUMNS} {BAYES} --standardize --pairs answers.csv -o second.mtml")
    assert len(mtml.load("second.mtml").metric_[-1]._belief.asked) == 5
    run_here("neighbors second.mtml old.csv -k 1 -o near.csv")
    assert pd.read_csv("near.csv").neighbor.tolist() == table.name[:60].tolist()

    table[60:].to_csv("new.csv", index=False)
    with pytest.raises(ValueError, match="not seen at fit"):
        run_here("suggest first.mtml new.csv --unknown shared")
    pd.DataFrame({"first": ["p0"], "second": "p40", "similar": "y"}).to_csv("x.csv", index=False)
    with pytest.raises(ValueError, match="row 2: 'p0', 'p40' are in different tasks"):
        run_here(f"fit old.csv {COLUMNS} {BAYES} --pairs x.csv -o third.mtml")


def test_add_task_accounts_for_every_task_and_row(table, capsys):
    run_here(f"fit old.csv {COLUMNS} --method lda -o a.mtml")
    table.loc[[61, *range(90, 120)], "class"] = None
    table[60:].to_csv("new.csv", index=False)
    with pytest.raises(ValueError, match="row 3, column 'class'"):
        run_here("add-task a.mtml new.csv --missing error -o b.mtml")
    run_here("add-task a.mtml new.csv --missing drop -o b.mtml")
    assert "'site 3' has no labels" in capsys.readouterr().err
    assert mtml.load("b.mtml").tasks_.tolist() == [f"site {i}" for i in range(4)]
    run_here("neighbors b.mtml new.csv -k 1 --other-tasks -o near.csv")
    assert pd.read_csv("near.csv").neighbor[2:30].tolist() == table.name[62:90].tolist()


def test_label_columns_are_added_as_they_are_fitted(table):
    table = table.assign(**{f"is_{c}": table["class"] == c for c in "abc"}).astype({"is_c": object})
    table.loc[5, "is_c"] = None
    table.to_csv("all.csv", index=False)
    run_here("fit all.csv --label is_a,is_b --features x0,x1 --method lda -o a.mtml")
    run_here("add-task a.mtml all.csv --label is_c --label class -o b.mtml")
    assert mtml.load("b.mtml").tasks_.tolist() == ["is_a", "is_b", "is_c", "class"]
    with pytest.raises(ValueError, match="no column 'clas'"):
        run_here("add-task a.mtml all.csv --name clas -o c.mtml")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "use --as-task"),
        ("--as-task Ely", "--unknown shared"),
        ("--as-task a --task b", "either"),
    ],
)
def test_a_missing_task_names_the_flag_to_use(table, flags, message):
    run_here(f"fit old.csv {COLUMNS} --method euclidean -o a.mtml")
    table.drop(columns="site").to_csv("bare.csv", index=False)
    with pytest.raises(ValueError, match=message):
        run_here(f"predict a.mtml bare.csv {flags}")


def test_a_model_that_python_changed_is_served_as_it_now_is(table):
    run_here(f"fit old.csv {COLUMNS} --method lda -o a.mtml")
    X, y = table.drop(columns=["name", "class"]), table["class"]
    table.to_csv("all.csv", index=False)
    model = mtml.load("a.mtml").add_task(X[60:90], y[60:90], task="site 2")
    mtml.save(model.add_task(X[90:], y[90:], task="site 3"), "b.mtml")
    run_here("neighbors b.mtml all.csv -k 1 -o near.csv")
    assert pd.read_csv("near.csv").neighbor.tolist() == [
        *table.name[:60],
        *map(str, range(60, 120)),
    ]

    backwards = X.iloc[::-1, ::-1]
    mtml.save(model.fit(backwards, y[::-1]), "c.mtml")
    run_here("neighbors c.mtml all.csv -k 1 -o near.csv")
    assert pd.read_csv("near.csv").neighbor.tolist() == list(range(120))[::-1]


def test_filling_is_reported_and_never_hides_a_misread_column(table, capsys):
    run_here(f"fit old.csv {COLUMNS} --method lda -o a.mtml")
    table[:5].assign(x1=None, x2=[0, 0, "?", 0, 0]).to_csv("gaps.csv", index=False)
    run_here("predict a.mtml gaps.csv --missing fill")
    said = re.findall(r"(\d+) cell.* in '(\w+)'", capsys.readouterr().err)
    assert said == [("5", "x1"), ("1", "x2")]
    table[:5].assign(x1=[*"abcde"]).to_csv("units.csv", index=False)
    with pytest.raises(ValueError, match="'x1'"):
        run_here("predict a.mtml units.csv --missing fill")


@pytest.mark.parametrize("kinds", [(int, float), (float, int)])
def test_whole_numbers_match_with_or_without_a_point(table, kinds, capsys):
    coded = {"site": np.arange(120) // 30, "class": table["class"].map(ord), "ward": [1, 2] * 60}
    first, second = (table.assign(**coded).astype(dict.fromkeys(coded, kind)) for kind in kinds)
    first[:60].to_csv("first.csv", index=False)
    second[:60].to_csv("second.csv", index=False)
    second[60:].to_csv("new.csv", index=False)
    run_here(f"fit first.csv {COLUMNS} --one-hot ward --method lda -o a.mtml")
    run_here("neighbors a.mtml second.csv -k 1 -o near.csv")
    assert pd.read_csv("near.csv").neighbor.tolist() == table.name[:60].tolist()
    with pytest.raises(ValueError, match="already has task"):
        run_here("add-task a.mtml second.csv -o b.mtml")
    run_here("add-task a.mtml new.csv -o b.mtml")
    assert len(mtml.load("b.mtml").classes_) == 3
    assert "New classes" not in capsys.readouterr().err


def test_typed_columns_pass_through_with_their_types(table):
    run_here(f"fit old.csv {COLUMNS} --method lda -o a.mtml")
    extra = {"cost": [12.5, None, 3], "bed": [4, 5, 6], "seen": pd.Timestamp("2024-01-31")}
    table = table[:3].assign(**extra, code="007")
    table.to_excel("in.xlsx", index=False)
    table.to_parquet("in.parquet")
    run_here("predict a.mtml in.xlsx -o out.xlsx")
    run_here("predict a.mtml in.parquet -o out.parquet")
    cells = mtml.read_table("out.xlsx").loc[0, [*extra, "code"]]
    assert cells.tolist() == [12.5, 4, extra["seen"], "007"]
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet")[["cost", "bed"]], table[["cost", "bed"]]
    )


def test_an_exported_index_can_be_traced_to_the_table(table, capsys):
    table[:60].assign(x0=table.x0.mask(table.index < 3)).to_csv("gaps.csv", index=False)
    run_here(f"fit gaps.csv {COLUMNS} --missing drop --method lda -o a.mtml")
    capsys.readouterr()
    run_here("export a.mtml --task 'site 0' -o a.faiss --json")
    query = table.filter(like="x")[20:21].to_numpy(np.float32)
    found = faiss.read_index("a.faiss").search(query, 1)[1].item()
    assert json.loads(capsys.readouterr().out)["rows"][found] == "p20"


@pytest.mark.usefixtures("table")
def test_answers_are_never_overwritten():
    run_here(f"fit old.csv {COLUMNS} {BAYES} -o a.mtml")
    for _ in range(2):
        run_here("suggest a.mtml old.csv -n 2 -o asked.csv")
    pd.read_csv("asked.csv").assign(similar=[None, "no"]).to_csv("asked.csv", index=False)
    with pytest.raises(ValueError, match="holds answers"):
        run_here("suggest a.mtml old.csv -n 2 -o asked.csv")


@pytest.mark.usefixtures("table")
def test_json_follows_the_extension_and_is_strict():
    run_here(f"fit old.csv {COLUMNS} {BAYES} --standardize -o a.mtml")
    run_here("inspect a.mtml -o a.json")
    content = json.loads(Path("a.json").read_text(), parse_constant=pytest.fail)
    assert (content["r_hat"], content["preprocessing"]) == ("Infinity", ["StandardScaler"])
    with pytest.raises(ValueError, match="--json contradicts"):
        run_here("predict a.mtml old.csv --json -o a.xlsx")


@pytest.mark.usefixtures("table")
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare old.csv --method itml", "no sharing to test"),
        ("fit old.csv --method weights --rank 2 -o a.mtml", "leave --rank out"),
    ],
)
def test_a_method_that_cannot_do_it_is_refused(command, message):
    with pytest.raises(ValueError, match=message):
        run_here(f"{command} {COLUMNS}")
