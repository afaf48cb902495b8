"""The evidence against a Gaussian density that is written out entry by entry."""

from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from mtml.gp import evidence
from mtml.gp.evidence import Block, Evidence, maximize, sample_blocks
from mtml.gp.exact import Exact
from mtml.gp.pairs import Parameter, Weighted
from mtml.gp.terms import Kernel, Matern, Noise, Term
from tests.gp import dense

NOISE = Noise(Parameter("noise", 0.2), Parameter("task noise", spread=0, by_task=True))
each_kernel = pytest.mark.parametrize(
    ("order", "shared"), [(0.5, True), (1.5, True), (np.inf, True), (1.5, False)]
)


def problem(rng, order=1.5, shared=True):
    blocks = []
    for first in (0, 1):  # the second block lacks a task
        inputs = dense.draw(rng, rng.integers(first, 3, 18), grouped=shared)
        widths = np.full(18, 3) if shared else 1 + inputs["task"]
        Y = rng.normal(size=(18, 3)) * (np.arange(3) < widths[:, None])
        blocks.append(Block(inputs, Y, widths, {}))
    return dense.make_kernel(rng, order, shared), blocks


@each_kernel
def test_the_value_is_a_gaussian_log_density(order, shared, rng):
    kernel, blocks = problem(rng, order, shared)
    objective, expected = Evidence(kernel, blocks, np.float64), 0
    for inputs, Y, widths, _ in blocks:
        K = dense.covariance(kernel.values, order, inputs, inputs)
        K += np.diag(dense.noise(kernel.values, inputs))
        for column, y in enumerate(Y.T):
            if (rows := widths > column).any():
                density = multivariate_normal(cov=K[np.ix_(rows, rows)]).logpdf(y[rows])
                expected -= density + rows.sum() * np.log(2 * np.pi) / 2
    temper, (value, _) = objective.temper, objective(objective.start())
    objective.temper = 0  # leaves the prior
    assert value - objective(objective.start())[0] == pytest.approx(temper * expected, rel=1e-6)


@each_kernel
def test_the_gradient_matches_finite_differences(order, shared, rng):
    objective = Evidence(*problem(rng, order, shared), np.float64)
    position = objective.start()
    slopes = [
        (objective(position + step)[0] - objective(position - step)[0]) / 2e-5
        for step in 1e-5 * np.eye(len(position))
    ]
    np.testing.assert_allclose(objective(position)[1], slopes, rtol=1e-5, atol=1e-6)


def test_the_search_finds_the_relevant_column_and_the_noise(rng):
    inputs = dense.draw(rng, np.zeros(200, int)) | {"weight": np.ones(200)}
    Y = np.sin(4 * inputs["X"][:, :1]) + 0.2 * rng.normal(size=(200, 1))
    metric = Weighted("X", ((Parameter("columns", size=4), np.arange(4)),), None)
    start = Kernel.of([Matern(Parameter("size"), metric, Parameter("rate", 0.3))], [NOISE], 1)
    values = maximize(start, [Block(inputs, Y, np.ones(200), {})], 40).values
    assert values["columns"][0] > 10 * values["columns"][1:].max()
    assert values["noise"] == pytest.approx(0.04, rel=0.35)


def test_a_term_from_outside_is_learned_and_predicts(rng):
    @dataclass(frozen=True, eq=False)
    class Weekly(Term):
        def shape(self, pairs):
            first, second = pairs.of("day")
            return np.exp(np.cos(2 * np.pi * (first - second) / 7) - 1)

    def days(day):
        return {"day": day, "task": np.zeros(len(day), int), "weight": np.ones(len(day))}

    past, future = days(np.arange(100.0)), days(np.arange(700.0, 707))
    Y = np.sin(2 * np.pi * past["day"] / 7)[:, None] + 0.1 * rng.normal(size=(100, 1))
    start = Kernel.of([Weekly(Parameter("weekly"))], [NOISE], 1)
    kernel = maximize(start, [Block(past, Y, np.ones(100), {})], 20)
    assert kernel.values["noise"] == pytest.approx(0.01, rel=0.4)
    posterior = Exact(kernel, lambda rows: (past, Y), np.arange(100))
    found = posterior.mean(posterior.ask(future))
    np.testing.assert_allclose(found[:, 0], np.sin(2 * np.pi * future["day"] / 7), atol=0.1)


@pytest.mark.parametrize("failing", [2, 4, 6])
def test_the_search_backs_off_from_a_step_that_cannot_be_factorised(failing, rng, monkeypatch):
    kernel, blocks = problem(rng)
    expected = maximize(kernel, blocks[:1], 100)
    factorize, calls = evidence.factorize, count(1)
    monkeypatch.setattr(
        evidence, "factorize", lambda K: factorize(-K if next(calls) == failing else K)
    )
    found = maximize(kernel, blocks[:1], 100)
    assert next(calls) > failing
    for name, value in expected.values.items():
        np.testing.assert_allclose(found.values[name], value, rtol=0.03)


@pytest.mark.parametrize("sizes", [[20] * 300, [6000], [4000, 5, 700, 30]], ids=len)
def test_the_sample_has_no_row_twice_and_blocks_of_several_tasks(sizes):
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    found = sample_blocks(tasks)
    assert np.bincount(np.concatenate(found)).max() == 1
    assert len(np.unique(tasks[found[0]])) >= min(len(sizes), 2)
