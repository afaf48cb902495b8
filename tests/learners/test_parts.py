"""The shared part of a metric, and each task's own."""

import numpy as np
import pytest

import mtml
from mtml.compute.factors import difference
from tests.solvers.test_boosting import PAPER, oracle, problem
from tests.support import assert_close, fit, matrices

ADDITIVE = [mtml.MultitaskBoostMetric, mtml.MultitaskHingeMetric, mtml.MultitaskLMNN]


def parts(model, part):
    return np.array([model.get_mahalanobis_matrix(task, part=part) for task in model.tasks_])


@pytest.mark.parametrize("lambda_shared", [0.05, 0.2])
def test_boosting_gives_the_direct_implementations_blocks(lambda_shared):
    rows = problem()
    direct = oracle(rows, costs=np.array([3 * lambda_shared, 0.1, 0.1, 0.1]))
    direct.run(25, tol=1e-3)
    options = PAPER | {"lambda_shared": lambda_shared, "max_iter": 25}
    model = fit(mtml.MultitaskBoostMetric(**options), rows)
    found = [model.get_mahalanobis_matrix(part="shared"), *parts(model, "own")]
    assert_close(np.array(found), direct.blocks, 1e-6)
    assert (len(model.get_components(part="shared")) == 0) == (lambda_shared > 0.1)


def test_the_hinge_learners_parts_give_its_objective():
    rows = problem()
    direct = oracle(rows)
    options = {"lambda_shared": 0.01, "lambda_task": 0.03, "n_targets": 2, "n_impostors": 3}
    model = fit(mtml.MultitaskHingeMetric(**options), rows)
    losses = (1 - direct.margins_under(matrices(model))).clip(min=0)
    loss = sum(losses[direct.owner == task].mean() for task in range(3))
    penalty = 0.01 * np.square(parts(model, "shared")).sum()
    penalty += 0.03 * np.square(parts(model, "own")).sum()
    assert model.objective_ == pytest.approx(loss + penalty)


@pytest.mark.parametrize("learner", ADDITIVE)
@pytest.mark.parametrize("n_features", [5, 90])
def test_parts_add_up_and_survive_a_file(learner, n_features, tmp_path):
    model = fit(learner(), problem(n_features=n_features))
    assert parts(model, "shared").any()
    assert parts(model, "own").any()
    assert_close(parts(model, "shared") + parts(model, "own"), matrices(model))
    mtml.save(model, tmp_path / "model.mtml")
    assert_close(parts(mtml.load(tmp_path / "model.mtml"), "own"), parts(model, "own"))
    model.get_components(0, part="own")[:] = 0
    model.get_components(part="shared")[:] = 0
    assert_close(parts(model, "shared") + parts(model, "own"), matrices(model))


def test_a_zero_shared_part_is_not_mistaken_for_the_mean(tmp_path):
    model = mtml.MultitaskHingeMetric(lambda_shared=np.inf)
    mtml.save(fit(model, problem()), tmp_path / "model.mtml")
    model = mtml.load(tmp_path / "model.mtml")
    assert not parts(model, "shared").any()
    assert_close(parts(model, "own"), matrices(model))


def test_an_added_task():
    rows, new = problem(), problem(1, n_tasks=1)
    model = fit(mtml.MultitaskBoostMetric(), rows).add_task(new.X, new.y, task=7)
    assert_close(parts(model, "shared") + parts(model, "own"), matrices(model))
    model = fit(mtml.MultitaskLMNN(), rows).add_task(new.X, new.y, task=7).add_task(task=8)
    assert len(model.get_components(8, part="own")) == 0
    with pytest.raises(ValueError, match="task 7 has no separate parts"):
        model.get_components(7, part="own")


def test_refusals():
    rows = problem()
    for learner in ADDITIVE:
        with pytest.raises(ValueError, match="n_components=2"):
            fit(learner(n_components=2), rows).get_components(part="shared")
    for model in (mtml.MultitaskLDA(), mtml.MultitaskGPML(max_iter=2), mtml.PerTask(mtml.LMNN())):
        with pytest.raises(ValueError, match="not sums of a shared part"):
            fit(model, rows).get_mahalanobis_matrix(0, part="own")
    model = fit(mtml.MultitaskBoostMetric(), rows)
    with pytest.raises(ValueError, match="part must be 'whole' or"):
        model.get_components(0, part="mine")
    with pytest.raises(mtml.exceptions.MissingTasksError):
        model.get_components(part="own")


def test_a_difference_keeps_the_digits_of_small_columns(rng):
    units = 10.0 ** np.arange(-6, 6)
    first, second = rng.standard_normal((2, 3, 12))
    found = difference(np.vstack([first, second]) * units, first * units) / units
    assert len(found) == 3
    assert_close(found.T @ found, second.T @ second)
    assert difference(first, second) is None
