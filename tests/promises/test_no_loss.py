"""An update changes what was asked and nothing else, and no row meets another's label."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_info, threadpool_limits

import mtml
from tests.predictors.tables import draw, frame


def visits(seed=0):
    X, y, tasks = draw(mtml.AutoClassifier, 20, seed=seed)
    return frame(X, tasks).round(3).assign(y=y)


def held(path):
    return mtml.load(path).rows_


@pytest.mark.parametrize("make", [mtml.AutoClassifier, mtml.MultitaskKNeighborsClassifier])
def test_an_id_replaces_a_row_but_not_a_history(make):
    X, y, tasks = draw(mtml.AutoClassifier, 20)
    rows, subjects = (make().fit(X, y, tasks=tasks, ids=np.arange(60) // n) for n in (1, 2))
    assert len(rows.add_rows(X[:1], y[:1], tasks=0, ids=[0]).rows_.ids) == 60
    assert len(rows.add_rows(X[:1], y[:1], tasks=0, ids=[0], replace=False).rows_.ids) == 61
    assert len(subjects.add_rows(X[:1], y[:1], tasks=0, ids=[0]).rows_.ids) == 61
    assert len(subjects.add_rows(X[:1], y[:1], tasks=0, ids=[0], replace=True).rows_.ids) == 59


def test_a_second_visit_joins_a_first_that_was_fitted_as_a_group():
    X, y, tasks = draw(mtml.AutoClassifier, 20)
    model = mtml.AutoClassifier().fit(X, y, tasks=tasks, ids=range(60), groups=range(60))
    assert len(model.add_rows(X[:1] + 1, y[:1], tasks=0, ids=[0]).rows_.ids) == 61


def test_a_guessed_id_replaces_nothing_unasked(run):
    for week in (1, 2):
        visits(week).assign(No=range(1, 61)).to_csv(f"{week}.csv", index=False)
    run("fit 1.csv --label y --task site -o 1.mtml")
    with pytest.raises(ValueError, match="--replace"):
        run("add-rows 1.mtml 2.csv -o 2.mtml")
    for flag, size in (("--no-replace", 120), ("--replace", 60)):
        run(f"add-rows 1.mtml 2.csv {flag} -o 2.mtml")
        assert len(held("2.mtml").ids) == size


def test_no_name_is_given_twice(run):
    visits().to_csv("1.csv", index=False)
    visits(1).replace({"site": {"s0": "s3", "s1": "s3", "s2": "s3"}}).to_csv("2.csv", index=False)
    run("fit 1.csv --label y --task site -o 1.mtml")
    run("remove-rows 1.mtml --id 59 -o 2.mtml")
    run("add-task 2.mtml 2.csv -o 3.mtml")
    run("add-rows 3.mtml 1.csv -o 4.mtml")
    names = [str(name) for name in held("4.mtml").ids]
    assert len(set(names)) == len(names) == 179
    assert "59" not in names


def test_a_removal_keeps_to_the_task_that_was_meant(run):
    for site, rows in visits().groupby("site"):
        rows.drop(columns="site").assign(ticket=range(1, 21)).to_csv(f"{site}.csv", index=False)
    run("fit s0.csv s1.csv s2.csv --label y --id ticket -o 1.mtml")
    Path("erase").mkdir()
    for name in ("erase/s1.csv", "list.csv"):
        Path(name).write_text("ticket\n3\n4\n")
    run("remove-rows 1.mtml erase/s1.csv -o 2.mtml")
    assert np.unique(held("2.mtml").tasks, return_counts=True)[1].tolist() == [20, 18, 20]
    with pytest.raises(ValueError, match="several tasks"):
        run("remove-rows 1.mtml list.csv -o 3.mtml")
    run("remove-rows 1.mtml list.csv --all-tasks -o 3.mtml")
    assert len(held("3.mtml").ids) == 54
    model = mtml.load("1.mtml")
    with pytest.raises(ValueError, match="several tasks"):
        model.remove_rows(model.rows_.ids[:1])
    assert len(model.rows_.ids) == 60


def test_a_list_of_ids_with_no_heading_loses_none(run):
    visits().to_csv("t.csv", index=False)
    run("fit t.csv --label y --task site -o 1.mtml")
    Path("list.csv").write_text("3\n4\n")
    with pytest.raises(ValueError, match="above"):
        run("remove-rows 1.mtml list.csv -o 2.mtml")


def test_a_sheet_that_lacks_a_column_is_still_read(run):
    with pd.ExcelWriter("t.xlsx") as book:
        for site, rows in visits().groupby("site"):
            rows = rows if site == "s2" else rows.assign(notes="seen")
            rows.drop(columns="site").to_excel(book, sheet_name=site, index=False)
    run("fit t.xlsx --label y --ignore notes -o m.mtml")
    assert len(held("m.mtml").ids) == 60


def test_dask_keeps_labels_and_answers_with_their_rows(tmp_path):
    X, y, tasks = draw(mtml.AutoRegressor, 60, noise=0)
    table, labels = (
        frame(X, tasks).assign(key=range(180)),
        pd.DataFrame({"key": range(180), "y": y}),
    )
    columns, model = [*"abcde", "site"], mtml.AutoRegressor(task_column="site")
    with dask.config.set(num_workers=2):
        joined = dd.from_pandas(table, 6).merge(dd.from_pandas(labels, 6), on="key")
        assert model.fit(joined[columns], joined.y).score(table, y) > 0.95
        for rows in (joined, dd.from_pandas(table[::-1], 3)):
            with pytest.raises(ValueError, match="by position"):
                model.fit(rows[columns], y)
        for number, rows in enumerate(np.array_split(np.arange(180), 4)):
            table.iloc[rows].to_csv(tmp_path / f"{number}.csv", index=False)
        parts = dd.read_csv(tmp_path / "*.csv")
        found = parts.assign(guess=model.predict(parts)).compute()
    np.testing.assert_allclose(found.guess, model.predict(found), atol=1e-6)


def test_updates_from_several_threads_all_take_effect():
    X, y, tasks = draw(mtml.AutoClassifier, 40, 6)
    model, start = mtml.MultitaskLDA().fit(X[:80], y[:80], tasks=tasks[:80]), Barrier(4)

    def add(task):
        start.wait()
        model.add_task(X[tasks == task], y[tasks == task], task=task)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(2, 6)))
    assert sorted(model.tasks_) == list(range(6))


def test_a_fit_in_another_thread_leaves_the_limits_to_their_owner():
    X, y, tasks = draw(mtml.AutoClassifier)

    def limits():
        # Other tests load SCS, whose BLAS is built without threads.
        found = [it for it in threadpool_info() if it.get("threading_layer") != "disabled"]
        return [it["num_threads"] for it in found if it["user_api"] == "blas"]

    before = limits()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(mtml.AutoClassifier().fit, X, y, tasks=tasks).result()
        assert limits() == before
        with threadpool_limits(3, "blas"):
            assert set(limits()) == {3}


def test_the_task_scorer_takes_weights_and_tasks_that_lack_a_class():
    X, y, tasks = draw(mtml.AutoClassifier)
    kept = (tasks != 0) | (y != 0)
    scoring = {
        "loss": mtml.make_task_scorer("neg_log_loss"),
        "auc": mtml.make_task_scorer("roc_auc"),
    }
    folds = mtml.TaskStratifiedKFold(2, task_column="site", random_state=0)
    search = GridSearchCV(
        mtml.AutoClassifier(task_column="site"), {}, scoring=scoring, cv=folds, refit="loss"
    )
    search.fit(frame(X, tasks)[kept], y[kept], sample_weight=1 + np.arange(kept.sum()) % 2)
    assert -1.1 < search.best_score_ < 0
    assert search.cv_results_["mean_test_auc"] > 0.6
