"""What a model has to beat: guessing, a linear model, an ensemble of trees, and naive forecasts.

Each tries a few settings, and returns predictions of shape (rows, settings, targets' columns).
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import ExtraTreeRegressor

from mtml.compute.arrays import Array, rows_by_code
from mtml.report.scores import LAST_SEASON, LAST_VALUE
from mtml.selection.clock import YEAR
from mtml.selection.study import Split, Study

_PRIOR_ROWS = (1e-6, 0.5, 3, 20, 1e9)  # how many rows the other tasks' average counts for
_PENALTIES = (1.0, 10.0, 100.0)
_TREES, _CLIP = 50, 5
_TRUST = (0.2, 0.5, 0.8)  # in an earlier class, against the task's usual ones
_SAME_SEASON = 46  # days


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


def repeat_the_past(study: Study, split: Split, *, by_season: bool) -> Array:
    """Predict a task's targets at its last date, or at its latest date in the same season."""
    assert study.history is not None
    clock, tasks, y, groups = study.history
    asked = study.problem.rows[split.asked]
    past = clock.times < clock.times[asked].min()
    if groups is not None:
        past &= ~np.isin(groups, groups[asked])
    found = np.zeros((len(asked), study.targets.shape[1]))
    for task, places in rows_by_code(tasks[asked]):
        own = np.flatnonzero(past & (tasks == task))
        means = pd.DataFrame(study.as_targets(y[own])).groupby(clock.times[own]).mean()
        dates, chosen = means.index, np.full(len(places), -1)
        if by_season:  # where there is no such date, -1 leaves the last one
            times = clock.times[asked[places]]
            years = np.ceil((times - dates[-1] - 2) / YEAR).clip(min=1)  # 2 days for leap years
            chosen = dates.get_indexer(times - years * YEAR, "nearest", tolerance=_SAME_SEASON)
        found[places] = means.to_numpy()[chosen]
    if not study.has_classes:
        return found[:, None]
    usual = guess(study, split)[:, 1]
    return np.stack([trust * found + (1 - trust) * usual for trust in _TRUST], axis=1)


def list_naive(study: Study) -> list[str]:
    """Name the naive forecasts that the dates allow."""
    if study.history is None:
        return []
    clock = study.history.clock
    times = clock.times[study.problem.rows]
    span = times[study.splits[-1].asked].min() - np.nanmin(times)
    has_seasons = clock.is_date and np.diff(np.unique(times[~np.isnan(times)])).min() < YEAR - 2
    return list(NAIVE)[: 2 if has_seasons and span >= YEAR - 2 else 1]


def _with_task_columns(study: Study, split: Split) -> list[Array]:
    """Return the features of the known rows, and of those asked, with a column for each task."""
    problem = study.problem
    present = np.unique(problem.tasks[split.known])
    return [
        np.c_[problem.X[problem.rows[rows]], problem.tasks[rows, None] == present]
        for rows in (split.known, split.asked)
    ]


ORDINARY = {"guessing": guess, "linear": predict_linearly, "trees": predict_by_trees}
NAIVE = {
    LAST_VALUE: partial(repeat_the_past, by_season=False),
    LAST_SEASON: partial(repeat_the_past, by_season=True),
}
