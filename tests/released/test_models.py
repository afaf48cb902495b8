"""Model files of every format version keep giving what they gave, and can be trained further."""

import json
import re

import numpy as np
import pytest
from sklearn.base import clone

import mtml
from tests.released import usage
from tests.released.usage import HERE, NEW_X, NEW_Y, TASKS, TRIPLETS, X, Y

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::mtml.exceptions.NarrowTransformWarning",
    "ignore::mtml.exceptions.NoGainWarning",
)
FACTS = re.compile(r"'[^']*'|\d+")
TOLERANCE = 1e-4  # of an output's largest entry, since some are computed in float32
# A model that is cut to a rank finds its axes on use, as eigenvectors, whose signs LAPACK chooses.
UNSIGNED = re.compile(r"(boost-(truncate|sromu)|cli-standardize).*(/transform|components|/z\d)$")


def stored(*patterns, but=()):
    paths = [path for p in patterns for path in sorted(HERE.glob(f"version-*/{p}.mtml"))]
    assert paths
    paths = [path for path in paths if path.stem not in but]
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def recorded(path):
    return json.loads(path.with_suffix(".json").read_text())


def assert_same(found, expected, where=""):
    """Compare with a record. A later release may have more attributes and methods."""
    if isinstance(expected, dict):
        assert set(expected) <= set(found), where
        for key, value in expected.items():
            assert_same(found[key], value, f"{where}/{key}")
    elif isinstance(expected, list) and where.endswith(("kneighbors", "export_transform")):
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where}/{place}")
    elif where.endswith("/notes_"):  # their wording may change, but not their names and counts
        assert [*map(FACTS.findall, found)] == [*map(FACTS.findall, expected)], where
    elif (values := np.array(expected)).dtype.kind == "f":
        if UNSIGNED.match(where):
            found, values = np.abs(found), np.abs(values)
        margin = TOLERANCE * np.abs(values[np.isfinite(values)]).max(initial=0)
        np.testing.assert_allclose(found, values, 0, margin, err_msg=where, strict=True)
    else:
        assert repr(found) == repr(expected), where  # so that the label 1 is not 1.0


def assert_as_recorded(path, record):
    model, name = mtml.load(path), path.stem
    assert record["class"] in [kind.__name__ for kind in type(usage.last_step(model)).__mro__]
    assert_same(usage.attributes(model), record["attributes"], name)
    assert_same(usage.answers(model, record["tasks"]), record["answers"], name)
    if "printed" in record:
        assert_same(usage.printed(path), record["printed"], name)


def saved(model, path):
    mtml.save(model, path)
    return path


def matrices(model):
    return np.array([model.get_mahalanobis_matrix(task) for task in model.tasks_])


@stored("*")
def test_loaded(path):
    assert_as_recorded(path, recorded(path))


@stored("raw/*")
def test_raw_cells_get_the_same_answers(path, tmp_path):
    for each in (path, saved(mtml.load(path), tmp_path / path.name)):
        assert_same(usage.raw_answers(each), recorded(path), path.stem)


@stored("*")
def test_saved_again(path, tmp_path):
    assert_as_recorded(saved(mtml.load(path), tmp_path / path.name), recorded(path))


@stored("*", but=["class-specific", "process-metric", "adapter", "adapter-queries"])
def test_add_task_leaves_the_other_tasks(path, tmp_path):
    model, record = mtml.load(path), recorded(path)
    end, task = usage.last_step(model), "east" if isinstance(record["tasks"][0], str) else 7
    labels = end.classes_[NEW_Y] if hasattr(end, "classes_") else NEW_Y
    end.add_task(usage.arguments(model, NEW_X, task)[0], labels, task=task)
    assert end.tasks_.tolist() == [*record["tasks"], task]

    new = usage.answers(model, [task])
    # A query may be one of the model's rows.
    distances = np.array(
        np.array(new["kneighbors"][0])[:, 1:] if "kneighbors" in new else new["pair_distance"]
    )
    assert ((distances > 0) & (distances < np.inf)).all()
    again = mtml.load(saved(model, tmp_path / path.name))
    assert_same(usage.answers(again, [task]), new)
    for each in (model, again):
        assert_same(usage.answers(each, record["tasks"]), record["answers"], path.stem)


@stored("adapter*")
def test_an_adapter_takes_another_task(path):
    model, record = mtml.load(path), recorded(path)
    model.add_task(*usage.pairs()[:2], task=2)
    assert_same(usage.answers(model, record["tasks"]), record["answers"], path.stem)


@stored("model-*", "updated-*", but=["model-sharded"])  # an update makes so small a one exact
def test_rows_come_and_go(path):
    model, record = mtml.load(path), recorded(path)
    rows, given = usage.arguments(model, NEW_X[:1], 0)
    model.add_rows(rows, NEW_Y[:1], **given)
    assert model.rows_.ids[-1] == record["attributes"]["n_rows_seen_"]
    model.remove_rows(model.rows_.ids[-1])
    assert_same(usage.answers(model, record["tasks"]), record["answers"], path.stem)


@stored("bayes-descriptors")
def test_a_descriptor_alone_gives_a_task_its_metric(path):
    model = mtml.load(path).add_task(task=2, descriptor=[0.0]).add_task(task=3, descriptor=[1.0])
    assert not np.allclose(*matrices(model)[2:])


@stored("bayes*", but=["bayes-variational", "bayes-answered"])
def test_a_chain_resumes_with_its_draws(path):
    model = mtml.load(path).set_params(warm_start=True)
    described = {"task_descriptors": [[0.0], [1.0]]} if "descriptors" in path.stem else {}
    model.fit(X, Y, tasks=TASKS, **described)
    # A chain burns in if it was tuned for other moves, or on evidence that was not held out.
    if path.parent.name == "version-1" or (path.parent.name, model.model_) == (
        "version-2",
        "rectified",
    ):
        assert all(0 < trace.shape[1] < model.max_iter for trace in model.traces_.values())
        return
    for name, before in recorded(path)["attributes"]["traces_"].items():
        n_chains, n_draws = np.shape(before)
        assert model.traces_[name].shape == (n_chains, n_draws + model.max_iter)
        assert_same(model.traces_[name][:, :n_draws].tolist(), before, name)


@stored("bayes*")
def test_a_posterior_takes_more_answers(path):
    model = mtml.load(path)
    before = matrices(model)
    after = matrices(model.add_constraints(X, tasks=TASKS, triplets=TRIPLETS[::2]))
    assert np.isfinite(after).all()
    assert not np.allclose(after, before)


@stored("boost*")
def test_boosting_goes_on_from_its_own_metric(path):
    model = mtml.load(path).set_params(warm_start=True, max_iter=1)
    before = matrices(model)
    cold, warm = (matrices(m.fit(X, Y, tasks=TASKS)) for m in (clone(model), model))
    assert np.linalg.norm(warm - before) < 0.2 * np.linalg.norm(cold - before)
