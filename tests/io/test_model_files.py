import inspect
import json
import pickle
import re
import zipfile
from dataclasses import dataclass
from datetime import date

import faiss
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, QuantileTransformer, RobustScaler, StandardScaler

import mtml
from mtml.core.state import RECORDS
from mtml.exceptions import ModelFileError
from mtml.io.codec import decode
from tests.support import LEARNERS, as_frame, assert_close, fit, matrices, split


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mtml"


def header_of(path):
    with np.load(path) as file:
        return json.loads(file["header"].tobytes())


@pytest.mark.parametrize("name", LEARNERS)
def test_a_round_trip_changes_nothing(name, path):
    rows = split(18, n_features=4)[0]
    mtml.save(model := fit(clone(LEARNERS[name]), rows), path)
    loaded = mtml.load(path)
    np.testing.assert_array_equal(matrices(loaded), matrices(model))
    assert repr(clone(loaded)) == repr(model)
    ours, theirs = (m.add_task(rows.X[:18], rows.y[:18], task=5) for m in (model, loaded))
    assert_close(matrices(theirs), matrices(ours))


def test_files_hold_declared_names_only(path, monkeypatch):
    @dataclass
    class Renamed:
        a: object
        b: object
        c: object
        d: object

    model = fit(mtml.MultitaskLDA(), split()[0])
    model._cache = object()
    mtml.save(model, path)
    assert not re.search(r'"_\w|mtml\.', json.dumps(header_of(path)))
    with np.load(path) as file:
        form = header_of(path)["model"]["state"]["fit"]["fields"]["form"]
        monkeypatch.setitem(RECORDS, "MetricForm", RECORDS["MetricForm"]._replace(cls=Renamed))
        assert decode(form, dict(file)).d == len(model.get_components(0))


def test_every_field_of_a_record_is_declared():
    transient = {
        "Fit": ["diagnostics"],
        "Model": ["whole", "dtype", "ready"],
        "Shards": ["models", "bounds", "sizes", "centres", "holders"],
    }
    for record in RECORDS.values():
        unstored = list(inspect.signature(record.cls).parameters)[len(record.keys) :]
        assert unstored == transient.get(record.name, [])


def test_odd_labels_sparse_rows_and_seeds(path):
    X, y, tasks = split()[0]
    y, tasks = [[date(2020, 1, 1), ("a", 1), "b"][code] for code in y], [[1, "1"][t] for t in tasks]
    metric = mtml.MultitaskBoostMetric(task_weight={1: 2.0}, random_state=np.random.default_rng(0))
    model = mtml.MultitaskKNeighborsClassifier(
        metric, n_neighbors=3, random_state=np.random.RandomState(0)
    )
    mtml.save(model.fit(sparse.csr_array(X), y, tasks=tasks), path)
    assert (
        mtml.load(path).predict(X, tasks=tasks).tolist() == model.predict(X, tasks=tasks).tolist()
    )


def test_a_loaded_chain_goes_on(path):
    rows = split()[0]
    mtml.save(model := fit(clone(LEARNERS["bayes"]).set_params(warm_start=True), rows), path)
    np.testing.assert_array_equal(
        fit(mtml.load(path), rows).get_components(0), fit(model, rows).get_components(0)
    )


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    rows = split()[0]
    mtml.save(model := fit(mtml.Euclidean(), rows), path)
    before = path.read_bytes()
    other = mtml.MultitaskNearestNeighbors(
        make_pipeline(QuantileTransformer(n_quantiles=9), mtml.Euclidean())
    )
    with pytest.raises(TypeError, match="Cannot save a QuantileTransformer"):
        mtml.save(fit(other, rows), path)
    with pytest.raises(NotFittedError):
        mtml.save(mtml.Euclidean(), path)

    def interrupted(file, values, **options):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mtml.save(model, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_bad_files_are_refused(path, tmp_path):
    mtml.save(fit(mtml.MultitaskLDA(), split()[0]), path)
    whole, header = path.read_bytes(), header_of(path)

    def archive(**entries):
        with zipfile.ZipFile(tmp_path / "made", "w", zipfile.ZIP_DEFLATED) as made:
            for name, values in entries.items():
                with made.open(f"{name}.npy", "w") as file:
                    np.save(file, values)
        return (tmp_path / "made").read_bytes()

    def with_header(**changes):
        return archive(header=np.frombuffer(json.dumps(header | changes).encode(), np.uint8))

    flipped = bytearray(whole)
    flipped[whole.index(b"written_by")] ^= 1
    for content, message in [
        (b"", "not an mtml model"),
        (pickle.dumps(1), "not an mtml model"),
        (archive(X=np.ones(3)), "no header"),
        (whole[: len(whole) // 2], "truncated or damaged"),
        (bytes(flipped), "truncated or damaged"),
        (with_header(version=99), "version 99, from a newer mtml"),
        (with_header(model={"estimator": "save", "options": {}, "state": {}}), "unknown class"),
        (archive(header=np.zeros(10**7, np.uint8)), "too large"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=message):
            mtml.load(path)


@pytest.mark.parametrize(
    "steps",
    [[], [StandardScaler(), PCA(4, whiten=True)], [MinMaxScaler()], [RobustScaler()]],
    ids=str,
)
def test_exports_match_the_model(steps, path):
    train, test = (rows._replace(X=rows.X * 3 + 10) for rows in split())
    search = mtml.MultitaskNearestNeighbors(
        make_pipeline(*steps, mtml.MultitaskBoostMetric()), task_column="site"
    )
    distances, rows = search.fit(as_frame(train), train.y).kneighbors(
        as_frame(test).assign(site="site 1")
    )

    mtml.export_transform(search, path, task="site 1")
    with np.load(path) as file:
        assert file["features"].tolist() == [f"x{i}" for i in range(6)]
        Z = (test.X - file["mean"]) @ file["components"].T
    assert_close(
        Z,
        search.metric_[-1].transform(
            search._preprocess(as_frame(test).drop(columns="site")), tasks="site 1"
        ),
    )

    mtml.export_faiss(search, path, task="site 1")
    squares, found = faiss.read_index(str(path)).search(test.X.astype(np.float32), 5)
    assert_close(squares, distances**2, 1e-4)
    assert (found == rows).mean() > 0.995  # float32 may swap near ties
