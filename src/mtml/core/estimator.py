"""What every mtml estimator does with its options, its columns and its tasks."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from inspect import signature
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from mtml.compute.arrays import Array, Table
from mtml.compute.partitions import is_partitioned
from mtml.core.docstrings import complete_docstring
from mtml.core.inputs import column_names, split_task_column
from mtml.core.options import MOST, RULES, Rule, refuse_endless
from mtml.core.state import Stored, require_fitted
from mtml.core.tasks import SHARED, codes_in, look_up, require_task
from mtml.core.text import quote
from mtml.exceptions import UnknownTaskError


def last_step(model: Any) -> Any:
    """Return a Pipeline's last step, or any other model itself."""
    return model[-1] if isinstance(model, Pipeline) else model


def first_steps(model: Any) -> list[Any]:
    """Return the steps of a Pipeline before its last. Any other model has none."""
    return [step for _, step in model.steps[:-1]] if isinstance(model, Pipeline) else []


def with_last_step(model: Any, step: Any) -> Any:
    """Return a Pipeline with another last step, or that step in place of any other model."""
    if not isinstance(model, Pipeline):
        return step
    return Pipeline([*model.steps[:-1], (model.steps[-1][0], step)])


class TaskEstimator(Stored):
    """An estimator whose rows each belong to a task.

    A subclass's docstring need not repeat the options and attributes that a base describes.

    Parameters
    ----------
    task_column : str or int, default=None
        The name or position of the column of X that holds each row's task, in place of
        `tasks=`. Use this form in cross-validation and grid search.
    handle_unknown : {"error", "shared"}, default="error"
        Whether a task that was not seen at fit raises or gets the shared metric.

    Attributes
    ----------
    tasks_ : ndarray of shape (n_tasks,)
        The tasks seen at fit. A fit without tasks has one, named 0.
    n_features_in_ : int
        The number of columns seen at fit, with the task column.
    feature_names_in_ : ndarray of str
        Their names, if X had any.
    """

    __metadata_request__fit: ClassVar = {"tasks": True}

    _state: ClassVar = {"columns": "_columns"}
    _rules: ClassVar[dict[str, Rule]] = {}  # where it takes less than `RULES` allows
    _most: ClassVar[dict[str, int]] = {}
    _written: ClassVar[tuple[str, ...]] = (__doc__ or "",)  # its docstring, and then its bases'

    task_column: str | int | None
    handle_unknown: str
    tasks_: Array
    _columns: list[Any] | None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("mtml."):
            cls._written = (cls.__doc__ or "", *cls._written)
            cls.__doc__ = complete_docstring(cls, cls._written)

    def _option(self, name: str) -> Any:
        """Return the value of an option that a wrapper may take from the learner inside it."""
        return getattr(self, name)

    def _check_options(self) -> None:
        defaults, rules = signature(type(self)).parameters, RULES | self._rules
        for name, value in self.get_params(deep=False).items():
            if name in rules and not (value is None and defaults[name].default is None):
                rules[name].check(name, value)
            refuse_endless(name, value, MOST | self._most)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Check the options, and leave the earlier model whole if the fit fails."""
        self._check_options()
        before = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _split_tasks(self, X: Table, tasks: Any, *, reset: bool) -> tuple[Table, Any]:
        """Record or check X's columns, then take the task column out if there is one."""
        self._refuse_partitions(X)
        self._record_columns(X, reset=reset)
        return split_task_column(X, self._option("task_column"), tasks)

    def _refuse_partitions(self, X: Table) -> None:
        if is_partitioned(X):
            raise TypeError(
                "Only transform, predict and predict_proba take Dask collections, and the fit of "
                "MultitaskBoostMetric or an automatic model. Call X.compute(), on a sample if "
                "need be."
            )

    def _record_columns(self, X: Table, *, reset: bool) -> None:
        """Record X's columns, or check them against those of the fit."""
        names, shape = column_names(X), getattr(X, "shape", "..")
        if reset:
            self._columns = names  # feature_names_in_ leaves out names that are not text
        else:
            require_fitted(self)
            if names == self._columns and shape[1:] == (self.n_features_in_,):
                return
            self._check_column_order(names)
        if len(shape) == 2:  # other shapes get a clearer error later
            # Older releases of scikit-learn miss the names of a polars 2 frame.
            table = X if names is None else pd.DataFrame(np.empty((0, len(names))), columns=names)
            validate_data(self, table, reset=reset, skip_check_array=True)

    def _check_column_order(self, names: list[Any] | None) -> None:
        fitted = list(self._columns or [])
        if names and names != fitted and len(names) == len(fitted) and set(names) == set(fitted):
            moved = [(new, old) for new, old in zip(names, fitted, strict=True) if new != old]
            raise ValueError(
                "The feature names should match those that were passed during fit.\n"
                "Feature names must be in the same order as they were in fit.\n"
                f"Got {quote(new for new, _ in moved)} in place of "
                f"{quote(old for _, old in moved)}. Put the columns in the order of the fit."
            )

    def _new_rows(self, X: Table, task: Hashable) -> Table:
        """Check the columns of a new task's rows, and return them without any task column."""
        column = self._option("task_column")
        if column is not None and np.shape(X)[-1] == self.n_features_in_ - 1:
            names, fitted = column_names(X), feature_columns(self)
            if names and fitted and names != fitted:
                raise ValueError(f"X has columns {quote(names)}; expected {quote(fitted)}.")
            return X
        X, tasks = self._split_tasks(X, None, reset=False)
        require_task(tasks, task)
        return X

    def _task_codes(self, tasks: Any, n_rows: int) -> Array:
        return look_up(self.tasks_, tasks, n_rows, self._option("handle_unknown"))


def check_options(model: TaskEstimator) -> None:
    """Raise ValueError unless every option of a model is valid."""
    model._check_options()


def option(model: TaskEstimator, name: str) -> Any:
    """Return a task option as it applies: a wrapper may take it from the learner inside it."""
    return model._option(name)


def fitted_columns(model: TaskEstimator) -> list[Any] | None:
    """Return the names of the columns seen at fit, of whatever type."""
    return model._columns


def feature_columns(model: TaskEstimator) -> list[Any] | None:
    """Return the names of the columns seen at fit, without the task column."""
    if model._columns is None:
        return None
    names, column = list(model._columns), model._option("task_column")
    if column is not None:
        names.pop(names.index(column) if isinstance(column, str) else column)
    return names


def find_removable(tasks: Array, task: Hashable) -> int:
    """Return the index of a task that is to be removed, or refuse if it is unknown or the last."""
    known = tasks.tolist()
    if (code := int(codes_in(tasks, [task])[0])) == SHARED:
        raise UnknownTaskError(f"Unknown task {quote([task])}; the model knows {quote(known)}.")
    if len(known) == 1:
        raise ValueError(f"Cannot remove {quote(known)}: it is the model's only task.")
    return code


def forget_name(
    model: Any, name: Hashable, options: tuple[str, ...] = ("task_weight", "lambda_task")
) -> None:
    """Take a name out of the options that are given by name, in a model and in those inside it."""
    for key, value in list(vars(model).items()):
        if key in options and isinstance(value, Mapping) and name in value:
            setattr(model, key, {other: it for other, it in value.items() if other != name})
        elif isinstance(value, TaskEstimator | Pipeline):
            forget_name(inner := copy(last_step(value)), name, options)
            setattr(model, key, with_last_step(value, inner))


def with_columns_renamed(model: Any, names: Mapping[str, str]) -> Any:
    """Return a copy of a fitted model, or Pipeline, that knows some columns by other names."""
    if isinstance(model, Pipeline):
        return Pipeline([(step, with_columns_renamed(it, names)) for step, it in model.steps])
    model = copy(model)
    if getattr(model, "_columns", None) is not None:
        model._columns = [names.get(name, name) for name in model._columns]
    if hasattr(model, "feature_names_in_"):
        renamed = [names.get(name, name) for name in model.feature_names_in_]
        model.feature_names_in_ = np.array(renamed, object)
    return model
