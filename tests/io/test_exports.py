"""What is written must agree with the model, or be refused by name."""

import re

import faiss
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

import mtml
from mtml.exceptions import ModelFileError, NarrowTransformWarning, UninformativeTaskWarning
from tests.support import assert_close

X, y, tasks = mtml.datasets.make_tasks(random_state=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def exported(model, path, rows, task=None):
    mtml.export_transform(model, path, task=task)
    with np.load(path) as file:
        return (rows - file["mean"]) @ file["components"].T


class CappedScaler(StandardScaler):
    def transform(self, X, copy=None):
        return super().transform(X, copy).clip(-1, 1)


@pytest.mark.parametrize(
    "step",
    [MaxAbsScaler(), MinMaxScaler((-1, 2)), RobustScaler(), StandardScaler(), PCA(4, whiten=True)],
    ids=str,
)
def test_linear_steps_are_folded_in(step, path):
    model = make_pipeline(step, mtml.MultitaskLDA()).fit(X, y)
    assert_close(exported(model, path, 3 * X), model.transform(3 * X))


# MaxAbsScaler cannot clip in older releases of scikit-learn.
CLIPPING = [
    kind(clip=True) for kind in (MaxAbsScaler, MinMaxScaler) if "clip" in kind().get_params()
]


@pytest.mark.parametrize("export", [mtml.export_transform, mtml.export_faiss])
@pytest.mark.parametrize("step", [*CLIPPING, CappedScaler()], ids=str)
def test_clipping_steps_are_refused(step, export, path):
    model = mtml.MultitaskNearestNeighbors(make_pipeline(step, mtml.MultitaskLDA())).fit(X, y)
    with pytest.raises(ValueError, match=type(step).__name__):
        export(model, path)
    assert not path.exists()


@pytest.mark.parametrize("scaled", [False, True], ids=["raw", "scaled"])
@pytest.mark.parametrize("offsets", [(0, 0), (1e5, 1e5), (1e5, -1e5)], ids=str)
def test_faiss_finds_the_models_neighbours_far_from_the_origin(offsets, scaled, path, rng):
    rows = (X + np.array(offsets)[tasks, None]).astype(np.float32).astype(float)
    metric = make_pipeline(StandardScaler(), mtml.Euclidean()) if scaled else mtml.MultitaskLDA()
    model = mtml.MultitaskNearestNeighbors(metric).fit(rows, y, tasks=tasks)
    for task, offset in enumerate(offsets):
        queries = (offset + 3 * rng.normal(size=(100, 6))).astype(np.float32)
        mtml.export_faiss(model, path, task=task)
        squares, found = faiss.read_index(str(path)).search(queries, 3)
        distances, expected = model.kneighbors(queries.astype(float), 3, tasks=task)
        np.testing.assert_allclose(np.sqrt(squares), distances, rtol=1e-4)
        np.testing.assert_array_equal(found, expected)


def test_an_unknown_task_that_may_not_borrow_gets_an_empty_index(path):
    metric = mtml.MultitaskLDA(shared_labels=False)
    model = mtml.MultitaskNearestNeighbors(metric, handle_unknown="shared").fit(X, y, tasks=tasks)
    with pytest.warns(UninformativeTaskWarning, match="no rows"):
        mtml.export_faiss(model, path, task=7)
    assert faiss.read_index(str(path)).ntotal == 0


@pytest.fixture(scope="module")
def class_specific():
    metric = mtml.MultitaskBoostMetric(max_iter=30, random_state=0)
    return mtml.ClassSpecificKNeighborsClassifier(metric).fit(X, y, tasks=tasks)


@pytest.mark.parametrize("task", [0, 1])
def test_class_specific_metrics_give_the_distances_that_vote(class_specific, task, path):
    query = X[0] + 0.5
    (distances,), (rows,) = class_specific.kneighbors([query], 60, tasks=task)
    for label in range(3):
        cell, members = (task, label), y[rows] == label
        points = np.vstack([query, X[rows[members]]])
        for Z in (
            class_specific.metric_.transform(points, tasks=[cell] * len(points)),
            exported(class_specific, path, points, cell),
        ):
            assert_close(np.linalg.norm(Z[1:] - Z[0], axis=1), distances[members], 1e-5)


@pytest.mark.parametrize("task", [0, (0, 1)], ids=str)
def test_a_class_specific_classifier_has_no_faiss_index(class_specific, task, path):
    with pytest.raises((TypeError, ValueError), match=r"(?i)class.?specific"):
        mtml.export_faiss(class_specific, path, task=task)
    assert not path.exists()


def test_a_file_with_bytes_cut_from_anywhere_is_refused(path):
    mtml.save(mtml.MultitaskNearestNeighbors(mtml.Euclidean()).fit(X[:20]), path)
    whole = path.read_bytes()
    for start in np.linspace(0, len(whole) - 1, 60).astype(int):
        for length in (1, 100, len(whole)):
            path.write_bytes(whole[:start] + whole[start + length :])
            with pytest.raises(ModelFileError):
                mtml.load(path)


@pytest.mark.parametrize(
    ("old", "new"), [(b"<f8", b"<f4"), (b"(2000, 6)", b"(1000, 6)"), (b"6), }", b"6(, }")], ids=str
)
def test_a_changed_byte_in_the_header_of_a_large_array_is_refused(old, new, path, rng):
    """The archive's checksum is only compared once an array has been read to its end."""
    model = mtml.MultitaskNearestNeighbors(mtml.Euclidean()).fit(rng.normal(size=(2000, 6)))
    mtml.save(model, path)
    whole = path.read_bytes()
    header = re.search(rb"\{'descr'[^}]*\(2000, 6\), \}", whole)[0]
    path.write_bytes(whole.replace(header, header.replace(old, new)))
    with pytest.raises(ModelFileError):
        mtml.load(path)


@pytest.mark.parametrize(
    "model",
    [
        mtml.MultitaskKNeighborsClassifier(mtml.MultitaskLDA(), n_neighbors=3, random_state=0),
        mtml.ClassSpecificKNeighborsClassifier(mtml.MultitaskBoostMetric(max_iter=10)),
    ],
    ids=["plain", "class-specific"],
)
def test_variable_width_strings_are_saved(model, path):
    text = np.dtypes.StringDType()
    labels, sites = np.array(["ill", "well", "ünsure"], text)[y], np.array(["n", "sw"], text)[tasks]
    model = clone(model).fit(X, labels, tasks=sites)
    mtml.save(model, path)
    loaded = mtml.load(path)
    assert loaded.classes_.tolist() == ["ill", "well", "ünsure"]
    assert loaded.tasks_.tolist() == ["n", "sw"]
    assert loaded.predict(X, tasks=sites).tolist() == model.predict(X, tasks=sites).tolist()


def test_one_file_holds_every_tasks_transform(path):
    names = np.array(["west", "east"], object)[tasks]
    model = mtml.MultitaskNearestNeighbors(make_pipeline(StandardScaler(), mtml.MultitaskLDA()))
    mtml.export_transform(model.fit(X, y, tasks=names), path)
    with np.load(path) as file:
        assert file["tasks"].tolist() == ["east", "west"]
        for task, L in zip(file["tasks"].tolist(), file["components"], strict=True):
            expected = model.metric_[-1].transform(model.metric_[0].transform(X), tasks=task)
            assert_close((X - file["mean"]) @ L.T, expected)


def test_names_that_read_the_same_are_refused(path):
    model = mtml.Euclidean().fit(X, tasks=np.array([(1, 2), "(1, 2)"], object)[tasks])
    with pytest.raises(ValueError, match="read the same"):
        mtml.export_transform(model, path)


def indexes(model, path):
    mtml.export_faiss(model, path)
    with np.load(path) as file:
        names = enumerate(file["tasks"].tolist())
        return {task: faiss.deserialize_index(file[f"index_{i}"]) for i, task in names}


@pytest.mark.parametrize("borrow", [False, True])
def test_one_file_holds_every_tasks_index_after_updates(borrow, path, rng):
    model = mtml.MultitaskKNeighborsClassifier(mtml.MultitaskLDA(), borrow_neighbors=borrow)
    model.fit(X, y, tasks=tasks).remove_rows([0, 7, 61])
    queries = (3 * rng.normal(size=(20, 6))).astype(np.float32)
    for task, index in indexes(model, path).items():
        expected = model.kneighbors(queries.astype(float), 4, False, tasks=task)
        np.testing.assert_array_equal(index.search(queries, 4)[1], expected)
        held = set(index.search(queries[:1], len(X))[1][0]) - {-1}
        assert held == set(np.flatnonzero(tasks == task)) - {0, 7, 61}


def test_a_wide_newcomer_is_exported_whole(path, rng):
    labels = np.arange(120) % 12
    new = 3 * rng.normal(size=(12, 6))[labels] + rng.normal(size=(120, 6))
    model = mtml.MultitaskNearestNeighbors(mtml.MultitaskLDA()).fit(X, y % 2)
    model.add_task(new, labels, task=1)
    expected = model.kneighbors(new[:9] + 0.5, 4, tasks=1)
    squares, found = indexes(model, path)[1].search(np.float32(new[:9] + 0.5), 4)
    np.testing.assert_array_equal(found, expected[1])
    assert_close(np.sqrt(squares), expected[0], 1e-4)
    with pytest.warns(NarrowTransformWarning):
        mtml.export_transform(model, path, task=1, full=False)
    mtml.export_transform(model, path)
    with np.load(path) as file:
        for task, L in enumerate(file["components"]):
            assert_close(L.T @ L, model.metric_.get_mahalanobis_matrix(task))
