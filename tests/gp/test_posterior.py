"""The posteriors against scikit-learn, and against dense algebra."""

from functools import partial

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from mtml.gp.blocked import Blocked, Cored
from mtml.gp.exact import Exact
from mtml.gp.layout import BLOCK_ROWS, Layout
from mtml.gp.pairs import Metric, Parameter
from mtml.gp.terms import Constant, Kernel, Linear, Matern, Noise
from tests.gp import dense

close = partial(np.testing.assert_allclose, atol=5e-5)


def problem(rng, order=1.5, size=36):
    """Return a kernel, rows with their targets, a way to observe them, and queries."""
    rows, Y = dense.draw(rng, rng.integers(0, 3, size)), rng.normal(size=(size, 2))
    rows["group"] = np.arange(size) // 3
    queries = dense.draw(rng, [0, 1, 2, -1] * 2, grouped=False)
    kernel = dense.make_kernel(rng, order)
    return kernel, rows, Y, lambda some: (dense.take(rows, some), Y[some]), queries


def assert_posterior(posterior, order, queries, K, cross, Y):
    values, influence = posterior.kernel.values, np.linalg.solve(K, cross.T).T
    k = partial(dense.covariance, values, order)
    # A new row has a group of its own, and so has an unseen task its terms.
    alone = queries | {"task": queries["task"] % 4, "group": np.arange(len(cross))}
    prior = k(alone, alone).diagonal() + dense.noise(values, queries)
    close(posterior.mean(asked := posterior.ask(queries)), influence @ Y)
    close(posterior.variance(asked), prior - (influence * cross).sum(axis=1))
    close(posterior.covariance(asked), k(queries, queries) - influence @ cross.T)
    return influence


def assert_held_out(posterior, K, Y, units):
    ((mean, variance),) = posterior.held_out(units[posterior.rows])
    for unit in np.unique(units[posterior.rows]):
        out = units == unit
        influence = np.linalg.solve(K[~out][:, ~out], K[~out][:, out]).T
        close(mean[out[posterior.rows]], influence @ Y[~out])
        left = K[out][:, out] - influence @ K[~out][:, out]
        close(variance[out[posterior.rows]], left.diagonal())


def test_one_task_agrees_with_scikit_learn(rng):
    _, rows, Y, observe, queries = problem(rng)
    rows["weight"][:] = queries["weight"][:] = 1
    metric, noise = Metric("X"), Noise(Parameter("n", 0.1), Parameter("t", by_task=True))
    local = Matern(Parameter("a", 0.7), metric, Parameter("rate", 0.6))
    terms = local, Linear(Parameter("b", 0.2), metric), Constant(Parameter("c", 0.1))
    posterior = Exact(Kernel.of(terms, [noise], 3), observe, np.arange(36))
    theirs = 0.7 * kernels.Matern(0.6**-0.5, nu=1.5) + 0.2 * kernels.DotProduct(0) + 0.1
    process = GaussianProcessRegressor(theirs + kernels.WhiteKernel(0.1), optimizer=None)
    with np.errstate(divide="ignore"):  # it takes the logarithm of DotProduct's 0
        mean, deviation = process.fit(rows["X"], Y).predict(queries["X"], return_std=True)
    close(posterior.mean(posterior.ask(queries)), mean)
    close(posterior.variance(posterior.ask(queries)), deviation[:, 0] ** 2)


@pytest.mark.parametrize("order", [0.5, 1.5, np.inf])
@pytest.mark.parametrize("route", ["at once", "updated", "on top"])
def test_the_exact_posterior_agrees_with_dense_algebra(route, order, rng):
    kernel, rows, Y, observe, queries = problem(rng, order, 150)
    (first := Exact(kernel, observe, np.arange(100))).solve()
    posterior = {
        "at once": Exact(kernel, observe, np.arange(150)),
        "updated": first.updated(observe, np.arange(150)),
        "on top": Exact(kernel, observe, np.arange(100, 150), first.as_earlier()),
    }[route]
    k = partial(dense.covariance, kernel.values, order)
    K = k(rows, rows) + np.diag(dense.noise(kernel.values, rows))
    influence = assert_posterior(posterior, order, queries, K, k(queries, rows), Y)
    cases, weights = posterior.influence(posterior.ask(queries))
    close(weights[:, np.argsort(cases)], influence)
    for units in np.arange(150), np.arange(150) // 5:
        assert_held_out(posterior, K, Y, units)


@pytest.mark.parametrize("updated", [False, True])
def test_blocks_agree_with_the_dense_form_of_their_approximation(updated, rng):
    kernel, rows, Y, observe, queries = problem(rng)
    inducing, home = dense.draw(rng, np.full(7, -1), grouped=False), np.arange(36) // 12
    layout = Layout(np.split(np.arange(36), 3), 2, np.zeros(0))
    posterior = Blocked(kernel, observe, layout, inducing)
    if updated:
        fewer = layout._replace(blocks=[np.arange(9), *layout.blocks[1:]])
        (posterior := Blocked(kernel, observe, fewer, inducing))[0].solve()
        posterior = posterior.updated(observe, layout, [0])

    k = partial(dense.covariance, kernel.values, 1.5)
    through = np.linalg.solve(k(inducing, inducing), k(inducing, rows))
    K = np.where(home[:, None] == home, k(rows, rows), k(rows, inducing) @ through)
    K += np.diag(dense.noise(kernel.values, rows))
    for number in range(3):  # the lenders know nothing of the last block
        seen = np.arange(24 if number < 2 else 36)
        cross = np.where(home == number, k(queries, rows), k(queries, inducing) @ through)
        part = K[np.ix_(seen, seen)]
        weights = assert_posterior(posterior[number], 1.5, queries, part, cross[:, seen], Y[seen])
        own = posterior[number].influence(posterior[number].ask(queries))[1][:, :12]
        close(own, weights[:, home[seen] == number])
        assert_held_out(posterior[number], part, Y[seen], seen // 3)


def test_a_block_is_exact_given_the_core(rng):
    kernel, rows, Y, observe, queries = problem(rng)
    layout = Layout(np.split(np.arange(36), 3), 0, np.arange(0, 36, 4))
    posterior = Cored(Exact(kernel, observe, layout.inducing), layout)
    seen = np.union1d(layout.inducing, layout.blocks[1])
    k, rows = partial(dense.covariance, kernel.values, 1.5), dense.take(rows, seen)
    K = k(rows, rows) + np.diag(dense.noise(kernel.values, rows))
    assert_posterior(posterior[1], 1.5, queries, K, k(queries, rows), Y[seen])


@pytest.mark.parametrize("sizes", [[20] * 300, [6000], [4000, 5, 700, 30]], ids=len)
def test_blocks_hold_each_row_once_and_keep_small_tasks_whole(sizes, rng):
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    Z, everyone = rng.normal(size=(len(tasks), 3)), np.arange(len(tasks))
    found = Layout.of(tasks, everyone, Z.__getitem__, 1).blocks
    np.testing.assert_array_equal(np.sort(np.concatenate(found)), everyone)
    assert all(0 < len(block) <= 1.5 * BLOCK_ROWS for block in found)
    homes = np.bincount(np.concatenate([np.unique(tasks[block]) for block in found]))
    assert (homes[np.array(sizes) <= 30] == 1).all()
