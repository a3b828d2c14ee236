import re
import shlex

import pytest
from typer.testing import CliRunner

from distlda.cli.main import app
from distlda.commands.requests import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_in_a_commands_help_is_accepted(name, monkeypatch):
    shown = CliRunner().invoke(app, [name, "--help"]).output
    given = {}
    monkeypatch.setattr("distlda.cli.main.run_step", lambda _, values: given.update(values))
    example = re.search(r"Example:\n +distlda (.*)", shown)[1]
    assert CliRunner().invoke(app, shlex.split(example)).exit_code == 0
    assert COMMANDS[name].parse({key: value for key, value in given.items() if value}, name)


def test_a_commands_own_options_come_before_the_shared_ones():
    shown = CliRunner().invoke(app, ["train", "--help"]).output
    groups = dict(re.findall(r"^([\w ]+):\n(.*?)(?=\n\n|\Z)", shown, re.M | re.S))
    assert list(groups)[:3] == ["Example", "Arguments", "Options"]
    assert "--tags-file" in groups["Options"]
    assert "--scheduler" in groups["Where it runs"]
    assert "--encoding" in groups["Reading SOURCE"]
