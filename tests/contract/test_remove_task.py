"""A task leaves, and nothing that remains changes."""

import zipfile
from copy import copy

import numpy as np
import pytest
from sklearn.base import clone

import mtml
from mtml.exceptions import UnknownTaskError
from tests.support import LEARNERS, split


def contents(model, path):
    mtml.save(model, path)
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


def test_a_task_leaves_the_model_and_its_file(learner, train, tmp_path):
    path, names = tmp_path / "model", np.array(["departed", "stays"])[train.tasks]
    fitted = learner.fit(train.X, train.y, tasks=names)
    traces = [b"departed", "departed".encode("utf-32-le")]
    before = contents(fitted, path)
    assert any(trace in before for trace in traces)
    model = copy(fitted).remove_task("departed")
    assert contents(fitted, path) == before
    after = contents(model, path)
    assert not any(trace in after for trace in traces)
    for found in (model, mtml.load(path)):
        assert found.tasks_.tolist() == ["stays"]
        np.testing.assert_array_equal(
            found.transform(train.X, tasks="stays"), fitted.transform(train.X, tasks="stays")
        )
        with pytest.raises(UnknownTaskError):
            found.transform(train.X, tasks="departed")
    assert model.add_task(train.X[:60], train.y[:60], task="departed").tasks_[-1] == "departed"


def test_removing_undoes_adding(fitted, train, tmp_path):
    model = copy(fitted).add_task(task=2).remove_task(2)
    assert contents(model, tmp_path / "after") == contents(fitted, tmp_path / "before")


def test_refusals(fitted):
    model = copy(fitted).set_params(handle_unknown="shared")
    with pytest.raises(UnknownTaskError, match="Unknown task 7"):
        model.remove_task(7)
    with pytest.raises(ValueError, match="only task"):
        model.remove_task(0).remove_task(1)
    assert model.tasks_.tolist() == [1]


def test_the_bayesian_learner_keeps_its_draws_and_erases_its_rows(tmp_path):
    X, y, tasks = split(n_tasks=3)[0]
    fitted = clone(LEARNERS["bayes"]).fit(X, y, tasks=tasks)
    row = fitted._fit.memory.evidence[0].pairs.X[tasks == 1][0].tobytes()
    model = copy(fitted).remove_task(1)
    assert row in contents(fitted, tmp_path / "before")
    assert row not in contents(model, tmp_path / "after")
    for method in ("distance_interval", "match_probability"):
        old, new = (getattr(m, method)(X[:9], X[9:18], tasks=2) for m in (fitted, model))
        np.testing.assert_array_equal(new, old)
    np.testing.assert_array_equal(model.task_similarity_, fitted.task_similarity_[::2, ::2])
    with pytest.raises(ValueError, match="after remove_task"):
        model.add_constraints(X, tasks=0, pairs=[[0, 1]], similar=[True])
