"""Check that a user's labels or constraints can teach a metric."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from mtml.compute.arrays import Array
from mtml.constraints.problem import Comparisons, Problem
from mtml.core.inputs import read_features
from mtml.core.options import TaskWeight
from mtml.core.text import quote


def read_constraints(
    tasks: Array, names: Array, triplets: Any = None, pairs: Any = None, similar: Any = None
) -> Comparisons:
    """Check the arguments of `fit_constraints`."""
    if triplets is None and pairs is None:
        raise ValueError("fit_constraints needs triplets=, or pairs= with similar=.")
    if (pairs is None) != (similar is None):
        raise ValueError("pairs= and similar= go together: give one boolean for each pair.")
    if triplets is not None:
        triplets = _read_indices(triplets, "triplets", 3, tasks, names)
    if pairs is not None:
        pairs = _read_indices(pairs, "pairs", 2, tasks, names)
        similar = _read_answers(similar, len(pairs))
    return Comparisons(triplets, pairs, similar)


def _read_indices(given: Any, name: str, size: int, tasks: Array, names: Array) -> Array:
    indices = np.asarray(given)
    if indices.ndim != 2 or indices.shape[1] != size or not len(indices):
        raise ValueError(f"{name} must have shape (n, {size}) with n > 0; got {indices.shape}.")
    if indices.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold row indices; got dtype {indices.dtype}.")

    def refuse(bad: Array, problem: str) -> None:
        if bad.any():
            first = bad.any(axis=1).argmax()
            raise ValueError(f"{name}[{first}] = {indices[first].tolist()} {problem}.")

    refuse(indices != np.round(indices), "holds something other than a row index")
    refuse((indices < 0) | (indices >= len(tasks)), f"is out of range: X has {len(tasks)} rows")
    indices = indices.astype(np.intp)
    owners = tasks[indices]
    crossing = owners != owners[:, :1]
    mixed = quote(names[np.unique(owners[crossing.any(axis=1).argmax()])])
    refuse(crossing, f"crosses tasks ({mixed}); its rows must all be in one task")
    refuse(indices == np.roll(indices, 1, axis=1), "names the same row twice")
    return indices


def _read_answers(similar: Any, n_pairs: int) -> Array:
    answers = np.asarray(similar)
    if answers.shape != (n_pairs,):
        raise ValueError(f"There are {n_pairs} pairs, but similar has shape {answers.shape}.")
    values = set(answers.tolist())
    if not (values <= {0, 1} or values <= {-1, 1}):
        raise ValueError(f"similar must hold booleans (or 1 with 0 or -1); got {quote(values)}.")
    return answers == 1


def read_descriptors(given: Any, names: Array) -> Array:
    """Return one row of numbers per task, from a mapping, an indexed frame or an array."""
    if nw.dependencies.is_pandas_dataframe(given):
        if set(names) <= set(given.index):
            given = given.loc[list(names)]
        elif given.index.tolist() != list(range(len(given))):
            given = dict(zip(given.index, given.to_numpy(), strict=True))
    if isinstance(given, Mapping):
        if missing := [name for name in names if name not in given]:
            raise ValueError(f"task_descriptors has no entry for task {quote(missing)}.")
        given = [np.atleast_1d(given[name]) for name in names]
    descriptors = read_features(given, "task_descriptors").astype(float)
    if len(descriptors) != len(names):
        raise ValueError(
            f"task_descriptors has {len(descriptors)} rows for {len(names)} tasks. Give one row "
            "per task, in the order of tasks_, or a mapping from task to descriptor."
        )
    return descriptors


def read_task_weights(setting: TaskWeight, names: Array) -> Array | None:
    """Return each task's weight, or None for weights that balance the tasks."""
    if isinstance(setting, str):
        return None
    given, known = setting or {}, set(names)
    strangers = [task for task in given if task not in known]
    # A fold may lack a task, so a stranger is a mistake only if some task is also left out.
    if strangers and not known <= set(given):
        raise ValueError(f"task_weight names {quote(strangers)}, but the tasks are {quote(names)}.")
    return np.array([given.get(name, 1) for name in names], float)


def informative_tasks(problem: Problem) -> Array:
    """Mark the tasks that have at least one constraint."""
    if problem.labels is None:
        return np.isin(np.arange(problem.n_tasks), problem.tasks[problem.comparisons.anchors])
    classes = problem.classes
    member = np.unique(classes, return_index=True)[1]
    has_target = np.bincount(classes, problem.originals) > 1
    has_impostor = np.bincount(problem.groups[member])[problem.groups[member]] > 1
    return np.bincount(problem.tasks[member], has_target & has_impostor, problem.n_tasks) > 0


def require_information(problem: Problem) -> Array:
    """Mark the informative tasks, or raise ValueError with the reason that there are none."""
    informative = informative_tasks(problem)
    if len(problem.rows) > 1 and (problem.copies == problem.copies[0]).all():
        cause = "all rows of X are equal"
    elif informative.any():
        return informative
    elif (sizes := np.bincount(problem.classes)).size == len(np.unique(problem.groups)):
        cause = "no task has two classes (each has only one class)"
    elif sizes.max() == 1:
        cause = "no label occurs twice within a task"
    else:
        cause = "no task has both two classes and two different rows with the same label"
    raise ValueError(f"There is nothing to learn a metric from: {cause}.")
