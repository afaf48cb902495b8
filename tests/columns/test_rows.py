"""Targets, tasks, ids, groups and weights are read as the table's cells are, by every model."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mtml
from mtml import AutoClassifier, AutoRegressor, TableEncoder
from mtml.columns.totals import find_totals
from mtml.columns.values import CellError


def neighbours(**options):
    options = {"encoder": TableEncoder(), "random_state": 0, **options}
    return mtml.MultitaskKNeighborsClassifier(mtml.MultitaskLDA(), n_neighbors=3, **options)


classifiers = pytest.mark.parametrize("kind", [AutoClassifier, neighbours])


def shops(n=72, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "shop": np.resize([2, 10, 1], n),
            "size": rng.uniform(1, 9, n).round(2),
            "staff": rng.normal(20, 3, n).round(1),
            "kind": rng.choice(["large", "small"], n),
        }
    )
    cost = (30 * table["size"] + rng.normal(0, 40, n)).round(1).rename("cost")
    return table, cost, (cost > 150).astype(int).rename("dear")


def written(values):
    return values.map(lambda cell: str(cell).replace(".", ","))


def test_text_gives_the_model_that_typed_cells_give():
    X, cost, _ = shops()
    beside = {"sample_weight": X["size"], "groups": X.index.to_series() // 2}
    typed = AutoRegressor(task_column="shop").fit(X, cost, **beside)
    text = AutoRegressor(task_column="shop").fit(
        written(X), written(cost), **{name: written(it) for name, it in beside.items()}
    )
    for table in (X, written(X)):
        assert_allclose(text.predict(table), typed.predict(X))
    assert typed.score(written(X), written(cost)) == pytest.approx(typed.score(X, cost))


def test_a_coded_target_is_no_target_at_fit_in_added_rows_and_in_a_score():
    X, cost, _ = shops()
    coded = cost.mask(X.index < 3, -9999)
    model = AutoRegressor(task_column="shop").fit(X, coded)
    assert_array_equal(model.rows_.y, cost[3:])
    assert model.score(X, coded) == model.score(X[3:], cost[3:])
    assert model.add_rows(X[:2], ["-999", "100,5"]).rows_.y[-2:].tolist() == [cost.iloc[-1], 100.5]
    kept = AutoRegressor(task_column="shop", encoder=TableEncoder(detect_codes=False))
    assert kept.fit(X, coded).n_unlabelled_ == 0


@classifiers
def test_one_class_and_one_task_however_they_are_typed(kind):
    X, _, dear = shops()
    mixed = X.assign(shop=[str(it) if i % 2 else it for i, it in enumerate(X.shop)])
    labels = [*dear[:36], *(f"{it}.0" for it in dear[36:-1]), -9999]
    model = kind(task_column="shop").fit(mixed, labels, ids=X.index)
    assert (model.classes_.tolist(), model.tasks_.tolist()) == ([0, 1], [1, 2, 10])
    assert_array_equal(model.predict(written(X)), model.predict(X))
    model.add_rows(written(X[:3]), ["0", "1", "2"], ids=["0", "1", "new"]).remove_rows("5")
    assert (model.classes_.tolist(), len(model.rows_.ids)) == ([0, 1, 2], 71)
    with pytest.raises(ValueError, match="already"):
        model.add_task(task="10")
    assert model.remove_task("10").tasks_.tolist() == [1, 2]


def test_booleans_may_come_as_text():
    X, _, dear = shops()
    model = AutoClassifier(task_column="shop").fit(X, dear == 1)
    assert model.add_rows(X[:3], ["TRUE", "false", "1"]).classes_.tolist() == [False, True]


@classifiers
def test_spellings_and_gaps_in_labels(kind):
    X, _, dear = shops()
    labels = dear.map({0: "cheap", 1: "dear"})
    labels[:4] = ["Dear ", "CHEAP", "NA", "NA"]
    X = written(X)
    X.loc[9, "size"] = "NA"
    model = kind(task_column="shop").fit(X, labels)
    assert model.classes_.tolist() == ["cheap", "dear"]
    assert model.rows_.positions[:3].tolist() == [0, 1, 4]
    assert model.add_rows(X[:3], ["DEAR", "N/A", " "]).classes_.tolist() == ["cheap", "dear"]


@classifiers
def test_a_row_of_totals_is_left_out(kind):
    X, _, dear = shops()
    total = {"shop": "Total", "size": X["size"].sum(), "staff": X.staff.mean()}
    table, labels = pd.concat([X, pd.DataFrame([total])], ignore_index=True), [*dear, dear.sum()]
    expected = kind(task_column="shop").fit(X, dear).predict_proba(X)
    for rows in (table, written(table).replace("nan", None)):
        model = kind(task_column="shop").fit(rows, labels)
        assert_allclose(model.predict_proba(X), expected)
        assert len(model.add_rows(rows, labels).rows_.ids) == 144
        assert sum("drop_totals" in note for note in model.notes_) == 1


def test_which_rows_are_totals():
    X = shops(12)[0].drop(columns="shop")
    sums, named = X[["size", "staff"]].sum(), X.assign(kind=np.resize(["Total", "part"], 12))

    def with_row(table, **row):
        return pd.concat([table, pd.DataFrame([row])], ignore_index=True)

    halves = [with_row(it, kind="Subtotal", size=it["size"].sum()) for it in (X[:6], X[6:])]
    nested = with_row(pd.concat(halves), kind="Grand total", **sums)
    assert np.flatnonzero(find_totals(nested)).tolist() == [6, 13, 14]
    for table in (with_row(X, **sums), with_row(X, kind="Average", **sums / 12)):
        assert np.flatnonzero(find_totals(table)).tolist() == [12]
    assert find_totals(pd.concat([X[["size", "staff"]], sums.to_frame("Total").T]))[-1]
    for table in (named, with_row(X, kind="Total", size=5.0, staff=20.0), with_row(X, size=3.0)):
        assert not find_totals(table).any()


@classifiers
def test_a_series_in_another_order_is_refused(kind):
    X, _, dear = shops()
    X = X.sort_values("size")
    with pytest.raises(ValueError, match="order"):
        kind(task_column="shop").fit(X, dear)
    model = kind(task_column="shop").fit(X, dear[X.index])
    for call in (model.add_rows, model.score):
        with pytest.raises(ValueError, match="order"):
            call(X, dear)


@classifiers
def test_rows_with_gaps_are_filled_refused_or_left_out(kind):
    X, _, dear = shops()
    X.loc[1, "size"] = np.nan
    with pytest.raises(CellError, match="row 1"):
        kind(task_column="shop", encoder=TableEncoder(missing="error")).fit(X, dear)
    X.loc[2, "shop"] = np.nan
    with pytest.raises(CellError, match="row 2"):
        kind(task_column="shop").fit(X, dear)
    lenient = TableEncoder(missing="drop", invalid="missing")
    model = kind(task_column="shop", encoder=lenient).fit(X, dear)
    assert model.rows_.positions[:2].tolist() == [0, 3]


def test_a_blank_task_is_an_unknown_one():
    X, cost, _ = shops()
    model = AutoRegressor(task_column="shop", handle_unknown="shared").fit(X, cost)
    assert_allclose(model.predict(X.assign(shop=None)), model.predict(X.assign(shop=7)))


def test_a_category_that_each_task_has_to_itself_may_be_wholly_new():
    X, cost, _ = shops()
    X["kind"] = X.shop.astype(str) + X.kind
    model = AutoRegressor(task_column="shop").fit(X, cost)
    model.add_task(X.assign(shop=7, kind="7" + X.kind), cost, task=7)


@classifiers
def test_added_rows_in_other_units_are_named_and_hide_nothing(kind):
    X, _, dear = shops()
    model, grams = kind(task_column="shop").fit(X, dear), X.assign(staff=1000 * X.staff)
    for call in (lambda: model.add_rows(grams[:1], dear[:1]), lambda: model.predict(grams)):
        with pytest.warns(mtml.DataWarning) as caught:
            call()
        assert [it.message.finding[:2] for it in caught] == [("range", "staff")]


@classifiers
def test_the_rules_survive_a_file_and_an_erased_word_does_not(kind, tmp_path):
    X, _, dear = shops()
    X = written(X).assign(day=[f"{1 + i % 28:02}/03/2024" for i in range(72)])
    X.loc[:1, "kind"] = ["Zanzibar", "zanzibar"]
    model = kind(task_column="shop").fit(X, dear).remove_rows([0, 1])
    mtml.save(model, tmp_path / "m.mtml")
    with zipfile.ZipFile(tmp_path / "m.mtml") as file:
        assert not any(b"zanzibar" in file.read(name).lower() for name in file.namelist())
    new = X[5:6].assign(size="1,234")
    assert mtml.load(tmp_path / "m.mtml").encoder_.clean(new).iloc[0, [0, -1]].tolist() == [
        1.234,
        pd.Timestamp("2024-03-06"),
    ]


@pytest.mark.parametrize("name", ["All Saints", "nothing loads at all", "total loss", "average"])
def test_an_ordinary_row_that_adds_up_by_chance_is_kept(name):
    X = pd.DataFrame({"site": "north", "age": [31, 64, 47, 52], "what": ["a", "b", "c", name]})
    assert not find_totals(X.assign(kids=[1, 1, 1, 3], rooms=[1, 2, 3, 2])).any()
    assert not find_totals(X.assign(kids=[1, 1, 1, 3]).drop(columns="age")).any()


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"age": [30, 60, 45, 45], "site": ["a", "a", "b", None]},
        {"year": 2024, "site": "a", "cost": [10.5, 20.25, 7, 37.75], "rate": [1, 9, 2, 6]},
    ],
)
def test_a_total_of_a_few_rows_is_found(columns):
    X = pd.DataFrame({"ward": ["a", "b", "c", "All wards"], "kids": [1, 1, 2, 4], **columns})
    assert find_totals(X).tolist() == [False, False, False, True]


def test_labels_that_keep_their_index_beside_rebuilt_rows_are_taken_by_position():
    X, _, dear = shops()
    rows = X.sample(70, random_state=0)
    labels = pd.Series(np.asarray(dear))[rows.index]
    assert_array_equal(neighbours().fit(rows.reset_index(drop=True), labels).rows_.y, labels)


@pytest.mark.filterwarnings("ignore::mtml.exceptions.DataWarning")
@pytest.mark.parametrize(
    ("others", "n_gaps", "is_class"),
    [
        (["APAC", "EU"], 20, True),
        (["Asia", "Europe"], 1, True),
        (["no", "yes"], 1, False),
        (["CR", "PD"], 20, False),
    ],
)
def test_a_class_named_na_outlasts_an_na_among_numbers(others, n_gaps, is_class):
    X = shops()[0].astype(str)
    X.loc[: n_gaps - 1, "size"] = "NA"
    model = neighbours().fit(X, [*others, "NA"] * 24)
    assert ("NA" in model.classes_, len(model.rows_.ids)) == (is_class, 48 + 24 * is_class)


@classifiers
@pytest.mark.parametrize("cell", [4321.125, "4321.125", [4321.125, 1.0]])
def test_a_lone_value_leaves_with_its_row(kind, cell, tmp_path):
    X, _, dear = shops()
    X["psa"] = pd.Series([cell if row in (7, 8) else None for row in X.index])
    model = kind(task_column="shop").fit(X, dear)
    mtml.save(model.remove_rows([7, 8]), tmp_path / "m.mtml")
    held = (tmp_path / "m.mtml").read_bytes()
    assert b"4321.125" not in held
    assert np.float64(4321.125).tobytes() not in held


def test_vectors_that_all_lack_one_component_are_still_used(rng):
    X = pd.DataFrame({"scan": list(np.c_[rng.normal(size=(40, 2)), np.full(40, np.nan)])})
    assert TableEncoder().fit(X).roles_ == {"scan": "vector"}


@pytest.mark.parametrize(("name", "last"), [("Total", 87), ("Sites (all)", 187)])
def test_a_total_beside_weighted_rates_is_found(name, last):
    X = pd.DataFrame({"clinic": [*"abcdef", name], "n": [last - 57, 10, 5, 15, 20, 7, last]})
    X = X.assign(rate=[0.1, 0.2, 0.3, 0.4, 0.2, 0.3, 0.21], age=[30, 40, 50, 33, 45, 60, 39])
    assert find_totals(X).tolist() == [False] * 6 + [True]
