"""Take a task, or the training rows, out of a Bayesian fit."""

from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from mtml.bayes.posterior import Belief, Posterior
from mtml.core.estimator import fitted_columns
from mtml.core.fit import Fit
from mtml.learners.fitted import FittedMetrics, adopt, fit_of

Metrics = TypeVar("Metrics", bound=FittedMetrics)


def without_rows(learner: Metrics) -> Metrics:
    """Return a learner with the same metrics and no copy of its rows, which only chains keep."""
    fit = fit_of(learner)
    if not isinstance(fit.memory, Belief):
        return learner
    learner = copy(learner)
    adopt(learner, replace(fit, memory=_without_chains(fit.memory)), fitted_columns(learner))
    return learner


def without_task(fit: Fit, code: int) -> Fit:
    """Return the fit without a task. If the chains saw that task, they and their evidence go."""

    def others(rows: Any) -> Any:
        return None if rows is None else np.delete(rows, code, axis=0)

    old: Belief = fit.memory
    posterior = Posterior([d._replace(weights=others(d.weights)) for d in old.posterior.draws])
    belief = replace(old, posterior=posterior, calibration=others(old.calibration))
    attributes = dict(fit.attributes)
    attributes["task_similarity_"] = others(others(attributes["task_similarity_"]).T).T
    if code < (selection := old.prior.selection).n_tasks:
        rows = {"descriptors": others(selection.descriptors), "fixed": others(selection.fixed)}
        selection = replace(selection, n_tasks=selection.n_tasks - 1, **rows)
        belief = replace(
            _without_chains(belief),
            prior=replace(old.prior, selection=selection),
            asked=old.asked[:0],
            task_weights=others(old.task_weights),
            informative=others(old.informative),
        )
        attributes |= {"basis_usage_": others(attributes["basis_usage_"]), "traces_": {}}
    return replace(fit.without_task(code), attributes=attributes, memory=belief)


def _without_chains(belief: Belief) -> Belief:
    return replace(belief, settings="", evidence=[], answers=[], runs=[])
