"""Pipes, devices and full disks as outputs, and flags that are given twice."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.io.writers import write_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["a", "b"])
    model = mtml.MultitaskKNeighborsClassifier(mtml.Euclidean(), n_neighbors=3)
    mtml.save(model.fit(table, ["yes", "no"] * 300), path / "m.mtml")
    table.assign(kept=table.a).to_csv(path / "t.csv", index=False)
    return path


def shell(folder, line):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        ["bash", "-c", line], cwd=folder, env=env, capture_output=True, text=True, check=False
    )
    return done.returncode, [s for s in done.stderr.splitlines() if not s.startswith("Read ")]


def through_pipe(path, write, read):
    os.mkfifo(path)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(path.read_bytes)
        write(path)
    path.unlink()
    path.write_bytes(received.result())
    return read(path)


def test_models_and_exports_go_to_devices_and_pipes(folder, tmp_path):
    model = mtml.load(folder / "m.mtml")
    mtml.save(model, os.devnull)
    mtml.export_transform(model, os.devnull)
    copy = through_pipe(tmp_path / "m", lambda path: mtml.save(model, path), mtml.load)
    np.testing.assert_array_equal(copy.rows_.X, model.rows_.X)
    with pytest.raises(OSError, match="/dev/full"):
        mtml.save(model, "/dev/full")


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv", pd.read_csv), ("a.xlsx", mtml.read_table), ("a.parquet", pd.read_parquet)],
)
def test_tables_go_to_pipes(name, read, tmp_path):
    found = through_pipe(
        tmp_path / name, lambda p: write_table(pd.DataFrame({"a": [1, 2]}), p), read
    )
    assert found.a.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["o.csv", "o.xlsx", "o.parquet"])
def test_a_full_disk_is_one_line(name, folder):
    status, said = shell(folder, f"ulimit -f 2; exec mtml predict m.mtml t.csv -o {name}")
    assert (status, said) == (1, [f"error: {name}: File too large"])
    assert not list(folder.glob(f"*{name}*"))


@pytest.mark.parametrize("name", ["full.xlsx", "full.parquet"])
def test_a_full_device_is_one_line(name, folder):
    (folder / name).symlink_to("/dev/full")
    status, said = shell(folder, f"mtml predict m.mtml t.csv -o {name}")
    assert (status, said) == (1, [f"error: {name}: No space left on device"])


def test_a_full_standard_output_is_one_line(folder):
    status, said = shell(folder, "cat m.mtml | mtml inspect /dev/stdin > /dev/full")
    assert (status, len(said)) == (1, 1)
    assert "No space left" in said[0]


def test_a_flag_given_twice_says_which_it_took(folder):
    status, said = shell(folder, "mtml inspect m.mtml --json --json -o a.txt --output=b.txt")
    assert (status, said) == (
        0,
        ["--output takes one value and was given 2; using the last, 'b.txt'."],
    )
    assert [path.name for path in folder.glob("*.txt")] == ["b.txt"]
