"""What a model has to beat: guessing, a linear model, and an ensemble of trees.

Each tries a few settings, and returns predictions of shape (rows, settings, targets' columns).
"""

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import ExtraTreeRegressor

from mtml.compute.arrays import Array
from mtml.selection.study import Split, Study

_PRIOR_ROWS = (0.5, 3, 20, 1e9)  # how many rows the other tasks' average counts for
_PENALTIES = (1.0, 10.0, 100.0)
_TREES, _CLIP = 100, 5


def guess(study: Study, split: Split) -> Array:
    """Predict each task's average target, drawn more or less towards that of all tasks."""
    Y = study.targets[split.known]
    tasks, asked = (study.codes_of(split, rows) for rows in (split.known, split.asked))
    totals = np.zeros((study.problem.n_tasks, Y.shape[1]))
    np.add.at(totals, tasks, Y)
    sizes = np.bincount(tasks, minlength=len(totals))[asked, None]
    return np.stack([(totals[asked] + n * Y.mean(axis=0)) / (sizes + n) for n in _PRIOR_ROWS], 1)


def predict_linearly(study: Study, split: Split) -> Array:
    """Predict by logistic or ridge regression on standardised columns."""
    (X, queries), Y = _with_task_columns(study, split), study.targets[split.known]
    centre, scale = X.mean(axis=0), X.std(axis=0)
    scale[np.ptp(X, axis=0) == 0] = np.inf
    X, queries = (((part - centre) / scale).clip(-_CLIP, _CLIP) for part in (X, queries))
    if not study.has_classes:
        found = [Ridge(3 * penalty).fit(X, Y[:, 0]).predict(queries) for penalty in _PENALTIES]
        return np.transpose(found)[..., None]
    shares, y = np.zeros((len(queries), len(_PENALTIES), Y.shape[1])), study.y[split.known]
    if len(seen := np.unique(y)) == 1:
        return shares + Y[0]
    # scikit-learn warns of many classes with few rows; giving rows four times over changes no fit.
    times = 4 if 2 * len(seen) > len(y) else 1
    rows = np.tile(np.arange(len(y)), times)
    for setting, penalty in enumerate(_PENALTIES):
        # The weights set the penalty, since its own option is renamed in scikit-learn 1.10.
        weights = np.full(len(rows), 1 / (times * penalty))
        model = LogisticRegression(tol=1e-3, max_iter=5000).fit(X[rows], y[rows], weights)
        shares[:, setting, seen] = model.predict_proba(queries)
    return shares


def predict_by_trees(study: Study, split: Split) -> Array:
    """Predict by extremely randomised trees, one in memory at a time."""
    (X, queries), Y = _with_task_columns(study, split), study.targets[split.known]
    # Trees work in single precision, which a large offset or scale would defeat.
    low, span = X.min(axis=0), np.ptp(X, axis=0) + np.finfo(float).tiny
    X, queries = (
        np.ascontiguousarray((part - low).clip(0, span) / span, np.float32) for part in (X, queries)
    )
    centre, scale = Y.mean(axis=0), Y.std() or 1
    tree = ExtraTreeRegressor(
        max_features="sqrt" if study.has_classes else 1.0,
        random_state=np.random.RandomState(study.seed),
    )
    total = np.zeros((len(queries), Y.shape[1]))
    for _ in range(_TREES):
        tree.fit(X, (Y - centre) / scale, check_input=False)
        total += tree.predict(queries, check_input=False).reshape(total.shape)
    return (centre + scale * total / _TREES)[:, None]


def _with_task_columns(study: Study, split: Split) -> list[Array]:
    """Return the features of the known rows, and of those asked, with a column for each task."""
    problem = study.problem
    present = np.unique(problem.tasks[split.known])
    return [
        np.c_[problem.X[problem.rows[rows]], problem.tasks[rows, None] == present]
        for rows in (split.known, split.asked)
    ]


ORDINARY = {"guessing": guess, "linear": predict_linearly, "trees": predict_by_trees}
