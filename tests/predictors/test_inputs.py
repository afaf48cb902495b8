"""Raw tables, hard inputs, and what must make no difference."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from mtml import AutoClassifier, AutoRegressor
from tests.predictors.tables import answers, both, draw, frame


def refitted(kind, X, y, tasks, **options):
    return answers(kind().fit(X, y, tasks=tasks, **options), X, tasks=tasks)


@both
def test_every_library_gives_the_same_predictions(kind):
    X, y, tasks = draw(kind)
    X[::7, 2] = np.nan
    table = frame(X, tasks).assign(word=["x", "y", None] * 30)
    expected = answers(kind(task_column="site").fit(table, y), table)
    for other in pl.from_pandas(table), pa.table(table), table.to_numpy():
        assert_allclose(answers(kind(task_column=5).fit(other, y), other), expected, atol=1e-9)


@pytest.mark.parametrize(
    "column",
    [
        lambda z: np.array(["u", "v", "w"])[z],
        lambda z: z == 1,
        lambda z: pd.Categorical.from_codes(z, ["low", "mid", "high"], ordered=True),
        lambda z: pd.Timestamp("2020-01-01") + pd.to_timedelta(400 * z, "D"),
        lambda z: [np.array([value, value == 1, 0.5]) for value in z],
        lambda z: np.where(z == 1, np.nan, np.arange(len(z)) % 7 / 3),
    ],
    ids=["words", "booleans", "ordered", "dates", "vectors", "gaps"],
)
@pytest.mark.filterwarnings(
    "ignore:Column 'signal' gives the label away:mtml.exceptions.DataWarning"
)
def test_each_kind_of_column_can_carry_the_signal(column, rng):
    z = rng.integers(0, 3, 200)
    table = pd.DataFrame({"noise": rng.normal(size=200), "signal": column(z)})
    model = AutoClassifier().fit(table[:80], z[:80] == 1)
    assert model.score(table[80:], z[80:] == 1) > 0.97
    assert model.feature_importances_.idxmax() == "signal"


@both
def test_columns_are_set_aside_overridden_and_found_by_name(kind):
    X, y, tasks = draw(kind)
    table = frame(X, tasks).assign(word=list("xyz") * 30, key=[f"P{i:04}" for i in range(90)])
    model = kind(task_column="site", columns={"a": "ignore"}).fit(table, y)
    assert "key" in " ".join(model.notes_)
    assert (model.feature_importances_[["a", "key", "site"]] == 0).all()
    assert model.feature_importances_.sum() == pytest.approx(1)
    changed = table.assign(a=0.0, key="new", extra=1).iloc[:, ::-1]
    assert_array_equal(answers(model, changed), answers(model, table))
    assert np.isfinite(answers(model, table.assign(word="unseen", b=np.nan))).all()
    with pytest.raises(ValueError, match="'b'"):
        model.predict(table.drop(columns="b"))


@both
@pytest.mark.parametrize("named", [False, True])
def test_unlabelled_rows_are_counted_and_keep_their_places(kind, named):
    X, y, tasks = draw(kind)
    known, ids = np.arange(90) % 5 != 4, np.array([f"r{i}" for i in range(90)])
    gappy, ids = np.where(known, y, None), ids if named else np.arange(90)
    model = kind().fit(X[:60], gappy[:60], tasks=tasks[:60], ids=ids[:60] if named else None)
    assert model.n_unlabelled_ == 12
    assert "12" in model.notes_[-1]
    kept = np.flatnonzero(known[:60])
    expected = refitted(kind, X[kept], y[kept], tasks[kept])
    assert_allclose(answers(model, X[kept], tasks=tasks[kept]), expected)
    model.add_task(X[60:], gappy[60:], task=2, ids=ids[60:] if named else None)
    assert model.n_unlabelled_ == 18
    assert_array_equal(model.rows_.ids, ids[known])
    nearest = model.kneighbors(X[known], 1, False, tasks=tasks[known])
    assert_array_equal(nearest[:, 0], np.flatnonzero(known))
    lines = model.explain(X, tasks=tasks)
    assert_array_equal(lines.target, pd.Series(y, ids)[lines.id])


@both
def test_row_order_units_copies_and_batches_make_no_difference(kind, rng):
    X, y, tasks = draw(kind)
    model, order = kind().fit(X, y, tasks=tasks), rng.permutation(90)
    expected = answers(model, X, tasks=tasks)
    assert_allclose(refitted(kind, X[order], y[order], tasks[order]), expected[order], atol=1e-9)
    copies = np.tile(np.arange(90), 4)
    assert_allclose(refitted(kind, X[copies], y[copies], tasks[copies])[:90], expected, atol=0.01)
    for other in X * 1e-6, X + 1e9, X * [1e-12, 100, 1e6, 1, 1e12]:
        assert_allclose(refitted(kind, other, y, tasks), expected, atol=0.01)
    singly = [answers(model, X[[row]], tasks=tasks[row])[0] for row in range(0, 90, 9)]
    assert_allclose(singly, expected[::9], atol=1e-10)
    many = answers(model, np.tile(X, (20, 1)), tasks=np.tile(tasks, 20))
    assert_allclose(many[-90:], expected, atol=1e-10)


def test_the_names_of_classes_and_tasks_make_no_difference():
    X, y, tasks = draw(AutoClassifier)
    expected = refitted(AutoClassifier, X, y, tasks)
    renamed = refitted(AutoClassifier, X, np.array(["z", "x", "y"])[y], tasks)
    assert_allclose(renamed[:, [2, 0, 1]], expected, atol=1e-5)
    assert_allclose(refitted(AutoClassifier, X, y, -tasks), expected, atol=0.04)  # other halves


@pytest.mark.parametrize(("unit", "zero"), [(1e-12, 0), (1e12, 0), (1, 1e9), (1e-170, 0)])
def test_the_targets_units_make_no_difference(unit, zero):
    X, y, tasks = draw(AutoRegressor)
    found = (refitted(AutoRegressor, X, y * unit + zero, tasks) - zero) / unit
    assert_allclose(found, refitted(AutoRegressor, X, y, tasks), atol=0.01)


@both
@pytest.mark.parametrize("unit", [1e-320, 1e307])
def test_the_weights_units_make_no_difference(kind, unit):
    rows = draw(kind)
    assert_allclose(refitted(kind, *rows, sample_weight=np.full(90, unit)), refitted(kind, *rows))


@both
@pytest.mark.parametrize("dtype", [np.uint8, bool, int, np.float32])
def test_any_dtype_and_layout_is_as_good_as_float64(kind, dtype):
    X, y, tasks = draw(kind)
    X = np.asfortranarray(X > 0 if dtype is bool else (X * 30 + 128).astype(dtype))
    X.flags.writeable = False
    expected = refitted(kind, X.astype(float), y, tasks)
    assert_allclose(refitted(kind, X, y, tasks), expected, atol=0.01)


@both
@pytest.mark.parametrize("shared", ["auto", False])
@pytest.mark.filterwarnings("ignore::mtml.exceptions.UninformativeTaskWarning")
def test_degenerate_tasks_rows_and_columns_give_finite_answers(kind, shared):
    X, y, tasks = draw(kind)
    X[:, 2], X[:, 3], X[1], y[:2], y[2] = 7, X[:, 0], X[0], [0, 1], 5
    tasks[60:62], tasks[62], tasks[63:70], y[63:70] = 3, 4, 5, 1
    for columns in X, X[:, :1]:
        model = kind(shared_labels=shared).fit(columns, y, tasks=tasks)
        assert np.isfinite(answers(model, columns, tasks=tasks)).all()
        assert np.isfinite(model.transform(columns, tasks=tasks)).all()
        assert model.feature_importances_.sum() == pytest.approx(1)
        assert model.explain(columns, tasks=tasks).row.nunique() == 90


@pytest.mark.parametrize("value", [0, 0.1, -3e11])
@pytest.mark.filterwarnings("ignore::mtml.DataWarning")
def test_a_constant_target_is_predicted_with_no_doubt(value):
    X, _, tasks = draw(AutoRegressor)
    assert_allclose(refitted(AutoRegressor, X, np.full(90, value), tasks), value, rtol=1e-9)


def test_tasks_with_a_constant_target_do_not_narrow_the_others_intervals():
    X, y, tasks = draw(AutoRegressor, 40, 8)
    model = AutoRegressor(shared_labels=False).fit(X, np.where(tasks < 2, y, 1.0), tasks=tasks)
    X, y, tasks = draw(AutoRegressor, 300, 2, seed=1)
    low, high = model.predict_interval(X, tasks=tasks).T
    assert np.mean((low < y) & (y < high)) > 0.82


@both
@pytest.mark.parametrize("shape", [(15, 40), pytest.param((200, 10_000), marks=pytest.mark.slow)])
def test_more_columns_than_rows(kind, shape, rng):
    y = np.arange(2 * shape[0]) % 2
    shift = 3 if shape[1] < 100 else 2  # or one column in so many would give the label away
    X = rng.normal(size=(len(y), shape[1])) + shift * y[:, None] * (np.arange(shape[1]) % 8 == 0)
    size = shape[0]
    model = kind().fit(X[:size], y[:size], tasks=np.arange(size) % 3 == 0)
    assert np.mean((model.predict(X[size:], tasks=True) > 0.5) == y[size:]) > 0.9
    assert model.kneighbors(X[:1], 1, False, tasks=True) == 0
    assert len(model.explain(X[:2], tasks=True)) == 10


def test_many_classes_far_apart(rng):
    y = np.tile(np.arange(80), 4)
    X = rng.normal(size=(80, 6))[y] + 0.03 * rng.normal(size=(320, 6))
    shares = AutoClassifier().fit(X[:240], y[:240]).predict_proba(X[240:])
    assert np.median(shares.diagonal()) > 0.9
    assert ((shares > 0) & (shares < 1)).all()


def put(values, value):
    values = values.astype(float)
    values[7] = value
    return values


@both
def test_bad_input_is_named_and_leaves_the_earlier_model_whole(kind):
    X, y, tasks = draw(kind)
    model = kind().fit(X, y, tasks=tasks)
    expected = answers(model, X, tasks=tasks)
    mistakes = [
        ({"X": put(X, np.inf)}, "row 7"),
        ({"X": put(X, 1e160)}, "row 7"),
        ({"X": np.ones((90, 2))}, "nothing to learn|no usable|equal"),
        ({"X": X[:0], "y": y[:0], "tasks": None}, "0 sample|no rows|empty"),
        ({"X": sparse.csr_array(X)}, "toarray"),
        ({"y": y[1:]}, "89"),
        ({"y": np.full(90, np.nan)}, "no row has a target"),
        ({"y": put(y, np.inf)}, "row 7|inf"),
        ({"tasks": put(tasks, np.nan)}, "7"),
        ({"sample_weight": put(np.ones(90), -1)}, "row 7"),
        ({"groups": tasks[1:]}, "89"),
        ({"ids": tasks[1:]}, "89"),
    ]
    if kind is AutoClassifier:
        mistakes += [({"y": X[:, 0]}, "continuous"), ({"y": tasks}, "two classes")]
        mistakes += [({"y": np.arange(90)}, "twice")]
    else:
        mistakes += [({"y": np.array(["low", "high"] * 45)}, "AutoClassifier")]
    for change, message in mistakes:
        with pytest.raises((ValueError, TypeError), match=message):
            model.fit(**{"X": X[:, :3], "y": y, "tasks": tasks} | change)
        assert_array_equal(answers(model, X, tasks=tasks), expected)
    for arguments, task in ((X, y), 0), ((X[:, :2], y), 9), ((X, y[1:]), 9), ((None, y), 9):
        with pytest.raises(ValueError, match=r"already|features|89|without X"):
            model.add_task(*arguments, task=task)
    assert list(model.tasks_) == list(model.metric_.tasks_) == [0, 1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"class_weight": "equal"},
        {"class_weight": {0: -1}},
        {"class_weight": {0: np.nan}},
        {"class_weight": {"cat": 2}},
        {"task_weight": {9: 2}},
        {"metric": "lda"},
        {"time_budget": -1},
        {"borrow_neighbors": True, "shared_labels": False},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    X, y, tasks = draw(AutoClassifier)
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        AutoClassifier(**options).fit(X, y, tasks=tasks)
