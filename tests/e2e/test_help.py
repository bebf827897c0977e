import os
import pty
import subprocess

import pytest
from click.testing import CliRunner

import retape
from retape.cli.commands import COMMANDS, cli
from tests.support.project import RETAPE


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example(command):
    example = CliRunner().invoke(cli, [command, "--help"]).output.partition("Example")[2]
    assert f"retape {command}" in example or f'"{command}"' in example


@pytest.mark.installed
def test_a_mistyped_command_gets_a_suggestion(project):
    assert "'replay'" in project.retape("replya", status=2).stderr


@pytest.mark.installed
def test_the_version_is_printed(project):
    assert project.retape("--version").stdout == f"retape {retape.__version__}\n"


def test_bash_completes_commands_and_cassette_names(project):
    project.write("cassettes/triage.jsonl", "")
    script = """
        eval "$(retape completion bash)"
        ask() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _retape_completion retape; }
        ask retape repl; ask retape replay tr; echo "${COMPREPLY[@]}"
    """
    assert project.run("bash", "-c", script).stdout == "replay triage\n"


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(project, variables, coloured):
    project.write("t.jsonl", '{"run_id":"r","step":1,"tool":"t","args":{},"output_sha":"ab"}')
    ours, theirs = pty.openpty()
    subprocess.run(
        [RETAPE, "check", "t.jsonl"], cwd=project.path, env=project.env | variables, stdout=theirs
    )
    assert (b"\x1b[" in os.read(ours, 1000)) == coloured
    os.close(ours)
    os.close(theirs)
