"""Adding and removing rows and tasks, under a metric that stays."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from mtml.core.state import state_of
from mtml.exceptions import UninformativeTaskWarning, UnknownTaskError
from mtml.io.codec import Encoder
from mtml.neighbors.base import index_of
from mtml.neighbors.index import is_beginner
from tests.support import LEARNERS, assert_close, matrices

X, Y, CODES = mtml.datasets.make_tasks(n_tasks=3, n_per_task=24, random_state=10)
TASKS = np.array(["acme", "globex", "initech"])[CODES]
IDS = np.array([f"row-{i:03}" for i in range(len(X))])
MODELS = {
    "search": mtml.MultitaskNearestNeighbors(mtml.MultitaskLDA(), n_neighbors=3),
    "classifier": mtml.MultitaskKNeighborsClassifier(
        make_pipeline(StandardScaler(), mtml.MultitaskLDA()), n_neighbors=3, borrow_neighbors=False
    ),
    "class-specific": mtml.ClassSpecificKNeighborsClassifier(LEARNERS["bayes"]),
}


@pytest.fixture(params=MODELS)
def model(request):
    return clone(MODELS[request.param]).fit(X, Y, tasks=TASKS, ids=IDS)


def classifier(borrow=False, metric=LEARNERS["lda"], **options):
    return mtml.MultitaskKNeighborsClassifier(
        metric, n_neighbors=3, borrow_neighbors=borrow, **options
    )


def reloaded(model, folder):
    mtml.save(model, folder / "model.mtml")
    return mtml.load(folder / "model.mtml")


@pytest.mark.parametrize("seed", range(10, 13))
@pytest.mark.parametrize("borrow", [False, True])
def test_any_updates_equal_the_final_rows_under_the_same_metric(seed, borrow, tmp_path):
    rng = np.random.default_rng(seed)
    model = classifier(borrow).fit(X, Y, tasks=TASKS)
    rows = [*zip(range(len(X)), TASKS.tolist(), Y.tolist(), X, strict=True)]
    arrivals, n_given = dict.fromkeys(TASKS.tolist(), 0), len(X)
    for step in range(1, 16):
        task, action = str(rng.choice(list(arrivals))), rng.integers(6)
        own = [row[0] for row in rows if row[1] == task]
        ids, new = [*range(n_given, n_given + 8)], 3 * rng.normal(size=(8, 6))
        labels = rng.permutation([0, 0, 1, 1, 2, 2, step, step]).tolist()
        if action == 0:
            model.add_rows(new, labels, tasks=task, replace=True)
        elif action == 1:
            ids[:3] = own[0], own[0], own[-1]
            model.add_rows(new, labels, tasks=task, ids=ids, replace=True)
            rows = [row for row in rows if row[0] not in ids]
        elif action == 2:
            model.add_task(new, labels, task=(task := f"new {step}"))
            arrivals[task] = step
        elif action == 3 and len(own) > 7:
            model.remove_rows(gone := rng.choice(own, 2).tolist(), all_tasks=True)
            rows = [row for row in rows if row[0] not in gone]
        elif action == 4 and len(arrivals) > 1:
            model.remove_task(task)
            rows = [row for row in rows if row[1] != task]
            del arrivals[task]
        else:
            model = reloaded(model, tmp_path)
        if action < 3:
            rows += zip(ids, [task] * 8, labels, new, strict=True)
            n_given += 8

        ids, owners, y, held = map(np.array, zip(*rows, strict=True))
        assert_array_equal(model.rows_.ids, ids)
        assert_array_equal(model.classes_, np.unique(y))
        for task, arrival in arrivals.items():
            seen = owners == task
            if borrow:
                older = np.array([arrivals[owner] <= arrival for owner in owners])
                seen = older & np.isin(y, y[seen])
                if is_beginner(index_of(model).rows, model.tasks_.tolist().index(task)):
                    continue  # so few labels do not limit its classes
            L = model.metric_.get_components(task, full=True)
            expected = KNeighborsClassifier(3).fit(held[seen] @ L.T, y[seen])
            queries = 3 * rng.normal(size=(10, 6))
            distances, nearest = expected.kneighbors(queries @ L.T)
            found = model.kneighbors(queries, tasks=task, other_tasks=True)
            assert_close(found[0], distances, 1e-6)
            assert_array_equal(found[1], model.rows_.positions[seen][nearest])
            with pytest.warns() if seen.sum() < 10 else np.errstate():
                shares = model.predict_proba(queries, tasks=task)
            assert_close(
                shares[:, np.isin(model.classes_, y[seen])], expected.predict_proba(queries @ L.T)
            )


def test_other_tasks_stay_the_same_bit_for_bit_even_among_equal_rows(model, tmp_path):
    model.add_rows(X[[-1] * 6], Y[:6], tasks="initech")

    def results(model):
        found = [*model.kneighbors(X, 9, tasks="initech")]
        if hasattr(model, "classes_"):
            found.append(model.predict_proba(X, tasks="initech")[:, np.isin(model.classes_, Y)])
        return np.hstack(found)

    before, metrics = (
        results(model),
        matrices(getattr(model.metric_, "steps", [[model.metric_]])[-1][-1]),
    )
    model.add_rows(X[:4] + 1, [-1, 0, 1, 2], tasks="acme", ids=["new", *IDS[:3]])
    assert_array_equal(
        matrices(getattr(model.metric_, "steps", [[model.metric_]])[-1][-1]), metrics
    )
    for change in (
        lambda: None,
        lambda: model.remove_rows(IDS[30:40]),
        lambda: model.remove_task("acme"),
    ):
        change()
        assert_array_equal(results(model), before)
        assert_array_equal(results(reloaded(model, tmp_path)), before)


def test_an_update_keeps_the_searchers_of_other_tasks():
    model = classifier().fit(X, Y, tasks=TASKS)
    model.predict(X, tasks=TASKS)
    before = dict(index_of(model)._cache)
    model.add_rows(X[:1], Y[:1], tasks="acme", ids=[3]).remove_rows(30)
    ((key, search),) = index_of(model)._cache.items()
    assert key[1] == 2
    assert search is before[key]


def test_what_is_removed_is_not_in_the_file(model, tmp_path):
    def saved():
        mtml.save(model, tmp_path / "model.mtml")
        return (tmp_path / "model.mtml").read_bytes()

    def holds(content, text):
        return text.encode() in content or text.encode("utf-32-le") in content

    model.add_rows(X[:1] + 0.125, ["secret"], tasks="globex", ids=["private"])
    words = ["secret"] * hasattr(model, "classes_") + ["private", "acme", IDS[0], IDS[30]]
    cells, before = [row.tobytes() for row in model.rows_.X[[0, 30, -1]]], saved()
    model.remove_rows(["private", IDS[30]]).remove_task("acme")
    for content, expected in ((before, True), (saved(), False)):
        assert {holds(content, word) for word in words} == {expected}
        assert {row in content for row in cells} == {expected}


@pytest.mark.parametrize("name", ["bayes", "boost", "scml", "per-task", "lda", "weights"])
def test_a_learner_keeps_no_mapped_copy_of_a_removed_row(name):
    model = classifier(metric=LEARNERS[name]).fit(X[:47], Y[:47], tasks=TASKS[:47])
    before = matrices(model.metric_)
    Encoder((arrays := {}).__setitem__)(state_of(model.remove_rows(0)))
    assert not any(47 in array.shape for array in arrays.values())
    assert_array_equal(matrices(model.metric_), before)
    assert model.add_task(X[48:], Y[48:], task="new").score(X[48:], Y[48:], tasks="new") > 0.7


def test_ids_and_positions_never_come_back(tmp_path):
    model = classifier().fit(X, Y, tasks=TASKS).remove_rows([70, 71])
    model = reloaded(model, tmp_path).add_rows(X[:1] + 9, Y[:1], tasks="acme")
    assert model.rows_.ids[-2:].tolist() == [69, 72]
    assert model.kneighbors(X[:1] + 9, 1, False, tasks="acme") == 72
    model.add_rows(X[:1], Y[:1], tasks="acme", ids=["text"]).add_task(X[:12], Y[:12], task="new")
    assert model.rows_.ids[-14:-11].tolist() == [72, "text", 74]
    nearest = model.kneighbors(return_distance=False)
    assert (nearest != model.rows_.positions[:, None]).all()


def test_an_id_stands_for_all_its_rows_and_is_replaced_only_within_its_task():
    model = classifier().fit(X, Y, tasks=TASKS, ids=np.arange(72) % 12)

    def owners():
        return model.rows_.tasks[model.rows_.ids == 5].tolist()

    model.add_rows(X[:1], Y[:1], tasks="acme", ids=[5], replace=True)
    assert owners() == ["globex"] * 2 + ["initech"] * 2 + ["acme"]
    model.remove_rows(5, tasks="globex")
    assert owners() == ["initech"] * 2 + ["acme"]
    model.remove_rows({5}, all_tasks=True)
    assert not owners()


def test_a_search_indexes_unlabelled_sparse_rows():
    model = mtml.MultitaskNearestNeighbors(LEARNERS["boost"]).fit(sparse.csr_array(X[:24]), Y[:24])
    model.add_rows(sparse.csr_array(X[24:50])).add_rows(X[50:]).remove_rows(range(10))
    expected = cdist(model.metric_.transform(X + 1), model.metric_.transform(X[10:]))
    assert_array_equal(model.kneighbors(X + 1, 1, False)[:, 0], 10 + expected.argmin(axis=1))


def test_raw_rows_come_with_their_task_column():
    table = pd.DataFrame(X).add_prefix("x").assign(site=TASKS, kind=["p", "q"] * 36)
    model = classifier(task_column="site", encoder=mtml.TableEncoder()).fit(table[:60], Y[:60])
    model.add_rows(table[60:], Y[60:])
    assert_array_equal(model.kneighbors(table, 1, False)[:, 0], np.arange(72))


@pytest.mark.parametrize(
    ("update", "error", "message"),
    [
        (lambda m: m.add_rows(X[:2], Y[:2], tasks=["acme", "new"]), UnknownTaskError, "add_task"),
        (lambda m: m.add_rows(X[:2], tasks="acme"), ValueError, "need labels"),
        (lambda m: m.add_rows(X[:2], Y[:2]), ValueError, "no task was given"),
        (lambda m: m.add_rows(X[:2], Y[:3], tasks="acme", ids=[0, 1]), ValueError, "lengths"),
        (lambda m: m.add_rows(X[:1], [0.5], tasks="acme", ids=[0]), ValueError, "continuous"),
        (lambda m: m.add_rows(X[:1] * np.nan, [0], tasks="acme"), ValueError, "NaN"),
        (lambda m: m.add_rows(X[:1], [0], tasks="acme", ids=[None]), ValueError, "missing"),
        (lambda m: m.add_rows(X[:1], [0], tasks="acme"), ValueError, "Give ids"),
        (lambda m: m.remove_rows([72, 999]), ValueError, "No row has the id 999"),
        (lambda m: m.remove_rows(72, tasks="globex"), ValueError, "in task 'globex'"),
        (lambda m: m.remove_rows(Y == 0), ValueError, "mask"),
        (lambda m: m.remove_task("new"), UnknownTaskError, "Unknown task"),
    ],
)
def test_a_failed_update_changes_nothing(update, error, message):
    model = classifier(handle_unknown="shared").fit(X, Y, tasks=TASKS, ids=72 - np.arange(72))
    before = dict(vars(model))
    with pytest.raises(error, match=message):
        update(model)
    assert all(vars(model)[name] is value for name, value in before.items())


def test_a_model_may_lose_all_its_rows_but_not_its_last_task(tmp_path):
    model = reloaded(classifier().fit(X, Y).remove_rows(range(72)), tmp_path)
    with pytest.warns(UninformativeTaskWarning, match="no rows"):
        assert model.predict(X[:2]).tolist() == [None, None]
    with pytest.raises(ValueError, match="only one"):
        model.remove_task(0)
    assert model.add_rows(X[:1], ["back"]).predict(X[5:6]) == "back"


def test_threads_see_whole_updates_and_lose_none():
    """Each update moves two rows and renumbers the classes and the tasks, which a query reads."""
    model = classifier().fit(X, Y.astype(str), tasks=TASKS)
    expected, interval = model.predict(X, tasks="initech"), sys.getswitchinterval()

    def write(worker):
        for step in range(12):
            name = f"-{worker}-{step}"
            model.add_rows(X[:2], [name] * 2, tasks="globex", ids=[name] * 2)
        if worker:
            model.remove_task("acme")
        else:
            model.add_task(X[:24], Y[:24].astype(str), task="new")

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            writers = [pool.submit(write, worker) for worker in range(2)]
            while not all(writer.done() for writer in writers):
                assert_array_equal(model.predict(X, tasks="initech"), expected)
            for writer in writers:
                writer.result()
    finally:
        sys.setswitchinterval(interval)
    assert (model.rows_.tasks == "globex").sum() == 24 + 48
    assert model.tasks_.tolist() == ["globex", "initech", "new"]


@pytest.mark.parametrize("duplicate", [copy, deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_updated_alone(model, duplicate):
    before = model.remove_rows(IDS[0]).kneighbors(X, tasks=TASKS)
    assert len(duplicate(model).remove_task("acme").rows_.ids) == 48
    assert_array_equal(model.kneighbors(X, tasks=TASKS), before)


@pytest.mark.filterwarnings("ignore:Task 15 has one class")
def test_a_new_tasks_first_labels_do_no_harm_and_later_ones_settle_its_classes():
    errors = []
    for seed in range(10, 14):
        X, y, tasks = mtml.datasets.make_tasks(
            n_tasks=3, n_per_task=120, n_classes=8, random_state=seed
        )
        model = classifier("auto", random_state=0).fit(X[:240], y[:240], tasks=tasks[:240])
        model.add_task(task=10).add_task(X[240:245], y[240:245], task=15)
        errors.append([1 - model.score(X[260:], y[260:], tasks=task) for task in (10, 15)])
    none, five = np.mean(errors, axis=0)
    assert five < none + 0.03  # its five labels show five of the eight classes
    own = (tasks == 2) & (y < 5)
    model.add_rows(X[own], y[own], tasks=15)
    assert model.predict(X, tasks=15).max() == 4


@pytest.mark.parametrize("first_id", [0, 39])
def test_rows_that_are_equal_by_chance_are_not_one_record(rng, first_id):
    coarse, tasks = rng.integers(0, 2, (80, 2)).astype(float), np.repeat(["acme", "globex"], 40)
    ids = np.r_[:40, first_id : first_id + 40]
    coarse[ids == 39] = 1
    model = mtml.AutoClassifier().fit(coarse, np.arange(80) % 2, tasks=tasks, ids=ids)
    with pytest.raises(ValueError, match="several tasks"):
        model.remove_rows([39])
    assert len(model.rows_.ids) == 80


def test_a_record_leaves_all_the_tasks_that_are_its_labels(rng):
    coarse, tasks = rng.integers(0, 2, (40, 2)).astype(float), np.repeat(["acme", "globex"], 40)
    model = mtml.AutoClassifier()
    model.fit(np.tile(coarse, (2, 1)), np.arange(80) % 2, tasks=tasks, ids=np.arange(80) % 40)
    model.add_rows(1 - coarse[:1], [1], tasks="acme", ids=[0])  # a correction in one task
    assert_array_equal(np.unique(model.remove_rows([39]).rows_.ids), np.arange(39))
