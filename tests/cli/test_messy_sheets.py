"""Sheets as people keep them give the results of clean ones."""

import io

import numpy as np
import pandas as pd
import pytest

import mtml

FIT = ("--label", "state", "--task", "site", "-o", "a.mtml")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    dose, ward = random.normal(size=40).round(2), random.choice(["east", "west"], 40)
    return pd.DataFrame(
        {
            "site": np.repeat(["north", "south"], 20),
            "dose": dose,
            "ward": ward,
            "seen": pd.Timestamp("2024-01-02") + pd.to_timedelta(np.arange(40) * 11, "D"),
            "state": np.where(
                dose + (ward == "east") + random.normal(size=40) > 0.5, "ill", "well"
            ),
        }
    )


def answers(run, *flags, data="t.csv"):
    return pd.read_csv(io.StringIO(run("predict", "a.mtml", data, *flags).stdout))


def test_merged_spellings_give_the_clean_model(run, table):
    table.to_csv("clean.csv", index=False)
    run("fit", "clean.csv", *FIT)
    expected = answers(run, data="clean.csv")
    for name in ("site", "ward", "state"):
        table.loc[::3, name] = table[name].str.upper()
    table.to_csv("t.csv", index=False)

    assert "--merge-spellings" in run("predict", "a.mtml", "t.csv", status=1).stderr
    run("add-rows", "a.mtml", "t.csv", "--merge-spellings", "-o", "b.mtml")
    assert mtml.load("b.mtml").classes_.tolist() == ["ill", "well"]
    assert run("fit", "t.csv", *FIT).stderr.count("--merge-spellings") == 1  # for the tasks

    run("fit", "t.csv", *FIT, "--merge-spellings")
    found = answers(run, "--merge-spellings")
    assert found.site.tolist() == table.site.tolist()  # copied as written
    pd.testing.assert_frame_equal(found.iloc[:, -2:], expected.iloc[:, -2:])


def test_local_dates_give_the_clean_answers(run, table):
    table.to_csv("clean.csv", index=False)
    run("fit", "clean.csv", *FIT)
    expected = answers(run, data="clean.csv").probability
    table.to_csv("t.csv", index=False, date_format="%m/%d/%Y")
    run("fit", "t.csv", *FIT)
    np.testing.assert_allclose(answers(run).probability, expected)

    table[:1].to_csv("t.csv", index=False, date_format="%m/%d/%Y")  # which alone may be either
    np.testing.assert_allclose(answers(run).probability, expected[:1])
    table[:1].to_csv("t.csv", index=False, date_format="%d/%m/%Y")
    np.testing.assert_allclose(answers(run, "--dates", "day-first").probability, expected[:1])


def test_a_model_with_no_encoder_takes_written_numbers(run, table):
    model = mtml.MultitaskKNeighborsClassifier(mtml.Euclidean(), n_neighbors=3)
    mtml.save(model.fit(table[["dose"]], table.state), "a.mtml")
    table.assign(dose=table.dose.mask(table.index == 0)).to_csv("t.csv", sep=";", decimal=",")
    assert "row 2, column 'dose'" in run("predict", "a.mtml", "t.csv", status=1).stderr
    found = answers(run, "--missing", "drop").prediction.fillna("").tolist()
    assert found == ["", *model.predict(table[["dose"]][1:])]


def test_a_model_without_names_takes_the_matrix_of_an_npz_file(run, table):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = mtml.MultitaskKNeighborsClassifier(mtml.MultitaskLDA(), n_neighbors=3)
    mtml.save(model.fit(X, table.state), "a.mtml")
    np.savez("q.npz", X=X, number=np.arange(40))
    assert answers(run, data="q.npz").prediction.tolist() == model.predict(X).tolist()
