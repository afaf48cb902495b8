"""What `inspect` and `fit` say about a model."""

from typing import Any

import mtml
from mtml.core.text import format_table, quote
from mtml.io.description import FINDINGS

_LISTED_TASKS, _LISTED_COLUMNS = 20, 8


def summarize(model: Any, notes: bool = True) -> tuple[str, dict[str, Any]]:
    """Return a description as text, and in full as plain data."""
    content = mtml.describe(model)
    tasks, steps = content["tasks"], content["preprocessing"]
    findings = {name: content[name] for name in FINDINGS if name in content}
    features = content["features"]
    lines = [
        f"{content['model']} with {content['metric']}" if "rows" in tasks[0] else content["metric"],
        *(f"preprocessing: {step}" for step in steps),
        f"features: {features if isinstance(features, int) else quote(features)}",
        f"width: {content['width']}",
        *(
            f"{name.removeprefix('n_').replace('_', ' ')}: {_finding(v)}"
            for name, v in findings.items()
        ),
    ]
    if content["importances"]:
        lines = _automatic(content, notes)
    if "gain" in content:
        lines, tasks = _adapter(content), [_scores(task) for task in tasks]
    if content["blend"]:
        lines.append(
            "blend: " + "; ".join(f"{share:.0%} {name}" for name, share in content["blend"].items())
        )
    names = list(dict.fromkeys(name for entry in tasks for name in entry))
    cells = [[_cell(entry.get(name, "")) for name in names] for entry in tasks[:_LISTED_TASKS]]
    lines += ["", format_table([names, *cells])]
    if len(tasks) > _LISTED_TASKS:
        lines.append(f"and {len(tasks) - _LISTED_TASKS} more tasks; --json lists them all")
    return "\n".join(lines), content


def _finding(value: Any) -> Any:
    if value == "unbounded":
        return "unbounded (the metric separates the training triplets, and is fit for use)"
    return f"{value:{',.0f' if value >= 100 else '.3g'}}" if isinstance(value, float) else value


def _cell(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return ", ".join(f"{v:z.4g}" for v in value[:4]) + (", ..." if value[4:] else "")


def _automatic(content: dict[str, Any], notes: bool) -> list[str]:
    """Return what an automatic model predicts, and from which columns."""
    target = f"classes {quote(content['classes'])}" if content["classes"] else "a number"
    label = f"{quote(content['label_columns'])}, as " if content["label_columns"] else ""
    leading = list(content["importances"].items())[:_LISTED_COLUMNS]
    shares = ", ".join(f"{name!r} {share:.0%}" for name, share in leading if share >= 0.005)
    return [
        content["model"],
        f"target: {label}{target}",
        f"columns that matter: {shares}",
        f"width: {content['width']} (the numbers that `transform` gives for a row)",
        *(f"note: {note}" for note in content["notes"] if notes),
    ]


def _adapter(content: dict[str, Any]) -> list[str]:
    """Return what an adapter maps, and what it gained."""
    n_held = sum(task["held_out"] for task in content["tasks"])
    gain = f"{100 * content['gain']:+.1f} points of nDCG@10, on {n_held:,} held-out pairs"
    sides = "queries only" if content["options"]["query_only"] else "queries and documents"
    return [
        content["model"],
        f"maps: {sides}",
        f"width: {content['width']}",
        f"gain over cosine: {gain if n_held else 'not measured, as no pair could be held out'}",
    ]


def _scores(task: dict[str, Any]) -> dict[str, Any]:
    """Return an adapter's task as a line of the table, with its scores out of 100."""
    scores = {
        key: "" if task[key] is None else f"{100 * task[key]:{sign}.1f}"
        for key, sign in (("cosine", ""), ("adapter", ""), ("gain", "+"))
    }
    line = task | scores | {"adapted": "yes" if task["adapted"] else "no"}
    return {key.replace("_", " "): value for key, value in line.items()}
