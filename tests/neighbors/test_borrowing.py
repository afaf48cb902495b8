import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from benchmarks.suite import select
from mtml.exceptions import UninformativeTaskWarning
from tests.support import fit, split

FEW_LABELS = {"n_tasks": 8, "n_classes": 8, "separation": 3}


def classifier(**options):
    return mtml.MultitaskKNeighborsClassifier(mtml.MultitaskLDA(), random_state=0, **options)


def score(model, rows):
    return model.score(rows.X, rows.y, tasks=rows.tasks)


def test_borrowing_helps_where_labels_are_shared_but_not_a_task_that_differs():
    train, test = (
        rows._replace(y=np.where(rows.tasks == 0, (rows.y + 3) % 8, rows.y))
        for rows in split(24, 100, **FEW_LABELS)
    )
    model = fit(classifier(), train)
    assert model.borrows_.tolist() == [False] + [True] * 7
    assert score(model, test) > score(fit(classifier(borrow_neighbors=False), train), test) + 0.03


def test_no_borrowing_where_labels_differ():
    train = split(24, **FEW_LABELS)[0]
    assert not fit(classifier(), train._replace(y=(train.y + train.tasks) % 8)).borrows_.any()
    with pytest.warns(UninformativeTaskWarning, match="not found to mean the same"):
        fit(classifier(), train._replace(y=(train.y + train.tasks) % 8)).add_task(task="new")
    with pytest.raises(ValueError, match="contradicts"):
        fit(classifier(borrow_neighbors=True).set_params(metric__shared_labels=False), train)


def test_a_task_never_gets_a_label_that_it_lacks():
    train, test = split()
    model = fit(
        classifier(borrow_neighbors=True), select(train, (train.tasks == 1) | (train.y > 0))
    )
    assert not model.predict_proba(test.X, tasks=0)[:, 0].any()
    assert 0 in model.predict(test.X, tasks=1)


def test_noisier_labels_get_more_neighbours():
    clean, noisy = (
        fit(classifier(borrow_neighbors=False), split(90, separation=s)[0]) for s in (20, 1.5)
    )
    assert clean.n_neighbors_[0] < noisy.n_neighbors_[0]
    assert noisy.n_neighbors_[0] >= 17


@pytest.mark.filterwarnings("ignore:Too few rows vote:mtml.exceptions.DataWarning")
def test_tapered_votes_fall_linearly():
    model = mtml.MultitaskKNeighborsClassifier(mtml.Euclidean(), n_neighbors=3, weights="tapered")
    model.fit([[0], [3], [4], [9]], [0, 1, 2, 2])
    assert model.predict_proba([[0]]).tolist() == [pytest.approx([0.8, 0.2, 0])]


def test_the_classifier_takes_new_tasks():
    train, test = split(24, 100, **FEW_LABELS)
    model = classifier().set_params(metric=make_pipeline(StandardScaler(), mtml.MultitaskLDA()))
    fit(model, select(train, train.tasks < 5))
    before = model.predict_proba(test.X, tasks=0)
    for task, shift in ((5, 0), (6, 3)):
        model.add_task(
            train.X[train.tasks == task], (train.y[train.tasks == task] + shift) % 8, task=task
        )
    model.add_task(task=7)
    assert model.borrows_[5:].tolist() == [True, False, True]
    np.testing.assert_array_equal(model.predict_proba(test.X, tasks=0), before)
    assert min(score(model, select(test, test.tasks == task)) for task in (5, 7)) > 0.75
    model.add_task(train.X[:24], np.array([*"abcdefgh"])[train.y[:24]], task="letters")
    assert set(model.predict(test.X, tasks="letters")) <= set("abcdefgh")


def test_a_new_task_keeps_the_stated_setting_and_the_labels_type():
    X, y, _ = train = split()[0]
    model = fit(classifier(borrow_neighbors=False), train)
    for task in (2, 3, 4):
        with pytest.warns(UninformativeTaskWarning, match="borrowing is off"):
            model.add_task(task=task)
    assert not model.add_task(X[:30], y[:30].astype(float), task=5).borrows_[-1]
    assert model.classes_.dtype.kind == "i"


def test_descriptors_and_a_fixed_selection_pass_through_the_classifier():
    X, y, tasks = (part[:122] for part in split(n_tasks=3)[0])
    metric = mtml.BayesianMultitaskMetric(n_bases=2, max_iter=4, n_chains=1)
    model = mtml.MultitaskKNeighborsClassifier(metric, random_state=0)
    model.fit(X, y, tasks=tasks, task_descriptors=[[0], [1], [2]]).add_task(task=3, descriptor=[1])
    assert model.score(X, y, tasks=3) > 0.8
    with pytest.warns(UninformativeTaskWarning):
        model.set_params(
            metric__selection=np.eye(3), metric__n_bases=mtml.BayesianMultitaskMetric().n_bases
        ).fit(X, y, tasks=tasks)


def test_the_search_borrows_only_when_asked_and_takes_new_tasks():
    X, y, tasks = split()[0]
    search = mtml.MultitaskNearestNeighbors(mtml.MultitaskLDA()).fit(X, y, tasks=tasks)
    assert search.kneighbors(X, tasks=0)[1].max() < 60
    assert search.add_task(X[:9], task="new").kneighbors(X[:9], 1, tasks="new")[
        1
    ].ravel().tolist() == [*range(120, 129)]
    assert (
        search.set_params(borrow_neighbors=True)
        .fit(X, y, tasks=tasks)
        .kneighbors(X, tasks=0, other_tasks=True)[1]
        .max()
        >= 60
    )
