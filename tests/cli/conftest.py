"""Fixtures that run the commands in a temporary working directory."""

import pytest

from robustify.cli.main import run_command_line


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def toy_settings(bert_directory, reviews_directory, lexicon_file):
    return [
        f"model={bert_directory}",
        f"data.path={reviews_directory}",
        f"threat.lexicon={lexicon_file}",
        "output=run",
        "logger=none",
    ]


@pytest.fixture
def run_command(toy_settings):
    """A function that runs a command in-process on the toy inputs and returns its exit status."""
    return lambda command, *arguments: run_command_line([command, *toy_settings, *arguments])
