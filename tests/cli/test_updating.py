"""The commands that add and remove rows and tasks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.cli.app import app

X, Y, CODES = mtml.datasets.make_tasks(n_tasks=2, n_per_task=24, separation=2, random_state=10)
TABLE = pd.DataFrame(X).add_prefix("x").assign(site=np.array(["north", "east"])[CODES])
TABLE = TABLE.assign(patient=[f"P{i % 24}" for i in TABLE.index], label=np.array([*"abc"])[Y])


@pytest.fixture
def mtml_(tmp_path, monkeypatch, capsys):
    """Run a command in this process, and return what it said."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        capsys.readouterr()
        assert not app(line.split(), standalone_mode=False)
        return capsys.readouterr().err

    return command


def held(path):
    rows = mtml.load(path).rows_
    return dict(zip(zip(rows.tasks, rows.ids, strict=True), rows.y, strict=True))


@pytest.mark.filterwarnings("ignore::mtml.exceptions.DataWarning")
@pytest.mark.parametrize("method", ["--method lda", "", "--target number"])
def test_rows_and_tasks_come_and_go(mtml_, method):
    table = TABLE.assign(label=X[:, 0] + Y / 2) if "number" in method else TABLE
    table[:44].to_csv("old.csv", index=False)
    table[42:].assign(label=table.label[0]).to_csv("more.csv", index=False)
    table[["patient", "site"]][:3].to_csv("gone.csv", index=False)
    mtml_(f"fit old.csv --label label --task site --id patient {method} -o a.mtml")
    expected = held("a.mtml") | {("east", f"P{i}"): table.label[0] for i in range(18, 24)}

    mtml_("add-rows a.mtml more.csv -o b.mtml")
    assert held("b.mtml") == expected

    assert "Removed 5 row(s)" in mtml_("remove-rows b.mtml gone.csv --all-tasks --id P9 -o c.mtml")
    gone = {("north", "P0"), ("north", "P1"), ("north", "P2"), ("north", "P9"), ("east", "P9")}
    assert set(held("c.mtml")) == set(expected) - gone
    with pytest.raises(ValueError, match=r"'P0 in north'.*--ignore-unknown"):
        mtml_("remove-rows c.mtml --id P0 --name north -o d.mtml")
    assert "Passed over 3" in mtml_("remove-rows c.mtml gone.csv --ignore-unknown -o d.mtml")

    assert "'east' and its 23 row(s)" in mtml_("remove-task d.mtml --name east -o e.mtml")
    assert {task for task, _ in held("e.mtml")} == {"north"}
    with pytest.raises(ValueError, match="mtml add-task"):
        mtml_("add-rows e.mtml more.csv -o f.mtml")


def test_rows_with_no_ids_are_numbered_on(mtml_):
    table = TABLE.drop(columns=["patient", "site"])
    table.assign(x0=table.x0.mask(table.index == 3))[:40].to_csv("old.csv", index=False)
    table[40:].to_csv("more.csv", index=False)
    mtml_("fit old.csv --label label --method lda --missing drop -o a.mtml")
    mtml_("add-rows a.mtml more.csv -o b.mtml")
    assert len(held("b.mtml")) == len(held("a.mtml")) + 8
    mtml_("remove-rows b.mtml --id 47 --id 0 -o c.mtml")
    mtml_("add-rows c.mtml more.csv -o d.mtml")
    assert [int(name) for _, name in held("d.mtml")] == [1, 2, *range(4, 47), *range(48, 56)]


def test_each_label_column_gives_its_task_rows(mtml_):
    table = TABLE[24:].drop(columns="site").assign(other=["x", "y"] * 12)
    table[:20].to_csv("old.csv", index=False)
    table[20:].assign(other=["z", "", "", ""]).to_csv("more.csv", index=False)
    mtml_("fit old.csv --label label --label other --id patient --method lda -o a.mtml")
    assert "Added 5 row(s)" in mtml_("add-rows a.mtml more.csv -o b.mtml")
    assert held("b.mtml")["other", "P20"] == "z"


def test_a_search_from_python_takes_unlabelled_rows_and_a_learner_none(mtml_):
    table = TABLE.drop(columns=["patient", "label"])
    search = mtml.MultitaskNearestNeighbors(mtml.MultitaskLDA(), task_column="site")
    mtml.save(search.fit(table[:44], Y[:44]), "a.mtml")
    mtml.save(search.metric_, "metric.mtml")
    table[44:].to_csv("more.csv", index=False)
    mtml_("add-rows a.mtml more.csv -o b.mtml")
    mtml_("remove-rows b.mtml --id 45 -o c.mtml")
    assert mtml.load("c.mtml").kneighbors(table[46:], 1, False).tolist() == [[46], [47]]
    with pytest.raises(ValueError, match="cannot add rows"):
        mtml_("add-rows metric.mtml more.csv -o d.mtml")
    mtml_("remove-task metric.mtml --name east -o d.mtml")
    assert mtml.load("d.mtml").tasks_.tolist() == ["north"]


@pytest.fixture
def fitted(mtml_):
    TABLE.to_csv("old.csv", index=False)
    mtml_("fit old.csv --label label --task site --id patient --method lda -o a.mtml")
    return held("a.mtml")


@pytest.mark.parametrize("command", ["remove-rows", "add-rows", "add-task"])
def test_a_name_never_overrides_the_tables_own_tasks(mtml_, fitted, command):
    name = "west" if command == "add-task" else "east"
    TABLE[:12].to_csv("some.csv", index=False)
    with pytest.raises(ValueError, match="--name"):
        mtml_(f"{command} a.mtml some.csv --name {name} -o b.mtml")
    assert not Path("b.mtml").exists()
    TABLE[:12].assign(site=[name, None] * 6, label=[*"cab"] * 4).to_csv("some.csv", index=False)
    mtml_(f"{command} a.mtml some.csv --name {name} -o b.mtml")
    assert {task for (task, _), _ in held("b.mtml").items() ^ fitted.items()} == {name}


@pytest.mark.parametrize("files", ["gone.xlsx", "north.csv east.csv"])
def test_a_removal_passes_over_no_part_of_its_list(mtml_, files):
    def write(heading):
        with pd.ExcelWriter("gone.xlsx") as book:
            for site, name in {"north": "patient", "east": heading}.items():
                rows = pd.DataFrame({name: ["P1", "P2"]})
                rows.to_excel(book, sheet_name=site, index=False)
                rows.to_csv(f"{site}.csv", index=False)

    for site, rows in TABLE.groupby("site"):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
    mtml_("fit north.csv east.csv --label label --id patient --method lda -o a.mtml")
    write("patient no")
    with pytest.raises(ValueError, match="east"):
        mtml_(f"remove-rows a.mtml {files} -o b.mtml")
    assert not Path("b.mtml").exists()
    write("patient")
    mtml_(f"remove-rows a.mtml {files} -o b.mtml")
    assert len(held("b.mtml")) == len(TABLE) - 4


def test_new_ids_replace_no_positions_unasked(mtml_):
    table = TABLE.drop(columns="patient")
    table.to_csv("old.csv", index=False)
    table[10:13].assign(ticket=[1, 2, 3]).to_csv("more.csv", index=False)
    mtml_("fit old.csv --label label --task site --method lda -o a.mtml")
    with pytest.raises(ValueError, match="--no-replace"):
        mtml_("add-rows a.mtml more.csv --id ticket -o b.mtml")
    for flag, size in {"--no-replace": 51, "--replace": 48}.items():
        mtml_(f"add-rows a.mtml more.csv --id ticket {flag} -o b.mtml")
        assert len(mtml.load("b.mtml").rows_.ids) == size
