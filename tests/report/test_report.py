import pickle
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mtml
from mtml.columns.checks.findings import Finding
from mtml.report.effects import Effects
from mtml.report.figures import BAD, GOOD
from mtml.report.held_out import Calibration, HeldOutNumbers, HeldOutRisks
from tests.support import assert_close

TAG = "<script>"


def words(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def lines(markup):
    rows = re.findall(r"<tr>(.*?)</tr>", markup, re.S)
    return [[unescape(cell) for cell in re.findall(r"<t[dh][^>]*>(.*?)</t", row)] for row in rows]


def patients():
    """A table with markup in every name, whose first two rows have no label."""
    table = mtml.datasets.make_patients(n_clinics=2, n_per_clinic=40, random_state=0)
    ids, tasks = (TAG + table.pop(name).to_numpy(object) for name in ("patient", "clinic"))
    stay = table["age"] / 10 + table["blood_pressure"] / 20 + np.sin(table.index)
    X = table.drop(columns="readmitted").add_prefix(TAG)
    return X, stay.mask(table.index < 2).rename(TAG), tasks, ids


def compare(X, y, **options):
    return mtml.compare(X, y, cv=2, random_state=0, **options)


@pytest.fixture(scope="module")
def classes():
    X, stay, tasks, ids = patients()
    y = (stay > stay.median()).map({True: f"{TAG}long", False: f"{TAG}short"}).mask(stay.isna())
    return compare(X, y, tasks=tasks, ids=ids)


@pytest.fixture(scope="module")
def numbers():
    X, stay, tasks, ids = patients()
    return compare(X, stay, tasks=tasks, ids=ids)


@pytest.fixture(scope="module")
def votes():
    X, stay, tasks, ids = patients()
    metric = make_pipeline(StandardScaler(), mtml.MultitaskLDA())
    model = mtml.MultitaskKNeighborsClassifier(metric, n_neighbors=3, borrow_neighbors=False)
    return compare(X, (stay > stay.median()).rename(TAG), tasks=tasks, ids=ids, model=model)


def with_predictions(comparison, **columns):
    predictions = pd.DataFrame({"task": "a"} | columns)
    plain = {"subject": None, "probabilities": {}, "classes": []}
    return replace(comparison, predictions=predictions, **plain).to_html()


@pytest.mark.parametrize("case", ["classes", "numbers", "votes"])
def test_the_page_loads_nothing_and_users_text_stays_text(case, request, tmp_path):
    leak = Finding("leak", TAG, (), {})
    comparison = replace(request.getfixturevalue(case), findings=[leak])
    comparison.to_html(tmp_path / "report.html", source=f"{TAG}\x1b", examples=True)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert TAG not in page
    assert "\x1b" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    for said in [*comparison.answers.values(), leak.message, f"{TAG}blood_pressure"]:
        assert all(part in words(page) for part in map(str.strip, said.split("`")))
    assert TAG not in unescape(comparison._repr_html_())


def test_ids_are_shown_only_when_asked_for(numbers):
    assert not re.search(r"P\d\d", words(numbers.to_html()))
    assert re.search(r"P\d\d", words(numbers.to_html(examples=True)))


def test_a_stored_result_leaves_the_table_behind_and_still_reports(numbers):
    stored = pickle.dumps(numbers)
    assert b"P07" not in stored
    assert numbers.headline in words(pickle.loads(stored).to_html(examples=True))


def test_a_model_that_only_guesses_is_not_explained(classes):
    page = replace(classes, better_than_guessing=[]).to_html(examples=True)
    assert 'class="bars"' not in page
    assert 'class="example"' not in page


@pytest.mark.parametrize("relation", ["copies", "groups"])
def test_no_row_is_explained_by_itself_or_its_relatives(relation):
    X, y, tasks, _ = patients()
    size, twice = 40, np.tile(np.arange(20, 60), 2)
    X, y, tasks = X.iloc[twice].reset_index(drop=True), y.to_numpy()[twice], tasks[twice]
    groups = twice if relation == "groups" else None
    if relation == "groups":
        X[f"{TAG}pulse"] += np.arange(2 * size) // size
    page = compare(X, y, tasks=tasks, groups=groups).to_html(examples=True)
    asked = [int(row) for row in re.findall(r": row (\d+)</h3>", page)]
    cited = [int(row) % size for row in re.findall(r"<td>row (\d+)</td>", page)]
    assert (len(asked), len(cited)) == (3, 12)
    assert not {row % size for row in asked} & set(cited)
    rest = ~np.isin(twice, twice[asked])
    blind = mtml.AutoRegressor().fit(
        X[rest], y[rest], tasks=tasks[rest], groups=None if groups is None else groups[rest]
    )
    stated = [float(value) for value in re.findall(r"It predicts ([\d.]+),", page)]
    np.testing.assert_allclose(stated, blind.predict(X.iloc[asked], tasks=tasks[asked]), rtol=1e-2)


@pytest.mark.parametrize(
    ("n_rows", "stated", "judgement"),
    [(400, 0.9, "fewer"), (400, 0.76, "agree"), (400, 0.6, "more"), (8, 0.85, "chance")],
)
def test_calibration_is_judged_against_the_share_that_was_right(n_rows, stated, judgement):
    assert Calibration.of(np.arange(n_rows) % 4 > 0, stated) == (stated, 0.75, judgement)


def test_intervals_are_counted_by_the_size_of_the_prediction(numbers):
    guess = np.arange(200.0)
    truth = guess + np.where(guess < 150, 1, -5)
    page = with_predictions(numbers, truth=truth, prediction=guess, low=guess - 2, high=guess + 2)
    assert lines(page)[-2:] == [
        ["100 to 149", "50", "1.00", "±2.00", "100%"],
        ["150 to 199", "50", "5.00", "±2.00", "0%"],
    ]


def test_a_band_that_fails_is_not_hidden_by_a_good_average():
    guess = np.arange(400.0)
    truth = guess + np.where(guess < 360, 0, 5)
    table = {"truth": truth, "prediction": guess, "low": guess - 1, "high": guess + 1}
    found = HeldOutNumbers(pd.DataFrame(table | {"task": guess % 2}))
    assert found.overall.judgement == "agree"
    assert [*found.judge(found.sizes).values()][-1].judgement == "fewer"
    assert not any(task.fails for task in found.judge(found.tasks).values())


def test_risks_are_judged_as_risks_and_thresholds_are_counted(classes):
    happened, risk = np.arange(2000) % 50 == 0, np.where(np.arange(2000) % 4 == 0, 0.15, 0.01)
    made_up = replace(
        classes,
        event=True,
        predictions=pd.DataFrame({"truth": happened}),
        probabilities={"multitask": pd.DataFrame({False: 1 - risk, True: risk})},
    )
    found = HeldOutRisks(made_up)
    assert found.promises.overall == (pytest.approx(0.045), 0.02, "fewer")
    assert ["0.1", "500", "50%", "76%", "4%"] in found.list_thresholds()


def test_classes_keep_their_order(classes):
    order = ["low", "middle", "high"]
    table = pd.DataFrame({"truth": order, "prediction": "high", "probability": 0.5})
    changed = {"classes": order, "ordered": True, "probabilities": {}, "subject": None}
    page = replace(classes, predictions=table, **changed).to_html()
    header, *grid = lines(page)[-4:]
    assert header[1:4] == [row[0] for row in grid] == order


def test_effects_recover_a_slope_the_tasks_levels_a_trend_and_a_season(numbers, rng):
    month, tasks = np.tile(np.arange(48), 2), np.repeat(["a", "b"], 48)
    dates = pd.date_range("2020-01-01", periods=48, freq="MS")[month]
    X = pd.DataFrame({"x": rng.normal(size=96), "date": dates})
    y = 3 * X["x"] + 4 * (tasks == "b") + month / 6 - 2 * np.cos(np.pi * month / 6)
    y = y.to_numpy() + rng.normal(0, 0.1, 96)
    model = mtml.AutoRegressor(random_state=0).fit(X, y, tasks=tasks)
    effects = Effects(numbers, numbers.subject._replace(X=X, y=y, tasks=tasks), model)
    (curve,), (trend, season) = effects.measure_columns(), effects.measure_time()
    assert np.polyfit(curve.index, curve[0], 1)[0] == pytest.approx(3, abs=0.3)
    assert np.diff(trend[0]).mean() == pytest.approx(1 / 6, abs=0.04)
    np.testing.assert_allclose(season[0], -2 * np.cos(np.pi * np.arange(12) / 6), atol=0.6)
    np.testing.assert_allclose(effects.measure_levels()["level"], [-2, 2], atol=0.4)


def test_confusion_is_a_grid_for_few_classes_and_a_list_for_many(classes):
    few = with_predictions(classes, truth=list("aaab"), prediction=list("abbb"), probability=0.5)
    assert lines(few)[-2:] == [["a", "1", "2", "33%"], ["b", "0", "1", "100%"]]
    truth = np.arange(500).repeat(4)
    guess = truth.copy()
    guess[[4, 28, 29, 30]] = [0, 9, 9, 8]
    many = with_predictions(classes, truth=truth, prediction=guess, probability=0.5)
    assert lines(many)[-2:] == [["7", "4", "25%", "9 (2)"], ["1", "4", "75%", "0 (1)"]]


def test_gains_draw_the_loss_that_their_colours_rest_on(classes):
    comparison = classes
    found = {
        task: 100 * (row["separate"].value - ours) / max(row["separate"].value, ours)
        for task, row in comparison.task_losses.items()
        for ours in [row["multitask"].value]
    }
    worst, best = sorted(found, key=found.get)
    comparison = replace(comparison, helped_tasks=[best], hurt_tasks=[worst])
    ax = mtml.plot.gains(comparison, ax=Figure().subplots())
    assert_close(ax.collections[1].get_offsets()[:, 0], sorted(found.values()))
    assert [to_hex(colour) for colour in ax.collections[1].get_facecolors()] == [BAD, GOOD]
    assert "log loss" in ax.get_xlabel()


def test_the_learning_curve_takes_a_raw_table_and_numbers(numbers):
    X, y, tasks, _ = patients()
    ax = Figure().subplots()
    mtml.plot.learning_curve(X, y, tasks=tasks, train_sizes=[0.5, 1], cv=2, random_state=0, ax=ax)
    assert ax.get_ylabel() == "R², %"
    assert_close(ax.lines[-1].get_ydata()[-1], 100 * numbers.overall["multitask"].value)
