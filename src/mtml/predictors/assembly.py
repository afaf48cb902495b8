"""Build an ensemble from cases."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from mtml.compute.arrays import Array, ranks_of, rows_by_code
from mtml.compute.clock import deadline, out_of_time, until
from mtml.compute.threads import thread_map
from mtml.core.estimator import option
from mtml.core.options import Seed, set_everywhere
from mtml.learners.base import Learner, capabilities, quiet
from mtml.learners.wrappers import Pooled
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.members import Learned, learn_members
from mtml.predictors.solving import HeldOut, solve

_CROSSED_ROWS = 10_000  # among more, one label sways the members too little to matter
_SEARCH_SHARE = 0.4  # of a time budget


def prepared(
    metric: Learner | None, n_tasks: int, seed: Seed, n_jobs: int | None
) -> Learner | None:
    """Return a copy of the user's learner that is ready to fit. One for a single task is pooled."""
    if metric is None:
        return None
    if not isinstance(metric, Learner):
        raise TypeError(
            f"metric must be an mtml learner, such as MultitaskBoostMetric(); got {metric!r}."
        )
    if option(metric, "task_column") is not None:
        raise ValueError("Set task_column on the model, not on its metric.")
    learner = set_everywhere(clone(metric), "random_state", seed, only_unset=True)
    set_everywhere(learner, "n_jobs", n_jobs, only_unset=True)
    return learner if n_tasks == 1 or capabilities(learner).multitask else Pooled(learner)


def fit_ensemble(
    model: Ensemble,
    originals: Array,
    learner: Learner | None,
    shares: bool,
    tick: Callable[[], None],
) -> tuple[Ensemble, Learned, list[list[HeldOut]]]:
    """Return the ensemble, what its members learned, and each panel's held-out scores.

    Members that were learned from a row's label would flatter it, even with the row left out of
    the posterior. So each half of the rows is scored by members that the other half taught.
    """
    everything, groups = np.arange(len(model.cases)), model.units
    if shares:
        circles, homes = [everything], np.zeros(len(model.index.tasks) + 1, np.intp)
    else:
        circles = [members for _, members in rows_by_code(model.tasks_of(everything))]
        homes = np.append(np.arange(len(circles)), -1)

    def solved(known: Array, learner: Learner | None, share: float) -> tuple[Any, ...]:
        with until(deadline(), share):
            learned = learn_members(model, known, learner, shares)
        taught = replace(
            model, features=learned.features, members=learned.members, scale=learned.scale
        )
        found = thread_map(partial(solve, taught, score=True), circles)
        return taught, learned, *zip(*found, strict=True)

    fitted, learned, panels, scores = solved(originals, learner, _SEARCH_SHARE)
    tick()
    odd = (everything if groups is None else groups) % 2 == 1
    for half in (odd, ~odd) if len(everything) <= _CROSSED_ROWS else ():
        if out_of_time() or not half[originals].any() or half[originals].all():
            break
        blind = None if learner is None else quiet(learner)
        *_, others, honest = solved(originals[~half[originals]], blind, _SEARCH_SHARE)
        for panel, other, ours, theirs in zip(panels, others, scores, honest, strict=True):
            places = np.argsort(other.scored)[ranks_of(panel.scored)]
            for old, new in zip(ours, theirs, strict=True):
                old.mean[half[panel.scored]] = new.mean[places][half[panel.scored]]
    tick()
    return fitted.updated(panels=list(panels), homes=homes), learned, list(scores)
