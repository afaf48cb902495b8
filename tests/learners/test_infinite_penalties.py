"""Wang et al.'s special cases: an infinite penalty pools the tasks, or keeps them apart."""

from math import inf

import cvxpy as cp
import dask
import dask.array as da
import numpy as np
import pytest

import mtml
from mtml import theory
from mtml.exceptions import ZeroMetricWarning
from tests.solvers import test_boosting
from tests.solvers.test_convex import EXACT, lmnn_loss, minimum, problem, variables
from tests.support import assert_close, fit, matrices

BOOSTING = {"n_targets": 2, "n_impostors": 3, "max_iter": 15}
ADDITIVE = [mtml.MultitaskBoostMetric, mtml.MultitaskHingeMetric, mtml.MultitaskLMNN]


@pytest.mark.parametrize("greedy", [False, True])
@pytest.mark.parametrize(
    ("shared", "own"), [(inf, 0.1), (0.05, inf), (0.05, {0: 0.1, 1: inf, 2: 0.1})]
)
def test_boosting_follows_the_direct_implementation(shared, own, greedy):
    rows = test_boosting.problem()
    owns = list(own.values()) if isinstance(own, dict) else [own] * 3
    direct = test_boosting.oracle(rows, np.minimum([3 * shared, *owns], 1e9))
    history = direct.run(15, tol=1e-3)
    model = mtml.MultitaskBoostMetric(lambda_shared=shared, lambda_task=own, **BOOSTING)
    assert_close(fit(model.set_params(greedy=greedy), rows).objective_history_, history)
    assert_close(matrices(model), direct.metrics(), 1e-6)


@pytest.mark.parametrize("options", [{}, {"n_components": 2}, {"corrective": True, "tol": 0.5}])
def test_pooled_boosting_is_boost_metric_on_all_triplets(options):
    rows, options = test_boosting.problem(), BOOSTING | options
    pooled = mtml.Pooled(mtml.BoostMetric(lambda_trace=0.15, **options), shared_labels=False)
    model = mtml.MultitaskBoostMetric(lambda_shared=0.05, lambda_task=inf, **options)
    assert_close(matrices(fit(model, rows)), matrices(fit(pooled, rows)), 1e-4)


@pytest.mark.parametrize("name", ["lambda_shared", "lambda_task"])
def test_shards_take_an_infinite_penalty(name):
    X, y, tasks = test_boosting.problem()
    model = mtml.MultitaskBoostMetric(lambda_shared=0.05, lambda_task=0.1, max_iter=4)
    local = matrices(model.set_params(**{name: inf}).fit(X, y, tasks=tasks))
    with dask.config.set(scheduler="sync"):
        assert_close(matrices(model.fit(da.from_array(X), y, tasks=tasks)), local, 1e-6)


def test_a_warm_start_drops_the_part_that_became_infinitely_dear():
    rows, model = test_boosting.problem(), mtml.MultitaskBoostMetric(warm_start=True, max_iter=20)
    assert fit(model, rows).get_mahalanobis_matrix(part="shared").any()
    fit(model.set_params(lambda_shared=inf), rows)
    assert not model.get_mahalanobis_matrix(part="shared").any()
    assert np.isfinite(model.objective_history_).all()


def test_the_hinge_metric_is_single_task_or_pooled():
    def hinge(shared, own):
        return mtml.MultitaskHingeMetric(lambda_shared=shared, lambda_task=own, **EXACT)

    rows = problem()
    alone = hinge(0.6, 0.6)  # on one task, its two penalties act as one of 0.3
    assert_close(
        matrices(fit(hinge(inf, 0.3), rows)), matrices(fit(mtml.PerTask(alone), rows)), 1e-2
    )
    pooled = mtml.Pooled(alone, shared_labels=False)
    assert_close(matrices(fit(hinge(0.3, inf), rows)), matrices(fit(pooled, rows)), 1e-2)


@pytest.mark.parametrize("large", [1e12, 1e100, 1e308, inf])
@pytest.mark.parametrize("pooled", [False, True])
def test_multitask_lmnn_reaches_the_limit(large, pooled):
    rows, H, identity = problem(n_per_task=21), variables(2), np.eye(3)
    M = [H[0], H[0]] if pooled else [identity + own for own in H]
    penalty = sum(cp.sum_squares(metric - identity) for metric in (M[:1] if pooled else M))
    best = minimum(4 * penalty + lmnn_loss(rows, 0, M[0]) + lmnn_loss(rows, 1, M[1]))
    shared, own = (4, large) if pooled else (large, 4)
    model = mtml.MultitaskLMNN(
        lambda_shared=shared, lambda_task=own, n_targets=2, tol=1e-4, max_iter=20_000
    )
    assert fit(model, rows).objective_ == pytest.approx(best, rel=2e-4)


@pytest.mark.parametrize("large", [1e12, 1e308, inf])
@pytest.mark.parametrize("pooled", [False, True])
def test_gpml_reaches_the_limit(large, pooled):
    rows, a = problem()._replace(X=problem().X[:, :1]), cp.Variable(2)
    losses = sum(lmnn_loss(rows, t, cp.reshape(a[t], (1, 1), order="C")) for t in (0, 1))
    penalty = cp.kl_div(1, a[0]) if pooled else cp.sum(cp.kl_div(a, 1))
    best = minimum(losses + 5 * penalty, [a[0] == a[1]] if pooled else [])
    shared, own = (5, large) if pooled else (large, 5)
    model = mtml.MultitaskGPML(lambda_shared=shared, lambda_task=own, n_targets=2, max_iter=400)
    assert fit(model, rows).objective_ == pytest.approx(best, rel=5e-3)


@pytest.mark.parametrize("learner", [*ADDITIVE, mtml.MultitaskGPML])
def test_beside_an_infinite_penalty_auto_is_set_from_the_data(learner):
    rows = problem()
    first, second = matrices(fit(learner(lambda_task=inf), rows))
    assert_close(first, second)
    apart = matrices(fit(learner(lambda_shared=inf), rows))
    assert not np.allclose(*apart)
    scaled = matrices(fit(learner(lambda_shared=inf), rows._replace(X=64 * rows.X)))
    assert_close(64**2 * scaled, apart, 1e-3)


@pytest.mark.parametrize("learner", [*ADDITIVE, mtml.MultitaskGPML])
def test_a_fit_that_can_learn_nothing_says_so(learner):
    with pytest.warns(ZeroMetricWarning):
        fit(learner(lambda_shared=inf, lambda_task=inf), problem())


@pytest.mark.parametrize("learner", [mtml.MultitaskLMNN, mtml.MultitaskGPML])
def test_a_huge_penalty_that_auto_follows_is_not_silent(learner):
    with pytest.warns(ZeroMetricWarning, match="make its penalty inf"):
        fit(learner(lambda_shared=1e9), problem())


def test_stability_falls_with_the_tasks_only_when_they_are_pooled():
    def beta(n_tasks, shared, own):
        penalties = {"lambda_shared": shared, "lambda_task": own}
        return theory.stability(n_rows=10, n_tasks=n_tasks, radius=1, **penalties)

    assert beta(1, 2, inf) == beta(1, inf, 2) == beta(5, inf, 2) == pytest.approx(0.1)
    assert beta(5, 2, inf) == pytest.approx(0.02)


@pytest.mark.parametrize("name", ["lambda_shared", "lambda_task"])
def test_the_report_is_the_limit_of_large_penalties(name):
    X, y, tasks = problem()
    model = mtml.MultitaskHingeMetric(lambda_shared=1, lambda_task=1, loss="pairs", **EXACT)
    limit, large = (
        theory.report(model.set_params(**{name: value}), X, y, tasks=tasks, radius=30)
        for value in (inf, 1e9)
    )
    assert limit.rigorous
    assert limit.per_task[0] == pytest.approx(large.per_task[0], rel=1e-2)
    with pytest.raises(ValueError, match="both penalties infinite"):
        theory.report(model.set_params(lambda_shared=inf, lambda_task=inf), X, y, tasks=tasks)
