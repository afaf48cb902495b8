"""Lay cases out as a panel, solve it for each member, and score it on held-out cases."""

from dataclasses import replace
from functools import partial, reduce
from math import inf
from typing import NamedTuple

import numpy as np

from mtml.compute.arrays import Array, ranks_of
from mtml.compute.clock import deadline, now, out_of_time
from mtml.compute.rows import group_means, scramble
from mtml.compute.threads import thread_count, thread_map
from mtml.gp.blocks import inducing_count, lenders_first, posterior_blocks
from mtml.gp.posterior import Local, from_sums
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.panel import Panel

_PASSES = 2  # what a lender costs in all, against its sums


class HeldOut(NamedTuple):
    """For a panel's `scored` cases: each target's mean and deviation, had it not been seen."""

    mean: Array
    deviation: Array


def solve(model: Ensemble, cases: Array, score: bool = False) -> tuple[Panel, list[HeldOut]]:
    """Return the panel of these cases.

    With `score`, also hold out each case or group, and then each task if there are several.
    """
    panel, found = _lay_out(model, cases), []
    if len(panel.blocks) == 1:
        nothing = np.zeros((0, 0)), np.zeros((0, len(panel.columns) + 1))
        panel.solutions.extend(from_sums(*nothing, 1) for _ in model.members)
        lenders = [[model.local(panel, number, 0)] for number in range(len(model.members))]
        found = thread_map(lambda it: finish_lenders(model, panel, *it, score), enumerate(lenders))
    else:
        panel = _within_time(model, panel)
        for number in range(len(model.members)):  # one at a time, since its lenders are kept
            kept, sums = lend(model, panel, number)
            panel.solutions.append(from_sums(*sums, len(panel.blocks)))
            found.append(finish_lenders(model, panel, number, kept, score))
        finish_others(model, panel)
    return panel, scores_of(model, panel, found) if score else []


def _lay_out(model: Ensemble, cases: Array) -> Panel:
    """Return a panel with its blocks and inducing points, and no solutions yet."""
    tasks, groups = model.tasks_of(cases), model.cases.groups
    rest = *model.outline(cases), not np.ptp(tasks)
    place = partial(model.place, cases=cases)
    found = posterior_blocks(tasks, None if groups is None else groups[cases], place)
    if len(found) == 1:
        return Panel([cases], 1, cases[:0], np.zeros((1, 0)), *rest)
    parts, n_lenders = lenders_first([cases[rows] for rows in found], len(cases) / len(model.cases))
    shuffled = cases[np.argsort(scramble(np.arange(len(cases))))]
    inducing = shuffled[: inducing_count(len(model.cases))].copy()
    return Panel(parts, n_lenders, inducing, np.array(thread_map(model.centre, parts)), *rest)


def _within_time(model: Ensemble, panel: Panel) -> Panel:
    """Return the panel with no more lenders than the time allows, judged by one of them."""
    if deadline() == inf:
        return panel
    model.inducing(panel, 0, False)
    start = now()
    lend(model, replace(panel, n_lenders=1), 0)
    each = _PASSES * len(model.members) * (now() - start) / thread_count() + 1e-9
    return replace(panel, n_lenders=int(np.clip((deadline() - now()) / each, 1, panel.n_lenders)))


def lend(model: Ensemble, panel: Panel, number: int) -> tuple[list[Local], tuple[Array, Array]]:
    """Return a member's lenders, and the total of their sums."""

    def some(blocks: range) -> tuple[list[Local], Array, Array]:
        kept, tightening, pull = (
            [],
            np.zeros((size, size)),
            np.zeros((size, len(panel.columns) + 1)),
        )
        for block in blocks:
            cases = panel.blocks[block]
            kept.append(model.built(panel, number, block, model.features_of(cases)))
            more = kept[-1].sums(model.centred(panel, cases))
            tightening += more[0]
            pull += more[1]
        return kept, tightening, pull

    size, everyone = len(model.inducing(panel, number, False).whitener), range(panel.n_lenders)
    step = 1 + len(everyone) // 8  # each part holds a sum of its own
    parts = thread_map(
        some, [everyone[start : start + step] for start in everyone[::step]] or [everyone]
    )
    kept, tightenings, pulls = zip(*parts, strict=True)
    return [local for part in kept for local in part], (
        reduce(np.add, tightenings),
        reduce(np.add, pulls),
    )


def finish_lenders(
    model: Ensemble, panel: Panel, number: int, lenders: list[Local], score: bool
) -> list[list[tuple[Array, Array]]]:
    """Fill in the lenders' coefficients. Return each one's held-out results, if it has any."""
    coefficients, spread, pull = panel.solutions[number]
    mean = spread @ pull

    def finish(block: int) -> list[tuple[Array, Array]]:
        local, Y = lenders[block], model.centred(panel, panel.blocks[block])
        coefficients[block] = found = local.coefficients(Y, mean)
        if not (score and model.members[number].calibrates):
            return []
        return local.held_out(Y, found[0], spread, _schemes(model, panel, panel.blocks[block]))

    return thread_map(finish, range(len(lenders)))


def finish_others(model: Ensemble, panel: Panel) -> None:
    """Fill in the coefficients of the blocks that do not lend."""

    def finish(block: int) -> None:
        if out_of_time():  # the block's first query will solve it
            return
        cases = panel.blocks[block]
        features, Y = model.features_of(cases), model.centred(panel, cases)
        for number, (solution, mean) in enumerate(zip(panel.solutions, means, strict=True)):
            local = model.built(panel, number, block, features)
            solution.coefficients[block] = local.coefficients(Y, mean)

    means = [solution.spread @ solution.pull for solution in panel.solutions]
    thread_map(finish, range(panel.n_lenders, len(panel.blocks)))


def scores_of(
    model: Ensemble, panel: Panel, by_member: list[list[list[tuple[Array, Array]]]]
) -> list[HeldOut]:
    """Average what `finish_lenders` gave for the members that calibrate."""
    cases, scores = panel.scored, []
    Y, weights = model.centred(panel, cases)[:, :-1], model.cases.weights[cases]
    total = model.cases.weights[panel.cases].sum()
    for scheme, units in enumerate(_schemes(model, panel, cases)):
        mean, variance = (
            np.mean(
                [
                    np.concatenate([it[scheme][part] for it in found])
                    for found in by_member
                    if found[0]
                ],
                axis=0,
            )
            for part in range(2)
        )
        # What is held out must leave the prior mean too, or a small task would predict itself.
        rest = total - unit_totals(weights[:, None], units)
        rest[rest < 1e-9 * total] = np.inf
        mean = mean[:, :-1] - (1 - mean[:, -1:]) * unit_totals(Y * weights[:, None], units) / rest
        scores.append(HeldOut(panel.offset + model.scale * mean, model.scale * np.sqrt(variance)))
    return scores


def unit_totals(values: Array, units: Array | None) -> Array:
    """Return, for each row, the sum of the rows in its unit. With None, each is a unit."""
    if units is None:
        return values
    codes = ranks_of(units)
    return (group_means(values, codes) * np.bincount(codes)[:, None])[codes]


def _schemes(model: Ensemble, panel: Panel, cases: Array) -> list[Array | None]:
    """Return the units to hold out: groups, or None for single cases; and then tasks."""
    groups = None if model.units is None else model.units[cases]
    return [groups] if panel.alone else [groups, model.tasks_of(cases)]
