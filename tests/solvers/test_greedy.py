"""Wang et al.'s Algorithm 1 at every width, against its direct implementation."""

import numpy as np
import pytest
from scipy import sparse

import mtml
from mtml.constraints.triplets import make_triplets
from mtml.solvers.boosting import directions
from mtml.solvers.boosting.loss import ExponentialLoss
from tests.solvers.test_boosting import COSTS, PAPER, oracle, problem
from tests.support import assert_close, fit, knn_accuracy, matrices, split, training_set


@pytest.mark.parametrize("kind", ["dense", "sparse", "wide", "unformed"])
@pytest.mark.parametrize("weights", [None, [1, 5, 0.5]])
def test_follows_the_direct_implementation(kind, weights, monkeypatch):
    rows = problem(n_per_task=50, n_features=160 if kind == "wide" else 40, drift=1)
    direct = oracle(rows, costs=np.array([0.12, 0.1, 0.1, 0.1]), weights=weights)
    history = direct.run(15, tol=1e-3)
    assert direct.blocks[0].any()
    assert direct.blocks[1:].any()
    if kind == "unformed":
        monkeypatch.setattr(directions, "_MOST_ENTRIES", 0)
    model = mtml.MultitaskBoostMetric(**PAPER | {"lambda_shared": 0.04}, greedy=True, max_iter=15)
    model.set_params(task_weight=weights and dict(enumerate(weights)))
    fit(model, rows._replace(X=sparse.csr_array(rows.X)) if kind == "sparse" else rows)
    assert_close(model.objective_history_, history)
    assert_close(matrices(model), direct.metrics(), 1e-6)


def test_one_task_follows_the_direct_implementation():
    rows = problem(n_tasks=1, n_per_task=150, n_features=40)
    direct = oracle(rows, costs=np.array([0.1, 0.2]))
    history = direct.run(20, tol=1e-3)
    model = mtml.BoostMetric(lambda_trace=0.1, n_targets=2, n_impostors=3, greedy=True, max_iter=20)
    assert_close(fit(model, rows).objective_history_, history)
    assert_close(matrices(model), direct.metrics(), 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 2},
        {"n_components": 2, "retraction": "sromu"},
        {"corrective": True, "tol": 0.5},
    ],
)
def test_variants_equal_a_narrow_fit_of_the_same_rows(options, rng):
    """Up to 32 features the other search is exact, and solves every block in every round."""
    rows = problem(n_features=6)
    rotation = np.linalg.qr(rng.standard_normal((40, 6)))[0]
    narrow = fit(mtml.MultitaskBoostMetric(**PAPER, **options, max_iter=30), rows)
    wide = mtml.MultitaskBoostMetric(**PAPER, **options, max_iter=30, greedy=True)
    fit(wide, rows._replace(X=rows.X @ rotation.T))
    assert_close(wide.objective_history_, narrow.objective_history_, 1e-4)
    assert_close(rotation.T @ matrices(wide) @ rotation, matrices(narrow), 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_blocks_come_in_the_order_of_their_violations(seed, rng):
    rows = problem(seed, n_per_task=50, n_features=36)
    loss = ExponentialLoss(make_triplets(training_set(*rows), rows.X, 2, 3))
    finder = directions.StrongestFinder(loss, COSTS, rng)
    expected = np.linalg.eigvalsh(oracle(rows).gradients())[:, -1] / COSTS
    found = finder.find(np.sort(expected)[:2].mean())
    assert [c.block for c in found] == np.argsort(-expected)[:3].tolist()
    assert_close([c.violation for c in found], np.sort(expected)[:0:-1])


def test_automatic_penalties_learn_too():
    train, test = split(n_tasks=3, n_features=40)
    model = fit(mtml.MultitaskBoostMetric(greedy=True), train)
    assert model.n_iter_ == 140
    assert knn_accuracy(model, train, test) > knn_accuracy(
        fit(mtml.Euclidean(), train), train, test
    )
