"""The convex learners against a conic solver."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import logm
from scipy.spatial.distance import pdist

import mtml
from mtml.constraints.impostors import LargeMarginLoss
from mtml.constraints.sampling import make_pairs, stratified_rows
from mtml.constraints.triplets import make_triplets
from mtml.datasets import make_tasks
from mtml.exceptions import ZeroMetricWarning
from mtml.solvers.frobenius import FrobeniusPenalty
from mtml.solvers.itml import solve_itml
from mtml.solvers.large_margin import common_matrix, divergence, solve_multitask_lmnn
from mtml.solvers.scml import solve_scml
from tests.oracles.boosting import label_triplets
from tests.support import assert_close, fit, matrices, training_set

SIZE = 3
EXACT = {"tol": 1e-6, "max_iter": 50_000}


def problem(seed=0, n_tasks=2, n_per_task=15):
    options = {"n_features": SIZE, "separation": 2, "noise": 1.5, "drift": 0.4}
    return make_tasks(n_tasks=n_tasks, n_per_task=n_per_task, random_state=seed, **options)


def squared(X, first, second, M):
    gaps = X[first] - X[second]
    return cp.sum(cp.multiply(gaps @ M, gaps), axis=1)


def hinges(X, triplets, M):
    i, j, k = triplets.T
    return cp.pos(1 - squared(X, i, k, M) + squared(X, i, j, M))


def of_task(constraints, rows, task):
    return constraints[rows.tasks[constraints[:, 0]] == task]


def lmnn_loss(rows, task, M):
    triplets = of_task(label_triplets(*rows, 2, 99), rows, task)
    targets = np.unique(triplets[:, :2], axis=0)
    return (cp.sum(squared(rows.X, *targets.T, M)) + cp.sum(hinges(rows.X, triplets, M))) / 2


def variables(count):
    return [cp.Variable((SIZE, SIZE), PSD=True) for _ in range(count)]


def minimum(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve("CLARABEL")


@pytest.mark.parametrize("loss", ["triplets", "pairs"])
@pytest.mark.parametrize("seed", range(2))
def test_the_hinge_metric(loss, seed):
    rows, (shared, *own) = problem(seed), variables(3)
    objective = 2 * 0.3 * cp.sum_squares(shared) + 0.5 * sum(map(cp.sum_squares, own))
    for task, H in enumerate(own):
        if loss == "triplets":
            terms = hinges(rows.X, of_task(label_triplets(*rows, 3, 10), rows, task), shared + H)
        else:
            i, j = np.array(list(combinations(np.flatnonzero(rows.tasks == task), 2))).T
            signs = np.where(rows.y[i] == rows.y[j], 1, -1)
            terms = cp.pos(1 + cp.multiply(signs, squared(rows.X, i, j, shared + H) - 1))
        objective += cp.mean(terms)
    best = minimum(objective)
    model = mtml.MultitaskHingeMetric(lambda_shared=0.3, lambda_task=0.5, loss=loss, **EXACT)
    assert fit(model, rows).objective_ == pytest.approx(best, rel=1e-5)
    assert_close(matrices(model), [shared.value + H.value for H in own], 1e-2)
    fit(model.set_params(tol=0.1), rows)
    assert -1e-7 <= model.objective_ - best <= model.duality_gap_ + 1e-7


def test_one_task_is_single_task_learning_and_a_large_penalty_pools():
    rows, (M,) = problem(n_tasks=1), variables(1)
    minimum(cp.mean(hinges(rows.X, label_triplets(*rows, 3, 10), M)) + 0.2 * cp.sum_squares(M))
    model = mtml.MultitaskHingeMetric(lambda_shared=0.3, lambda_task=0.6, **EXACT)
    assert_close(matrices(fit(model, rows))[0], M.value, 1e-2)
    assert_close(*matrices(fit(model.set_params(lambda_task=1e7), problem())), 1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_lmnn(seed):
    rows, (M,) = problem(seed, 1, 30), variables(1)
    best = minimum(lmnn_loss(rows, 0, M))
    model = fit(mtml.LMNN(n_targets=2, **EXACT), rows)
    assert model.objective_ == pytest.approx(best, rel=1e-3)
    assert lmnn_loss(rows, 0, matrices(model)[0]).value == pytest.approx(model.objective_)


def test_multitask_lmnn():
    rows, (shared, *own) = problem(n_per_task=21), variables(3)
    losses = sum(lmnn_loss(rows, t, shared + H) + 4 * cp.sum_squares(H) for t, H in enumerate(own))
    best = minimum(losses + 10 * cp.sum_squares(shared - np.eye(SIZE)))
    model = mtml.MultitaskLMNN(
        lambda_shared=10, lambda_task=4, n_targets=2, tol=1e-4, max_iter=20_000
    )
    assert fit(model, rows).objective_ == pytest.approx(best, rel=2e-4)
    assert_close(matrices(model), [shared.value + H.value for H in own], 5e-2)
    with pytest.warns(ZeroMetricWarning):
        fit(model.set_params(lambda_shared=1e9, lambda_task=1e9), rows)
    assert_close(matrices(model), [np.eye(SIZE)] * 2, 1e-5)


def test_no_violated_triplet_is_left_outside_the_working_set():
    rows = problem(n_per_task=45)
    loss = LargeMarginLoss(training_set(*rows), rows.X, 2, 50)
    found = solve_multitask_lmnn(loss, FrobeniusPenalty(50, 50, 1), 1e-2, 1000, int).matrices
    everything = sum(lmnn_loss(rows, task, M).value for task, M in enumerate(found))
    assert active_loss(loss, found) == pytest.approx(everything)
    assert len(loss.hinges.caps) < len(label_triplets(*rows, 2, 99)) / 2


def active_loss(loss, metrics):
    return np.vdot(loss.pull, metrics) + loss.hinges.caps @ loss.hinges.slacks(metrics).clip(min=0)


@pytest.mark.parametrize("seed", range(3))
def test_a_refresh_reports_what_the_active_set_missed_and_keeps_its_multipliers(seed):
    rows, rng = problem(n_per_task=45), np.random.default_rng(seed)
    loss = LargeMarginLoss(training_set(*rows), rows.X, 2, 50)
    for _ in range(3):
        factors = rng.standard_normal((2, SIZE, SIZE))
        metrics, count = factors @ factors.mT, len(loss.hinges.caps)
        multipliers = rng.random(count) * (rng.random(count) < 0.3)
        known, scatters = active_loss(loss, metrics), loss.hinges.scatters(multipliers)
        missed, carried = loss.refresh(metrics, multipliers)
        everything = sum(lmnn_loss(rows, task, M).value for task, M in enumerate(metrics))
        assert known + missed == pytest.approx(everything)
        assert_close(loss.hinges.scatters(carried), scatters, 1e-9)


def test_sampled_multitask_lmnn_solves_the_problem_of_its_sample():
    rows = problem(n_per_task=90)
    data = training_set(*rows).canonical()
    kept = data.rows[stratified_rows(data, 36, np.random.default_rng(0))]
    model = mtml.MultitaskLMNN(lambda_shared=10, lambda_task=4, tol=1e-4, max_iter=20_000)
    alone = fit(model, type(rows)(*(part[kept] for part in rows))).objective_
    assert fit(model, rows).objective_ > 1.5 * alone  # a numeric penalty samples only if asked
    assert fit(model.set_params(max_anchors=36), rows).objective_ == pytest.approx(alone, rel=2e-4)
    with pytest.raises(ValueError, match="max_anchors=2 leaves no task"):
        fit(model.set_params(max_anchors=2), rows)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([3000, 1000, 4], [72, 24, 4]), ([20] * 200, [10] * 10), ([30, 20], [30, 20])],
)
def test_a_stratified_sample_keeps_rare_classes_and_mates(rng, sizes, expected):
    y = np.repeat(np.arange(len(sizes)), sizes)
    data = training_set(rng.random((len(y), 2)), y, 0 * y)
    counts = np.bincount(data.labels[stratified_rows(data, 100, rng)])
    assert counts[counts > 0].tolist() == expected


def von_neumann(A, B):
    return np.trace(A @ logm(A) - A @ logm(B) - A + B)


def test_gpml_reports_its_objective_and_nears_the_optimum():
    rows, A = problem(), variables(2)
    model = mtml.MultitaskGPML(
        lambda_shared=5, lambda_task=10, n_targets=2, handle_unknown="shared"
    )
    found = matrices(fit(model.set_params(max_iter=1500), rows))
    common = model.get_mahalanobis_matrix("new")
    assert np.linalg.eigvalsh(found).min() > 0
    value = sum(
        lmnn_loss(rows, t, M).value + 10 * von_neumann(M, common) for t, M in enumerate(found)
    )
    assert model.objective_ == pytest.approx(value + 5 * von_neumann(np.eye(SIZE), common))
    # The divergences are not negative, so LMNN's own optimum lies below.
    floor = minimum(sum(lmnn_loss(rows, t, M) for t, M in enumerate(A)))
    assert floor < model.objective_ < sum(lmnn_loss(rows, t, np.eye(SIZE)).value for t in (0, 1))
    assert_close(*matrices(fit(model.set_params(lambda_task=1e7, max_iter=50), rows)), 1e-3)


def test_gpml_in_one_dimension_matches_a_conic_solver():
    rows = problem()._replace(X=problem().X[:, :1])
    a, b = cp.Variable(2), cp.Variable()
    losses = sum(lmnn_loss(rows, t, cp.reshape(a[t], (1, 1), order="C")) for t in (0, 1))
    best = minimum(losses + 10 * cp.sum(cp.kl_div(a, b)) + 5 * cp.kl_div(1, b))
    model = mtml.MultitaskGPML(lambda_shared=5, lambda_task=10, n_targets=2, max_iter=1000)
    assert fit(model, rows).objective_ == pytest.approx(best, rel=5e-3)


def test_the_common_matrix_cannot_be_improved(rng):
    roots = rng.standard_normal((3, SIZE, 5))
    A = roots @ roots.mT

    def penalty(B):
        return 2 * sum(von_neumann(M, B) for M in A) + 3 * von_neumann(np.eye(SIZE), B)

    best = common_matrix(A, 3, 2, 1)
    assert divergence(A[0], logm(A[0]), best, logm(best)) == pytest.approx(von_neumann(A[0], best))
    assert von_neumann(A[0], best) > 0
    for noise in rng.standard_normal((10, SIZE, SIZE)) / 50:
        assert penalty(best + noise + noise.T) > penalty(best)


def test_scml(rng):
    rows = problem(n_per_task=21)
    directions = np.c_[np.eye(SIZE), rng.standard_normal((SIZE, 5))]
    Z = rows.X @ directions
    triplets = make_triplets(training_set(*rows), Z, 2, 3)
    (i, j, k), W = triplets.listed().T, cp.Variable((2, 8), nonneg=True)
    margins = cp.sum(cp.multiply((Z[i] - Z[k]) ** 2 - (Z[i] - Z[j]) ** 2, W[rows.tasks[i]]), axis=1)
    objective = cp.mean(cp.pos(1 - margins)) + 0.1 * cp.sum(cp.norm(W, axis=0))
    best = minimum(objective)
    weights, value = solve_scml(triplets, 0.1, 10, 4000, rng, int)
    W.value = weights
    assert value == pytest.approx(objective.value)
    assert value == pytest.approx(best, rel=0.02)
    assert weights.min() >= 0
    assert 0 < (weights == 0).all(axis=0).sum() < 8
    assert not solve_scml(triplets, 100, 10, 20, rng, int)[0].any()


@pytest.mark.parametrize("gamma", [0.3, 3])
def test_itml(gamma):
    X, y, _ = problem(n_tasks=1, n_per_task=21)
    pairs = np.array(list(combinations(range(21), 2)))[::7]
    similar = y[pairs[:, 0]] == y[pairs[:, 1]]
    bounds = np.where(similar, *np.percentile(pdist(X, "sqeuclidean"), [5, 95]))
    (M,), slack = variables(1), cp.Variable(len(pairs))
    met = cp.multiply(np.where(similar, 1, -1), squared(X, *pairs.T, M) - slack) <= 0
    minimum(cp.trace(M) - cp.log_det(M) + gamma * cp.sum(slack / bounds - cp.log(slack)), [met])
    model = mtml.ITML(gamma=gamma, tol=1e-9).fit_constraints(X, pairs=pairs, similar=similar)
    assert_close(model.get_mahalanobis_matrix(), M.value, 1e-3)
    assert np.linalg.eigvalsh(model.get_mahalanobis_matrix()).min() > 0


def test_satisfied_pairs_leave_itml_at_the_identity():
    rows = problem(n_tasks=1)
    pairs = make_pairs(
        training_set(*rows), rows.X, np.array([[0, 1], [2, 3]]), np.array([True, False])
    )
    assert_close(solve_itml(pairs, (1e3, 1e-3), 1, 1e-9, 100, int).matrices[0], np.eye(SIZE))
