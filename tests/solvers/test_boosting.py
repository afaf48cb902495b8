"""Boosting against its direct implementation and a conic solver."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import entr, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning

import mtml
from mtml.constraints.triplets import make_triplets
from mtml.datasets import make_tasks
from mtml.exceptions import ZeroMetricWarning
from mtml.solvers.boosting.ensembles import Stagewise
from mtml.solvers.boosting.line_search import Line
from mtml.solvers.boosting.loss import ExponentialLoss
from mtml.solvers.boosting.settings import Schedule
from mtml.solvers.boosting.solver import LocalBooster, boost
from tests.oracles.boosting import DirectBoost, label_triplets
from tests.support import assert_close, fit, knn_accuracy, matrices, split, training_set

COSTS = np.array([0.15, 0.1, 0.1, 0.1])
PAPER = {"lambda_shared": 0.05, "lambda_task": 0.1, "n_targets": 2, "n_impostors": 3}


def problem(seed=0, **options):
    options = {
        "n_tasks": 3,
        "n_per_task": 24,
        "n_features": 4,
        "drift": 0.4,
        "noise": 1.5,
    } | options
    return make_tasks(separation=options.pop("separation", 2), random_state=seed, **options)


def oracle(rows, costs=COSTS, weights=None):
    return DirectBoost(rows.X, rows.tasks, label_triplets(*rows, 2, 3), costs, weights)


def ensemble_for(rows):
    loss = ExponentialLoss(make_triplets(training_set(*rows), rows.X, 2, 3))
    return Stagewise(loss, COSTS, [rows.X[:0]] * 4)


def objective_of(model, direct):
    """Recompute F from a model whose shared part is what an unknown task gets."""
    metrics, shared = matrices(model), model.get_mahalanobis_matrix("new")
    direct.blocks, direct.margins = (
        np.array([shared, *(metrics - shared)]),
        direct.margins_under(metrics),
    )
    return direct.objective()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("weights", [None, [1, 5, 0.5]])
def test_follows_the_direct_implementation(seed, weights):
    rows = problem(seed)
    direct = oracle(rows, weights=weights)
    history = direct.run(25, tol=1e-3)
    task_weight = weights and dict(enumerate(weights))
    model = fit(mtml.MultitaskBoostMetric(**PAPER, max_iter=25, task_weight=task_weight), rows)
    assert model.n_iter_ == len(history) > 3
    assert_close(model.objective_history_, history)
    assert_close(matrices(model), direct.metrics(), 1e-6)


def test_own_triplets_equal_label_triplets(rng):
    rows = problem()
    triplets = rng.permutation(label_triplets(*rows, 2, 3))
    model = mtml.MultitaskBoostMetric(**PAPER, max_iter=20)
    expected = matrices(fit(model, rows))
    model.set_params(n_targets=3, n_impostors=10)  # the defaults: they do not apply
    model.fit_constraints(rows.X, tasks=rows.tasks, triplets=triplets)
    assert_close(matrices(model), expected, 1e-6)


def test_balanced_weights_give_tasks_equal_totals():
    rows = problem()._make(part[12:] for part in problem())
    model = mtml.MultitaskBoostMetric(**PAPER, max_iter=20)
    expected = matrices(fit(model.set_params(task_weight={0: 2}), rows))
    assert_close(matrices(fit(model.set_params(task_weight="balanced"), rows)), expected, 1e-6)


@pytest.mark.parametrize("kind", ["dense", "sparse", "wide"])
def test_the_fast_path_reports_its_true_objective_and_keeps_up(kind):
    rows = problem(n_per_task=60, n_features=200 if kind == "wide" else 40)
    direct = oracle(rows)
    reference = direct.run(60)
    X = sparse.csr_array(rows.X) if kind == "sparse" else rows.X
    model = mtml.MultitaskBoostMetric(
        **PAPER, max_iter=180, handle_unknown="shared", random_state=0
    )
    history = model.fit(X, rows.y, tasks=rows.tasks).objective_history_
    assert history[-1] == pytest.approx(objective_of(model, direct), abs=1e-3)
    assert history[-1] < reference[-1]
    assert (np.diff(history) < 0).all()


@pytest.mark.parametrize("options", [{}, PAPER, PAPER | {"corrective": True}])
@pytest.mark.parametrize("seed", range(3))
def test_the_objective_never_rises(options, seed):
    model = fit(mtml.MultitaskBoostMetric(**options), problem(seed))
    assert len(model.objective_history_) == model.n_iter_ > 3
    assert (np.diff(model.objective_history_) <= 1e-12).all()


@pytest.mark.parametrize("block", [0, 2])
def test_the_step_minimises_the_objective(block):
    rows = problem()
    direct, loss = oracle(rows), ensemble_for(rows).loss
    direction = np.linalg.eigh(direct.gradients()[block])[1][:, -1]
    gains = direct.gains(block, direction)
    best = minimize_scalar(lambda w: logsumexp(-w * gains) + COSTS[block] * w, tol=1e-12)
    step = Line(loss, block, direction).search(COSTS[block], None)
    assert step.size == pytest.approx(best.x, rel=1e-5)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")  # beyond the digits compared here
@pytest.mark.parametrize(("seed", "n_features"), [(0, 4), (1, 4), (2, 3)])
def test_the_corrective_form_matches_a_conic_solver(seed, n_features):
    rows = problem(seed, n_features=n_features)
    direct = oracle(rows)
    H = [cp.Variable((n_features, n_features), PSD=True) for _ in COSTS]
    margins = []
    for task in range(3):
        near = direct.near[direct.owner == task]
        far = direct.far[direct.owner == task]
        M = H[0] + H[task + 1]
        margins.append(cp.sum(cp.multiply(far @ M, far) - cp.multiply(near @ M, near), axis=1))
    penalty = sum(cost * cp.trace(block) for cost, block in zip(COSTS, H, strict=True))
    optimum = cp.Problem(cp.Minimize(cp.log_sum_exp(-cp.hstack(margins)) + penalty)).solve(
        "CLARABEL"
    )

    model = fit(mtml.MultitaskBoostMetric(**PAPER, corrective=True, tol=1e-4), rows)
    assert model.stop_reason_ == "converged"
    assert model.objective_history_[-1] == pytest.approx(optimum, abs=1e-4)
    assert -1e-7 < model.duality_gap_ < 1e-3
    assert_close(matrices(model), [H[0].value + block.value for block in H[1:]], 2e-2)


def test_an_early_stop_is_not_reported_as_the_limit():
    X, y, tasks = mtml.datasets.make_tasks(
        n_tasks=2, n_per_task=200, n_features=5, separation=1, random_state=0
    )
    free, cut = (
        mtml.MultitaskBoostMetric(max_iter=limit, random_state=0).fit(X, y, tasks=tasks)
        for limit in (None, 5)
    )
    assert free.n_iter_ < 80 + 20 * 2
    assert (free.stop_reason_, cut.stop_reason_) == ("converged", "max_iter")


@pytest.mark.parametrize("max_iter", [1, 4, 30])
def test_the_gap_and_the_entropy_identity(max_iter, rng):
    rows = problem()
    ensemble, direct = ensemble_for(rows), oracle(rows)
    booster = LocalBooster(ensemble, Schedule(max_iter, 0), rng)
    value = boost(booster).history[-1]
    direct.run(max_iter)
    mu = softmax(-direct.margins)
    assert value - entr(mu).sum() == pytest.approx(
        ensemble.penalty - ensemble.loss.mean_margin(), abs=1e-8
    )
    scale = max(1, (np.linalg.eigvalsh(direct.gradients())[:, -1] / COSTS).max())
    gap = booster.duality_gap()
    assert gap == pytest.approx(scale * direct.penalty() - mu @ direct.margins, abs=1e-6)
    assert gap >= 0


@pytest.mark.parametrize("n_features", [40, 300])
def test_converged_means_that_no_block_is_violated(n_features):
    rows = problem(n_per_task=120, n_features=n_features)
    costs = np.linalg.eigvalsh(oracle(rows).gradients())[:, -1] / 1.5
    lambdas = {"lambda_shared": costs[0] / 3, "lambda_task": dict(enumerate(costs[1:]))}
    model = mtml.MultitaskBoostMetric(**PAPER | lambdas, tol=0.05, handle_unknown="shared")
    direct = oracle(rows, costs)
    objective_of(fit(model.set_params(random_state=0), rows), direct)
    assert model.stop_reason_ == "converged"
    assert (np.linalg.eigvalsh(direct.gradients())[:, -1] / costs).max() < 1.051


def test_a_dear_shared_block_stays_empty(rng):
    ensemble = ensemble_for(problem())
    ensemble.costs = np.array([0.31, 0.1, 0.1, 0.1])
    shared, *own = boost(LocalBooster(ensemble, Schedule(100, 1e-3), rng)).factors
    assert len(shared) == 0
    assert all(map(len, own))


@pytest.mark.parametrize("options", [{}, PAPER, PAPER | {"corrective": True}])
@pytest.mark.parametrize("separation", [10, 1000])
def test_separable_classes_are_reported_unbounded(options, separation):
    model = fit(mtml.MultitaskBoostMetric(**options), problem(separation=separation))
    assert model.stop_reason_ == "unbounded"
    assert np.isfinite(matrices(model)).all()


def test_only_the_stagewise_form_goes_on_when_unbounded():
    rows, options = problem(n_features=20), PAPER | {"max_iter": 150}
    stagewise = fit(mtml.MultitaskBoostMetric(**options), rows)
    corrective = fit(mtml.MultitaskBoostMetric(**options, corrective=True), rows)
    assert stagewise.stop_reason_ == corrective.stop_reason_ == "unbounded"
    assert corrective.n_iter_ < stagewise.n_iter_ == 150


def test_scaling_the_data_divides_the_penalties():
    rows = problem()
    plain = fit(mtml.MultitaskBoostMetric(**PAPER, max_iter=20), rows)
    options = PAPER | {"lambda_shared": 0.05 * 49, "lambda_task": 0.1 * 49}
    scaled = fit(mtml.MultitaskBoostMetric(**options, max_iter=20), rows._replace(X=7 * rows.X))
    assert_close(49 * matrices(scaled), matrices(plain))


@pytest.mark.parametrize(("shared", "own"), [(0.1, 0.3), (0.3, 0.1)])
def test_boost_metric_is_the_one_task_case(shared, own):
    X, y, _ = problem(n_tasks=1)
    single = mtml.BoostMetric(lambda_trace=0.1, n_targets=2, n_impostors=3, max_iter=20).fit(X, y)
    direct = oracle(problem(n_tasks=1), [shared, own])
    direct.run(20, tol=1e-3)
    options = PAPER | {"lambda_shared": shared, "lambda_task": own, "max_iter": 20}
    assert_close(matrices(single), direct.metrics(), 1e-6)
    assert_close(matrices(mtml.MultitaskBoostMetric(**options).fit(X, y)), direct.metrics(), 1e-6)


def test_a_zero_metric_is_named():
    options = {"lambda_shared": 1e6, "lambda_task": {0: 0.1, 1: 1e6, 2: 0.1}}
    with pytest.warns(ZeroMetricWarning, match="task 1 is zero"):
        fit(mtml.MultitaskBoostMetric(**options), problem())


def test_the_corrective_form_warns_when_cut_short():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit(mtml.MultitaskBoostMetric(**PAPER, corrective=True, max_iter=2), problem())


@pytest.mark.parametrize("options", [PAPER, PAPER | {"n_components": 2}])
def test_warm_start_continues(options):
    rows = problem()
    model = fit(mtml.MultitaskBoostMetric(**options, max_iter=5, warm_start=True), rows)
    expected = matrices(fit(mtml.MultitaskBoostMetric(**options, max_iter=10), rows))
    assert_close(matrices(fit(model, rows)), expected, 1e-6)
    with pytest.raises(ValueError, match="warm_start"):
        fit(model, problem(n_tasks=2))


def test_sharing_beats_learning_apart_on_related_tasks():
    train, test = split(12, 100, n_tasks=20, n_features=20, drift=0.1)
    together = knn_accuracy(fit(mtml.MultitaskBoostMetric(), train), train, test)
    assert together > knn_accuracy(fit(mtml.PerTask(mtml.BoostMetric()), train), train, test) + 8


def test_own_parts_beat_pooling_on_unrelated_tasks():
    train, test = split(60, 100, n_tasks=5, n_clusters=5, n_features=10)
    together = knn_accuracy(fit(mtml.MultitaskBoostMetric(), train), train, test)
    assert together > knn_accuracy(fit(mtml.Pooled(mtml.BoostMetric()), train), train, test) + 8


def test_verbose_shows_progress(capsys):
    fit(mtml.MultitaskBoostMetric(), problem())
    assert capsys.readouterr().err == ""
    fit(mtml.MultitaskBoostMetric(verbose=True, max_iter=7), problem())
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lambda_shared": 0}, "lambda_shared must be 'auto', or a positive number or inf; got 0"),
        ({"lambda_task": {0: 1}}, "no value for task 1, 2"),
        ({"n_components": 5}, "n_components=5 exceeds the 4"),
        ({"n_components": 2, "corrective": True}, "cannot be used with"),
        ({"retraction": "svd"}, "retraction must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fit(mtml.MultitaskBoostMetric(**options), problem())
