"""Why an answer is what it is: its parts, and the rows like it."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mtml
from tests.predictors.tables import both, draw, frame


def shops(rng, size):
    table = pd.DataFrame(rng.normal(size=(size, 2)), columns=["a", "b"])
    table = table.assign(kind=rng.choice([*"xyz"], size), site=rng.choice([*"pqr"], size))
    y = table.a * (1 + (table.kind == "x")) + np.sin(2 * table.b) + 2 * (table.site == "p")
    return table, y + 0.2 * rng.normal(size=size)


@both
def test_contributions_are_near_the_exact_shapley_values(kind, rng):
    (table, y), (new, _) = shops(rng, 150), shops(rng, 12)
    is_number = kind is mtml.AutoRegressor
    model = kind(task_column="site").fit(table, y if is_number else y > 1)
    answer = model.predict if is_number else lambda rows: model.predict_proba(rows)[:, 1]
    known = {}

    def value(names):
        if (key := frozenset(names)) not in known:
            rows = table.iloc[np.tile(np.arange(150), 12)].reset_index(drop=True)
            rows = rows.assign(**{name: new[name].to_numpy().repeat(150) for name in names})
            known[key] = answer(rows).reshape(12, 150).mean(axis=1)
        return known[key]

    exact = pd.DataFrame(0.0, new.index, new.columns)
    for order in permutations(new):
        for i, name in enumerate(order):
            exact[name] += (value(order[: i + 1]) - value(order[:i])) / 24
    found = model.contributions(new, **({} if is_number else {"of_class": True}))
    assert found.columns.tolist() == ["baseline", *new]
    assert_allclose(found.sum(axis=1), answer(new))
    assert (
        np.abs(found[new.columns] - exact).to_numpy().mean() < 0.2 * exact.abs().to_numpy().mean()
    )
    assert_allclose(found.baseline, value(()), atol=0.15 * answer(table).std())


@pytest.mark.parametrize("shared", [True, False])
def test_contributions_add_up_on_a_wide_table_with_gaps_text_and_an_id(shared, rng):
    X, y, tasks = draw(mtml.AutoClassifier, 40)
    table = frame(X, tasks).join(pd.DataFrame(rng.normal(size=(120, 12))).add_prefix("n"))
    table["note"] = [
        f"seen on visit {i} with {'some' if it else 'no'} pain" for i, it in enumerate(y)
    ]
    table["id"], table.loc[::7, "b"] = np.arange(120), np.nan
    model = mtml.AutoClassifier(task_column="site", shared_labels=shared).fit(table, y)
    found = model.contributions(new := table[::11])
    assert_allclose(found.sum(axis=1), model.predict_proba(new).max(axis=1))
    assert found.index.equals(new.index)
    assert found.drop(columns="baseline").abs().mean().idxmax() == "note"
    assert not found["id"].any()
    assert shared or np.abs(found.site).max() < 1e-6
    assert_allclose(model.contributions(new[3:4]), found[3:4], atol=1e-8)


def test_rows_are_alike_only_in_values_that_agree_and_are_not_everyones(rng):
    table, y = shops(rng, 200)
    table["adult"], table.loc[::5, "kind"] = (np.arange(200) % 25 > 0) * 1.0, None
    model = mtml.AutoRegressor(task_column="site").fit(table, y + 3 * table.adult)
    lines = model.explain(new := table[:40], n_columns=5).explode(["columns", "values"]).dropna()
    assert {"a", "kind"} <= set(lines["columns"])
    for row, other, name, value in lines[["row", "id", "columns", "values"]].to_numpy():
        assert value == table[name][other]
        if name in ("a", "b"):  # values far out in one tail are alike
            assert np.ptp(np.clip([value, new[name][row]], -2, 2)) < 0.6
        else:
            assert value == new[name][row]
        assert (name, value) != ("adult", 1)


def test_a_risk_threshold_calls_the_rarer_class(rng):
    table, y = shops(rng, 200)
    model = mtml.AutoClassifier(task_column="site").fit(table, np.where(y > 2.5, "died", "lived"))
    called = model.predict(table, risk_threshold=0.1) == "died"
    assert (called == (model.predict_proba(table)[:, 0] >= 0.1)).all()
    assert called.sum() > (model.predict(table) == "died").sum()
    with pytest.raises(ValueError, match="two classes"):
        model.fit(table, np.digitize(y, [0, 1])).predict(table, risk_threshold=0.1)


@pytest.mark.parametrize(("share", "event"), [(0.1, "yes"), (0.65, "yes"), (0.9, "no")])
def test_the_event_is_a_yes_unless_no_is_rare(share, event, rng):
    y = np.where(np.arange(40) < 40 * share, "yes", "no")
    X = rng.normal(size=(40, 4)) + (y == "yes")[:, None]
    assert mtml.AutoClassifier().fit(X, y).event_ == event


@pytest.mark.filterwarnings("ignore::mtml.DataWarning")
def test_a_rare_outcomes_parts_are_near_the_shapley_values_on_a_wide_table(rng):
    X, n_asked, n_orders = rng.normal(size=(300, 16)), 8, 60
    model = mtml.AutoClassifier().fit(X, 1.5 * X[:, 0] + X[:, 1] + rng.logistic(size=300) > 3)
    asked, starts = X[:n_asked, None, None], X[rng.integers(300, size=(n_asked, n_orders, 1))]
    turns = rng.random((n_asked, n_orders, 16)).argsort(axis=2)
    rows = np.where(turns[:, :, None] < np.arange(17)[:, None], asked, starts)
    risks = model.predict_proba(rows.reshape(-1, 16))[:, 1].reshape(n_asked, n_orders, 17)
    sampled = np.take_along_axis(np.diff(risks), turns, axis=2).mean(axis=1)
    found = model.contributions(X[:n_asked], of_class=True).to_numpy()[:, 1:]
    assert np.abs(found - sampled).sum() < 0.55 * np.abs(sampled).sum()  # both are noisy
