"""Read the rows that `compare` was given, check them, and find those that must share a fold."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.preprocessing import scale

from mtml.columns.checks.findings import Finding
from mtml.columns.checks.table import check_rows
from mtml.columns.encoder import feature_layout, for_clean_rows, with_stated
from mtml.columns.rows import read_training
from mtml.compute.arrays import Array, Matrix, Table, ranks_of
from mtml.compute.rows import group_means, join_units, squared_distances
from mtml.constraints.problem import Problem
from mtml.core.inputs import count_rows, read_features, take_rows
from mtml.core.tasks import as_vector, encode, read_tasks
from mtml.predictors.base import AutoPredictor
from mtml.predictors.repeats import find_copies, find_subjects, paired
from mtml.report.comparison import Subject
from mtml.selection.clock import Clock, find_clock
from mtml.selection.study import units_of

_NOTABLE = 0.05  # the share of rows that makes repeats a finding, and not only a note
_BINS = 4  # of a number, to spread over the folds
_SPARSE_COLUMNS = 200
_LEADING_NUMBER = re.compile(r"\s*[-+]?\d+(\.\d+)?")
_MOST_STEPS = 21  # more numbers than this are codes, and no scale
_CLEAR, _ALIKE = 2.0, 0.6  # on a scale, neighbours have a quarter of the squared distance or less


class Reading(NamedTuple):
    """The rows that have a target, in the user's order, and what is wrong with them."""

    subject: Subject  # its model is set to take any part of X as it would the whole
    problem: Problem  # their features, tasks, strata and units
    y: Array  # numbers, or indices into the classes
    classes: Array
    has_order: bool
    clock: Clock | None
    findings: list[Finding]
    notes: list[str]
    table_notes: list[str]


def read_labelled_rows(
    model: Any, X: Table, y: Any, tasks: Any, groups: Any, ids: Any, time_column: Hashable
) -> Reading:
    """Read a table that has no task column, as a model would. The model is changed."""
    numbers, is_automatic = is_regressor(model), isinstance(model, AutoPredictor)
    # Sparse rows are numbers already, so a column stands in for them while the rest is read.
    is_sparse = sparse.issparse(X) and not is_automatic
    stated = ("encoder", "columns", "missing_codes", "text_encoder")
    encoder, rows = read_training(
        with_stated(*(getattr(model, it, None) for it in stated)),
        np.linspace(0, 1, count_rows(X))[:, None] if is_sparse else X,
        y,
        numbers=numbers,
        tasks=tasks,
        groups=groups,
        ids=ids,
    )
    names, codes = read_tasks(rows.tasks, len(rows.y))
    if len(names) < 2:
        advice = "pass tasks= or task_column=" if rows.tasks is None else "these rows have one"
        raise ValueError(f"compare needs at least two tasks: {advice}.")
    classes, labels = (np.zeros(0), rows.y) if numbers else encode(rows.y, "y", len(rows.y))
    order, y = None if numbers else _find_order(y, classes, labels, rows.features), labels
    if order is not None:
        classes, y = classes[order], np.argsort(order)[labels]
    if groups is not None:  # numbered by name, since the deal follows their order
        _, first, members = np.unique(rows.groups, return_index=True, return_inverse=True)
        given = as_vector(groups, "groups", rows.n_given)[rows.positions[first]]
        groups = encode(given, "groups", len(given))[1][members]

    features, sources = rows.features, feature_layout(encoder)[0]
    if is_sparse:
        X = features = read_features(take_rows(X, rows.positions))
        sources = np.arange(X.shape[1])
    elif is_automatic:
        X = encoder.clean(rows.table)
        model.set_params(**dict.fromkeys(stated) | {"encoder": for_clean_rows(encoder)})
    else:
        X = pd.DataFrame(features, rows.table.index, encoder.get_feature_names_out(), copy=False)
        model.set_params(encoder=None)
    findings = [] if is_sparse else check_rows(encoder, rows)

    strata = ranks_of(y) * _BINS // len(np.unique(y)) if numbers else y
    problem = Problem.build(features, names, codes, None, strata, groups)
    problem = problem.canonical() if is_automatic else problem
    units, repeats = _find_repeats(problem, sources, rows.table, rows.ids, y)
    notes = [finding.message for share, finding in repeats if share < _NOTABLE]
    if rows.n_unlabelled:
        notes.append(f"Left out {rows.n_unlabelled:,} row(s) with no label.")
    id_columns = (rows.table[n].to_numpy() for n in rows.table if encoder.roles_[n] == "id")
    ids = next(id_columns, None) if rows.ids is None else rows.ids
    problem, labels = replace(problem, units=units), y if numbers else classes[y]
    units = units_of(problem)[np.argsort(problem.rows)]
    return Reading(
        subject=Subject(model, X, labels, names[codes], groups, units, ids, rows.positions),
        problem=problem,
        y=y,
        classes=classes,
        has_order=order is not None,
        clock=find_clock(encoder, rows.table, codes, time_column),
        findings=[finding for share, finding in repeats if share >= _NOTABLE] + findings,
        notes=notes,
        table_notes=rows.notes if is_sparse else encoder.notes_,
    )


def _find_repeats(
    problem: Problem, sources: Array, table: pd.DataFrame, ids: Array | None, y: Array
) -> tuple[Array | None, list[tuple[float, Finding]]]:
    """Return units that keep repeats together, and each kind of repeat with its share of the rows.

    `sources` is each feature's column. `table`, `ids` and `y` follow `problem.X`.
    """
    n_rows, found = len(problem.rows), []
    units = units_of(problem)
    copies = [("repeated rows", None, _copies(problem, sources, y[problem.rows]))]
    subjects = find_subjects(
        table.iloc[problem.rows], None if ids is None else ids[problem.rows], problem.tasks
    )
    for kind, column, codes in [*copies, *(("repeated ids", *it) for it in subjects)]:
        if (joined := join_units(units, codes)).max() == units.max():
            continue
        extra = np.ones(n_rows, bool)
        extra[np.unique(codes, return_index=True)[1]] = False
        tasks = tuple(problem.names[np.unique(problem.tasks[extra])].tolist())
        facts = {"n_extra": int(extra.sum()), "n_rows": n_rows}
        found.append((float(extra.mean()), Finding(kind, column, tasks, facts)))
        units = joined
    return (units if found else problem.units), found


def _copies(problem: Problem, sources: Array, y: Array) -> Array:
    X = problem.X[problem.rows]
    if not sparse.issparse(X):
        return find_copies(X, sources, problem.tasks, y, None).across
    fullest = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]))[:_SPARSE_COLUMNS]
    found = find_copies(X[:, fullest].toarray(), sources[:_SPARSE_COLUMNS], problem.tasks, y, None)
    return paired(found.across, problem.copies)


def _find_order(given: Any, classes: Array, labels: Array, X: Matrix) -> Array | None:
    """Return the indices that put classes in the order of a Categorical, or of their numbers."""
    dtype = getattr(given, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        places = dtype.categories.get_indexer(pd.Index(classes))
        if places.min() >= 0:
            return np.argsort(places)
    matches = [_LEADING_NUMBER.match(str(name)) for name in classes]
    numbers = [float(match[0]) for match in matches if match]
    if not len(set(numbers)) == len(classes) <= _MOST_STEPS:
        return None
    order = np.argsort(numbers)
    return None if _are_codes(np.argsort(order)[labels], X) else order


def _are_codes(ranks: Array, X: Matrix) -> bool:
    """Say whether classes clearly differ, and neighbours in number as much as any others do."""
    if ranks.max() < 2 or sparse.issparse(X):
        return False
    means, counts = group_means(scale(X), ranks), np.bincount(ranks)
    noise = X.shape[1] * (1 / counts[:, None] + 1 / counts)
    ratios = squared_distances(means, means) / noise - 1
    steps = np.abs(np.arange(len(counts))[:, None] - np.arange(len(counts)))
    near, far = (np.average(ratios * noise, weights=it / noise) for it in (steps == 1, steps > 1))
    return bool(ratios[steps == 1].mean() > _CLEAR and near > _ALIKE * far)
