from dataclasses import replace

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import mtml
from mtml.constraints.folds import make_folds, sample
from mtml.fitting.blending import cut_to_rank
from mtml.learners.auto import learner as auto
from mtml.learners.base import solve
from mtml.learners.base import train as train_learner
from tests.support import fit, knn_accuracy, matrices, split, training_set


def automatic(**options):
    return mtml.AutoMetric(random_state=0, **options)


def test_a_column_in_other_units():
    clean = split()
    mixed = [rows._replace(X=rows.X * [1, 1, 1, 1, 1, 1e6]) for rows in clean]
    model = fit(automatic(), mixed[0])
    assert model.scaling_ != "as given"
    assert knn_accuracy(model, *mixed) > knn_accuracy(fit(automatic(), clean[0]), *clean) - 3


def test_it_shares_only_among_related_tasks():
    def shared_share(**options):
        rows = split(30, n_tasks=4, n_features=12, **options)[0]
        mixed = (
            rows.X @ np.linalg.qr(np.random.default_rng(0).random((12, 12)))[0]
        )  # no sparse cure
        blend = fit(automatic(), rows._replace(X=mixed)).blend_
        assert list(blend.values()) == sorted(blend.values(), reverse=True)
        return sum(share for name, share in blend.items() if name.startswith(("pooled", "multi")))

    assert shared_share(n_clusters=4) < 0.5 < shared_share()


def test_a_spent_budget_leaves_the_quickest_candidates():
    train, test = split()
    model = fit(automatic(time_budget=1e-9), train)
    assert model.n_iter_ == 1
    assert not any("boosting" in name for name in model.blend_)
    assert knn_accuracy(model, train, test) > 85


def test_selection_on_a_sample_still_serves_every_task(monkeypatch):
    monkeypatch.setattr(auto, "_SAMPLE_TASKS", 2)
    monkeypatch.setattr(auto, "_SAMPLE_ROWS", 90)
    monkeypatch.setattr("mtml.learners.auto.candidates._FEWEST_ROWS", 90)
    train, test = split(n_tasks=5)
    for budget in (None, 1e-9):
        assert knn_accuracy(fit(automatic(cv=2, time_budget=budget), train), train, test) > 85


def test_groups_that_leave_nothing_to_validate_are_reported():
    X, y, tasks = split()[0]
    with pytest.warns(ConvergenceWarning, match="nothing to validate"):
        automatic().fit(X, y, tasks=tasks, groups=tasks)


def test_groups_reach_the_folds(monkeypatch):
    X, y, tasks = split()[0]
    groups, seen = np.arange(120) % 20, []

    def spy(data, *options):
        for fold in make_folds(data, *options):
            seen.append(set(groups[data.rows[fold.known]]) & set(groups[data.rows[fold.held_out]]))
            yield fold

    monkeypatch.setattr(auto, "make_folds", spy)
    monkeypatch.setattr(auto, "scale_rows", lambda data, scales: data)
    automatic(cv=2).fit(X, y, tasks=tasks, groups=groups)
    assert len(seen) >= 2
    assert not any(seen)


@pytest.mark.parametrize(("most", "sizes"), [(70, [10, 30, 30]), (500, [10, 50, 200])])
def test_a_sample_keeps_small_tasks_whole(rng, most, sizes):
    data = training_set(
        rng.random((260, 2)), np.arange(260) % 2, np.repeat([0, 1, 2], [10, 50, 200])
    )
    assert np.diff(sample(data, most, 9, rng).bounds).tolist() == sizes


@pytest.mark.parametrize(
    ("n_tasks", "n_per_task", "n_folds"), [(2, 60, 5), (2, 600, 3), (12, 150, 5), (2, 2000, 2)]
)
def test_folds_stop_once_enough_rows_are_held_out(monkeypatch, n_tasks, n_per_task, n_folds):
    monkeypatch.setattr(auto, "make_candidates", lambda *_: {"LDA": mtml.MultitaskLDA()})
    rows = mtml.datasets.make_tasks(n_tasks=n_tasks, n_per_task=n_per_task, random_state=0)
    assert fit(automatic(), rows).n_iter_ == n_folds


def test_threads_do_not_change_the_result(monkeypatch):
    monkeypatch.setattr("mtml.compute.threads._allowed", lambda n_jobs: n_jobs or 3)
    one, three = (fit(automatic(cv=2, n_jobs=n), split()[0]) for n in (1, None))
    np.testing.assert_array_equal(matrices(one), matrices(three))


def test_discriminants_of_one_problem_share_work_and_not_results():
    rows = split(n_tasks=3)[0]
    shared = training_set(*rows)
    for options in ({"share_within": 0}, {"shrinkage": 0.9, "shared_labels": False}, {}):
        learner = mtml.MultitaskLDA(**options)
        again, afresh = (solve(learner, data).form for data in (shared, training_set(*rows)))
        np.testing.assert_array_equal(again.components(1), afresh.components(1))


@pytest.mark.parametrize("rank", [None, 2])
def test_the_folds_left_for_tuning_equal_refits(rank):
    X, y, tasks = split(n_tasks=3)[0]
    model = automatic(cv=2, n_components=rank)
    data = train_learner(model, X * [1, 1, 1, 1, 1, 1e6], y, tasks)
    assert model.scaling_ != "as given"
    part, folds = data.memo[model]
    recipe = replace(model._fit.memory, scales=None)  # the sample is scaled already
    for fold, form in (folds := list(folds)):
        refit = cut_to_rank(recipe.fit(fold.train, 1), fold.train, rank)
        for task in range(3):
            found, expected = (f.components(task).T @ f.components(task) for f in (form, refit))
            np.testing.assert_allclose(found, expected, atol=1e-9 * np.abs(expected).max())
    assert len(folds) == 2
    assert part.size == len(y)
