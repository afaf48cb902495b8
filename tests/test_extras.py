"""Without an optional package, the error gives the command that installs it."""

import sys

import pytest

import mtml
from tests.support import fit, split


def test_spss(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ImportError, match=r"pip install pyreadstat$"):
        mtml.read_table("table.sav")


def test_faiss(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    search = fit(mtml.MultitaskNearestNeighbors(mtml.Euclidean()), split()[0])
    with pytest.raises(ImportError, match=r"pip install faiss-cpu$"):
        mtml.export_faiss(search, tmp_path / "a.faiss", task=0)
