"""Several numeric targets with gaps, as two ordinary models for each.

The separate model has only X, and answers the rows that have no other target. The linked model has
the other targets as further columns. Their gaps are filled first, with what their separate models
predict, moved as far as the row's known targets lie from their own predictions. A linked model that
is left to learn each pattern of gaps has up to 16% more error.
"""

# The inner models are of this same class, and public methods take the usual ones' docstrings.
# ruff: noqa: SLF001, D102

from collections.abc import Callable, Hashable, Iterator, Mapping
from copy import copy
from functools import wraps
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import Tags

from mtml.columns.codes import codes_of, with_cells_emptied
from mtml.columns.encoder import target_of, with_stated
from mtml.columns.reader import CellReader
from mtml.columns.table import as_pandas, cells_of, with_names
from mtml.compute.arrays import Array, Table, ranks_of, rows_by_code
from mtml.compute.partitions import is_partitioned
from mtml.compute.rows import fingerprints, joined
from mtml.core.estimator import forget_name
from mtml.core.inputs import check_order, column_names
from mtml.core.snapshots import Method, atomic_update, snapshot
from mtml.core.state import with_options
from mtml.core.tasks import as_vector, codes_in
from mtml.core.text import quote
from mtml.neighbors.rows import Rows, read_ids
from mtml.predictors.base import AutoPredictor, names_groups
from mtml.predictors.targets.numbers import predict_means

_LEAST_TOGETHER = 5  # the rows that must have two targets for one to speak of the other
_LEAST_EIGENVALUE = 0.1
_OWN_STATE = {
    "estimators": "estimators_",
    "separate_estimators": "separate_estimators_",
    "covariance": "_covariance",
    "informs": "_informs",
    "n_given": "_n_given",
}
_NO_DASK = "Several targets cannot be on Dask. Call .compute(), or fit one target at a time."


def has_several(model: Any) -> bool:
    """Say whether a model was fitted on several targets."""
    return isinstance(model, SeveralTargets) and "estimators_" in vars(model)


def _instead_of(usual: Method) -> Callable[[Callable[..., Any]], Method]:
    """Make a method take the place of the usual one, for a model of several targets."""

    def decorate(method: Callable[..., Any]) -> Method:
        @wraps(usual)
        def choose(self: Any, *args: Any, **options: Any) -> Any:
            return (method if has_several(self) else usual)(self, *args, **options)

        return cast(Method, choose)

    return decorate


@with_options
class SeveralTargets(AutoPredictor):
    """Passes each call on to the models of the targets, if the fit had several."""

    _state: ClassVar = _OWN_STATE

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    # Fitting.

    def _fit_shards(self, X: Any, y: Any, tasks: Any, **beside: Any) -> None:
        if _is_wide(y):
            raise TypeError(_NO_DASK)
        super()._fit_shards(X, y, tasks, **beside)

    def _fit_table(self, X: Table, y: Any, tasks: Any, **beside: Any) -> None:
        if has_several(self) or _is_wide(y):  # nothing of an earlier fit may stay
            fitted = "_model", *_OWN_STATE.values()
            for name in [it for it in vars(self) if it.endswith("_") or it in fitted]:
                delattr(self, name)
        if not _is_wide(y):
            return super()._fit_table(X, y, tasks, **beside)
        targets = _read_targets(X, y)
        names = targets.columns.tolist()
        if column_names(X) is not None:
            X = as_pandas(X).drop(columns=names, errors="ignore")
        self._table(X, tasks, reset=True)
        table = self._joined(X, targets)
        self.estimators_: dict[str, Any] = {}
        self.separate_estimators_: dict[str, Any] = {}
        for name in names:
            if table[name].isna().all():
                raise ValueError(f"The target {name!r} is empty in every row. Leave it out.")
            separate = self._make(name, names, linked=False)
            self.separate_estimators_[name] = separate.fit(
                table, table[name], tasks=tasks, **beside
            )
        self.encoder_ = separate.encoder_
        believed = {  # a slip in one target must not mislead the others
            name: _only(table[name], (rows := it._model.rows).positions[~rows.extras["doubted"]])
            for name, it in self.separate_estimators_.items()
        }
        values, expected = self._expect(table.assign(**believed), tasks)
        self._learn_links(values - expected)
        filled = self._filled(table.assign(**believed), values, expected)
        for name, separate in self.separate_estimators_.items():
            kept = _only(table[name], separate.rows_.positions)
            linked = self._make(name, names, linked=True)
            self.estimators_[name] = linked.fit(filled[name][0], kept, tasks=tasks, **beside)
        every = dict.fromkeys(task for it in self._models() for task in it.tasks_.tolist())
        for model in self._models():  # a task may have no value of some target
            for task in [task for task in every if task not in model.tasks_.tolist()]:
                model.add_task(task=task)
        self._n_given = len(table)
        return self._restored()

    def _make(self, name: str, names: list[str], linked: bool) -> Any:
        """Return an unfitted model of one target."""
        roles: Any = dict.fromkeys(names, "number" if linked else "label") | {name: "label"}
        encoder = with_stated(self.encoder, self.columns, self.missing_codes, self.text_encoder)
        encoder.columns = _with_text_keys(encoder.columns or {}) | roles
        encoder.missing_codes = _with_text_keys(encoder.missing_codes)
        if linked:
            encoder.missing = "fill"
        task = self.task_column
        model = clone(self).set_params(
            encoder=encoder,
            columns=None,
            missing_codes=None,
            text_encoder=None,
            task_column=task % self.n_features_in_ if isinstance(task, int) else task,
            time_budget=self.time_budget and self.time_budget / (2 * len(names)),
        )
        model._checks = self._checks and not linked
        return model

    def _learn_links(self, errors: Array) -> None:
        """Find how the separate models' errors go together, each pair from the rows with both."""
        known, errors = np.isfinite(errors).astype(float), np.nan_to_num(errors)
        scales = np.sqrt(np.square(errors).sum(axis=0) / known.sum(axis=0))
        scales[scales == 0] = 1
        errors /= scales
        squares = np.square(errors).T @ known + 1  # the 1 pulls a pair with few rows towards 0
        correlations = errors.T @ errors / np.sqrt(squares * squares.T)
        np.fill_diagonal(correlations, 1)
        sizes, axes = np.linalg.eigh(correlations)  # pairs from different rows may disagree
        correlations = (axes * sizes.clip(_LEAST_EIGENVALUE)) @ axes.T
        self._covariance = correlations * np.outer(scales, scales)
        self._informs = known.T @ known >= _LEAST_TOGETHER
        np.fill_diagonal(self._informs, False)

    def _expect(self, table: pd.DataFrame, tasks: Any) -> tuple[Array, Array]:
        """Return the rows' targets as numbers, and what the separate models predict for them."""
        values, expected = [], []
        for name, fitted in self.separate_estimators_.items():
            model = self._as_set(fitted)
            values.append(_read_numbers(model.encoder_, table, name))
            # A row that this target never had may hold anything. Its own models will judge it.
            model.encoder_.set_params(missing="fill", invalid="missing", recoded="missing")
            model.handle_unknown = "shared"
            queries = model._encode(table, tasks)
            expected.append(model._model.predict(queries, predict_means, np.nan, self.n_jobs))
        return np.column_stack(values), np.column_stack(expected)

    def _filled(self, table: pd.DataFrame, values: Array, expected: Array) -> dict[str, Any]:
        """Return for each target the table with the others filled in, and the rows that had any."""
        names, errors, result = list(self.separate_estimators_), values - expected, {}
        for name, informs in zip(names, self._informs, strict=True):
            known, filled = informs & ~np.isnan(errors), expected.copy()
            for _, rows in rows_by_code(ranks_of(fingerprints(known.astype(np.float32)))):
                links = self._covariance[have := known[rows[0]]]
                filled[rows] += errors[rows][:, have] @ np.linalg.solve(links[:, have], links)
            others = dict(zip(names, np.where(known, values, filled).T, strict=True))
            del others[name]
            result[name] = table.assign(**others), known.any(axis=1)
        return result

    def _restored(self) -> None:
        if not has_several(self):
            return super()._restored()
        first = self._models()[0]
        self._parts, self.tasks_, self.encoder_ = None, first.tasks_, copy(first.encoder_)
        notes = {name: model.notes_ for name, model in self.separate_estimators_.items()}
        self.notes_ = [note for note in first.notes_ if all(note in it for it in notes.values())]
        for name, own in notes.items():
            self.notes_ += [f"For {name!r}: {note}" for note in own if note not in self.notes_]
        return None

    def _models(self) -> list[Any]:
        return [*self.separate_estimators_.values(), *self.estimators_.values()]

    def _joined(self, X: Table, targets: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return X with a column for each target: from `targets`, or its own, or an empty one."""
        if is_partitioned(X):
            raise TypeError(_NO_DASK)
        table = as_pandas(X)
        names = list(self.estimators_ if targets is None else targets)
        if column_names(X) is None or self._columns is None:
            own = [name for name in names if name in table]
            width = table.shape[1] - len(own)
            columns = self._names() + (names if width == self.n_features_in_ + len(names) else [])
            if width != len(columns):
                raise ValueError(
                    f"X has {width} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input, and then perhaps the {len(names)} "
                    "targets."
                )
            others = table.columns.drop(own)
            table = table.rename(columns=dict(zip(others, columns, strict=True)))
        table = table.rename(columns=str)  # scikit-learn takes no mix of names and positions
        if targets is not None:
            return table.assign(**{name: cells.array for name, cells in targets.items()})
        table = with_names(table, [*map(str, self._names()), *names])
        return table.assign(**{name: np.nan for name in names if name not in table})

    def _pairs(self) -> Iterator[tuple[str, Any, Any]]:
        """Yield each target with copies of its two models, under the options as they are now."""
        for name, separate in self.separate_estimators_.items():
            linked = self._as_set(self.estimators_[name])
            linked.encoder_.missing, linked._checks = "fill", False
            yield name, self._as_set(separate), linked

    def _as_set(self, fitted: Any) -> Any:
        model, reading = snapshot(fitted), self.encoder_.get_params()
        del reading["columns"]
        model.handle_unknown, model.n_jobs = self.handle_unknown, self.n_jobs
        model.encoder_ = copy(model.encoder_).set_params(**reading)
        return model

    # Answering.

    @_instead_of(AutoPredictor._predict)
    def _predict(self, answer: Callable[..., Array], blank: Any, X: Table, tasks: Any) -> Array:
        table, pairs = self._joined(X), list(self._pairs())
        columns = [separate._predict(answer, blank, table, tasks) for _, separate, _ in pairs]
        if table[list(self.estimators_)].notna().any(axis=None):
            filled = self._filled(table, *self._expect(table, tasks))
            for found, (name, _, linked) in zip(columns, pairs, strict=True):
                rows, helped = filled[name]
                if helped.any():
                    found[helped] = linked._predict(answer, blank, rows, tasks)[helped]
        return np.stack(columns, axis=1)

    def _is_blind(self) -> bool:
        """Say whether some target's values were all equal."""
        models = self._models() if has_several(self) else [self]
        return any(model._model.target.is_blind for model in models)

    def _scored_targets(
        self, X: Table, y: Any, tasks: Any, weights: Any
    ) -> list[tuple[Any, Array]]:
        """Return what `_read_scored` does, for each target that has a value in y."""
        if not has_several(self):
            return [self._read_scored(X, y, tasks, weights)]
        table, predicted = self._labelled(X, y), self.predict(X, tasks=tasks).T
        scored = []
        for (name, separate, _), column in zip(self._pairs(), predicted, strict=True):
            if table[name].notna().any():
                rows, _ = separate._read_with_tasks(
                    table, table[name], tasks, sample_weight=weights
                )
                scored.append((rows, column[rows.positions]))
        return scored

    @_instead_of(AutoPredictor.confidence_threshold)
    def confidence_threshold(self, **options: Any) -> float:
        return float(min(model.confidence_threshold(**options) for model in self._models()))

    @property
    def feature_importances_(self) -> pd.Series:
        """Each column's share of the learned distance; with several targets, the mean of theirs."""
        if not has_several(self):
            return super().feature_importances_
        shares = [model.feature_importances_ for model in self.estimators_.values()]
        names = pd.Index([*self._names(), *self.estimators_], tupleize_cols=False)
        return pd.concat(shares, axis=1).mean(axis=1).set_axis(names).rename("importance")

    @property
    def n_rows_seen_(self) -> int:
        """The rows that were ever given, and so the position of the next."""
        return self._n_given if has_several(self) else super().n_rows_seen_

    @_instead_of(AutoPredictor._encode)
    def _encode(self, X: Table, tasks: Any) -> None:
        self._own_rows("This method")  # refuses it

    @_instead_of(AutoPredictor._own_rows)
    def _own_rows(self, what: str, error: type[Exception] = ValueError) -> Rows:
        name = next(iter(self.estimators_))
        raise error(
            f"{what} is for one target, and the model has {quote(self.estimators_)}. Use "
            f"model.estimators_[{name!r}], which also takes the other targets' columns, or "
            f"model.separate_estimators_[{name!r}], which does not."
        )

    # Updating.

    @_instead_of(AutoPredictor.add_rows)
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
    ) -> None:
        table = self._labelled(X, y)
        size, first = len(table), self._models()[0]
        check_order(X, ids=ids)
        ids = self._n_given + np.arange(size) if ids is None else as_vector(ids, "ids", size)
        owners = first._table(table, tasks)[1]
        if replace == "auto":  # decided once, since each target has only some of the rows
            given = pd.DataFrame({"id": ids, "task": first._known_codes(owners, size)})
            recur = given.duplicated().any() or any(_ids_recur(it, ids) for it in self._models())
            replace = not recur
        beside = {"tasks": tasks, "groups": groups, "ids": ids, "replace": replace}
        filled = self._filled(table, *self._expect(table, tasks))
        for name, *pair in self._updated():
            cells = table[name]
            for model, rows in zip(pair, (table, filled[name][0]), strict=True):
                start = model.n_rows_seen_
                if not np.isnan(_read_numbers(pair[0].encoder_, cells.to_frame(), name)).all():
                    model.add_rows(rows, cells, sample_weight, **beside)
                cells = _only(cells, model.rows_.positions - start)
                # A row that no longer has this target must not stay with its old values.
                held, codes = model._model.rows, model._known_codes(owners, size)
                empty = cells.isna().to_numpy()
                if empty.any() and len(gone := held.replaced_by(ids[empty], codes[empty], replace)):
                    gone = gone[held.positions[gone] < start]
                    model._revise(held.without(gone), gone)
        self._n_given += size

    @_instead_of(AutoPredictor.add_task)
    @atomic_update
    def add_task(self, X: Table = None, y: Any = None, *, task: Hashable, **beside: Any) -> None:
        if X is None and y is not None:
            raise ValueError("add_task got y without X.")
        for _, *pair in self._updated():
            for model in pair:
                model.add_task(task=task)
        if y is None:
            return
        lacks_task = self.task_column is not None and np.shape(X)[1] < self.n_features_in_
        if lacks_task and column_names(X) is None:
            X = self._named(X).assign(task=task).rename(columns={"task": self._task_name()})
            X = X[self._names()]
        table = self._labelled(X, y)
        named = self._models()[0]._table_of(table, task)  # which refuses another task's rows
        tasks = None if str(self._task_name()) in named else [task] * len(table)
        self.add_rows(table, table[list(self.estimators_)], tasks=tasks, replace=False, **beside)

    @_instead_of(AutoPredictor.remove_rows)
    @atomic_update
    def remove_rows(self, ids: Any, *, tasks: Any = None, all_tasks: bool = False) -> None:
        held = _list_values(self)
        rows = self._find_rows(held, read_ids(ids), tasks, all_tasks)
        for number, (_, *pair) in enumerate(self._updated()):
            own = held.described(rows[held.y[rows] == number])
            for model in pair if len(own["id"]) else ():
                model.remove_rows(own["id"], tasks=own["task"])

    @_instead_of(AutoPredictor.remove_task)
    @atomic_update
    def remove_task(self, task: Hashable) -> None:
        name = self.tasks_.tolist()[self._models()[0]._known_codes([task], 1)[0]]
        for _, *pair in self._updated():
            for model in pair:
                model.remove_task(task)
        forget_name(self, name)

    def _updated(self) -> Iterator[tuple[str, Any, Any]]:
        """Yield what `_pairs` does, and keep the copies once they have all been changed."""
        pairs = list(self._pairs())
        yield from pairs
        self.separate_estimators_ = {name: separate for name, separate, _ in pairs}
        self.estimators_ = {name: linked for name, _, linked in pairs}
        self._restored()

    def _labelled(self, X: Table, y: Any) -> pd.DataFrame:
        """Return X with the targets of y. A frame may leave some out."""
        self._require_targets(y)
        names = list(self.estimators_)
        if getattr(y, "name", None) in names:
            y = y.to_frame()
        if not _has_names(y) and np.shape(y)[1:] != (len(names),):
            raise ValueError(f"y needs a column for each of {quote(names)}; got {np.shape(y)}.")
        targets = _read_targets(X, y, names)
        if unknown := [name for name in targets if name not in names]:
            raise ValueError(f"Unknown target {quote(unknown)}; the model has {quote(names)}.")
        if targets.isna().all(axis=None):
            raise ValueError("y holds only None or NaN, so no row has a target.")
        return self._joined(X, targets.reindex(columns=names))


def count_task_rows(model: SeveralTargets) -> dict[Hashable, int]:
    """Return how many rows of each task have a value of any target."""
    held = _list_values(model)
    values = pd.DataFrame({"task": held.codes, "id": held.names, "target": held.y})
    by_id = values.value_counts().groupby(["task", "id"], sort=False).max()
    counts = np.bincount(by_id.index.get_level_values("task"), by_id, len(held.tasks))
    return dict(zip(held.tasks.tolist(), map(int, counts), strict=True))


def _list_values(model: SeveralTargets) -> Rows:
    """Return the task and the id of each value that is held, and as y its target's number."""
    parts = [it._model.rows for it in model.separate_estimators_.values()]
    codes = np.concatenate([codes_in(model.tasks_, it.tasks)[it.codes] for it in parts])
    y, ids = np.repeat(range(len(parts)), [*map(len, parts)]), joined(*(it.names for it in parts))
    # The models' features differ, so no record is taken to be in two tasks.
    return Rows(codes[:, None].astype(float), model.tasks_, codes, 0 * y, 0, 0, 0, ids, y=y)


def _is_wide(y: Any) -> bool:
    if isinstance(y, list | tuple):  # whose rows may be ragged
        return bool(y) and np.ndim(y[0]) == 1 and len(y[0]) > 1
    shape = getattr(y, "shape", None) or np.asarray(y).shape
    return len(shape) == 2 and shape[1] > 1


def _has_names(y: Any) -> bool:
    return all(isinstance(name, str) for name in column_names(y) or [None])


def _read_targets(X: Table, y: Any, names: list[str] | None = None) -> pd.DataFrame:
    """Return y as a frame. Columns with no names of their own get `names`, or y0, y1 and so on."""
    if is_partitioned(y):
        raise TypeError(_NO_DASK)
    targets = as_pandas(y)
    if len(targets) != (size := len(as_pandas(X))):
        raise ValueError(f"y has {len(targets):,} rows, but X has {size:,}.")
    if isinstance(y, pd.DataFrame):
        check_order(X, y=y.iloc[:, 0])
    if _has_names(y):
        return targets
    return targets.set_axis(names or [f"y{i}" for i in range(targets.shape[1])], axis=1)


def _with_text_keys(option: Any) -> Any:
    if not isinstance(option, Mapping):
        return option
    return {key if key is None else str(key): value for key, value in option.items()}


def _read_numbers(encoder: Any, table: pd.DataFrame, name: str) -> Array:
    """Read a column by the rules that an encoder has for its model's targets."""
    target: Any = target_of(encoder)
    codes = codes_of(encoder.missing_codes, name, is_feature=False)
    cells = with_cells_emptied(cells_of(table, name), codes)
    values = CellReader(encoder, table, {name: target}).read_numbers(cells, target.notation)[0]
    return np.where(target.codes.mark(values), np.nan, values)


def _only(cells: pd.Series, positions: Array) -> pd.Series:
    """Empty all cells but those at these positions."""
    return cells.where(np.isin(np.arange(len(cells)), positions))


def _ids_recur(model: Any, ids: Array) -> bool:
    """Say whether an id of a model names several rows of a task, or one of these names a group."""
    rows = model._model.rows
    held = pd.DataFrame({"id": rows.names, "task": rows.codes})
    return names_groups(ids, rows) or bool(held.duplicated().any())
