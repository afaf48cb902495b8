"""Lay out --help, so that what most people need comes first."""

from collections.abc import Collection
from inspect import signature
from pathlib import Path
from typing import Any, get_args

_COLUMNS, _MODEL, _READING = "Columns and tasks", "How to learn", "Reading the table"
_OWN, _RUN = "More for this command", "Output and running"
# The groups in order. A flag that none lists, and that is not among a command's first, is its own.
_GROUPS = {
    _OWN: "",
    _COLUMNS: "--label --task --as-task --unknown --target --group --id --id-column --ignore "
    "--one-hot --features",
    _MODEL: "--method --rank --set --standardize --descriptors --pairs --triplets",
    _READING: "--missing --missing-code --merge-spellings --encoding --delimiter --decimal "
    "--dates --sheet",
    _RUN: "--output --json --time-budget --seed --jobs",
}
_GROUP_OF = {flag: group for group, flags in _GROUPS.items() for flag in flags.split()}


def arrange(command: Any, context: Any, first: Collection[str]) -> None:
    """Put a command's flags in groups, after those in `first`. With none there, all are first."""

    def place(parameter: Any) -> tuple[int, int]:
        flag = max(parameter.opts, key=len)
        if parameter.param_type_name == "argument" or not first:
            return -2, 0
        if flag in first:
            return -1, list(first).index(flag)
        group = parameter.rich_help_panel = _GROUP_OF.get(flag, _OWN)
        return list(_GROUPS).index(group), _GROUPS[group].find(flag)

    command.params = sorted(command.params, key=place)
    declared = signature(command.callback).parameters
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
        elif parameter.param_type_name == "argument":
            parameter.display_type = lambda ctx: ""  # or typer shows a Python type beside its name
        elif parameter.metavar is None:
            parameter.metavar = _value_name(declared[parameter.name].annotation)
        parameter.min = parameter.max = None  # a value out of range is told its limits anyway
    paragraphs = (command.help or "").split("\n\n")  # typer would keep the source's line breaks
    command.help = "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)


def _value_name(annotation: Any) -> str | None:
    """Return a plain word for what a flag takes, or None where typer lists its choices."""
    while inner := get_args(annotation):  # out of Annotated, `| None` and list
        annotation = inner[0]
    return {int: "N", float: "NUMBER", str: "NAME", Path: "PATH"}.get(annotation)
