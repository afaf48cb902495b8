"""Dask: real worker processes on the loopback interface, and partitioned inputs."""

import threading
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of

import mtml
from mtml.solvers.boosting.sharded import ShardedBooster
from tests.support import as_frame, assert_close, fit, matrices, split

# The cluster's own teardown leaves sockets to the garbage collector.
pytestmark = [
    pytest.mark.xdist_group("cluster"),
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
    ),
]


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster, set_as_default=False) as client,
        client.as_current(),
    ):
        yield client


def executed(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_a_cluster_gives_the_local_results(client, monkeypatch):
    rows, sent, submit = split()[0], [], client.submit
    monkeypatch.setattr(
        client, "submit", lambda work, **options: sent.append(work) or submit(work, **options)
    )
    for model, n_sent in [
        (mtml.AutoMetric(cv=3, random_state=0), 2),  # the selection's sample, then all rows
        (mtml.BayesianMultitaskMetric(n_bases=2, max_iter=10, random_state=0), 1),
        (mtml.PerTask(mtml.BoostMetric(random_state=0)), 1),
    ]:
        local, before = matrices(fit(model, rows)), sum(executed(client).values())
        sent.clear()
        with joblib.parallel_config(backend="dask", client=client):
            np.testing.assert_array_equal(matrices(fit(model, rows)), local)
        assert sum(executed(client).values()) > before
        assert sum(isinstance(work, partial) for work in sent) == n_sent


def test_partitions_give_the_local_results(client):
    train, test = split()
    labels, table = np.array([*"abc"])[train.y], as_frame(test)
    model = mtml.MultitaskKNeighborsClassifier(mtml.MultitaskLDA(), task_column="site").fit(
        as_frame(train), labels
    )
    lazy = dd.from_pandas(table, 4).query("site == 'site 1'")  # so some partitions are empty
    table = table[300:]
    predicted = client.compute(model.predict(lazy)).result()
    assert predicted.index.equals(table.index)
    assert predicted.tolist() == model.predict(table).tolist()
    assert_close(client.compute(model.predict_proba(lazy)).result(), model.predict_proba(table))

    metric, X = fit(mtml.MultitaskLDA(), train), da.from_array(test.X, (250, 4))
    for tasks, given in (
        (test.tasks, da.from_array(test.tasks, 70)),
        (test.tasks, test.tasks),
        (1, 1),
    ):
        assert_close(
            client.compute(metric.transform(X, tasks=given)).result(),
            metric.transform(test.X, tasks=tasks),
        )
    with pytest.raises(TypeError, match="compute"):
        metric.fit(X, test.y)


@pytest.mark.slow
def test_losing_every_worker_changes_nothing(client):
    rows = split(600)[0]  # joblib would scatter the fold masks of this many rows

    def run():
        learner = mtml.MultitaskBoostMetric(max_iter=5, n_impostors=2)
        return mtml.compare(
            rows.X, rows.y, tasks=rows.tasks, learner=learner, cv=10, random_state=0
        )

    local, before = run(), sum(executed(client).values())
    done, interrupted = threading.Event(), []

    def restart():
        while not done.wait(0.02):
            if sum(executed(client).values()) > before + 2:
                interrupted.append(not done.is_set())
                client.restart_workers(list(executed(client)), timeout=60)
                return

    thread = threading.Thread(target=restart)
    thread.start()
    try:
        with joblib.parallel_config(backend="dask", client=client):
            remote = run()
    finally:
        done.set()
        thread.join()
    assert interrupted == [True]
    assert remote == local


def test_a_sharded_fit_survives_a_killed_worker_and_replays_little(client, monkeypatch):
    X, y, tasks = mtml.datasets.make_tasks(n_tasks=2, n_per_task=200, drift=0.3, random_state=10)
    table = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y), 3)
    lazy, y, tasks = table.drop(columns="y"), table.y, da.from_array(tasks, 90)
    model = mtml.MultitaskBoostMetric(max_iter=60, random_state=0)
    with dask.config.set(scheduler="sync"):
        undisturbed = matrices(model.fit(lazy, y, tasks=tasks))
    find, lineage, lost = ShardedBooster.find, [], []

    def find_and_kill(booster, threshold):
        lineage.append(client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
        if len(lineage) == 5:
            holders = client.who_has(futures_of(booster.stages.parts))
            lost.append(next(iter(holders.values()))[0])
            client.restart_workers(lost, timeout=60)
        return find(booster, threshold)

    monkeypatch.setattr(ShardedBooster, "find", find_and_kill)
    np.testing.assert_array_equal(matrices(model.fit(lazy, y, tasks=tasks)), undisturbed)
    assert lost[0] not in executed(client)
    assert lineage[4] < lineage[3]  # Dask has forgotten the earlier rounds


def test_a_sharded_predictor_answers_on_the_workers_after_losing_one(client, tmp_path):
    X, y, tasks = mtml.datasets.make_tasks(n_tasks=4, n_per_task=50, random_state=10)
    rows = da.from_array(X, (60, -1))
    model = mtml.AutoClassifier().fit(rows, y, tasks=tasks)
    expected = model.predict_proba(X, tasks=tasks)
    local = mtml.AutoClassifier().fit(X, y, tasks=tasks).predict_proba(X, tasks=tasks)
    assert np.abs(expected - local).mean() < 0.03
    holders = client.who_has(futures_of(model._parts.models.parts))
    client.restart_workers([next(iter(holders.values()))[0]], timeout=60)
    assert_close(client.compute(model.predict_proba(rows, tasks=tasks)).result(), expected)
    mtml.save(model, tmp_path / "m.mtml")
    assert_close(mtml.load(tmp_path / "m.mtml").predict_proba(X, tasks=tasks), expected)
