"""--help leads with what most people need."""

import re
import shlex

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from mtml.cli.app import app

PROGRAM = get_command(app)


def panels(*command):
    """Return the names that are listed under each heading."""
    result = CliRunner().invoke(app, [*command, "--help"], env={"COLUMNS": "100"})
    assert result.exit_code == 0, result.output
    return {
        panel.split(" ─")[0]: re.findall(r"^│ (?:[ *]{0,3}(?=--))?([\w-]+)", panel, re.M)
        for panel in re.sub(r"\x1b\[[\d;]*m", "", result.output).split("╭─ ")[1:]
    }


def test_the_usual_commands_come_first():
    _, first, *others = panels().values()
    assert first == ["demo", "compare", "fit", "predict", "explain", "contributions"]
    assert max(map(len, others)) <= 5


def test_help_shows_no_python_types():
    assert "list[" not in CliRunner().invoke(app, ["fit", "--help"]).output


def test_fit_leads_with_three_flags():
    found = panels("fit")
    assert found["Options"] == ["--label", "--task", "--output", "--help"]
    assert any("--encoding" in flags for flags in found.values())


@pytest.mark.parametrize("name", PROGRAM.commands)
def test_every_flag_is_listed_once_and_few_come_first(name):
    found = panels(name)
    flags = [max(p.opts, key=len) for p in PROGRAM.commands[name].params]
    listed = [flag for names in found.values() for flag in names if flag.startswith("--")]
    assert sorted(listed) == sorted(["--help", *(flag for flag in flags if flag.startswith("--"))])
    assert len(found["Options"]) <= 5


@pytest.mark.parametrize("name", ["", *PROGRAM.commands])
def test_every_help_has_examples_that_parse_and_fit_a_line(name):
    shown = CliRunner().invoke(app, [*name.split(), "--help"], env={"COLUMNS": "80"}).output
    examples = re.findall(r"^ \$ mtml (.*?) *$", re.sub(r"\x1b\[[\d;]*m", "", shown), re.M)
    assert examples
    written = PROGRAM.commands[name].help if name else PROGRAM.help
    for example in examples:
        assert re.search(f"mtml {re.escape(example)}$", written, re.M)
        command, *arguments = shlex.split(example)
        assert name in ("", command)
        PROGRAM.commands[command].make_context(command, arguments)
