"""Give an ensemble other rows or tasks. Its metrics and kernels stay as they were learned."""

from dataclasses import replace

import numpy as np

from mtml.compute.arrays import Array, thinned
from mtml.core.tasks import SHARED
from mtml.neighbors.index import NeighborIndex
from mtml.predictors.cases import Cases
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.features import Features
from mtml.predictors.panel import Panel
from mtml.predictors.patching import patched
from mtml.predictors.solving import HeldOut, solve

_LENT_ROWS = 2000  # to a task that is added
_JUDGED_ROWS = 10  # that a new task needs to show that the other tasks mislead it


def with_empty_task(model: Ensemble, index: NeighborIndex) -> Ensemble:
    """Return the ensemble for an index with one more task, which has no rows yet."""
    members, common = [member.with_task() for member in model.members], model.homes[SHARED]
    # This empties the cache, whose kernels have no noise for the task.
    return replace(model, index=index, members=members, homes=np.insert(model.homes, -1, common))


def without_empty_task(model: Ensemble, task: int) -> Ensemble:
    """Return the ensemble without a task that has no rows."""
    members = [member.without_task(task) for member in model.members]
    index, homes = model.index.without_task(task), np.delete(model.homes, task)
    return replace(model, index=index, members=members, homes=homes)


def with_features(model: Ensemble, features: Features) -> Ensemble:
    """Return the ensemble with slightly other features. Each block is solved when it is asked."""
    panels = [
        replace(
            panel,
            solutions=[
                it._replace(coefficients=[None] * len(panel.blocks)) for it in panel.solutions
            ],
        )
        for panel in model.panels
    ]
    return replace(model, features=features, panels=panels)


def with_cases(
    old: Ensemble, index: NeighborIndex, cases: Cases, moved: Array, insist: bool
) -> Ensemble:
    """Return the ensemble for other cases. `moved` has each old one's new number, or -1.

    Where tasks share, those of the fit have one panel in common. Any other task with rows has its
    own, so that its rows change no other task's results.
    """
    model, homes, common = (
        old.updated(index=index, cases=cases),
        old.homes.copy(),
        old.homes[SHARED],
    )
    fresh = np.arange(moved.max(initial=-1) + 1, len(cases))
    tasks = model.tasks_of(fresh)
    lends = (np.arange(len(homes)) < index.n_fitted) & index.labels_agree
    homes[~lends & (homes == common)] = -1
    homes[~lends & (np.bincount(index.codes, minlength=len(homes)) == 0)] = -1
    lent, inhabited = fresh[lends[tasks]], set(homes.tolist())

    panels: list[Panel] = []
    numbers = np.full(len(old.panels) + 1, -1)
    for number, panel in enumerate(old.panels):
        added = fresh[homes[tasks] == number]
        if panel.borrows and len(lent):
            held = moved[panel.cases]
            room = _LENT_ROWS - lends[model.tasks_of(held[held >= 0])].sum()
            added = np.append(added, lent[: max(room, 0)])
        if number in inhabited and (found := patched(old, model, panel, moved, added)):
            numbers[number] = len(panels)
            panels.append(found)
    homes, common = numbers[homes], numbers[common]
    if common < 0 and len(lent):
        common = len(panels)
        panels.append(solve(model, lent)[0])

    borrows = index.borrows.copy()
    offered = thinned(np.sort(panels[common].cases), _LENT_ROWS) if common >= 0 else fresh[:0]
    for task in np.unique(tasks[(homes[tasks] < 0) & ~lends[tasks]]):
        homes[task] = len(panels)
        panels.append(_own_panel(model, fresh[tasks == task], offered, insist))
        borrows[task] = panels[-1].borrows and index.most_tasks_borrow()
    homes[homes < 0] = common
    if (borrows != index.borrows).any():
        index = replace(index, borrows=borrows)
    model, keys = model.updated(index=index, panels=panels, homes=homes), {p.key for p in panels}
    for key in [key for key in model.cache if key[0] not in keys]:
        del model.cache[key]
    return model


def _own_panel(model: Ensemble, own: Array, offered: Array, insist: bool) -> Panel:
    """Return the panel of a task's first cases, with the `offered` ones unless they mislead.

    The kernels were learned without the task, so its own rows judge the loan, unless we `insist`.
    """
    has_classes = model.index.labels is not None
    if not len(offered) or (
        has_classes and not np.isin(model.targets_of(own), model.targets_of(offered)).any()
    ):
        return solve(model, own)[0]
    judged = len(own) >= _JUDGED_ROWS and not insist
    panel, scores = solve(model, np.concatenate([offered, own]), judged)
    if judged:
        apart, alone = solve(model, own, score=True)
        own = own[np.isin(own, panel.scored) & np.isin(own, apart.scored)]
        borrowed = _errors(model, panel, scores[0], own)
        gains = borrowed - _errors(model, apart, alone[0], own)
        margin = max(2 * gains.std() / len(own) ** 0.5, 0.2 * borrowed.mean())
        # A fit to one task has no terms by which tasks differ, and no sign that they agree.
        if gains.mean() > (margin if model.members[0].kernel.own.any() else 0):
            return apart
    return replace(panel, borrows=True)


def _errors(model: Ensemble, panel: Panel, held_out: HeldOut, cases: Array) -> Array:
    """Return the squared held-out errors of some of a panel's cases, given in ascending order."""
    rows = np.flatnonzero(np.isin(panel.scored, cases))
    means = held_out.mean[rows[np.argsort(panel.scored[rows])]]
    return np.square((model.columns_of(cases, panel.columns) - means) / model.scale).sum(axis=1)
