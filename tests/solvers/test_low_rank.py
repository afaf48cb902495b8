"""Rank-k updates against dense linear algebra, and boosting with them."""

import numpy as np
import pytest
from scipy.special import logsumexp

import mtml
from mtml.constraints.triplets import make_triplets
from mtml.datasets import make_tasks
from mtml.solvers.boosting.ensembles import LowRank, block_distances
from mtml.solvers.boosting.loss import ExponentialLoss
from mtml.solvers.boosting.settings import Schedule
from mtml.solvers.boosting.solver import LocalBooster, boost
from mtml.solvers.retractions import add_exactly, retract, sromu, truncate
from tests.oracles.boosting import DirectBoost
from tests.support import assert_close, fit, matrices, training_set


@pytest.fixture(params=range(3))
def point(request):
    rng = np.random.default_rng(request.param)
    U = rng.standard_normal((7, 3))
    return U, np.linalg.pinv(U), rng.standard_normal(7)


def gram(U):
    return U @ U.T


def best_rank(M, k):
    values, vectors = np.linalg.eigh(M)
    return (vectors[:, -k:] * values[-k:]) @ vectors[:, -k:].T


def tangent_part(Z, U):
    outside = np.eye(len(U)) - U @ np.linalg.pinv(U)
    return Z - outside @ Z @ outside


def order_of(error):
    return np.log10(np.linalg.norm(error(1e-2)) / np.linalg.norm(error(1e-3)))


def test_sromu_is_a_second_order_retraction(point):
    U, inverse, z = point
    tangent, r, s = tangent_part(np.outer(z, z), U), z - U @ inverse @ z, np.sum((inverse @ z) ** 2)

    def R(tau):
        return gram(sromu(U, inverse, np.sqrt(tau) * z).factor)

    np.testing.assert_array_equal(R(0), gram(U))
    assert order_of(lambda t: R(t) - gram(U) - t * tangent - t**2 * s * np.outer(r, r)) > 2.9
    assert order_of(lambda t: R(t) - best_rank(gram(U) + t * tangent, 3)) > 2.9


def test_the_general_step_is_a_second_order_retraction(point, rng):
    U, inverse, _ = point
    E, C = rng.standard_normal((7, 2)), np.array([[1, 0.4], [0.4, -0.7]])
    tangent = tangent_part(E @ C @ E.T, U)

    def error(tau):
        return gram(retract(U, inverse @ E, E, tau * C)) - best_rank(gram(U) + tau * tangent, 3)

    assert order_of(error) > 2.9


def test_the_pseudoinverse_update(point):
    U, inverse, z = point
    update = sromu(U, inverse, z / np.linalg.norm(inverse @ z))
    assert_close(update.inverse, np.linalg.pinv(update.factor))


def test_truncation_is_the_best_approximation(point):
    U, _, z = point
    assert_close(gram(truncate(U, 3 * z).factor), best_rank(gram(U) + 9 * np.outer(z, z), 3))


@pytest.mark.parametrize("s", [0.3, 1, 4])
def test_steps_inside_the_span(point, s):
    U, inverse, z = point
    z = U @ (inverse @ z) * np.sqrt(s) / np.linalg.norm(inverse @ z)
    factor = 1 - s**2 / 8 + s**3 / 64
    assert_close(gram(sromu(U, inverse, z).factor), gram(U) + factor * np.outer(z, z))
    assert_close(gram(add_exactly(U, inverse, z, 3).factor), gram(U) + np.outer(z, z))


def test_each_update_reports_its_change(point):
    U, inverse, z = point
    assert add_exactly(U, inverse, z, 3) is None
    for update in (sromu(U, inverse, z / 2), truncate(U, z), add_exactly(U, inverse, z, 4)):
        change = np.outer(update.added, update.added) - np.outer(update.removed, update.removed)
        assert_close(gram(update.factor) - gram(U), change)


@pytest.mark.parametrize("retraction", ["truncate", "sromu"])
def test_stored_margins_equal_recomputed_ones(retraction, rng):
    rows = make_tasks(n_tasks=3, n_per_task=30, n_features=8, drift=0.5, random_state=0)
    triplets, costs = make_triplets(training_set(*rows), rows.X, 2, 3), np.array([0.15, *[0.1] * 3])
    ensemble = LowRank(ExponentialLoss(triplets), costs, [rows.X[:0]] * 4, 2, retraction)
    result = boost(LocalBooster(ensemble, Schedule(60, 1e-3), rng))
    assert len(result.history) > 10
    assert [len(factor) for factor in result.factors] == [0, 2, 2, 2]
    recomputed = ensemble.loss.at(block_distances(ensemble.loss, result.factors))
    assert_close(ensemble.loss.state.logits, recomputed.logits)
    direct = DirectBoost(rows.X, rows.tasks, triplets.listed(), costs)
    margins = direct.margins_under([gram(factor.T) for factor in result.factors[1:]])
    assert ensemble.loss.state.value == pytest.approx(logsumexp(-margins))
    assert (np.diff(result.history) < 0).all()


def test_truncation_at_full_rank_is_plain_boosting():
    rows = make_tasks(n_per_task=30, n_features=3, separation=2, random_state=0)
    model = mtml.MultitaskBoostMetric(lambda_shared=0.05, lambda_task=0.1, max_iter=15)
    expected = matrices(fit(model, rows))
    assert_close(matrices(fit(model.set_params(n_components=3), rows)), expected, 1e-6)


@pytest.mark.parametrize("retraction", ["truncate", "sromu"])
def test_a_step_that_changes_nothing_ends_the_run(retraction):
    # After the first step, the only violated direction is at a right angle to the factor.
    X = np.array([[0, 0, 0], [0, 0, 1], [3, 0, 0], [0, 3, 0], [2, 0, 0.0]])
    model = mtml.BoostMetric(lambda_trace=0.5, n_components=1, retraction=retraction)
    model.fit_constraints(X, triplets=[[0, 1, 2], [0, 1, 2], [0, 1, 3], [0, 4, 2], [0, 4, 3]])
    assert model.stop_reason_ == "stalled"
    assert model.n_iter_ < 10
