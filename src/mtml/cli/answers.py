"""The columns that `predict`, `neighbors` and `explain` compute."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mtml.cli.flags import Query
from mtml.cli.results import Answers, write_answers
from mtml.cli.serving import Server
from mtml.cli.terminal import say
from mtml.columns.levels import as_text
from mtml.compute.arrays import Array


def write_predictions(
    server: Server, query: Query, probabilities: bool, level: float, least: float | None
) -> None:
    """Write each row's prediction, or "unknown" where its confidence is below `least`.

    A model of several label columns predicts them all.
    """
    model, rows = server.model, server.model.rows_
    every = len(server.about["label_columns"]) > 1 and query.as_task is None and query.task is None
    prefixes = {task: f"{task} " for task in model.tasks_.tolist()} if every else {None: ""}
    classes = getattr(model, "classes_", np.zeros(0))
    is_number = server.about["target"] == "number"
    extras = ["lower", "upper"] if is_number else ["probability"] * server.automatic
    extras += ["confidence"] * (least is not None)
    unknown = "(unknown)" if "unknown" in classes.tolist() else "unknown"
    names, shown, doubted = [], {}, []
    for task, prefix in prefixes.items():
        own = set(rows.y[rows.tasks == task]) if every else set()
        shown[task] = [i for i, name in enumerate(classes) if name in own or not own]
        shares = [f"p({name})" for name in classes[shown[task]] if probabilities]
        names += [prefix + name for name in ("prediction", *extras, *shares)]

    def predicted(X: pd.DataFrame, tasks: Any, own: list[int]) -> list[Array]:
        if is_number:
            values = server.call("predict", X, tasks)
            columns = [values, *server.call("predict_interval", X, tasks, level=level).T]
            answered = ~np.isnan(values)
        elif probabilities or server.automatic:
            shares = server.call("predict_proba", X, tasks)
            best, answered = classes[shares.argmax(axis=1)], shares.any(axis=1)
            if server.automatic and len(own) < len(classes):  # a label column keeps to its classes
                shares = shares / shares[:, own].sum(axis=1, keepdims=True).clip(min=1e-300)
                best = classes[own][shares[:, own].argmax(axis=1)]
            columns = [best, *[shares[:, own].max(axis=1)] * server.automatic]
            columns += [*shares.T[own]] if probabilities else []
        else:
            return [server.call("predict", X, tasks)]
        if least is not None:
            columns.insert(len(extras), sure := server.call("confidence", X, tasks))
            columns[0] = columns[0].astype(object)
            columns[0][sure < least] = None if is_number else unknown
            doubted.append(np.count_nonzero(answered & (sure < least)))
        columns = [column.astype(object) for column in columns]
        for column in columns:
            column[~answered] = None
        return columns

    def compute(X: pd.DataFrame, tasks: Array, ids: Array) -> Answers:
        parts = (predicted(X, tasks if t is None else [t] * len(X), shown[t]) for t in prefixes)
        return Answers([column.tolist() for part in parts for column in part])

    query = replace(query, as_task=str(model.tasks_[0])) if every else query
    yielding = [prefix + name for prefix in prefixes.values() for name in extras]
    held = len(classes) if probabilities or server.automatic else 0
    write_answers(server, query, names, compute, yielding=yielding, held=held)
    if least is not None:
        told = "empty" if is_number else repr(unknown)
        say(f"Predictions with a confidence below {least:.3g} are {told}: {sum(doubted):,}.")


def write_neighbors(
    server: Server, query: Query, count: int, exclude_self: bool, other_tasks: bool
) -> None:
    """Write each row's nearest training rows."""
    rows, strangers = server.model.rows_, []
    if count > len(rows.ids):  # refused here, since room for the results is made first
        raise ValueError(f"-k is {count:,}, but the model has only {len(rows.ids):,} rows.")

    def compute(X: pd.DataFrame, tasks: Array, ids: Array) -> Answers:
        lines = server.call(
            "neighbors", X, tasks, n_neighbors=count + exclude_self, other_tasks=other_tasks
        )
        if exclude_self:
            furthest = lines.groupby("row").distance.transform("max")
            own = lines["id"].map(as_text).to_numpy(object) == [*map(as_text, ids[lines["row"]])]
            # An id may recur in other tasks, and another table's positions name other rows.
            own = own & (lines.distance <= 1e-4 * furthest + 1e-9)
            own &= own.groupby(lines["row"]).cumsum() == 1
            strangers.append((~(own | (furthest <= 1e-9)).groupby(lines["row"]).any()).sum())
            lines = lines[~own].groupby("row").head(count)
            lines = lines.assign(rank=lines.groupby("row").cumcount() + 1)
        return _as_answers(lines, len(X))

    names = ["rank", "neighbor", "neighbor task", *["neighbor label"] * (rows.y is not None)]
    write_answers(server, query, [*names, "distance"], compute, repeats=count)
    if sum(strangers):
        say(
            f"{sum(strangers):,} row(s) are not the training rows of the same id or position, so "
            "--exclude-self left nothing out for them."
        )


def write_explanations(server: Server, query: Query, count: int, other_tasks: bool) -> None:
    """Write each row's prediction, with the training rows that weigh most in it."""

    def compute(X: pd.DataFrame, tasks: Array, ids: Array) -> Answers:
        lines = server.call("explain", X, tasks, n_neighbors=count, other_tasks=other_tasks)
        written = dict(zip(server.keys, server.inputs, strict=True))
        lines["columns"] = [", ".join(map(written.get, names)) for names in lines["columns"]]
        lines.insert(1, "prediction", server.call("predict", X, tasks)[lines["row"]])
        return _as_answers(lines, len(X))

    names = [
        "rank",
        "neighbor",
        "neighbor task",
        "neighbor label",
        "weight",
        "alike in",
        "borrowed",
    ]
    write_answers(
        server, query, ["prediction", *names], compute, min(count, len(server.model.rows_.ids))
    )


def _as_answers(lines: pd.DataFrame, n_rows: int) -> Answers:
    """Return lines by their "row". A row with none keeps its place, with one empty line."""
    counts = np.bincount(lines.pop("row").astype(int), minlength=n_rows)
    results = np.full((lines.shape[1], counts.clip(min=1).sum()), None)
    cells = lines.astype(object).where(lines.notna(), None).to_numpy().T
    results[:, (counts > 0).repeat(counts.clip(min=1))] = cells
    return Answers(results.tolist(), counts.clip(min=1))
