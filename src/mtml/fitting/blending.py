"""Compare fitted forms on held-out data, and add them up."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mtml.compute.arrays import Array, Matrix, rows_by_code, spans, thinned
from mtml.compute.rows import capped_mean, squared_distances, squared_norms
from mtml.constraints.folds import Fold, make_folds, sample
from mtml.constraints.problem import Problem
from mtml.core.fit import Diagnostic, Fit
from mtml.core.form import MetricForm, TaskMetric, WideMetric
from mtml.core.tasks import SHARED
from mtml.fitting.validation import Solver, Trial
from mtml.solvers.soft_neighbors import Questions, fit_blend

_SPREAD_ROWS = 500
_MOST_COLUMNS = 600
_ADAPTED_ROWS = 1000
_NEGLIGIBLE_LOSS = 0.1  # of the variance of a new task's rows under its metric
_ADAPTED_SPREAD = 0.6
_HALF_TRUST = 25  # the degrees of freedom at which a task's own fit gets half the shared weight


class Asked(NamedTuple):
    """A fold's questions, its two sides, and its forms with the tasks' metrics normalised."""

    questions: list[Questions]
    known: Array
    held_out: Array
    forms: list[MetricForm]  # empty for constraints, and for a problem that is not small


def embed(form: MetricForm, task: int, X: Matrix) -> Array:
    """Map rows by a task's metric in no particular width, centred unless they stay sparse."""
    diagonal = form[task].diagonal
    if sparse.issparse(X) and diagonal is not None:
        return form.transform(X, np.zeros(X.shape[1]), np.full(X.shape[0], task))
    if not sparse.issparse(X):
        X = X - X[0].astype(float)
    Z = form.embed(X, task)
    return Z - Z.mean(axis=0) if Z.shape[1] else np.zeros((len(Z), 1))


def normalized(form: MetricForm, problem: Problem, *, shared: bool = True) -> MetricForm:
    """Scale each task's metric, and the `shared` one, so that its typical row is 1 from centre."""

    def unit(task: int, sources: Iterable[int]) -> TaskMetric:
        size = np.mean([spread(form, task, problem.X, members[source]) for source in sources])
        return form[task].scaled(1 / size if size > 0 else 0)

    members = [problem.rows[rows] for rows in spans(problem.bounds)]
    tasks = tuple(unit(task, [task]) for task in range(problem.n_tasks))
    common = unit(SHARED, thinned(np.arange(problem.n_tasks), 8)) if shared else form.shared
    return replace(form, tasks=tasks, shared=common)


def spread(form: MetricForm, task: int, X: Matrix, rows: Array) -> float:
    """Return some rows' mean squared distance from their centre, with the largest capped."""
    lengths = squared_norms(embed(form, task, X[thinned(rows, _SPREAD_ROWS)]))
    return capped_mean(lengths, 0.95)


def ask(problem: Problem, fold: Fold, forms: Sequence[MetricForm]) -> Asked:
    """Return what the held-out part of `problem` asks of forms that were fitted to the rest.

    A row must pick a training row of its own class, and a triplet its near row. A pair must pick
    between its own distance and a threshold, which acts as one more metric.
    """
    forms = [normalized(form, fold.train, shared=False) for form in forms]
    if problem.labels is None:
        return Asked(_ask_constraints(problem, fold, forms), fold.known, fold.held_out, [])
    fitted = fold.train.codes_of(problem.names)
    tasks, questions = problem.tasks, []
    known_by_group = dict(rows_by_code(problem.groups[fold.known]))
    for group, members in rows_by_code(problem.groups[fold.held_out]):
        if group not in known_by_group:
            continue
        asked = fold.held_out[members]
        known = thinned(fold.known[known_by_group[group]], _MOST_COLUMNS)
        asked = asked[np.isin(problem.labels[asked], problem.labels[known])]
        if not len(asked):
            continue
        X = problem.X[problem.rows[np.concatenate([known, asked])]]
        task = int(tasks[asked[0]])
        distances = np.empty((len(forms), len(asked), len(known)), np.float32)
        for table, form in zip(distances, forms, strict=True):
            Z = embed(form, fitted[task], X)
            squared_distances(Z[len(known) :], Z[: len(known)]).clip(max=1e4, out=table)
        right = (problem.labels[asked, None] == problem.labels[known]).astype(np.float32)
        questions.append(Questions(task, distances, right, _importance(problem)[asked]))
    # Wide forms are large, and the folds' would add up.
    return Asked(questions, fold.known, fold.held_out, forms if problem.is_small else [])


def _importance(problem: Problem) -> Array:
    weights = problem.term_weights(np.arange(len(problem.rows)))
    return (weights / weights.mean()).astype(np.float32)


def _ask_constraints(problem: Problem, fold: Fold, forms: Sequence[MetricForm]) -> list[Questions]:
    held_out, questions = problem.with_comparisons(fold.held_out), []
    n_metrics = len(forms) if problem.comparisons.pairs is None else len(forms) + 1
    similar, importance = held_out.comparisons.similar, _importance(held_out)
    for listed in held_out.comparisons.lists:
        for task, members in rows_by_code(held_out.tasks[listed[:, 0]]):
            rows, places = np.unique(listed[members], return_inverse=True)
            X = problem.X[problem.rows[rows]]
            distances = np.zeros((n_metrics, len(members), 2), np.float32)
            for table, form in zip(distances, forms, strict=False):
                Z = embed(form, task, X)[places.reshape(len(members), -1)]
                squares = np.square(Z[:, 1:] - Z[:, :1]).sum(axis=2)
                table[:, : listed.shape[1] - 1] = squares.clip(max=1e4)
            first = np.ones(len(members), bool)
            if listed.shape[1] == 2 and similar is not None:
                distances[-1, :, 1], first = 8, similar[members]
            right = np.c_[first, ~first].astype(np.float32)
            questions.append(Questions(task, distances, right, importance[listed[members, 0]]))
    return questions


def add_forms(forms: Sequence[MetricForm], weights: Array) -> MetricForm:
    """Return the weighted sum. `weights` has a row per task, then one for the shared metric."""
    codes = [*range(len(weights) - 1), SHARED]
    *tasks, shared = (
        TaskMetric.total([form[task].scaled(w) for form, w in zip(forms, row, strict=True)])
        for task, row in zip(codes, weights, strict=True)
    )
    return MetricForm.assemble(tasks, [basis for form in forms for basis in form.bases], shared)


def cut(form: MetricForm, task: int, X: Matrix, rank: int, doubt: float = 1e-3) -> Array:
    """Return the factor of this rank that keeps most of the rows' variance under a task's metric.

    Unlike cutting the matrix itself, this does not depend on the columns' units.
    """
    factor = form.components(task)
    Z = X @ factor.T
    Z = Z - Z.mean(axis=0)
    # The second term ranks the directions that these few rows do not reach.
    energy = Z.T @ Z / max(np.square(Z).sum(), 1e-300) + doubt * factor @ factor.T / max(
        np.square(factor).sum(), 1e-300
    )
    return np.linalg.eigh(energy)[1].T[::-1][:rank] @ factor


def cut_to_rank(form: MetricForm, problem: Problem, rank: int | None) -> MetricForm:
    """Return the form with every metric cut to `rank`, if there is one, on its own rows."""
    if rank is None:
        return form
    rows = [problem.rows[task] for task in spans(problem.bounds)]
    *tasks, shared = (
        TaskMetric(np.ones(0), cut(form, task, problem.X[thinned(members, 2000)], rank))
        for task, members in (*enumerate(rows), (SHARED, problem.rows))
    )
    return MetricForm.assemble(tasks, shared=shared, width=rank)


def adapt(
    form: MetricForm, solver: Solver, problem: Problem, rng: np.random.Generator
) -> tuple[TaskMetric, tuple[Diagnostic, ...]]:
    """Return a new task's metric: the shared one plus its own, in amounts that its rows support.

    A handful of rows cannot tell the two apart, and a fit to them is mostly noise. So the prior
    weight of the own fit grows with the rows beyond one a class, up to that of the shared one.
    """
    shared = Fit(problem.names, form.select([SHARED]))
    part = sample(problem, _ADAPTED_ROWS, 1, rng)
    outcomes = Trial([lambda _: shared, solver], ask).run(part, make_folds(part, 5, rng))
    questions = [question for outcome in outcomes for question in outcome.verdict.questions]
    freedom = max(problem.originals.sum() - len(np.unique(problem.classes)), 1)
    odds = freedom / (freedom + _HALF_TRUST)
    prior = np.log(4 * np.array([1, odds]) / (1 + odds))
    weights = fit_blend(questions, 1, prior, _ADAPTED_SPREAD, 0.0)[0][0]
    weights *= spread(shared.form, 0, problem.X, problem.rows) / weights.sum()  # the others' scale
    alone = solver(problem)
    common, own = (normalized(fit.form, problem) for fit in (shared, alone))
    metric = TaskMetric.total([common[0].scaled(weights[0]), own.standalone(0).scaled(weights[1])])
    return metric, alone.diagnostics


def fitted_to_width(
    form: MetricForm, metric: TaskMetric, problem: Problem, may_exceed: bool
) -> TaskMetric:
    """Return a new task's metric cut to the form's width, or whole if a cut would lose much."""
    alone = MetricForm.assemble([metric], form.bases, metric)
    if alone.width <= form.width:
        return metric
    rows = problem.X[thinned(problem.rows, _ADAPTED_ROWS)]
    # A few rows miss whole classes, and must not cost the task the directions that part those.
    ranked = cut(alone, 0, rows, alone.width, doubt=max(25 / rows.shape[0] ** 2, 1e-3))
    variances = (rows @ ranked.T).var(axis=0)
    if may_exceed and variances[form.width :].sum() > _NEGLIGIBLE_LOSS * variances.sum():
        return WideMetric(0 * metric.weights, ranked)
    return TaskMetric(0 * metric.weights, ranked[: form.width])
