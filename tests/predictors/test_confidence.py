"""Embeddings, "I don't know", and choosing rows to label."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import mtml
from mtml.predictors import suggest as suggestion
from tests.predictors.tables import both, draw


def intents(size, seed, first=0):
    """Return unit vectors around ten centres a tenant; those from `first` on are drawn."""
    centres, rng = np.random.default_rng(0).normal(size=(60, 64)), np.random.default_rng(seed)
    y = first + np.arange(30).repeat(size)
    X = 1 + centres[y] + 1.4 * rng.normal(size=(len(y), 64))
    return X / np.linalg.norm(X, axis=1, keepdims=True), y, y % 3


@pytest.mark.parametrize("metric", [None, mtml.Euclidean(), mtml.MultitaskLDA()], ids=str)
@pytest.mark.parametrize("in_cells", [False, True])
def test_embeddings_are_classified_and_strangers_are_doubted(in_cells, metric):
    def table(X):
        return pd.DataFrame({"text": list(X)}) if in_cells else X

    (X, y, tasks), (Q, truth, asked) = intents(5, 1), intents(20, 2)
    model = mtml.AutoClassifier(metric=metric).fit(table(X), y, tasks=tasks)
    assert model._model.views.angular
    shares = model.predict_proba(table(Q), tasks=asked)
    assert np.mean(shares.argmax(axis=1) == truth) > 0.9
    assert log_loss(truth, shares) < 0.25
    sure = [model.confidence(table(it), tasks=asked) for it in (intents(20, 3, 30)[0], Q)]
    assert roc_auc_score(np.arange(1200) >= 600, np.concatenate(sure)) > 0.9


def test_other_tenants_show_where_a_tenants_own_intents_differ(rng):
    def tenants(size):  # intents differ along 6 of 64 directions, but vary along all alike
        y = np.arange(120).repeat(size)
        X = centres[y] + rng.normal(size=(len(y), 64))
        return X / np.linalg.norm(X, axis=1, keepdims=True), y, y // 4

    centres = 1.2 * rng.normal(size=(120, 64)) * (np.arange(64) < 6)
    (X, y, tasks), (Q, truth, asked) = tenants(3), tenants(30)
    together = mtml.AutoClassifier().fit(X, y, tasks=tasks).predict(Q, tasks=asked) == truth
    alone = [
        mtml.AutoClassifier()
        .fit(X[tasks == t], y[tasks == t])
        .score(Q[asked == t], truth[asked == t])
        for t in range(10)
    ]
    assert together[asked < 10].mean() > np.mean(alone) + 0.02


def test_tables_whose_rows_have_one_length_are_not_all_embeddings(rng):
    y, hot = np.arange(80) % 2, np.eye(40)[rng.integers(0, 40, 80)]
    offset = 1000 + rng.normal(size=(80, 40))
    for X in hot, offset, rng.normal(size=(80, 40)):
        assert not mtml.AutoClassifier().fit(X, y)._model.views.angular


@both
def test_confidence_is_low_far_from_a_tasks_own_rows(kind):
    (X, y, tasks), (Q, _, _) = draw(kind), draw(kind, 50, 1, seed=1)
    X[tasks == 1, 4] += 30
    model = kind().fit(X, y, tasks=tasks)
    usual = model.confidence(Q, tasks=0)
    assert ((usual > 0) & (usual <= 1)).all()
    for strange in model.confidence(Q, tasks=1), model.confidence(Q + 7 * np.eye(5)[2], tasks=0):
        assert np.quantile(strange, 0.9) < np.quantile(usual, 0.1)


@both
def test_a_threshold_keeps_the_share_that_was_asked_for(kind, tmp_path):
    (X, y, tasks), (Q, _, asked) = draw(kind, 100), draw(kind, 500, seed=1)
    mtml.save(kind().fit(X, y, tasks=tasks), tmp_path / "m.mtml")
    model = mtml.load(tmp_path / "m.mtml")
    for share in 0.5, 0.9:
        least = model.confidence_threshold(keep=share)
        found = model.predict(Q, tasks=asked, min_confidence=least)
        known = ~pd.isna(found)
        assert known.mean() == pytest.approx(share, abs=0.07)
        assert (known == (model.confidence(Q, tasks=asked) >= least)).all()
        assert (found[known] == model.predict(Q, tasks=asked)[known]).all()


@pytest.mark.filterwarnings("ignore::mtml.DataWarning")
def test_a_threshold_gives_the_precision_that_was_asked_for(rng):
    (Q, truth, asked), precisions = draw(mtml.AutoClassifier, 500, 3, 9, 0.5), []
    for seed in range(4):
        X, y, tasks = draw(mtml.AutoClassifier, 100, 3, seed, 0.5)
        model = mtml.AutoClassifier().fit(X, y, tasks=tasks)
        least = model.confidence_threshold(precision=0.87)
        found = model.predict(Q, tasks=asked, min_confidence=least)
        precisions.append(np.mean((found == truth)[~pd.isna(found)]))
    assert model.score(Q, truth, tasks=asked) < 0.8
    assert np.mean(precisions) == pytest.approx(0.88, abs=0.04)
    assert model.confidence_threshold(precision=0.5) == 0
    with pytest.raises(ValueError, match="either keep or precision"):
        model.confidence_threshold()
    with pytest.raises(ValueError, match="No threshold gives"):
        model.fit(X[:200], rng.permutation(y[:200])).confidence_threshold(precision=0.9)


def test_suggested_rows_lie_on_the_boundary_and_differ(rng):
    X, pool = rng.normal(size=(60, 3)), rng.normal(size=(200, 3)).repeat(2, axis=0)
    model = mtml.AutoClassifier().fit(X, X[:, 0] > X[:, 1])
    chosen = model.suggest_rows(pool, 10)
    assert len(set(chosen // 2)) == 10
    assert np.abs(pool[chosen, 0] - pool[chosen, 1]).mean() < 0.5  # 1.1 at random
    assert sorted(model.suggest_rows(pool[:4], 10)) == [0, 1, 2, 3]


def test_a_regressor_asks_where_it_has_no_rows(rng):
    X = rng.uniform(0, 1, (60, 1))
    model = mtml.AutoRegressor().fit(X, np.sin(6 * X[:, 0]) + 0.1 * rng.normal(size=60))
    pool = np.linspace(0, 1.5, 100)[:, None]
    assert pool[model.suggest_rows(pool, 3)].min() > 1


def test_a_task_with_no_rows_gets_as_many_suggestions_as_were_asked_for():
    X, y, tasks = draw(mtml.AutoClassifier)
    model = mtml.AutoClassifier(shared_labels=False).fit(X, y, tasks=tasks)
    model.add_task(task=9)
    assert len(set(model.suggest_rows(X[:21], 20, tasks=9))) == 20


def test_many_suggestions_are_the_best_of_all_batches_for_far_fewer_picks(rng, monkeypatch):
    X, y, _ = draw(mtml.AutoRegressor)
    model, pool = mtml.AutoRegressor().fit(X, y), rng.normal(size=(400, 5))
    picks, every, made = suggestion._picks, [], []

    def recorded(*arguments):
        every.extend(picks(*arguments))
        for pick in picks(*arguments):
            made.append(pick)
            yield pick

    monkeypatch.setattr(suggestion, "_TOGETHER", 40)
    monkeypatch.setattr(suggestion, "_picks", recorded)
    chosen = model.suggest_rows(pool, 80)
    assert chosen.tolist() == [row for _, row in sorted(every, key=lambda pick: -pick[0])[:80]]
    assert len(made) < 0.7 * len(every)
