import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.compose import make_column_transformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mtml
from mtml.exceptions import MissingTasksError, UnknownTaskError
from tests.oracles.boosting import label_triplets
from tests.support import as_frame, assert_close, fit, split

BOOST = mtml.MultitaskBoostMetric()


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_votes_match_scikit_learn_when_class_sets_differ(weights):
    train, test = (
        rows._replace(y=np.array([*"abcde"])[rows.y + 2 * rows.tasks]) for rows in split()
    )
    test.X[0] = train.X[0]
    model = fit(
        mtml.MultitaskKNeighborsClassifier(
            BOOST, n_neighbors=4, borrow_neighbors=False, weights=weights
        ),
        train,
    )
    shares, labels = (f(test.X, tasks=test.tasks) for f in (model.predict_proba, model.predict))
    assert model.classes_.tolist() == [*"abcde"]
    for task in (0, 1):
        L, own, asked = model.metric_.get_components(task), train.tasks == task, test.tasks == task
        peer = KNeighborsClassifier(4, weights=weights).fit(train.X[own] @ L.T, train.y[own])
        assert_close(
            shares[asked, 2 * task :][:, :3], peer.predict_proba(test.X[asked] @ L.T), 1e-5
        )
        clear = np.diff(np.sort(shares[asked])[:, -2:]).ravel() > 1e-9  # its ties go by name
        assert (labels[asked] == peer.predict(test.X[asked] @ L.T))[clear].all()
    assert model.score(test.X, test.y, tasks=test.tasks) == np.mean(labels == test.y)
    assert model.score(test.X, test.y, labels == test.y, tasks=test.tasks) == 1


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_search_matches_brute_force(rng, convert):
    train, test = split()
    order = rng.permutation(120)
    X, y, tasks = (part[order] for part in train)
    search = mtml.MultitaskNearestNeighbors(BOOST).fit(convert(X), y, tasks=tasks)
    for queries, owners, found, skipped in [
        (test.X, test.tasks, search.kneighbors(convert(test.X), tasks=test.tasks), 0),
        (X, tasks, search.kneighbors(), 1),
    ]:
        mapped = (search.metric_.transform(A, tasks=t) for A, t in ((queries, owners), (X, tasks)))
        distances = np.where(owners[:, None] == tasks, cdist(*mapped), np.inf)
        np.testing.assert_array_equal(found[1], np.argsort(distances)[:, skipped : skipped + 5])
        assert_close(found[0], np.sort(distances)[:, skipped : skipped + 5])


def test_search_from_constraints():
    train = split()[0]
    search = mtml.MultitaskNearestNeighbors(BOOST)
    search.fit_constraints(train.X, tasks=train.tasks, triplets=label_triplets(*train, 3, 3))
    assert np.mean(train.y[search.kneighbors(return_distance=False)] == train.y[:, None]) > 0.8


def test_a_short_task():
    X, y, tasks = (part[:62] for part in split()[0])
    search = mtml.MultitaskNearestNeighbors(mtml.Euclidean()).fit(X, tasks=tasks)
    with pytest.raises(ValueError, match="n_neighbors=5, but task 1 has only 2 rows"):
        search.kneighbors(X, tasks=tasks)
    model = mtml.MultitaskKNeighborsClassifier(
        mtml.Euclidean(), n_neighbors=3, borrow_neighbors=False
    )
    model.fit(X, y, tasks=tasks)
    with pytest.warns(mtml.DataWarning, match="task 1"):
        assert_close(model.predict_proba(X[:1], tasks=1), [[0.5, 0.5, 0]], 1e-15)


def test_missing_and_unknown_tasks():
    train, test = split()
    model = fit(mtml.MultitaskKNeighborsClassifier(BOOST), train)
    with pytest.raises(MissingTasksError):
        model.score(test.X, test.y)
    with pytest.raises(UnknownTaskError):
        model.predict(test.X, tasks="new")
    assert (
        fit(model.set_params(handle_unknown="shared"), train).score(test.X, test.y, tasks=9) > 0.85
    )
    model.set_params(metric=mtml.Euclidean(shared_labels=False))
    with pytest.raises(UnknownTaskError, match="shared_labels=False"):
        fit(model, train).predict(test.X, tasks="new")


def test_a_pipeline_sees_named_columns_but_not_the_task():
    train = split()[0]
    table = as_frame(train).assign(colour=np.array(["red", "green", "blue"])[train.y])
    encode = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    model = mtml.MultitaskKNeighborsClassifier(make_pipeline(encode, BOOST), task_column="site")
    assert model.fit(table, train.y).score(table, train.y) == 1
    assert model.feature_names_in_.tolist() == table.columns.tolist()


def test_later_changes_to_the_training_rows_do_not_reach_the_model():
    train = split()[0]
    search = fit(mtml.MultitaskNearestNeighbors(mtml.Euclidean()), train)
    before = search.kneighbors()
    train.X[:] = 0
    np.testing.assert_array_equal(search.kneighbors(), before)


def test_misplaced_arguments():
    train = split()[0]
    with pytest.raises(ValueError, match="not on its metric"):
        fit(mtml.MultitaskKNeighborsClassifier(mtml.Euclidean(task_column=0)), train)
    with pytest.raises(TypeError, match="must be an mtml learner"):
        fit(mtml.MultitaskKNeighborsClassifier(KNeighborsClassifier()), train)
    with pytest.raises(ValueError, match="mix text and numbers"):
        fit(mtml.MultitaskKNeighborsClassifier(BOOST), train).score(
            train.X, np.char.add("c", train.y.astype(str)), tasks=0
        )


def test_class_specific_search_returns_as_many_neighbours_as_asked():
    X, y, tasks = mtml.datasets.make_tasks(random_state=0)
    model = mtml.ClassSpecificKNeighborsClassifier(mtml.MultitaskBoostMetric(), random_state=0)
    distances, rows = model.fit(X, y, tasks=tasks).kneighbors(X[:4] + 0.1, 7, tasks=0)
    assert rows.shape == (4, 7)
    assert (np.diff(distances) >= 0).all()
    np.testing.assert_array_equal(rows[:, :3], model.kneighbors(X[:4] + 0.1, tasks=0)[1])
    assert not (model.kneighbors()[1] == np.arange(len(X))[:, None]).any()


def test_a_unanimous_vote_is_not_above_one():
    X, y, tasks = mtml.datasets.make_tasks(separation=8, random_state=0)
    model = mtml.MultitaskKNeighborsClassifier(
        mtml.MultitaskLDA(), n_neighbors=11, weights="tapered"
    )
    assert model.fit(X, y, tasks=tasks).predict_proba(X, tasks=tasks).max() == 1
