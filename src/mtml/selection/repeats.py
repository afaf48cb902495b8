"""Keep in one fold the rows that a fit would take for one record, or one subject."""

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.columns.checks.findings import Finding
from mtml.compute.arrays import Array, ranks_of
from mtml.constraints.problem import Problem
from mtml.predictors.repeats import find_copies, find_subjects, join_units, paired

_SPARSE_COLUMNS = 200


def find_repeats(
    problem: Problem,
    sources: Array,
    table: pd.DataFrame | None,
    ids: Array | None,
    y: Array,
) -> tuple[Array | None, list[tuple[float, Finding]]]:
    """Return units that keep repeats together, and each kind of repeat with its share of the rows.

    `sources` is each feature's column. `table`, `ids` and `y` follow `problem.X`.
    """
    n_rows, found = len(problem.rows), []
    units = np.arange(n_rows) if problem.units is None else ranks_of(problem.units)
    copies = [("repeated rows", None, _copies(problem, sources, y[problem.rows]))]
    table = None if table is None else table.iloc[problem.rows]
    subjects = find_subjects(table, None if ids is None else ids[problem.rows], problem.tasks)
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
    X, y = problem.X[problem.rows], y if y.dtype.kind == "f" else pd.factorize(y)[0]
    if not sparse.issparse(X):
        return find_copies(X, sources, problem.tasks, y, None).across
    fullest = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]))[:_SPARSE_COLUMNS]
    found = find_copies(X[:, fullest].toarray(), sources[:_SPARSE_COLUMNS], problem.tasks, y, None)
    return paired(found.across, problem.copies)
