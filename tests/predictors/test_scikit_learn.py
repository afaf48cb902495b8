"""The automatic models inside scikit-learn, on disk, and in other tools."""

import pickle

import dask.dataframe as dd
import faiss
import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mtml
from mtml import AutoClassifier, AutoRegressor
from mtml.exceptions import MissingTasksError
from tests.predictors.tables import answers, both, draw, frame

FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.mark.filterwarnings("ignore:Class .* never predicted:mtml.exceptions.DataWarning")
@parametrize_with_checks(
    [AutoClassifier(), AutoRegressor()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "copies of a row count once"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@both
def test_the_task_column_survives_model_selection(kind):
    X, y, tasks = draw(kind)
    table, model = frame(X, tasks), kind(task_column="site")
    search = GridSearchCV(model, {"metric": [mtml.Euclidean(), None]}, cv=FOLDS).fit(table, y)
    assert search.best_params_ == {"metric": None}
    train, test = next(FOLDS.split(X))
    expected = clone(model).fit(table.iloc[train], y[train]).predict(table.iloc[test])
    assert_array_equal(cross_val_predict(model, table, y, cv=FOLDS)[test], expected)


@both
def test_tasks_are_routed_and_never_dropped_silently(kind):
    X, y, tasks = draw(kind)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), kind()).fit(X, y, tasks=tasks)
        found = pipeline.predict(X, tasks=tasks)
        assert cross_val_score(kind(), X, y, cv=FOLDS, params={"tasks": tasks}).mean() > 0.6
        with pytest.raises(MissingTasksError):
            pipeline.predict(X)
    assert_allclose(found, kind().fit(X, y, tasks=tasks).predict(X, tasks=tasks), atol=0.01)


@both
def test_frames_come_out_and_partitions_go_in(kind):
    X, y, tasks = draw(kind)
    table = frame(X, tasks).set_axis(np.arange(90) + 100)
    model = kind(task_column="site").fit(table, y)
    parts = dd.from_pandas(table, npartitions=3)
    for method in {"predict", "predict_proba", "transform"} & set(dir(model)):
        call = getattr(model, method)
        assert_allclose(call(parts).compute(scheduler="sync"), call(table), atol=1e-10)
    mapped = model.set_output(transform="pandas").transform(table)
    assert list(mapped) == list(model.get_feature_names_out())
    assert mapped.index.equals(table.index)
    assert_array_equal(clone(model).fit_transform(table, y), mapped)


@both
@pytest.mark.parametrize(
    "options", [{}, {"shared_labels": False}, {"metric": mtml.MultitaskLDA()}], ids=str
)
def test_a_saved_model_is_the_same_bit_for_bit(kind, options, tmp_path):
    X, y, tasks = draw(kind)
    table = frame(X, tasks).assign(word=["x", "y", None] * 30)
    targets = np.where(np.arange(90) == 4, np.nan, y)
    model = kind(task_column="site", columns={"e": "ignore"}, **options)
    model.fit(table[:60], targets[:60], groups=np.arange(60) // 2)
    model.add_task(table[60:], y[60:], task="s2")
    mtml.save(model, tmp_path / "m.mtml")
    for copy in mtml.load(tmp_path / "m.mtml"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(answers(copy, table), answers(model, table))
        assert_array_equal(copy.transform(table), model.transform(table))
        assert_array_equal(copy.kneighbors(table), model.kneighbors(table))
        pd.testing.assert_frame_equal(copy.explain(table), model.explain(table))
        assert (copy.notes_, copy.n_unlabelled_) == (model.notes_, 1)
        assert repr(clone(copy)) == repr(model)
        assert copy.add_task(table[:9].assign(site="n"), y[:9], task="n").rows_.ids[-1] == 98


@pytest.mark.parametrize(
    "names",
    [[-1, 0, 1], [True, False, True], ["-", "none", "é\n"], [2**62, 2**62 + 1, 0]],
    ids=repr,
)
def test_odd_labels_and_tasks_are_ordinary(names, tmp_path):
    X, y, tasks = draw(AutoClassifier)
    y, tasks = np.array(names)[y], pd.Categorical(np.array(names)[tasks])
    model = AutoClassifier(class_weight={names[0]: 1.1}).fit(X, y, tasks=tasks)
    mtml.save(model, tmp_path / "m.mtml")
    copy = mtml.load(tmp_path / "m.mtml")
    assert_array_equal(copy.predict_proba(X, tasks=tasks), model.predict_proba(X, tasks=tasks))
    assert copy.predict(X, tasks=tasks).dtype == y.dtype
    assert copy.score(X, y, tasks=tasks) > 0.85


@both
@pytest.mark.parametrize("shared", ["auto", False])
def test_exports_agree_with_the_model(kind, shared, tmp_path):
    X, y, tasks = draw(kind)
    table = frame(X * [1, 100, 1, 0.01, 1] + 3, tasks).assign(word=list("xyz") * 30)
    model = kind(task_column="site", shared_labels=shared)
    model.fit(table, np.where(np.arange(90) % 10, y, np.nan))
    queries, path = table[30:60].assign(a=X[:30, 0] + 3), tmp_path / "file"
    encoded = np.asarray(model.encoder_.transform(queries.drop(columns="site")))
    mtml.export_transform(model, path, task="s1")
    with np.load(path) as file:
        mapped = (encoded - file["mean"]) @ file["components"].T
    assert_allclose(mapped, model.transform(queries), atol=1e-9)
    mtml.export_faiss(model, path, task="s1")
    squares, found = faiss.read_index(str(path)).search(encoded.astype(np.float32), 3)
    distances, expected = model.kneighbors(queries, 3)
    assert_array_equal(found, expected)
    assert_allclose(np.sqrt(squares), distances, rtol=1e-3)
    rows = model.transform(table.assign(site="s1"))
    assert_allclose(np.linalg.norm(rows[found] - mapped[:, None], axis=2), distances, rtol=1e-6)
    assert shared or (tasks[found] == 1).all()


@both
def test_the_metric_can_be_plotted(kind):
    X, y, tasks = draw(kind)
    table = frame(X, tasks)
    metric, rows = kind(task_column="site").fit(table, y).metric_, table.drop(columns="site")
    first, second, *pair = Figure().subplots(4)
    mtml.plot.feature_importance(metric, rows, task="s0", top=2, ax=first)
    assert {label.get_text() for label in first.get_yticklabels()} == {"a", "b"}
    mtml.plot.task_similarity(metric, rows, ax=second)
    assert {label.get_text()[:2] for label in second.get_yticklabels()} == {"s0", "s1", "s2"}
    mtml.plot.embedding(metric, rows, y > 0, task="s0", tasks=table.site, axes=pair)
    assert all(ax.has_data() for ax in pair)
