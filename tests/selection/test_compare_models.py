"""`compare` on the automatic models, and the checks that it makes with every method."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mtml
from mtml.constraints.problem import Problem
from mtml.datasets import make_tasks
from mtml.selection.intervals import summarize
from mtml.selection.scorers import Judged

LDA = mtml.MultitaskLDA()


def compare(X, y, **options):
    return mtml.compare(X, y, **{"cv": 2, "random_state": 0} | options)


@pytest.fixture(scope="module")
def related():
    """Six tasks of 20 rows that follow one rule, with a word and some empty cells."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 6))).add_prefix("x")
    X["ward"], X["site"] = rng.choice(["a", "b"], 120), np.arange(120) % 6
    amount = 3 * X.x0 - 2 * X.x1 + 2 * (X.ward == "a") + 0.3 * rng.normal(size=120)
    X.loc[::9, "x2"] = np.nan
    return X, amount.rename("amount")


@pytest.fixture(scope="module")
def on_classes(related):
    X, amount = related
    return compare(X, (amount > 1).map({True: "ill", False: "well"}), task_column="site")


def test_related_tasks_gain(on_classes):
    assert (on_classes.model, on_classes.loss) == ("AutoClassifier", "log loss")
    assert on_classes.beats_guessing
    assert json.loads(on_classes.to_json())["sharing_helps"] is True


def test_the_score_is_the_accuracy_of_the_held_out_predictions(on_classes):
    held_out = on_classes.predictions
    right = (held_out.truth == held_out.prediction).groupby(held_out.task).mean()
    assert on_classes.overall["multitask"].value == pytest.approx(right.mean())
    assert on_classes.per_task[2]["multitask"].value == pytest.approx(right[2])
    chances = held_out.probability.where(held_out.truth == held_out.prediction)
    chances = chances.fillna(1 - held_out.probability).clip(lower=1e-3)
    assert on_classes.losses["multitask"].value == pytest.approx(-np.log(chances).mean())


def test_numbers_are_judged_by_squared_error(related):
    X, amount = related
    result = compare(X, amount, task_column="site")
    errors = np.square(result.predictions.prediction - amount)
    assert (result.model, result.scoring) == ("AutoRegressor", "r2")
    assert result.losses["multitask"].value == pytest.approx(errors.mean())
    assert result.overall["multitask"].value == pytest.approx(
        1 - errors.mean() / amount.var(ddof=0)
    )
    assert result.sharing_helps is True


def test_an_ordinary_model_that_wins_is_named():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 25))
    blunt = mtml.AutoRegressor(metric=mtml.Euclidean())
    result = compare(X, 5.5 * (X[:, 0] > 0), tasks=np.arange(150) % 2, model=blunt)
    assert result.losses["gain over trees"].high < 0
    assert "trees" in result.headline


def test_shuffled_labels_get_no_claim(related, rng):
    X, amount = related
    result = compare(X, rng.permutation(amount > 1), task_column="site")
    assert result.beats_guessing is False
    assert result.sharing_helps is None
    assert result.helped_tasks == result.hurt_tasks == []
    assert len(result.answers) == 1


def test_a_task_of_five_rows_counts_by_its_rows():
    X, y, tasks = make_tasks(n_tasks=3, n_per_task=60, random_state=0)
    kept = (tasks < 2) | (np.arange(180) < 125)
    result = compare(X[kept], y[kept], tasks=tasks[kept], learner=LDA)
    scores = [result.per_task[task]["multitask"].value for task in range(3)]
    expected = np.average(scores, weights=[60, 60, 5])
    assert result.overall["multitask"].value == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, {"learner": LDA, "n_neighbors": 1}], ids=["model", "metric"]
)
def test_copies_of_a_row_stay_in_one_fold(options, rng):
    rows = np.arange(50).repeat(3)
    X, y = rng.normal(size=(50, 4))[rows], rng.integers(2, size=50)[rows]
    result = compare(X, y, tasks=rows % 2, **options)
    assert result.overall["multitask"].value < 0.7
    assert result.beats_guessing is False
    assert result.findings[0].kind == "repeated rows"


@pytest.mark.parametrize("named", [True, False], ids=["column", "ids"])
def test_rows_with_one_id_stay_in_one_fold(named, rng):
    people = np.arange(40).repeat(3)
    X = pd.DataFrame(rng.normal(size=(40, 4))[people] + 0.01 * rng.normal(size=(120, 4)))
    X, ids = X.add_prefix("x"), np.char.add("P", people.astype(str))
    X, options = (X.assign(patient_id=ids), {}) if named else (X, {"ids": ids})
    result = compare(X, rng.integers(2, size=40)[people], tasks=people % 2, **options)
    assert result.findings[0].kind.startswith("repeated")
    assert result.overall["multitask"].value < 0.7


def test_equal_rows_of_coarse_columns_are_not_taken_for_copies(rng):
    X = rng.integers(2, size=(120, 3))
    y = np.where(rng.random(120) < 0.8, X[:, 0], 1 - X[:, 0])
    assert compare(X, y, tasks=np.arange(120) % 2, learner=LDA).findings == []


def test_the_data_is_checked_when_metrics_are_compared():
    X, y, tasks = make_tasks(random_state=0)
    X = pd.DataFrame(X).add_prefix("x")
    X["x3"] = y + 0.01 * X["x3"]
    (finding,) = compare(X, y, tasks=tasks, learner=LDA).findings
    assert (finding.kind, finding.column) == ("leak", "x3")


def test_sparse_rows_compare_metrics():
    X, y, tasks = make_tasks(random_state=0)
    result = compare(sparse.csr_array(X), y, tasks=tasks, learner=mtml.MultitaskBoostMetric())
    assert result.loss is None
    assert result.beats_guessing


def test_guessing_a_recall_matches_random_draws(rng):
    classes = np.repeat([0, 1, 2], [12, 5, 3])
    hits = [
        classes[row] in rng.permutation(np.delete(classes, row))[:3] for row in [*range(20)] * 200
    ]
    X, tasks = rng.normal(size=(40, 2)), np.arange(40) // 20
    result = compare(X, np.tile(classes, 2), tasks=tasks, learner=LDA, scoring="recall@3")
    assert result.overall["guessing"].value == pytest.approx(np.mean(hits), abs=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": mtml.AutoClassifier(), "learner": LDA}, "cannot go with model="),
        ({"model": mtml.AutoClassifier(), "scoring": "r2"}, "does not suit AutoClassifier"),
        ({"tasks": np.zeros(120, int)}, "at least two tasks"),
    ],
)
def test_contradictory_options_are_refused(options, message):
    X, y, tasks = make_tasks(random_state=0)
    with pytest.raises(ValueError, match=message):
        compare(X, y, **{"tasks": tasks} | options)


def test_intervals_of_skewed_gains_miss_about_equally_on_each_side(rng):
    tasks, names = np.arange(60) // 30, np.array(["a", "b"])
    problem = Problem.build(rng.normal(size=(60, 1)), names, tasks, None, 0 * tasks)
    ends = []
    for _ in range(400):
        losses = {"multitask": np.ones(60), "guessing": np.ones(60)}
        losses["separate"] = 1 + rng.exponential(size=60)  # so the true gain is 1
        found = summarize(Judged(losses, losses), problem, "accuracy", cv=1000, notes=[])
        ends.append(found.losses["gain over separate"][1:])
    low, high = np.array(ends).T
    assert 0.01 < (low > 1).mean() < 0.045
    assert 0.01 < (high < 1).mean() < 0.045
