"""Put the report's sections in order, as one self-contained page."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from mtml.columns.table import as_pandas
from mtml.compute.arrays import Table
from mtml.core.tasks import as_vector
from mtml.core.version import __version__
from mtml.learners.base import Learner
from mtml.plot.report.calibration import intervals_section, probabilities_section
from mtml.plot.report.glossary import glossary_section
from mtml.plot.report.markup import bullets, definitions, note, paragraph, section, text
from mtml.plot.report.metric import metric_sections
from mtml.plot.report.mistakes import confusion_section, residuals_section
from mtml.plot.report.reasons import columns_section, examples_section
from mtml.plot.report.scores import cards, methods_section, tasks_section
from mtml.predictors.base import AutoPredictor
from mtml.selection.comparison import Comparison


def render_report(
    comparison: Comparison,
    model: AutoPredictor | Learner,
    X: Table,
    y: Any,
    tasks: Any,
    *,
    source: str | None = None,
    notes: Sequence[str] = (),
    ids: Any = None,
    groups: Any = None,
    examples: bool = False,
) -> str:
    """Return a page on a comparison, for a reader who does not know mtml.

    Parameters
    ----------
    comparison : Comparison
    model : AutoClassifier, AutoRegressor or learner
        Fitted to all of X. An automatic model is fitted once more, without the rows that the
        page explains.
    X, y, tasks
        As they were compared. X has no task column.
    source : str, optional
        The table's name.
    notes : sequence of str, optional
        Sentences on how the table was read.
    ids, groups : array-like of shape (n_rows,), optional
        As for `fit`. A row is never explained by another with its id, or in its group.
    examples : bool, default=False
        Explain a few predictions. The page then shows rows of the table, with their ids.

    Returns
    -------
    str
        HTML that loads nothing and runs nothing.
    """
    subject = "Predicting " + (
        "the label" if comparison.outcome is None else f"“{comparison.outcome}”"
    )
    subject += "" if source is None else f" from {source}"
    parts = [
        _heading(comparison, subject),
        section("Verdict", _measure(comparison), definitions(comparison.answers)),
        _findings(comparison),
        methods_section(comparison),
        tasks_section(comparison),
    ]
    if isinstance(model, AutoPredictor):
        parts += _model_sections(comparison, model, X, y, tasks, ids, groups, examples)
        notes = [*notes, *model.notes_]
    else:
        parts += metric_sections(comparison, model, X, y, tasks)
    said = {finding.message for finding in comparison.findings}
    if notes := [sentence for sentence in notes if sentence not in said]:
        parts.append(section("How the table was read", bullets(dict.fromkeys(notes))))
    parts += [glossary_section(comparison), note(f"Written by mtml {__version__}.")]
    style = files(__package__).joinpath("style.css").read_text("utf-8")
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{text(subject)}: {text(comparison.headline)}</title><style>{style}</style></head>"
        f"<body><main>{''.join(parts)}</main></body></html>"
    )


def _heading(comparison: Comparison, subject: str) -> str:
    about = (
        f"The model is {comparison.model}, tested on {sum(comparison.n_rows.values()):,} rows of "
        f"{len(comparison.n_rows):,} tasks by {comparison.cv}-fold cross-validation. A task is a "
        "group of rows, such as one site's, and sharing is learning the tasks together. Other "
        "terms are defined at the end."
    )
    # A leak makes every score look good, so it must not wait below the verdict unannounced.
    caution = (
        "Something may be wrong with the data. Read the findings below before you rely on this."
    )
    return (
        f"<header>{paragraph(subject, 'subject')}<h1>{text(comparison.headline)}</h1>"
        f"{note(about)}{paragraph(caution, 'warning') if comparison.findings else ''}"
        f"{cards(comparison)}</header>"
    )


def _measure(comparison: Comparison) -> str:
    """Explain the loss before the verdict quotes it."""
    if comparison.loss is None:
        return ""
    return note(
        "The answers rest on squared error, which counts large errors most. Its square root is "
        "the typical error, in the outcome's own units. Lower is better."
        if comparison.loss == "squared error"
        else "The answers rest on log loss, a penalty for being unsure or confidently wrong. Lower "
        "is better. It shows differences that a count of right answers misses."
    )


def _findings(comparison: Comparison) -> str:
    messages = [finding.message for finding in comparison.findings]
    clean = (
        "The checks found nothing. They look for faults such as codes for missing values, repeated "
        "rows and a column that gives the outcome away, and they cannot find every one."
    )
    return section(
        "Findings about the data", bullets(messages, "findings") if messages else paragraph(clean)
    )


def _model_sections(
    comparison: Comparison,
    model: AutoPredictor,
    X: Table,
    y: Any,
    tasks: Any,
    ids: Any,
    groups: Any,
    examples: bool,
) -> list[str]:
    held_out, table = comparison.predictions, as_pandas(X)
    if held_out is None:
        raise ValueError("This comparison is of metrics, so its report needs the fitted learner.")
    if "probability" in held_out:
        parts = [probabilities_section(held_out), confusion_section(held_out)]
    else:
        parts = [intervals_section(held_out), residuals_section(held_out)]
    if comparison.beats_guessing is False:
        reason = (
            "The model is not clearly better than guessing, so the columns and rows that it goes "
            "by may be chance. They are not shown."
        )
        return [*parts, section("Columns that matter", paragraph(reason))]
    if not examples:
        return [*parts, columns_section(model)]
    size = len(table)
    y, tasks = as_vector(y, "y", size), as_vector(tasks, "tasks", size)
    ids = None if ids is None else as_vector(ids, "ids", size)
    groups = None if groups is None else as_vector(groups, "groups", size)
    explained = examples_section(held_out, model, table, y, tasks, ids, groups)
    return [*parts, columns_section(model), explained]
