"""The examples and links in the README and the manual."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.cli.app import app

ROOT = Path(__file__).parents[1]
FOLDERS = ".", "docs", "benchmarks", "benchmarks/data"
PAGES = [page for folder in FOLDERS for page in sorted((ROOT / folder).glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture
def tables(tmp_path, monkeypatch):
    """The reader's own files, which the shell examples name."""
    monkeypatch.chdir(tmp_path)
    X, y, tasks = mtml.datasets.make_tasks(n_tasks=3, n_per_task=16, n_classes=2, random_state=0)
    X += np.random.default_rng(0).normal(0, 1, X.shape)  # or one column would give the label away
    table = pd.DataFrame(X).add_prefix("test_")
    table["patient"] = [f"P{row}" for row in table.index]
    table["site"] = np.array(["north", "east", "west"])[tasks]
    table["diagnosis"] = np.array(["healthy", "ill"])[y]
    table[tasks < 2].to_csv("patients.csv", index=False)
    table[tasks < 2].drop(columns="diagnosis").to_csv("new_patients.csv", index=False)
    table[tasks == 2].to_csv("new_site.csv", index=False)
    for site in ("north", "east"):
        table[table.site == site].drop(columns="site").to_csv(f"{site}.csv", index=False)
    table.assign(year=2024 + table.index // 2 % 2).to_csv("visits.csv", index=False)
    words = np.array(["my card was charged twice for order", "the app crashes when opening order"])
    texts = pd.DataFrame({"ticket": table.patient, "customer": table.site, "topic": y})
    texts["text"] = [f"{text} {row}" for row, text in enumerate(words[y])]
    texts.to_csv("texts.csv", index=False)
    texts[::8].drop(columns="topic").to_csv("new_texts.csv", index=False)
    Path("answers.csv").write_text("first,second,similar\nP0,P2,yes\nP0,P1,no\nP3,P4,\n")
    Path("sites.csv").write_text("site,coastal,beds\nnorth,1,120\neast,0,250\nwest,0,300\n")


def run_commands(block):
    # Installing is `make test-install`'s to check; the demo and benchmarks have their own tests.
    for line in re.findall(r"^mtml (?!demo)(.*)", block, re.MULTILINE):
        arguments = shlex.split(line, comments=True)
        assert not app(arguments, standalone_mode=False)
        for written in re.findall(r"(?:-o|--report) (\S+)", line):
            assert Path(written).stat().st_size


@pytest.mark.usefixtures("tables")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_run_in_order(page):
    names = {}
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(block, names)
        else:
            run_commands(block)


def test_links_resolve():
    for page in PAGES:
        text = BLOCK.sub("", page.read_text("utf-8"))
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]
                assert anchor in slugs, f"{page.name} links to {name}#{anchor}"
