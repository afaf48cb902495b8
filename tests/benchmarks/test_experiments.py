"""The machinery behind the reported figures."""

import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.data.suite import pair_tasks
from benchmarks.experiment import Experiment
from benchmarks.papers.rai import three_way_split, tuned
from benchmarks.suite import Case
from mtml.datasets import make_tasks


def test_an_interrupted_experiment_resumes(tmp_path):
    calls = []

    def square(value):
        calls.append(value)
        if calls == [1, 2, 3]:
            raise KeyboardInterrupt
        return value**2

    options = Namespace(data=None, out=tmp_path, jobs=1, quick=False, seeds=[0])
    groups = {"a": [(1,), (2,)], "b": [(3,)]}
    with pytest.raises(KeyboardInterrupt):
        Experiment(options).run(square, groups)
    found = Experiment(options).run(square, groups)
    assert {name: values.tolist() for name, values in found.items()} == {"a": [1, 4], "b": [9]}
    assert calls == [1, 2, 3, 3]


def test_tuning_sees_only_the_validation_rows():
    validation, test = np.array([[[90, 50], [60, 80]], [[1, 98], [97, 2]]])  # ks × tasks
    assert tuned(validation, test).tolist() == [1, 2]


def test_no_source_row_is_in_two_parts_of_a_split(tmp_path):
    ids, digits = np.arange(1000.0)[:, None], np.arange(1000) % 4
    np.savez(tmp_path / "a.npz", **pair_tasks(ids, digits, [(0, 1), (1, 2), (2, 3)]))
    parts = three_way_split(Case("a", 20), 0, tmp_path)
    assert np.bincount(parts[0].tasks).tolist() == [20, 20, 20]
    assert sorted(np.concatenate([rows.X[:, 0] for rows in parts])) == [*range(1000)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("paper", "names"),
    [("wang", ["shares", "ranks", "penalty", "time"]), ("rai", ["table"])],
)
def test_quick_modes_write_their_tables(paper, names, tmp_path):
    X, y, task = make_tasks(n_tasks=4, n_per_task=640, n_classes=10, n_features=170, random_state=0)
    for name in ("isolet", "coil2000", "letter", "usps"):
        np.savez(tmp_path / name, X=X, y=y, task=task)
    options = "--quick", "--data", tmp_path, "--out", tmp_path
    command = [sys.executable, "-m", f"benchmarks.papers.{paper}", *options]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    for name in names:
        table = (tmp_path / f"{paper}-{name}-quick.md").read_text("utf-8")
        assert "±" in table
        assert "nan" not in table
