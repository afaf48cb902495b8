"""A plain fit and the commands after it, against the models in Python."""

import io
import itertools
import json
import shlex

import faiss
import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.cli.app import app
from tests.support import assert_close

FEATURES = ["patient", "site", "dose", "ward", "smokes", "seen", "remark"]
CLASSES = "fit old.csv --label state --task site --ignore level -o a.mtml"
NUMBERS = "fit old.csv --label level --task site --ignore state -o a.mtml"


@pytest.fixture
def run(capsys):
    def command(line):
        capsys.readouterr()
        app(shlex.split(line), standalone_mode=False)
        out, command.notes = capsys.readouterr()
        if "--json" in line:
            return json.loads(out)
        is_table = line.startswith(("predict", "explain", "neighbors", "transform"))
        return pd.read_csv(io.StringIO(out)) if is_table else out

    return command


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Three sites, of which old.csv has the first two and new.csv the last."""
    monkeypatch.chdir(tmp_path)
    random, rows = np.random.default_rng(0), np.arange(75)
    dose, ward = random.normal(size=75).round(2), random.choice(["east", "=west"], 75)
    level = (3 * dose + (ward == "east") + random.normal(size=75)).round(2)
    table = pd.DataFrame(
        {
            "patient": [f"P{row}" for row in rows],
            "site": np.repeat(["north", "south", "hill"], 25),
            "dose": np.where(rows % 11 == 5, np.nan, dose),
            "ward": ward,
            "smokes": random.random(75) < 0.5,
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 500, 75), "D"),
            "remark": [f"came in {row} times and went home again" for row in rows],
            "state": np.where(level > 0.5, "ill", "well"),
            "level": level,
        }
    )
    table.loc[[1, 7, 60], ["state", "level"]] = None
    table[:50].to_csv("old.csv", index=False)
    table[50:].to_csv("new.csv", index=False)
    return table


def fitted(kind, table, label, **options):
    rows = table[:50]
    return kind(task_column="site", **options).fit(rows[FEATURES], rows[label], ids=rows.patient)


def test_classes(run, table):
    run(CLASSES)
    model, rows = fitted(mtml.AutoClassifier, table, "state"), table[:50]
    assert all(note in run.notes for note in model.notes_)
    found = run("predict a.mtml old.csv --probabilities")
    assert list(found)[-4:] == ["prediction", "probability", "p(ill)", "p(well)"]
    assert found.prediction.tolist() == model.predict(rows).tolist()
    assert_close(found.iloc[:, -2:], model.predict_proba(rows))
    assert_close(found.probability, model.predict_proba(rows).max(axis=1))
    assert_close(run("transform a.mtml old.csv").filter(regex="^z"), model.transform(rows))
    nearest = model.kneighbors(rows, 2)[1].ravel()
    assert run("neighbors a.mtml old.csv -k 2").neighbor.tolist() == table.patient[nearest].tolist()
    with pytest.raises(ValueError, match="has only 48 rows"):
        run("neighbors a.mtml old.csv -k 1000000000")

    found, lines = run("explain a.mtml old.csv -k 99"), model.explain(rows, 99)
    assert found.patient.tolist() == table.patient[lines.row].tolist()
    assert found.neighbor.tolist() == lines.id.tolist()
    assert found["alike in"].fillna("").tolist() == lines["columns"].map(", ".join).tolist()
    assert_close(found.weight, lines.weight)
    content = run("inspect a.mtml --json")
    assert (content["target"], next(iter(content["importances"]))) == ("classes", "dose")
    assert all(note in run("inspect a.mtml") for note in model.notes_)

    run("add-task a.mtml new.csv -o b.mtml")
    new = table[50:]
    model.add_task(new[FEATURES], new.state, task="hill")
    assert_close(run("predict b.mtml new.csv").probability, model.predict_proba(new).max(axis=1))
    assert run("neighbors b.mtml new.csv -k 1").neighbor[0] == "P50"


def test_numbers_with_decimal_commas(run, table):
    for name, rows in (("old.csv", table[:50]), ("new.csv", table[50:])):
        rows.to_csv(name, sep=";", decimal=",", index=False)
    run(NUMBERS)
    assert "--target classes" in run.notes
    run("add-task a.mtml new.csv -o b.mtml")
    model, new = fitted(mtml.AutoRegressor, table, "level"), table[50:]
    model.add_task(new[FEATURES], new.level, task="hill")
    found = run("predict b.mtml new.csv --level 0.5")
    assert_close(found.prediction, model.predict(new))
    assert_close(found[["lower", "upper"]], model.predict_interval(new, 0.5))
    with pytest.raises(ValueError, match="leave --probabilities out"):
        run("predict b.mtml new.csv --probabilities")


def test_gaps_in_new_rows_are_counted_and_slips_are_refused(run, table):
    run(CLASSES)
    rows = table[:3].assign(ward=["roof", None, "east"], probability="mine")
    rows.to_csv("gaps.csv", index=False)
    found = run("predict a.mtml gaps.csv")
    assert "'ward'" in run.notes
    assert found.probability.tolist() == ["mine"] * 3
    assert_close(found.probability_, mtml.load("a.mtml").predict_proba(rows).max(axis=1))
    explained = run("explain a.mtml gaps.csv -k 2 --missing drop")
    assert explained.weight.isna().tolist() == [True, True, False, False]
    with pytest.raises(ValueError, match="row 2, column 'ward'"):
        run("predict a.mtml gaps.csv --missing error")
    for column in ("dose", "seen"):
        rows.assign(**{column: [None, "soon", None]}).to_csv("slip.csv", index=False)
        with pytest.raises(ValueError, match=f"row 3, column '{column}'.*'soon'.*--missing fill"):
            run("predict a.mtml slip.csv")


def test_exports_are_linear_in_the_columns_and_name_the_rows(run, table):
    run(f"{CLASSES} --features dose,smokes --id patient")
    row = table[["dose", "smokes"]][20:21].to_numpy(float)
    run("export a.mtml --task north -o a.npz")
    with np.load("a.npz") as file:
        mapped = (row - file["mean"]) @ file["components"].T
    assert_close(run("transform a.mtml old.csv").filter(regex="^z")[20:21], mapped)
    names = run("export a.mtml --task north -o a.faiss --json")["rows"]
    assert names[faiss.read_index("a.faiss").search(row.astype("f4"), 1)[1].item()] == "P20"


def test_options_are_set_as_in_python(run, table):
    run(f"{CLASSES} --set metric=euclidean --set shared_labels=false --set detect_codes=false")
    options = {"shared_labels": False, "encoder": mtml.TableEncoder(detect_codes=False)}
    model = fitted(mtml.AutoClassifier, table, "state", metric=mtml.Euclidean(), **options)
    expected = model.predict_proba(table[:50]).max(axis=1)
    assert_close(run("predict a.mtml old.csv").probability, expected)
    assert mtml.load("a.mtml").encoder_.detect_codes is False
    run(f"{CLASSES} --set metric=boost --rank 2 --set max_iter=5")
    assert mtml.load("a.mtml").metric.n_components == 2


@pytest.mark.parametrize("flags", ["--rank 2", "--set n_neighbors=1"])
@pytest.mark.usefixtures("table")
def test_no_option_changes_the_kind_of_model_unasked(run, flags):
    with pytest.raises(ValueError, match="--method"):
        run(f"{CLASSES} {flags}")


@pytest.mark.parametrize("method", ["", "--method lda --standardize --missing fill"])
def test_python_gives_a_commands_answers_from_the_same_file(run, table, method):
    written = table[:50].assign(dose=table.dose.map("{:.1%}".format, na_action="ignore"))
    written.to_csv("old.csv", sep=";", index=False, date_format="%d/%m/%Y")
    run(f"{CLASSES} {method}")
    expected = mtml.load("a.mtml").predict_proba(mtml.read_table("old.csv"))
    assert_close(run("predict a.mtml old.csv --probabilities").iloc[:, -2:], expected)


def test_several_labels_and_no_task(run, table):
    run("fit old.csv --label state,ward --ignore level -o a.mtml")
    found = run("predict a.mtml new.csv --probabilities --missing fill")
    assert set(found["state prediction"]) == {"ill", "well"}
    assert_close(found.filter(like="ward p(").sum(axis=1), np.ones(25))
    with pytest.raises(ValueError, match="'level' holds amounts"):
        run("fit old.csv --label state,level -o a.mtml")
    run("fit old.csv --label level --ignore state -o a.mtml")
    model = mtml.AutoRegressor().fit(table[FEATURES][:50], table.level[:50])
    assert_close(run("predict a.mtml new.csv").prediction, model.predict(table[50:]))


def test_typed_columns_of_a_model_from_python(run, table):
    rows = table[:50]
    X = rows[["dose", "site", "seen", "smokes"]].assign(
        site=np.arange(50) // 25,
        grade=pd.Categorical(np.resize(["low", "high"], 50), ["low", "high"], ordered=True),
        scan=[None, *np.random.default_rng(0).normal(size=(49, 3))],
        wait=pd.to_timedelta(np.arange(50) % 9, "h"),
    )
    model = mtml.AutoRegressor(task_column=1).fit(X, rows.level)
    mtml.save(model, "a.mtml")
    X.assign(level=rows.level).iloc[:, ::-1].to_parquet("a.parquet")
    assert_close(run("predict a.mtml a.parquet").prediction, model.predict(X))
    roles = run("fit a.parquet --label level --task site -o b.mtml --json")["roles"]
    assert [roles[name] for name in ("scan", "seen", "wait")] == ["vector", "date", "number"]


def test_a_model_fitted_on_an_array(run, table):
    X = table[["dose", "site", "remark", "ward"]]
    model = mtml.AutoClassifier(task_column=1).fit(X[:50].to_numpy(), table.state[:50])
    mtml.save(model, "a.mtml")
    X[:50].to_csv("a.csv", index=False)
    found = run("predict a.mtml a.csv --task site")
    assert_close(found.probability, model.predict_proba(X[:50].to_numpy()).max(axis=1))
    assert "dose" in run("explain a.mtml a.csv --task site")["alike in"].tolist()


@pytest.mark.parametrize(("fit", "label"), [(CLASSES, "state"), (NUMBERS, "level")])
def test_suggest_writes_whole_rows_to_label(run, table, fit, label):
    run(fit)
    pool = table[:50].assign(dose=table.dose + 0.3)
    pool.loc[10:, label] = None
    pool.to_csv("pool.csv", index=False)
    run("suggest a.mtml pool.csv -n 4 -o ask.csv")
    open_rows, asked = pool[pool[label].isna()], pd.read_csv("ask.csv")
    expected = open_rows.iloc[mtml.load("a.mtml").suggest_rows(open_rows, 4)]
    assert (list(asked), asked.patient.tolist()) == (list(pool), expected.patient.tolist())
    assert "Passed over 8 row" in run.notes
    asked.assign(**{label: table[label][0]}).to_csv("ask.csv", index=False)
    with pytest.raises(ValueError, match="holds answers"):
        run("suggest a.mtml pool.csv -o ask.csv")


def test_predict_says_unknown_below_the_threshold(run, table):
    run(CLASSES)
    rows, model = table[:50].assign(smokes=~table.smokes), mtml.load("a.mtml")
    rows.to_csv("rows.csv", index=False)
    found, least = run("predict a.mtml rows.csv --keep 0.5"), model.confidence_threshold(keep=0.5)
    expected = pd.Series(model.predict(rows, min_confidence=least)).fillna("unknown")
    assert found.prediction.tolist() == expected.tolist()
    assert set(expected) == {"ill", "well", "unknown"}
    assert_close(found.confidence, model.confidence(rows))
    with pytest.raises(ValueError, match="--keep, --precision"):
        run("predict a.mtml rows.csv --keep 0.5 --precision 0.9")


def test_a_slip_is_listed_by_its_id_and_quantiles_are_pythons(run, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"id": [f"P{i}" for i in range(80)], "x": rng.normal(size=80)})
    table["cost"] = np.exp(table.x + 0.2 * rng.normal(size=80))
    table.loc[41, "cost"] *= 1000
    table.to_csv("costs.csv", index=False)
    run("fit costs.csv --label cost -o costs.mtml")
    assert "P41" in run.notes
    assert [row["id"] for row in run("inspect costs.mtml --json")["doubted"]] == ["P41"]
    found = run("predict costs.mtml costs.csv --quantiles 0.1,0.9").filter(like="quantile")
    assert_close(found, mtml.load("costs.mtml").predict_quantiles(table, [0.1, 0.9]))


def test_several_numeric_labels_fill_each_others_gaps(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, human, noise = np.random.default_rng(0).normal(size=(3, 60))
    rat = np.where(np.arange(60) % 3, human + 0.1 * noise, np.nan)
    table = pd.DataFrame({"lab": ["p", "q"] * 30, "a": a, "human": human, "rat": rat})
    table.to_csv("t.csv", index=False)
    run("fit t.csv --label human --label rat --task lab -o a.mtml")
    run("add-rows a.mtml t.csv -o b.mtml")
    run("remove-rows b.mtml --id 0 --id 61 -o c.mtml")
    assert sum(task["rows"] for task in mtml.describe(mtml.load("c.mtml"))["tasks"]) == 118
    run("explain a.mtml t.csv --as-task rat")
    found = run("predict a.mtml t.csv")
    assert np.corrcoef(found["rat prediction"][::3], human[::3])[0, 1] > 0.9


def test_a_risk_its_threshold_and_its_parts_keep_the_columns_that_tell_rows_apart(run, table):
    table.assign(ill=np.where(table.level > 2, "yes", "no")).to_csv("all.csv", index=False)
    run("fit all.csv --label ill --task site --ignore level,state -o a.mtml")
    found = run("predict a.mtml all.csv --risk-threshold 0.2 --keep-columns dose")
    assert {"seen", "dose"} <= set(found)
    assert "ward" not in found
    assert ((found.prediction == "yes") == (found["p(yes)"] >= 0.2)).all()
    parts = run("contributions a.mtml all.csv --of-class yes")
    parts = pd.read_csv(io.StringIO(parts))
    assert_close(parts.baseline + parts.filter(like="from ").sum(axis=1), found["p(yes)"])


def test_a_log_hears_of_a_long_fit_only(run, table, monkeypatch):
    run(CLASSES)
    assert "2/2" not in run.notes
    monkeypatch.setattr("mtml.fitting.progress.monotonic", itertools.count(step=60).__next__)
    run(CLASSES)
    assert "1/2" in run.notes
    assert "2/2" in run.notes
    assert not mtml.load("a.mtml").verbose


def test_several_numeric_labels_are_predicted_as_in_python(run, table):
    run("fit old.csv --label level --label dose --task site --ignore state -o a.mtml")
    rows = pd.read_csv("old.csv").assign(level=np.nan)
    rows.to_csv("asked.csv", index=False)
    found, model = run("predict a.mtml asked.csv"), mtml.load("a.mtml")
    assert_close(found[["level prediction", "dose prediction"]], model.predict(rows), 1e-4)


def test_a_confidence_of_ones_own_withholds_the_rows_below_it(run, table):
    run(CLASSES)
    least = mtml.load("a.mtml").confidence(pd.read_csv("old.csv")).mean()
    found = run(f"predict a.mtml old.csv --min-confidence {least}")
    assert (found.prediction == "unknown").tolist() == (found.confidence < least).tolist()
    assert found.prediction.nunique() > 1
    with pytest.raises(ValueError, match="--keep"):
        run("predict a.mtml old.csv --min-confidence 0.5 --keep 0.9")


def test_compare_gives_a_findings_remedy_once_and_as_a_flag(run, table):
    table.assign(twin=table.level).to_csv("leaky.csv", index=False)
    said = " ".join(run("compare leaky.csv --label level --task site --folds 2").split())
    assert said.count("--ignore twin") == 1
    assert "columns=" not in said


def test_a_model_of_bare_numbers_reads_either_decimal_mark(run, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X = pd.DataFrame(rng.normal(size=(6, 3)).round(3), columns=[*"abc"])
    mtml.save(model := mtml.MultitaskLDA().fit(X, [0, 1] * 3), "a.mtml")
    for form in ({}, {"sep": "\t", "decimal": ","}, {"sep": ";", "decimal": ","}):
        X.to_csv("rows.csv", index=False, **form)
        assert_close(run("transform a.mtml rows.csv"), model.transform(X))
