import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import mtml
from mtml.columns.checks.findings import Finding
from mtml.plot.report import render_report
from mtml.plot.report.calibration import intervals_section, probabilities_section
from mtml.plot.report.mistakes import confusion_section, residuals_section
from mtml.plot.report.reasons import examples_section
from mtml.plot.style import BAD, GOOD, NEUTRAL
from tests.support import assert_close

TAG = "<script>"


def words(markup):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def lines(markup):
    rows = re.findall(r"<tr>(.*?)</tr>", markup)
    return [[unescape(cell) for cell in re.findall(r"<t[dh][^>]*>(.*?)</t", row)] for row in rows]


def compared(kind, label):
    table = mtml.datasets.make_patients(n_clinics=3, n_per_clinic=40, random_state=0)
    ids, tasks = (TAG + table.pop(name).to_numpy(object) for name in ("patient", "clinic"))
    table["readmitted"] = TAG + table["readmitted"]
    table["stay"] = table["age"] / 10 + table["blood_pressure"] / 20 + np.sin(table.index)
    y = table[label].mask(table.index < 2)  # so that positions in X are not those of the fit
    X = table.drop(columns=["readmitted", "stay"]).add_prefix(TAG)
    comparison = mtml.compare(X, y, tasks=tasks, cv=3, random_state=0)
    return comparison, kind().fit(X, y, tasks=tasks, ids=ids), X, y, tasks, ids


@pytest.fixture(scope="module")
def classes():
    return compared(mtml.AutoClassifier, "readmitted")


@pytest.fixture(scope="module")
def numbers():
    return compared(mtml.AutoRegressor, "stay")


@pytest.mark.parametrize(
    ("case", "promise"), [("classes", "probabilities"), ("numbers", "intervals")]
)
def test_the_page_has_its_sections_in_order_and_users_text_stays_text(case, promise, request):
    comparison, model, X, y, tasks, ids = request.getfixturevalue(case)
    # Whether so few rows beat guessing is near the edge, and is not what is tested here.
    leak = Finding("leak", TAG, (), {})
    comparison = replace(comparison, findings=[leak], better_than_guessing=["multitask"])
    page = render_report(
        comparison, model, X, y, tasks, source=TAG, notes=[f"Read {TAG}"], ids=ids, examples=True
    )
    assert re.findall(r"<h2>(.*?)</h2>", page) == [
        "Verdict", "Findings about the data", "Scores by method", "Scores by task",
        f"Can its {promise} be trusted?", "Where it goes wrong", "Columns that matter",
        "A few predictions, explained", "How the table was read", "Terms",
    ]  # fmt: skip
    assert TAG not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    expected = [f"“{y.name}” from {TAG}", type(model).__name__, f"{TAG}' gives", f"Read {TAG}"]
    for said in [*expected, *comparison.answers.values(), f"{comparison.loss.capitalize()} "]:
        assert said in words(page)


def test_a_model_that_only_guesses_is_not_explained(classes):
    _, model, X, y, tasks, _ = classes
    y = y.sample(frac=1, random_state=0).to_numpy()
    comparison = mtml.compare(X, y, tasks=tasks, cv=2, random_state=0)
    page = render_report(comparison, model, X, y, tasks)
    assert "may be chance" in page
    assert 'class="bars"' not in page
    assert 'class="example"' not in page


def test_the_typical_case_of_a_good_model_is_one_that_it_got_right(classes):
    _, model, X, y, tasks, _ = classes
    rows, positions = np.arange(10, 19), np.arange(len(y)).astype(str)
    held_out = pd.DataFrame(
        {"row": rows, "truth": rows != 14, "prediction": True, "probability": rows / 20}
    )
    markup = examples_section(held_out, model, X, y.to_numpy(), tasks, positions, None)
    assert re.findall(r"<h3>(.*?)</h3>", markup) == [
        "A typical case: row 15", "A doubtful case: row 10", "A hard case: row 14",
    ]  # fmt: skip


@pytest.mark.parametrize("relation", ["copies", "groups"])
def test_no_row_is_explained_by_itself_or_its_relatives(numbers, relation):
    comparison, _, X, y, tasks, _ = numbers
    size, twice = len(y), np.tile(np.arange(len(y)), 2)
    X, y, tasks = X.iloc[twice].copy(), y.to_numpy()[twice], tasks[twice]
    groups = twice if relation == "groups" else None
    if relation == "groups":
        X[f"{TAG}pulse"] += np.arange(2 * size) // size
    model = mtml.AutoRegressor().fit(X, y, tasks=tasks, groups=groups)
    markup = examples_section(comparison.predictions, model, X, y, tasks, None, groups)
    asked = [int(row) for row in re.findall(r": row (\d+)</h3>", markup)]
    cited = [int(row) % size for row in re.findall(r"<td>row (\d+)</td>", markup)]
    assert (len(asked), len(cited)) == (3, 12)
    assert not set(asked) & set(cited)
    rest = ~np.isin(twice, asked)
    blind = mtml.AutoRegressor().fit(
        X[rest], y[rest], tasks=tasks[rest], groups=None if groups is None else groups[rest]
    )
    stated = [float(value) for value in re.findall(r"It predicts ([\d.]+),", markup)]
    np.testing.assert_allclose(stated, blind.predict(X.iloc[asked], tasks=tasks[asked]), rtol=1e-3)


@pytest.mark.parametrize(
    ("n_rows", "stated", "said"),
    [(400, 0.9, "too sure of itself"), (400, 0.76, "agree"), (400, 0.6, "more often than"),
     (8, 0.85, "chance can explain")],
)  # fmt: skip
def test_calibration_is_judged_against_the_share_that_was_right(n_rows, stated, said):
    truth = np.arange(n_rows) % 4 > 0
    found = pd.DataFrame({"truth": truth, "prediction": True, "probability": stated})
    assert "75% of its answers were right" in (page := words(probabilities_section(found)))
    assert said in page


def test_intervals_and_residuals_are_counted():
    guess = np.arange(200.0)
    truth = guess + np.where(guess < 150, 1, -5)
    found = pd.DataFrame({"truth": truth, "prediction": guess, "low": guess - 2, "high": guess + 2})
    markup = intervals_section(found)
    assert "75% did. So they are too narrow." in markup
    assert lines(markup)[-2:] == [
        ["100 to 149", "50", "±2", "100%"],
        ["150 to 199", "50", "±2", "0%"],
    ]
    assert "within 1 of the true value, and nine in ten within 5." in residuals_section(found)


def test_confusion_is_a_grid_for_few_classes_and_a_list_for_many():
    few = pd.DataFrame({"truth": list("aaab"), "prediction": list("abbb")})
    assert lines(confusion_section(few))[1:] == [["a", "1", "2", "33%"], ["b", "0", "1", "100%"]]
    truth = np.arange(500).repeat(4)
    guess = truth.copy()
    guess[[4, 28, 29, 30]] = [0, 9, 9, 8]
    many = confusion_section(pd.DataFrame({"truth": truth, "prediction": guess}))
    assert lines(many)[1:] == [["7", "4", "25%", "9 (2)"], ["1", "4", "75%", "0 (1)"]]


def test_gains_draw_the_loss_that_their_colours_rest_on(classes):
    comparison = classes[0]
    found = {
        task: 100 * (1 - row["multitask"].value / row["separate"].value)
        for task, row in comparison.task_losses.items()
    }
    worst, _, best = sorted(found, key=found.get)
    comparison = replace(comparison, helped_tasks=[best], hurt_tasks=[worst])
    ax = mtml.plot.gains(comparison, ax=Figure().subplots())
    assert_close(ax.collections[1].get_offsets()[:, 0], sorted(found.values()))
    assert [to_hex(colour) for colour in ax.collections[1].get_facecolors()] == [BAD, NEUTRAL, GOOD]
    assert "log loss" in ax.get_xlabel()


def test_the_learning_curve_takes_a_raw_table_and_numbers(numbers):
    comparison, _, X, y, tasks, _ = numbers
    ax = Figure().subplots()
    mtml.plot.learning_curve(X, y, tasks=tasks, train_sizes=[0.5, 1], cv=3, random_state=0, ax=ax)
    assert ax.get_ylabel() == "R², %"
    assert_close(ax.lines[-1].get_ydata()[-1], 100 * comparison.overall["multitask"].value)
