"""A model whose rows stay on Dask workers, as one `Model` for each shard of tasks.

The members are learned from a sample. Each shard then solves its own blocks, and all that shards
exchange is their inducing rows and their lenders' sums.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mtml.columns.rows import read_weights
from mtml.compute.arrays import Array, Table, blocks, ranks_of, rows_by_code, thinned
from mtml.compute.rows import joined as joined_ids
from mtml.compute.rows import scramble, squared_distances, stacked
from mtml.compute.shards import Shards, lazily
from mtml.core.inputs import column_names, task_position
from mtml.core.sharding import Shard, Sharded, merged, rows_as_given
from mtml.core.state import stored
from mtml.core.tasks import SHARED, encode
from mtml.core.text import quote
from mtml.neighbors.privacy import private_classes
from mtml.neighbors.rows import Rows
from mtml.predictors.confidence import pooled_trust
from mtml.predictors.fitting import arrange, calibrate, hold_out
from mtml.predictors.model import COMMON, Model
from mtml.predictors.pools import Whole, inducing_points
from mtml.predictors.repeats import find_subjects
from mtml.predictors.scaling import mark_slips
from mtml.predictors.views import Queries

_SPREAD_ROWS = 2500  # of the sample, over all tasks alike
_CLOSE_ROWS, _CLOSE_TO_EACH = 3600, (30, 200)  # and from some tasks, to show how tasks differ
_CALIBRATING_SHARDS = 8


@stored("Shards", "rows")
class Parts(NamedTuple):
    """Where the rows are."""

    rows: Any  # as `Shards`; from a file there is only a list of them, and no other field
    models: Any = None  # as `Shards`
    bounds: Array = np.zeros(0)  # the first task of each shard
    sizes: Array = np.zeros(0)  # each task's number of rows, and last 0
    centres: Array = np.zeros(0)  # where each block lies
    holders: Array = np.zeros(0)  # each block's shard

    def ask(self, model: Model, question: Callable[..., Any], queries: Queries) -> Any:
        """Put a question to the shard with each query's task, or else with the nearest block."""
        self.models.require_workers()
        homes = (np.searchsorted(self.bounds, queries.tasks, side="right") - 1).clip(min=0)
        unseen = np.flatnonzero(queries.tasks == SHARED)
        for part in blocks(len(unseen), len(self.centres)) if len(self.centres) else ():
            Z = model.pool(COMMON).place(queries.take(unseen[part]))
            homes[unseen[part]] = self.holders[squared_distances(Z, self.centres).argmin(axis=1)]
        shards, rows = zip(*rows_by_code(homes), strict=True)
        # `pick` would issue each warning only once in the model's life.
        asked: Shards[Model] = Shards([self.models.parts[shard] for shard in shards])
        return _in_order(rows, asked.gather(question, Shards.each(map(queries.take, rows))))


def sample(
    found: Sharded, empty: Table, column: str | int | None, has_classes: bool
) -> tuple[dict[str, Any], Array]:
    """Return the arguments of a fit to a sample, and each task's total weight."""
    shards, names, sizes, _ = found
    close = np.minimum(sizes, np.clip(_CLOSE_ROWS // len(sizes), *_CLOSE_TO_EACH))
    turns = np.argsort(scramble(np.arange(len(sizes))))
    quotas = np.ceil(sizes * _SPREAD_ROWS / sizes.sum()).astype(int).clip(min=2)
    chosen = turns[np.cumsum(close[turns]) <= _CLOSE_ROWS]
    quotas[chosen] = np.maximum(close, quotas)[chosen]
    samples, weights = zip(*shards.gather(_sample_shard, quotas, has_classes), strict=True)
    if not (totals := np.sum(weights, axis=0)).all():
        raise ValueError(f"sample_weight is zero for all rows of task {quote(names[totals == 0])}.")
    whole = merged(*samples)
    X, vectors = whole.take(np.argsort(whole.vectors["position"]))
    positions, tasks = vectors.pop("position"), names[vectors.pop("task")]
    if column is None:
        return {"X": X, "tasks": tasks, "ids": positions} | vectors, totals
    place = task_position(column, column_names(empty), empty.shape[1])
    if isinstance(X, np.ndarray):
        X = np.insert(X, place, tasks, axis=1)
    else:
        X.insert(place, empty.columns[place], tasks)
    return {"X": X, "tasks": None, "ids": positions} | vectors, totals


def emptied(model: Model, size: int) -> Model:
    """Return a sample's model with none of its rows, as the start of one of `size` rows."""
    return model.with_store(replace(model.rows.take(np.arange(0)), n_given=size, n_first=size))


def solve(model: Model, rows: Shards[Rows], bounds: Array, size: int) -> tuple[Model, Parts]:
    """Return the sample's model, calibrated on the shards, and the shards' own models."""
    models, whole = rows.map(_lay_out, emptied(model, size)), None
    if model.shares:
        views = models.gather(_inducing)
        inducing = {name: stacked(*(it[name] for it in views)) for name in views[0]}
        private = None if model.rows.classes is None else private_classes(models.total(_count))
        whole = Whole(np.sort(model.pool(COMMON).columns), np.zeros(0), private, inducing)
        totals, *sums = models.total(_lend, whole)
        whole = whole._replace(totals=totals, sums=sums)
    models = models.map(_with_whole, whole)
    judges = models.pick(thinned(np.arange(len(models)), _CALIBRATING_SHARDS).tolist())
    targets, trusts = zip(*judges.gather(_judge), strict=True)
    centres, sizes = zip(*models.gather(_outline), strict=True)
    target = model.target.pooled(targets)
    if model.rows.classes is None:
        target = target.allowing(np.concatenate(models.gather(_extremes)))
    calibration = target, pooled_trust(trusts)
    # Kept without the fit's warnings, which every query would otherwise issue again.
    models = Shards.persist(lazily(Model.with_target, it, *calibration) for it in models.delayed())
    models.gather(bool)  # so that the fit has ended when it returns
    holders = np.repeat(np.arange(len(centres)), list(map(len, centres)))
    places = np.sum(sizes, axis=0), np.concatenate(centres), holders
    kept = replace(model.rows, n_given=size, n_first=size)
    model = model.with_target(*calibration).with_store(kept)
    return model, Parts(models.map(attrgetter("rows")), models, bounds, *places)


def joined(model: Model, parts: Sequence[Rows]) -> Model:
    """Return the ordinary model that predicts as the shards with these rows do."""
    starts = np.cumsum([0, *map(len, parts)])
    shift = np.repeat(starts[:-1], np.diff(starts))
    extras = {name: stacked(*(it.extras[name] for it in parts)) for name in parts[0].extras}
    extras |= {name: extras[name] + shift for name in ("record", "turn")}
    extras["block"] = ranks_of(extras["block"] + shift + starts[-1] * ~extras["lends"])
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(it, name) for it in parts])
        for name in ("X", "codes", "positions", "y")
    }
    rows = replace(parts[0], ids=joined_ids(*(it.names for it in parts)), extras=extras, **columns)
    return model.with_store(rows.take(np.argsort(rows.positions)))


def _with_whole(model: Model, whole: Whole | None) -> Model:
    """Return a shard's model with what it must know of the others."""
    return replace(model, whole=whole)


def _sample_shard(shard: Shard, quotas: Array, has_classes: bool) -> tuple[Shard, Array]:
    """Return some rows of each task, with every class; and each task's total weight."""
    tasks, vectors = shard.vectors["task"], shard.vectors
    with rows_as_given(shard):
        weights = read_weights(vectors.get("sample_weight"), len(tasks))
    labelled = np.flatnonzero(pd.notna(vectors["y"]) & (weights > 0))
    order = labelled[np.argsort(scramble(vectors["position"][labelled]))]
    chosen = [order[rows[: quotas[task]]] for task, rows in rows_by_code(tasks[order])]
    if has_classes:
        labels = encode(vectors["y"][order], "y", len(order))[1]
        chosen.append(order[np.unique(labels, return_index=True)[1]])
    rows = np.unique(np.concatenate(chosen))
    totals = np.bincount(tasks[labelled], weights[labelled], len(quotas))
    return shard.take(rows), totals


def _lay_out(rows: Rows, empty: Model) -> Model:
    rows = rows.take(np.argsort(rows.positions))
    subjects = [codes for _, codes in find_subjects(None, rows.ids, rows.codes)]
    rows, _ = arrange(rows, subjects, empty.views.sources)
    extras = {"group": rows.positions, **rows.extras}  # all shards have the sample's kinds
    extras = {name: extras[name] for name in empty.rows.extras}
    model = empty.with_store(replace(rows, extras=extras))
    if rows.classes is None:
        model = mark_slips(model, model.members[0].kernel, [model.target.scale])
    return model.laid_out(model.cases, share=len(rows) / rows.n_given)


def _inducing(model: Model) -> Any:
    rows = model.take_cases(model.cases[COMMON])
    return inducing_points(model.views, rows, alone=len(rows.tasks) == 1)


def _count(model: Model) -> Any:
    return model.rows.class_counts(model.cases[COMMON])


def _lend(model: Model, whole: Whole) -> tuple[Any, ...]:
    pool = _with_whole(model, whole).pool(COMMON)
    return pool.task_totals[2].sum(axis=0), *(posterior.sums for posterior in pool.posteriors)


def _judge(model: Model) -> tuple[Any, Any]:
    model = calibrate(model, hold_out(model, by_task=False))
    return model.target, model.trust


def _extremes(model: Model) -> Array:
    return np.quantile(model.rows.y[~model.rows.extras["doubted"]], [0, 1])


def _outline(model: Model) -> tuple[Array, Array]:
    """Return where a shard's blocks lie, and its number of rows in each task."""
    centres = model.pool(COMMON).centres if model.shares else np.zeros((0, 0))
    return centres, np.bincount(model.rows.codes, minlength=len(model.rows.tasks) + 1)


def _in_order(rows: Sequence[Array], answers: Sequence[Any]) -> Any:
    """Put the shards' answers in the order of the queries."""
    if isinstance(answers[0], tuple):
        return tuple(_in_order(rows, parts) for parts in zip(*answers, strict=True))
    if isinstance(answers[0], pd.DataFrame):
        lines = (it.assign(row=asked[it["row"]]) for asked, it in zip(rows, answers, strict=True))
        return pd.concat(lines).sort_values(["row", "rank"], ignore_index=True)
    return np.concatenate(answers)[np.argsort(np.concatenate(rows))]
