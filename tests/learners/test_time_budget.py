"""The budget, on a clock that only the solvers' steps advance."""

import numpy as np
import pytest

import mtml
from mtml.compute import clock
from mtml.learners import discriminant
from mtml.solvers import frobenius, soft_neighbors
from mtml.solvers.boosting.directions import DirectionFinder

STEPS = [
    (frobenius.FrobeniusPenalty, "best_response"),
    (DirectionFinder, "find"),
    (discriminant, "discriminants"),
    (soft_neighbors, "feature_objective"),
]


@pytest.fixture
def steps(monkeypatch):
    """One entry for each step taken, each of which lasts a second."""
    taken = []

    def counted(step):
        return lambda *args, **options: taken.append(step) or step(*args, **options)

    for owner, name in STEPS:
        monkeypatch.setattr(owner, name, counted(getattr(owner, name)))
    monkeypatch.setattr(clock, "perf_counter", lambda: float(len(taken)))
    return taken


def learn(kind, budget):
    rng = np.random.default_rng(0)
    n_tasks, width = {"many tasks": (12, 6), "wide": (2, 1100)}.get(kind, (3, 12))
    X, y, tasks = mtml.datasets.make_tasks(n_tasks=n_tasks, n_per_task=30, random_state=0)
    X = np.c_[X, rng.normal(size=(len(X), width - 6))]
    X[:, -1] *= 1000  # so that scalings are tried too
    metric = mtml.AutoMetric(time_budget=budget, cv=3, random_state=0)
    if kind != "pairs":
        return metric.fit(X, y, tasks=tasks), X, tasks
    first = np.tile(np.arange(len(X)), 2)
    second = first // 30 * 30 + (first + rng.integers(1, 30, len(first))) % 30
    given = {"pairs": np.c_[first, second], "similar": y[first] == y[second]}
    return metric.fit_constraints(X, tasks=tasks, **given), X, tasks


@pytest.mark.parametrize("budget", [20, 60])
@pytest.mark.parametrize("kind", ["pairs", "labels", "many tasks", "wide"])
def test_the_budget_is_kept(kind, budget, steps):
    metric, X, tasks = learn(kind, budget)
    assert 0.2 * budget < len(steps) <= 1.5 * budget
    assert metric.transform(X, tasks=tasks).any()


def test_an_ample_budget_changes_nothing(steps):
    free = learn("labels", None)[0]
    assert len(steps) > 150
    ample = learn("labels", 1e6)[0]
    np.testing.assert_array_equal(ample.get_components(0), free.get_components(0))


def test_a_limit_ends_with_its_block(steps):
    with clock.until(-1), clock.until(100):
        assert clock.out_of_time()
    assert not clock.out_of_time()
