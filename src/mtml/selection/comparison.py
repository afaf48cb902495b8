"""The result of `compare`, and its forms as text, HTML, a data frame and JSON."""

import json
import textwrap
from collections.abc import Hashable
from dataclasses import dataclass, field
from html import escape
from typing import Any

from mtml.columns.checks.findings import Finding
from mtml.core.text import format_table, printable
from mtml.selection import verdict
from mtml.selection.figures import GAIN, MEANINGS, METHODS, SCORE_NAMES, Estimate, amount, saving

_WIDTH = 88


@dataclass(frozen=True, repr=False, kw_only=True)
class Comparison:
    """The result of `compare`. Scores run from 0 to 1, and are printed in percent.

    Parameters
    ----------
    scoring : str
    cv : int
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
    outcome : str or None
        The name of the label, where it has one.
    model : str
        What was tried.
    loss : {"log loss", "squared error"} or None
        What the verdict rests on. With None, as when metrics are compared, it rests on the score.
    losses, task_losses : dict
        As `overall` and `per_task`, for the loss. A gain is the other's loss less multitask's.
    better_than_guessing : list of str or None
        The methods that clearly beat guessing.
    findings : list of (kind, column, tasks, message)
        What is probably wrong with the data.
    predictions : pandas DataFrame or None
        The model's answer for each row while it was held out: "row" (its position), "task",
        "truth", "prediction", and its "probability" or the "low" and "high" of a 90% interval.
    """

    scoring: str
    cv: int
    overall: dict[str, Estimate]
    per_task: dict[Hashable, dict[str, Estimate]]
    n_rows: dict[Hashable, int]
    helped_tasks: list[Any]
    hurt_tasks: list[Any]
    notes: list[str]
    outcome: str | None = None
    model: str = ""
    loss: str | None = None
    losses: dict[str, Estimate] = field(default_factory=dict)
    task_losses: dict[Hashable, dict[str, Estimate]] = field(default_factory=dict)
    better_than_guessing: list[str] | None = None
    findings: list[Finding] = field(default_factory=list)
    predictions: Any = field(default=None, compare=False)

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
        """All the answers, in order."""
        return " ".join(self.answers.values())

    def to_frame(self) -> Any:
        """Return a pandas frame with a row per task and a last one, "overall".

        Each figure has three columns: its value, and "low" and "high" for its interval. Losses
        follow the scores, as "multitask loss" and so on.
        """
        import pandas as pd  # slow to import

        records = [
            {"rows": size}
            | {
                f"{name}{kind}{end}": part
                for kind, row in (("", scores), (" loss", losses))
                for name, found in row.items()
                for end, part in zip(("", " low", " high"), found, strict=True)
            }
            for _, size, scores, losses in self._rows()
        ]
        return pd.DataFrame(
            records, pd.Index([*self.per_task, "overall"], name="task", tupleize_cols=False)
        )

    def to_json(self) -> str:
        """Return the verdict and every figure as JSON text."""

        def figures(row: dict[str, Estimate]) -> dict[str, Any]:
            return {name: found._asdict() for name, found in row.items()}

        plain = (
            "verdict", "sharing_helps", "helped_tasks", "hurt_tasks", "scoring", "cv", "notes",
            "headline", "answers", "beats_guessing", "outcome", "model", "loss",
        )  # fmt: skip
        content = {name: getattr(self, name) for name in plain} | {
            "findings": [finding._asdict() for finding in self.findings],
            "overall": figures(self.overall),
            "losses": figures(self.losses),
            "tasks": [
                {"task": task, "rows": size} | figures(scores) | {"losses": figures(losses)}
                for task, size, scores, losses in self._rows()[:-1]
            ],
        }
        return json.dumps(content, indent=2, default=str)

    def __repr__(self) -> str:
        found = [f"Check the data: {finding.message}" for finding in self.findings]
        parts = [textwrap.fill(text, _WIDTH) for text in (*self.answers.values(), *found)]
        if self.loss is not None:
            parts.append(format_table(self._method_cells()))
        parts.append(format_table(self._task_cells(), footer=True))
        return "\n\n".join([*parts, textwrap.fill(self._caption, _WIDTH)])

    def _repr_html_(self) -> str:
        found = [f"Check the data: {finding.message}" for finding in self.findings]
        texts = "".join(f"<p>{escape(text)}</p>" for text in (*self.answers.values(), *found))
        return f"<p><strong>{escape(self.headline)}</strong></p>{texts}{html_table(self)}"

    @property
    def _score_name(self) -> str:
        return SCORE_NAMES.get(self.scoring, self.scoring)

    @property
    def _caption(self) -> str:
        method = f"by {self.cv}-fold cross-validation"
        if self.loss == "squared error":
            scores = f"Figures by task are typical errors (root mean squared), {method}."
        else:
            scores = f"Scores are {self._score_name} in %, {method}."
        if self.loss == "log loss":
            scores += " Log loss judges the probabilities, and lower is better."
        gain = "multitask less separate"
        if self.loss is not None:
            gain = f"the % of separate's {self.loss} that multitask saves"
        messages = {finding.message for finding in self.findings}
        return " ".join(
            [
                f"{scores} The gain is {gain}, with its 95% interval. Overall, tasks count the "
                "same, but for small ones, which count by their rows.",
                *(note for note in self.notes if note not in messages),
            ]
        )

    def _rows(self) -> list[tuple[Hashable, int, dict[str, Estimate], dict[str, Estimate]]]:
        rows = [
            (task, self.n_rows[task], scores, self.task_losses.get(task, {}))
            for task, scores in self.per_task.items()
        ]
        return [*rows, ("overall", sum(self.n_rows.values()), self.overall, self.losses)]

    def _method_cells(self) -> list[list[str]]:
        numbers = self.loss == "squared error"
        loss_name = "typical error" if numbers else "log loss"
        cells = [["method", f"{self._score_name}, %", "95% interval", loss_name]]
        for method in (it for it in MEANINGS if it in self.losses):
            value, low, high = (f"{100 * end:z.1f}" for end in self.overall[method])
            loss = self.losses[method].value
            shown = amount(loss**0.5) if numbers else f"{loss:.3f}"
            cells.append([f"{method} ({MEANINGS[method]})", value, f"{low} to {high}", shown])
        return cells

    def _task_cells(self) -> list[list[str]]:
        methods = [it for it in ("guessing", *METHODS) if it in self.overall]
        cells = [["task", "rows", *methods, "gain", "interval"]]
        for task, size, scores, losses in self._rows():
            if losses:
                value, low, high = (f"{end:+z.0f}" for end in saving(losses, "separate"))
            else:
                value, low, high = (f"{100 * end:+z.1f}" for end in scores[GAIN])
            if self.loss == "squared error":
                shown = [amount(losses[method].value ** 0.5) for method in methods]
            else:
                shown = [f"{100 * scores[method].value:.1f}" for method in methods]
            cells.append([printable(task), str(size), *shown, value, f"{low} to {high}"])
        return cells


def html_table(comparison: Comparison) -> str:
    """Return the scores by task as an HTML table, with its caption."""
    head, *body, foot = comparison._task_cells()

    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    rows = "".join(line(row, "td") for row in body)
    return (
        f'<div class="table"><table>'
        f"<thead>{line(head, 'th')}</thead><tbody>{rows}</tbody>"
        f"<tfoot>{line(foot, 'th')}</tfoot></table></div><p>{escape(comparison._caption)}</p>"
    )
