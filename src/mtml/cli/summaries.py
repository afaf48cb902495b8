"""What `inspect` and `fit` say about a model."""

from collections.abc import Collection
from typing import Any

import mtml
from mtml.cli.terminal import say
from mtml.core.text import format_table, quote
from mtml.io.description import FINDINGS

_LISTED, _LISTED_COLUMNS = 20, 8


def summarize(model: Any, full: bool = False) -> tuple[str, dict[str, Any]]:
    """Return a description as text, with the notes and each task if `full`, and as plain data."""
    about = mtml.describe(model)
    tasks = about["tasks"]
    if "gain" in about:
        lines, tasks = _describe_adapter(about), [_with_scores(task) for task in tasks]
    else:
        lines = _describe_automatic(about) if about["importances"] else _describe_metric(about)
    if blend := "; ".join(f"{share:.0%} {name}" for name, share in about["blend"].items()):
        lines.append(f"blend: {blend}")
    if full:
        leading = list(about["importances"].items())[:_LISTED_COLUMNS]
        if shares := ", ".join(f"{name!r} {it:.0%}" for name, it in leading if it >= 0.005):
            lines.append(f"shares of the learned distance: {shares}")
        names = list(dict.fromkeys(name for entry in tasks for name in entry))
        cells = [[_spell(entry.get(name, "")) for name in names] for entry in tasks]
        lines += [*(f"note: {note}" for note in about["notes"]), ""]
        lines += _list_some([name.replace("_", " ") for name in names], cells)
    else:
        least, most = (end(entry["rows"] for entry in tasks) for end in (min, max))
        sizes = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        listed = quote((str(entry["task"]) for entry in tasks), 4)
        lines.append(f"tasks: {listed}, with {sizes} rows each" if tasks[1:] else f"rows: {sizes}")
    return "\n".join(lines), about


def say_doubts(model: Any, before: Collection[Any] = ()) -> None:
    """List the rows whose labels a regressor doubts, but for the ids that it doubted `before`."""
    rows = getattr(model, "doubted_rows_", None)
    if rows is not None and len(rows := rows[~rows["id"].isin(before)]):
        lines = rows.to_numpy(object)
        cells = [[id, task, f"{y:g}", f"{guess:.3g}", *more] for id, task, y, guess, *more in lines]
        say("These labels look like slips, and are not learned from:")
        say(*_list_some(["id", "task", "given", *rows.columns[3:]], cells))


def _list_some(headings: list[str], cells: list[list[Any]]) -> list[str]:
    lines = format_table([headings, *cells[:_LISTED]]).splitlines()
    if len(cells) > _LISTED:
        lines.append(f"and {len(cells) - _LISTED:,} more; `mtml inspect --json` lists them all")
    return lines


def _spell(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(f"{v:z.4g}" for v in value[:4]) + (", ..." if value[4:] else "")
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return value


def _describe_metric(about: dict[str, Any]) -> list[str]:
    features, found = about["features"], {name: about[name] for name in FINDINGS if name in about}
    if found.get("stop_reason") == "unbounded":
        found["stop_reason"] += " (the metric separates the training triplets, and is fit for use)"
    return [
        f"model: {about['model']}",
        f"metric: {about['metric']}",
        *(f"preprocessing: {step}" for step in about["preprocessing"]),
        f"features: {features if isinstance(features, int) else quote(features)}",
        f"width: {about['width']}",
        *(f"{key.removeprefix('n_').replace('_', ' ')}: {_spell(it)}" for key, it in found.items()),
    ]


def _describe_automatic(about: dict[str, Any]) -> list[str]:
    kind = f"classes {quote(about['classes'])}" if about["classes"] else "a number"
    label = f"{quote(about['label_columns'])}, as " if about["label_columns"] else ""
    return [f"model: {about['model']}", f"label: {label}{kind}"]


def _describe_adapter(about: dict[str, Any]) -> list[str]:
    n_held = sum(task["held_out"] for task in about["tasks"])
    gain = f"{100 * about['gain']:+.1f} points of nDCG@10, on {n_held:,} held-out pairs"
    return [
        f"model: {about['model']}",
        f"maps: {'queries only' if about['options']['query_only'] else 'queries and documents'}",
        f"width: {about['width']}",
        f"gain over cosine: {gain if n_held else 'not measured, as no pair could be held out'}",
    ]


def _with_scores(task: dict[str, Any]) -> dict[str, Any]:
    """Return an adapter's task with its scores out of 100."""
    return task | {
        key: "" if task[key] is None else f"{100 * task[key]:{sign}.1f}"
        for key, sign in (("cosine", ""), ("adapter", ""), ("gain", "+"))
    }
