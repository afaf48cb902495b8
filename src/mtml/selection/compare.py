"""Is the model any good, and did sharing help? Nested cross-validation, and checks of the data."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor

from mtml.columns.checks.table import check_predictions
from mtml.columns.targets import is_measurement
from mtml.compute.arrays import Array, Table, spans
from mtml.constraints.checks import read_task_weights
from mtml.core.estimator import last_step, option
from mtml.core.fit import report
from mtml.core.inputs import count_rows, split_task_column
from mtml.core.options import COUNT, RULES, Seed, make_generator, refuse_endless, set_everywhere
from mtml.core.tasks import as_vector
from mtml.core.text import quote
from mtml.learners.auto.learner import AutoMetric
from mtml.learners.base import Learner, capabilities, core_of
from mtml.learners.boost.learner import MultitaskBoostMetric
from mtml.neighbors.classifier import MultitaskKNeighborsClassifier
from mtml.neighbors.search import MultitaskNearestNeighbors
from mtml.predictors.base import AutoPredictor
from mtml.predictors.classifier import AutoClassifier
from mtml.predictors.regressor import AutoRegressor
from mtml.predictors.targets.classes import find_event, is_rare
from mtml.report.comparison import Comparison
from mtml.selection import scorers
from mtml.selection.intervals import summarize
from mtml.selection.planning import Parts, plan_study
from mtml.selection.reading import Reading, read_labelled_rows
from mtml.selection.splitting import TaskStratifiedKFold
from mtml.selection.study import Study
from mtml.selection.trials import run_trials

_OF_CLASSES, _RETRIEVAL = ("accuracy", "balanced_accuracy", "roc_auc"), ("recall@k", "map@r")
_SCORES = ("auto", *_OF_CLASSES, *_RETRIEVAL, "r2")


def compare(
    X: Table,
    y: Any,
    *,
    tasks: Any = None,
    task_column: str | int | None = None,
    time_column: Hashable = "auto",
    groups: Any = None,
    ids: Any = None,
    model: Any = None,
    learner: Learner | None = None,
    scoring: str = "auto",
    n_neighbors: int | None = None,
    cv: Any = None,
    max_rows: int | str | None = "auto",
    time_budget: float | None = None,
    n_jobs: int | None = None,
    random_state: Seed = None,
    verbose: bool | str = False,
) -> Comparison:
    """Find out whether the model is any good, whether sharing helps, and what is wrong with X.

    By default `AutoClassifier` or `AutoRegressor` is scored on held-out rows of a raw table:
    as it is, on each task alone, on all tasks as one, and with no learned metric. Beside it stand
    guessing, a linear model and an ensemble of trees.

    A `learner`, `n_neighbors`, a retrieval score or a sparse X is short for a model of nearest
    neighbours within each task. Its metric is then what is learned in those four ways.

    Parameters
    ----------
    X : data frame, array or sparse matrix of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,)
        Classes or numbers; give a `model` to say which. Rows with no target are left out.
    tasks : array-like of shape (n_rows,), optional
    task_column : str or int, optional
        The column of X that holds the task, in place of `tasks`.
    time_column : str, None or "auto", default="auto"
        A column of dates or numbers. Each fit then learns from the past and is scored on what
        follows, and the last value and the same season last year join the rivals. "auto" takes the
        first date that says when rows happened, which a date of birth does not. None turns it off.
    groups : array-like of shape (n_rows,), optional
        Rows with the same value stay in one fold, and count as one in the intervals. So do copies
        of a row, and a task's rows with the same id.
    ids : array-like of shape (n_rows,), optional
        Each row's id, if X has no column for it.
    model : estimator, optional
        An `AutoClassifier`, `AutoRegressor`, `MultitaskKNeighborsClassifier` or
        `MultitaskNearestNeighbors`, with its options. By default, the automatic one that suits y.
    learner : multitask learner, optional
        The metric to judge; `AutoMetric()` if neighbours are asked for and none is given.
    scoring : {"auto", "accuracy", "balanced_accuracy", "roc_auc", "recall@k", "map@r", "r2"}
        "auto" is "roc_auc" if one of two classes has under a fifth of the rows, and otherwise
        "accuracy". Numbers are always scored by "r2". "recall@k" is how often a row's class is
        among its `n_neighbors` nearest; "recall@10" sets that number too. "map@r" is the mean
        average precision over the R nearest, where R is the size of the row's class.
    n_neighbors : int, optional
        The neighbours that vote; by default 3.
    cv : int, splitter or iterable of (train, test), optional
        By default 4 random folds (5 for neighbours), or 3 periods in time. A scikit-learn splitter
        replaces both. A row that several of its splits test is scored by the first.
    max_rows : int, None or "auto", default="auto"
        Larger data is sampled, with small tasks kept whole, and the result says so. "auto" is
        2,500 rows for an automatic model, and 10,000 for neighbours.
    time_budget : float, optional
        Seconds to aim for. The model, or its learner, must have this option too.
    n_jobs : int, optional
        The fits to run at once; -1 uses all cores.
    random_state : int, RandomState or Generator, optional
    verbose : bool or "auto", default=False
        Show progress on standard error. With "auto", a log hears only of long work.

    Returns
    -------
    Comparison
        Print it, or call its `to_html`, `to_frame` or `to_json`.
    """
    scoring = str(scoring).lower()
    is_stated = scoring != "auto"
    scoring = scoring if is_stated else "accuracy"
    if found := re.fullmatch(r"recall@([1-9]\d*)", scoring):
        scoring, cutoff = "recall@k", int(found[1])
    else:
        cutoff = n_neighbors or 3
    _check_options(scoring, n_neighbors, cv, time_budget, n_jobs)
    if y is None:
        raise ValueError("compare requires y to be passed, but the target y is None.")
    names_neighbors = learner is not None or n_neighbors is not None
    if names_neighbors and model is not None:
        raise ValueError("A learner or n_neighbors cannot go with model=. Set it on the model.")
    if model is None and (names_neighbors or scoring in _RETRIEVAL or sparse.issparse(X)):
        model = _make_neighbors(learner, scoring, cutoff)
    elif model is None:
        model = _choose_automatic(as_vector(y, "y", count_rows(X)), scoring)
    model = _check_model(model, scoring, time_budget)
    scoring = "r2" if is_regressor(model) else scoring.replace("@k", f"@{cutoff}")

    column = model.task_column if task_column is None else task_column
    table, tasks = split_task_column(X, column, tasks)
    splitter = cv if _is_splitter(cv) else None
    if splitter is not None:
        if time_column not in ("auto", None, False):
            raise ValueError("Got both a splitter as cv and time_column; give only one.")
        cv = _list_splits(splitter, X, y, tasks, groups)
    if time_column == "auto" and (splitter is not None or "@" in scoring):
        time_column = None
    rows = read_labelled_rows(model, table, y, tasks, groups, ids, time_column)
    study, notes = plan_study(rows, cv, max_rows, make_generator(random_state))
    about = _describe(rows, study)
    if about.get("rare") and not is_stated:
        scoring = "roc_auc"
    model = _prepare(model, rows.problem.names, study.seed)
    scorer = _choose_scorer(model, study, scoring)
    answers, warned = run_trials(model, scorer, time_budget, n_jobs, verbose)
    report(warned)

    judged, findings = scorer.judge(answers), rows.findings
    # A risk or a rating is of use even if some class never comes first.
    picks_one = len(study.classes) > 2 and not study.ordered and scoring != "roc_auc"
    if picks_one and (held_out := judged.tables.get("predictions")) is not None:
        findings += check_predictions(held_out.truth.to_numpy(), held_out.prediction.to_numpy())
    notes += [diagnostic.message for diagnostic in warned] + rows.notes
    if study.apart and not study.has_classes:
        notes.append("The squared error is in variances of each task's label.")
    if time_budget is not None:  # for the report's one fit
        set_everywhere(model, "time_budget", time_budget / 10)
    name = getattr(y, "name", None)
    return summarize(
        judged,
        study.scored.problem,
        scoring,
        len(study.splits),
        model=_name_model(model, scoring),
        loss=scorer.loss,
        outcome=None if name in (None, "") else str(name),
        notes=notes + [finding.message for finding in findings],
        table_notes=rows.table_notes,
        findings=findings,
        splitter=None if splitter is None else type(splitter).__name__,
        subject=rows.subject._replace(model=model),
        **about,
    )


def _check_options(
    scoring: str, n_neighbors: int | None, cv: Any, time_budget: float | None, n_jobs: int | None
) -> None:
    if scoring not in _SCORES:
        raise ValueError(f"scoring must be one of {quote(_SCORES)}; got {scoring!r}.")
    if cv is not None and not _is_splitter(cv):
        RULES["cv"].check("cv", cv)
        refuse_endless("cv", cv)
    refuse_endless("n_jobs", n_jobs)
    if n_neighbors is not None:
        COUNT.check("n_neighbors", n_neighbors)
    if time_budget is not None:
        RULES["time_budget"].check("time_budget", time_budget)


def _make_neighbors(learner: Learner | None, scoring: str, k: int) -> Any:
    """Return the model that judges a learner: by the nearest rows of a row's own task."""
    learner = AutoMetric() if learner is None else learner
    kind = MultitaskNearestNeighbors if scoring in _RETRIEVAL else MultitaskKNeighborsClassifier
    column = option(learner, "task_column") if isinstance(learner, Learner) else None
    if column is not None:
        learner = set_everywhere(clone(learner), "task_column", None)
    return kind(learner, n_neighbors=k, borrow_neighbors=False, task_column=column)


def _choose_automatic(y: Array, scoring: str) -> Any:
    has_fractions = y.dtype.kind == "f" and (y % 1 > 0).any()
    numbers = scoring == "r2" or (scoring == "accuracy" and (has_fractions or is_measurement(y)))
    return AutoRegressor() if numbers else AutoClassifier()


def _check_model(model: Any, scoring: str, time_budget: float | None) -> Any:
    """Return a copy of a model that can be compared in this way, with its metric spelled out."""
    kinds = AutoPredictor, MultitaskKNeighborsClassifier, MultitaskNearestNeighbors
    if not isinstance(model, kinds):
        raise TypeError(
            "model must be an AutoClassifier, AutoRegressor, MultitaskKNeighborsClassifier or "
            f"MultitaskNearestNeighbors; got {model!r}. Give a learner as learner=."
        )
    if not isinstance(model, AutoPredictor):
        if model.metric is None:
            model = clone(model).set_params(metric=MultitaskBoostMetric())
        learner = last_step(model.metric)
        if not (isinstance(learner, Learner) and capabilities(learner).multitask):
            raise TypeError(
                f"learner must be a multitask mtml learner, such as AutoMetric(); got {learner!r}."
            )
        if time_budget is not None and not hasattr(core_of(learner), "time_budget"):
            name = type(learner).__name__
            raise ValueError(f"time_budget needs AutoMetric; {name} has no clock.")
    suited = (*_OF_CLASSES, *_RETRIEVAL) if is_classifier(model) else _RETRIEVAL
    if scoring not in (("accuracy", "r2") if is_regressor(model) else suited):
        raise ValueError(f"scoring={scoring!r} does not suit {type(model).__name__}.")
    return clone(model)


def _is_splitter(cv: Any) -> bool:
    return not isinstance(cv, str) and (hasattr(cv, "split") or np.iterable(cv))


def _list_splits(cv: Any, X: Table, y: Any, tasks: Any, groups: Any) -> Parts:
    """Return the positions that a splitter trains and tests on, in the table as it was given."""
    if isinstance(cv, TaskStratifiedKFold) and cv.task_column is None:
        cv = cv.split(X, y, groups, tasks=tasks)
    elif hasattr(cv, "split"):
        cv = cv.split(X, y, groups)
    places = np.arange(count_rows(X))
    return [(places[train], places[test]) for train, test in cv]


def _describe(rows: Reading, study: Study) -> dict[str, Any]:
    """Return the fields of a `Comparison` that say what was scored."""
    used = np.unique(np.concatenate([np.append(it.known, it.asked) for it in study.splits]))
    about = {
        "total_rows": len(rows.y),
        "total_tasks": rows.problem.n_tasks,
        "used_rows": len(used),
        "used_tasks": len(np.unique(study.problem.tasks[used])),
        "sampled": study.is_sample,
        "classes": study.classes.tolist(),
        "ordered": study.ordered,
    }
    if len(study.classes) == 2:
        event, rare = find_event(study.classes, sizes := np.bincount(study.y)), is_rare(sizes)
        _, problem, y = study.scored
        counts = [int(np.sum(y[own] == event)) for own in spans(problem.bounds)]
        events = dict(zip(problem.names.tolist(), counts, strict=True))
        about |= {"event": study.classes.tolist()[event], "rare": rare, "events": events}
    if study.history is not None:
        clock = study.history.clock
        times = [clock.times[study.problem.rows[split.asked]] for split in study.splits]
        periods = [(clock.write(it.min()), clock.write(it.max())) for it in times]
        about |= {"time_column": clock.column, "periods": periods}
    return about


def _prepare(model: Any, tasks: Array, seed: int) -> Any:
    """Make a model fit for any part of the rows: seeded, quiet, and on one process."""
    for path, weights in model.get_params().items():
        if path.endswith("task_weight") and isinstance(weights, Mapping):
            read_task_weights(weights, tasks)  # refuses a misspelled task
            model.set_params(**{path: dict.fromkeys(tasks.tolist(), 1) | dict(weights)})
    set_everywhere(model, "verbose", False).set_params(task_column=None, n_jobs=None)
    return set_everywhere(model, "random_state", seed, only_unset=True)


def _choose_scorer(model: Any, study: Study, scoring: str) -> scorers.Scorer:
    if "@" in scoring:
        return scorers.Retrieval(study, scoring)
    if is_regressor(model):
        return scorers.Numbers(study, scoring)
    if isinstance(model, AutoPredictor):
        return scorers.Probabilities(study, scoring, model.class_weight)
    return scorers.Votes(study, scoring)


def _name_model(model: Any, scoring: str) -> str:
    if isinstance(model, AutoPredictor):
        return type(model).__name__
    k = "k" if model.n_neighbors == "auto" else model.n_neighbors
    use = "search" if "@" in scoring else f"{k}-NN"
    return f"{use} on {type(last_step(model.metric)).__name__}"
