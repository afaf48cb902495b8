"""Say which training rows, and which columns, stand behind a prediction."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.columns.column import COMPONENT, LEVEL, SKETCH, Column
from mtml.compute.arrays import Array, thinned
from mtml.core.tasks import SHARED
from mtml.predictors.model import Model
from mtml.predictors.views import Queries, Views

_NOTABLE = 0.05  # of what makes two rows alike
_NEAR = 0.125  # of the mean squared distance between rows, in one column
_NEAR_VECTORS = 0.7
_COMMON = 0.8  # of the rows: a value that more have makes none alike
_HEADINGS = ["row", "rank", "place", "weight", "columns", "values", "borrowed"]


def column_importances(model: Model) -> Array:
    """Return each column's share of the squared distance, averaged over the fit's tasks."""
    parts = model.relevance[: model.rows.n_fitted or None] * model.views.variances
    shares = (parts / parts.sum(axis=1, keepdims=True)).mean(axis=0)
    return np.bincount(model.views.plain_sources, shares)


def describe_clocks(model: Model, columns: list[Column]) -> list[str]:
    """Say which dates have a trend or a cycle that is carried forward."""
    views, found = model.views, dict[Hashable, list[str]]()
    for name in views.clocks_in(model.members[0].kernel):
        column = columns[source := views.sources[feature := views.clocks[name].start]]
        place = feature - views.sources.searchsorted(source)
        what = f"a cycle over the {column.cycles[place // 2]}" if place else "a level and a trend"
        found.setdefault(column.name, []).append(what)
    return [
        f"From the dates in {name!r}, it carries forward {', and '.join(parts)}."
        for name, parts in found.items()
    ]


def explain(
    model: Model,
    queries: Queries,
    columns: list[Column],
    n_rows: int,
    n_columns: int,
    other_tasks: bool,
) -> pd.DataFrame:
    """Return a table of each query's weightiest training rows, and what they have in common."""
    rows, views, variances = model.rows, model.views, model.views.variances
    features = np.arange(len(variances))
    sources = sparse.csr_array((np.ones(len(features)), (features, views.plain_sources)))
    lines: list[tuple] = []
    for batch in model.batches(queries):
        positions, influence = batch.influence()
        places, are_rows = rows.positions.searchsorted(positions), positions >= 0
        plain = views.plain(batch.queries.X, batch.queries.gaps)
        some = batch.rows.take(thinned(np.arange(len(batch.rows)), 100))
        sample = views.plain(some.X, some.extras["gaps"])
        for asked, query, weights in zip(batch.asked, plain, influence, strict=True):
            own = are_rows & (rows.codes[places] == queries.tasks[asked])
            borrowed = np.abs(weights[~own]).sum() / (np.abs(weights).sum() or 1)
            listed = np.flatnonzero(are_rows if other_tasks else own)
            # Rounding must not order rows that weigh the same.
            best = listed[np.argsort(-weights[listed].round(12), kind="stable")[:n_rows]]
            others = views.plain(rows.X[places[best]], rows.extras["gaps"][places[best]])
            scales = model.relevance[np.where(own[best], queries.tasks[asked], SHARED)]
            # How much nearer than a typical row each one is, column by column.
            likeness = (scales * (query**2 + variances - (others - query) ** 2)) @ sources
            known = ~(queries.gaps[asked] | rows.extras["gaps"][places[best]])
            everyones = _agree(views, sources, sample, query).mean(axis=0) > _COMMON
            likeness *= known & _agree(views, sources, others, query) & ~everyones
            for rank, (case, alike) in enumerate(zip(best, likeness, strict=True), 1):
                chosen, cells = _leading(alike, n_columns), rows.X[places[case]]
                names = [columns[i].name for i in chosen]
                values = [_value(columns[i], cells[views.sources == i]) for i in chosen]
                lines.append((asked, rank, places[case], weights[case], names, values, borrowed))
            if not len(best):
                lines.append((asked, 0, -1, np.nan, [], [], borrowed))
    table = pd.DataFrame(lines, columns=_HEADINGS)
    places = table.pop("place").to_numpy(np.intp)
    for number, (name, cells) in enumerate(rows.described(places).items(), 2):
        named = cells if (places >= 0).all() else np.where(places < 0, np.array(None), cells)
        table.insert(number, name, named)
    return table.sort_values(["row", "rank"], ignore_index=True)


def _agree(views: Views, sources: Any, rows: Array, query: Array) -> Array:
    """Mark the columns in which each row has the query's level, or nearly its value."""
    squares, kinds = np.square(rows - query), views.plain_kinds
    nearness = np.where(np.isin(kinds, (COMPONENT, SKETCH)), _NEAR_VECTORS, _NEAR)
    limits = nearness * 2 * views.variances
    return ((squares * (kinds == LEVEL)) @ sources == 0) & (squares @ sources <= limits @ sources)


def _leading(likeness: Array, count: int) -> list[int]:
    best = np.argsort(-likeness, kind="stable")[:count]
    return [i for i in best if likeness[i] > _NOTABLE * max(likeness[best[0]], 0)]


def _value(column: Column, features: Array) -> Any:
    """Return a cell from its features; None for a vector or a text."""
    if column.levels:
        return column.levels[int(features[-len(column.levels) :].argmax())]
    if column.role == "date":
        return pd.Timestamp(features[0], unit="D").round("s")
    return float(features[0]) if column.role == "number" else None
