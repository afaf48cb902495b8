"""Calibration, weights, sharing, new tasks, metrics and explanations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from sklearn.exceptions import NotFittedError

from mtml import AutoClassifier, AutoRegressor
from mtml.exceptions import UninformativeTaskWarning, UnknownTaskError
from tests.predictors.tables import answers, both, covered, draw, frame
from tests.support import LEARNERS, SINGLE_TASK


@pytest.mark.filterwarnings("ignore:.* far outside:mtml.exceptions.DataWarning")
def test_probabilities_are_near_the_truth(rng):
    X, tasks = rng.normal(size=(3400, 4)), np.arange(3400) % 8
    truth = expit(2 * X[:, 0] - X[:, 1])
    y = rng.random(3400) < truth
    model = AutoClassifier().fit(X[:400], y[:400], tasks=tasks[:400])
    found, truth = model.predict_proba(X[400:], tasks=tasks[400:])[:, 1], truth[400:]
    assert np.abs(found - truth).mean() < 0.08
    for fifth in np.split(np.argsort(found), 5):
        assert found[fifth].mean() == pytest.approx(truth[fifth].mean(), abs=0.08)
    far = model.predict_proba(1e6 * X[:50], tasks=0)
    assert ((far > 0) & (far < 1)).all()
    assert_allclose(far.sum(axis=1), 1)


def test_intervals_cover_in_known_and_unseen_tasks(rng):
    effects = np.append(stats.norm.ppf((np.arange(40) + 0.5) / 40), rng.normal(size=360))
    X, y, tasks = draw(AutoRegressor, 12, 40)
    model = AutoRegressor(handle_unknown="shared").fit(X, y + effects[tasks], tasks=tasks)
    X, y, tasks = draw(AutoRegressor, 50, 40, seed=1)
    for level in 0.5, 0.9:
        found = covered(model, X, y + effects[tasks], level, tasks=tasks)
        assert found == pytest.approx(level, abs=0.08 if level == 0.5 else 0.04)
    strangers = rng.integers(40, 400, len(y))
    assert covered(model, X, y + effects[strangers], tasks=strangers) == pytest.approx(
        0.9, abs=0.08
    )
    widths = [np.diff(model.predict_interval(X, tasks=task)).mean() for task in (0, 99)]
    assert widths[0] < 1.5 < 2.5 < widths[1]


def test_intervals_cover_in_tiny_tasks_that_are_kept_apart():
    (X, y, tasks), (Q, truth, asked) = (draw(AutoRegressor, n, 100, n, noise=3) for n in (3, 20))
    model = AutoRegressor(shared_labels=False).fit(X, y, tasks=tasks)
    assert covered(model, Q, truth, tasks=asked) == pytest.approx(0.9, abs=0.06)


def test_groups_make_intervals_honest_for_new_groups(rng):
    X, y, _ = draw(AutoRegressor, 1060, 1, noise=0.6)
    groups = np.repeat(np.arange(60), 5)
    visits = X[groups] + 0.02 * rng.normal(size=(300, 5)), y[groups] + 0.05 * rng.normal(size=300)
    model = AutoRegressor().fit(*visits, groups=groups)
    assert covered(model, X[60:], y[60:]) == pytest.approx(0.9, abs=0.08)


def test_class_weights_tilt_the_odds():
    X, y, tasks = draw(AutoClassifier)
    y = y == 2
    plain, heavy, balanced = (
        AutoClassifier(class_weight=weight).fit(X, y, tasks=tasks).predict_proba(X, tasks=tasks)
        for weight in (None, {True: 5}, "balanced")
    )
    for found, costs in (heavy, [1, 5]), (balanced, 1 / np.bincount(y)):
        assert_allclose(found, plain * costs / (plain @ costs)[:, None], atol=1e-4)


@both
def test_weights_settle_a_conflict_and_task_weights_are_row_weights(kind, rng):
    X, y = rng.normal(size=(120, 2)), np.arange(120) % 2
    for heavy in 0, 1:
        model = kind().fit(X, y, np.where(y == heavy, 9, 1))
        assert model.predict(rng.normal(size=(200, 2))).mean() == pytest.approx(heavy, abs=0.25)
    X, y, tasks = (part[20:] for part in draw(kind))
    for option, weights in ({0: 4}, [4, 1, 1]), ("balanced", [3, 1, 1]):
        by_task = kind(task_weight=option).fit(X, y, tasks=tasks)
        by_row = kind().fit(X, y, np.array(weights)[tasks], tasks=tasks)
        assert_allclose(answers(by_task, X, tasks=0), answers(by_row, X, tasks=0), atol=0.01)


@pytest.mark.parametrize(
    ("relabel", "gain"),
    [(lambda y, t: y, 0.08), (lambda y, t: y + 3 * t, 0), (lambda y, t: (y + t) % 3, 0)],
    ids=["same", "disjoint", "permuted"],
)
def test_sharing_is_no_worse_than_separate_fits(relabel, gain):
    (X, y, tasks), (Q, truth, asked) = draw(AutoClassifier, 20, 6), draw(AutoClassifier, 200, 6, 1)
    y, truth = relabel(y, tasks), relabel(truth, asked)
    separate = [
        AutoClassifier().fit(X[tasks == t], y[tasks == t]).score(Q[asked == t], truth[asked == t])
        for t in range(6)
    ]
    together = AutoClassifier().fit(X, y, tasks=tasks).score(Q, truth, tasks=asked)
    assert together >= np.mean(separate) + gain


def test_a_task_can_be_given_a_class_that_its_few_rows_lack(rng):
    centres, tasks = 4 * rng.normal(size=(6, 4)), np.repeat(np.arange(12), 8)
    y = rng.integers(tasks == 0, 6)
    X = centres[y] + rng.normal(size=(96, 4)) / 2
    assert AutoClassifier().fit(X, y, tasks=tasks).predict(centres[:1], tasks=0) == 0
    apart = AutoClassifier(shared_labels=False).fit(X, y, tasks=tasks)
    assert apart.predict_proba(centres[:1], tasks=0)[0, 0] == 0


@both
@pytest.mark.parametrize("option", ["shared_labels", "borrow_neighbors"])
def test_isolated_tasks_never_meet(kind, option):
    X, y, tasks = draw(kind)
    y = y + 100 * (tasks == 2)
    model = kind(handle_unknown="shared", **{option: False}).fit(X[:60], y[:60], tasks=tasks[:60])
    model.add_task(X[60:], y[60:], task=2)
    for task in range(3):
        assert ((model.predict(X, tasks=task) > 50) == (task == 2)).all()
        assert set(model.explain(X[::9], 90, tasks=task).id) == set(np.flatnonzero(tasks == task))
        assert (tasks[model.kneighbors(X, 30, False, tasks=task)] == task).all()
    if kind is AutoClassifier:
        assert model.predict_proba(X, tasks=0)[:, 3:].max() < 1e-12
    for task, why in (9, "kept apart"), (8, "no rows to search"):
        model = model.add_task(task=8) if task == 8 else model
        methods = model.predict, model.explain, model.kneighbors, model.confidence
        with pytest.warns(UninformativeTaskWarning, match=why):
            predicted, lines, (_, rows), sure = (method(X, tasks=task) for method in methods)
        assert pd.isna(predicted).all()
        assert (len(lines), rows.size, sure.max()) == (0, 0, 0)


@both
def test_an_unseen_task_gets_what_the_others_share(kind):
    (X, y, tasks), (Q, truth, _) = draw(kind), draw(kind, 100, seed=1)
    with pytest.raises(UnknownTaskError):
        kind().fit(X, y, tasks=tasks).predict(Q, tasks=9)
    model = kind(handle_unknown="shared").fit(X, y, tasks=tasks)
    assert model.score(Q, truth, tasks=9) > 0.65
    expected = answers(model, Q, tasks=9)
    for task in 9, 10:
        assert_allclose(answers(model.add_task(task=task), Q, tasks=task), expected, atol=1e-10)


@both
@pytest.mark.parametrize("n_tasks", [1, 4])
def test_a_new_task_gains_from_its_labels_and_changes_no_other(kind, n_tasks):
    X, y, tasks = draw(kind, 40, n_tasks)
    model = kind(handle_unknown="shared").fit(X, y, tasks=tasks)

    def results():
        asked = np.where(np.arange(len(X)) % 5, tasks, 99)
        calls = model.transform, model.kneighbors, model.explain
        return [
            answers(model, X, tasks=asked),
            *(
                call(
                    X,
                    tasks=asked,
                    **({"other_tasks": True} if call.__name__ in ("kneighbors", "explain") else {}),
                )
                for call in calls
            ),
        ]

    before, importances = results(), model.feature_importances_
    new, truth, _ = draw(kind, 400, 1, seed=1)
    truth = 2 - truth  # its targets run the other way
    model.add_task(new[:100], truth[:100], task=7)
    for found, expected in zip(results(), before, strict=True):
        assert_array_equal(found, expected)
    pd.testing.assert_series_equal(model.feature_importances_, importances)
    assert model.score(new[100:], truth[100:], tasks=7) > 0.65


def test_a_new_task_may_bring_its_own_classes():
    X, y, tasks = draw(AutoClassifier)
    model = AutoClassifier().fit(X[:60], y[:60], tasks=tasks[:60])
    before = model.predict_proba(X, tasks=0)
    model.add_task(X[60:], y[60:] - 3, task=2)
    assert_array_equal(model.predict_proba(X, tasks=0)[:, 3:], before)
    assert set(model.predict(X, tasks=2)) == {-3, -2, -1}


@both
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", [*LEARNERS, "ITML"])
def test_any_learner_can_be_the_metric(kind, name):
    learner = (LEARNERS | SINGLE_TASK)[name]
    (X, y, tasks), (Q, truth, asked) = draw(kind, 30, 2), draw(kind, 100, 2, seed=1)
    model = kind(metric=learner).fit(X, y, tasks=tasks)
    assert model.score(Q, truth, tasks=asked) > 0.55
    assert_allclose(model.transform(Q, tasks=asked), model.metric_.transform(Q, tasks=asked))
    assert not hasattr(learner, "tasks_")
    assert model.add_task(X, y, task=2).score(Q, truth, tasks=2) > 0.55


@both
def test_explanations_name_the_columns_that_matter(kind):
    X, y, tasks = draw(kind, 50)
    table = frame(X, tasks)
    with pytest.raises(NotFittedError):
        kind().feature_importances_  # noqa: B018
    model = kind(task_column="site").fit(table, y)
    assert list(model.feature_importances_.index) == list(table)
    assert model.feature_importances_[["a", "b"]].sum() > 0.8
    lines = model.explain(table[::5], 3)
    assert_array_equal(lines[["row", "rank"]], [(r, k) for r in range(30) for k in (1, 2, 3)])
    assert_array_equal(lines.task, table.site[lines.id])
    assert (np.diff(lines.weight.to_numpy().reshape(30, 3)) <= 0).all()
    assert lines["columns"].str[0].isin(["a", "b"]).mean() > 0.9


def test_the_weights_of_an_explanation_add_up_to_the_prediction(rng):
    (X, y, tasks), (Q, _, asked) = draw(AutoRegressor), draw(AutoRegressor, 2, 4, seed=1)
    mass = rng.uniform(0.5, 2, 90)
    model = AutoRegressor(handle_unknown="shared").fit(X, y, mass, tasks=tasks)
    lines, centre = model.explain(Q, 90, tasks=asked, other_tasks=True), np.average(y, weights=mass)
    total = (lines.weight * (lines.target - centre)).groupby(lines.row).sum()
    assert_allclose(centre + total, model.predict(Q, tasks=asked), atol=1e-8)
