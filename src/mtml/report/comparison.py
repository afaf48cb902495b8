"""The result of `compare`, and its forms as text, HTML, a data frame and JSON."""

import json
import textwrap
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from mtml.columns.checks.findings import Finding
from mtml.compute.arrays import Array, Table
from mtml.core.inputs import take_rows
from mtml.core.text import format_table
from mtml.exceptions import held_warnings
from mtml.io.atomic import FilePath, replacing
from mtml.report import scores, verdict
from mtml.report.scores import GAIN, Estimate, list_tasks

_WIDTH = 88
_PLAIN_FIELDS = """
    verdict sharing_helps helped_tasks hurt_tasks headline answers beats_guessing scoring cv notes
    table_notes outcome model loss classes ordered event rare time_column periods splitter
    coverage_by_size total_rows total_tasks used_rows used_tasks sampled
"""


class Subject(NamedTuple):
    """The unfitted model that was compared, and all the rows that have a target."""

    model: Any
    X: Table
    y: Array
    tasks: Array
    groups: Array | None
    units: Array  # equal for rows that would give each other away
    ids: Array | None
    positions: Array  # among the rows that the user gave

    def fit(self, rows: Array) -> Any:
        """Return the model fitted to some rows, with their places here as their ids."""
        model, given = clone(self.model), {"tasks": self.tasks[rows], "ids": rows}
        if self.groups is not None and has_fit_parameter(model, "groups"):
            given["groups"] = self.groups[rows]
        with held_warnings():  # the comparison has said all that
            return model.fit(take_rows(self.X, rows), self.y[rows], **given)


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison:
    """The result of `compare`. Scores run from 0 to 1, and are printed in percent.

    Parameters
    ----------
    scoring : str
    cv : int
        The folds, periods or splits that were scored.
    overall : dict of str to (value, low, high)
        The mean score over tasks, with its 95% interval, of "Euclidean", "separate", "pooled",
        "multitask" and "guessing". A model is also set beside "linear", "trees", "half the labels"
        and, where tasks share labels, "new task". The multitask score less another is under
        "gain over separate", "gain over pooled", and so on. For numbers the score is R².
    per_task : dict
        The same for each task.
    n_rows : dict
        The rows that were scored in each task.
    helped_tasks, hurt_tasks : list
        The tasks whose gain over separate learning is clearly above, or below, zero, allowing
        for the number of tasks.
    notes : list of str
        What was left out or sampled, what the fits warned of, and the findings' messages.
    table_notes : list of str
        How the table was read, as in `TableEncoder.notes_`.
    outcome : str or None
        The name of the label, where it has one.
    model : str
        What was tried.
    loss : {"log loss", "ranked probability score", "squared error"} or None
        What the verdict rests on. With None, as for votes and searches, it rests on the score.
    losses, task_losses : dict
        As `overall` and `per_task`, for the loss. A gain is the other's loss less multitask's.
    better_than_guessing : list of str or None
        The methods that clearly beat guessing.
    findings : list of (kind, column, tasks, message)
        What is probably wrong with the data.
    predictions : pandas DataFrame or None
        The model's answer for each row while it was held out: "row" (its position), "task",
        "truth", "prediction", and its "probability" or the "low" and "high" of a 90% interval.
        With a time column it also has the row's "time". A search has none.
    probabilities : dict of str to pandas DataFrame
        Each method's held-out probability of each class, in the order of `predictions`.
    method_predictions : pandas DataFrame or None
        For numbers, each method's held-out predictions, in the same order.
    measures, task_measures : dict
        By name, further figures like `losses`: "mean absolute error" and "root mean squared error"
        in the target's units, or "classes off" for ordered classes. The second is by task first.
    coverage : dict
        For numbers, the share of each task's targets that lay in their 90% intervals.
    coverage_by_size : list of (low, high, rows, share)
        The same, for bands of the prediction.
    classes : list
        In their order, if they have one.
    ordered : bool
    event : label or None
        Of two classes, the one whose probability is the risk, as in `AutoClassifier.event_`.
    rare : bool
        Whether fewer than a fifth of the rows have it.
    events : dict
        How many of each task's scored rows have it.
    time_column : str or None
        With one, each fit saw only earlier rows, and "last value" and "last season" are rivals.
    periods : list of (str, str)
        The first and last date that each of those fits was scored on; in UTC, if it had a zone.
    splitter : str or None
        The kind of splitter that was given as `cv`.
    total_rows, total_tasks, used_rows, used_tasks : int
        How many came with a target, and how many of them were learned from or scored.
    sampled : bool
        Whether `max_rows` left any out.
    subject : named tuple or None
        The model and its rows, for `to_html`. A pickled or copied result has none.
    """

    scoring: str
    cv: int
    overall: dict[str, Estimate]
    per_task: dict[Hashable, dict[str, Estimate]]
    n_rows: dict[Hashable, int]
    helped_tasks: list[Any]
    hurt_tasks: list[Any]
    notes: list[str]
    table_notes: list[str] = field(default_factory=list)
    outcome: str | None = None
    model: str = ""
    loss: str | None = None
    losses: dict[str, Estimate] = field(default_factory=dict)
    task_losses: dict[Hashable, dict[str, Estimate]] = field(default_factory=dict)
    better_than_guessing: list[str] | None = None
    findings: list[Finding] = field(default_factory=list)
    predictions: Any = field(default=None, compare=False)
    probabilities: dict[str, pd.DataFrame] = field(default_factory=dict, compare=False)
    method_predictions: Any = field(default=None, compare=False)
    measures: dict[str, dict[str, Estimate]] = field(default_factory=dict)
    task_measures: dict[Hashable, dict[str, dict[str, Estimate]]] = field(default_factory=dict)
    coverage: dict[Hashable, float] = field(default_factory=dict)
    coverage_by_size: list[tuple[float, float, int, float]] = field(default_factory=list)
    classes: list[Any] = field(default_factory=list)
    ordered: bool = False
    event: Any = None
    rare: bool = False
    events: dict[Hashable, int] = field(default_factory=dict)
    time_column: Hashable | None = None
    periods: list[tuple[str, str]] = field(default_factory=list)
    splitter: str | None = None
    total_rows: int = 0
    total_tasks: int = 0
    used_rows: int = 0
    used_tasks: int = 0
    sampled: bool = False
    subject: Subject | None = field(default=None, compare=False)

    @property
    def beats_guessing(self) -> bool | None:
        """Whether the multitask model is clearly better than a guess that sees no column."""
        useful = self.better_than_guessing
        return None if useful is None else "multitask" in useful

    @property
    def sharing_helps(self) -> bool | None:
        """True if multitask clearly beats separate, False if it clearly loses, and else None.

        A winner must also be better than guessing.
        """
        gain, useful = (self.losses or self.overall)[GAIN], self.better_than_guessing
        if gain.low > 0 and self.beats_guessing is not False:
            return True
        return False if gain.high < 0 and useful != [] else None

    @property
    def headline(self) -> str:
        """The main finding, in a few words."""
        return verdict.headline(self)

    @property
    def answers(self) -> dict[str, str]:
        """Each question that the comparison settles, with its answer in plain sentences."""
        return verdict.answers(self)

    @property
    def verdict(self) -> str:
        """All the answers, in order, after a word on any rows that were not used."""
        return " ".join(filter(None, (verdict.sampling(self), *self.answers.values())))

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas frame with a row per task and a last one, "overall".

        Each figure has three columns: its value, and "low" and "high" for its interval. Losses
        follow the scores, as "multitask loss" and so on.
        """
        records = [
            {"rows": size}
            | {
                f"{name}{kind}{end}": part
                for kind, row in (("", own), (" loss", losses))
                for name, found in row.items()
                for end, part in zip(("", " low", " high"), found, strict=True)
            }
            for _, size, own, losses in list_tasks(self)
        ]
        index = pd.Index([*self.per_task, "overall"], name="task", tupleize_cols=False)
        return pd.DataFrame(records, index)

    def to_json(self) -> str:
        """Return the verdict and every figure as JSON text."""
        content = {name: getattr(self, name) for name in _PLAIN_FIELDS.split()}
        content["findings"] = [finding._asdict() for finding in self.findings]
        content |= _by_name({it: getattr(self, it) for it in ("overall", "losses", "measures")})
        content["tasks"] = [
            {"task": task, "rows": size}
            | _by_name({**own, "losses": losses, "measures": self.task_measures.get(task, {})})
            | {"events": self.events.get(task), "coverage": self.coverage.get(task)}
            for task, size, own, losses in list_tasks(self)[:-1]
        ]
        return json.dumps(content, indent=2, default=str)

    def to_html(
        self, path: FilePath | None = None, *, source: str | None = None, examples: bool = False
    ) -> str | None:
        """Write a report for a reader who does not know mtml: one page that loads and runs nothing.

        The model is fitted once more, to all the rows, to show what it goes by.

        Parameters
        ----------
        path : str or path, optional
            The file to write. Without it the page is returned.
        source : str, optional
            The table's name, for the title.
        examples : bool, default=False
            Explain a few predictions of an automatic model. Only then does the page show rows of
            the table, and their ids.

        Returns
        -------
        str or None
        """
        from mtml.report.page import render_report  # slow to import

        page = render_report(self, source, examples)
        if path is None:
            return page
        with replacing(path) as file:
            file.write(page.encode())
        return None

    def __repr__(self) -> str:
        found = [f"Check the data: {text}" for text in verdict.list_findings(self)]
        said = f"{self.headline}.", verdict.scope(self), *self.answers.values(), *found
        parts = [textwrap.fill(text, _WIDTH) for text in said]
        if self.loss is not None:
            parts.append(format_table(scores.tabulate_methods(self)))
        parts.append(format_table(scores.tabulate_tasks(self), footer=True))
        notes = filter(None, (scores.write_caption(self), " ".join(self.table_notes)))
        return "\n\n".join([*parts, *(textwrap.fill(text, _WIDTH) for text in notes)])

    def _repr_html_(self) -> str:
        from mtml.report.page import render_summary  # slow to import

        return render_summary(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"subject": None}  # a stored result must not take the table with it


def _by_name(figures: Any) -> Any:
    """Return nested figures with each estimate as a dict, since JSON would make it a list."""
    if isinstance(figures, Estimate):
        return figures._asdict()
    return {name: _by_name(it) for name, it in figures.items()}
