"""`mtml adapt`, and the other commands on what it saves."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.cli.app import app
from tests.learners.test_adapter import make_pairs

PAIRS = "--queries q --documents a"


def call(line):
    assert not app(shlex.split(line), standalone_mode=False)


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Q, D, tasks = make_pairs()
    np.savez("old.npz", q=Q[:120], a=D[:120], tenant=tasks[:120])
    table = pd.DataFrame({"tenant": tasks, "q": Q.tolist(), "a": D.tolist()})
    table[:120].to_csv("old.csv", index=False)
    table[:120].to_parquet("old.parquet")
    table[120:].to_csv("new.csv", index=False)
    return Q, D, tasks


@pytest.mark.parametrize("file", ["old.csv", "old.parquet", "old.npz"])
def test_the_commands_agree_with_python(pairs, file, capsys):
    Q, D, tasks = (values[:120] for values in pairs)
    model = mtml.MultitaskAdapter().fit(Q, D, tasks=tasks)
    call(f"adapt {file} {PAIRS} --task tenant -o a.mtml")
    assert f"gain over cosine: {100 * model.gain_:+.1f}" in capsys.readouterr().out
    for flag, expected in (
        ("--queries q", model.transform_queries(Q, tasks=tasks)),
        ("--documents a", model.transform_documents(D, tasks=tasks)),
    ):
        call(f"transform a.mtml {file} {flag} --task tenant -o z.csv")
        written = pd.read_csv("z.csv")
        np.testing.assert_allclose(written.filter(regex="^z"), expected, atol=1e-6)
        assert written.tenant.tolist() == tasks.tolist()


def test_adding_a_task_to_a_model_with_a_task_column(pairs, capsys):
    Q, D, tasks = pairs
    queries = pd.DataFrame(Q).add_prefix("x").assign(tenant=tasks)
    model = mtml.MultitaskAdapter(task_column="tenant").fit(queries[:120], D[:120])
    mtml.save(model, "a.mtml")
    call(f"adapt new.csv {PAIRS} --add-to a.mtml -o b.mtml")
    call("transform b.mtml new.csv --queries q -o z.csv")
    expected = model.add_task(queries[120:], D[120:], task=2).transform_queries(queries[120:])
    np.testing.assert_allclose(pd.read_csv("z.csv").filter(regex="^z"), expected, atol=1e-6)
    capsys.readouterr()
    call("inspect b.mtml --json")
    assert [task["task"] for task in json.loads(capsys.readouterr().out)["tasks"]] == [0, 1, 2]


@pytest.mark.usefixtures("pairs")
def test_mistakes_are_named():
    call(f"adapt old.csv {PAIRS} --task tenant -o a.mtml")
    table = pd.read_csv("new.csv")
    table.loc[3, "a"] = "[1, 2]"
    table.to_csv("bad.csv", index=False)
    for line, words in (
        (f"adapt bad.csv {PAIRS} -o b.mtml", "row 5, column 'a'.*24"),
        ("adapt old.npz --queries x --documents a -o b.mtml", "no vectors named 'x'"),
        (f"adapt new.csv {PAIRS} --add-to a.mtml -o b.mtml", "--name"),
        (f"adapt old.csv {PAIRS} --task tenant --add-to a.mtml -o b.mtml", "already has"),
        ("transform a.mtml old.csv", "--queries"),
        ("transform a.mtml old.csv --queries q", "--as-task"),
        ("transform a.mtml new.csv --queries q --task tenant", "--unknown shared"),
        ("predict a.mtml old.csv", "transform"),
    ):
        with pytest.raises(ValueError, match=words):
            call(line)
