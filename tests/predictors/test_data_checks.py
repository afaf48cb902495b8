"""The models warn of faults in their data, and the remedies work."""

import numpy as np
import pytest

import mtml
from mtml.predictors.base import unchecked
from tests.predictors.tables import answers, both, draw, frame


@both
@pytest.mark.parametrize(("code", "stated"), [(-9999, None), (999.9, None), (-50, [-50])])
def test_codes_are_empty_cells_even_after_loading(kind, code, stated, tmp_path):
    X, y, tasks = draw(kind)
    coded, empty = frame(X, tasks), frame(X, tasks)
    coded.loc[:3, "a"], empty.loc[:3, "a"] = code, np.nan
    mtml.save(kind(task_column="site", missing_codes=stated).fit(coded, y), tmp_path / "m.mtml")
    coded.loc[9, "b"], empty.loc[9, "b"] = -9999, np.nan  # where the fit had none
    trained = empty.assign(b=X[:, 1])
    expected = answers(kind(task_column="site").fit(trained, y), empty)
    np.testing.assert_allclose(answers(mtml.load(tmp_path / "m.mtml"), coded), expected, atol=1e-9)


@both
def test_other_units_at_prediction_and_a_model_for_folds(kind, tmp_path):
    X, y, tasks = draw(kind)
    table = frame(X, tasks)
    grams = table.assign(b=1000 * table["b"])
    mtml.save(model := kind(task_column="site").fit(table, y), tmp_path / "m.mtml")
    with pytest.warns(mtml.DataWarning, match="'b'"):
        expected = mtml.load(tmp_path / "m.mtml").predict(grams)
    np.testing.assert_array_equal(unchecked(model).fit(table, y).predict(grams), expected)
    unchecked(model).fit(table.assign(leak=y), y)  # a warning would be an error


def test_a_rare_class_is_reported_until_it_is_weighed(rng):
    y = np.where(rng.random(400) < 0.06, "faulty", "sound")
    X = rng.normal(size=(400, 3)) + 0.4 * (y == "faulty")[:, None]
    with pytest.warns(mtml.DataWarning, match="'faulty'"):
        mtml.AutoClassifier().fit(X, y)
    assert "faulty" in mtml.AutoClassifier(class_weight="balanced").fit(X, y).predict(X)


def test_shares_of_too_few_votes_come_with_a_warning(rng):
    X, y, tasks = rng.normal(size=(34, 2)), np.arange(34) % 2, np.repeat(["big", "tiny"], [30, 4])
    model = mtml.MultitaskKNeighborsClassifier(
        mtml.Euclidean(), n_neighbors=1, borrow_neighbors=False
    )
    model.fit(X, y, tasks=tasks).predict_proba(X, tasks="big")
    with pytest.warns(mtml.DataWarning, match="'tiny'"):
        np.testing.assert_array_equal(model.predict_proba(X, tasks=tasks), np.eye(2)[y])


def test_a_warning_carries_its_finding_and_points_at_the_caller():
    X, y, tasks = draw(mtml.AutoClassifier)
    with pytest.warns(mtml.DataWarning) as caught:
        model = mtml.AutoClassifier().fit(X, y, tasks=np.array(["AA", "Aa", "b"])[tasks])
    assert [(it.message.finding.kind, it.filename) for it in caught] == [("spelling", __file__)]
    assert len(model.tasks_) == 3


def test_added_targets_in_other_units_are_named():
    X, y, tasks = draw(mtml.AutoRegressor)
    model = mtml.AutoRegressor().fit(X, y, tasks=tasks).add_rows(X[:2], y[:2], tasks=tasks[:2])
    with pytest.warns(mtml.DataWarning, match="labels"):
        model.add_rows(X[:2], 1000 * np.abs(y).max() + y[:2], tasks=tasks[:2])
