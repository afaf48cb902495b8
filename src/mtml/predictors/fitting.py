"""The options of an automatic model, and its fit to a table in memory."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from mtml.columns.checks.findings import Finding, report
from mtml.columns.checks.table import check_rows
from mtml.columns.encoder import TableEncoder, feature_layout
from mtml.columns.rows import Rows
from mtml.compute.arrays import Array, Table, thinned
from mtml.compute.threads import thread_budget
from mtml.constraints.checks import read_task_weights
from mtml.core.options import Seed, TaskWeight
from mtml.core.state import with_options
from mtml.core.tasks import read_tasks
from mtml.fitting.progress import progress
from mtml.learners.base import Learner
from mtml.neighbors.index import NeighborIndex
from mtml.predictors.assembly import fit_ensemble, prepared
from mtml.predictors.cases import Cases
from mtml.predictors.confidence import Trust, Verdicts, learn_trust
from mtml.predictors.ensemble import Ensemble
from mtml.predictors.features import Features
from mtml.predictors.metric import exposed
from mtml.predictors.repeats import find_subjects, join_units
from mtml.predictors.solving import HeldOut
from mtml.predictors.updates import UpdatableEnsemble

_LISTED = 5  # the neighbours that `kneighbors` gives by default
_SCALING_ROWS = 20_000


@with_options
class TableFit(UpdatableEnsemble):
    """Learns an ensemble. A subclass says what its targets are, and how to calibrate it."""

    _state: ClassVar = {"calibration": "_calibration", "trust": "_trust"}

    _checks = True  # whether to check the data, and warn

    task_column: str | int | None = None
    columns: Mapping[Hashable, Any] | None = None
    missing_codes: Sequence[Any] | Mapping[Hashable, Any] | None = None
    encoder: TableEncoder | None = None
    metric: Learner | None = None
    shared_labels: str | bool = "auto"
    borrow_neighbors: str | bool = "auto"
    handle_unknown: str = "error"
    task_weight: TaskWeight = None
    time_budget: float | None = None
    n_jobs: int | None = None
    random_state: Seed = None
    verbose: bool = False

    def _fit_table(
        self, X: Table, y: Any, tasks: Any, ids: Any, sample_weight: Any = None, groups: Any = None
    ) -> None:
        rows = self._read_training(X, y, tasks, ids=ids, sample_weight=sample_weight, groups=groups)
        table, features, gaps = rows.table, rows.features, rows.gaps
        index = self._with_targets(_index_of(rows), rows.y)
        layout, shares = feature_layout(self.encoder_), self._shares(index)
        weights, keys = self._weights(index, rows.weights), rows.groups
        shared = rows.weights * weights[index.codes]
        found = [codes for _, codes in find_subjects(table, index.ids, index.codes)]
        subjects = reduce(join_units, found) if found else None
        cases, originals = Cases.of(
            features, gaps, index.codes, index.targets, shared, keys, subjects, layout[0]
        )
        sample = cases.rows[thinned(originals, _SCALING_ROWS)]
        scaling = Features.learn(features[sample], gaps[sample], *layout)
        model = Ensemble(index, cases, scaling, [], 1.0, [], np.zeros(0))
        weights = np.append(weights, shared.mean()) / shared.mean()
        self._task_weights, self._weight_scale = weights, rows.scale or 1.0

        learner = prepared(self.metric, len(index.tasks), self.random_state, self.n_jobs)
        with thread_budget(self.n_jobs), progress("Fitting", 2, self.verbose) as tick:
            model, learned, scores = fit_ensemble(model, originals, learner, shares, tick)
            self._calibration = self._calibrate(model, scores)
            self._trust = self._learn_trust(model, scores, self._calibration[0])

        borrows = np.full(len(index.tasks), shares and len(index.tasks) > 1)
        index = replace(index, borrows=borrows, labels_agree=shares, isolated=not shares)
        self._ensemble = model.updated(index=index)
        encoded = self.encoder_.get_feature_names_out().tolist() if self._columns else None
        self.metric_ = exposed(model, learned, learner, encoded)
        self.metric_.set_params(handle_unknown=self.handle_unknown)
        self.n_unlabelled_ = rows.n_unlabelled
        self._restored()
        if self._checks:
            report(check_rows(self.encoder_, rows))
            report(self._check_held_out(model, scores))

    def _with_targets(self, index: NeighborIndex, y: Array) -> NeighborIndex:
        """Check the targets of the fit, and return the index with them."""
        raise NotImplementedError

    def _calibrate(self, model: Ensemble, scores: list[list[HeldOut]]) -> list[Array]:
        """Return what turns the posterior into an answer: for a known task, then for a new one."""
        raise NotImplementedError

    def _check_held_out(self, model: Ensemble, scores: list[list[HeldOut]]) -> list[Finding]:
        """Return the findings on what the training rows get when they are held out."""
        return []

    def _shares(self, index: NeighborIndex) -> bool:
        """Say whether a task may be predicted from other tasks' rows."""
        if self.borrow_neighbors != "auto" and self.borrow_neighbors and not self.shared_labels:
            raise ValueError("borrow_neighbors=True contradicts shared_labels=False.")
        inner = True if self.metric is None else getattr(self.metric, "shared_labels", True)
        return bool(self.borrow_neighbors and self.shared_labels and inner)

    def _weights(self, index: NeighborIndex, by_row: Array) -> Array:
        """Return what the weights of each task's rows are multiplied by."""
        by_task = read_task_weights(self.task_weight, index.tasks)
        return 1 / np.bincount(index.codes, by_row) if by_task is None else by_task

    def _learn_trust(
        self, model: Ensemble, scores: list[list[HeldOut]], calibration: Array
    ) -> Trust:
        verdicts = [self._verdicts(model, i, it[0], calibration) for i, it in enumerate(scores)]
        return learn_trust(model, verdicts)

    def _verdicts(
        self, model: Ensemble, number: int, held_out: HeldOut, calibration: Array
    ) -> Verdicts:
        """Say how a panel's cases fare when each is held out."""
        return Verdicts(*np.ones((3, len(held_out.mean))))


def _index_of(rows: Rows) -> NeighborIndex:
    """Return an index of the rows that count, as yet with no targets and no borrowing."""
    names, codes = read_tasks(rows.tasks, len(rows.y))
    return NeighborIndex(
        rows.features,
        names,
        codes,
        n_neighbors=np.full(len(names), _LISTED),
        borrows=np.zeros(len(names), bool),
        labels_agree=False,
        ids=None if rows.ids is None else rows.ids.copy(),
        positions=None if len(codes) == rows.n_given else rows.positions,
        n_given=rows.n_given,
    )
