"""Each kind of finding names the right column and tasks, and sound tables give none."""

import numpy as np
import pandas as pd
import pytest

import mtml
from mtml.columns.checks.ranges import Ranges
from mtml.columns.checks.table import check_predictions, check_rows
from mtml.columns.rows import read_training

SITES = np.array(["east", "north", "west"])


def patients(n=120, seed=0):
    rng = np.random.default_rng(seed)
    ill = rng.integers(0, 2, n)
    X = pd.DataFrame(
        {
            "weight": rng.normal(70, 8, n) + 8 * ill,
            "answer": rng.integers(1, 6, n),
            "age": rng.integers(18, 100, n),
            "visits": rng.poisson(2, n),
            "income": rng.lognormal(4, 1.2, n).round(),
            "garage": rng.normal(480, 190, n).clip(min=50).round() * (rng.random(n) < 0.8),
            "change": rng.integers(-9, 10, n),
            "ward": rng.choice(list("abc"), n),
        }
    )
    return X, np.where(ill, "ill", "well"), SITES[np.arange(n) % 3]


def check(X, y, tasks, **options):
    encoder = mtml.TableEncoder(**options)
    return check_rows(*read_training(encoder, X, y, numbers=y.dtype.kind == "f", tasks=tasks))


def found(X, y, tasks, **options):
    return [finding[:3] for finding in check(X, y, tasks, **options)]


@pytest.mark.parametrize("n", [12, 45, 300, 30_000])
def test_sound_tables_raise_nothing(n):
    for seed in range(20 if n < 1000 else 1):
        X, y, tasks = patients(n, seed)
        assert found(X, y, tasks) == []
        assert found(X.drop(columns="weight"), X["weight"].to_numpy(), tasks) == []


@pytest.mark.parametrize(
    ("column", "code", "count"),
    [("weight", 0, 4), ("weight", -1, 5), ("answer", 9, 6), ("weight", 888, 3)],
)
def test_a_doubtful_code_is_named_and_its_remedy_works(column, code, count):
    X, y, tasks = patients()
    X.loc[1 + 3 * np.arange(count), column] = code
    (finding,) = check(X, y, tasks)
    assert finding[:3] == ("missing_code", column, ("north",))
    assert (finding.facts["codes"], finding.facts["count"]) == ([code], count)
    assert "--" not in finding.message
    assert found(X, y, tasks, missing_codes={column: [code]}) == []


def test_a_doubtful_code_in_a_numeric_target():
    X, _, tasks = patients()
    y = X.pop("weight").rename("kg")
    y[[2, 5, 8]] = 0
    assert found(X, y, tasks) == [("missing_code", "kg", ("west",))]
    assert found(X, y, tasks, missing_codes={"kg": [0]}) == []


def test_names_that_only_the_user_can_judge():
    X, y, tasks = patients()
    X["zone"] = np.resize(["07", "7", "x", "x"], 120)
    tasks = pd.Series(np.resize(["EU", "NA", "eu"], 120), name="region")
    assert found(X, y, tasks) == [
        ("spelling", "region", ()),
        ("looks_missing", "region", ()),
        ("spelling", "zone", ()),
    ]
    assert found(X, y, tasks, merge_spellings=True, detect_codes=False) == []


@pytest.mark.parametrize(
    "leak",
    [
        lambda ill, noise: 1 * ill,
        lambda ill, noise: 10 * ill + noise,
        lambda ill, noise: np.where(
            ill, np.where(noise > 0, "a", "z"), np.where(noise > 0, "m", "zz")
        ),
        lambda ill, noise: np.where(ill, noise, np.nan),
    ],
)
def test_a_column_that_gives_classes_away(leak, rng):
    X, y, tasks = patients()
    X["after"] = leak(y == "ill", rng.normal(size=len(y)))
    assert found(X, y, tasks) == [("leak", "after", tuple(SITES))]
    assert found(X, y, tasks, columns={"after": "ignore"}) == []


def test_a_column_that_gives_a_number_away():
    X, _, tasks = patients()
    y = 1 / X["weight"].to_numpy()
    assert found(X, y, tasks) == [("leak", "weight", tuple(SITES))]
    rate = X["ward"].map({"a": 2.5, "b": 9.5, "c": 4.5}).to_numpy(float)
    assert found(X, rate, tasks) == [("leak", "ward", tuple(SITES))]


def test_what_only_resembles_a_leak(rng):
    X, y, tasks = patients()
    assert found(X.assign(strong=3 * (y == "ill") + rng.normal(size=120)), y, tasks) == []
    assert found(X.assign(floor=1 * (tasks == "east")), tasks == "east", tasks) == []
    copies = np.arange(40).repeat(60)
    assert found(X.iloc[copies], y[copies], tasks[copies]) == []


def test_a_measurement_taken_for_classes():
    X, _, tasks = patients()
    price = (40 * X.pop("weight")).to_numpy().astype(int)
    for y in (price, price.astype(str)):
        assert found(X, y, tasks) == [("measurement", "y", ())]
    assert found(X, np.arange(120) % 30, tasks) == []


@pytest.mark.parametrize(
    ("column", "factor"), [("weight", 2.2), ("weight", 0.001), ("income", 1000)]
)
def test_other_units_at_one_task(column, factor):
    X, y, tasks = patients()
    X[column] *= np.where(tasks == "west", factor, 1)
    assert found(X, y, tasks) == [("units", column, ("west",))]


def test_tasks_that_merely_differ_are_not_in_other_units():
    X, y, tasks = patients()
    assert found(X.assign(weight=X["weight"] + 200 * (tasks == "west")), y, tasks) == []
    assert found(X.assign(weight=X["weight"] * 3.0 ** (np.arange(120) % 3)), y, tasks) == []


def test_a_column_that_is_empty_at_one_task(rng):
    X, y, tasks = patients()
    X.loc[tasks == "north", ["weight", "ward"]] = None
    (finding,) = check(X, y, tasks)
    assert finding[:3] == ("empty", "weight", ("north",))
    assert finding.facts["columns"] == ["weight", "ward"]
    X.loc[rng.random(120) < 0.7, ["weight", "ward"]] = None
    assert found(X, y, tasks) == []


def test_a_class_that_is_never_predicted():
    truth = np.repeat(["sound", "faulty", "odd"], [200, 20, 3])
    predicted = np.full(223, "sound", object)
    (finding,) = check_predictions(truth, predicted)
    assert (finding.facts["values"], finding.facts["count"]) == (["faulty"], 20)
    assert check_predictions(truth[180:220], predicted[180:220]) == []  # equal classes
    predicted[:5] = "faulty"
    assert check_predictions(truth, predicted) == []


def test_ranges(rng):
    X, tasks = rng.normal([10, 0], 1, (90, 2)), np.arange(90) % 3
    ranges = Ranges(X, ["mass", "tilt"])

    def outside(rows):
        return [finding[:3] for finding in ranges.check(rows, tasks[: len(rows)], SITES)]

    assert outside(rng.normal([11, 1], 1.5, (90, 2))) == []
    for factor in (1000, 0.001):
        assert outside(X * [factor, 1]) == [("range", "mass", tuple(SITES))]
        assert outside(X[:1] * [factor, 1]) == [("range", "mass", ("east",))]
    assert outside(X * np.where(tasks == 2, 2.54, 1)[:, None]) == [("range", "mass", ("west",))]
    assert outside(np.array([[10, 20.0]])) == []  # one unusual row
    X[4, 1] = -9999
    assert outside(X) == [("missing_code", "tilt", ("north",))]


def test_the_encoder_empties_codes_of_any_type():
    X = pd.DataFrame(
        {
            "whole": [1, 99, 3],
            "single": np.float32([1, 999.9, 3]),
            "nullable": pd.array([1, 99, 3], "Int64"),
            "written": ["1", "99.0", "3"],
            "mixed": [1, "n.d.", 3],
            "level": pd.Categorical(["low", "n.d.", "high"], ["low", "high", "n.d."], ordered=True),
        }
    )
    before = X.copy()
    encoder = mtml.TableEncoder(missing_codes=[99, 999.9, "n.d."]).fit(X)
    np.testing.assert_array_equal(encoder.transform(X)[1], [2, 2, 2, 2, 2, 0.5, 0, 0])
    np.testing.assert_array_equal(encoder.find_gaps(X).sum(axis=1), [0, 6, 0])
    pd.testing.assert_frame_equal(X, before)
    encoder = mtml.TableEncoder(missing_codes={"whole": 99}).fit(X[["whole", "nullable"]])
    np.testing.assert_array_equal(encoder.transform(X)[1], [2, 99])


@pytest.mark.parametrize(
    ("codes", "message"), [({"wieght": [0]}, "names 'wieght'"), ([[0]], "list of numbers or words")]
)
def test_malformed_codes_are_refused(codes, message):
    with pytest.raises(ValueError, match=message):
        mtml.TableEncoder(missing_codes=codes).fit(patients()[0])
