"""Decide which rows a comparison uses, and split them: at random, in time, or as the user says."""

from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from mtml.compute.arrays import Array, rows_by_code, spans
from mtml.constraints.checks import require_information
from mtml.constraints.folds import deal, sample
from mtml.constraints.problem import Problem
from mtml.core.inputs import take_rows
from mtml.core.options import COUNT
from mtml.core.tasks import codes_in
from mtml.core.text import quote
from mtml.predictors.base import AutoPredictor
from mtml.predictors.targets.classes import is_rare
from mtml.selection.clock import Clock, cut_periods
from mtml.selection.reading import Reading
from mtml.selection.study import History, Split, Study, units_of

_FOR_MODELS, _FOR_METRICS = (2500, 4), (10_000, 5)  # rows and folds; a model has more rivals
_PERIODS = 3
_SETTLED = 20  # rows of one class, from which a task is taken to have no other
_SAMPLED = 20  # rows that a task keeps, if it has them, before other tasks are left out

Parts = list[tuple[Array, Array]]  # a user's splits, as positions in the table


def plan_study(
    rows: Reading, cv: int | Parts | None, max_rows: Any, rng: np.random.Generator
) -> tuple[Study, list[str]]:
    """Return the rows to use with their splits, and notes on those that are left out."""
    given, problem, clock, notes = rows.subject, rows.problem, rows.clock, list[str]()
    if isinstance(given.model, AutoPredictor):
        shares = bool(given.model.shared_labels and given.model.borrow_neighbors)
        usable, (usual_rows, usual_folds) = _find_scorable(problem, rows.y, shares), _FOR_MODELS
    else:
        shares = False
        usable, (usual_rows, usual_folds) = require_information(problem), _FOR_METRICS
    whole = _keep(problem, usable, "only one label, or none that recurs", notes)
    problem = _sample(whole, usual_rows if max_rows == "auto" else max_rows, rng, notes)
    is_sample = problem is not whole
    problem = _keep(problem, _spread(problem, units_of(problem)), "one row or one group", notes)

    splits = []
    if isinstance(cv, list):
        splits, clock = _follow(problem, given.positions[problem.rows], cv, notes), None
    elif clock is not None:
        splits = _split_in_time(problem, clock, given.groups, cv or _PERIODS, notes)
    if is_dealt := not splits:
        problem, splits = _deal(problem, cast(int, cv or usual_folds), rng, notes)

    kept, y, classes = problem.rows, rows.y, rows.classes
    if len(classes):
        present = np.unique(y[kept])
        y, classes = codes_in(present, np.arange(len(classes)))[y], classes[present]
    history = None
    if clock is not None and not is_dealt:
        tasks = codes_in(problem.names, rows.problem.names)[rows.problem.tasks]
        history = History(clock, tasks[np.argsort(rows.problem.rows)], y, given.groups)
    study = Study(
        problem=problem,
        splits=splits,
        is_dealt=is_dealt,
        is_sample=is_sample,
        positions=given.positions[kept],
        X=take_rows(given.X, kept),
        y=y[kept],
        classes=classes,
        has_order=rows.has_order,
        groups=None if given.groups is None else given.groups[kept],
        history=history,
        shares_labels=shares,
        seed=int(rng.integers(2**31)),  # drawn after the deal, so that all models share folds
    )
    if len(lost := np.setdiff1d(np.arange(problem.n_tasks), problem.tasks[study.scored.rows])):
        names = quote(problem.names[lost])
        notes.append(f"Not scored, with too few rows held out or none to learn from: {names}.")
    return study, notes


def _find_scorable(problem: Problem, y: Array, shares_labels: bool) -> Array:
    """Mark the tasks whose targets vary, or are so few that they may agree by chance."""
    varied = np.array([np.ptp(y[problem.rows[rows]]) > 0 for rows in spans(problem.bounds)])
    if not varied.any():
        raise ValueError("There is nothing to learn from: in each task, all labels are the same.")
    if y.dtype.kind != "f" and len(np.unique(y)) == len(y):
        raise ValueError("There is nothing to learn from: no label occurs twice.")
    if y.dtype.kind == "f" or is_rare(np.bincount(y)):  # many rows may lack an event by chance
        return varied | shares_labels
    return varied | (shares_labels & (np.diff(problem.bounds) < _SETTLED))


def _sample(
    whole: Problem, max_rows: int | None, rng: np.random.Generator, notes: list[str]
) -> Problem:
    if max_rows is None:
        return whole
    COUNT.check("max_rows", max_rows)
    if len(whole.rows) <= max_rows:
        return whole
    each = np.diff(whole.bounds).clip(max=_SAMPLED).mean()
    problem = sample(whole, max_rows, max(2, int(max_rows / each)), rng)
    notes.append(
        f"Run on {len(problem.rows):,} of {len(whole.rows):,} rows, from {problem.n_tasks} "
        f"of {whole.n_tasks} tasks. Sharing tends to help less with more rows."
    )
    return problem


def _deal(
    problem: Problem, cv: int, rng: np.random.Generator, notes: list[str]
) -> tuple[Problem, list[Split]]:
    folds = deal(problem.classes, problem.units, cv, rng)
    if len(np.unique(folds)) < cv:
        raise ValueError(f"Cannot make cv={cv} folds from {len(np.unique(folds))} rows or groups.")
    # Groups that cross tasks can still put all of a small task in one fold.
    spread = _spread(problem, folds)
    folds = folds[spread[problem.tasks]]
    splits = [Split(np.flatnonzero(folds != fold), rows) for fold, rows in rows_by_code(folds)]
    return _keep(problem, spread, "all rows in one fold", notes), splits


def _split_in_time(
    problem: Problem, clock: Clock, groups: Array | None, count: int, notes: list[str]
) -> list[Split]:
    """Return a split for each period, or none if a clock that was only found will not do."""
    times = clock.times[problem.rows]
    dated, periods = ~np.isnan(times), np.full(len(times), -1)
    if dated.any():
        periods[dated] = cut_periods(clock, times[dated], count)
    masks = []
    for period in range(periods.max() + 1):
        known, asked = dated & (periods < period), periods == period
        if groups is not None:
            known &= ~np.isin(groups[problem.rows], groups[problem.rows[asked]])
        masks.append((known, asked))
    splits = _answerable(problem, masks)
    n_asked = sum(len(split.asked) for split in splits)
    if splits and (clock.is_stated or 2 * n_asked >= np.count_nonzero(periods >= 0)):
        if not dated.all():
            notes.append(f"Left out {np.sum(~dated):,} row(s) with no {clock.column!r}.")
        return splits
    whose = "" if groups is None else ", of other groups"
    reason = f"too few tasks have both earlier rows and later ones{whose}"
    if clock.is_stated:
        raise ValueError(f"Cannot split in time by {clock.column!r}: {reason}.")
    notes.append(f"The folds are random, and not in the order of {clock.column!r}: {reason}.")
    return []


def _follow(problem: Problem, positions: Array, parts: Parts, notes: list[str]) -> list[Split]:
    masks = [(np.isin(positions, train), np.isin(positions, test)) for train, test in parts]
    if any((known & asked).any() for known, asked in masks):
        raise ValueError("cv has a split that tests on some of its own training rows.")
    if not (splits := _answerable(problem, masks)):
        raise ValueError(
            "cv must test on at least two tasks that it also trains on. Shuffle it, or leave it "
            'out: the default folds also score whole tasks that are held out, as "new task".'
        )
    units = units_of(problem)
    if any(np.isin(units[split.asked], units[split.known]).any() for split in splits):
        notes.append("cv parts rows of one group, id or record, so the scores may be too good.")
    return splits


def _answerable(problem: Problem, masks: Iterable[tuple[Array, Array]]) -> list[Split]:
    """Ask about each row once, where its task has known rows, and enough others to be scored."""
    tasks, done, splits = problem.tasks, np.zeros(len(problem.rows), bool), []
    for known, asked in masks:
        fresh = asked & ~done & np.isin(tasks, tasks[known])
        splits.append(Split(np.flatnonzero(known), np.flatnonzero(fresh)))
        done |= fresh
    owners = np.unique(np.c_[tasks, units_of(problem)][done], axis=0)[:, 0]
    enough = np.bincount(owners, minlength=problem.n_tasks) > 1
    splits = [it._replace(asked=it.asked[enough[tasks[it.asked]]]) for it in splits]
    return [split for split in splits if len(split.asked) and enough.sum() > 1]


def _spread(problem: Problem, codes: Array) -> Array:
    return np.array([np.ptp(codes[rows]) > 0 for _, rows in rows_by_code(problem.tasks)])


def _keep(problem: Problem, kept: Array, reason: str, notes: list[str]) -> Problem:
    if kept.all():
        return problem
    notes.append(f"Left out, with {reason}: {quote(problem.names[~kept])}.")
    if kept.sum() < 2:
        raise ValueError(f"compare needs at least two tasks that it can learn. {notes[-1]}")
    return problem.subset(np.flatnonzero(kept[problem.tasks]))
