"""The estimator that adapts embeddings for search, from matching pairs alone."""

from collections.abc import Hashable
from dataclasses import replace
from functools import reduce
from math import inf
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mtml.compute.arrays import Array, Table, rows_by_code
from mtml.compute.rows import fingerprints, join_units
from mtml.compute.threads import one_thread
from mtml.constraints.checks import read_task_weights
from mtml.core.estimator import TaskEstimator, find_removable
from mtml.core.inputs import read_features, split_task_column
from mtml.core.options import Seed, TaskWeight, make_generator
from mtml.core.snapshots import atomic_update
from mtml.core.state import require_fitted, with_options
from mtml.core.tasks import SHARED, encode, look_up, read_tasks, with_name
from mtml.core.text import quote
from mtml.exceptions import DataWarning, NoGainWarning, warn
from mtml.fitting.progress import progress
from mtml.learners.adapter.maps import DOCUMENTS, QUERIES, AdapterFit, TaskFit, unit
from mtml.learners.adapter.training import Matches, scored_documents, train


@with_options
class MultitaskAdapter(TaskEstimator):
    """Adapt embeddings so that each task's queries find their documents.

    It learns from matching pairs alone: a map that all tasks share, and each task's change to it.
    Held-out pairs choose how long it trains. Where they show no gain over cosine similarity, it
    issues a `NoGainWarning` and ranks as cosine does.

    Parameters
    ----------
    query_only : bool, default=False
        Map only the queries, so that an index of the documents stays valid.
    hold_out : {"documents", "queries"}, default="documents"
        What is new in the held-out pairs. "documents" keeps all queries of a document on one side
        of the split. Use "queries" if searches are for the same documents as in training.
    task_weight : "balanced" or mapping, default=None
        Multiplies a task's loss in the shared map and in validation. "balanced" gives all tasks
        the same total, and a task that a mapping leaves out has weight 1.
    time_budget : float, default=None
        Seconds to aim for. Training stops early to meet it, so results may vary between runs.
    random_state : int, RandomState or Generator, default=0
        Decides the held-out pairs and the batches.
    verbose : bool or "auto", default=False
        Show progress on standard error. With "auto", a log hears only of long work.

    Attributes
    ----------
    gain_ : float
        Held-out nDCG@10, from 0 to 1, less that of cosine similarity: a mean over the tasks that
        had held-out pairs, or 0 if none had.
    validation_ : list of dict
        For each task: "task", "pairs", "held_out", the nDCG@10 of "cosine" and of the "adapter",
        and their difference, "gain" (None with no held-out pairs); and whether it is "adapted".
    """

    _state: ClassVar = {"fit": "_fit"}

    query_only: bool = False
    hold_out: str = "documents"
    task_column: str | int | None = None
    handle_unknown: str = "error"
    task_weight: TaskWeight = None
    time_budget: float | None = None
    random_state: Seed = 0
    verbose: bool | str = False

    def fit(
        self, queries: Table, documents: Table, *, tasks: Any = None, groups: Any = None
    ) -> Self:
        """Learn the maps.

        Parameters
        ----------
        queries : array or data frame of shape (n_pairs, n_columns)
        documents : array or data frame of shape (n_pairs, n_columns)
            Row i answers query i. Repeat a row for each of its queries. Any task column may be
            left out.
        tasks : array-like of shape (n_pairs,), optional
            Each pair's task. Without it or `task_column`, all pairs are one task.
        groups : array-like of shape (n_pairs,), optional
            Pairs with the same value, such as a topic, are held out together.

        Returns
        -------
        self
        """
        with self._fitting():
            queries, tasks = self._split_tasks(queries, tasks, reset=True)
            queries = _read_vectors(queries, "queries")
            self._keep(
                self._train(queries, documents, read_tasks(tasks, len(queries)), groups, None)
            )
        return self

    @atomic_update
    def add_task(
        self, queries: Table = None, documents: Table = None, *, task: Hashable, groups: Any = None
    ) -> Self:
        """Learn one more task on top of the shared map. No other task changes, bit for bit.

        Parameters
        ----------
        queries, documents : array or data frame of shape (n_pairs, n_columns), optional
            The task's pairs; the task column may be left out. Without them it gets the shared map.
        task : hashable
            Its name.
        groups : array-like of shape (n_pairs,), optional
            As for `fit`.

        Returns
        -------
        self
        """
        self._check_options()
        fit = self._fitted()
        names, added = with_name(fit.names, task), TaskFit(fit.default)
        if (queries is None) != (documents is None):
            raise ValueError("add_task takes both queries and documents, or neither.")
        if queries is not None:
            queries = _read_vectors(self._new_rows(queries, task), "queries", fit)
            alone = names[-1:], np.zeros(len(queries), np.intp)
            added = self._train(queries, documents, alone, groups, fit).tasks[0]
        self._keep(replace(fit, names=names, tasks=(*fit.tasks, added)))
        return self

    @atomic_update
    def remove_task(self, task: Hashable) -> Self:
        """Drop a task's name, means, own map and scores. No other task changes, bit for bit.

        What its pairs taught the shared map and the shared means stays until a refit.

        Parameters
        ----------
        task : hashable

        Returns
        -------
        self
        """
        fit = self._fitted()
        kept = np.delete(np.arange(len(fit.names)), find_removable(fit.names, task))
        self._keep(replace(fit, names=fit.names[kept], tasks=tuple(fit.tasks[c] for c in kept)))
        return self

    def transform_queries(self, queries: Table, *, tasks: Any = None) -> Array:
        """Map queries, so that a larger inner product with a mapped document means nearer.

        Parameters
        ----------
        queries : array or data frame of shape (n_rows, n_columns)
        tasks : hashable or array-like of shape (n_rows,), optional
            One task for all rows, or each row's. A model with several tasks needs it.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            Rows of unit length.
        """
        fit = self._fitted()
        queries, tasks = self._split_tasks(queries, tasks, reset=False)
        return self._map(fit, _read_vectors(queries, "queries", fit), tasks, QUERIES)

    def transform_documents(self, documents: Table, *, tasks: Any = None) -> Array:
        """Map documents, for comparison with the mapped queries of the same task.

        Parameters
        ----------
        documents : array or data frame of shape (n_rows, n_columns)
        tasks : hashable or array-like of shape (n_rows,), optional
            As for `transform_queries`. With `query_only` it is checked, but not needed.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            Rows of unit length or, with `query_only`, a copy of the rows as they were given.
        """
        fit = self._fitted()
        documents, tasks = self._without_task(documents, fit.shared.means.shape[1], tasks)
        rows = _read_vectors(documents, "documents", fit)
        if not fit.query_only:
            return self._map(fit, rows, tasks, DOCUMENTS)
        if tasks is not None:
            look_up(fit.names, tasks, len(rows), self.handle_unknown)
        return np.array(documents if isinstance(documents, np.ndarray) else rows)

    def _fitted(self) -> AdapterFit:
        require_fitted(self)
        return self._fit

    def _keep(self, fit: AdapterFit) -> None:
        self._fit, self.tasks_ = fit, fit.names
        self.validation_: list[Any] = list(map(_describe, fit.names.tolist(), fit.tasks))
        self.gain_ = float(np.mean([t["gain"] for t in self.validation_ if t["held_out"]] or [0]))

    def _restored(self) -> None:
        if len(self._fit.names) != len(self._fit.tasks):
            raise ValueError("its tasks and their maps do not match")
        self._keep(self._fit)

    def _without_task(self, documents: Table, width: int, tasks: Any = None) -> tuple[Table, Any]:
        """Return documents without the task column, which they may lack, and their tasks."""
        has_column = self.task_column is not None and np.shape(documents)[1:] == (width + 1,)
        return split_task_column(documents, self.task_column if has_column else None, tasks)

    def _map(self, fit: AdapterFit, rows: Array, tasks: Any, side: int) -> Array:
        codes = look_up(fit.names, tasks, len(rows), self.handle_unknown)
        mapped = unit(rows)
        for code, own in rows_by_code(codes):
            if (task := fit.default if code == SHARED else fit.tasks[code].map) is not None:
                mapped[own] = task.apply(mapped[own], side, fit.shared)
        return mapped

    def _train(
        self, queries: Array, documents: Table, tasks: Any, groups: Any, prior: AdapterFit | None
    ) -> AdapterFit:
        """Fit `tasks`, as `read_tasks` gives them, on top of any `prior` fit."""
        names, codes = tasks
        weights = read_task_weights(self.task_weight if prior is None else None, names)
        weights = (1 / np.bincount(codes) if weights is None else weights)[codes]
        documents, column = self._without_task(documents, queries.shape[1])
        documents = _read_vectors(documents, "documents")
        query_only = bool(self.query_only) if prior is None else prior.query_only
        _check_pairs(queries, documents, query_only)
        if column is not None and (look_up(names, column, len(codes), "shared") != codes).any():
            raise ValueError("The task columns of the queries and the documents differ.")
        ids = pd.factorize(fingerprints(queries))[0], pd.factorize(fingerprints(documents))[0]
        keys = [*ids[: 2 if self.hold_out == "documents" else 1]]
        keys += [] if groups is None else [encode(groups, "groups", len(codes))[1]]
        units = unit(documents).astype(np.float32)
        data = Matches(
            queries=unit(queries).astype(np.float32),
            documents=scored_documents(documents).astype(np.float32) if query_only else units,
            unit_documents=units,
            ids=ids,
            tasks=codes,
            weights=(weights / weights.mean()).astype(np.float32),
            units=reduce(join_units, keys),
            query_only=query_only,
        )
        rng = make_generator(self.random_state)
        with one_thread(), progress(type(self).__name__, 4, self.verbose) as step:
            fit = train(data, names, rng, self.time_budget or inf, step, prior)
        advice = "More pairs may help, unless cosine already ranks them well."
        if self.hold_out == "documents" and ids[1].max() + 1 < len(codes):
            advice += ' If searches are for the training documents, set hold_out="queries".'
        if self.time_budget is not None:
            advice += " time_budget may have cut the training short."
        _warn_of_no_gain(fit, advice)
        return fit


def _describe(name: Hashable, task: TaskFit) -> dict[str, Any]:
    return {
        "task": name,
        "pairs": task.n_pairs,
        "held_out": task.n_held_out,
        "cosine": task.cosine,
        "adapter": task.adapted,
        "gain": (task.adapted or 0) - (task.cosine or 0) if task.n_held_out else None,
        "adapted": task.map is not None,
    }


def _read_vectors(given: Table, name: str, fit: AdapterFit | None = None) -> Array:
    if given is None or sparse.issparse(given):
        raise TypeError(f"{name} must be dense vectors, one a row; got {type(given).__name__}.")
    rows = read_features(given, name)
    if fit is not None and rows.shape[1] != fit.shared.means.shape[1]:
        raise ValueError(
            f"The {name} have {rows.shape[1]} features, but the adapter was fitted on "
            f"{fit.shared.means.shape[1]}."
        )
    return np.asarray(rows)


def _check_pairs(queries: Array, documents: Array, query_only: bool) -> None:
    if queries.shape != documents.shape:
        raise ValueError(
            f"The queries have shape {queries.shape} and the documents {documents.shape}. Row i "
            "answers row i, and both must come from the same embedding."
        )
    for name, rows in (("queries", queries), ("documents", documents)):
        if (zero := ~rows.any(axis=1)).any():
            raise ValueError(
                f"Row {zero.argmax()} of the {name} is all zeros, so it has no direction "
                f"({zero.sum()} in all). Drop those pairs."
            )
    if query_only:
        lengths = np.einsum("ij,ij->i", documents, unit(documents), dtype=float)
        if (ratio := lengths.max() / lengths.min()) > 1.1:
            warn(
                f"The longest document is {ratio:.3g} times as long as the shortest. query_only "
                "leaves them so, and learns for their inner products, which may rank worse than "
                "cosine. If the index uses cosine, fit on documents of unit length.",
                DataWarning,
            )


def _warn_of_no_gain(fit: AdapterFit, advice: str) -> None:
    plain = [code for code, task in enumerate(fit.tasks) if task.map is None]
    if not plain:
        return
    n_held = sum(fit.tasks[code].n_held_out for code in plain)
    cause = (
        f"no clear gain over cosine similarity on {n_held:,} held-out pairs"
        if n_held
        else "no gain over cosine similarity, with too few distinct pairs to hold any out"
    )
    which = f" for task {quote(fit.names[plain])}" if fit.names.tolist() != [0] else ""
    warn(f"The adapter found {cause}{which}, and keeps the plain ranking. {advice}", NoGainWarning)
