"""Choose a few predictions, and explain them by a model that never saw those rows."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_regressor

from mtml.report.comparison import Subject
from mtml.report.scores import round_off

_SHOWN_ROWS, _SHOWN_COLUMNS, _LONGEST_CELL = 4, 4, 30


class Example(NamedTuple):
    """A prediction with its probability or interval, and a table of the rows behind it."""

    title: str
    prediction: Any
    truth: Any
    certainty: Any
    cells: list[list[Any]]


def explain_examples(subject: Subject, predictions: pd.DataFrame) -> list[Example]:
    """Return the examples, or none if the table cannot spare the rows."""
    chosen: dict[int, str] = {}
    kept, tasks = np.ones(len(subject.y), bool), pd.factorize(subject.tasks)[0]
    for reason, position in _propose(predictions):
        row = int(np.searchsorted(subject.positions, position))
        left = kept & (subject.units != subject.units[row])
        if left.mean() >= 1 / 2 and np.isin(tasks[[*chosen, row]], tasks[left]).all():
            chosen.setdefault(row, reason)
            kept = left
    rows = np.flatnonzero(kept)
    n_values = len(set(subject.y[rows].tolist()))
    if not chosen or n_values == 1 or (n_values == len(rows) and not is_regressor(subject.model)):
        return []
    model = subject.fit(rows)
    return [_explain(subject, model, row, reason) for row, reason in chosen.items()]


def _propose(predictions: pd.DataFrame) -> Iterator[tuple[str, int]]:
    """Yield rows that show the model at its usual and at its worst, by their held-out results."""
    rows = predictions["row"].to_numpy()
    if "low" in predictions:
        errors = (predictions["truth"] - predictions["prediction"]).abs().to_numpy(float)
        order = rows[np.argsort(errors, kind="stable")]
        yield "A close prediction", order[len(order) // 10]
        yield "A typical prediction", order[len(order) // 2]
        yield "A large error", order[-1]
        return
    order = np.argsort(predictions["probability"].to_numpy(), kind="stable")
    wrong = (predictions["truth"] != predictions["prediction"]).to_numpy(bool)[order]
    usual = order[wrong == (wrong.mean() > 0.5)]  # a model that is mostly right is typically right
    yield "A typical case", rows[usual[len(usual) // 2]]
    yield "A doubtful case", rows[order[0]]
    if wrong.any():
        yield "A hard case", rows[order[wrong][-1]]


def _explain(subject: Subject, model: Any, row: int, reason: str) -> Example:
    X, y, tasks = subject.X, subject.y, subject.tasks
    query, task = X.iloc[[row]], tasks[[row]]
    if is_regressor(model):
        show: Any = round_off
        certainty = [round_off(end) for end in model.predict_interval(query, 0.9, tasks=task)[0]]
    else:
        show, certainty = str, model.predict_proba(query, tasks=task).max().clip(0.01, 0.99)
    lines = model.explain(query, _SHOWN_ROWS, tasks=task, other_tasks=True)
    alike = Counter(name for names in lines["columns"] for name in names)
    columns = [name for name, _ in alike.most_common(_SHOWN_COLUMNS)]

    def name(place: int) -> Any:
        return f"row {X.index[place]}" if subject.ids is None else subject.ids[place]

    def describe(place: int, first: Any, weight: str) -> list[Any]:
        cells = (_shorten(X[column].iloc[place]) for column in columns)
        return [first, tasks[place], show(y[place]), weight, *cells]

    cells = [["row", "task", "outcome", "influence", *columns], describe(row, "this row", "")]
    for other, weight in zip(lines["id"], lines["weight"], strict=True):
        cells.append(describe(other, name(other), f"{weight:.2f}"))
    prediction = show(model.predict(query, tasks=task)[0])
    return Example(f"{reason}: {name(row)}", prediction, show(y[row]), certainty, cells)


def _shorten(value: Any) -> str:
    if np.ndim(value):
        return f"{np.size(value):,} numbers"
    if pd.isna(value):
        return "(empty)"
    shown = round_off(float(value), 6) if isinstance(value, float | np.floating) else str(value)
    return shown if len(shown) <= _LONGEST_CELL else f"{shown[: _LONGEST_CELL - 1]}…"
