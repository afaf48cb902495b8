"""Choose the number of neighbours, and who borrows, on rows that the metric was not fitted to."""

from functools import partial
from itertools import product

import numpy as np

from mtml.compute.arrays import Array, rows_by_code
from mtml.constraints.folds import Fold, make_folds, sample
from mtml.constraints.problem import Problem
from mtml.core.form import MetricForm
from mtml.fitting.blending import embed
from mtml.fitting.validation import Trial
from mtml.learners.base import Learner, solve_again
from mtml.neighbors.searcher import View
from mtml.neighbors.votes import Poll, Voters

NEIGHBOR_COUNTS = (1, 3, 5, 7, 11, 17, 25, 41, 65)
_SAMPLE_ROWS, _SAMPLE_TASKS, _FOLDS = 3000, 40, 5
_EVIDENCE = 1.5  # standard errors


def choose(
    learner: Learner,
    problem: Problem,
    counts: tuple[int, ...],
    weights: str,
    borrow: str | bool,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return each task's k and whether it borrows, by the Brier score of the vote.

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
    borrows = np.full(problem.n_tasks, modes[0])
    if np.isnan(losses).all():
        return np.full(problem.n_tasks, counts[min(1, len(counts) - 1)]), borrows
    scored = ~np.isnan(losses[0, 0])
    importance = part.term_weights(np.flatnonzero(scored))
    losses, owners = losses[..., scored] * importance / importance.mean(), part.tasks[scored]
    best = losses.mean(axis=2).argmin(axis=1)
    if len(modes) == 2:
        gains = losses[0, best[0]] - losses[1, best[1]]
        scores = np.array([_evidence(gains[owners == task]) for task in range(part.n_tasks)])
        willing = scores > -_EVIDENCE
        borrows[:] = _evidence(gains) > _EVIDENCE
        borrows[problem.codes_of(part.names)] = willing if borrows[0] else scores > 2 * _EVIDENCE
    return np.where(borrows, counts[best[-1]], counts[best[0]]), borrows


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
    assert problem.labels is not None
    labels, tasks, fitted = problem.labels, problem.tasks, fold.train.codes_of(problem.names)
    known_by_task = dict(rows_by_code(tasks[fold.known]))
    asking = [it for it in rows_by_code(tasks[fold.held_out]) if it[0] in known_by_task]
    for (mode, borrow), (task, members) in product(enumerate(modes), asking):
        asked, known = fold.held_out[members], fold.known[known_by_task[task]]
        if borrow:
            known = fold.known[np.isin(labels[fold.known], labels[known])]
        X = problem.X[problem.rows[np.append(asked, known)]]
        Z, places = embed(forms[0], fitted[task], X).astype(np.float64), np.arange(len(known))
        view = View(places, Z[len(asked) :])
        voters = Voters([view], problem.copies[known], places, labels[known])
        for found in voters.around(Z[: len(asked)], counts[-1]):
            poll, rows = Poll(voters, found), asked[found.asked]
            right = poll.labels == labels[rows][poll.queries]
            for table, k in zip(losses[mode], counts, strict=True):
                shares = poll.shares(k, weights)
                table[rows] = 1 + np.add.reduceat(shares * (shares - 2 * right), poll.starts)
    return losses
