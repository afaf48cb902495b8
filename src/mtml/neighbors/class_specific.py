"""Classification with a metric for each class."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mtml.compute.arrays import Array, Matrix, Table, rows_by_code
from mtml.constraints.checks import require_information
from mtml.constraints.problem import Problem
from mtml.constraints.triplets import make_triplets
from mtml.core.estimator import option
from mtml.core.inputs import read_features
from mtml.core.options import COUNT
from mtml.core.state import with_options
from mtml.core.tasks import SHARED, as_vector, codes_in, encode, read_tasks
from mtml.fitting.blending import spread
from mtml.fitting.coordinates import Coordinates
from mtml.learners.base import core_of, rescale, train
from mtml.learners.bayesian.learner import BayesianMultitaskMetric
from mtml.learners.fitted import fit_of
from mtml.neighbors.classifier import VotingClassifier
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import Rows


@with_options
class ClassSpecificKNeighborsClassifier(VotingClassifier):
    """Classify by nearest neighbours, measuring to each training row with its class's own metric.

    Each class of each task becomes one task of the learner, made of the triplets anchored in that
    class. So the classes' metrics are learned together, and share what they can.

    Parameters
    ----------
    metric : mtml learner or Pipeline, default=None
        A multitask learner that takes triplets, or a Pipeline that ends in one. None stands for
        `BayesianMultitaskMetric(model="paper")`. Once fitted, its tasks are the pairs
        `(task, label)`, each scaled so that a typical row of the task is 1 from its centre.
    n_neighbors : int, default=3
    weights : {"uniform", "distance", "tapered"}, default="uniform"

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    """

    _rules: ClassVar = {"n_neighbors": COUNT}
    _default_metric: ClassVar = BayesianMultitaskMetric(model="paper")
    # Fixed here, and so no options.
    borrow_neighbors: ClassVar = False  # type: ignore[misc]
    encoder: ClassVar = None  # type: ignore[misc]

    n_neighbors: int = 3
    weights: str = "uniform"

    def _train(self, X: Table, y: Any, tasks: Any, **extras: Any) -> tuple[Problem, dict[str, Any]]:
        if extras["descriptors"] is not None:
            raise ValueError("Class-specific metrics cannot use task_descriptors.")
        X, learner = read_features(X), self._learner
        known, codes = read_tasks(tasks, X.shape[0])
        classes, labels = encode(y, "y", X.shape[0])
        problem = Problem.build(X, known, codes, np.ones(len(known)), labels).canonical()
        require_information(problem)
        core = core_of(learner)
        counts = getattr(core, "n_targets", None) or 3, getattr(core, "n_impostors", None) or 10
        space = Coordinates.of(problem, np.float32).whitened(problem)
        triplets = problem.rows[make_triplets(problem, space.X, *counts).listed()]

        # A row serves several classes as an impostor, so each class gets its own copy of it.
        names, cells = _name_cells(known, codes, classes, labels)
        copies = cells[triplets[:, :1]] * len(labels) + triplets
        keys, triplets = np.unique(copies, return_inverse=True)
        owners, rows = np.divmod(keys, len(labels))
        if isinstance(weights := option(learner, "task_weight"), Mapping):
            by_class = {cell: weights.get(cell, weights.get(cell[0], 1)) for cell in names}
            learner.set_params(task_weight=by_class)
        given = {"triplets": triplets.reshape(-1, 3)}
        train(learner, X[rows], None, names[owners], given, applied=("n_targets", "n_impostors"))
        return problem, {"metrics": codes_in(learner.tasks_, names)[cells]}

    def _keep(self, index: NeighborIndex) -> None:
        """Give `metric_` the scales at which the search compares classes."""
        super()._keep(index)
        rows, form = index.rows, fit_of(self._learner).form
        if not rows.n_given == len(rows) == rows.n_first:
            return  # an update keeps the metric
        sizes = np.ones(len(form.tasks))
        for metric, members in rows_by_code(rows.extras["metrics"]):
            if metric != SHARED:
                searched = index.searched_rows(rows.codes[members[0]])
                sizes[metric] = spread(form, metric, rows.X, searched) or 1
        if not np.allclose(sizes, 1):
            rescale(self._learner, 1 / sizes)

    def _adopt(self, rows: Rows, removed: Array) -> None:
        """Forget the metrics of classes with no rows left. A new class gets the shared one."""
        names, members = _name_cells(rows.tasks, rows.codes, rows.classes, rows.y)
        known = self._learner.tasks_
        for cell in known[codes_in(names, known) == SHARED]:
            self._use(copy(self._learner).remove_task(cell))
        metrics = codes_in(self._learner.tasks_, names)[members]
        super()._adopt(replace(rows, extras={**rows.extras, "metrics": metrics}), removed)

    def _read_features(self, X: Table) -> Matrix:
        return read_features(X)


def _name_cells(tasks: Array, codes: Array, classes: Array, labels: Array) -> tuple[Array, Array]:
    """Return the pairs `(task, label)` that rows have, and each row's index into them."""
    cells, members = np.unique(codes * len(classes) + labels, return_inverse=True)
    pairs = tasks[cells // len(classes)].tolist(), classes[cells % len(classes)].tolist()
    return as_vector(list(zip(*pairs, strict=True)), "tasks", len(cells)), members
