"""`mtml export` with all tasks, and what it says of rows."""

import json

import faiss
import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.cli.app import app
from tests.support import assert_close

X, y, tasks = mtml.datasets.make_tasks(random_state=0)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = mtml.MultitaskKNeighborsClassifier(
        mtml.MultitaskLDA(), borrow_neighbors=False, task_column="site", encoder=mtml.TableEncoder()
    )
    sites = np.array(["east", "west"])[tasks]
    table = pd.DataFrame(X).add_prefix("x").assign(site=sites)
    mtml.save(model.fit(table, y, ids=[f"{s}{i}" for i, s in enumerate(sites)]), "a.mtml")
    return model


def export(*arguments):
    assert not app(["export", "a.mtml", *arguments], standalone_mode=False)


def test_no_task_means_all(model, capsys):
    export("-o", "all.npz")
    with np.load("all.npz") as file:
        assert file["tasks"].tolist() == ["east", "west"]
        assert_close(file["components"][1], model.metric_.get_components("west"))
    export("-o", "all.faiss")
    assert "deserialize_index" in "".join(capsys.readouterr())
    with np.load("all.faiss") as file:
        assert faiss.deserialize_index(file["index_1"]).ntotal == 60


@pytest.mark.usefixtures("model")
def test_one_tasks_export_names_no_other_tasks_rows(capsys):
    export("--task", "west", "-o", "west.faiss", "--json")
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert rows == [None] * 60 + [f"west{i}" for i in range(60, 120)]


def test_one_task_of_one_of_several_labels_names_no_other_tasks_values(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    X = pd.DataFrame({"site": ["east", "west"] * 20, "a": rng.normal(size=40)})
    X["ward"] = X["site"] + rng.choice(["_A", "_B"], 40)
    Y = pd.DataFrame({"v": X["a"] + rng.normal(size=40), "w": rng.normal(size=40)})
    mtml.save(model := mtml.AutoRegressor(task_column="site").fit(X, Y), "a.mtml")
    export("--label", "v", "--task", "east", "-o", "east.npz")
    with np.load("east.npz") as file:
        assert "ward=east_A" in file["features"]
        assert "west" not in " ".join(file["features"])
    with pytest.raises(ValueError, match="estimators_"):
        mtml.export_transform(model, "all.npz")
