"""The manual's recipes for serving, run as they are written on rows that are hard to index."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

import mtml

PAGE = Path(__file__).parents[2] / "docs/vector-indexes.md"


def run_section(title, names):
    section = PAGE.read_text("utf-8").split(f"\n## {title}")[1].split("\n## ")[0]
    for block in re.findall(r"^```py\w*\n(.*?)^```", section, re.DOTALL | re.MULTILINE):
        exec(block, names)


@pytest.fixture(scope="module")
def served():
    """Unit rows whose largest columns are noise, so that raw neighbours are the wrong ones."""
    rng = np.random.default_rng(10)
    y, noise = np.arange(8206) // 2 % 40, np.r_[np.full(8, 4.0), np.ones(56)]
    X = rng.normal(size=(40, 64))[y] + noise * rng.normal(size=(8206, 64))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    search = mtml.MultitaskNearestNeighbors(mtml.MultitaskLDA(), borrow_neighbors=False)
    search.fit(X[:8006], y[:8006], tasks=np.arange(8006) % 2)
    return search, X[8006:]


@pytest.fixture
def names(served, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "mtml": mtml, "search": served[0], "queries": served[1]}
    names |= {"X": served[0].rows_.X, "tasks": served[0].rows_.tasks}
    run_section("Exports", names)
    return names


def recall(names):
    """Take the last recipe's results, so that they cannot pass for the next one's."""
    found, search = np.array(names.pop("found")), names["search"]
    assert np.isin(found, search.rows_.positions[search.rows_.tasks == 1]).all()
    exact = search.kneighbors(names["queries"], 10, False, tasks=1)
    share = (found[:, :, None] == exact[:, None]).any(axis=2).mean()
    print(f"recall@10: {share:.3f}")
    return share


def test_the_faiss_recipes_find_the_models_neighbours(names):
    assert recall(names) > 0.999
    for title in ("An approximate index", "An index that has only inner product"):
        run_section(title, names)
        assert isinstance(
            names["faiss"].downcast_index(names["graph"].index), names["faiss"].IndexHNSW
        )
        assert recall(names) > 0.97


@pytest.fixture
def postgres(monkeypatch):
    """A server of this test's own, reached only by a Unix socket in a temporary folder."""
    if (initdb := shutil.which("initdb")) is None:
        pytest.fail("Put PostgreSQL's programs, with pgvector, on PATH. See CONTRIBUTING.md.")
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder)

        run("initdb", "--username=mtml", "--auth=trust", "--no-sync", "--no-locale", "-E", "UTF8")
        run("pg_ctl", "start", "-l", "log", "-o", f"-c listen_addresses= -k {folder}")
        try:
            for name, value in {"HOST": folder, "USER": "mtml", "DATABASE": "postgres"}.items():
                monkeypatch.setenv(f"PG{name}", value)
            yield
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


@pytest.mark.postgres
@pytest.mark.usefixtures("postgres")
def test_the_pgvector_recipe_finds_the_models_neighbours(names):
    run_section("PostgreSQL", names)
    assert recall(names) > 0.97
    query = str(names["embed"](names["queries"], 1)[0].tolist())
    with names["psycopg"].connect() as db:
        plan = str(db.execute("EXPLAIN " + names["nearest"], ("1", query)).fetchall())
    assert "Index Scan using items_1" in plan
    assert "items_0" not in plan
