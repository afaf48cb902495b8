"""`compare` in time and on given splits, and its measures of risks, ratings and numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, ShuffleSplit

import mtml
from mtml.datasets import make_tasks

LDA = mtml.MultitaskLDA()


@pytest.fixture(scope="module")
def shops():
    rng, months = np.random.default_rng(0), pd.date_range("2020", periods=36, freq="MS")
    X = pd.DataFrame({"shop": np.repeat(["a", "b"], 36), "month": np.tile(months, 2)})
    return X, pd.Series(500 + rng.normal(0, 20, (2, 36)).cumsum(axis=1).ravel())


@pytest.fixture(scope="module")
def forecast(shops):
    return mtml.compare(*shops, task_column="shop", cv=2, random_state=0)


def test_naive_forecasts_repeat_the_past(shops, forecast):
    (X, y), found = shops, forecast.method_predictions
    start = pd.Timestamp(forecast.periods[-1][0])
    rows = X.index[(X.month >= start) & (X.shop == "b")]
    assert forecast.time_column == "month"
    assert found["last value"][rows].tolist() == [y[rows[0] - 1]] * len(rows)
    assert found["last season"][rows].tolist() == y[rows - 12].tolist()


@pytest.mark.parametrize("role", ["number", "ignore"])
def test_a_stated_year_orders_the_folds_of_classes(rng, role):
    X = pd.DataFrame({"site": [*"ab"] * 60, "year": 2015.0 + np.arange(120) // 20})
    X["dose"], X.loc[:1, "year"] = rng.normal(size=120), np.nan
    model = mtml.AutoClassifier(task_column="site", columns={"year": role})
    result = mtml.compare(X, X.dose > 0, model=model, time_column="year", cv=2, random_state=0)
    scored = X.year[result.predictions.row]
    assert scored.index.tolist() == X.index[X.year >= 2019].tolist()
    assert result.predictions.time.tolist() == scored.tolist()
    assert result.losses["multitask"].value < result.losses["last value"].value / 2


def test_tasks_with_no_past_get_random_folds_unless_time_is_asked_for(rng):
    X = pd.DataFrame({"site": np.repeat([*"abcdefghij"], 8), "dose": rng.normal(size=80)})
    X["seen"] = pd.Timestamp("2024") + pd.to_timedelta(np.arange(80), "D")
    y, options = X.dose + rng.normal(0, 0.1, 80), {"task_column": "site", "cv": 2}
    result = mtml.compare(X, y, random_state=0, **options)
    assert (result.time_column, len(result.predictions)) == (None, 80)
    with pytest.raises(ValueError, match="'seen'"):
        mtml.compare(X, y, time_column="seen", **options)


def test_no_method_sees_the_targets_of_its_period(shops, forecast):
    X, y = shops
    later = y + 1000 * (X.month >= forecast.periods[-1][0])
    changed = mtml.compare(X, later, task_column="shop", cv=2, random_state=0)
    untuned = ["multitask", "separate", "Euclidean", "trees", "last value", "last season"]
    pd.testing.assert_frame_equal(
        changed.method_predictions[untuned], forecast.method_predictions[untuned]
    )


def test_errors_are_in_the_targets_units(forecast):
    rows, measures = forecast.predictions, json.loads(forecast.to_json())["measures"]
    errors = (rows.truth - rows.prediction).abs()
    assert measures["mean absolute error"]["multitask"]["value"] == pytest.approx(errors.mean())
    root = measures["root mean squared error"]["multitask"]["value"]
    assert root**2 == pytest.approx(np.square(errors).mean())
    inside = rows.truth.between(rows.low, rows.high)
    assert forecast.coverage == pytest.approx(inside.groupby(rows.task).mean().to_dict())
    assert sum(n * share for *_, n, share in forecast.coverage_by_size) == pytest.approx(
        inside.sum()
    )


@pytest.mark.parametrize(
    ("name", "years", "stated", "is_clock"),
    [
        ("seen", 3, "auto", True),
        ("seen", 3, None, False),
        ("DateOfBirth", 3, "auto", False),
        ("date", 60, "auto", False),
        ("date", 60, "date", True),
    ],
)
@pytest.mark.filterwarnings("ignore::mtml.exceptions.MixedUnitsWarning")
def test_which_date_is_a_clock(name, years, stated, is_clock, rng):
    X, y, tasks = make_tasks(random_state=0)
    dates = pd.Timestamp("1950") + pd.to_timedelta(rng.integers(365 * years, size=len(y)), "D")
    X = pd.DataFrame(X).add_prefix("x").assign(**{name: dates})
    result = mtml.compare(X, y, tasks=tasks, learner=LDA, time_column=stated)
    assert result.time_column == (name if is_clock else None)
    assert (len(result.predictions) < len(y)) == is_clock


def test_a_splitter_says_which_rows_are_scored():
    X, y, tasks = make_tasks(random_state=0)
    cv = ShuffleSplit(2, test_size=0.3, random_state=0)
    result = mtml.compare(X, y, tasks=tasks, learner=LDA, cv=cv)
    assert set(result.predictions.row) == {row for _, test in cv.split(X) for row in test}
    with pytest.raises(ValueError, match="also trains on"):
        mtml.compare(X, y, tasks=tasks, learner=LDA, cv=KFold(2))
    with pytest.raises(ValueError, match="'when' is not among"):
        mtml.compare(X, y, tasks=tasks, learner=LDA, time_column="when")


def test_a_rare_outcome_is_judged_by_auc_where_there_are_events(rng):
    X, tasks = rng.normal(size=(150, 2)), np.arange(150) // 75
    y = np.where((X[:, 0] + rng.normal(size=150) > 1) & (tasks == 0), "died", "lived")
    result = mtml.compare(X, y, tasks=tasks, cv=2, random_state=0)
    assert (result.scoring, result.event, result.findings) == ("roc_auc", "died", [])
    assert result.events == {0: np.sum(y == "died"), 1: 0}
    for method in ("multitask", "linear"):
        area = roc_auc_score(y[:75] == "died", result.probabilities[method]["died"][:75])
        assert result.overall[method].value == pytest.approx(area)


@pytest.mark.parametrize("names", [["low", "fair", "high"], ["2 stars", "9 stars", "10 stars"]])
def test_ordered_classes_are_scored_by_distance(names, rng):
    X = rng.normal(size=(60, 2))
    y = pd.Series(pd.cut(X[:, 0] + rng.normal(size=60), [-9, -0.5, 0.5, 9], labels=names))
    y = y.astype(str) if names[0][0].isdigit() else y
    result = mtml.compare(X, y, tasks=np.arange(60) % 2, cv=2, random_state=0)
    assert result.classes == list(result.probabilities["trees"]) == names
    steps = result.predictions[["truth", "prediction"]].map(names.index)
    off = (steps.truth - steps.prediction).abs().mean()
    assert result.measures["classes off"]["multitask"].value == pytest.approx(off)


def test_numbers_that_are_only_codes_have_no_order(rng):
    y = np.arange(80) // 2 % 4
    X = 2 * np.eye(4)[y] + rng.normal(size=(80, 4))
    result = mtml.compare(X, y, tasks=np.arange(80) % 2, cv=2, random_state=0)
    assert (result.ordered, result.loss) == (False, "log loss")


def test_a_sample_of_small_tasks_is_as_large_as_it_may_be():
    X, y, tasks = make_tasks(n_tasks=20, n_per_task=8, n_classes=2, random_state=0)
    result = mtml.compare(X, y, tasks=tasks, learner=LDA, max_rows=150, cv=2, random_state=0)
    assert (result.used_rows, result.total_rows, result.used_tasks) == (144, 160, 18)


@pytest.mark.parametrize("place", [0, 2])
def test_the_clock_is_the_rows_own_date_wherever_an_earlier_one_stands(shops, place, rng):
    X = shops[0].copy()
    X.insert(place, "joined", pd.to_datetime(rng.integers(15_000, 17_000, len(X)), unit="D"))
    result = mtml.compare(X, shops[1], task_column="shop", cv=2, random_state=0)
    assert result.time_column == "month"


def test_small_errors_are_told_apart_however_strong_the_signal(rng):
    X = pd.DataFrame(rng.normal(size=(150, 2)), columns=["a", "b"]).assign(site=[*"xyz"] * 50)
    y = 20 * X.a + 3 * np.sin(2 * X.b) + rng.normal(0, 0.2, 150)
    result = mtml.compare(X, y, task_column="site", random_state=0)
    assert result.losses["gain over linear"].low > 0


def test_a_shop_that_never_sells_is_scored_too(rng):
    X = pd.DataFrame({"a": rng.normal(size=60), "shop": [*"xyz"] * 20})
    result = mtml.compare(X, np.exp(X.a) * (X.shop != "x"), task_column="shop", cv=2)
    assert sorted(result.per_task) == [*"xyz"]
