"""`fit` and `predict` report faults in a table, and --missing-code mends one of them."""

import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.cli.app import app

methods = pytest.mark.parametrize("method", ["", "--method lda --standardize"])
FIT = "fit t.csv --label state --task site -o m.mtml"


def call(line):
    app(line.split(), standalone_mode=False)


@pytest.fixture
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ill = rng.integers(0, 2, 90)
    table = pd.DataFrame(rng.normal(10, 1, (90, 2)).round(2), columns=["mass", "pulse"])
    table["mass"] += 2 * ill
    return table.assign(site=np.arange(90) % 3, state=np.where(ill, "ill", "well"))


def predictions(table, flags=""):
    table.to_csv("new.csv", index=False)
    call(f"predict m.mtml new.csv --probabilities -o out.csv {flags}")
    return pd.read_csv("out.csv")["p(ill)"].tolist()


@methods
@pytest.mark.filterwarnings("ignore::mtml.exceptions.MixedUnitsWarning")
def test_codes_are_reported_stored_and_applied(table, method):
    coded, empty = (
        table.assign(mass=table["mass"].mask(table.index < 4, v)) for v in (-9999, np.nan)
    )
    empty.to_csv("t.csv", index=False)
    call(f"{FIT} {method} --missing fill")
    expected = predictions(empty, "--missing fill")
    with pytest.warns(mtml.DataWarning, match="--missing-code mass=-9999"):
        predictions(coded)
    assert predictions(coded, "--missing-code mass=-9999") == expected

    coded.to_csv("t.csv", index=False, sep=";", decimal=",")
    with pytest.warns(mtml.DataWarning, match="--missing-code mass=-9999"):
        call(f"{FIT} {method}")
    call(f"{FIT} {method} --missing-code -9999")
    assert predictions(coded) == expected


def test_words_and_labels_may_be_coded(table):
    table["pulse"] = table["pulse"].astype(object).mask(table.index == 7, "n.d.")
    table.loc[:2, "mass"] = -999
    table.to_csv("t.csv", index=False)
    fit = "fit t.csv --label mass --task site -o m.mtml --missing-code n.d."
    with pytest.warns(mtml.DataWarning, match="'mass' is -999 in 3 rows"):
        call(fit)
    call(f"{fit} --missing-code MASS=-999")
    model = mtml.load("m.mtml")
    assert (model.n_unlabelled_, model.encoder_.roles_["pulse"]) == (3, "number")
    call(f"{fit} --missing-code mass=-999 --missing drop")
    assert len(mtml.load("m.mtml").rows_.y) == 86
    with pytest.raises(ValueError, match="no column 'weight'"):
        call(f"{fit} --missing-code weight=0")


@methods
def test_other_units_are_reported_once_in_the_tables_own_units(table, method, monkeypatch):
    table.to_csv("t.csv", index=False)
    call(f"{FIT} {method}")
    monkeypatch.setattr("mtml.io.sources.CHUNK_CELLS", 100)
    with pytest.warns(mtml.DataWarning, match="'mass' lies far outside") as caught:
        predictions(table.assign(mass=1000 * table["mass"]))
    assert len(caught) == 1


def test_a_neighbour_classifier_reports_a_neglected_class(table, run):
    table.assign(state=np.where(table.index % 7, "well", "ill")).to_csv("t.csv", index=False)
    said = run(*FIT.split(), "--method", "euclidean", "--set", "n_neighbors=15").stderr
    assert "warning: Class 'ill' is never predicted, though 13 of 90 rows" in said
