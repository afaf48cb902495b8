"""Fit a model to encoded rows: find the cases, learn the members, and calibrate them."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array, ranks_of, thinned
from mtml.compute.clock import deadline, now, out_of_time, until
from mtml.compute.rows import ordered_by, scramble
from mtml.compute.threads import thread_count, thread_map
from mtml.constraints.problem import content_ranks, nameless
from mtml.learners.base import Learner, quiet
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import Rows
from mtml.predictors.confidence import learn_trust
from mtml.predictors.model import COMMON, Model, unplaced
from mtml.predictors.pools import HeldOut
from mtml.predictors.recipes import Learned, learn_members, prepare_target
from mtml.predictors.repeats import find_copies, join_units, paired
from mtml.predictors.targets import Target
from mtml.predictors.views import Views

_LISTED = 5  # the neighbours that `kneighbors` gives by default
_SCALING_ROWS = 20_000
_CROSSED_ROWS = 10_000  # among more, one label sways the members too little to matter
_ENOUGH_HELD_OUT = 400
_SEARCH_SHARE = 0.4  # of a time budget
_LENDER_PASSES = 3  # what a lender costs in all, against its sums


class Fitted(NamedTuple):
    """A calibrated model with the metric to show, and each pool's held-out cases."""

    learned: Learned
    held_out: list[HeldOut]


def arrange(rows: Rows, subjects: Array | None, sources: Array) -> tuple[Rows, Array]:
    """Give rows the extras of a model. They come with "gaps", "weight" and any "group".

    Copies become one record, of the weight of one. Records take turns by task, with groups
    together, in a scramble that the rows' values decide. So a run of them is a fair sample, and
    neither names nor the user's order change anything. `subjects` are further codes that bind rows.
    Also return, in their turn, the cases to learn from: a record that several tasks list is one.
    """
    X, gaps, weights, keys = rows.X, *map(rows.extras.get, ("gaps", "weight", "group"))
    assert gaps is not None
    assert weights is not None
    if gaps.any():  # an empty cell differs from one that holds the median
        X, sources = np.c_[X, gaps], np.r_[sources, sources.max() + 1 + np.arange(gaps.shape[1])]
    contents = content_ranks(X)
    values = rows.y if rows.classes is None else nameless(rows.y, contents)
    lots = pd.Series(scramble(paired(contents, ranks_of(values))))
    tasks = paired(ranks_of(lots.groupby(rows.codes).transform("min").to_numpy()), rows.codes)
    bound = [ranks_of(codes) for codes in (keys, subjects) if codes is not None]
    related = reduce(join_units, bound) if bound else None
    within, across = find_copies(X, sources, tasks, values, related)
    cells = paired(tasks, contents)
    units = nameless(across if related is None else join_units(related, across), cells)

    by_content = ordered_by(cells, values, units, -weights)
    cases = by_content[np.sort(np.unique(within[by_content], return_index=True)[1])]
    grouped = keys is not None or len(np.unique(units[cases])) < len(cases)
    shuffled = scramble(units[cases] if grouped else np.arange(len(cases)))
    cases = cases[np.lexsort((shuffled, tasks[cases]))]
    records = np.argsort(within[cases])[within]
    turns = np.argsort(by_content[np.argsort(records[by_content], kind="stable")])

    shares = weights / np.bincount(across[cases])[across]
    extras = {"gaps": gaps, "weight": shares, "record": records, "turn": turns}
    extras["doubted"] = np.zeros(len(rows), bool)
    if grouped:  # a unit goes by the key of one of its groups, by which later rows can join it
        named = rows.positions if keys is None else keys
        extras["group"] = named[by_content[np.unique(units[by_content], return_index=True)[1]]][
            units
        ]
    draws = np.argsort(scramble(np.arange(len(cases))))
    originals = cases[np.sort(draws[np.unique(across[cases][draws], return_index=True)[1]])]
    return replace(rows, extras=extras | unplaced(len(rows))), originals


def fit_model(
    rows: Rows,
    originals: Array,
    layout: tuple[Array, Array],
    target: Target,
    shares: bool,
    learner: Learner | None,
    tick: Callable[[], None],
) -> Fitted:
    """Fit a model to what `arrange` gave. `layout` has each feature's column and kind."""
    sample, n_tasks = rows.take(thinned(originals, _SCALING_ROWS)), len(rows.tasks)
    views = Views.learn(sample.X, sample.extras["gaps"], *layout)
    counts, borrows = np.full(n_tasks, _LISTED), np.full(n_tasks, shares and n_tasks > 1)
    index = NeighborIndex(rows, counts, borrows, labels_agree=shares, isolated=not shares)
    blank = Model(index, views, [], np.ones((1, len(views.variances))), target)
    with until(deadline(), _SEARCH_SHARE):
        blank, pilot = prepare_target(blank, originals)
        originals = originals[~blank.rows.extras["doubted"][originals]]
        learned = learn_members(blank, originals, learner, pilot)
    model = _within_time(learned.model.laid_out(blank.cases))
    scores = hold_out(model)
    tick()
    if len(originals) <= _CROSSED_ROWS:
        scores = _cross_fit(model, originals, learner, scores)
    tick()
    model = calibrate(model, scores)
    return Fitted(learned._replace(model=model), [known for known, *_ in scores])


def hold_out(model: Model, by_task: bool = True) -> list[list[HeldOut]]:
    """Hold out each pool's units, and then its tasks if it has several."""

    def score(home: int) -> list[HeldOut]:
        pool = model.pool(home)
        if not (by_task and np.ptp(pool.rows.codes)):
            return pool.hold_out(pool.units)
        known, new = pool.hold_out(pool.units, pool.rows.codes)
        return [known, new._replace(by_task=True)]

    return thread_map(score, model.cases)


def calibrate(model: Model, scores: list[list[HeldOut]]) -> Model:
    """Return the model with the calibration and the confidences that held-out cases give."""
    known, new = [it[0] for it in scores], [found for it in scores for found in it[1:]]
    target = model.target.calibrated(known, new)
    return model.with_target(target, learn_trust(known, target))


def _cross_fit(
    model: Model, originals: Array, learner: Learner | None, scores: list[list[HeldOut]]
) -> list[list[HeldOut]]:
    """Give each half of the held-out cases the means of members that the other half taught.

    Members that were learned from a row's label flatter it, even with the row left out of the
    posterior. Where one half has enough cases to calibrate by, only it is returned.
    """
    odd, done = np.zeros((2, len(model.rows)), bool)
    for home, cases in model.cases.items():
        odd[cases] = model.pool(home).units % 2 == 1
    if not odd[originals].any() or odd[originals].all():
        return scores
    scored = [cases[it[0].cases] for cases, it in zip(model.cases.values(), scores, strict=True)]
    for half in (odd, ~odd):
        if out_of_time() or done[originals].sum() >= _ENOUGH_HELD_OUT:
            break
        with until(deadline(), _SEARCH_SHARE):
            blind = learn_members(model, originals[~half[originals]], learner and quiet(learner))
        honest, done = hold_out(replace(blind.model, dtype=np.float32)), done | half
        for rows, ours, theirs in zip(scored, scores, honest, strict=True):
            for old, new in zip(ours, theirs, strict=True):
                old.mean[half[rows]] = new.mean[half[rows]]
    if not done.any():
        return scores
    pools = zip(scored, scores, strict=True)
    return [[it.take(done[rows]) for it in found] for rows, found in pools if done[rows].any()]


def _within_time(model: Model) -> Model:
    """Return the model with no more lenders than the time allows, judged by one of them."""
    if deadline() == inf or COMMON not in model.cases or model.pool(COMMON).layout.n_lenders < 2:
        return model
    posterior: Any = model.pool(COMMON).posteriors[0]
    posterior.lend(0)  # the first call also factorises the inducing covariance
    start = now()
    posterior.lend(0)
    each = _LENDER_PASSES * len(model.members) * (now() - start) / thread_count() + 1e-9
    extras = model.rows.extras
    lends = extras["lends"] & (extras["block"] < max((deadline() - now()) / each - 1, 1))
    return model.with_extras(lends=lends)
