"""An ensemble in parts, each with the rows of some tasks: building them, and joining them.

A part ends with *anchors*: the inducing rows and a row of each class, which all parts have in
common. They belong to no task and to no block.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mtml.compute.arrays import Array, ranks_of, rows_by_code
from mtml.core.state import stored
from mtml.core.tasks import SHARED
from mtml.gp.blocks import lenders_first, posterior_blocks
from mtml.gp.posterior import Solution
from mtml.neighbors.editing import joined
from mtml.neighbors.index import NeighborIndex
from mtml.predictors.cases import Cases
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.panel import Panel
from mtml.predictors.repeats import find_subjects, join_units
from mtml.predictors.solving import HeldOut, finish_lenders, finish_others, lend, scores_of, solve


@stored("Parts", "ensembles")
class Parts(NamedTuple):
    """Each shard's ensemble, the first task of each, and its blocks' centres and shards."""

    ensembles: Any  # Shards; a list when it comes from a file
    bounds: Array = np.zeros(0)
    centres: Array = np.zeros(0)
    holders: Array = np.zeros(0)


class Rows(NamedTuple):
    """Encoded rows. `targets` holds class codes or numbers."""

    X: Array
    gaps: Array
    tasks: Array
    targets: Array
    weights: Array
    keys: Array | None
    ids: Array
    positions: Array


def anchors_of(model: Ensemble, count: int) -> Ensemble:
    """Return an ensemble with only anchors for rows and, if it shares, a panel of no blocks."""
    everything = np.arange(len(model.cases))
    columns, offset = model.outline(everything)
    shares, index = bool(model.index.labels_agree), model.index
    inducing = np.random.default_rng(0).permutation(everything)[: count * shares]
    cases = np.append(inducing, columns)
    rows, places = model.cases.rows[cases], np.arange(len(cases))
    private = index.private_among(model.cases.rows) if shares and index.labels is not None else None
    index = _with_rows(
        replace(index, borrows=0 * index.borrows > 0, private=private), index.X[rows],
        np.full(len(rows), SHARED),
        index.targets[rows], index.row_ids()[rows], index.row_positions()[rows],
    )  # fmt: skip
    ones, alone = np.ones(len(rows)), len(index.tasks) == 1
    anchors = Cases(places, model.cases.gaps[cases], ones, None, None, places, ones)
    panel = Panel(
        [], 0, places[: len(inducing)], np.zeros(0), places[len(inducing) :], offset, alone
    )
    return replace(model, index=index, cases=anchors, panels=[panel] * shares)


def lay_out_part(anchors: Ensemble, rows: Rows, share: float) -> Ensemble:
    """Return the part of some rows, which are this share of all, with no solutions yet."""
    subjects = next((codes for _, codes in find_subjects(None, rows.ids, rows.tasks)), None)
    cases, _ = Cases.of(*rows[:6], subjects, anchors.features.sources)
    unit = rows.weights.mean()  # undoes the scaling to this part's mean
    cases = replace(cases, weights=cases.weights * unit, shares=cases.shares * unit)
    own, held = np.arange(len(cases)), anchors.index
    index = _with_rows(
        held, np.vstack([rows.X, held.X]), np.append(rows.tasks, held.codes),
        np.append(rows.targets, held.targets), joined(rows.ids, held.row_ids()),
        np.append(rows.positions, held.row_positions()),
    )  # fmt: skip
    cases = cases.with_rows(anchors.cases.gaps, anchors.cases.weights, None)
    model = replace(anchors, index=index, cases=cases)
    if not anchors.panels:
        return model
    groups = None if cases.groups is None else cases.groups[own]
    found = posterior_blocks(model.tasks_of(own), groups, lambda some: model.place(some, own))
    (blocks, n_lenders), common = lenders_first(found, share), anchors.panels[0]
    panel = replace(
        common, blocks=blocks, n_lenders=n_lenders, centres=np.array([*map(model.centre, blocks)]),
        inducing=len(own) + common.inducing, columns=len(own) + common.columns,
    )  # fmt: skip
    return replace(model, panels=[panel])


def sums_of(part: Ensemble) -> tuple[tuple[Array, Array], ...]:
    """Return what a part's lenders tell each member about the inducing rows."""
    return tuple(lend(part, part.panels[0], number)[1] for number in range(len(part.members)))


def solve_part(part: Ensemble, shared: list[Solution]) -> tuple[Ensemble, list[list[HeldOut]]]:
    """Return a part that can predict, given all parts' sums, and its held-out scores."""
    if not part.panels:
        own = np.flatnonzero(part.tasks_of(np.arange(len(part.cases))) != SHARED)
        tasks, circles = zip(*rows_by_code(part.tasks_of(own)), strict=True)
        panels, scores = zip(*(solve(part, own[rows], True) for rows in circles), strict=True)
        homes = np.full(len(part.homes), -1)
        homes[list(tasks)] = np.arange(len(tasks))
        return replace(part, panels=list(panels), homes=homes), list(scores)
    blank: list = [None] * len(part.panels[0].blocks)
    panel = replace(part.panels[0], solutions=[it._replace(coefficients=[*blank]) for it in shared])
    part, found = replace(part, panels=[panel]), []
    for number in range(len(part.members)):
        lenders = [
            part.built(panel, number, block, part.features_of(cases))
            for block, cases in enumerate(panel.blocks[: panel.n_lenders])
        ]
        found.append(finish_lenders(part, panel, number, lenders, True))
    finish_others(part, panel)
    return replace(part), [scores_of(part, panel, found)]


def join_parts(anchors: Ensemble, parts: list[Ensemble]) -> Ensemble:
    """Return the ordinary ensemble that predicts as the parts do."""
    n_anchors, indexes = len(anchors.cases), [part.index for part in parts]
    positions = np.concatenate([it.row_positions()[:-n_anchors] for it in indexes])
    order = np.argsort(positions)
    places = np.argsort(order)

    def by_row(arrays: list[Array]) -> Array:
        return by_case(arrays)[order]

    def by_case(arrays: list[Array]) -> Array:
        mixed = len({array.dtype.kind for array in arrays}) > 1
        return np.concatenate([it[:-n_anchors] for it in arrays], dtype=object if mixed else None)

    columns = zip(*((it.X, it.codes, it.targets, it.row_ids()) for it in indexes), strict=True)
    X, codes, targets, ids = (by_row(list(arrays)) for arrays in columns)
    index = _with_rows(
        replace(anchors.index, private=None), X, codes, targets, ids, positions[order]
    )
    row_starts = np.cumsum([0, *(len(it.codes) - n_anchors for it in indexes)])
    starts = np.cumsum([0, *(len(part.cases) - n_anchors for part in parts)])
    each = [(part.cases, row_starts[i], starts[i]) for i, part in enumerate(parts)]
    keys = groups = None
    if any(it.groups is not None for it, _, _ in each):
        keys, groups = _joined_groups([it for it, _, _ in each], n_anchors)
    cases = Cases(
        places[by_case([it.rows + start for it, start, _ in each])],
        by_case([it.gaps for it, _, _ in each]),
        by_case([it.weights for it, _, _ in each]),
        groups,
        keys,
        by_row([np.where(it.owners < 0, -1, it.owners + start) for it, _, start in each]),
        by_row([it.shares for it, _, _ in each]),
    )
    if anchors.panels:
        moved = cases.owners[np.searchsorted(positions[order], anchors.index.row_positions())]
        panel = _common_panel(anchors.panels[0], [p.panels[0] for p in parts], starts, moved)
        return replace(anchors, index=index, cases=cases, panels=[panel])
    panels: list[Panel] = []
    homes = np.full(len(anchors.homes), -1)
    for part, start in zip(parts, starts, strict=False):
        homes = np.where(part.homes < 0, homes, part.homes + len(panels))
        panels += [
            replace(
                it, blocks=[start + block for block in it.blocks], inducing=start + it.inducing,
                columns=start + it.columns,
            )
            for it in part.panels
        ]  # fmt: skip
    return replace(anchors, index=index, cases=cases, panels=panels, homes=homes)


def _joined_groups(parts: list[Cases], n_anchors: int) -> tuple[Array, Array]:
    """Return the keys and codes of all parts' groups. Only one with a key can span parts."""
    keys, codes = [], []
    for number, part in enumerate(parts):
        own = np.arange(len(part) - n_anchors)
        keys.append(0 * own if part.group_keys is None else part.group_keys[own])
        codes.append((own if part.groups is None else part.groups[own]) * len(parts) + number)
    every, local = np.concatenate(keys), ranks_of(np.concatenate(codes))
    return every, join_units(local, np.where(every == 0, local + len(every), ranks_of(every)))


def _common_panel(common: Panel, panels: list[Panel], starts: Array, moved: Array) -> Panel:
    """Return one panel of the parts' blocks, lenders first. `moved` has each anchor's case."""
    order = sorted(
        (block >= panel.n_lenders, part, block)
        for part, panel in enumerate(panels)
        for block in range(len(panel.blocks))
    )
    solutions = [
        it._replace(coefficients=[panels[p].solutions[member].coefficients[b] for _, p, b in order])
        for member, it in enumerate(panels[0].solutions)
    ]
    return replace(
        common,
        blocks=[starts[part] + panels[part].blocks[block] for _, part, block in order],
        n_lenders=sum(panel.n_lenders for panel in panels),
        inducing=moved[common.inducing],
        centres=np.array([panels[part].centres[block] for _, part, block in order]),
        columns=moved[common.columns],
        solutions=solutions,
    )


def _with_rows(
    index: NeighborIndex, X: Array, codes: Array, targets: Array, ids: Array, positions: Array
) -> NeighborIndex:
    """Return an index with these rows in place of its own."""
    labels, values = (None, targets) if index.labels is None else (targets, None)
    return replace(
        index, X=X, codes=codes, labels=labels, values=values, ids=ids, positions=positions
    )
