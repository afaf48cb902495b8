"""Several numeric targets with gaps."""

import numpy as np
import pandas as pd
import pytest

import mtml


def make_assays(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    common = 0.5 * X["a"] + rng.normal(size=n_rows)
    Y = pd.DataFrame({name: common + rng.normal(0, 0.2, n_rows) for name in ("human", "rat")})
    return X.assign(lab=np.resize(["p", "q", "r"], n_rows)), Y


@pytest.fixture(scope="module")
def fitted():
    X, Y = make_assays(75)
    Y["rat"] = Y["rat"].mask(X["lab"] == "r")
    return mtml.AutoRegressor(task_column="lab", random_state=0).fit(X.join(Y), Y), X, Y


@pytest.fixture
def model(fitted, tmp_path):
    mtml.save(fitted[0], tmp_path / "m.mtml")
    return mtml.load(tmp_path / "m.mtml")


def test_other_targets_help_and_its_own_does_not(model):
    X, Y = make_assays(100, 1)
    assert model.score(X.join(Y), Y) > 0.8 > 0.4 > model.score(X, Y)
    found = model.predict(X.join(Y))
    assert np.allclose(model.predict(X.join(Y["human"]))[:, 1], found[:, 1])
    assert np.allclose(model.predict(X.join(Y.assign(rat=-Y["rat"])))[:, 1], found[:, 1])
    assert model.predict_interval(X).shape == (100, 2, 2)
    assert model.predict_quantiles(X, [0.1, 0.5, 0.9]).shape == (100, 2, 3)
    assert model.confidence(X).shape == (100, 2)


def test_without_other_targets_it_is_a_single_model(fitted, model):
    _, X, Y = fitted
    single = mtml.AutoRegressor(task_column="lab", random_state=0).fit(X, Y["human"])
    assert np.allclose(model.predict(X)[:, 0], single.predict(X))


def test_erasure_covers_inputs(fitted, model):
    value = fitted[2].loc[0, "human"]
    assert value in model.estimators_["rat"].rows_.X
    model.remove_rows([0, 2])
    for one in [*model.estimators_.values(), *model.separate_estimators_.values()]:
        assert value not in one.rows_.X
        assert not {0, 2} & set(one.rows_.ids)
    with pytest.raises(ValueError, match="id"):
        model.remove_rows(0)


def test_updates(model):
    X, Y = make_assays(6, 2)
    model.add_rows(X, Y[["human"]]).add_rows(X, Y)
    assert model.estimators_["rat"].rows_.ids[-1] == 86
    model.add_rows(X[:1], Y[["human"]][:1], ids=[0])
    assert 0 not in model.estimators_["rat"].rows_.ids
    model.add_task(X[["a", "b"]], Y, task="s").remove_task("p")
    assert [entry["task"] for entry in mtml.describe(model)["tasks"]] == ["q", "r", "s"]
    assert np.isfinite(model.predict(X.assign(lab="s"))).all()


def test_methods_for_one_target_say_where_it_is(fitted, model):
    _, X, Y = fitted
    for method in (model.explain, model.kneighbors, model.transform, model.suggest_rows):
        with pytest.raises(ValueError, match="estimators_"):
            method(X)
    assert len(model.estimators_["rat"].explain(X.join(Y)[:1]))


def test_arrays_with_targets_that_never_meet_and_a_refit():
    X, Y = make_assays(40)
    X, Y, tasks = X[["a", "b"]].to_numpy(), Y.to_numpy(copy=True), X["lab"]
    Y[:20, 0] = Y[20:, 1] = np.nan
    model = mtml.AutoRegressor().fit(X, Y, np.ones(40), tasks=tasks, groups=np.arange(40) // 2)
    assert np.isfinite(model.predict(np.c_[X, Y], tasks=tasks)).all()
    assert model.fit(X, Y[:, 0]).predict(X).shape == (40,)


def test_dask_is_refused():
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="Several targets"):
        mtml.AutoRegressor().fit(da.ones((9, 2)), da.ones((9, 2)))


def test_a_slip_in_one_target_does_not_mislead_the_other():
    (X, Y), (new, truth) = make_assays(60), make_assays(100, 1)
    Y.loc[5, "human"] = 900
    model = mtml.AutoRegressor(random_state=0).fit(X, Y)
    assert model.doubted_rows_[["id", "label"]].to_numpy().tolist() == [[5, "human"]]
    assert model.score(new.join(truth), truth) > 0.8


@pytest.mark.parametrize("first", ["7.0", pd.Timestamp("2024-05-01").date()])
def test_erasure_takes_the_row_with_that_very_id(first):
    X, Y = make_assays(24)
    ids = np.array([first, *map(str, range(1, 24))], object)
    model = mtml.AutoRegressor(task_column="lab").fit(X, Y, ids=ids).remove_rows([first])
    for one in [*model.estimators_.values(), *model.separate_estimators_.values()]:
        assert one.rows_.ids.tolist() == ids[1:].tolist()
    assert [task["rows"] for task in mtml.describe(model)["tasks"]] == [7, 8, 8]
    with pytest.raises(ValueError, match="mask"):
        model.remove_rows(np.arange(23) < 2)
