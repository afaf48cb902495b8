"""Lay out --help, so that what most people need comes first."""

import re
from collections.abc import Sequence
from inspect import cleandoc, signature
from pathlib import Path
from typing import Any, get_args

_PANELS = {
    "Columns and tasks": "--label --task --as-task --unknown --target --group --id --id-column "
    "--ignore --one-hot --features --text-encoder",
    "Other models": "--method --rank --standardize --descriptors --pairs --triplets",
    "If the table is misread": "--missing --missing-code --merge-spellings --dates --decimal "
    "--delimiter --encoding --sheet",
    "Output and running": "--output --json --time-budget --seed --jobs --set",
}
_PANEL_OF = {flag: panel for panel, flags in _PANELS.items() for flag in flags.split()}
_ORDER = list(_PANEL_OF)
_VALUES = {int: "N", float: "NUMBER", str: "COLUMN", Path: "PATH"}


def arrange(command: Any, context: Any, first: Sequence[str]) -> None:
    """Put a command's flags in panels, after those in `first`. With none there, all are first."""

    def place(parameter: Any) -> tuple[int, int]:
        flag = max(parameter.opts, key=len)
        if parameter.param_type_name == "argument" or not first:
            return 0, 0
        if flag in first:
            return 1, first.index(flag)
        parameter.rich_help_panel = _PANEL_OF.get(flag, "More for this command")
        return (3, _ORDER.index(flag)) if flag in _ORDER else (2, 0)

    command.params = sorted(command.params, key=place)
    declared = signature(command.callback).parameters
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
        elif parameter.param_type_name == "argument":
            parameter.display_type = lambda ctx: ""  # or typer shows a Python type beside its name
        elif parameter.metavar is None:
            kind = declared[parameter.name].annotation
            while inner := get_args(kind):  # out of Annotated, `| None` and list
                kind = inner[0]
            parameter.metavar = _VALUES.get(kind)  # with none, typer lists the choices
        parameter.min = parameter.max = None  # a value out of range is told its limits anyway
    # typer would keep the source's line breaks. Only those before an example stay.
    command.help = re.sub(r"(?<=\S)\n(?=[^\s$])", " ", cleandoc(command.help))
