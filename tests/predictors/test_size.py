"""Tables too large for the exact posterior."""

import tracemalloc
from copy import deepcopy

import numpy as np
import pytest

from mtml import AutoRegressor
from mtml.gp import exact, layout
from tests.predictors.tables import answers, both, covered, draw

slow = pytest.mark.slow


@both
@pytest.mark.parametrize("n_tasks", [1, 20])
@pytest.mark.parametrize(("lending", "most"), [(0, 0.1), (300, 0.1), (1000, 0.06)])
def test_the_approximation_is_near_the_exact_posterior(kind, n_tasks, lending, most, monkeypatch):
    monkeypatch.setattr(layout, "LENDING_ROWS", lending)
    monkeypatch.setattr(layout, "CORED_ROWS", 0 if lending else 1000)
    (X, y, tasks), (Q, _, asked) = draw(kind, 400 // n_tasks, n_tasks), draw(kind, 20, n_tasks, 1)
    expected = answers(kind().fit(X, y, tasks=tasks), Q, tasks=asked)
    monkeypatch.setattr(layout, "EXACT_ROWS", 100)
    monkeypatch.setattr(layout, "BLOCK_ROWS", 100)
    model = kind().fit(X, y, tasks=tasks)
    assert 0 < np.abs(answers(model, Q, tasks=asked) - expected).mean() < most


@slow
@both
@pytest.mark.parametrize(("n_tasks", "shared"), [(150, "auto"), (1, "auto"), (30, False)])
def test_large_tables_stay_accurate(kind, n_tasks, shared):
    X, y, tasks = draw(kind, (layout.EXACT_ROWS + 500) // n_tasks, n_tasks)
    model = kind(shared_labels=shared).fit(X, y, tasks=tasks)
    Q, truth, asked = draw(kind, 900 // n_tasks, n_tasks, seed=1)
    # The noise allows about 85% of classes, and 94% of the variance. Isolated tasks have 100 rows.
    least = (0.9 if kind is AutoRegressor else 0.79) - (0 if shared else 0.04)
    assert model.score(Q, truth, tasks=asked) > least
    if kind is AutoRegressor:
        assert covered(model, Q, truth, tasks=asked) == pytest.approx(0.9, abs=0.04)
    few = answers(model, Q[::300], tasks=asked[::300])
    np.testing.assert_allclose(few, answers(model, Q, tasks=asked)[::300], atol=1e-7)


@slow
def test_intervals_cover_in_unseen_tasks_when_tasks_span_blocks(rng):
    X, y, tasks = draw(AutoRegressor, 700, 8)
    effects = np.linspace(-1.5, 1.5, 8)
    model = AutoRegressor(handle_unknown="shared").fit(X, y + effects[tasks], tasks=tasks)
    Q, truth, _ = draw(AutoRegressor, 1000, 1, seed=1)
    assert covered(model, Q, truth + rng.uniform(-1.5, 1.5, 1000), tasks=99) > 0.85


@both
@pytest.mark.filterwarnings("ignore::mtml.exceptions.UninformativeTaskWarning")
def test_what_is_kept_ready_does_not_grow_with_the_tasks(kind, monkeypatch):
    monkeypatch.setattr(exact, "_READY_ENTRIES", 100_000)
    X, y, tasks = draw(kind, 300, 12)
    model = deepcopy(kind(shared_labels=False, time_budget=1e-9).fit(X, y, tasks=tasks))
    X, tasks = X[::100], tasks[::100]
    tracemalloc.start()
    first = answers(model, X, tasks=tasks)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 12 * 300**2 * 8  # one member's factors for all tasks
    np.testing.assert_array_equal(answers(model, X, tasks=tasks), first)


@slow
@pytest.mark.parametrize(("size", "shared"), [(25, "auto"), (25, False), (None, "auto")])
def test_memory_is_linear_in_rows(size, shared):
    peaks = []
    for n_rows in 5000, 20_000:
        X, y, tasks = draw(AutoRegressor, size or n_rows, n_rows // (size or n_rows))
        tracemalloc.start()
        AutoRegressor(shared_labels=shared).fit(X, y, tasks=tasks).predict(X, tasks=tasks)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(4 * peaks[0], 500e6)


@both
def test_threads_change_no_result(kind, monkeypatch):
    monkeypatch.setattr(layout, "CORED_ROWS", 100)
    for name, value in ("EXACT_ROWS", 100), ("BLOCK_ROWS", 100), ("LENDING_ROWS", 300):
        monkeypatch.setattr(layout, name, value)
    X, y, tasks = draw(kind, 200)
    one, two = (answers(kind(n_jobs=n).fit(X, y, tasks=tasks), X, tasks=tasks) for n in (1, 2))
    np.testing.assert_array_equal(one, two)


@both
def test_with_no_time_left_a_large_table_still_gives_a_model(kind, monkeypatch):
    for name in "EXACT_ROWS", "CORED_ROWS", "BLOCK_ROWS":
        monkeypatch.setattr(layout, name, 100)
    (X, y, tasks), (Q, truth, asked) = draw(kind, 200), draw(kind, 100, seed=1)
    model = kind(time_budget=1e-9).fit(X, y, tasks=tasks)
    assert model.score(Q, truth, tasks=asked) > 0.7
