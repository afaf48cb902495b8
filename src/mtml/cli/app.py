"""The `mtml` command."""

import io
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import mtml
from mtml.cli import applying, demo, inspecting, learning, updating
from mtml.cli.flags import as_command, option
from mtml.cli.help import arrange
from mtml.cli.terminal import say

# Under each heading, its commands, with the flags that their help leads with.
_COMMANDS: dict[str, dict[Callable[..., None], str]] = {
    "Start here": {
        demo.demo: "",
        learning.compare: "--label --task --report",
        learning.fit: "--label --task --output",
        applying.predict: "--output --probabilities --risk-threshold --level",
        applying.explain: "--neighbors --output",
        applying.contributions: "--of-class --output",
    },
    "Keep a model up to date": {
        updating.add_rows: "--output --name",
        updating.remove_rows: "--id --output",
        updating.add_task: "--output --name",
        updating.remove_task: "",
        applying.suggest: "--count --output",
    },
    "Search and deploy": {
        applying.neighbors: "--neighbors --output",
        applying.transform: "--output",
        learning.adapt: "--queries --documents --task --output",
        inspecting.export: "--output --task",
    },
    "Look inside": {inspecting.inspect: "", learning.theory: "--label --task --set --radius"},
}
_FIRST_FLAGS: dict[str, list[str]] = {}


class _Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        arrange(self, ctx, ())
        super().format_help(ctx, formatter)


class _Command(TyperCommand):
    """A command that says which value it took of a flag that was given several."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        arrange(self, ctx, _FIRST_FLAGS[str(self.name)])
        super().format_help(ctx, formatter)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(args=list(args))
        rest = super().parse_args(ctx, args)
        for flag, count in Counter(given).items():
            if count > 1 and not (flag.multiple or getattr(flag, "is_flag", False)):
                say(
                    f"{max(flag.opts, key=len)} takes one value and was given {count}; "
                    f"using the last, {values[str(flag.name)]!r}."
                )
        return rest

    def invoke(self, ctx: Any) -> Any:
        from mtml.cli.wording import naming_flags

        try:
            with naming_flags({flag for parameter in self.params for flag in parameter.opts}):
                return super().invoke(ctx)
        except BrokenPipeError as error:  # typer would exit in silence, as suits standard output
            if not error.filename:
                raise
            raise OSError(f"{error.filename}: {error.strerror}") from error


app = typer.Typer(
    cls=_Group, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="rich"
)
for heading, commands in _COMMANDS.items():
    for command, first in commands.items():
        _FIRST_FLAGS[name := command.__name__.replace("_", "-")] = first.split()
        app.command(name, cls=_Command, rich_help_panel=heading)(as_command(command))


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"mtml {mtml.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, option("Show the version.", "--version", callback=_show_version)
    ] = False,
) -> None:
    """Predict a column of a table from the others, for many related tasks with few rows each.

    A task is a site, a customer or any other source of rows. Each task learns from the others. The
    column to predict is the label: a class, a risk, a rating or a number. The model gives its
    reasons, and also finds similar rows.

    Test the model, fit it, and apply it. Each command has its own --help:
    $ mtml compare patients.csv --label died --task site
    $ mtml fit patients.csv --label died --task site -o risk.mtml
    $ mtml predict risk.mtml new_patients.csv -o risks.csv
    """


def main() -> None:
    """Run a command. A failure is one line on standard error, and a non-zero status."""
    if sys.stdout is None:  # it was closed
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # a table that is piped is UTF-8 in any locale
        sys.stdout.reconfigure(
            encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are cleaned up
    status, problem = _run()
    if problem is not None:
        with suppress(OSError):
            say(f"error: {problem}")
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and report that too
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def _run() -> tuple[int | None, str | None]:
    """Return the command's status, and what went wrong."""
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="mtml", standalone_mode=False)
        sys.stdout.flush()
    except (KeyboardInterrupt, typer.Abort):
        return 130, None
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        return 1, None
    except OSError as error:
        return 1, f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, TypeError, MemoryError, ImportError) as error:
        return 1, str(error)
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer does not export its usage errors' base
            raise
        return 2, f"{error.format_message()} See --help."
    return status, None
