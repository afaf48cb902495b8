"""Fitting on shards with Dask's local scheduler. `test_cluster.py` uses worker processes."""

import warnings
from operator import attrgetter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import mtml
from mtml.compute.shards import Shards
from mtml.core.sharding import by_task
from mtml.exceptions import DataWarning, MixedUnitsWarning, UninformativeTaskWarning, warn
from tests.support import matrices


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def rows(n_tasks=3, n_per_task=60, **options):
    X, y, tasks = mtml.datasets.make_tasks(
        n_tasks=n_tasks, n_per_task=n_per_task, drift=0.3, random_state=10, **options
    )
    order = np.random.default_rng(10).permutation(len(y))[: 9 * len(y) // 10]
    return X[order], y[order], tasks[order]


def both(X, y, tasks, **options):
    return [
        mtml.MultitaskBoostMetric(random_state=0, **options).fit(given, y, tasks=tasks)
        for given in (X, da.from_array(X, (70, -1)))
    ]


def gap(local, sharded):
    return np.linalg.norm(np.subtract(matrices(local), matrices(sharded))) / np.linalg.norm(
        matrices(local)
    )


@pytest.mark.parametrize("seed", range(10, 14))
def test_any_partitioning_gives_bounded_shards_of_whole_tasks(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(300, 4)), rng.integers(3, size=300)
    tasks = np.array([*"abcdefghijkl"])[rng.integers(-6, 12, size=300).clip(min=0)]  # "a" is large

    def chunks():
        cuts = np.sort(rng.integers(300, size=4))
        return tuple(np.diff([0, cuts[0], *cuts, 300]).tolist())  # the second is empty

    lazy = da.from_array(X, (chunks(), 3))
    unknown = lazy[da.ones(300, dtype=bool, chunks=lazy.chunks[:1])]
    assert np.isnan(unknown.shape[0])
    with dask.config.set({"mtml.shard-size": 60 * X[0].nbytes}):
        shards, names, sizes, bounds = by_task(
            unknown,
            da.from_array(y, (chunks(),)),
            da.from_array(tasks, (chunks(),)),
            None,
            {"ids": -np.arange(300)},
        )
    np.testing.assert_equal((names, sizes), np.unique(tasks, return_counts=True))
    assert 3 < len(shards) < len(names)
    for number, (table, vectors) in enumerate(dask.compute(*shards.delayed())):
        own = np.flatnonzero(np.isin(tasks, names[bounds[number] : bounds[number + 1]]))
        assert len(own) <= 60 or set(tasks[own]) == {"a"}
        np.testing.assert_equal(table, X[own])
        codes = np.searchsorted(names, tasks[own])
        np.testing.assert_equal(vectors, {"position": own, "y": y[own], "ids": -own, "task": codes})


def test_shards_of_a_frame_keep_its_types_and_every_level():
    table = pd.DataFrame({"x": [1.0, np.nan, 3, 4], "kind": [*"ppqr"], "site": [*"abab"]})
    lazy = dd.from_pandas(table, 2).astype({"kind": "category"})
    first, second = by_task(lazy, None, None, "site").shards.gather(attrgetter("X"))
    assert first.to_dict("list") == {"x": [1, 3], "kind": ["p", "q"]}
    assert second.kind.dtype == "category"
    assert second.x.isna().tolist() == [True, False]


def test_shards_map_gather_add_and_warn_once():
    def scale(value, own, common):
        warn("odd", DataWarning)
        return value * own + common

    shards = Shards.persist(map(dask.delayed, range(20))).map(scale, Shards.each(range(20)), 1)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        assert shards.gather(int) == [n * n + 1 for n in range(20)]
        assert shards.total(lambda value: (value, [value])) == (2490, shards.gather(int))
    assert [str(warning.message) for warning in raised] == ["odd"]


def test_dask_sees_the_size_of_what_a_shard_holds():
    shards = by_task(da.zeros((1000, 50)), None, None).shards
    assert 400_000 < dask.sizeof.sizeof(shards.parts[0].compute()) < 450_000


@pytest.mark.parametrize(
    ("n_tasks", "options"),
    [
        (3, {"lambda_task": 0.1, "max_iter": 12}),
        (3, {"lambda_task": {0: 0.01, 1: 0.02, 2: 0.03}, "lambda_shared": 0.1, "max_iter": 8}),
        (3, {"lambda_task": 0.1, "max_iter": 4, "task_weight": "balanced"}),
        (3, {"lambda_task": 0.1, "max_iter": 4, "task_weight": {0: 30.0}}),
        (1, {"max_iter": 20}),
    ],
)
def test_the_same_steps_give_the_local_metric(n_tasks, options):
    local, sharded = both(*rows(n_tasks), **options)
    assert gap(local, sharded) < 1e-7
    np.testing.assert_allclose(sharded.objective_history_, local.objective_history_, rtol=1e-8)
    np.testing.assert_allclose(sharded.mean_, local.mean_)


def test_steps_taken_at_once_lower_the_true_objective():
    X, y, tasks = rows(20, 12, n_classes=2)
    options = {"lambda_shared": 0.02, "lambda_task": 0.03, "n_targets": 12, "n_impostors": 12}
    metric = mtml.MultitaskBoostMetric(max_iter=60, **options).fit(da.from_array(X), y, tasks=tasks)
    margins = []
    for task in range(20):
        Z, labels = metric.transform(X[tasks == task], tasks=task), y[tasks == task]
        D, same = np.square(Z[:, None] - Z).sum(axis=2), labels[:, None] == labels
        is_triplet = (same & ~np.eye(len(Z), dtype=bool))[:, :, None] & ~same[:, None]
        margins.extend((D[:, None] - D[:, :, None])[is_triplet])
    shared = np.square(metric._fit.form.bases[0]).sum()
    own = np.trace(matrices(metric), axis1=1, axis2=2) - shared
    assert (own > 1e-6).sum() > 10
    objective = logsumexp(np.negative(margins)) + 20 * 0.02 * shared + 0.03 * own.sum()
    assert metric.objective_history_[-1] == pytest.approx(objective, rel=1e-9)
    assert (np.diff(metric.objective_history_) < 0).all()


def test_the_defaults_come_close_to_the_local_metric_on_a_frame(capsys, tmp_path):
    X, y, tasks = rows(6, 100)
    table = pd.DataFrame(X).add_prefix("x").assign(site=np.array([*"fedcba"])[tasks], y=y)
    lazy, model = (
        dd.from_pandas(table, 3),
        mtml.MultitaskBoostMetric(task_column="site", verbose=True),
    )
    sharded = model.fit(lazy.drop(columns="y"), lazy.y)
    assert "Boosting" in capsys.readouterr().err
    local = mtml.MultitaskBoostMetric(task_column="site").fit(table.drop(columns="y"), y)
    assert gap(local, sharded) < 0.05
    assert sharded.feature_names_in_.tolist() == local.feature_names_in_.tolist()
    mtml.save(sharded, tmp_path / "metric.mtml")
    np.testing.assert_equal(matrices(mtml.load(tmp_path / "metric.mtml")), matrices(sharded))


def test_a_warm_start_goes_on_and_an_idle_task_gets_the_shared_metric():
    X, y, tasks = rows()
    y = np.where(tasks == 1, 0, y)
    with pytest.warns(UninformativeTaskWarning, match="Task 1 "):
        local, sharded = both(X, y, tasks, lambda_task=0.1, max_iter=3, warm_start=True)
    before = matrices(sharded)
    for model, given in ((local, X), (sharded, da.from_array(X))):
        with pytest.warns(UninformativeTaskWarning):
            model.fit(given, y, tasks=tasks)
    assert gap(local, sharded) < 1e-7
    assert not np.allclose(before, matrices(sharded))


def test_a_workers_warning_reaches_the_caller_once():
    X, y, tasks = rows()
    X[:, 4] *= 1000
    model = mtml.MultitaskBoostMetric(lambda_shared=0.01, max_iter=2)
    with pytest.warns(MixedUnitsWarning, match="Column 4") as raised:
        model.fit(da.from_array(X), y, tasks=tasks)
    assert [warning.filename for warning in raised] == [__file__]


def test_bad_input_is_named():
    X, y, tasks = rows()
    lazy, table = da.from_array(X, (50, -1)), dd.from_pandas(pd.DataFrame(X).add_prefix("x"), 2)
    hole = np.where(np.arange(len(y)) == 150, np.nan, 0)
    for message, options, *arguments in [
        ("162 rows but y has 161", {}, lazy, da.from_array(y[1:]), tasks),
        ("162 rows but tasks has 161", {}, lazy, y, tasks[1:]),
        (
            "y has a missing value",
            {},
            table,
            dd.from_pandas(pd.Series(y, np.arange(162) + 5), 2),
            tasks,
        ),
        ("tasks has a missing value .* row 150", {}, lazy, y, da.from_array(tasks + hole, 9)),
        ("y has a missing value .* row 150", {}, lazy, y + hole, tasks),
        ("NaN at row 150, column 0", {}, lazy + hole[:, None], y, tasks),
        ("y is continuous", {}, lazy, y + 0.5, tasks),
        ("requires y", {}, lazy, None, tasks),
        ("no task has two classes", {}, lazy, 0 * y, tasks),
        ("not numbers: 'note'", {}, table.assign(note="a"), y, tasks),
        ("no rows", {}, lazy[:0], y[:0], tasks[:0]),
        ("rows and .*columns", {}, lazy[:, 0], y, tasks),
        ("rows and .*columns", {}, table.x0, y, tasks),
        ("set task_column", {}, table, y, "x0"),
        ("not among X's columns", {"task_column": "site"}, table, y, None),
        ("give only one", {"task_column": "x0"}, table, y, tasks),
        ("greedy=True cannot", {"greedy": True}, lazy, y, tasks),
        ("corrective=True cannot", {"corrective": True}, lazy, y, tasks),
        ("n_components=2 cannot", {"n_components": 2}, lazy, y, tasks),
    ]:
        model = mtml.MultitaskBoostMetric(**options)
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments[:2], tasks=arguments[2])
        assert not hasattr(model, "n_features_in_")
    for model in (mtml.BoostMetric(), mtml.AutoMetric(), mtml.Pooled(mtml.MultitaskBoostMetric())):
        with pytest.raises(TypeError, match=r"MultitaskBoostMetric.*compute"):
            model.fit(lazy, y)
