"""No model claims more than its rows have shown."""

import numpy as np
import pytest

import mtml
from tests.predictors.tables import answers, both, covered, draw

pytestmark = pytest.mark.filterwarnings("ignore::mtml.DataWarning")
NOISE = {  # rows, columns, tasks
    "balanced": (200, 4, 10),
    "one task": (40, 4, 1),
    "wide": (90, 150, 3),
    "embeddings": (45, 384, 3),
}


@pytest.mark.parametrize("design", NOISE)
@pytest.mark.parametrize("balanced", [True, False])
def test_on_labels_that_are_pure_noise_no_model_claims_skill(design, balanced):
    (n_rows, width, n_tasks), sure = NOISE[design], []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n_rows + 200, width))
        X /= np.linalg.norm(X, axis=1, keepdims=True) if design == "embeddings" else 1
        y = np.arange(n_rows) % 2 if balanced else rng.integers(0, 2, n_rows)
        model = mtml.AutoClassifier().fit(
            X[:n_rows], y, tasks=np.arange(n_rows) * n_tasks // n_rows
        )
        with pytest.raises(ValueError, match="No threshold"):
            model.confidence_threshold(precision=0.85)
        sure.append(model.predict_proba(X[n_rows:], tasks=0).max(axis=1).mean())
    assert np.mean(sure) < 0.63


def test_intervals_hold_on_noise_with_many_columns(rng):
    X, y, tasks = rng.normal(size=(1120, 40)), rng.normal(size=1120), np.arange(1120) % 4
    model = mtml.AutoRegressor().fit(X[:120], y[:120], tasks=tasks[:120])
    assert covered(model, X[120:], y[120:], tasks=tasks[120:]) > 0.84


def test_more_rows_of_a_class_make_it_no_rarer(rng):
    y = np.arange(60) % 2
    X, new = rng.normal(size=(80, 4)), rng.normal(size=(300, 4))
    model = mtml.AutoClassifier().fit(X[:60] + 0.5 * y[:, None], y, tasks=np.arange(60) // 6)
    before = model.predict_proba(new, tasks=0)[:, 1].mean()
    model.add_rows(X[60:] + 0.5, [1] * 20, tasks=np.arange(20) // 2)
    assert model.predict_proba(new, tasks=0)[:, 1].mean() >= before


@both
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("jitter", [0, 0.02])
def test_near_copies_give_the_model_of_one_of_each(kind, named, jitter, rng):
    (X, y, tasks), (Q, _, asked) = draw(kind, 40), draw(kind, seed=1)
    rows = np.arange(120).repeat(rng.integers(1, 5, 120))
    near = X[rows] + jitter * rng.normal(size=(len(rows), 5))
    once = kind().fit(X, y, tasks=tasks)
    often = kind().fit(near, y[rows], tasks=tasks[rows], ids=rows if named else None)
    assert np.abs(answers(once, Q, tasks=asked) - answers(often, Q, tasks=asked)).mean() < 0.04


def test_rows_that_two_tasks_list_do_not_vouch_for_each_other():
    (X, y, tasks), (Q, truth, asked) = (
        draw(mtml.AutoRegressor),
        draw(mtml.AutoRegressor, 300, seed=1),
    )
    model = mtml.AutoRegressor().fit(np.r_[X, X], np.r_[y, y], tasks=np.r_[tasks, 0 * tasks + 9])
    assert covered(model, Q, truth, tasks=asked) > 0.82


def test_a_patients_visits_are_held_out_together(rng):
    def visits(n):
        people, who = rng.normal(size=(n, 5)), np.arange(n).repeat(5)
        ill = people[:, 0] + rng.normal(0, 1.5, n) > 0
        return people[who] + rng.normal(0, 0.4, (5 * n, 5)), ill[who], who

    (X, y, who), (Q, truth, _) = visits(60), visits(400)
    model = mtml.AutoClassifier().fit(X, y, tasks=who % 3, ids=who)
    assert model.predict_proba(Q, tasks=0).max(axis=1).mean() < model.score(Q, truth, tasks=0) + 0.1


def test_rows_that_agree_by_chance_keep_their_weight(rng):
    X = rng.integers(0, 2, (600, 2)).astype(float)
    y = rng.random(600) < np.where(X[:, 0], 0.9, 0.2)
    risks = mtml.AutoClassifier().fit(X, y).predict_proba([[0, 0], [1, 0]])[:, 1]
    assert risks == pytest.approx([0.2, 0.9], abs=0.07)


def test_three_patients_without_an_event_leave_a_site_much_like_the_others(rng):
    X, tasks = rng.normal(size=(503, 3)), np.repeat([0, 1, 2, 3], [200, 200, 100, 3])
    y = (rng.random(503) < 1 / (1 + np.exp(2.4 - 0.7 * X[:, 0]))) & (tasks < 3)
    with pytest.warns(mtml.exceptions.UninformativeTaskWarning):
        model = mtml.AutoClassifier().fit(X, y, tasks=tasks)
    assert model.predict_proba(X, tasks=3)[:, 1].mean() > 0.6 * y.mean()


@pytest.mark.slow
def test_the_tasks_whose_names_come_first_do_not_choose_the_columns(rng):
    X, tasks = rng.normal(size=(7200, 8)), np.arange(36).repeat(200)
    y = np.sin(2.5 * np.where(tasks < 18, X[:, 0], X[:, 1])) + 0.1 * rng.normal(size=7200)
    shares = mtml.AutoRegressor().fit(X, y, tasks=tasks).feature_importances_
    assert shares[0] == pytest.approx(shares[1], abs=0.15)
