"""Rows and tasks that come and go under a fixed metric."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from zipfile import ZipFile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtml
from mtml.gp import layout
from tests.predictors.tables import answers, both, draw, frame


def solved_afresh(model):
    """Return a copy, which has the same rows and none of the work that was done on them."""
    return deepcopy(model)


@both
@pytest.mark.parametrize("shared", ["auto", False])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore::mtml.DataWarning")
def test_any_updates_equal_building_the_final_rows(kind, shared, seed):
    rng, (X, y, tasks) = np.random.default_rng(seed), draw(kind, 40, 4, seed)
    X[rng.random(X.shape) < 0.05] = np.nan
    first = np.flatnonzero((np.arange(160) % 40 < 20) & (tasks < 3))
    groups, weights = np.arange(160) // 2, rng.uniform(0.5, 2, 160)

    def given(rows):
        return {"X": X[rows], "y": y[rows], "sample_weight": weights[rows], "ids": rows} | (
            {"groups": groups[rows]} if seed else {}
        )

    model = kind(shared_labels=shared, borrow_neighbors=bool(shared))
    model.fit(**given(first), tasks=tasks[first]).add_task(task=3)
    direct, held = deepcopy(model), set(first.tolist())
    for step in range(12):
        rows = rng.choice(160, rng.integers(1, 6), replace=False)
        if step % 3:
            model.add_rows(**given(rows), tasks=tasks[rows], replace=True)
            held |= {*rows.tolist()}
        else:
            gone = held & {0, 41, *rows.tolist()}
            model.remove_rows(sorted(gone))
            held -= gone
        model.predict(X[:1], tasks=0)
    final = np.array(sorted(held))
    assert sorted(model.rows_.ids) == final.tolist()
    direct.add_rows(**given(final) | {"ids": final + 1000}, tasks=tasks[final]).remove_rows(first)
    asked = np.isin(tasks, tasks[final])
    found, afresh, built = (
        answers(it, X[asked], tasks=tasks[asked]) for it in (model, solved_afresh(model), direct)
    )
    assert_allclose(found, afresh, atol=1e-6)
    # An added task's intervals were measured when its own rows last changed.
    width = 1 if kind is mtml.AutoRegressor else None
    assert_allclose(found[:, :width], built[:, :width], atol=1e-6)


@both
@pytest.mark.parametrize(("cored", "lending"), [(100, 150), (100, 1000), (1000, 0)])
def test_a_large_table_is_patched_to_its_own_solution(kind, cored, lending, monkeypatch):
    monkeypatch.setattr(layout, "CORED_ROWS", cored)
    for name, value in ("LENDING_ROWS", lending), ("EXACT_ROWS", 100), ("BLOCK_ROWS", 40):
        monkeypatch.setattr(layout, name, value)
    (X, y, tasks), (Q, truth, asked) = draw(kind, 30, 10), draw(kind, 3, 10, 1)
    model, shift = kind().fit(X, y, tasks=tasks), 5 * (kind is mtml.AutoClassifier)  # new classes
    for update in (
        lambda: model.add_rows(Q[:2], truth[:2], tasks=asked[:2]),
        lambda: model.remove_rows([300]),
        lambda: model.add_rows(Q[2:4], truth[2:4] + shift, tasks=asked[2:4]),
        lambda: model.remove_rows(np.arange(100, 130)),
        lambda: model.add_task(Q[:9], truth[:9], task=77),
    ):
        before = answers(model, Q, tasks=asked)
        found = answers(update(), Q, tasks=asked)
        assert_allclose(found, answers(solved_afresh(model), Q, tasks=asked), atol=1e-6)
        assert np.array_equal(before, found) == (77 in model.tasks_)
    assert model.score(Q, truth, tasks=77) > 0.6


@both
def test_isolated_tasks_keep_their_results_bit_for_bit(kind):
    X, y, tasks = draw(kind, n_tasks=4)
    model = kind(borrow_neighbors=False).fit(X, y, tasks=tasks)

    def results():
        found = model.explain(X, tasks=2)
        sure = model.confidence(X, tasks=2)
        return answers(model, X, tasks=2), found.id, found.weight, sure, model.transform(X, tasks=2)

    before = results()
    model.add_rows(X[:3] + 0.1, y[:3], tasks=1).remove_rows([0, 100]).remove_task(0)
    model.add_task(X[:9], y[:9], task=7)
    for old, new in zip(before, results(), strict=True):
        assert_array_equal(old, new)
    assert model.tasks_.tolist() == model.metric_.tasks_.tolist() == [1, 2, 3, 7]


def test_a_row_counts_at_once_and_an_id_is_replaced_within_its_task():
    X, y, tasks = draw(mtml.AutoClassifier)
    model = mtml.AutoClassifier().fit(X, y, tasks=tasks, ids=np.arange(90) % 30)
    far = np.tile([3.0, -3, 3, 3, 3], (4, 1)) + 0.1 * np.eye(4, 5)
    model.add_rows(far, [9] * 4, tasks=1, ids=[0, 0, 50, 51], replace=True)
    assert model.predict(far[:1], tasks=1) == 9
    assert np.bincount(model.rows_.tasks[model.rows_.ids == 0]).tolist() == [1, 2, 1]
    assert model.remove_rows([0, 50, 51], all_tasks=True).classes_.tolist() == [0, 1, 2]
    assert len(model.rows_.ids) == 87


@both
def test_what_is_removed_leaves_the_file_and_its_ids_never_return(kind, tmp_path):
    X, y, tasks = draw(kind, 200)
    table = frame(X, tasks).replace({"site": {"s1": "Zanzibar"}})
    model = kind(task_column="site").fit(table, y)
    mtml.save(model.remove_rows(599).remove_task("Zanzibar"), tmp_path / "m.mtml")
    with ZipFile(tmp_path / "m.mtml") as file:
        content = b"".join(map(file.read, file.namelist()))
    assert not any("Zanzibar".encode(code) in content for code in ("utf-8", "utf-32-le"))
    assert X[0].tobytes() in content
    assert not any(X[row].tobytes() in content for row in [*range(200, 400), 599])
    loaded = mtml.load(tmp_path / "m.mtml")
    assert_allclose(answers(loaded, table[:9]), answers(model, table[:9]), atol=1e-7)
    assert loaded.add_rows(table[:1], y[:1]).rows_.ids[-1] == 600


@both
def test_a_refused_update_changes_nothing(kind):
    X, y, tasks = draw(kind)
    model = kind().fit(X, y, tasks=tasks)
    before = answers(model, X, tasks=tasks)
    for update, message in (
        (lambda: model.add_rows(X, y, tasks=5), "add_task"),
        (lambda: model.add_rows(X, y, tasks=tasks, groups=tasks), "without them"),
        (lambda: model.add_task(X, y[:5], task=5), "y"),
        (lambda: model.remove_rows([3, 1234]), "1234"),
        (lambda: model.remove_rows(range(90)), "no rows"),
    ):
        with pytest.raises(ValueError, match=message):
            update()
    assert model.tasks_.tolist() == [0, 1, 2]
    assert_array_equal(answers(model, X, tasks=tasks), before)


def test_other_threads_see_a_model_before_or_after():
    X, y, tasks = draw(mtml.AutoClassifier)
    model = mtml.AutoClassifier().fit(X, y, tasks=tasks)
    states = {3: model.predict_proba(X, tasks=tasks)}
    states[4] = deepcopy(model).add_rows(X[:1], [-1], tasks=0).predict_proba(X, tasks=tasks)
    with ThreadPoolExecutor(2) as pool:
        seen = pool.map(lambda _: model.predict_proba(X, tasks=tasks), range(60))
        for _ in range(15):
            model.add_rows(X[:1], [-1], tasks=0, ids=[-1]).remove_rows(-1)
    for found in seen:
        assert_allclose(found, states[found.shape[1]], atol=1e-7)


def test_an_added_row_neither_lacks_an_id_nor_takes_anothers_by_default():
    X, y, tasks = draw(mtml.AutoClassifier)
    model = mtml.AutoClassifier().fit(X, y, tasks=tasks, ids=np.arange(90) + 1)
    with pytest.raises(ValueError, match="already another row's id"):
        model.add_rows(X[:1], y[:1], tasks=2)
    with pytest.raises(ValueError, match="ids has a missing value"):
        model.add_rows(X[:2], y[:2], tasks=2, ids=[500, None])
    assert model.rows_.ids.tolist() == [*range(1, 91)]


@both
def test_a_task_can_be_emptied_and_refilled_and_an_added_one_can_outlast_the_rest(kind):
    X, y, tasks = draw(kind)
    model = kind().fit(X[:60], y[:60], tasks=tasks[:60])
    before = answers(model, X, tasks=1)
    model.remove_rows(range(30, 60)).add_rows(X[30:60], y[30:60], tasks=1)
    assert_allclose(answers(model, X, tasks=1), before, atol=1e-6)
    model.add_task(X[60:], y[60:], task=2).remove_task(0).remove_task(1)
    assert set(model.explain(X).task) == {2}
    assert_allclose(answers(model, X), answers(solved_afresh(model), X), atol=1e-6)


@pytest.mark.parametrize("replaced", [False, True])
def test_a_bayesian_metric_keeps_no_copy_of_a_removed_row(replaced, tmp_path):
    X, y, tasks = mtml.datasets.make_tasks(n_tasks=2, n_per_task=20, random_state=0)
    metric = mtml.BayesianMultitaskMetric(n_chains=1, max_iter=4, random_state=0)
    model = mtml.AutoClassifier(metric=metric).fit(X, y, tasks=tasks)
    row = model.metric_._fit.memory.evidence[0].pairs.X[0].tobytes()
    before = model.metric_.get_components(0)

    def stored():
        mtml.save(model, tmp_path / "model.mtml")
        with ZipFile(tmp_path / "model.mtml") as file:
            return b"".join(map(file.read, file.namelist()))

    model.add_rows(X[:1] + 1, y[:1], tasks=0).remove_rows([40])  # the chains never saw that one
    assert row in stored()
    if replaced:
        model.add_rows(X[:1] + 1, y[:1], tasks=0, ids=[0])
    else:
        model.remove_rows([0])
    assert row not in stored()
    assert_array_equal(model.metric_.get_components(0), before)


@both
def test_an_added_task_borrows_again_once_the_lenders_return(kind):
    X, y, tasks = draw(kind)
    model = kind().fit(X[:60], y[:60], tasks=tasks[:60]).add_task(X[60:68], y[60:68], task=2)
    answers(model.remove_rows(range(60)), X, tasks=2)
    model.add_rows(X[:60], y[:60], tasks=tasks[:60])
    assert_allclose(answers(model, X, tasks=2), answers(solved_afresh(model), X, tasks=2))


@both
def test_copies_come_and_go_without_changing_an_answer(kind):
    X, y, tasks = draw(kind)
    model = kind().fit(X, y, tasks=tasks)
    before = answers(model, X, tasks=tasks)
    assert_allclose(answers(model.add_rows(X, y, tasks=tasks), X, tasks=tasks), before, atol=1e-6)
    assert_allclose(answers(model.remove_rows(range(90)), X, tasks=tasks), before, atol=1e-6)
