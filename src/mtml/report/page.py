"""Fill the report's templates, which escape every value."""

import base64
import html
import io
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure
from sklearn.pipeline import Pipeline

from mtml.core.estimator import last_step
from mtml.core.inputs import column_names
from mtml.core.text import printable
from mtml.core.version import __version__
from mtml.report import figures, metric_figures, scores, verdict
from mtml.report.comparison import Comparison, Subject
from mtml.report.effects import Effects
from mtml.report.examples import explain_examples
from mtml.report.held_out import HeldOutClasses, HeldOutNumbers, HeldOutRisks

_SHOWN_TASKS = 4
_DRAWING: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mtml",  # the same figure gives the same bytes
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def render_summary(result: Comparison) -> str:
    """Return the report for a notebook, less the parts that need another fit."""
    page = html.escape(render_report(replace(result, subject=None), None, examples=False))
    # A frame keeps the page's styles from the notebook's.
    style = "width:100%;height:40rem;border:0;resize:vertical"
    return f'<iframe title="mtml report" sandbox style="{style}" srcdoc="{page}"></iframe>'


def render_report(result: Comparison, source: str | None, examples: bool) -> str:
    """Return the page that `Comparison.to_html` writes."""
    subject, predictions = result.subject, result.predictions
    parts = ("classes", "risks", "numbers", "shares", "effects", "metric", "examples")
    found: dict[str, Any] = dict.fromkeys(parts)
    if predictions is not None and "probability" in predictions:
        found["classes"] = HeldOutClasses(predictions, result.classes)
        if result.probabilities and 0 < sum(result.events.values()) < len(predictions):
            found["risks"] = HeldOutRisks(result)
    elif predictions is not None:
        found["numbers"] = HeldOutNumbers(predictions)
    notes = result.table_notes
    if subject is not None:
        model = subject.fit(np.arange(len(subject.y)))
        # This fit reads cleaned cells, so its own account of the table would differ.
        reread = getattr(getattr(model, "encoder_", None), "notes_", [])
        notes = [*notes, *(it for it in getattr(model, "notes_", []) if it not in reread)]
        if hasattr(model, "feature_importances_"):
            found["effects"] = Effects(result, subject, model)
            found["shares"] = found["effects"].shares
        else:
            found |= _describe_metric(result, subject, model.metric_)
        if examples and hasattr(model, "explain") and predictions is not None:
            found["examples"] = explain_examples(subject, predictions)
    said = {finding.message for finding in result.findings}
    notes = [note for note in dict.fromkeys(notes) if note not in said]
    template = _TEMPLATES.get_template("report.html")
    return template.render(found, result=result, source=source, notes=notes, version=__version__)


def _describe_metric(result: Comparison, subject: Subject, metric: Any) -> dict[str, Any]:
    """Return a learned metric's shares by column, and the pictures of it."""
    X, learner = subject.X, last_step(metric)
    if isinstance(metric, Pipeline) and len(metric) > 1:
        X = metric[:-1].transform(X)
    shares = metric_figures.measure_importance(learner, X)
    if column_names(X) is None and column_names(subject.X) is not None:
        shares.index = pd.Index(metric[:-1].get_feature_names_out())[shares.index]

    def draw_rows(task: Any) -> str:
        plot = partial(metric_figures.embedding, learner, X, subject.y, tasks=subject.tasks)
        return _draw(lambda axes: plot(task=task, axes=axes), 7.5, 2.9, n_axes=2)

    ranked = sorted(result.per_task, key=lambda task: -result.per_task[task][scores.GAIN].value)
    half = _SHOWN_TASKS // 2
    shown = ranked if len(ranked) <= _SHOWN_TASKS else ranked[:half] + ranked[-half:]
    height = 2.8 + 0.08 * min(len(ranked), figures.MOST_LABELS)
    similarity = _draw(lambda ax: metric_figures.task_similarity(learner, X, ax=ax), 7.5, height)
    return {
        "shares": shares,
        "metric": {"similarity": similarity, "rows": [*map(draw_rows, shown)]},
    }


def _draw_gains(result: Comparison) -> str:
    count, longest = len(result.per_task), max(len(figures.label(t)) for t in result.per_task)
    width = 4.4 + 0.05 * longest  # no wider than needed, as a phone shrinks it
    height = 1.5 + 0.19 * count if count <= figures.MOST_LABELS else 4.5
    return _draw(lambda ax: figures.gains(result, ax=ax), width, height)


def _draw(
    plot: Callable[..., object], width: float, height: float, *args: Any, n_axes: int = 1
) -> str:
    """Return a figure, whose size is in inches, as the address of an image."""
    file = io.BytesIO()
    with warnings.catch_warnings(), rc_context(_DRAWING):
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure = Figure((width, height), layout="constrained")
        plot(figure.subplots(1, n_axes), *args)
        figure.savefig(file, format="svg", metadata={"Date": None})
    # Inside an image element, nothing in an SVG file can run.
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


_TEMPLATES = Environment(
    loader=PackageLoader("mtml.report"),
    autoescape=True,
    # Control characters in a user's names are spelled out. The macros' own markup is left alone.
    finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(scores=scores, verdict=verdict, draw=_draw, draw_gains=_draw_gains)
_TEMPLATES.filters.update(number="{:,}".format, percent="{:.0%}".format, round_off=scores.round_off)
