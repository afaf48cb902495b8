"""What a finding is, and how each kind is worded."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from mtml.columns.codes import spelled
from mtml.core.text import quote
from mtml.exceptions import DataWarning, warn


class Finding(NamedTuple):
    """Something that may be wrong with the data, and that only the user can judge.

    Columns with the same fault share one finding: `column` is the first, and `facts["columns"]`
    has them all. `tasks` are those where it was found; `facts["n_tasks"]` counts the model's.
    """

    kind: str
    column: Hashable | None
    tasks: tuple[Hashable, ...]
    facts: Mapping[str, Any]

    @property
    def problem(self) -> str:
        """What was found, in words that name no option."""
        more = self.facts.get("others")
        return self._worded(0) + (f" Look at {quote(more)} too." if more else "")

    @property
    def message(self) -> str:
        """The problem and its remedy, which is for Python unless `facts["remedy"]` has another."""
        return f"{self.problem} {self.facts.get('remedy') or self._worded(1)}".rstrip()

    def _worded(self, part: int) -> str:
        facts = {"columns": [self.column], **self.facts}
        names = facts["columns"]
        words = {key: _FORMS[key](fact) if key in _FORMS else fact for key, fact in facts.items()}
        words |= {
            "column": repr(self.column),
            "subject": facts.get("subject") or f"Column {quote(names, 6)}",
            "it": "it" if len(names) == 1 else repr(self.column),
            "at": _at(self.tasks, facts.get("n_tasks", 1)),
            "ignore": f"leave it out with columns={{{self.column!r}: 'ignore'}}",
            "id": "id" if self.column is None else repr(self.column),
        }
        return _WORDING[self.kind][part].format_map(words)


def report(findings: Iterable[Finding]) -> None:
    """Issue a warning for each finding, which it carries as `finding`."""
    for finding in findings:
        warning = DataWarning(finding.message)
        warning.finding = finding
        warn(warning, DataWarning)


def _figure(value: float) -> str:
    """Return a number to about three digits, in full unless it is huge."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _at(tasks: tuple[Hashable, ...], n_tasks: int) -> str:
    if n_tasks == 1 or not tasks:
        return ""
    if len(tasks) == n_tasks:
        return " at every task"
    return f" at {'task' if len(tasks) == 1 else 'tasks'} {quote(tasks, 4)}"


_FORMS: dict[str, Callable[[Any], str]] = {
    "codes": lambda codes: ", ".join(repr(c) if isinstance(c, str) else spelled(c) for c in codes),
    "values": quote,
    "size": _figure,
    "usual": _figure,
}
_DECLARE = "If that means 'missing', say so with missing_codes={{{column}: [{codes}]}}."
_WORDING = {  # for each kind, the problem and the remedy
    "missing_code": (
        "{subject} holds {codes} in {count:,} cell(s){at}, far from the other values.",
        _DECLARE,
    ),
    "looks_missing": ("{subject} holds {codes}, which is kept as a name.", _DECLARE),
    "spelling": (
        "{subject} has values that look alike, which are kept apart: {values}.",
        "If they mean the same, spell them alike, or set merge_spellings=True on the encoder.",
    ),
    "leak": (
        "{subject} gives the label away{at}: alone, it predicts nearly every row.",
        "If it is known only once the label is, {ignore}.",
    ),
    "measurement": (
        "{subject} looks like a measurement, but is taken as {count:,} classes in {n_rows:,} rows.",
        "To predict a number, use AutoRegressor.",
    ),
    "never_predicted": (
        "Class {values} is {how_often} predicted, though {count:,} of {n_rows:,} rows have it.",
        "If such rows must be found, rank by probability, or make all classes count the same with "
        "AutoClassifier(class_weight='balanced').",
    ),
    "units": (
        "{subject} seems to be in other units{at}: {it} is typically {size} there, and {usual} "
        "elsewhere.",
        "Convert it, or {ignore}.",
    ),
    "empty": (
        "{subject} is empty{at} but filled elsewhere, so predictions there do without.",
        "If the values exist, perhaps under another heading, add them. Otherwise keep the column, "
        "or {ignore}.",
    ),
    "range": (
        "{subject} lies far outside the training rows: {it} is near {size}{at}.",
        "Convert it if the units differ. Otherwise refit with such rows before trusting their "
        "predictions.",
    ),
    "target_range": (
        "The new labels lie far outside the model's: they are near {size}.",
        "Check their units.",
    ),
    "drift": (
        "The latest labels{at} lie far from what the model expects.",
        "Check their units. If the level has really changed, refit: an update keeps the trends "
        "and the intervals of the fit, and follows a change only in part.",
    ),
    "few_voters": (
        "Too few rows vote{at}: with fewer than {count}, the shares are no guide to probabilities.",
        "Label more rows, or use AutoClassifier, whose probabilities are calibrated.",
    ),
    "repeated rows": (
        "{n_extra:,} of {n_rows:,} rows repeat another row, exactly or nearly. Copies were kept in "
        "one fold, so that no row is tested on itself.",
        "If they come from a mistake, such as a bad join, remove them.",
    ),
    "repeated ids": (
        "{n_extra:,} of {n_rows:,} rows repeat the {id} of another row in their task. They were "
        "kept in one fold, so the scores are for unseen ones.",
        "",
    ),
}
