import shlex

import pytest

from mtml.cli.app import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command in this process, in a scratch folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: app(shlex.split(line), standalone_mode=False)
