"""Automatic models whose rows stay in shards. tests/test_shards.py runs one on a cluster."""

import re

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtml
from mtml.predictors import sharded
from tests.predictors.tables import answers, both, draw, frame


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(sharded, "_SPREAD_ROWS", 200)
    monkeypatch.setattr(sharded, "_CLOSE_TO_EACH", (50, 50))
    with dask.config.set({"scheduler": "synchronous", "mtml.shard-size": "25kB"}):
        yield


@both
@pytest.mark.parametrize("shared", ["auto", False])
def test_it_agrees_with_the_local_fit_and_loads_as_an_ordinary_model(kind, shared, tmp_path):
    (X, y, tasks), (Q, truth, asked) = draw(kind, 150, 6), draw(kind, 100, 6, seed=1)
    order = np.random.default_rng(0).permutation(900)
    table, y, new = (
        frame(X, tasks).iloc[order].reset_index(drop=True),
        y[order],
        frame(Q, asked)[::-1],
    )
    options = {"task_column": "site", "shared_labels": shared, "handle_unknown": "shared"}
    local = kind(**options).fit(table, y)
    model = kind(**options).fit(dd.from_pandas(table, 4, sort=False), y, groups=np.arange(900) // 2)
    assert re.fullmatch(r"Looked at a sample of 30\d of 900 rows.", model.notes_[0])
    assert model.score(new, truth[::-1]) == pytest.approx(local.score(new, truth[::-1]), abs=0.03)
    assert np.abs(answers(model, new) - answers(local, new)).mean() < 0.08
    lazy = model.predict(dd.from_pandas(new, 3, sort=False)).compute()
    assert lazy.index.equals(new.index)
    assert_allclose(lazy.to_numpy(float), model.predict(new), atol=1e-8)

    mtml.save(model, tmp_path / "m.mtml")
    loaded, few = mtml.load(tmp_path / "m.mtml"), new[::50]
    for rows in [few, few.assign(site="other")] if shared else [few]:
        assert_allclose(answers(loaded, rows), answers(model, rows), atol=1e-7)
        assert_allclose(loaded.confidence(rows), model.confidence(rows), atol=1e-7)
        pd.testing.assert_frame_equal(loaded.explain(rows), model.explain(rows), atol=1e-7)
    found = model.kneighbors(few, 3)[1]
    assert (found == loaded.kneighbors(few, 3)[1]).all()
    assert (table.site.to_numpy()[found] == few.site.to_numpy()[:, None]).all()
    assert (loaded.rows_.y == y).all()
    assert loaded.add_rows(few[:1], y[:1]).remove_rows(0).rows_.ids[-1] == 900


def test_arrays_rare_classes_and_what_needs_the_rows_here():
    X, y, tasks = draw(mtml.AutoClassifier, 300, 4)
    y[777] = 9
    rows = da.from_array(np.c_[X, tasks], (500, 6))
    model = mtml.AutoClassifier(task_column=5, task_weight="balanced").fit(
        rows, da.from_array(y, 400)
    )
    assert model.classes_.tolist() == [0, 1, 2, 9]
    assert_allclose(
        model.predict_proba(rows).compute(), model.predict_proba(rows.compute()), atol=1e-8
    )
    assert model.score(rows.compute(), y) > 0.8
    for call in lambda: model.remove_rows(0), model.kneighbors:
        with pytest.raises(ValueError, match="on Dask workers"):
            call()
    assert len(model.fit(rows.compute(), y).rows_.y) == 1200


@pytest.mark.parametrize("in_shards", [False, True])
@pytest.mark.parametrize("classes", [[4, 5, 6], ["a", "b", "c"]])
def test_lazy_predictions_keep_their_classes_beside_unknowns(in_shards, classes):
    X, y, tasks = draw(mtml.AutoClassifier)
    table, y = frame(X, tasks), np.array(classes)[y]
    lazy = dd.from_pandas(table, 2)
    model = mtml.AutoClassifier(task_column="site", shared_labels=False, handle_unknown="shared")
    model.fit(lazy if in_shards else table, y)
    assert model.score(lazy, y) == model.score(table, y) > 0.8
    new = table[:9].assign(site=["s0", "other", "s1"] * 3)
    for options in {}, {"min_confidence": 0.8}:
        with pytest.warns(mtml.exceptions.UninformativeTaskWarning):
            found = model.predict(dd.from_pandas(new, 2), **options).compute().tolist()
        with pytest.warns(mtml.exceptions.UninformativeTaskWarning):
            assert found == model.predict(new, **options).tolist()
        assert found[1] is None
        assert found[0] in classes


def test_an_unseen_task_finds_no_rows_or_is_refused():
    X, y, tasks = draw(mtml.AutoClassifier)
    model, rows = mtml.AutoClassifier(handle_unknown="shared"), da.from_array(X, 50)
    with pytest.raises(ValueError, match="needs the training rows"):
        model.fit(rows, y, tasks=tasks).kneighbors(X[:1], tasks=7, other_tasks=True)
    model.set_params(shared_labels=False).fit(rows, y, tasks=tasks)
    with pytest.warns(mtml.exceptions.UninformativeTaskWarning):
        assert model.kneighbors(X[:2], 1, tasks=[0, 7])[1].tolist() == [[0], [-1]]


def test_lazy_tasks_follow_a_frames_index_and_chunks_may_have_unknown_sizes():
    X, y, tasks = draw(mtml.AutoRegressor)
    table = pd.DataFrame(X, columns=list("abcde"))
    model = mtml.AutoRegressor().fit(table, y, tasks=tasks)
    lazy = model.predict(dd.from_pandas(table, 4), tasks=dd.from_pandas(pd.Series(tasks), 3))
    assert_allclose(lazy.compute(), model.predict(table, tasks=tasks))
    rows, model = da.from_array(X, 20), mtml.AutoRegressor().fit(X, y)
    assert_allclose(
        model.transform(rows[rows[:, 0] > 1]).compute(), model.transform(X[X[:, 0] > 1])
    )
