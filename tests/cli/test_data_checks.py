"""`fit` and `predict` report faults in a table, and --missing-code mends one of them."""

import numpy as np
import pandas as pd
import pytest

import mtml

methods = pytest.mark.parametrize("method", ["", "--method lda --standardize"])
FIT = "fit t.csv --label state --task site -o m.mtml"


@pytest.fixture
def call(run):
    return lambda line, status=0: run(*line.split(), status=status).stderr


@pytest.fixture
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ill = rng.integers(0, 2, 90)
    table = pd.DataFrame(rng.normal(10, 1, (90, 2)).round(2), columns=["mass", "pulse"])
    table["mass"] += 2 * ill
    return table.assign(site=np.arange(90) % 3, state=np.where(ill, "ill", "well"))


def predictions(call, table, flags=""):
    table.to_csv("new.csv", index=False)
    call(f"predict m.mtml new.csv --probabilities -o out.csv {flags}")
    return pd.read_csv("out.csv")["p(ill)"].tolist()


@methods
def test_stated_codes_are_stored_and_applied(call, table, method):
    coded, empty = (
        table.assign(mass=table["mass"].mask(table.index < 4, v)) for v in (7.77, np.nan)
    )
    empty.to_csv("t.csv", index=False)
    call(f"{FIT} {method} --missing fill")
    expected = predictions(call, empty)
    assert predictions(call, coded, "--missing-code mass=7.77") == expected
    coded.to_csv("t.csv", index=False, sep=";", decimal=",")
    call(f"{FIT} {method} --missing-code 7.77")
    assert predictions(call, coded) == expected


def test_words_and_labels_may_be_coded(call, table):
    table["pulse"] = table["pulse"].astype(object).mask(table.index == 7, "n.d.")
    table.loc[:2, "mass"] = 7.77
    table.to_csv("t.csv", index=False)
    fit = "fit t.csv --label mass --task site -o m.mtml --missing-code n.d."
    call(f"{fit} --missing-code MASS=7.77")
    model = mtml.load("m.mtml")
    assert (model.n_unlabelled_, model.encoder_.roles_["pulse"]) == (3, "number")
    call(f"{fit} --missing-code mass=7.77 --missing drop")
    assert len(mtml.load("m.mtml").rows_.y) == 86
    assert "'weight'" in call(f"{fit} --missing-code weight=0", status=1)


def test_a_code_may_be_that_of_one_of_several_labels(call, table):
    table.assign(mass=table["mass"].mask(table.index < 3, 7.77)).to_csv("t.csv", index=False)
    call("fit t.csv --label mass,pulse --missing-code mass=7.77 -o m.mtml")
    call("add-rows m.mtml t.csv -o more.mtml")
    for path, times in (("m.mtml", 1), ("more.mtml", 2)):
        models = mtml.load(path).separate_estimators_
        assert [len(models[name].rows_.y) for name in ("mass", "pulse")] == [87 * times, 90 * times]


@methods
def test_other_units_are_reported_once(call, table, method):
    table.to_csv("t.csv", index=False)
    call(f"{FIT} {method}")
    table.assign(mass=1000 * table["mass"]).to_csv("new.csv", index=False)
    (warning,) = call("predict m.mtml new.csv --probabilities").split("warning:")[1:]
    assert "'mass'" in warning


def test_only_the_command_line_names_flags(call, table):
    table.assign(discharged=table.state == "well").to_csv("t.csv", index=False)
    assert "--ignore discharged" in call(FIT)
    rows = mtml.read_table("t.csv")
    with pytest.warns(mtml.DataWarning, match="discharged") as caught:
        mtml.AutoClassifier(task_column="site").fit(rows.drop(columns="state"), rows.state)
    assert not any("--" in str(warning.message) for warning in caught)


def test_a_row_of_totals_is_no_task(call, table):
    table.to_csv("t.csv", index=False)
    call(FIT)
    total = {"site": "Total", "mass": table["mass"].sum(), "pulse": table.pulse.sum()}
    pd.concat([table.assign(site=9), pd.DataFrame([total])]).to_csv("new.csv", index=False)
    call("add-task m.mtml new.csv -o more.mtml")
    assert mtml.load("more.mtml").tasks_.tolist() == [0, 1, 2, 9]
    call("predict more.mtml new.csv -o out.csv")
    assert pd.read_csv("out.csv").prediction.isna().tolist() == [False] * 90 + [True]


def test_a_neighbour_classifier_reports_a_neglected_class(call, table):
    table.assign(state=np.where(table.index % 7, "well", "ill")).to_csv("t.csv", index=False)
    assert "class_weight=balanced" in call(f"{FIT} --method euclidean --set n_neighbors=15")
