"""What `AutoClassifier` and `AutoRegressor` have in common: all but the last step."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from mtml.columns.checks.findings import Finding, report
from mtml.columns.checks.table import check_rows
from mtml.columns.encoder import TableEncoder, columns_of, feature_layout, inputs
from mtml.columns.rows import TableRows, hashed
from mtml.compute.arrays import Array, Table
from mtml.compute.clock import now, until
from mtml.compute.partitions import is_partitioned, map_partitions
from mtml.compute.threads import thread_budget
from mtml.constraints.checks import read_task_weights
from mtml.core.options import COUNT, LEVEL, Seed, TaskWeight
from mtml.core.sharding import Shard, by_task, empty_like, rows_as_given
from mtml.core.snapshots import atomic_update, on_snapshot, snapshot
from mtml.core.state import require_fitted, with_options
from mtml.core.tasks import SHARED, codes_in, encode, read_tasks
from mtml.exceptions import UninformativeTaskWarning, warn
from mtml.fitting.progress import progress
from mtml.learners.base import Learner
from mtml.learners.fitted import TaskTransformerMixin, fit_of
from mtml.neighbors.index import NeighborIndex
from mtml.neighbors.rows import Rows
from mtml.predictors import metric, sharded
from mtml.predictors.contributions import Answer, contributions
from mtml.predictors.explain import column_importances, describe_clocks, explain
from mtml.predictors.fitting import Effort, arrange, fit_model
from mtml.predictors.model import NOWHERE, Model
from mtml.predictors.pools import HeldOut
from mtml.predictors.repeats import find_subjects
from mtml.predictors.suggest import most_telling
from mtml.predictors.tables import TableSearch
from mtml.predictors.targets import Target
from mtml.predictors.views import Queries

_USUAL_SIZE = 15  # from here on a task counts as known, however large the others are


@with_options
class AutoPredictor(TaskTransformerMixin, TableSearch):
    """Reads tables for a `Model`, and words its answers. A subclass says what the target is.

    Parameters
    ----------
    columns : mapping, default=None
        Overrides what is done with a column: `{"zip": "category", "notes": "ignore"}`. The roles
        are those of `TableEncoder`.
    missing_codes : list or mapping, default=None
        Numbers or words that stand for an empty cell of X, in `fit` and in prediction: `[-9999]`
        in every column, or `{"q1": [98, 99]}` in some.
    encoder : TableEncoder, default=None
        Its options say how cells are read, as in `TableEncoder(decimal=",")`: those of X, and of
        the targets, tasks and groups.
    text_encoder : str, default=None
        The name or the folder of a sentence-transformers model, which then embeds each column of
        text in place of TF-IDF. It needs the extra `text`.
    metric : mtml learner, default=None
        A learner whose metric the model builds on, beside its own column weights; `metric_` is
        then its fitted copy. None stands for `MultitaskBoostMetric`, steadied by `MultitaskLDA`.
        With `Euclidean()` nothing is learned about the columns.
    shared_labels : "auto" or bool, default="auto"
        False states that a target means something else in each task. Then only the metric is
        shared. True states that tasks draw on one set of classes, so that any may be given any.
    borrow_neighbors : "auto" or bool, default="auto"
        False keeps tasks apart in the same way. Otherwise the model learns how much to borrow.
    task_weight : "balanced" or mapping, default=None
        Multiplies the weights of a task's rows. "balanced" gives all tasks the same total.
    time_budget : float, default=None
        Seconds to aim for. To keep to it, the search for the metric stops early, and parts of a
        large table are solved at their first query; the result then depends on the machine.
        Reading the table, and solving up to 2,500 rows at once, cannot be cut short.
    n_jobs : int, default=None
        The most threads to use; by default as many as the process may. It changes no result.
    random_state : int, RandomState or Generator, default=None
        Seeds a `metric` that has no seed of its own. Nothing else is random.
    verbose : bool or "auto", default=False
        Show progress on standard error. With "auto", a log hears only of long work.

    Attributes
    ----------
    notes_ : list of str
        What was done with each column, and which rows were left out.
    n_unlabelled_ : int
        The rows that were left out for having no target.
    n_rows_seen_ : int
        The rows that the model was ever given, which is the position of the next.
    feature_importances_ : pandas Series
        Each column's share of the learned distance, in the order of X. The task column, and any
        that was set aside, has 0.
    encoder_ : TableEncoder
    metric_ : fitted learner
        A metric for each task, linear in the columns that `encoder_` gives.
    rows_ : named tuple
        The training rows' `ids`, `tasks`, targets `y`, encoded features `X` and `positions`.
    borrows_ : ndarray of shape (n_tasks,)
        Whether each task is predicted from other tasks' rows too.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__predict: ClassVar = {"tasks": True}
    __metadata_request__score: ClassVar = {"tasks": True}
    __metadata_request__transform: ClassVar = {"tasks": True}

    _state: ClassVar = {
        "model": "_model",
        "parts": "_parts",
        "n_unlabelled": "n_unlabelled_",
        "task_weights": "_task_weights",
        "weight_scale": "_weight_scale",
    }

    _checks = True  # whether to check the data, and warn
    _effort = Effort()

    task_column: str | int | None = None
    columns: Mapping[Hashable, Any] | None = None
    missing_codes: Sequence[Any] | Mapping[Hashable, Any] | None = None
    encoder: TableEncoder | None = None
    text_encoder: str | None = None
    metric: Learner | None = None
    shared_labels: str | bool = "auto"
    borrow_neighbors: str | bool = "auto"
    handle_unknown: str = "error"
    task_weight: TaskWeight = None
    time_budget: float | None = None
    n_jobs: int | None = None
    random_state: Seed = None
    verbose: bool | str = False

    @atomic_update
    def fit(
        self,
        X: Table,
        y: Any,
        sample_weight: Any = None,
        *,
        tasks: Any = None,
        groups: Any = None,
        ids: Any = None,
    ) -> Self:
        """Learn from a raw table, and issue a `DataWarning` for what looks wrong with it.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
            Numbers, words, text, dates, vectors and gaps, from pandas, polars, Arrow or NumPy.
            A Dask DataFrame or array is fitted where it lies, and its rows stay there.
        y : array-like of shape (n_rows,)
            Rows with no target are left out.
        sample_weight : array-like of shape (n_rows,), optional
            How much each row counts against the others.
        tasks : array-like of shape (n_rows,), optional
            Each row's task, in place of `task_column`.
        groups : array-like of shape (n_rows,), optional
            Rows with the same value are related, as one patient's visits are, and the model is
            to predict new groups. It then expects no help from a row's own group.
        ids : array-like of shape (n_rows,), optional
            A name for each row; by default its position.

        Returns
        -------
        self
        """
        with self._fitting(), until(now() + (self.time_budget or inf)):
            self._parts: sharded.Parts | None = None  # where the rows are, if on Dask workers
            fit = self._fit_shards if is_partitioned(X) else self._fit_table
            fit(X, y, tasks, sample_weight=sample_weight, groups=groups, ids=ids)
        return self

    @on_snapshot
    def transform(self, X: Table, *, tasks: Any = None) -> Array:
        """Map rows so that Euclidean distance within a task is that task's learned distance.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows, width)
        """
        dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
        if is_partitioned(X):
            return map_partitions(self, "transform", X, tasks, self.get_feature_names_out(), dtype)
        features, _, codes, _ = self._encode(X, tasks)
        fit = fit_of(self.metric_)
        return fit.form.transform(features, fit.mean, codes).astype(dtype, copy=False)

    @on_snapshot
    def explain(
        self,
        X: Table,
        n_neighbors: int = 5,
        *,
        n_columns: int = 3,
        tasks: Any = None,
        other_tasks: bool = False,
    ) -> pd.DataFrame:
        """Return the training rows that weigh most in each prediction, and why they are alike.

        The model's posterior mean is a weighted sum of the training targets, taken about their
        average, and these are its largest weights. A few rows may weigh against a prediction, so
        the positive weights can add up to more than 1.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        n_neighbors : int, default=5
            The training rows to give for each row, or all that count if there are fewer.
        n_columns : int, default=3
            The most columns to name for each of them.
        tasks : array-like of shape (n_rows,) or one task, optional
        other_tasks : bool, default=False
            Also list the rows that the task borrows from others, if it does.

        Returns
        -------
        pandas DataFrame
            A line for each pair, with "row" (the position in X), "rank", the training row's "id",
            "task" and "target", its "weight", "columns" (those that matter, and in which the two
            agree although most rows do not) with its "values" there, and "borrowed": the share of
            all the weight on other tasks' rows. If that is all of it, one line of rank 0 says so.
        """
        COUNT.check("n_neighbors", n_neighbors)
        COUNT.check("n_columns", n_columns)
        options: Any = {"n_rows": n_neighbors, "n_columns": n_columns, "other_tasks": other_tasks}
        return self._ask(partial(explain, columns=columns_of(self.encoder_), **options), X, tasks)

    @on_snapshot
    def contributions(self, X: Table, *, tasks: Any = None, of_class: Any = None) -> pd.DataFrame:
        """Split each prediction into a baseline, and a signed part for each column and the task.

        The parts are sampled Shapley values of the model's own answers, against its training rows.
        They say what the model does, and not what causes what.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional
        of_class : label, optional
            The class whose probability to split; by default each row's most probable one.

        Returns
        -------
        pandas DataFrame
            "baseline", the average answer for training rows, and then the columns of the fit; with
            no task column, also "task". Each line adds up to the prediction, or to the probability.
        """
        self._own_rows("contributions")
        queries, names = self._encode(X, tasks), self._names()
        answer, chosen = self._answers_to_split(X, tasks, of_class)
        texts = np.flatnonzero([column.terms is not None for column in columns_of(self.encoder_)])
        parts = contributions(self._model, queries, answer, chosen, texts)
        if (task := self._task_name()) is None:
            names = [*names, task := _distinct("task", names)]
        headings = [baseline := _distinct("baseline", names), *inputs(self.encoder_), task]
        index = X.index if isinstance(X, pd.DataFrame) else None
        table = pd.DataFrame(parts, index, pd.Index(headings, tupleize_cols=False))
        is_alone = self.task_column is None and len(self.tasks_) == 1
        return table.reindex(columns=[baseline, *names[: -1 if is_alone else None]], fill_value=0.0)

    @on_snapshot
    def confidence(self, X: Table, *, tasks: Any = None) -> Array:
        """Return how far to trust each prediction, from 0 to 1.

        It is low for a row unlike anything that its task has seen, and for a class that the
        training rows support weakly. It ranks rows and is no probability; `confidence_threshold`
        says where to cut.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_columns)
        tasks : array-like of shape (n_rows,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._predict(Model.confidence, 0.0, X, tasks)

    def confidence_threshold(
        self, *, keep: float | None = None, precision: float | None = None
    ) -> float:
        """Return a `min_confidence` for `predict`, from the fit's rows, each held out in turn.

        Parameters
        ----------
        keep : float, optional
            The share of rows like the training rows that should still get an answer.
        precision : float, optional
            In its place, for classes: the share of such rows' answers that should be right.

        Returns
        -------
        float
            0 if every row can be answered.
        """
        check_is_fitted(self)
        if (keep is None) == (precision is None):
            raise ValueError("Give either keep or precision, such as keep=0.95.")
        if not len(self._model.trust.confidences):
            raise ValueError("No row could be held out, so there is no threshold. Add labels.")
        if precision is None:
            LEVEL.check("keep", keep)
            return self._model.trust.keeping(cast(float, keep))
        if not is_classifier(self):
            raise ValueError("precision is for classes. For a number, give keep.")
        LEVEL.check("precision", precision)
        return self._model.trust.with_precision(precision)

    @on_snapshot
    def suggest_rows(self, X: Table, n_rows: int = 20, *, tasks: Any = None) -> Array:
        """Return the positions of the unlabelled rows whose labels would teach the model most.

        They are rows that the model is unsure of, and that are like many other such rows in X.
        Each is chosen as if the earlier ones had their labels, so they differ from one another.

        Parameters
        ----------
        X : data frame or array of shape (n_candidates, n_columns)
        n_rows : int, default=20
            How many to choose, or all if there are fewer.
        tasks : array-like of shape (n_candidates,) or one task, optional

        Returns
        -------
        ndarray of shape (n_rows,)
            The most useful first.
        """
        COUNT.check("n_rows", n_rows)
        self._own_rows("suggest_rows")
        return most_telling(self._model, self._encode(X, tasks), n_rows, self.n_jobs)

    @atomic_update
    def add_rows(
        self,
        X: Table,
        y: Any,
        sample_weight: Any = None,
        *,
        tasks: Any = None,
        groups: Any = None,
        ids: Any = None,
        replace: str | bool = "auto",
    ) -> Self:
        """Add labelled rows to tasks that the model has. They count at once; the metric stays.

        Parameters
        ----------
        X, y, sample_weight, tasks, groups
            As for `fit`. A class may be new. Without weights, each row counts as a typical one.
        ids : array-like of shape (n_rows,), optional
            By default, ids count on from the last position that was given out.
        replace : "auto" or bool, default="auto"
            Whether a row takes the place of those in its task that have its id. With "auto" it
            does if each id names one row, and not if ids recur, as a patient's does over visits.

        Returns
        -------
        self
        """
        self._own_rows("add_rows")
        beside = {"sample_weight": sample_weight, "groups": groups, "ids": ids}
        given, tasks = self._read_with_tasks(X, y, tasks, **beside)
        self._add(given, self._known_codes(tasks, len(given.y), " Add it with add_task."), replace)
        return self

    @atomic_update
    def add_task(
        self,
        X: Table = None,
        y: Any = None,
        *,
        task: Hashable,
        sample_weight: Any = None,
        groups: Any = None,
        ids: Any = None,
    ) -> Self:
        """Add one more task, under the shared metric. No other task's results change.

        If its first rows show that the other tasks' rows would clearly mislead it, it does without
        them, unless `borrow_neighbors` is True.

        Parameters
        ----------
        X, y, sample_weight, groups, ids
            As for `fit`; the task column may be left out. A task with no targets is predicted
            from the other tasks' rows alone, or not at all where tasks are kept apart.
        task : hashable
            Its name.

        Returns
        -------
        self
        """
        self._own_rows("add_task")
        if X is None and y is not None:
            raise ValueError("add_task got y without X.")
        model, code = self._model.with_task(task), len(self.tasks_)
        table = None if y is None else self._table_of(X, task)
        self._task_weights: Array = np.append(self._task_weights, self._task_weights[SHARED])
        self.metric_ = metric.with_task(self.metric_, task)
        self._keep(model)
        if table is not None:
            given = self._read_labelled(
                table, y, sample_weight=sample_weight, groups=groups, ids=ids
            )
            self._add(given, np.full(len(given.y), code))
        return self

    @property
    def feature_importances_(self) -> pd.Series:
        """Each column's share of the learned distance."""
        check_is_fitted(self)
        names = pd.Index(inputs(self.encoder_), tupleize_cols=False)
        shares = pd.Series(column_importances(self._model), names)
        return shares.reindex(self._names(), fill_value=0.0).rename("importance")

    @property
    def _n_features_out(self) -> int:
        return fit_of(self.metric_).form.width

    # What a subclass says of its target.

    def _with_targets(self, rows: Rows, y: Array) -> Rows:
        """Check the targets of the fit, and return the rows with them."""
        raise NotImplementedError

    def _make_target(self, rows: Rows, usual_size: float) -> Target:
        raise NotImplementedError

    def _answers_to_split(self, X: Table, tasks: Any, of_class: Any) -> tuple[Answer, Array]:
        """Return the function from encoded rows to answers, and which answer is each row's."""
        raise NotImplementedError

    def _check_held_out(self, held_out: list[HeldOut]) -> list[Finding]:
        """Return the findings on what the training rows get when they are held out."""
        return []

    def _shares(self, rows: Rows) -> bool:
        """Say whether a task may be predicted from other tasks' rows."""
        if self.borrow_neighbors != "auto" and self.borrow_neighbors and not self.shared_labels:
            raise ValueError("borrow_neighbors=True contradicts shared_labels=False.")
        inner = True if self.metric is None else getattr(self.metric, "shared_labels", True)
        return bool(self.borrow_neighbors and self.shared_labels and inner)

    # Fitting.

    def _fit_table(self, X: Table, y: Any, tasks: Any, **beside: Any) -> None:
        given = self._read_training(X, y, tasks, **beside)
        names, codes = read_tasks(given.tasks, len(given.y))
        self._weigh_tasks(names, np.bincount(codes, given.weights), len(codes))
        self._weight_scale, self.n_unlabelled_ = given.scale or 1.0, given.n_unlabelled
        size, ids = given.n_given, None if given.ids is None else given.ids.copy()
        rows = Rows(given.features, names, codes, given.positions, size, size, len(names), ids)
        extras = self._extras(given, codes)
        rows = self._with_targets(replace(rows, extras=extras), given.y)

        subjects = [codes for _, codes in find_subjects(given.table, ids, codes)]
        layout, shares = feature_layout(self.encoder_), self._shares(rows)
        rows, originals = arrange(rows, subjects, layout[0])
        usual = np.median(np.unique(rows.codes[originals], return_counts=True)[1])
        target = self._make_target(rows, min(float(usual), _USUAL_SIZE))
        learner = metric.prepare(self.metric, len(rows.tasks), self.random_state, self.n_jobs)
        with thread_budget(self.n_jobs), progress("Fitting", 2, self.verbose) as tick:
            learned, held_out = fit_model(
                rows, originals, layout, target, shares, learner, tick, self._effort
            )
        encoded = self.encoder_.get_feature_names_out().tolist() if self._columns else None
        self.metric_ = metric.expose(learned, learner, encoded)
        self.metric_.set_params(handle_unknown=self.handle_unknown)
        self._keep(learned.model)
        if self._checks:
            report(check_rows(self.encoder_, given))
            report(self._check_held_out(held_out))

    def _weigh_tasks(self, names: Array, totals: Array, size: float) -> None:
        """Set what a row counts for in each task, and last in a new one, from tasks' totals."""
        stated = read_task_weights(self.task_weight, names)
        by_task = 1 / totals if stated is None else stated
        self._task_weights = np.append(by_task * size / (by_task @ totals), 1.0)

    def _fit_shards(self, X: Any, y: Any, tasks: Any, **beside: Any) -> None:
        """Fit the members on a sample, and then the posterior where the rows are."""
        self._require_targets(y)
        with progress("Fitting on shards", 3, self.verbose) as tick:
            found = by_task(X, y, tasks, self.task_column, beside)
            sample, totals = sharded.sample(
                found, empty_like(X), self.task_column, is_classifier(self)
            )
            tick()
            self._fit_table(**sample)
            size, n_seen = int(found.sizes.sum()), len(sample["X"])
            self._weigh_tasks(found.names, totals, totals.sum())
            self._weight_scale = float(totals.sum() / size)
            if n_seen < size:
                note = f"Looked at a sample of {n_seen:,} of {size:,} rows."
                self.encoder_.notes_.insert(0, note)
            tick()
            light = snapshot(self)  # enough to send to workers
            light._model = sharded.emptied(self._model, size)
            rows = found.shards.map(light._read_shard)
            model, self._parts = sharded.solve(self._model, rows, found.bounds, size)
            self._keep(model)
            tick()

    def _read_shard(self, shard: Shard) -> Rows:
        vectors, empty = shard.vectors, self._model.rows
        with rows_as_given(shard):
            beside = {name: vectors.get(name) for name in ("sample_weight", "groups")}
            table = self._named(shard.X).reset_index(drop=True)
            given = self._read_labelled(table, vectors["y"], **beside)
        X, y = given.features, given.y
        if empty.classes is not None:
            found, codes = encode(y, "y", len(y))
            y = codes_in(empty.classes, found)[codes]
        tasks, positions = (vectors[name][given.positions] for name in ("task", "position"))
        ids = vectors.get("ids", vectors["position"])[given.positions]
        extras = self._extras(given, tasks)
        return replace(empty, X=X, codes=tasks, positions=positions, ids=ids, y=y, extras=extras)

    def _extras(self, given: TableRows, codes: Array) -> dict[str, Array]:
        """Return rows' gaps, weights and any groups. With no weight, a row is a typical one."""
        scale = 1 if given.scale is None else given.scale / self._weight_scale
        extras = {"gaps": given.gaps, "weight": scale * given.weights * self._task_weights[codes]}
        beside = {"group": given.groups, "text": given.text}
        return extras | {name: it for name, it in beside.items() if it is not None}

    # Answering.

    def _predict(self, answer: Callable[..., Array], blank: Any, X: Table, tasks: Any) -> Array:
        """Return `answer(model, batch)` for each row, or `blank` if its task gets no answer."""
        each = partial(Model.predict, answer=answer, blank=blank, n_jobs=self.n_jobs)
        return self._ask(each, X, tasks)

    def _ask(self, question: Callable[..., Any], X: Table, tasks: Any) -> Any:
        """Return `question(model, queries)`, and warn of any rows that get no answer."""
        queries = self._encode(X, tasks)
        answered, found = self._on_model(partial(_with_mask, question), queries)
        if not answered.all():
            if SHARED in (unanswered := np.unique(queries.tasks[~answered]).tolist()):
                self._check_lending("A row's task was not seen at fit")
            self._warn_of_no_rows(unanswered)
        if self._checks:
            self._check_ranges(queries.X, queries.tasks)
        return found

    def _on_model(self, question: Callable[..., Any], queries: Queries) -> Any:
        if self._parts is None:
            return question(self._model, queries)
        return self._parts.ask(self._model, question, queries)

    def _on_rows(self, search: Callable[..., Any], X: Array, codes: Array) -> Any:
        gaps = np.zeros((len(codes), self._model.rows.extras["gaps"].shape[1]), bool)
        return self._on_model(partial(_on_index, search), Queries(X, gaps, codes))

    def _n_searched(self, task: int, others: bool = True) -> int:
        return super()._n_searched(task, others) if self._parts is None else self._parts.sizes[task]

    def _check_lending(self, situation: str) -> None:
        if self._index.isolated:
            warn(
                f"{situation}, so it gets no answer: tasks are kept apart, as shared_labels or "
                "borrow_neighbors is False, or each has classes of its own. Give it some rows.",
                UninformativeTaskWarning,
            )

    # Updating.

    def _add(self, given: TableRows, codes: Array, replace: str | bool = False) -> None:
        held, ids = self._model.rows, given.ids
        if given.groups is not None and "group" not in held.extras:
            raise ValueError("Got groups=, but the model was fitted without them. Refit it.")
        self._note_added(given, codes)
        if replace == "auto" and ids is not None and names_groups(ids, held):
            replace = False
        gone = held.replaced_by(ids, codes, replace)
        extras = self._model.new_extras(len(codes)) | self._extras(given, codes)
        more = held.with_more(
            given.features, codes, given.y, ids, extras, given.positions, given.n_given
        )
        self.n_unlabelled_ += given.n_unlabelled
        self._revise(more.without(gone), gone)

    def _adopt(self, rows: Rows, removed: Array) -> None:
        if not len(rows):
            raise ValueError("That would leave the model with no rows; delete the model instead.")
        with thread_budget(self.n_jobs):
            self._keep(self._model.with_rows(rows, removed, self.borrow_neighbors != "auto"))

    def _forget_levels(self, rows: Rows) -> dict[str, str]:
        if names := super()._forget_levels(rows):
            self.columns = self.encoder_.columns
        return names

    def _drop_task(self, code: int) -> None:
        self.metric_ = copy(self.metric_).remove_task(self.tasks_.tolist()[code])
        self._task_weights = np.delete(self._task_weights, code)
        self._keep(self._model.without_task(code))

    def _own_rows(self, what: str, error: type[Exception] = ValueError) -> Rows:
        require_fitted(self)
        if self._parts is not None:
            raise error(
                f"{what} needs the training rows here, and this model's are on Dask workers. "
                "mtml.save and mtml.load give an ordinary model."
            )
        return self._model.rows

    @property
    def _index(self) -> NeighborIndex:  # type: ignore[override]
        return self._model.index

    def _keep(self, model: Model) -> None:
        self._model: Model[Any] = model
        rows = model.rows
        self.tasks_, self.borrows_ = rows.tasks, model.index.borrows
        self._learn_ranges()
        if rows.classes is not None:
            self.classes_ = rows.classes
        left_out = [f"Left out {self.n_unlabelled_:,} row(s) with no label."]
        self.notes_ = self.encoder_.notes_ + (left_out if self.n_unlabelled_ else [])
        self.notes_ += model.target.describe() + describe_clocks(model, columns_of(self.encoder_))

    def _restored(self) -> None:
        parts, self._parts = self._parts, None
        self._keep(self._model if parts is None else sharded.joined(self._model, parts.rows))


def names_groups(ids: Array, rows: Rows) -> bool:
    """Say whether any of these ids is the name of one of the rows' groups."""
    return "group" in rows.extras and bool(np.isin(hashed(ids), rows.extras["group"]).any())


def _distinct(name: str, taken: list[Any]) -> str:
    return _distinct(f"{name}_", taken) if name in taken else name


def _with_mask(question: Callable[..., Any], model: Model, queries: Queries) -> tuple[Array, Any]:
    return model.homes_of(queries.tasks) != NOWHERE, question(model, queries)


def _on_index(search: Callable[..., Any], model: Model, queries: Queries) -> Any:
    return search(model.index, queries.X, queries.tasks)


def unchecked(model: AutoPredictor, effort: Effort = AutoPredictor._effort) -> Any:
    """Return an unfitted copy that neither checks its data nor warns: one for a fold."""
    model = clone(model)
    model._checks, model._effort = False, effort
    return model
