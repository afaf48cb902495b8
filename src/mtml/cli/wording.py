"""Word the library's errors, warnings and notes with flags, where Python has options."""

import re
import shlex
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mtml.cli.terminal import say
from mtml.columns.checks.findings import Finding
from mtml.columns.values import CellError, as_text
from mtml.core.text import quote
from mtml.exceptions import MixedUnitsWarning, UnknownTaskError

# By the encoder's option that would settle a cell.
_CELL_REMEDIES = {
    "decimal": "Name the decimal mark: --decimal . or --decimal ,",
    "date_order": "Name the order: --dates day-first, month-first or year-first.",
    "time_zone": "Name the zone of the times that have none, with --set time_zone=NAME.",
    "invalid": "Correct it, or give --missing fill to take it as empty.",
    "missing": "--missing drop leaves such rows out, and --missing fill accepts them.",
    "recoded": "Recode it, or give --missing fill to take such cells as empty.",
}
# By the kind of a finding. Any other kind has a remedy that names no option.
_FINDING_REMEDIES = {
    "missing_code": "If that means 'missing', give {codes}.",
    "looks_missing": "If that means 'missing', give {codes}.",
    "spelling": "If they mean the same, give --merge-spellings.",
    "leak": "If it is known only once the label is, give --ignore {column}.",
    "measurement": "To predict a number, give --target number, and no --method.",
    "never_predicted": "If such rows must be found, rank by --probabilities, or fit with no "
    "--method and with --set class_weight=balanced.",
    "units": "Convert it, or give --ignore {column}.",
    "empty": "If the values exist, add them. Otherwise keep the column, or give --ignore {column}.",
}
# The flags that may stand for an option or an argument. A command takes the first that it has.
_NAMESAKES = "all_tasks decimal delimiter encoding missing other_tasks sheet time_budget"
_FLAGS = {name: "--" + name.replace("_", "-") for name in _NAMESAKES.split()} | {
    "date_order": "--dates",
    "groups": "--group",
    "handle_unknown": "--unknown",
    "tasks": "--task --name",
}
_SETTINGS = (
    "borrow_neighbors detect_codes drop_totals merge_spellings robust shared_labels time_zone"
)
_OPTION = re.compile(
    rf"(?<![\w'-])(?:[Tt]he option (\w+)|({'|'.join([*_FLAGS, *_SETTINGS.split()])})="
    r"""("[^"]*"|'[^']*'|\w*))"""
)


def say_notes(notes: Iterable[str]) -> None:
    """Print a table's or a model's notes."""
    say(*(_name_flags(note, " ".join(_FLAGS.values()).split()) for note in notes))


@contextmanager
def naming_flags(flags: Collection[str]) -> Iterator[None]:
    """Reword the errors and warnings of a command that has these flags. Each is said once."""
    said = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        finding = getattr(message, "finding", None)
        text = _name_flags(str(message), flags) if finding is None else with_flags(finding).message
        if isinstance(message, MixedUnitsWarning) and "--standardize" in flags:
            text += " --standardize does that."
        if text not in said:
            said.add(text)
            say(f"warning: {text}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    except ValueError as error:
        error.args = (_word_error(error, flags),)
        raise


def _word_error(error: ValueError, flags: Collection[str]) -> str:
    if isinstance(error, CellError):
        remedy = _CELL_REMEDIES.get(error.option or "", "")
        return f"row {error.row}, column {error.column!r} {error.problem}. {remedy}".rstrip()
    if isinstance(error, UnknownTaskError) and error.tasks:
        remedy = "Add it with `mtml add-task`, or give --merge-spellings if only its case differs."
        if "--unknown" in flags:
            remedy += " --unknown shared answers from what the tasks share."
        return f"Task {quote(error.tasks)} is not among the model's. {remedy}"
    subject, _, rest = str(error).partition(" ")
    if (flag := "--" + subject.replace("_", "-")) in flags and rest.startswith(("is ", "must ")):
        return f"{flag} {rest}"
    return _name_flags(str(error), flags)


def with_flags(finding: Finding) -> Finding:
    """Return a finding whose remedy names flags."""
    if finding.kind not in _FINDING_REMEDIES:
        return finding
    stated = (f"{finding.column}={as_text(code)}" for code in finding.facts.get("codes", ()))
    remedy = _FINDING_REMEDIES[finding.kind].format(
        column=shlex.quote(str(finding.column)),
        codes=" ".join(f"--missing-code {shlex.quote(code)}" for code in stated),
    )
    return finding._replace(facts={**finding.facts, "remedy": remedy})


def _name_flags(message: str, flags: Collection[str]) -> str:
    """Put a flag in the place of each `option=value`, or `option=`, that a message has."""

    def respell(found: re.Match[str]) -> str:
        name, value = found[1] or found[2], (found[3] or "").strip("\"'")
        if name not in _FLAGS:
            return f"--set {name}={value or 'VALUE'}"
        flag = next((flag for flag in _FLAGS[name].split() if flag in flags), None)
        if flag is None:
            return found[0]
        return flag if value in ("", "True") else f"{flag} {value}"

    return _OPTION.sub(respell, message)
