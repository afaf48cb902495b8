"""Fit a model to encoded rows: find the cases, learn the members, and calibrate them."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from mtml.compute.arrays import Array, ranks_of, thinned
from mtml.compute.clock import deadline, now, out_of_time, until
from mtml.compute.rows import join_units, ordered_by, scramble
from mtml.compute.threads import thread_count, thread_map
from mtml.constraints.problem import content_ranks, nameless
from mtml.learners.base import Learner, quiet
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import Rows
from mtml.predictors.confidence import learn_trust
from mtml.predictors.model import COMMON, Model, unplaced
from mtml.predictors.pools import HeldOut
from mtml.predictors.recipes import Learned, learn_members, prepare_target
from mtml.predictors.repeats import find_copies, paired
from mtml.predictors.targets import Target
from mtml.predictors.views import Queries, Views

_LISTED = 5  # the neighbours that `kneighbors` gives by default
_SCALING_ROWS = 20_000
_CROSSED_ROWS = 12_000  # among more, one label sways the members too little to matter
_ENOUGH_HELD_OUT = 400
_SHARE_SPREAD = 0.45  # of the logarithm of a share, about its typical value
_LEAST_SHARE = 0.08
_SEARCH_SHARE = 0.4  # of a time budget
_LENDER_PASSES = 3  # what a lender costs in all, against its sums


class Effort(NamedTuple):
    """The short cuts that a rival in a comparison may take."""

    quick: bool = False  # members keep their typical shares, and are not learned again on halves
    alone: bool = False  # no task's labels weigh another's columns


def arrange(rows: Rows, subjects: list[Array], sources: Array) -> tuple[Rows, Array]:
    """Give rows the extras of a model. They come with "gaps", "weight" and any "group".

    Copies become one record, of the weight of one. Records take turns by task, with groups
    together, in a scramble that the rows' values decide. So a run of them is a fair sample, and
    neither names nor the user's order change anything. `subjects` are further codes that bind rows.
    Also return, in their turn, the cases to learn from: a record that several tasks list is one.
    """
    X, gaps, weights = rows.X, rows.extras["gaps"], rows.extras["weight"]
    keys = rows.extras.get("group")
    if gaps.any():  # an empty cell differs from one that holds the median
        X, sources = np.c_[X, gaps], np.r_[sources, sources.max() + 1 + np.arange(gaps.shape[1])]
    contents = content_ranks(X)
    values = rows.y if rows.classes is None else nameless(rows.y, contents)
    lots = pd.Series(scramble(paired(contents, ranks_of(values))))
    tasks = paired(ranks_of(lots.groupby(rows.codes).transform("min").to_numpy()), rows.codes)
    bound = [ranks_of(codes) for codes in (keys, *subjects) if codes is not None]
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
    extras = {**rows.extras, "weight": shares, "record": records, "turn": turns}
    extras["doubted"] = np.zeros(len(rows), bool)
    if grouped:  # a unit goes by the key of one of its groups, by which later rows can join it
        named = rows.positions if keys is None else keys
        firsts = by_content[np.unique(units[by_content], return_index=True)[1]]
        extras["group"] = named[firsts][units]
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
    effort: Effort,
) -> tuple[Learned, list[HeldOut]]:
    """Return a calibrated model of what `arrange` gave, and each pool's held-out cases.

    `layout` has each feature's column and kind.
    """
    sample, n_tasks = rows.take(thinned(originals, _SCALING_ROWS)), len(rows.tasks)
    views = Views.learn(Queries.of(sample), *layout)
    counts, borrows = np.full(n_tasks, _LISTED), np.full(n_tasks, shares and n_tasks > 1)
    index = NeighborIndex(rows, counts, borrows, labels_agree=shares, isolated=not shares)
    blank = Model(index, views, [], np.ones((1, len(views.variances))), target)
    with until(deadline(), _SEARCH_SHARE):
        blank, pilot = prepare_target(blank, originals, effort.alone)
        originals = originals[~blank.rows.extras["doubted"][originals]]
        learned = learn_members(blank, originals, learner, pilot, effort.alone)
    model = _within_time(learned.model.laid_out(blank.cases))
    tick()
    if effort.quick:  # the first member learns least from any one label, so it flatters least
        first = [model.members[0]._replace(mean_share=1.0)]
        scores = hold_out(replace(model, members=first, dtype=np.float32), by_task=False)
    else:
        scores = _cross_fit(model, originals, learner) if len(originals) <= _CROSSED_ROWS else []
        model, scores = _weigh_members(model, scores or hold_out(model))
    tick()
    model = calibrate(model, scores)
    return learned._replace(model=model), [known for known, *_ in scores]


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


def _cross_fit(model: Model, originals: Array, learner: Learner | None) -> list[list[HeldOut]]:
    """Hold out each half of the cases under members that the other half taught.

    Members that were learned from a row's label flatter it, even with the row left out of the
    posterior. Where one half has enough cases to calibrate by, only it is returned.
    """
    odd, done = np.zeros((2, len(model.rows)), bool)
    for home, cases in model.cases.items():
        odd[cases] = model.pool(home).units % 2 == 1
    scores: list[list[HeldOut]] = []
    for half in (odd, ~odd) if 0 < odd[originals].sum() < len(originals) else ():
        if out_of_time() or done[originals].sum() >= _ENOUGH_HELD_OUT:
            break
        with until(deadline(), _SEARCH_SHARE):
            blind = learn_members(model, originals[~half[originals]], learner and quiet(learner))
        # A half may have too few labels for the last member. The first then stands in.
        members = np.arange(len(model.members))
        members[members >= len(blind.model.members)] = 0
        found = hold_out(replace(blind.model, dtype=np.float32))
        found = [[it._replace(means=it.means[:, members]) for it in each] for each in found]
        for cases, earlier, later in zip(model.cases.values(), scores, found, strict=False):
            for old, new in zip(earlier, later, strict=True):
                kept = done[cases[new.cases]]
                new.means[kept], new.variance[kept] = old.means[kept], old.variance[kept]
        scores, done = found, done | half
    if scores and model.rows.classes is None:
        # Half the labels leave more noise unexplained, but a query's variance is the whole model's.
        own = hold_out(replace(model, members=model.members[:1], dtype=np.float32), by_task=False)
        logs = [
            np.log(ours[0].variance / it[0].variance) for ours, it in zip(own, scores, strict=True)
        ]
        factor = np.exp(np.concatenate(logs).mean())
        scores = [[it._replace(variance=factor * it.variance) for it in each] for each in scores]
    return [
        [it.take(done[cases[it.cases]]) for it in each]
        for cases, each in zip(model.cases.values(), scores, strict=False)
        if done[cases[each[0].cases]].any()
    ]


def _weigh_members(model: Model, scores: list[list[HeldOut]]) -> tuple[Model, list[list[HeldOut]]]:
    """Give members the shares that held-out cases favour, held near their typical ones."""
    typical = shares = np.array([member.mean_share for member in model.members])
    if len(typical) > 1:
        loss = model.target.loss_of([known for known, *_ in scores])

        def objective(logs: Array) -> float:
            return loss(softmax(np.log(typical) + logs)) + logs @ logs / (2 * _SHARE_SPREAD**2)

        shares = softmax(np.log(typical) + minimize(objective, 0 * typical, method="L-BFGS-B").x)
        shares[1:] *= shares[1:] >= _LEAST_SHARE  # each costs as much to ask as the first
        shares /= shares.sum()
        parts = zip(model.members, shares.tolist(), strict=True)
        model = replace(model, members=[it._replace(mean_share=w) for it, w in parts if w])
    return model, [[it._replace(mean=shares @ it.means) for it in each] for each in scores]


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
