import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import mtml
from mtml.constraints.folds import deal
from mtml.datasets import make_tasks
from mtml.selection.scorers import average_precisions
from tests.support import as_frame

LDA = mtml.MultitaskLDA(share_within=1, share_between=1)


def compare(rows, **options):
    return mtml.compare(
        rows.X, rows.y, tasks=rows.tasks, **{"learner": LDA, "random_state": 0} | options
    )


def test_related_tasks_gain():
    result = compare(make_tasks(n_tasks=10, n_per_task=15, n_features=20, random_state=0))
    assert result.sharing_helps
    assert result.hurt_tasks == []


def test_a_task_that_sharing_hurts_is_named():
    X, y, tasks = make_tasks(n_tasks=8, n_per_task=90, n_features=12, separation=5, random_state=0)
    X[tasks == 3] = np.roll(X[tasks == 3], 4, axis=1)
    result = mtml.compare(
        X, y, tasks=tasks, learner=mtml.Pooled(mtml.MultitaskLDA(), shared_labels=True)
    )
    assert result.hurt_tasks == [3]


def test_random_labels_seldom_show_a_gain(rng):
    rows = make_tasks(n_tasks=3, n_per_task=30, random_state=0)
    results = [
        compare(rows._replace(y=rng.permutation(rows.y)), cv=3, random_state=seed)
        for seed in range(20)
    ]
    assert sum(result.sharing_helps is not None for result in results) <= 2
    assert np.mean([result.overall["multitask"].value for result in results]) < 0.38


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "roc_auc", "recall@3"])
def test_scores_match_scikit_learn(scoring):
    X, y, tasks = make_tasks(random_state=0)
    y = np.where(np.arange(120) % 7, y, 0)
    found = mtml.compare(
        X, y, tasks=tasks, learner=LDA, scoring=scoring, random_state=np.random.default_rng(1)
    )
    folds, shares = deal(3 * tasks + y, None, 5, np.random.default_rng(1))[:60], np.empty((60, 3))
    X, y, nearest = X[:60], y[:60], np.empty(60, int)
    for fold in range(5):
        model = KNeighborsClassifier(3).fit(X[folds != fold], y[folds != fold])
        shares[folds == fold] = model.predict_proba(X[folds == fold])
        nearest[folds == fold] = model.set_params(n_neighbors=1).predict(X[folds == fold])
    winners = np.where(shares.max(axis=1) > 0.5, shares.argmax(axis=1), nearest)
    expected = {
        "accuracy": np.mean(winners == y),
        "balanced_accuracy": balanced_accuracy_score(y, winners),
        "roc_auc": roc_auc_score(y, shares, multi_class="ovr"),
        "recall@3": np.mean(shares[np.arange(60), y] > 0),
    }
    assert found.per_task[0]["Euclidean"].value == pytest.approx(expected[scoring])


def test_map_at_r():
    hits = np.array([[1, 0, 1, 1], [0, 1, 0, 0]], bool)
    assert average_precisions(hits, np.array([3, 2])) == pytest.approx([(1 + 2 / 3) / 3, 1 / 4])
    assert compare(make_tasks(separation=100, random_state=0), scoring="map@r").overall[
        "multitask"
    ].value == pytest.approx(1)


@pytest.mark.parametrize(
    ("model", "scoring"),
    [
        (
            mtml.MultitaskKNeighborsClassifier(LDA, n_neighbors=3, borrow_neighbors=False),
            "accuracy",
        ),
        (mtml.MultitaskNearestNeighbors(LDA), "recall@2"),
    ],
)
def test_a_learner_is_short_for_a_model_of_neighbours(model, scoring):
    rows = make_tasks(random_state=0)
    spelled_out = compare(rows, learner=None, model=model, scoring=scoring)
    assert spelled_out == compare(rows, scoring=scoring)


def test_an_automatic_model_can_be_scored_as_a_search():
    rows = make_tasks(n_per_task=30, separation=100, random_state=0)
    result = compare(rows, learner=None, model=mtml.AutoClassifier(), scoring="map@r", cv=2)
    assert result.overall["multitask"].value > 0.95


def test_a_learner_takes_a_raw_table():
    table = mtml.datasets.make_patients(n_clinics=2, random_state=0)
    y = table.pop("readmitted").mask(table.index < 3)
    result = mtml.compare(table, y, task_column="clinic", learner=LDA, cv=2, random_state=0)
    assert result.predictions.row.tolist() == list(range(3, 60))


def test_groups_stop_leaks(rng):
    rows = make_tasks(n_per_task=30, separation=0, random_state=0)
    twins = rows._make(np.repeat(part, 4, axis=0) for part in rows)
    twins.X[:] += rng.standard_normal(twins.X.shape) / 2
    assert compare(twins).overall["Euclidean"].value > 0.7
    assert compare(twins, groups=np.arange(240) // 4).overall["Euclidean"].value < 0.5


def test_every_form_of_the_result_keeps_names_as_text():
    rows = make_tasks(n_tasks=3, n_per_task=30, random_state=0)
    table = as_frame(rows).assign(site=np.array(["<script>", "a\x1b[2Jb", "lone"])[rows.tasks])
    result = mtml.compare(
        table,
        rows.y * (rows.tasks < 2),
        task_column="site",
        learner=LDA,
        cv=2,
        max_rows=50,
        random_state=0,
    )
    assert "\x1b" not in str(result)
    assert "<script>" not in result._repr_html_()
    assert "'lone'" in result.notes[0]
    assert sum(result.n_rows.values()) == 50
    frame, content = result.to_frame(), json.loads(result.to_json())
    assert frame.index.tolist() == ["<script>", "a\x1b[2Jb", "overall"]
    assert frame.loc["overall", "multitask"] == content["overall"]["multitask"]["value"]
    assert (frame["gain over separate low"] < frame["gain over separate"]).all()


def test_refusals():
    rows = make_tasks(random_state=0)
    with pytest.raises(ValueError, match="at least two tasks"):
        mtml.compare(rows.X, rows.y)
    with pytest.raises(ValueError, match="scoring must be"):
        compare(rows, scoring="f1")
    with pytest.raises(TypeError, match="multitask mtml learner"):
        compare(rows, learner=mtml.LMNN())


def test_the_splitter_spreads_every_class_of_every_task(rng):
    y, tasks = rng.integers(8, size=100), rng.integers(3, size=100)
    folds = list(mtml.TaskStratifiedKFold(4, task_column=0).split(np.c_[tasks, y], y))
    counts = np.array([np.bincount((8 * tasks + y)[test], minlength=24) for _, test in folds])
    assert np.ptp(counts, axis=0).max() == 1
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(100))


def test_stacked_labels_never_straddle_a_fold(rng):
    X = pd.DataFrame(rng.random((20, 2)), columns=["a", "b"])
    Y = pd.DataFrame({"car": np.arange(20) % 2, "home": ["flat", "house", None, "flat"] * 5})
    rows, y, tasks, groups = mtml.stack_labels(X, Y)
    assert y.tolist() == [*Y.car, *Y.home.dropna()]
    assert tasks.tolist() == ["car"] * 20 + ["home"] * 15
    np.testing.assert_array_equal(rows, X.to_numpy()[groups])
    for train, test in mtml.TaskStratifiedKFold().split(rows, y, groups, tasks=tasks):
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_the_task_scorer_weighs_tasks_equally(scoring, rng):
    X, y, tasks = (
        part[:330]
        for part in make_tasks(n_per_task=300, n_classes=2, separation=50, random_state=0)
    )
    y = np.where(tasks == 0, rng.integers(2, size=330), y + 2)
    model = mtml.MultitaskKNeighborsClassifier(mtml.Euclidean(), n_neighbors=3, task_column=0)
    cv = mtml.TaskStratifiedKFold(task_column=0, random_state=0)
    scores = cross_val_score(
        model, np.c_[tasks, X], y, cv=cv, scoring=mtml.make_task_scorer(scoring)
    )
    assert scores.mean() == pytest.approx(0.75, abs=0.06)
