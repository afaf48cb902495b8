"""Is the model any good, and did sharing help? Nested cross-validation, and checks of the data."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone, is_regressor

from mtml.columns.checks.findings import Finding
from mtml.columns.checks.table import check_predictions, check_rows
from mtml.columns.encoder import TableEncoder, feature_layout, for_clean_rows, with_stated
from mtml.columns.rows import read_training
from mtml.columns.table import as_pandas
from mtml.columns.targets import is_measurement
from mtml.compute.arrays import Array, Table, ranks_of, spans
from mtml.constraints.checks import require_information
from mtml.constraints.problem import Problem
from mtml.constraints.targets import Classes
from mtml.core.inputs import split_task_column
from mtml.core.options import (
    COUNT,
    POSITIVE,
    RULES,
    Seed,
    make_generator,
    refuse_endless,
    set_everywhere,
)
from mtml.core.tasks import as_vector, encode, read_tasks
from mtml.core.text import quote
from mtml.learners.auto.learner import AutoMetric
from mtml.learners.base import Learner, capabilities, check_problem, quiet, read_problem
from mtml.predictors.base import AutoPredictor
from mtml.predictors.classifier import AutoClassifier
from mtml.predictors.regressor import AutoRegressor
from mtml.selection.comparison import Comparison
from mtml.selection.inference import summarize
from mtml.selection.losses import class_costs, judge, prediction_table
from mtml.selection.metric_trials import try_metrics
from mtml.selection.model_trials import Trials, try_models
from mtml.selection.repeats import find_repeats
from mtml.selection.study import plan

_RETRIEVAL = ("recall@k", "map@r")
_SCORES = ("accuracy", "balanced_accuracy", "roc_auc", *_RETRIEVAL, "r2")
_MODEL_ROWS, _METRIC_ROWS = 2500, 10_000
_NOTABLE = 0.05  # the share of rows that makes repeats a finding, and not only a note
_SETTLED = 20  # rows of one class, from which a task is taken to have no other
_BINS = 4  # of a number, to spread over the folds


class _Run(NamedTuple):
    """What `compare` was asked, apart from the rows and what to try on them."""

    groups: Any
    ids: Any
    scoring: str
    cv: int
    max_rows: Any
    time_budget: float | None
    n_jobs: int | None
    rng: np.random.Generator
    verbose: bool


def compare(
    X: Table,
    y: Any,
    *,
    tasks: Any = None,
    task_column: str | int | None = None,
    groups: Any = None,
    ids: Any = None,
    model: AutoPredictor | None = None,
    learner: Learner | None = None,
    scoring: str = "accuracy",
    n_neighbors: int | None = None,
    cv: int = 5,
    max_rows: int | str | None = "auto",
    time_budget: float | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: bool = False,
) -> Comparison:
    """Find out whether the model is any good, whether sharing helps, and what is wrong with X.

    By default `AutoClassifier` or `AutoRegressor` is scored on held-out rows of a raw table:
    as it is, on each task alone, on all tasks as one, and with no learned metric. Beside it stand
    guessing, a linear model and an ensemble of trees.

    With a `learner`, `n_neighbors`, a retrieval score or a sparse X, metrics are compared instead,
    in the same four ways, by the nearest rows of a row's own task. X must then be numbers.

    Parameters
    ----------
    X : data frame, array or sparse matrix of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,)
        Classes or numbers; give a `model` to say which. A model leaves out rows with no target.
    tasks : array-like of shape (n_rows,), optional
    task_column : str or int, optional
        The column of X that holds the task, in place of `tasks`.
    groups : array-like of shape (n_rows,), optional
        Rows with the same value stay in one fold, and count as one in the intervals. So do copies
        of a row, and a task's rows with the same id.
    ids : array-like of shape (n_rows,), optional
        Each row's id, if X has no column for it.
    model : AutoClassifier or AutoRegressor, optional
        The model to judge, with its options. By default, the one that suits y.
    learner : multitask learner, optional
        The metric to judge; `AutoMetric()` if metrics are compared and none is given.
    scoring : {"accuracy", "balanced_accuracy", "roc_auc", "recall@k", "map@r", "r2"}, \
            default="accuracy"
        Numbers are always scored by "r2". "recall@k" is how often a row's class is among its
        `n_neighbors` nearest; "recall@10" sets that number too. "map@r" is the mean average
        precision over the R nearest, where R is the size of the row's class.
    n_neighbors : int, optional
        The neighbours that vote; 3 if metrics are compared and none is given.
    cv : int, default=5
    max_rows : int, None or "auto", default="auto"
        Larger data is sampled, with small tasks kept whole, and the result says so. "auto" is
        2,500 rows for a model, and 10,000 for metrics.
    time_budget : float, optional
        Seconds to aim for. Among learners, only `AutoMetric` takes one.
    n_jobs : int, optional
        The fits to run at once; -1 uses all cores.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default=False
        Show a progress bar on standard error.

    Returns
    -------
    Comparison
        Print it, or call its `to_frame` or `to_json`.
    """
    if found := re.fullmatch(r"recall@([1-9]\d*)", str(scoring).lower()):
        scoring, n_neighbors = "recall@k", int(found[1])
    scoring = str(scoring).lower()
    if scoring not in _SCORES:
        raise ValueError(f"scoring must be one of {quote(_SCORES)}; got {scoring!r}.")
    RULES["cv"].check("cv", cv)
    refuse_endless("cv", cv)
    refuse_endless("n_jobs", n_jobs)
    if time_budget is not None:
        POSITIVE.check("time_budget", time_budget)
    metrics = learner is not None or n_neighbors is not None
    metrics = metrics or scoring in _RETRIEVAL or sparse.issparse(X)
    if metrics and (model is not None or scoring == "r2"):
        raise ValueError(
            "A learner, n_neighbors, a retrieval score or a sparse X compares metrics on classes, "
            'so it cannot go with model= or scoring="r2". Set metric= on the model instead.'
        )
    if max_rows == "auto":
        max_rows = _METRIC_ROWS if metrics else _MODEL_ROWS
    rng = make_generator(random_state)
    run = _Run(groups, ids, scoring, cv, max_rows, time_budget, n_jobs, rng, verbose)
    if metrics:
        k = 3 if n_neighbors is None else n_neighbors
        result = _compare_metrics(X, y, tasks, _prepare(learner, task_column), k, run)
    else:
        result = _compare_models(X, y, tasks, task_column, model, run)
    name = getattr(y, "name", None)
    notes = result.notes + [finding.message for finding in result.findings]
    return replace(result, outcome=str(name) if name not in (None, "") else None, notes=notes)


def _prepare(learner: Learner | None, task_column: str | int | None) -> Learner:
    learner = AutoMetric() if learner is None else learner
    if not (isinstance(learner, Learner) and capabilities(learner).multitask):
        raise TypeError(
            f"learner must be a multitask mtml learner, such as AutoMetric(); got {learner!r}."
        )
    learner = quiet(learner)  # a bar for each of the many fits would bury ours
    if task_column is not None:
        learner.set_params(task_column=task_column)
    return learner


def _compare_metrics(
    X: Table, y: Any, tasks: Any, learner: Learner, k: int, run: _Run
) -> Comparison:
    COUNT.check("n_neighbors", k)
    problem = read_problem(learner, X, y, tasks, groups=run.groups)
    _require_tasks(problem.names)
    n_rows, width = problem.X.shape
    y, table, findings = as_vector(y, "y", n_rows), None, []
    if not sparse.issparse(X):
        column = learner.get_params().get("task_column")
        table = as_pandas(X if column is None else split_task_column(X, column)[0])
        owners = problem.names[problem.tasks[np.argsort(problem.rows)]]
        findings = check_rows(
            *read_training(TableEncoder(detect_codes=False), table, y, tasks=owners)
        )
    ids = None if run.ids is None else as_vector(run.ids, "ids", n_rows)
    usable = require_information(problem)
    problem, repeats, asides = _with_repeats(problem, np.arange(width), table, ids, y)
    study = plan(problem, usable, run.cv, run.max_rows, run.rng)
    check_problem(learner, study.problem)
    # The seed is drawn after the deal, so that all learners share folds.
    set_everywhere(learner, "random_state", int(run.rng.integers(2**31)), only_unset=True)
    found = try_metrics(study, learner, run.scoring, k, run.time_budget, run.n_jobs, run.verbose)
    if found.votes is not None:
        truth = y[study.problem.rows]
        findings += check_predictions(truth, truth[found.votes])
    voters = "search" if run.scoring in _RETRIEVAL else f"{k}-NN"
    return summarize(
        found.scores, None, study.problem, run.scoring.replace("@k", f"@{k}"), run.cv,
        model=f"{voters} on {type(learner).__name__}",
        notes=study.notes + found.notes + asides,
        findings=repeats + findings,
    )  # fmt: skip


def _compare_models(
    X: Table, y: Any, tasks: Any, column: str | int | None, model: Any, run: _Run
) -> Comparison:
    if not isinstance(model, AutoPredictor | None):
        raise TypeError(f"model must be an AutoClassifier or an AutoRegressor; got {model!r}.")
    X = as_pandas(X)
    column = getattr(model, "task_column", None) if column is None else column
    if column is not None:
        if tasks is not None:
            raise ValueError(f"Got both tasks= and task_column={column!r}; give only one.")
        X, tasks = split_task_column(X, column)
    if y is None:
        raise ValueError("compare requires y to be passed, but the target y is None.")
    model = _model_for(model, as_vector(y, "y", len(X)), run.scoring)
    encoder, rows = read_training(
        with_stated(model.encoder, model.columns, model.missing_codes),
        X,
        y,
        numbers=(numbers := is_regressor(model)),
        tasks=tasks,
        groups=run.groups,
        ids=run.ids,
    )
    table, findings = rows.table, check_rows(encoder, rows)
    names, codes = read_tasks(rows.tasks, len(table))
    _require_tasks(names)
    classes, y = (None, rows.y) if numbers else encode(rows.y, "y", len(table))
    groups = None if rows.groups is None else ranks_of(rows.groups)
    strata = ranks_of(y) * _BINS // len(np.unique(y)) if numbers else y
    problem = Problem.build(rows.features, names, codes, None, Classes(strata), groups)
    problem, repeats, asides = _with_repeats(
        problem.canonical(), feature_layout(encoder)[0], table, rows.ids, y
    )
    study = plan(problem, _scorable(problem, y, model), run.cv, run.max_rows, run.rng)
    problem, kept = study.problem, study.problem.rows
    costs: Array | float = 1.0
    if classes is None:
        y = y[kept]
    else:
        classes, y = classes[np.unique(y[kept])], ranks_of(y[kept])
        costs = class_costs(model.class_weight, classes, y)

    seed = int(run.rng.integers(2**31))
    trials = Trials(
        _for_folds(model, encoder, seed), problem, encoder.clean(table.iloc[kept]), y,
        None if groups is None else groups[kept], seed,
    )  # fmt: skip
    found = try_models(trials, study.folds, run.time_budget, run.n_jobs, run.verbose)
    scoring = "r2" if numbers else run.scoring
    scores, losses = judge(trials, found, study.folds, scoring, costs)
    answers = prediction_table(trials, found["multitask"], rows.positions[kept], classes, costs)
    if not numbers:
        findings += check_predictions(answers.truth.to_numpy(), answers.prediction.to_numpy())
    if rows.n_unlabelled:
        asides.append(f"Left out {rows.n_unlabelled:,} row(s) with no target.")
    if numbers and trials.apart:
        asides.append("Errors are in standard deviations of each task's target.")
    return summarize(
        scores, losses, problem, scoring, run.cv,
        model=type(model).__name__,
        loss="squared error" if numbers else "log loss",
        notes=study.notes + asides,
        findings=repeats + findings,
        predictions=answers,
    )  # fmt: skip


def _model_for(model: Any, y: Array, scoring: str) -> Any:
    if model is None:
        amounts = y.dtype.kind in "iuf" and scoring == "accuracy" and _are_amounts(y.astype(float))
        return AutoRegressor() if amounts or scoring == "r2" else AutoClassifier()
    if scoring not in (("accuracy", "r2") if is_regressor(model) else _SCORES[:3]):
        raise ValueError(f"scoring={scoring!r} does not suit {type(model).__name__}.")
    return model


def _are_amounts(y: Array) -> bool:
    return bool((y % 1 > 0).any()) or is_measurement(y)


def _for_folds(model: Any, encoder: TableEncoder, seed: int) -> Any:
    """Return a copy of a model that takes each column in a fold as it would in the whole table."""
    copy = clone(model).set_params(
        columns=None, missing_codes=None, encoder=for_clean_rows(encoder)
    )
    copy.set_params(task_column=None, n_jobs=None, verbose=False)
    if not is_regressor(model):
        copy.set_params(class_weight=None)  # it tilts the decisions afterwards, and not the loss
    return set_everywhere(copy, "random_state", seed, only_unset=True)


def _require_tasks(names: Array) -> None:
    if len(names) < 2:
        raise ValueError("compare needs at least two tasks: pass tasks= or task_column=.")


def _scorable(problem: Problem, y: Array, model: Any) -> Array:
    """Mark the tasks whose targets vary, or are so few that they may agree by chance."""
    varied = np.array([np.ptp(y[problem.rows[rows]]) > 0 for rows in spans(problem.bounds)])
    if not varied.any():
        raise ValueError("There is nothing to learn from: in each task, all targets are the same.")
    if not is_regressor(model) and len(np.unique(y)) == len(y):
        raise ValueError("There is nothing to learn from: no label occurs twice.")
    shares = bool(model.shared_labels and model.borrow_neighbors)
    return varied | (shares & (np.diff(problem.bounds) < _SETTLED))


def _with_repeats(
    problem: Problem, sources: Array, table: pd.DataFrame | None, ids: Array | None, y: Array
) -> tuple[Problem, list[Finding], list[str]]:
    """Keep repeats in one fold. Many are a finding, and a few only a note."""
    units, found = find_repeats(problem, sources, table, ids, y)
    findings = [finding for share, finding in found if share >= _NOTABLE]
    notes = [finding.message for share, finding in found if share < _NOTABLE]
    return replace(problem, units=units), findings, notes
