"""Inputs that break other metric learners."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import mtml
from benchmarks.common import traced_peak
from mtml.datasets import Rows, make_tasks
from mtml.exceptions import UninformativeTaskWarning
from mtml.learners.base import core_of
from tests.support import as_frame, assert_close, fit, knn_accuracy, matrices, on_a_few, split


def assert_usable(model):
    for task in model.tasks_:
        components = model.get_components(task)
        assert np.isfinite(components).all()
        assert components.any()


def test_beats_euclidean(learning, fitted, train, held_out):
    baseline = knn_accuracy(fit(mtml.Euclidean(), train), train, held_out)
    assert knn_accuracy(fitted, train, held_out) > baseline + 8


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e9)])
def test_scale_and_offset_do_not_matter(learning, fitted, train, held_out, scale, offset):
    moved = [rows._replace(X=rows.X * scale + offset) for rows in (train, held_out)]
    score = knn_accuracy(fit(learning, moved[0]), *moved)
    assert score == pytest.approx(knn_accuracy(fitted, train, held_out), abs=1)


def test_one_wild_cell_does_not_ruin_the_fit(learning, fitted, train, held_out):
    if isinstance(core_of(learning), mtml.ITML):
        pytest.skip("ITML's loss is steep in a similar pair's distance, even once that is clipped")
    train.X[5, 0] = -9999
    score = knn_accuracy(fit(learning, train), train, held_out)
    assert score > knn_accuracy(fitted, split()[0], held_out) - 5


def test_repeated_rows(learning, fitted, train, held_out):
    fit(learning, Rows(*(np.repeat(part, 4, axis=0) for part in train)))
    assert knn_accuracy(learning, train, held_out) > knn_accuracy(fitted, train, held_out) - 3


@pytest.mark.parametrize("kind", ["uint8", "bool", "float32", "read-only", "fortran"])
def test_array_kinds(learner, train, kind):
    X = np.round(10 * train.X + 128).clip(0, 255)
    X = (X > 128).astype(float) if kind == "bool" else X
    given = np.asfortranarray(X) if kind == "fortran" else X.astype(kind.replace("read-only", "d"))
    given.flags.writeable = kind != "read-only"
    expected = matrices(clone(learner).fit(X, train.y, tasks=train.tasks))
    Z = learner.fit_transform(given, train.y, tasks=train.tasks)
    assert Z.dtype == (np.float32 if kind == "float32" else np.float64)
    assert_close(matrices(learner), expected, 1e-5)
    np.testing.assert_array_equal(given, X)


@pytest.mark.parametrize(
    "convert",
    [
        lambda codes: np.array(["a", "b", "c"])[codes],
        lambda codes: pd.Series(np.array(["a", "b", "c"])[codes], dtype="category"),
        lambda codes: codes - 1,
        lambda codes: [("ward", int(code)) for code in codes],
        lambda codes: [[1, "a", frozenset()][code] for code in codes],
    ],
    ids=["text", "categorical", "negative", "tuples", "mixed"],
)
@on_a_few
def test_labels_and_tasks_of_any_type(learner, fitted, train, convert):
    learner.fit(train.X, convert(train.y), tasks=convert(train.tasks))
    assert_close(matrices(learner), matrices(fitted))


@on_a_few
def test_boolean_labels_and_tasks(learner, train):
    expected = matrices(clone(learner).fit(train.X, (train.y > 0) * 1, tasks=train.tasks))
    assert_close(matrices(learner.fit(train.X, train.y > 0, tasks=train.tasks > 0)), expected)


@pytest.mark.parametrize("size", [1, 2])
def test_a_tiny_class(learner, train, size):
    train.y[np.flatnonzero(train.y == 0)[:size]] = 9
    assert_usable(fit(learner, train))


@pytest.mark.parametrize("labels", [[0] * 10, [0, 1]], ids=["one class", "two rows"])
def test_an_uninformative_task_is_named_once(learning, train, labels):
    X, y = np.vstack([train.X, train.X[: len(labels)] + 0.1]), np.r_[train.y, labels]
    tasks = [*map(str, train.tasks), *["tiny"] * len(labels)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UninformativeTaskWarning)
        learning.set_params(handle_unknown="shared").fit(X, y, tasks=tasks)
    assert ["'tiny'" in str(warning.message) for warning in caught] == [True]
    assert_usable(learning)
    assert_close(learning.get_components("tiny"), learning.get_components("new"))


def test_nothing_to_learn(learning, train):
    for rows, cause in [
        (train._replace(y=train.tasks), "no task has two classes"),
        (train._replace(y=np.arange(120)), "no label occurs twice"),
        (train._replace(X=np.ones((120, 6))), "all rows of X are equal"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit(learning, rows)


@pytest.mark.parametrize("fault", ["two labels", "constant column", "copied column", "one feature"])
def test_degenerate_geometry(learner, train, fault):
    X = train.X
    if fault == "two labels":
        X[1] = X[0]
    elif fault == "constant column":
        X[:, 3] = 5
    elif fault == "copied column":
        X[:, 3] = X[:, 0]
    else:
        X = X[:, :1] + 3 * train.y[:, None]
        if getattr(learner, "n_components", None):
            learner.set_params(n_components=1)
    assert_usable(fit(learner, train._replace(X=X)))


@pytest.mark.parametrize(
    ("n_rows", "n_features"), [(15, 40), pytest.param(100, 10_000, marks=pytest.mark.slow)]
)
def test_more_features_than_rows(learning, n_rows, n_features):
    train, test = split(n_rows, 100, n_features=n_features, separation=n_features**0.3 * 2, noise=1)
    baseline = knn_accuracy(fit(mtml.Euclidean(), train), train, test)
    assert knn_accuracy(fit(learning, train), train, test) > baseline - 5
    assert_usable(learning)


@pytest.mark.filterwarnings("ignore:AutoMetric could hold out nothing")
def test_fewer_triplets_than_features(learner):
    X, y, tasks = make_tasks(n_per_task=4, n_classes=2, n_features=40, random_state=0)
    assert_usable(learner.fit(X, y, tasks=tasks))


def test_classes_far_apart(learner):
    train, test = split(separation=1000)
    assert knn_accuracy(fit(learner, train), train, test) == 100
    assert_usable(learner)


@pytest.mark.parametrize("weight", [None, "balanced", {1: 50}])
def test_a_small_task_beside_a_large_one(learning, weight):
    train, test = split(600, 100)
    train = Rows(*(part[:612] for part in train))
    assert_usable(fit(learning.set_params(task_weight=weight), train))
    small = [Rows(*(part[rows.tasks == 1] for part in rows)) for rows in (train, test)]
    assert knn_accuracy(learning, *small) >= knn_accuracy(fit(mtml.Euclidean(), train), *small)


@on_a_few
def test_reordered_columns_are_named(learner, train):
    frame = as_frame(train)
    learner.set_params(task_column="site").fit(frame, train.y)
    with pytest.raises(ValueError, match="Got 'x5', 'x4' in place of 'x4', 'x5'"):
        learner.transform(frame[["x0", "site", "x1", "x2", "x3", "x5", "x4"]])


@on_a_few
def test_reordered_columns_without_text_names(learner, train):
    frame = pd.DataFrame(train.X)
    with pytest.raises(ValueError, match="same order"):
        learner.fit(frame, train.y).transform(frame.iloc[:, ::-1])


def test_two_named_output_columns(learner, train):
    if "n_components" not in core_of(learner).get_params() or getattr(learner, "corrective", 0):
        pytest.skip("takes no n_components")
    core_of(learner).set_params(n_components=2)
    frame = as_frame(train).set_axis(range(120, 0, -1))
    Z = (
        learner.set_params(task_column="site")
        .set_output(transform="pandas")
        .fit_transform(frame, train.y)
    )
    assert Z.columns.tolist() == [f"{type(learner).__name__.lower()}{i}" for i in range(2)]
    assert Z.index.equals(frame.index)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e160, r"1e\+160")]
)
@on_a_few
def test_unusable_values_are_located(learner, fitted, train, value, message):
    train.X[7, 2] = value
    with pytest.raises(ValueError, match=f"{message} at row 7, column 2"):
        fit(learner, train)
    with pytest.raises(ValueError, match=f"{message} at row 7, column 2"):
        fitted.transform(train.X, tasks=train.tasks)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("field", ["y", "tasks"])
@on_a_few
def test_missing_labels_and_tasks_are_located(learner, train, field, missing):
    values = [*getattr(train, field)[:5], missing, *getattr(train, field)[6:]]
    with pytest.raises(ValueError, match=f"{field} has a missing value .* in row 5"):
        fit(learner, train._replace(**{field: values}))


@on_a_few
def test_malformed_inputs(learner, train):
    for rows, message in [
        (train._replace(y=train.y[1:]), "X has 120 rows but y has 119"),
        (train._replace(tasks=train.tasks[1:]), "X has 120 rows but tasks has 119"),
        (Rows(*(part[:0] for part in train)), "0 sample"),
        (train._replace(y=train.X[:, 0]), "y is continuous"),
        (train._replace(tasks=train.X[:, 0]), "non-integer float"),
        (train._replace(X=as_frame(train)), "not numbers: 'site'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(learner, rows)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"triplets": [[0, 1, 2], [0, 1, 120], [0, 1, -1]]}, r"\[1\] = \[0, 1, 120\] is out of"),
        ({"triplets": [[0, 1, -1]]}, "out of range"),
        ({"triplets": [[0, 1, 2], [0, 1, 60]]}, r"triplets\[1\] = \[0, 1, 60\] crosses tasks"),
        ({"triplets": [[0, 1, 0]]}, "same row twice"),
        ({"triplets": [[0, 1, 2.5]]}, "other than a row index"),
        ({"triplets": [[0, 1]]}, r"shape \(n, 3\)"),
        ({"pairs": [[0, 1], [3, 70]], "similar": [True, False]}, r"pairs\[1\] = \[3, 70\] crosses"),
        ({"pairs": [[0, 1]], "similar": [0.3]}, "must hold booleans"),
        ({"pairs": [[0, 1]]}, "go together"),
        ({}, "needs triplets"),
    ],
)
@on_a_few
def test_bad_constraints(learner, train, constraints, message):
    with pytest.raises(ValueError, match=message):
        learner.fit_constraints(train.X, tasks=train.tasks, **constraints)


def test_sparse_rows(learner, fitted, train, held_out):
    thin = [rows._replace(X=sparse.csr_matrix(rows.X)) for rows in (train, held_out)]
    if not learner.__sklearn_tags__().input_tags.sparse:
        with pytest.raises(TypeError, match="toarray"):
            fit(learner, thin[0])
        return
    assert knn_accuracy(fit(learner, thin[0]), *thin) > knn_accuracy(fitted, train, held_out) - 4
    assert not learner.mean_.any()


def test_sparse_rows_are_never_made_dense(learner, rng, monkeypatch):
    if not learner.__sklearn_tags__().input_tags.sparse:
        pytest.skip("needs dense rows")
    y, tasks, n_features = np.arange(2000) % 2, np.arange(2000) // 1000, 20_000
    words = np.c_[rng.integers(10, size=2000) + 10 * y, rng.integers(n_features, size=(2000, 3))]
    X = sparse.csr_array((np.ones(8000), (np.arange(8000) // 4, words.ravel())), (2000, n_features))
    dense_bytes = 4 * 2000 * n_features
    monkeypatch.setattr("mtml.solvers.boosting.settings._ROUNDS", 1)  # few dense factors
    if getattr(learner, "corrective", False):
        learner.set_params(max_iter=None, tol=2)
    assert traced_peak(learner.fit_transform, X, y, tasks=tasks)[1] < dense_bytes / 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::mtml.exceptions.ZeroMetricWarning")  # of fits cut short
def test_memory_is_linear_in_rows(learner):
    rows = make_tasks(n_per_task=32_500, n_features=20, random_state=0)
    if "LMNN" in repr(learner) or "GPML" in repr(learner):  # each search is quadratic in time
        core_of(learner).set_params(max_iter=2)
    assert traced_peak(fit, learner, rows)[1] < 1e9  # one task's n × n array would be 8e9


def test_running_out_of_iterations_warns(learner, train):
    core = core_of(learner)
    if not hasattr(core, "tol") or getattr(core, "corrective", True) is False:
        pytest.skip("has no convergence to reach")
    core.set_params(max_iter=2, tol=1e-9)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit(learner, train)


def test_pickle_and_clone(fitted, train):
    loaded = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(matrices(loaded), matrices(fitted))
    np.testing.assert_array_equal(matrices(fit(clone(loaded), train)), matrices(fitted))


def test_labels_whose_index_is_in_another_order_are_refused(train):
    X, y = pd.DataFrame(train.X), pd.Series(train.y)
    with pytest.raises(ValueError, match="index"):
        mtml.MultitaskLDA().fit(X, y.sort_values(), tasks=train.tasks)
