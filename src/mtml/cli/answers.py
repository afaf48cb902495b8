"""Ask a model about rows, and lay out what it says as the columns of a result."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import mtml
from mtml.cli.flags import Prediction, Query
from mtml.cli.new_rows import NewRows, read_query
from mtml.cli.saved import Saved, reach_learner
from mtml.cli.terminal import say
from mtml.core.tasks import codes_in, name_key

_HEADINGS = {"id": "neighbor", "task": "neighbor task", "target": "neighbor label"}


def predict(saved: Saved, query: Query, asked: Prediction) -> tuple[NewRows, pd.DataFrame]:
    """Return the rows and their predictions; of several labels, each one's under its name."""
    model, least = saved.model, _find_least_confidence(saved, asked)
    answer = _predict_numbers if saved.about["target"] == "number" else _predict_classes
    if saved.has_several and query.as_task in saved.labels:
        rows = read_query(saved, replace(query, as_task=None))
        return rows, answer(rows, asked, least)[query.as_task]
    if not saved.labels_are_tasks or query.as_task is not None or query.task:
        answers = answer(rows := read_query(saved, query), asked, least)
        if saved.has_several:
            answers.columns = answers.columns.map(" ".join)
        return rows, answers
    rows, parts = read_query(saved, replace(query, as_task=str(saved.tasks[0]))), []
    for task in saved.tasks:  # each is a label column, with its own classes
        answers = answer(rows._replace(tasks=pd.Series(task, rows.X.index, object)), asked, least)
        others = set(model.rows_.y) - set(model.rows_.y[model.rows_.tasks == task])
        foreign = answers.filter([f"p({name})" for name in others])
        parts.append(answers.drop(columns=foreign.columns[~foreign.any()]).add_prefix(f"{task} "))
    return rows, pd.concat(parts, axis=1)


def explain(rows: NewRows, count: int, other_tasks: bool) -> pd.DataFrame:
    """Return a line for each of the training rows that weigh most in a prediction."""
    lines = rows.ask(rows.saved.model.explain, count, other_tasks=other_tasks).set_index("row")
    lines.insert(0, "prediction", rows.ask(rows.saved.model.predict)[lines.index])
    lines["columns"] = [", ".join(rows.used[key] for key in keys) for keys in lines["columns"]]
    lines["values"] = [", ".join(map(_written, values)) for values in lines["values"]]
    return lines.rename(columns=_HEADINGS | {"columns": "alike in"})


def contributions(rows: NewRows, of_class: str | None) -> pd.DataFrame:
    """Return each prediction with its baseline, and the part of each column that was used."""
    model = rows.saved.model
    parts = rows.ask(model.contributions, of_class=of_class).reset_index(drop=True)
    total = parts.sum(axis=1, min_count=len(parts.columns))
    unused = [name for name in model.encoder_.roles_ if name not in rows.used]
    lines = parts.iloc[:, 1:].drop(columns=unused, errors="ignore").add_prefix("from ")
    lines.insert(0, "baseline", parts.iloc[:, 0])
    if isinstance(model, mtml.AutoClassifier):
        lines.insert(0, "probability" if of_class is None else f"p({of_class})", total)
    lines.insert(0, "prediction", rows.ask(model.predict))
    return lines[total.notna()]


def neighbors(rows: NewRows, count: int, other_tasks: bool, exclude_self: bool) -> pd.DataFrame:
    """Return a line for each of a row's nearest training rows, perhaps without the row itself."""
    lines = rows.ask(rows.saved.model.neighbors, count + exclude_self, other_tasks=other_tasks)
    if exclude_self:
        furthest = lines.groupby("row")["distance"].transform("max")
        ids = [*map(name_key, _name_rows(rows)[lines["row"]])]
        own = lines["id"].map(name_key).to_numpy(object) == ids
        # An id may recur in other tasks, and another table's positions name other rows.
        own = own & (lines["distance"] <= 1e-4 * furthest + 1e-9)
        own &= own.groupby(lines["row"]).cumsum() == 1
        if n_strangers := (~(own | (furthest <= 1e-9)).groupby(lines["row"]).any()).sum():
            say(
                f"{n_strangers:,} row(s) are not the training rows of the same id or position, so "
                "--exclude-self left nothing out for them."
            )
        lines = lines[~own].groupby("row").head(count)
        lines = lines.assign(rank=lines.groupby("row").cumcount() + 1)
    return lines.set_index("row").rename(columns=_HEADINGS)


def suggest_rows(saved: Saved, query: Query, count: int, labels: list[str]) -> pd.DataFrame:
    """Return the unlabelled rows that are most worth a label, whole and best first."""
    if len(labels) > 1 and query.as_task is None and query.task is None:
        query = replace(query, as_task=labels[0])
        say(f"Choosing rows for {labels[0]!r}; --as-task names another label column.")
    rows = read_query(saved, query, repeats=0)
    known = rows.column(query.as_task if len(labels) > 1 else labels[0])
    if known is not None and known.notna().any():
        if not known.hasnans:
            raise ValueError(f"Every row of {rows.table.source} has a label, so none is left.")
        say(f"Passed over {known.notna().sum():,} row(s) that have a label.")
        rows = rows.take(known.isna().to_numpy())
    best = rows.table.frame.iloc[rows.positions[rows.ask(saved.model.suggest_rows, count)]]
    return best.assign(**{name: None for name in labels if rows.column(name) is None})


def suggest_pairs(saved: Saved, query: Query, count: int) -> pd.DataFrame:
    """Return the pairs of rows whose being alike or not would tell a posterior most."""
    if not saved.about["metric"].startswith("Bayesian"):
        raise ValueError("suggest needs a model fitted with no --method, or with --method bayes.")
    model, rows = saved.model, read_query(saved, query, repeats=0)
    if saved.encoder is not None and rows.column(saved.id_column) is None:
        found, X = (
            codes_in(model.rows_.ids, rows.positions.tolist()),
            reach_learner(model, rows.X)[1],
        )
        if saved.id_column or found.min() < 0 or not np.array_equal(model.rows_.X[found], X):
            raise ValueError(
                f"{rows.table.source} is not the training table, so positions in it would name "
                "other rows at fit. Fit with --id, and give this table that column too."
            )
    saved.learner.set_params(random_state=query.seed)
    pairs = rows.ask_learner("suggest_pairs", count)
    questions = pd.DataFrame(_name_rows(rows)[pairs], columns=["first", "second"])
    return questions.assign(similar=None, task=rows.tasks.to_numpy(object)[pairs[:, 0]])


def _find_least_confidence(saved: Saved, asked: Prediction) -> float | None:
    given = [it for it in (asked.keep, asked.precision, asked.min_confidence) if it is not None]
    if not given:
        return None
    saved.require_automatic("--keep, --precision or --min-confidence")
    if len(given) > 1:
        raise ValueError("Give only one of --keep, --precision and --min-confidence.")
    if asked.min_confidence is not None:
        return asked.min_confidence
    least: float = saved.model.confidence_threshold(keep=asked.keep, precision=asked.precision)
    if asked.precision is not None and not least and len(saved.model.classes_) == 2:
        raise ValueError(
            f"Over {asked.precision:g} of all answers are right as it is, so --precision would "
            f"withhold none. --risk-threshold chooses which rows are called {saved.model.event_!r}."
        )
    return least


def _predict_numbers(rows: NewRows, asked: Prediction, least: float | None) -> pd.DataFrame:
    """Return the numbers and their intervals. With several labels, columns are (label, heading)."""
    model, labels = rows.saved.model, rows.saved.labels if rows.saved.has_several else [""]
    try:
        levels = [float(part) for part in asked.quantiles.split(",")] if asked.quantiles else []
    except ValueError:
        raise ValueError(
            f"--quantiles takes numbers, as 0.1,0.9; got {asked.quantiles!r}."
        ) from None
    headings = ["prediction", "lower", "upper", *(f"quantile {level:g}" for level in levels)]
    level = 0.9 if asked.level is None else asked.level
    parts = [rows.ask(model.predict), rows.ask(model.predict_interval, level)]
    if levels:
        parts.append(rows.ask(model.predict_quantiles, levels))
    if least is not None:
        headings.append("confidence")
        parts.append(rows.ask(model.confidence))
    values = np.dstack([part.reshape(len(rows.X), len(labels), -1) for part in parts])
    values[np.isnan(values[..., 0])] = np.nan  # the task has no rows to answer from
    if least is not None:
        values[_mark_doubted(values[..., -1], least), 0] = np.nan
    columns = pd.MultiIndex.from_product([labels, headings])
    answers = pd.DataFrame(values.reshape(len(values), -1), columns=columns)
    return answers if rows.saved.has_several else answers[""]


def _predict_classes(rows: NewRows, asked: Prediction, least: float | None) -> pd.DataFrame:
    """Return the classes and their probabilities. A row whose task has no rows gets no line."""
    model, automatic, listed = rows.saved.model, rows.saved.is_automatic, asked.probabilities
    if automatic or listed:
        names = [f"p({name})" for name in model.classes_]
        shares = pd.DataFrame(rows.ask(model.predict_proba), columns=names)
    if automatic:  # `predict` would compute the shares again
        best, listed = shares.to_numpy().argmax(axis=1), listed or len(names) == 2
        if asked.risk_threshold is not None:
            called = rows.ask(model.predict, risk_threshold=asked.risk_threshold)
            best = (called == model.classes_[1]).astype(int)
        chances = shares.to_numpy()[shares.index, best]
        answers = pd.DataFrame({"prediction": model.classes_[best], "probability": chances})
        answers = answers[shares.any(axis=1)]
    else:
        answers = pd.DataFrame({"prediction": rows.ask(model.predict)}).dropna()
    answers = answers.astype({"prediction": object})
    if least is not None:
        answers["confidence"] = rows.ask(model.confidence)[answers.index]
        unknown = "(unknown)" if "unknown" in model.classes_.tolist() else "unknown"
        answers.loc[_mark_doubted(answers["confidence"], least), "prediction"] = unknown
    return answers.join(shares) if listed else answers


def _mark_doubted(confidence: Any, least: float) -> Any:
    doubted = confidence < least
    say(f"{doubted.sum():,} answer(s) have a confidence below {least:.3g}, and are unknown.")
    if doubted.mean() > 0.5:
        say("If too many are, choose a --min-confidence from the column of confidence.")
    return doubted


def _name_rows(rows: NewRows) -> Any:
    """Return the rows' ids, or else their positions."""
    ids = rows.column(rows.saved.id_column)
    return rows.positions if ids is None else ids.to_numpy(object)


def _written(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "similar" if value is None else str(value).removesuffix(" 00:00:00")
