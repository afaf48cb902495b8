"""The members that every learner has."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import mtml
from mtml.exceptions import MissingTasksError, UninformativeTaskWarning, UnknownTaskError
from mtml.learners.base import capabilities
from tests.oracles.boosting import label_triplets
from tests.support import SINGLE_TASK, as_frame, assert_close, fit, knn_accuracy, matrices, on_a_few


def test_all_views_of_a_metric_agree(fitted, held_out):
    X, _, tasks = held_out
    Z = fitted.transform(X, tasks=tasks)
    for task in fitted.tasks_:
        rows, L = X[tasks == task], fitted.get_components(task)
        assert L.shape == (Z.shape[1], X.shape[1])
        assert_close(Z[tasks == task], (rows - fitted.mean_) @ L.T)
        gaps = rows - rows[::-1]
        expected = np.sqrt((gaps @ fitted.get_mahalanobis_matrix(task) * gaps).sum(axis=1))
        assert_close(fitted.pair_distance(rows, rows[::-1], tasks=task), expected)
        metric = pickle.loads(pickle.dumps(fitted.get_metric(task)))
        assert metric(rows[0], rows[-1]) == pytest.approx(expected[0])
        assert metric(rows[0], rows[-1], squared=True) == pytest.approx(expected[0] ** 2)


def test_fitted_attributes(fitted, train):
    assert fitted.tasks_.tolist() == [0, 1]
    assert fitted.n_features_in_ == 6
    assert fitted.n_iter_ >= 0
    assert_close(fitted.mean_, train.X.mean(axis=0))


def test_fit_transform_keeps_the_tasks_and_repeats_with_a_seed(learner, fitted, train):
    Z = learner.fit_transform(train.X, train.y, tasks=train.tasks)
    np.testing.assert_array_equal(Z, fitted.transform(train.X, tasks=train.tasks))


def test_tasks_may_be_interleaved(learner, fitted, train):
    order = np.arange(120).reshape(2, 60).T.ravel()
    learner.fit(train.X[order], train.y[order], tasks=train.tasks[order])
    assert_close(matrices(learner), matrices(fitted))


def test_returned_arrays_are_copies(fitted):
    fitted.get_components(0)[:] = 0
    assert fitted.get_components(0).any()


@on_a_few
def test_missing_tasks_raise(fitted, train):
    for call in (
        lambda: fitted.transform(train.X),
        lambda: fitted.pair_distance(train.X, train.X),
        fitted.get_components,
        fitted.get_metric,
    ):
        with pytest.raises(MissingTasksError, match="task_column="):
            call()


def test_unknown_tasks_raise_or_get_the_shared_metric(learner, fitted, train, held_out):
    with pytest.raises(UnknownTaskError, match=r"'new'.*handle_unknown"):
        fitted.transform(train.X, tasks=["new"] * 120)
    fit(learner.set_params(handle_unknown="shared"), train)
    assert_close(
        learner.transform(train.X, tasks="new"),
        (train.X - learner.mean_) @ learner.get_components("new").T,
    )
    moved = [rows._replace(tasks=rows.tasks + 7) for rows in (train, held_out)]
    assert knn_accuracy(learner, *moved) > knn_accuracy(fitted, train, held_out) - 5


def test_no_tasks_means_one_task(learner, train):
    learner.fit(train.X, train.y)
    assert len(learner.tasks_) == 1
    assert_close(learner.transform(train.X), (train.X - learner.mean_) @ learner.get_components().T)


@pytest.mark.parametrize("kind", ["pandas", "polars", "array"])
@on_a_few
def test_task_column(learner, fitted, train, kind):
    table, column = as_frame(train), "site"
    if kind == "polars":
        table = pl.DataFrame({name: values.tolist() for name, values in table.items()})
    if kind == "array":
        table, column = np.insert(train.X, 1, train.tasks, axis=1), 1
    Z = learner.set_params(task_column=column).fit_transform(table, train.y)
    assert learner.n_features_in_ == 7
    assert kind == "array" or learner.feature_names_in_[1] == "site"
    assert_close(Z, fitted.transform(train.X, tasks=train.tasks))


def test_constraints_teach_a_metric(learning, train, held_out):
    triplets = label_triplets(*train, 3, 5)
    given = {
        "triplets": {"triplets": triplets},
        "pairs": {
            "pairs": np.vstack([triplets[::5, :2], triplets[::4, ::2]]),
            "similar": np.repeat([True, False], [len(triplets[::5]), len(triplets[::4])]),
        },
    }
    for kind, constraints in given.items():
        if kind in capabilities(learning).comparisons:
            learning.fit_constraints(train.X, tasks=train.tasks, **constraints)
            baseline = knn_accuracy(fit(mtml.Euclidean(), train), train, held_out)
            assert knn_accuracy(learning, train, held_out) > baseline + 4
        else:
            with pytest.raises(ValueError, match=f"cannot learn from {kind}"):
                learning.fit_constraints(train.X, tasks=train.tasks, **constraints)


def test_a_task_without_constraints_gets_the_shared_metric(learning, train):
    if "triplets" not in capabilities(learning).comparisons:
        pytest.skip("learns from labels only")
    triplets = label_triplets(*train, 2, 2)
    learning.set_params(handle_unknown="shared")
    with pytest.warns(UninformativeTaskWarning, match="Task 0 has no constraints"):
        learning.fit_constraints(
            train.X, tasks=train.tasks, triplets=triplets[triplets[:, 0] >= 60]
        )
    assert_close(learning.get_components(0), learning.get_components("new"))


@on_a_few
def test_a_failed_fit_leaves_the_model_whole(learner, train):
    before = fit(learner, train).transform(train.X, tasks=train.tasks)
    with pytest.raises(ValueError, match="continuous"):
        learner.fit(pd.DataFrame(train.X[:, :3] + 1).add_prefix("x"), train.X[:, 0])
    np.testing.assert_array_equal(learner.transform(train.X, tasks=train.tasks), before)


@on_a_few
def test_unfitted(learner, train):
    for call in (lambda: learner.transform(train.X), learner.get_components):
        with pytest.raises(NotFittedError):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"handle_unknown": "ignore"}, "handle_unknown must be"),
        ({"task_weight": {0: -1}}, "task_weight must be"),
        ({"task_weight": {"typo": 2}}, "task_weight names 'typo'"),
        ({"shared_labels": "yes"}, "shared_labels must be"),
        ({"task_column": "site"}, "both tasks= and task_column"),
    ],
)
@on_a_few
def test_bad_options(learner, train, options, message):
    with pytest.raises(ValueError, match=message):
        fit(learner.set_params(**options), train)


@pytest.mark.parametrize("single", SINGLE_TASK)
def test_single_task_learners_name_the_wrappers(single, train):
    with pytest.raises(ValueError, match=r"PerTask\(.*Pooled\("):
        fit(clone(SINGLE_TASK[single]), train)
