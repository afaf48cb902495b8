"""Gradients, bounds and scores against finite differences and their definitions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

from mtml.bayes import active, variational
from mtml.bayes.evidence import random_pairs
from mtml.bayes.firefly import FireflyTerm, log_bound, log_factor
from mtml.bayes.likelihood import Statistics, gradient_of
from mtml.bayes.model import BasisPrior, Prior, SelectionPrior
from mtml.bayes.spaces import Continuous, Rectified
from mtml.bayes.terms import PairTerm, TripletTerm
from mtml.constraints.triplets import make_triplets
from mtml.datasets import make_tasks
from tests.oracles.boosting import DirectBoost
from tests.support import assert_close, training_set

PRIOR = Prior(SelectionPrior(2, 2, 2.0), BasisPrior(0.3, 2), 3, 2.0, shared_weight=0.5)


def make_evidence(n_features=3):
    rows = make_tasks(
        n_per_task=8, n_features=n_features, noise=1, random_state=0
    )  # one class has 2 rows
    triplets = make_triplets(training_set(*rows), rows.X, 2, 3)
    return rows, [TripletTerm(triplets), PairTerm.of_triplets(triplets)]


@pytest.mark.parametrize("n_features", [3, 12])
def test_the_triplet_likelihood_follows_its_definition(rng, n_features):
    rows, (term, _) = make_evidence(n_features)
    basis = rng.standard_normal((10, n_features)) / 5
    direct = DirectBoost(rows.X, rows.tasks, term.triplets.listed(), np.ones(3))
    losses = np.maximum(1 - direct.margins_under([basis.T @ basis] * 2), 0)
    by_matrices = Statistics([term], [term.statistics(np.array([basis.T @ basis] * 2))])
    for statistics in (Statistics.of_basis([term], basis), by_matrices):
        assert_close(statistics.values(0), -np.bincount(direct.owner, losses))


@pytest.mark.parametrize("firefly", [False, True])
def test_the_hmc_gradient(rng, firefly):
    state, (_, terms) = PRIOR.start(rng, float), make_evidence()
    if firefly:
        pilot = replace(state, strengths=3 * state.strengths, threshold=1.0)
        terms = [FireflyTerm(term, pilot, None) for term in terms]
        for term in terms * 30:
            term.redraw(state, rng)
        assert all(term.flags.bright.any() for term in terms)
    space = Continuous(PRIOR, terms, state, is_start=False)
    position = space.pack(rng)
    numeric = approx_fprime(position, lambda point: space.log_density(point)[0])
    assert_close(space.log_density(position)[1], numeric, 1e-4)


@pytest.mark.parametrize("has_threshold", [False, True])
@pytest.mark.parametrize("small", [False, True])
def test_the_rectified_density_and_its_gradient(rng, small, has_threshold, monkeypatch):
    monkeypatch.setattr("mtml.bayes.terms._FREE_ENTRIES", np.inf if small else -np.inf)
    selection = SelectionPrior(2, 3, 3, rng.standard_normal((2, 2)), rectified=True)
    prior, (_, terms) = replace(PRIOR, selection=selection, shared_weight=0), make_evidence()
    state = prior.start(rng, float)
    state.coefficients += rng.standard_normal(state.coefficients.shape)
    state.selected[0, 1] = False
    space = Rectified(prior, terms, state, has_threshold)
    position = space.pack(rng)
    value, gradient = space.log_density(position)
    assert_close(gradient, approx_fprime(position, lambda at: space.log_density(at)[0]), 1e-4)

    direct = Statistics.of(terms, state).values(state.threshold).sum()
    nothing = [replace(terms[1], weights=0 * terms[1].weights)]
    space.evidence = nothing
    assert value - space.log_density(position)[0] == pytest.approx(direct)


@pytest.mark.parametrize("size", [4, 5, 16, 17, 40])
def test_random_pairs_are_distinct_and_treat_rows_alike(size):
    X, y, tasks = make_tasks(n_tasks=3, n_per_task=size, n_classes=2, random_state=0)
    y[tasks == 1] = 0  # one class teaches nothing
    problem = training_set(X, y, tasks)
    term = random_pairs(problem, X[problem.rows])
    slots, stars = np.nonzero(term.signs)
    pairs = problem.rows[np.c_[term.pairs.anchors[stars], term.pairs.others[slots, stars]]]
    assert len(np.unique(np.sort(pairs), axis=0)) == len(pairs)
    assert (np.diff(tasks[pairs]) == 0).all()
    assert (np.bincount(pairs.ravel()) == min(16, size - 1) * (tasks != 1)).all()
    assert ((np.diff(y[pairs])[:, 0] == 0) == (term.signs[slots, stars] > 0)).all()


@pytest.mark.parametrize("is_pair", [False, True])
@pytest.mark.parametrize("tight", [0.01, 1, 7])
def test_firefly_bounds_lie_below_and_touch(is_pair, tight):
    u = np.r_[-tight, tight, np.linspace(-20, 20, 401)]
    a, b, c = log_bound(np.array([tight], float), is_pair)
    gaps = log_factor(u, is_pair)[0] - (a * u**2 + b * u + c)
    assert gaps.min() > -1e-12
    assert np.abs(gaps[:2]).max() < 1e-12


def divergence(q):
    """The Kullback-Leibler divergence of the continuous factors from their priors."""
    mean, log_spread, centre, log_width, threshold = q.split(q.parameters)
    bases = (mean**2 + np.exp(2 * log_spread) - 1) / 2 - log_spread
    second_moment = np.exp(2 * centre + 2 * np.exp(2 * log_width))
    strengths = second_moment / 2 - np.log(2) - log_width - centre - 0.5
    return bases.sum() + strengths[:, 1:].sum() + threshold[0] ** 2 / 2


def test_variational_gradients_under_fixed_noise(rng):
    _, evidence = make_evidence()
    q = variational.start_approximation(PRIOR, evidence, rng)
    q.parameters += 0.1 * rng.standard_normal(len(q.parameters))
    q.rng = np.random.default_rng(5)
    start, (gradient, _) = q.parameters, q.gradient(PRIOR, evidence)

    def bound(parameters):
        q.parameters = parameters
        state = q.draw(PRIOR, np.random.default_rng(5))[0]
        return gradient_of(evidence, state.matrices(), state.threshold).value - divergence(q)

    assert_close(gradient, approx_fprime(start, bound), 1e-4)


def test_the_variational_divergence_matches_monte_carlo(rng):
    q = variational.start_approximation(PRIOR, make_evidence()[1], rng)
    mean, log_spread, centre, log_width, _ = (part.ravel() for part in q.split(q.parameters))
    optional = np.tile([False, True, True], 2)
    total = 0
    for factor, prior, size in (
        (stats.norm(mean, np.exp(log_spread)), stats.norm, len(mean)),
        (
            stats.lognorm(np.exp(log_width[optional]), scale=np.exp(centre[optional])),
            stats.halfnorm,
            4,
        ),
    ):
        draws = factor.rvs((50_000, size), random_state=rng)
        total = total + (factor.logpdf(draws) - prior.logpdf(draws)).sum(axis=1)
    assert divergence(q) == pytest.approx(total.mean(), abs=4 * stats.sem(total))


def test_minibatches_are_unbiased(rng):
    _, evidence = make_evidence()
    matrices = np.array([np.eye(3), np.eye(3) / 3])
    values = [
        gradient_of(variational.minibatch(evidence, 6, rng), matrices, 2.0).value
        for _ in range(300)
    ]
    exact = gradient_of(evidence, matrices, 2.0).value
    assert np.mean(values) == pytest.approx(exact, abs=4 * stats.sem(values))


def test_information_gain(rng):
    assert (active.score_questions(rng.random((20, 50)), "information") > 0).all()
    agreeing, opposed = np.full((2, 1), 0.5), np.array([[0.0], [1.0]])
    assert active.score_questions(agreeing, "information") == pytest.approx(0)
    assert active.score_questions(agreeing, "entropy") == pytest.approx(np.log(2))
    assert active.score_questions(opposed, "information") == pytest.approx(np.log(2))


def test_a_triplets_probability():
    margins = np.linspace(-3, 3, 13)
    factor, reverse = (np.exp(-np.maximum(1 - m, 0)) for m in (margins, -margins))
    assert_close(active.triplet_probability(margins), factor / (factor + reverse))
