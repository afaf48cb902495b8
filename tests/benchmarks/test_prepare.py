"""What the data converters share, on a tiny repository that stands in for GitHub."""

import io
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.data import sources, tables, texts
from benchmarks.data.__main__ import WRITERS, main
from benchmarks.data.sources import Source
from benchmarks.data.suite import ArrayUnpickler
from benchmarks.table_suite import table_names

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

NAME = tables.WISDM
FILES = {
    "WISDM_ar_v1.1_transformed.csv": "UNIQUE_ID,user,x,class\n"
    + "1,7,?,Walking\n2,7,3,None\n" * 40,
    "readme.txt": "Cite us.\n",
    "notes/é 1.txt": "one\n\n",
    "notes/é 2.txt": "",
}


@pytest.fixture
def origin(tmp_path, monkeypatch):
    """Return a repository whose pinned commit has FILES, and whose latest has nothing."""

    def git(*arguments):
        settings = "-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=no"
        return subprocess.check_output(["git", *settings, *arguments], cwd=folder, text=True)

    folder = tmp_path / "remote" / NAME
    (folder / "notes").mkdir(parents=True)
    for path, text in FILES.items():
        (folder / path).write_bytes(text.encode())
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "Add")
    monkeypatch.setitem(sources.COMMITS, NAME, git("rev-parse", "HEAD").strip())
    monkeypatch.setattr(sources, "ADDRESS", f"{(tmp_path / 'remote').as_uri()}/{{}}")
    git("rm", "-qr", ".")
    git("commit", "-qm", "Remove")
    return folder


def test_a_repository_is_cloned_once_at_its_pinned_commit(origin, tmp_path):
    Source(NAME, tmp_path / "clones")
    origin.rename(tmp_path / "gone")
    source = Source(NAME, tmp_path / "clones")
    paths = source.paths("notes/")
    assert paths == ["notes/é 1.txt", "notes/é 2.txt"]
    assert [file.read() for file in source.files(paths[::-1])] == [b"", b"one\n\n"]
    with pytest.raises(FileNotFoundError, match="has no other file"):
        source.file("other file")


def test_an_ordinary_clone_is_read_at_the_pinned_commit(origin, tmp_path):
    origin.rename(tmp_path / NAME.replace("/", "+"))
    assert Source(NAME, tmp_path).file("readme.txt").read() == b"Cite us.\n"


@pytest.mark.usefixtures("origin")
def test_a_source_that_is_gone_is_named_and_the_other_sets_are_built(tmp_path):
    data = tmp_path / "data"
    with pytest.raises(SystemExit, match="Could not build school: git fetch failed"):
        main(["--data", str(data), "--sets", "school", "wisdm_activity"])
    assert [path.name for path in (data / "clones").iterdir()] == [NAME.replace("/", "+")]
    assert table_names(data) == [["wisdm_activity"], []]
    assert (data / "wisdm_activity.readme.txt").read_text() == "Cite us.\n"
    table = pd.read_parquet(data / "wisdm_activity.parquet")
    assert list(table) == ["task", "target", "x"]
    assert set(table.task + table.target) == {"7Walking", "7None"}
    assert table.x.isna().sum() == 40


def test_the_largest_tasks_are_sampled_in_a_fixed_order(monkeypatch):
    monkeypatch.setattr(tables, "MOST_TASKS", 2)
    task = pd.Series(np.repeat(["d", "c", "b", "a"], [500, 80, 80, 69]))
    features = pd.DataFrame({"row": task.index, "only_a": np.where(task == "a", 1, np.nan)})
    table = tables.grouped(features, task, features.row, features.row // 10)
    assert list(table) == ["task", "target", "group", "row"]
    assert table.task.tolist() == ["b"] * 80 + ["d"] * 400
    assert table.row[:80].tolist() == (580 + np.random.default_rng(0).permutation(80)).tolist()
    assert table.target.dtype == float


def test_brackets_in_a_formula_multiply_what_they_hold():
    assert tables.composition("((Fe2B)3Si)2Nb0.5") == [(12, "Fe"), (6, "B"), (2, "Si"), (0.5, "Nb")]


def test_a_pair_is_dropped_if_either_side_repeats(monkeypatch):
    monkeypatch.setattr(texts, "tokens", str.lower)
    pairs = [
        {"question": question, "answer": answer} for question, answer in ["ax", "Ay", "bX", "by"]
    ]
    assert list(texts.distinct(pairs)) == [pairs[0], pairs[3]]


def test_a_pickle_may_hold_only_arrays():
    with pytest.raises(pickle.UnpicklingError, match="print is not part of an array"):
        ArrayUnpickler(io.BytesIO(pickle.dumps(print))).load()


def test_every_set_and_repository_is_credited():
    page = Path(sources.__file__).with_name("README.md").read_text("utf-8")
    assert [name for name in [*WRITERS, *sources.COMMITS] if f"`{name}`" not in page] == []
