"""What an automatic model goes by: the columns that matter, and the rows behind predictions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mtml.compute.arrays import Array
from mtml.plot.report.markup import note, number, paragraph, section, table, text
from mtml.predictors.base import AutoPredictor, unchecked

_MOST_BARS, _SHOWN_ROWS, _SHOWN_COLUMNS, _LONGEST_CELL = 15, 4, 4, 30
_MOST_COPIES = 0.1  # of the table; equal rows that are commoner are separate cases that agree


def columns_section(model: AutoPredictor) -> str:
    """Draw the largest shares of the learned distance as bars."""
    shares = model.feature_importances_.sort_values(ascending=False, kind="stable")
    shares = shares[shares > 0]
    shown, rest = shares.iloc[:_MOST_BARS], shares.iloc[_MOST_BARS:]
    bars = "".join(
        f"<span>{text(name)}</span><small>{share:.1%}</small>"
        f'<i style="width:{share / shown.max():.1%}"></i>'
        for name, share in shown.items()
    )
    return section(
        "Columns that matter",
        note(
            "The model predicts from similar rows. A bar is that column's share in deciding which "
            "rows are similar. It does not show cause, and columns that move together can stand "
            "in for each other."
        ),
        f'<div class="bars">{bars}</div>',
        note(f"The other {len(rest):,} have {rest.sum():.1%} between them.") if len(rest) else "",
    )


def examples_section(
    predictions: pd.DataFrame,
    model: AutoPredictor,
    X: pd.DataFrame,
    y: Array,
    tasks: Array,
    ids: Array | None,
    groups: Array | None,
) -> str:
    """Explain a few predictions, by a copy of the model that never saw those rows."""
    title = "A few predictions, explained"
    if ids is not None and np.array_equal(ids.astype(str), np.arange(len(y)).astype(str)):
        ids = None  # mere positions, which a reader must be told are row numbers
    chosen: dict[int, str] = {}
    kept = np.isin(np.arange(len(y)), model.rows_.positions)
    n_labelled = kept.sum()
    for reason, row in _candidates(predictions):
        left = kept & ~_relatives(row, model, len(y), ids, groups)
        if left.sum() >= n_labelled / 2 and all(
            (left & (tasks == tasks[other : other + 1])).any() for other in [*chosen, row]
        ):
            chosen.setdefault(row, reason)
            kept = left
    rows = np.flatnonzero(kept)
    if not chosen or not 1 < len(set(y[rows].tolist())) < len(rows) + ("low" in predictions):
        return section(title, note("The table has too few rows to set any aside as examples."))
    blind = unchecked(model).set_params(verbose=False)
    related = None if groups is None else groups[rows]
    blind.fit(X.iloc[rows], y[rows], tasks=tasks[rows], groups=related, ids=rows)
    counted = "" if ids is not None else " Rows are numbered from 0."
    return section(
        title,
        note(
            "The model was fitted once more without these rows, so it predicts them as it would "
            "new ones. Under each are the known rows with the most influence on its prediction, "
            "and the columns in which they are most alike. Many more rows count a little, and can "
            f"outweigh these.{counted}"
        ),
        *(_example(reason, row, blind, X, y, tasks, ids) for row, reason in chosen.items()),
    )


def _candidates(predictions: pd.DataFrame) -> Iterator[tuple[str, int]]:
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


def _relatives(row: int, model: AutoPredictor, n_rows: int, *keys: Array | None) -> Array:
    """Mark a row and those that would give it away: its copies, and the rest of its id or group."""
    marked, seen = np.arange(n_rows) == row, model.rows_
    for features in seen.X[seen.positions == row]:
        copies = seen.positions[(features == seen.X).all(axis=1)]
        if len(copies) <= max(_MOST_COPIES * len(seen.X), 2):
            marked[copies] = True
    for key in keys:
        if key is not None:
            codes = pd.factorize(key)[0]
            marked |= (codes == codes[row]) & (codes >= 0)
    return marked


def _example(
    reason: str, row: int, model: Any, X: pd.DataFrame, y: Array, tasks: Array, ids: Array | None
) -> str:
    query, task = X.iloc[[row]], tasks[[row]]
    guess = model.predict(query, tasks=task)[0]
    if hasattr(model, "classes_"):
        show: Any = str
        chance = np.clip(model.predict_proba(query, tasks=task).max(), 0.01, 0.99)
        result = "That was right." if guess == y[row] else f"The outcome was “{y[row]}”."
        said = f"It predicts “{guess}”, with a probability of {chance:.0%}. {result}"
    else:
        show = number
        low, high = map(number, model.predict_interval(query, 0.9, tasks=task)[0])
        said = (
            f"It predicts {number(guess)}, with a 90% interval of {low} to {high}. "
            f"The outcome was {number(y[row])}."
        )
    lines = model.explain(query, _SHOWN_ROWS, tasks=task, other_tasks=True)
    alike = pd.Series([name for names in lines["columns"] for name in names], dtype=object)
    columns = alike.value_counts(sort=False).sort_values(ascending=False, kind="stable").index
    columns = columns[:_SHOWN_COLUMNS].tolist()

    def name(place: int) -> Any:
        return f"row {place}" if ids is None else ids[place]

    def line(first: Any, place: int, weight: str) -> list[Any]:
        cells = (_cell(X[column].iloc[place]) for column in columns)
        return [first, tasks[place], show(y[place]), weight, *cells]

    others = zip(lines["id"], lines["weight"], strict=True)
    rows = [line("this row", row, ""), *(line(name(i), i, f"{w:.2f}") for i, w in others)]
    head = ["row", "task", "outcome", "influence", *columns]
    return (
        f'<div class="example"><h3>{text(f"{reason}: {name(row)}")}</h3>{paragraph(said)}'
        f"{table(head, rows, words=range(1, len(head)))}</div>"
    )


def _cell(value: Any) -> str:
    if np.ndim(value):
        return f"{np.size(value):,} numbers"
    if pd.isna(value):
        return "(empty)"
    shown = number(float(value), 6) if isinstance(value, float | np.floating) else str(value)
    return shown if len(shown) <= _LONGEST_CELL else f"{shown[: _LONGEST_CELL - 1]}…"
