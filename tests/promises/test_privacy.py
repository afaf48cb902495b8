"""A task sees only its own rows and labels, and what is erased is gone."""

from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from mtml.exceptions import UninformativeTaskWarning, UnknownTaskError
from tests.predictors.tables import both, draw, frame

MODELS = {
    "automatic": lambda **options: mtml.AutoClassifier(**options),
    "vote": lambda **options: mtml.MultitaskKNeighborsClassifier(
        make_pipeline(StandardScaler(), mtml.MultitaskLDA()),
        borrow_neighbors=True,
        encoder=mtml.TableEncoder(),
        **options,
    ),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def customers():
    X, y, tasks = draw(mtml.AutoClassifier, 20)
    table = frame(X, tasks).assign(client=[f"client-{t}-{i % 2}" for i, t in enumerate(tasks)])
    return table, y, np.array([f"T{i}" for i in range(60)])


def holds(path, value):
    forms = (
        [value.encode(code) for code in ("utf-8", "utf-32-le")]
        if isinstance(value, str)
        else [value.tobytes()]
    )
    return any(form in Path(path).read_bytes() for form in forms)


@every_model
def test_searches_and_exports_list_other_tasks_rows_only_on_request(make, tmp_path):
    table, y, ids = customers()
    model, asked = make(task_column="site").fit(table, y, ids=ids), table[:20]
    assert (model.kneighbors(asked, 10)[1] < 20).all()
    assert (model.kneighbors(asked, 30, other_tasks=True)[1] >= 20).any()
    found = model.neighbors(asked[:1], 50)
    assert sorted(found["id"]) == sorted(ids[:20])
    assert found["id"][0] == "T0"
    for others, size in ((False, 20), (True, 60)):
        mtml.export_faiss(model, tmp_path / "i", task="s0", other_tasks=others)
        assert faiss.read_index(str(tmp_path / "i")).ntotal == size
    mtml.export_transform(model, tmp_path / "t.npz", task="s0")
    assert holds(tmp_path / "t.npz", "client-0-1")
    assert not holds(tmp_path / "t.npz", "client-1")


@both
def test_an_explanation_gives_the_share_of_other_tasks_and_names_none(kind):
    X, y, tasks = draw(kind, 20)
    model = kind().fit(X, y, tasks=tasks).add_task(task=7)
    own, every = (
        model.explain(X[:1], 60, tasks=0),
        model.explain(X[:1], 60, tasks=0, other_tasks=True),
    )
    assert set(own["task"]) == {0}
    weights = every["weight"].abs()
    assert own["borrowed"][0] == pytest.approx(weights[every["task"] != 0].sum() / weights.sum())
    lone = model.explain(X[:1], tasks=7)
    assert lone["borrowed"].tolist() == [1]
    assert lone[["id", "task", "target"]].isna().all(axis=None)


def test_commands_show_no_other_tasks_rows_and_the_report_none_at_all(run):
    table, y, ids = customers()
    table.assign(topic=y, ticket=[f"ticket#{i}" for i in ids]).to_csv("t.csv", index=False)
    run("fit t.csv --label topic --task site --id ticket -o m.mtml")
    for command in ("neighbors", "explain"):
        for flag in ("", "--other-tasks"):
            run(f"{command} m.mtml t.csv -k 8 {flag} -o out.csv")
            found = pd.read_csv("out.csv")
            assert (found["site"] != found["neighbor task"]).any() == bool(flag)
    for flag in ("", "--examples"):
        run(f"compare t.csv --label topic --task site --id ticket --folds 2 --report r.html {flag}")
        assert ("ticket#" in Path("r.html").read_text("utf-8")) == bool(flag)


def test_a_folders_name_is_no_task(run):
    table, y, _ = customers()
    Path("s0").mkdir()
    for name, site in (("s0", "s0"), ("s1", "s1"), ("s0/new", "s2")):
        table.assign(y=y)[table.site == site].drop(columns="site").to_csv(
            f"{name}.csv", index=False
        )
    run("fit s0.csv s1.csv --label y -o m.mtml")
    with pytest.raises(ValueError, match="new"):
        run("explain m.mtml s0/new.csv")


@pytest.mark.parametrize(("n_common", "n_own", "shots"), [(1, 3, 6), (1, 3, 1), (4, 1, 6)])
def test_no_task_is_given_anothers_private_class(n_common, n_own, shots, rng):
    tasks, kinds = np.indices((4, n_common + n_own, shots))[:2].reshape(2, -1)
    y = np.where(kinds < n_common, kinds, 100 * (tasks + 1) + kinds)
    X = rng.normal(size=(500, 6))[y] + 0.3 * rng.normal(size=(len(y), 6))
    model = mtml.AutoClassifier().fit(X, y, tasks=tasks)
    foreign = ~np.isin(model.classes_, y[tasks == 0])
    assert not model.predict_proba(X, tasks=0)[:, foreign].any()
    stated = mtml.AutoClassifier(shared_labels=True).fit(X, y, tasks=tasks)
    assert stated.predict_proba(X, tasks=0).all()


def test_a_class_that_one_task_adds_stays_its_own_until_a_second_has_it():
    X, y, tasks = draw(mtml.AutoClassifier)
    model = mtml.AutoClassifier().fit(X, y, tasks=tasks).add_rows(X[:1] + 3, [9], tasks=0)
    assert not model.predict_proba(X + 3, tasks=2)[:, -1].any()
    assert model.add_rows(X[1:2] + 3, [9], tasks=1).predict_proba(X + 3, tasks=2)[:, -1].all()


def test_a_rare_outcome_that_one_site_has_seen_is_a_risk_everywhere():
    X, _, tasks = draw(mtml.AutoClassifier, n_tasks=5)
    with pytest.warns(UninformativeTaskWarning):
        model = mtml.AutoClassifier().fit(X, np.arange(150) < 5, tasks=tasks)
    assert model.predict_proba(X, tasks=3).all()


def test_a_new_tenant_of_a_vote_gets_no_private_label():
    X, y, tasks = draw(mtml.AutoClassifier)
    model = mtml.MultitaskKNeighborsClassifier(mtml.MultitaskLDA()).fit(
        X, y + 10 * tasks, tasks=tasks
    )
    with pytest.warns(UninformativeTaskWarning):
        assert model.add_task(task=3).predict(X[:2], tasks=3).tolist() == [None, None]


def test_warnings_and_errors_of_a_query_quote_no_other_task():
    table, y, _ = customers()
    table.loc[30, "a"] = 7.77
    model = mtml.AutoClassifier(task_column="site").fit(table, y)
    with pytest.warns(mtml.DataWarning) as said:
        model.predict(table[:10].assign(a=500.0))
    assert "7.77" not in str(said[0].message)
    with pytest.raises(UnknownTaskError) as refused:
        model.predict(table.assign(site="other"))
    assert "s1" not in str(refused.value)


@every_model
def test_a_saved_file_holds_nothing_that_only_erased_rows_had(make, tmp_path):
    table, y, ids = customers()
    table["beds"] = np.repeat([120.5, 340.25, 977.125], 20)  # so common that a mean is this value
    table.loc[3, "client"], y = "rare-word", np.where(np.arange(60) == 3, "rare-label", y)
    model = make(task_column="site").fit(table, y, ids=ids)
    mtml.save(model.remove_rows(["T3"]).remove_task("s2"), path := tmp_path / "m.mtml")
    assert holds(path, table.loc[4, "a"]) or hasattr(model, "n_neighbors")  # that one scales rows
    numbers = table.drop(columns=["site", "client"]).iloc[[3, *range(40, 60)]].to_numpy().ravel()
    numbers = numbers[numbers != 120.5]  # the rest of that task's rows have it
    for value in ("rare-word", "rare-label", "client-2", "s2", "T41", *numbers):
        assert not holds(path, value), value
    assert mtml.load(path).score(table[4:40], y[4:40]) > 0.6


def test_an_erased_task_leaves_the_options_too(tmp_path):
    table, y, _ = customers()
    model = mtml.AutoClassifier(task_column="site", task_weight={"s0": 1, "s1": 2, "s2": 3})
    mtml.save(model.fit(table, y).remove_task("s2"), tmp_path / "m.mtml")
    assert not holds(tmp_path / "m.mtml", "s2")


@pytest.mark.parametrize("name", ["model-classes", "model-number"])
def test_a_model_from_an_older_file_forgets_as_well(name, tmp_path):
    model = mtml.load(Path(__file__).parents[1] / f"released/version-2/{name}.mtml")
    rows, task = model.rows_, model.tasks_[0]
    erased = np.setdiff1d(rows.X[rows.tasks == task], rows.X[rows.tasks != task])
    mtml.save(model.remove_task(task), tmp_path / "m.mtml")
    assert len(erased) > 30
    assert sum(holds(tmp_path / "m.mtml", value) for value in erased) <= rows.X.shape[1]  # medians
