"""Fit an automatic model on Dask workers, where its rows then stay."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from mtml.columns.rows import read_weights
from mtml.compute.arrays import Array, Table, rows_by_code, thinned
from mtml.compute.rows import scramble
from mtml.compute.shards import Shards, lazily
from mtml.constraints.checks import read_task_weights
from mtml.core.inputs import column_names, task_position
from mtml.core.sharding import Shard, by_task, empty_like, merged, rows_as_given
from mtml.core.snapshots import snapshot
from mtml.core.tasks import codes_in, encode
from mtml.core.text import quote
from mtml.fitting.progress import progress
from mtml.gp.blocks import EXACT_ROWS, inducing_count
from mtml.gp.posterior import Solution, from_sums
from mtml.predictors.confidence import Trust, pooled_trust
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.fitting import TableFit
from mtml.predictors.parts import Parts, Rows, anchors_of, lay_out_part, solve_part, sums_of

_SPREAD_ROWS = 2500  # of the sample, over all tasks alike
_CLOSE_ROWS, _CLOSE_TO_EACH = 3600, (30, 200)  # and from some tasks, to show how tasks differ
_CALIBRATING_SHARDS = 8


class ShardedFit(TableFit):
    """Its `_lay_out` and `_solve_part` run on the workers, on a copy that holds only anchors."""

    def _fit_shards(
        self, X: Any, y: Any, tasks: Any, ids: Any, sample_weight: Any, groups: Any
    ) -> None:
        """Fit the metrics and kernels on a sample, and then the posterior where the rows are."""
        self._require_targets(y)
        extras = {"sample_weight": sample_weight, "groups": groups, "ids": ids}
        with progress("Fitting on shards", 4, self.verbose) as tick:
            shards, names, sizes, bounds = by_task(X, y, tasks, self.task_column, extras)
            close = np.minimum(sizes, np.clip(_CLOSE_ROWS // len(sizes), *_CLOSE_TO_EACH))
            turns = np.argsort(scramble(np.arange(len(sizes))))
            quotas = np.ceil(sizes * _SPREAD_ROWS / sizes.sum()).astype(int).clip(min=2)
            chosen = turns[np.cumsum(close[turns]) <= _CLOSE_ROWS]
            quotas[chosen] = np.maximum(close, quotas)[chosen]
            has_classes = is_classifier(self)
            samples, totals = zip(*shards.gather(_sample, quotas, has_classes), strict=True)
            tick()
            self._fit_sample(empty_like(X), samples, names, np.sum(totals, axis=0), sizes.sum())
            tick()

            count = inducing_count(max(sizes.sum(), EXACT_ROWS + 1))
            anchors = anchors_of(self._ensemble, count)
            self._ensemble, self._index = anchors, anchors.index
            self.borrows_ = anchors.index.borrows
            light, solutions = snapshot(self), []
            laid = shards.map(light._lay_out, int(sizes.sum()))  # noqa: SLF001
            if anchors.panels:
                solutions = [from_sums(*sums, 0) for sums in laid.total(sums_of)]
            tick()
            solved = laid.map(light._solve_part, solutions)  # noqa: SLF001
            # Kept without the fit's warnings, which every query would otherwise issue again.
            ensembles = Shards.persist(lazily(itemgetter(0), it) for it in solved.delayed())
            centres = solved.gather(itemgetter(1))
            judges = solved.pick(thinned(np.arange(len(solved)), _CALIBRATING_SHARDS).tolist())
            calibrations, trusts = zip(*judges.gather(itemgetter(2, 3)), strict=True)
            ensembles.gather(bool)  # so that the fit has ended when it returns
            tick()
        self._calibration = [self._pooled_calibration(calibrations), self._calibration[1]]
        self._trust = pooled_trust(trusts)
        holders = np.repeat(np.arange(len(centres)), list(map(len, centres)))
        self._parts = Parts(ensembles, bounds, np.concatenate(centres), holders)

    def _fit_sample(
        self, empty: Table, samples: tuple[Shard, ...], names: Array, totals: Array, size: int
    ) -> None:
        """Fit the model on the sample, and give it all rows' positions and weights."""
        if not totals.all():
            raise ValueError(
                f"sample_weight is zero for all rows of task {quote(names[totals == 0])}."
            )
        X, vectors = merged(*samples)
        order = np.argsort(vectors["position"])
        X, vectors = X.take(order, axis=0), {name: v[order] for name, v in vectors.items()}
        positions = vectors.pop("position")
        tasks: Any = names[vectors.pop("task")]
        if self.task_column is not None:
            X, tasks = _with_task_column(X, empty, self.task_column, tasks), None
        self._fit_table(X, tasks=tasks, **({"ids": positions} | vectors))
        index = replace(
            self._ensemble.index,
            positions=positions[self._index.row_positions()],
            n_given=int(size),
            n_first=int(size),
        )
        self._ensemble = self._ensemble.updated(index=index)
        by_task = read_task_weights(self.task_weight, names)
        by_task = 1 / totals if by_task is None else by_task
        self._weight_scale = float(totals.sum() / size)
        self._task_weights = np.append(by_task * totals.sum() / (by_task @ totals), 1.0)
        if len(X) < size:
            self.encoder_.notes_.insert(0, f"Looked at a sample of {len(X):,} of {size:,} rows.")
            self._restored()

    def _lay_out(self, shard: Shard, size: int) -> Ensemble:
        vectors, anchors = shard.vectors, self._ensemble
        with rows_as_given(shard):
            beside = {name: vectors.get(name) for name in ("sample_weight", "groups")}
            table = self._named(shard.X).reset_index(drop=True)
            rows = self._read_labelled(table, vectors["y"], **beside)
        X, gaps, y = rows.features, rows.gaps, rows.y
        if anchors.index.classes is not None:
            found, codes = encode(y, "y", len(y))
            y = codes_in(anchors.index.classes, found)[codes]
        tasks, positions = (vectors[name][rows.positions] for name in ("task", "position"))
        weights = rows.weights * (rows.scale or 1) / self._weight_scale * self._task_weights[tasks]
        ids = vectors.get("ids", vectors["position"])[rows.positions]
        given = Rows(X, gaps, tasks, y, weights, rows.groups, ids, positions)
        return lay_out_part(anchors, given, len(X) / size)

    def _solve_part(
        self, part: Ensemble, solutions: list[Solution]
    ) -> tuple[Ensemble, Array, Array, Trust]:
        """Return the solved part, its blocks' centres, and what its held-out rows show."""
        part, scores = solve_part(part, solutions)
        calibration = self._calibrate(part, [found[:1] for found in scores])
        centres = part.panels[0].centres if solutions else np.zeros((0, 0))
        return part, centres, calibration[0], self._learn_trust(part, scores, calibration[0])

    def _pooled_calibration(self, parts: Sequence[Array]) -> Array:
        """Return one calibration for known tasks, from those of several shards."""
        return np.mean(parts, axis=0)


def _sample(shard: Shard, quotas: Array, has_classes: bool) -> tuple[Shard, Array]:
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
    return Shard(shard.X.take(rows, axis=0), {k: v[rows] for k, v in vectors.items()}), totals


def _with_task_column(X: Table, empty: Table, column: str | int, tasks: Array) -> Table:
    place = task_position(column, column_names(empty), empty.shape[1])
    if isinstance(X, np.ndarray):
        return np.insert(X, place, tasks, axis=1)
    X = X.copy()
    X.insert(place, empty.columns[place], tasks)
    return X
