"""A saved model, as the commands need to know it."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

import mtml
from mtml.cli.flags import Query
from mtml.cli.terminal import check_outputs, say
from mtml.columns.encoder import inputs
from mtml.compute.arrays import Array
from mtml.core.estimator import last_step
from mtml.core.inputs import task_position
from mtml.core.options import set_everywhere
from mtml.core.tasks import as_known, codes_in, encode, name_key
from mtml.core.text import quote


class Saved:
    """A model, and the columns of its table. Those of an array are known by their positions."""

    def __init__(self, model: Any) -> None:
        self.model, self.about = model, mtml.describe(model)
        self.learner = last_step(getattr(model, "metric_", model))
        self.is_automatic = isinstance(model, mtml.AutoClassifier | mtml.AutoRegressor)
        self.has_several = hasattr(model, "estimators_")  # numeric labels, each with its models
        self.labels: list[str] = self.about["label_columns"]
        self.labels_are_tasks = len(self.labels) > 1 and not self.has_several
        names, task = self.about["columns"], self.about["task_column"]
        self.is_named = names is not None
        self.columns: list[Hashable] = names or list(range(model.n_features_in_))
        self.task_place = None if task is None else task_position(task, names, len(self.columns))
        self.features = [name for i, name in enumerate(self.columns) if i != self.task_place]
        self.task_column = str(names[self.task_place]) if names and task is not None else None
        self.id_column = None
        if names and self.encoder is not None:
            roles = {**(self.encoder.columns or {}), **self.encoder.roles_}
            self.id_column = next((str(name) for name in roles if roles[name] == "id"), None)
            self.features = inputs(self.encoder)

    @property
    def encoder(self) -> Any:
        """The model's fitted encoder, or None."""
        return getattr(self.model, "encoder_", None)

    @property
    def tasks(self) -> list[Any]:
        """The model's tasks."""
        return list(self.model.tasks_.tolist())

    def name_files(self) -> list[str]:
        """Return the tasks as the names of files or sheets would spell them."""
        return [str(name_key(task)) for task in self.tasks]

    def require_automatic(self, what: str) -> None:
        """Refuse what only the automatic model can do."""
        if not self.is_automatic:
            raise ValueError(f"{what} needs a model that was fitted with no --method.")

    def choose_label(self, name: str | None, flag: str) -> "Saved":
        """Return the model that one of several numeric labels has from the other columns alone."""
        if name not in self.labels:
            raise ValueError(f"Name one of the model's labels with {flag}: {quote(self.labels)}.")
        say(f"This is for {name!r} alone, without the other labels.")
        chosen = Saved(self.model.separate_estimators_[name])
        chosen.labels, chosen.labels_are_tasks = [name], False
        return chosen

    def find_task(self, name: str | None, flag: str) -> Any:
        """Return the task that a flag names. A model of one task needs none named."""
        code = len(self.tasks) - 1 if name is None else codes_in(self.model.tasks_, [name])[0]
        if code < 0 or (name is None and code > 0):
            raise ValueError(f"Name one of the model's tasks with {flag}: {quote(self.tasks)}.")
        return self.tasks[code]

    def spell_task(self, name: Any) -> Any:
        """Return a new task's name in the type of the model's own."""
        return as_known(np.array([name], object), self.model.tasks_).tolist()[0]

    def split_new_tasks(self, tasks: pd.Series) -> Iterator[tuple[Any, Array]]:
        """Yield each task, in the table's order, with a mask of its rows."""
        if len(empty := tasks.index[tasks.isna()]):
            raise ValueError(f"Row {empty[0]} has no task. --missing drop leaves it out.")
        names, codes = encode(tasks, "tasks", len(tasks))
        for code in pd.unique(codes):
            yield self.spell_task(names.tolist()[code]), codes == code


def load(path: Path, seed: int = 0) -> Saved:
    """Load a model, and seed it unless it has a seed."""
    if isinstance(model := mtml.load(path), Pipeline):
        raise ValueError(f"{path} holds a Pipeline. To use it here, put it inside a search.")
    saved = Saved(model)
    set_everywhere(saved.learner, "random_state", seed, only_unset=True)
    return saved


def load_for(query: Query, one_label: bool = True) -> tuple[Saved, Query]:
    """Load the model to ask. For `one_label` of several numeric ones, --as-task says which."""
    check_outputs([query.output], [query.model_file, *query.data])
    saved = load(query.model_file, query.seed)
    if saved.has_several and one_label:
        saved, query = saved.choose_label(query.as_task, "--as-task"), replace(query, as_task=None)
    if "shared" in (query.unknown, saved.model.handle_unknown):
        for part in (saved.model, saved.learner):
            part.set_params(handle_unknown="shared")
    return saved, query


def reach_learner(model: Any, X: pd.DataFrame) -> tuple[Any, Any]:
    """Return the learner inside a neighbour model, and raw columns as that learner takes them."""
    if (encoder := model.encoder_) is not None:
        X = pd.DataFrame(encoder.transform(X), columns=encoder.get_feature_names_out())
    if isinstance(metric := model.metric_, Pipeline) and len(metric) > 1:
        X = metric[:-1].transform(X)
    return last_step(metric), X
