"""--help leads with what most people need."""

import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from mtml.cli.app import _FIRST_FLAGS, app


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
    assert "--encoding" in found["Reading the table"]


@pytest.mark.parametrize("name", _FIRST_FLAGS)
def test_every_flag_is_listed_once_and_few_come_first(name):
    found = panels(name)
    flags = [max(p.opts, key=len) for p in get_command(app).commands[name].params]
    listed = [flag for names in found.values() for flag in names if flag.startswith("--")]
    assert sorted(listed) == sorted(["--help", *(flag for flag in flags if flag.startswith("--"))])
    assert len(found["Options"]) <= 5
    assert set(_FIRST_FLAGS[name]) <= set(found["Options"])
