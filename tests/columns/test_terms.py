"""Which columns are text, and what they give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mtml import TableEncoder
from mtml.columns.encoder import for_clean_rows, read_with_text
from mtml.columns.rows import read_training

NAMES = [a + b for a in ("ka", "lo", "mi", "nu", "pe", "ro") for b in "bdfghjk"]
SENTENCES = [f"the parcel for {name} came very late" for name in NAMES]


@pytest.mark.parametrize(
    ("name", "cells", "role"),
    [
        ("ticket", SENTENCES, "text"),
        ("title", [f"senior {name}" for name in NAMES], "text"),
        ("note", [f"我的包裹{chr(0x4E00 + i)}还没有到" for i in range(20)], "text"),
        ("note", [f"พัสดุยังไม่มา{chr(0x0E01 + i)}" for i in range(20)], "text"),
        ("note", [f"मेरी किताब {chr(0x0915 + i)}" for i in range(20)], "text"),
        ("customer", [f"Ann {name}" for name in NAMES], "id"),
        ("mail", [f"{name}@example.org" for name in NAMES], "code"),
        ("page", [f"https://example.org/{name}" for name in NAMES], "code"),
        ("post", [f"SW{i}A {i}AA" for i in range(20)], "code"),
    ],
)
def test_text_is_told_from_codes(name, cells, role):
    X = pd.DataFrame({name: cells, "x": np.linspace(0.1, 0.9, len(cells))})
    encoder = TableEncoder().fit(X)
    assert encoder.roles_[name] == role
    assert encoder.transform(X).shape[1] == (257 if role == "text" else 1)


@pytest.mark.parametrize("size", [6, 60], ids=["short", "long"])
def test_the_sketch_keeps_the_likeness_of_texts(size):
    drawn = np.random.default_rng(0).choice(NAMES, (40, size))
    X = pd.DataFrame({"note": [*map(" ".join, drawn), " ", None]})
    features, gaps, text = read_with_text(TableEncoder().fit(X), X)
    exact = (text @ text.T).toarray()
    assert text.dtype == np.float32
    assert_array_equal(gaps[:, 0], np.arange(len(X)) >= len(drawn))
    assert_allclose(exact.diagonal(), ~gaps[:, 0], atol=1e-6)
    assert np.abs(features @ features.T - exact).mean() < 0.07


def test_a_wordy_category_keeps_its_levels_and_gives_words_of_unseen_ones():
    X = pd.DataFrame({"job": [f"senior {name}" for name in NAMES] * 3, "x": np.arange(126) / 7})
    encoder, new = TableEncoder().fit(X), X.head(2).assign(job=["senior kab", "junior kab"])
    features, gaps, text = read_with_text(encoder, new)
    assert features.shape[1] == 30 + 1
    assert gaps[:, 0].tolist() == [False, True]
    assert (text @ text.T)[0, 1] > 0.5
    again = for_clean_rows(encoder).fit(encoder.clean(X))
    assert (read_with_text(again, encoder.clean(new))[2] != text).nnz == 0


def test_training_rows_have_the_text_of_queries():
    X = pd.DataFrame({"a": [None, *SENTENCES[1:]], "b": NAMES})
    stated = TableEncoder(columns={"b": "text"}, missing="drop")
    encoder, rows = read_training(stated, X, [0, None, *[0, 1] * 20])
    assert (rows.text != read_with_text(encoder, X[2:])[2]).nnz == 0
    assert_allclose((rows.text**2).sum(axis=1), 1, atol=1e-6)
