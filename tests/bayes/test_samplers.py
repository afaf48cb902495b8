"""The samplers against known posteriors. Tolerances are four standard errors."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import expit, ndtr, ndtri

from mtml.bayes import spaces
from mtml.bayes.chain import Chain, Plan, advance
from mtml.bayes.mixing import list_doubts
from mtml.bayes.model import BasisPrior, Prior, SelectionPrior
from mtml.bayes.posterior import Draw, Posterior, Record
from mtml.bayes.sweep import sweep
from mtml.bayes.terms import PairTerm, TripletTerm
from mtml.bayes.transfer import new_task_weights
from mtml.constraints.operator import PairOperator
from mtml.constraints.triplets import Triplets

T, SIZE, RANK, ALPHA, SCALE = 2, 2, 2, 2.0, 0.5
X = np.random.default_rng(1).standard_normal((8, SIZE))
ANCHORS, OTHERS = np.array([0, 1, 4, 5]), np.array([[1, 2, 5, 6], [3, 0, 7, 4]])
PAIRS = PairOperator(X, np.array([0, 4, 8]), ANCHORS, OTHERS)
GAPS = X[OTHERS] - X[ANCHORS]

FINITE = Prior(SelectionPrior(T, 2, ALPHA), BasisPrior(SCALE, RANK), SIZE, 2.0)
DESCRIPTORS = np.array([[1, -0.5], [1, 0.7]])
PRIORS = {
    "finite": FINITE,
    "strong": replace(FINITE, shared_weight=0.25),
    "described buffet": replace(FINITE, selection=SelectionPrior(T, None, 1.0, DESCRIPTORS)),
    "buffet": replace(FINITE, selection=SelectionPrior(T, None, ALPHA)),
    "gamma": replace(FINITE, basis=BasisPrior(SCALE, RANK, infers_rank=True)),
    "probit": replace(FINITE, selection=SelectionPrior(T, 2, 1.0, np.array([[1, -1.0], [1, 2]]))),
}
RECTIFIED = replace(FINITE, selection=SelectionPrior(T, 2, 2, rectified=True), shared_weight=0)
RECTIFIED_PRIORS = {
    "rectified": RECTIFIED,
    "rectified, described": replace(
        RECTIFIED, selection=SelectionPrior(T, 2, 2, DESCRIPTORS, rectified=True)
    ),
    "rectified, fixed threshold": replace(RECTIFIED, fixed_threshold=True),
}
ALL_PRIORS = PRIORS | RECTIFIED_PRIORS
ENGINES = pytest.mark.parametrize("step_size", [None, 0.3], ids=["slice", "hmc"])
LENGTHS = pytest.mark.parametrize("length", [500, pytest.param(6000, marks=pytest.mark.slow)])


def break_sticks(rng):
    """Draw the feature-dependent buffet as Rai et al. define it: Z, and each basis's Φ⁻¹(a), β."""
    intercepts, slopes = ndtri(np.cumprod(rng.beta(1.0, 1, 60))), rng.standard_normal(60)
    Z = rng.random((T, 60)) < ndtr(intercepts + DESCRIPTORS[:, 1:] * slopes)
    return Z[:, Z.any(axis=0)], np.c_[intercepts, slopes][Z.any(axis=0)]


def draw_from_prior(name, rng):
    """Draw (B, Z, S, threshold) from the model's definition, with none of the samplers' code."""
    if name in RECTIFIED_PRIORS:
        u = rng.standard_normal((T, 2))
        u += DESCRIPTORS @ rng.standard_normal((2, 2)) if "described" in name else 0
        B, Z = SCALE * rng.standard_normal((3, RANK, SIZE)), np.c_[np.zeros(T), u > 0]
        return B, Z, np.c_[np.ones(T), u**2], 2 * np.exp(("fixed" not in name) * rng.normal())
    if name == "buffet":
        first = rng.poisson(ALPHA)
        new = rng.poisson(ALPHA / 2)
        Z = np.array([[1] * first + [0] * new, [*(rng.random(first) < 1 / 2), *[1] * new]])
    elif name == "described buffet":
        Z = break_sticks(rng)[0]
    elif name == "probit":
        beta = rng.standard_normal((2, 2)) + np.array([-0.4307273, 0])  # Φ(−0.43…) = 1/3
        Z = rng.random((T, 2)) < ndtr(PRIORS[name].selection.descriptors @ beta.T)
    else:
        Z = rng.random((T, 2)) < rng.beta(ALPHA / 2, 1, 2)
    Z = np.c_[np.ones(T), Z]
    B = SCALE * rng.standard_normal((Z.shape[1], RANK, SIZE))
    if name == "gamma":
        tau = np.cumprod(rng.gamma([2, 3], size=(len(B), RANK)), axis=1)
        B /= np.sqrt(rng.gamma(1.5, 1 / 1.5, B.shape) * tau[:, :, None])
    S = np.c_[np.ones(T), np.abs(rng.standard_normal((T, len(B) - 1)))]
    S[:, 0] = 0.25 if name == "strong" else 1  # in units of σ_s
    return B, Z, S, 2 * np.exp(rng.standard_normal())


def distances(B, Z, S):
    return np.einsum("ak,sakr->sa", (Z * S)[ANCHORS // 4], np.einsum("sad,krd->sakr", GAPS, B) ** 2)


def summary(B, Z, S, threshold):
    d = distances(B, Z, S)
    used = Z.any(axis=0).sum()
    if not Z[0, 0]:  # no shared basis, so a distance can be zero
        sizes = np.log1p([(B[1] ** 2).sum(), (Z * S)[0, 1], d[0, 0], d[1, 3]])
        agree = (Z[0] == Z[1]).sum()  # descriptors tie the tasks' choices together
        return [Z.sum(), agree, *sizes, log(threshold / 2) ** 2, log(threshold / 2)]
    return [Z.sum(), used, (Z * S).sum(), *np.log([(B[0] ** 2).sum(), d[0, 0], d[1, 3], threshold])]


def parameters(state):
    return state.bases, state.selected, state.strengths, state.threshold


def draw_signs(B, Z, S, threshold, rng):
    """Return labels for the pairs, and their mean probability."""
    chances = expit(threshold - distances(B, Z, S))
    similar = rng.random(chances.shape) < chances
    return np.where(similar, 1, -1), np.where(similar, chances, 1 - chances).mean()


def worst_z(chain, independent):
    """Return the largest difference of means, in standard errors that allow for autocorrelation."""
    varies = (np.ptp(chain, axis=0) > 0) | (np.ptp(independent, axis=0) > 0)
    chain, independent = np.array(chain)[:, varies], np.array(independent)[:, varies]
    sizes = array_stats.ess(np.array(chain, float)[None], chain_axis=0, draw_axis=1, method="mean")
    variance = np.var(chain, axis=0) / sizes + np.var(independent, axis=0) / len(independent)
    return np.abs((np.mean(chain, axis=0) - np.mean(independent, axis=0)) / np.sqrt(variance)).max()


def geweke(name, step_size, length, rng):
    exact = []
    for _ in range(2 * length):
        drawn = draw_from_prior(name, rng)
        exact.append([*summary(*drawn), draw_signs(*drawn, rng)[1]])
    state, chain = ALL_PRIORS[name].start(rng, float), []
    for _ in range(length + 100):
        signs, fit = draw_signs(*parameters(state), rng)
        chain.append([*summary(*parameters(state)), fit])
        sweep(ALL_PRIORS[name], [PairTerm(PAIRS, signs, np.ones(4))], state, rng, step_size)
    return worst_z(chain[100:], exact)


@LENGTHS
@ENGINES
@pytest.mark.parametrize("name", PRIORS)
def test_geweke(name, step_size, length, rng):
    # The probit's coefficients move slowly, and a short chain understates its own error.
    length *= 3 if name == "probit" else 1
    assert geweke(name, step_size, length, rng) < 4


@pytest.fixture
def short_steps(monkeypatch):
    """Give each kind of parameter a scale of its own, as larger problems do."""
    monkeypatch.setattr(spaces, "_UTILITY_STEP", 1.5)
    monkeypatch.setattr(spaces, "_THRESHOLD_STEP", 2.0)
    monkeypatch.setattr(spaces, "_STIFFNESS", 0.4)


@LENGTHS
@pytest.mark.parametrize("name", RECTIFIED_PRIORS)
@pytest.mark.usefixtures("short_steps")
def test_geweke_with_rectified_weights(name, length, rng):
    assert geweke(name, 0.4, length * (3 if "described" in name else 1), rng) < 4


@pytest.mark.usefixtures("short_steps")
def test_geweke_catches_a_wrong_redraw_of_utilities(rng, monkeypatch):
    def wrong(self, state, rng):
        return np.where(state.selected, np.sqrt(state.strengths), -0.01)

    monkeypatch.setattr(SelectionPrior, "utilities", wrong)
    assert geweke("rectified", 0.4, 500, rng) > 4


@pytest.mark.parametrize("prior", [RECTIFIED, FINITE], ids=["rectified", "paper"])
def test_a_new_tasks_weights_match_importance_sampling(prior, rng):
    B, centres = rng.standard_normal((2, RANK, SIZE)), np.array([0.5, -0.3])
    term = PairTerm(PAIRS.part(0, 1), np.array([[1, -1], [-1, -1]]), np.full(2, 3.0))
    posterior = Posterior([Draw(B, np.ones((1, 2)), 2.0, centres[:, None], np.array([1, 2]))] * 100)
    found = new_task_weights(prior.selection, posterior, [term], np.ones(1), rng)
    weights = np.maximum(centres + rng.standard_normal((50_000, 2)), 0) ** 2
    if prior is FINITE:
        weights = (weights > 0) * np.abs(rng.standard_normal(weights.shape))
    d = np.einsum("nk,sakr->nsa", weights, np.einsum("sad,krd->sakr", GAPS[:, :2], B) ** 2)
    chances = (expit(term.signs * (2 - d)) ** 3).prod(axis=(1, 2))
    exact = weights[rng.choice(len(weights), 2000, p=chances / chances.sum())]
    assert worst_z(np.sqrt(found), np.sqrt(exact)) < 4 < worst_z(np.sqrt(found), np.sqrt(weights))


@pytest.mark.parametrize(("step_size", "diverges"), [(0.05, False), (30.0, True)])
def test_divergences_are_counted(step_size, diverges, rng):
    term = PairTerm(PAIRS, np.ones((2, 4)), np.ones(4))
    chain = Chain(RECTIFIED.start(rng, float), rng, step_size, Record(0, np.zeros(1)))
    record = advance([term], RECTIFIED, chain, Plan(0, 5, False, 10**6), int)[0].record
    assert record.n_divergences == 5 * diverges
    notes = list_doubts([record], None, None)
    assert ("5 of 5 trajectories diverged" in str(notes)) == diverges


@ENGINES
def test_geweke_catches_a_planted_bug(step_size, rng, monkeypatch):
    def wrong(self, state, task, basis, others):
        return log((others + self.shape) / (self.n_tasks + 1 - others))

    monkeypatch.setattr(SelectionPrior, "log_odds", wrong)
    assert geweke("finite", step_size, 800, rng) > 4


@LENGTHS
@ENGINES
def test_triplets_match_rejection_sampling(step_size, length, rng):
    # Each triplet is put the way round that Euclidean distance favours, or few draws would pass.
    flip = (GAPS[0] ** 2).sum(axis=1) > (GAPS[1] ** 2).sum(axis=1)
    pairs = replace(PAIRS, others=np.where(flip, OTHERS[::-1], OTHERS))

    def features(B, Z, S, _):
        near, far = distances(B, Z, S)
        loss = np.maximum(1 - np.where(flip, -1, 1) * (far - near), 0).sum()
        return [*summary(B, Z, S, 1)[:-1], loss]

    proposals = np.array([features(*draw_from_prior("finite", rng)) for _ in range(8 * length)])
    exact = proposals[rng.random(len(proposals)) < np.exp(-proposals[:, -1])]
    terms = [TripletTerm(Triplets(pairs, 1, np.ones(4)))]
    state, chain = FINITE.start(rng, float), []
    for _ in range(length + 100):
        sweep(FINITE, terms, state, rng, step_size)
        chain.append(features(*parameters(state)))
    assert worst_z(chain[100:], exact) < 4 < worst_z(chain[100:], proposals)


@ENGINES
@pytest.mark.parametrize("name", ["finite", "buffet"])
def test_no_constraints_give_the_prior(name, step_size, rng):
    terms = [PairTerm(PAIRS, np.zeros((2, 4)), np.ones(4))]
    state, chain = PRIORS[name].start(rng, float), []
    for _ in range(500):
        sweep(PRIORS[name], terms, state, rng, step_size)
        chain.append(
            [state.selected[:, 1:].sum() / T, len(state.live) - 1, (state.bases[0] ** 2).mean()]
        )
    expected = [ALPHA, ALPHA * (1 + 1 / 2)] if name == "buffet" else [1, 2 * (1 - 1 / 3)]
    assert worst_z(chain[100:], [[*expected, SCALE**2]]) < 4


@pytest.mark.parametrize("is_right", [True, False])
def test_no_constraints_give_the_feature_dependent_buffet(is_right, rng, monkeypatch):
    def features(Z, coefficients):
        return [*Z.sum(axis=1), Z.all(axis=0).sum(), *(Z @ coefficients).ravel()]

    prior, terms = PRIORS["described buffet"], [PairTerm(PAIRS, np.zeros((2, 4)), np.ones(4))]
    if not is_right:  # intercepts with a normal prior, as with a fixed number of bases
        finite = SelectionPrior(T, 1, 1.0, DESCRIPTORS)
        monkeypatch.setattr(SelectionPrior, "update", finite.update)
    state, chain = prior.start(rng, float), []
    for _ in range(1000):
        sweep(prior, terms, state, rng, None)
        chain.append(features(state.selected[:, 1:], state.coefficients[1:]))
    exact = [features(*break_sticks(rng)) for _ in range(2000)]
    assert (worst_z(chain[100:], exact) < 4) == is_right


@ENGINES
@pytest.mark.parametrize("kind", ["triplets", pytest.param("pairs", marks=pytest.mark.slow)])
def test_firefly_matches_quadrature(kind, step_size, rng):
    rows = rng.standard_normal((30, 1))
    others = np.array([np.roll(np.arange(30), 1), np.roll(np.arange(30), 2)])
    squares = (rows[others, 0] - rows[:, 0]) ** 2
    order = np.argsort(squares + rng.standard_normal(squares.shape), axis=0)
    others, squares = (np.take_along_axis(part, order, 0) for part in (others, squares))
    triplets = Triplets(
        PairOperator(rows, np.array([0, 30]), np.arange(30), others), 1, np.ones(30)
    )

    b, log_mu = np.meshgrid(np.linspace(0.002, 5, 400), np.linspace(-5, 5, 101))
    d = b[..., None, None] ** 2 * squares
    if kind == "triplets":
        term = TripletTerm(triplets)
        values = -np.maximum(1 - d[..., 1, :] + d[..., 0, :], 0).sum(-1)
    else:
        term = PairTerm.of_triplets(triplets)
        values = -np.logaddexp(0, term.signs * (d - np.exp(log_mu)[..., None, None])).sum((-1, -2))
    expected = np.average(np.log(b**2), weights=np.exp(values - b**2 / 2 - log_mu**2 / 2))

    prior = Prior(SelectionPrior(1, 0, 1.0), BasisPrior(1.0, 1), 1, 1.0)
    chain = Chain(prior.start(rng, float), rng, step_size and 0.1, Record(0, np.zeros(1)))
    chain, _ = advance(
        [term], prior, chain, Plan(400, 1000 if step_size else 3000, True, 1000), int
    )
    assert not chain.flags[0].bright.all()
    assert worst_z(np.array(chain.record.traces)[:, :1], [[expected]]) < 4
