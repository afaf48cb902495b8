"""Choose the number of neighbours, and who borrows, on rows that the metric was not fitted to."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array
from mtml.constraints.folds import Fold, make_folds, sample
from mtml.constraints.problem import Problem
from mtml.core.form import MetricForm
from mtml.fitting.validation import Trial
from mtml.learners.base import Learner, solve_again
from mtml.neighbors.held_out import ballots
from mtml.neighbors.votes import Poll

NEIGHBOR_COUNTS = (1, 3, 5, 7, 11, 17, 25, 41, 65)
_SAMPLE_ROWS, _SAMPLE_TASKS, _FOLDS = 3000, 40, 5
_EVIDENCE = 1.5  # standard errors


class Choice(NamedTuple):
    """For each task, how many neighbours vote and whether other tasks' rows may be among them."""

    n_neighbors: Array
    borrows: Array


def choose(
    learner: Learner,
    problem: Problem,
    counts: tuple[int, ...],
    weights: str,
    borrow: str | bool,
    rng: np.random.Generator,
) -> Choice:
    """Minimise the Brier score of the vote, which is smoother than its accuracy.

    A training row's own neighbours flatter the metric, so it is refitted for each fold, unless
    the learner left its own folds and fits in the problem's memo. One k serves all borrowing
    tasks, and one all others. A task follows the overall decision on borrowing unless its own
    rows clearly say otherwise.
    """
    modes = (False, True) if borrow == "auto" else (bool(borrow),)
    judge = partial(_losses, counts=counts, weights=weights, modes=modes)
    if (fitted := problem.memo.pop(learner, None)) is not None:
        part, folds = fitted
        verdicts = [judge(part, fold, [form]) for fold, form in folds]
    else:
        part = sample(problem, _SAMPLE_ROWS, _SAMPLE_TASKS, rng)
        trial, folds = Trial([partial(solve_again, learner)], judge), make_folds(part, _FOLDS, rng)
        # The fit that the user asked for has the say on diagnostics, so these are dropped.
        verdicts = [outcome.verdict for outcome in trial.run(part, folds)]
    losses = np.fmax.reduce(verdicts, initial=np.nan)
    if np.isnan(losses).all():
        return Choice(
            np.full(problem.n_tasks, counts[min(1, len(counts) - 1)]),
            np.full(problem.n_tasks, modes[0]),
        )
    scored = ~np.isnan(losses[0, 0])
    importance = part.term_weights(np.flatnonzero(scored))
    losses, owners = losses[..., scored] * importance / importance.mean(), part.tasks[scored]
    best = losses.mean(axis=2).argmin(axis=1)
    borrows = np.full(problem.n_tasks, modes[0])
    if len(modes) == 2:
        gains = losses[0, best[0]] - losses[1, best[1]]
        scores = np.array([_evidence(gains[owners == task]) for task in range(part.n_tasks)])
        willing = scores > -_EVIDENCE
        borrows[:] = _evidence(gains) > _EVIDENCE
        borrows[problem.codes_of(part.names)] = willing if borrows[0] else scores > 2 * _EVIDENCE
    return Choice(np.array(counts)[best][borrows * (len(modes) - 1)], borrows)


def _evidence(gains: Array) -> float:
    """Return the mean in standard errors."""
    return float(gains.sum() / np.sqrt(np.square(gains).sum() + 1e-12))


def _losses(
    problem: Problem,
    fold: Fold,
    forms: list[MetricForm],
    counts: tuple[int, ...],
    weights: str,
    modes: tuple[bool, ...],
) -> Array:
    """Return Σ_class (share − is true)², of shape (modes, counts, rows); NaN if not held out."""
    losses = np.full((len(modes), len(counts), len(problem.rows)), np.nan)
    for table, borrow in zip(losses, modes, strict=True):
        for asked, queries, truth, voters, _ in ballots(problem, fold, forms[0], borrow):
            for found in voters.searcher.around(queries, counts[-1]):
                poll = Poll(voters, found)
                right = poll.labels == truth[found.asked][poll.queries]
                for row, k in zip(table, counts, strict=True):
                    shares = poll.shares(k, weights)
                    terms = shares * (shares - 2 * right)
                    row[asked[found.asked]] = 1 + np.add.reduceat(terms, poll.starts)
    return losses
