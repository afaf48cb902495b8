"""The one loop of `compare`: fit a model and its rivals without some rows, and ask about those."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from mtml.compute.arrays import Array, Matrix, rows_by_code
from mtml.compute.jobs import run_jobs
from mtml.compute.rows import stacked
from mtml.constraints.folds import deal
from mtml.core.estimator import last_step
from mtml.core.fit import Diagnostic, condense
from mtml.core.inputs import take_rows
from mtml.core.options import set_everywhere
from mtml.exceptions import DataWarning, UninformativeTaskWarning, held_warnings
from mtml.fitting.progress import progress
from mtml.learners.euclidean import Euclidean
from mtml.learners.wrappers import PerTask, Pooled
from mtml.predictors.base import AutoPredictor, unchecked
from mtml.predictors.fitting import Effort
from mtml.report.scores import HALF, METHODS, NEW_TASK
from mtml.selection.baselines import NAIVE, ORDINARY, list_naive
from mtml.selection.scorers import Scorer
from mtml.selection.study import Split, Study, units_of

_MOST_TASK_FOLDS = 3
_FEW_TASKS, _LARGE_TASK = 3, 100  # with either, a fit for each task is cheap enough
_OF_THE_DATA = DataWarning, UninformativeTaskWarning  # it is checked once, and not fold by fold


def run_trials(
    model: Any, scorer: Scorer, time_budget: float | None, n_jobs: int | None, verbose: bool | str
) -> tuple[dict[str, Matrix], tuple[Diagnostic, ...]]:
    """Return each method's held-out answers in the study's order, and what the fits warned of."""
    trials = list(_list_trials(model, scorer))
    seconds = time_budget and time_budget * effective_n_jobs(n_jobs) / len(trials)
    jobs = [(method, splits, seconds) for method, splits in trials]
    parts: dict[str, list[tuple[Array, Matrix]]] = {}
    warned = []
    with progress("Comparing", len(jobs), verbose) as tick:
        outcomes = run_jobs(_run_trial, (model, scorer), jobs, n_jobs)
        for (method, splits), (answers, diagnostics) in zip(trials, outcomes, strict=True):
            asked = (split.asked for split in splits)
            parts.setdefault(method, []).extend(zip(asked, answers, strict=True))
            warned.append(diagnostics)
            tick()
    return {method: _join(found) for method, found in parts.items()}, condense(warned, "fits")


def _list_trials(model: Any, scorer: Scorer) -> Iterator[tuple[str, list[Split]]]:
    """Yield a method with the fits that answer for one fold: one, or one for each task."""
    study, is_automatic = scorer.study, isinstance(model, AutoPredictor)
    problem, rng = study.problem, np.random.default_rng(study.seed)
    units, tasks = units_of(problem), problem.tasks
    is_small = problem.n_tasks > _FEW_TASKS and len(tasks) < _LARGE_TASK * problem.n_tasks
    at_once = is_small and is_automatic and model.metric is None  # a learner would share
    for known, asked, _ in study.splits:
        whole = [Split(known, asked)]
        by_task = [Split(known[tasks[known] == t], asked[r]) for t, r in rows_by_code(tasks[asked])]
        # An automatic model shares rows as well as a metric, so its tasks are parted or merged.
        apart = [split._replace(as_one_task=True) for split in by_task]
        special = {
            "separate": whole if at_once else apart,
            "pooled": [Split(known, asked, as_one_task=True)],
        }
        for method in METHODS:
            yield method, special.get(method, whole) if is_automatic else whole
        if scorer.loss is not None:
            yield from ((method, by_task if study.apart else whole) for method in ORDINARY)
            yield from ((method, whole) for method in list_naive(study))
            half = deal(problem.classes[known], units[known], 2, rng) == 0
            yield HALF, [Split(known[half | ~np.isin(tasks[known], tasks[known[half]])], asked)]
    if scorer.loss is not None and not study.apart and study.is_dealt:
        turns = rows_by_code((rng.permutation(problem.n_tasks) % _MOST_TASK_FOLDS)[tasks])
        splits = [Split(np.flatnonzero(~np.isin(units, units[rows])), rows) for _, rows in turns]
        if all(2 * len(split.known) >= len(units) - len(split.asked) for split in splits):
            yield from ((NEW_TASK, [split]) for split in splits)


def _run_trial(
    shared: tuple[Any, Scorer], method: str, splits: list[Split], seconds: float | None
) -> tuple[list[Matrix], tuple[Diagnostic, ...]]:
    model, scorer = shared
    if rival := (ORDINARY | NAIVE).get(method):
        return [rival(scorer.study, split) for split in splits], ()
    model = _vary(model, method)
    if seconds is not None:
        is_per_task = method == "separate" and not isinstance(model, AutoPredictor)
        n_fits = scorer.study.problem.n_tasks if is_per_task else len(splits)
        set_everywhere(model, "time_budget", seconds / n_fits)
    with held_warnings() as held:
        answers = [_answer(model, scorer, split, method) for split in splits]
    return answers, tuple(Diagnostic(*it) for it in held if not issubclass(it[1], _OF_THE_DATA))


def _vary(model: Any, method: str) -> Any:
    """Return a copy of the model, changed as a method asks."""
    model = clone(model)
    if hasattr(model, "class_weight"):  # the scorer applies it
        model.set_params(class_weight=None)
    if method == NEW_TASK:
        return model.set_params(handle_unknown="shared", shared_labels=True)
    if isinstance(model, AutoPredictor):
        if method in ("separate", "pooled"):
            return model.set_params(task_weight=None)
        return model.set_params(metric=Euclidean()) if method == "Euclidean" else model
    learner = last_step(model.metric)
    rivals = {"Euclidean": Euclidean(), "separate": PerTask(learner), "pooled": Pooled(learner)}
    step = f"__{model.metric.steps[-1][0]}" if isinstance(model.metric, Pipeline) else ""
    return model.set_params(**{f"metric{step}": rivals.get(method, learner)})


def _answer(model: Any, scorer: Scorer, split: Split, method: str) -> Matrix:
    study, known, in_full = scorer.study, split.known, method == "multitask"
    if isinstance(model, AutoPredictor):
        if not _can_learn(study, split):
            return scorer.guess(split, in_full=in_full)
        effort = Effort(quick=not in_full)
        if method == "separate" and split.as_one_task:
            effort = Effort()
        elif method == "separate":
            model = clone(model).set_params(borrow_neighbors=False)
            effort = Effort(quick=True, alone=True)
        model = unchecked(model, effort)
    given = {"tasks": study.tasks_of(split, known)}
    if study.groups is not None and has_fit_parameter(model, "groups"):
        given["groups"] = study.groups[known]
    model.fit(take_rows(study.X, known), study.y[known], **given)
    return scorer.ask(model, split, in_full=in_full)


def _can_learn(study: Study, split: Split) -> bool:
    """Say whether rows have more to teach than their average. A fold of a tiny task may not."""
    y, tasks = study.y[split.known], study.codes_of(split, split.known)
    if not (np.ptp(study.problem.copies[split.known]) and np.ptp(y)):
        return False
    n_cells = len(np.unique(np.c_[tasks, y], axis=0))
    return y.dtype.kind == "f" or (n_cells > len(np.unique(tasks)) and len(np.unique(y)) < len(y))


def _join(parts: list[tuple[Array, Matrix]]) -> Matrix:
    rows, answers = zip(*parts, strict=True)
    return stacked(*answers)[np.argsort(np.concatenate(rows))]
