"""Types the commands of the manual's worked examples, and compares the output that they show."""

import os
import re
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.programs import free_port

ROOT = Path(__file__).parents[2]
PORT_IN_THE_DOCS = "8766"
END = "--- end of the output ---\n"
GIT_USER = {
    f"GIT_{role}_{field}": "dev@shop.test"
    for role in ("AUTHOR", "COMMITTER")
    for field in ("NAME", "EMAIL")
}


def transcript(page):
    """Each command in the page's `console` blocks, with the output that is shown below it."""
    blocks = re.findall(r"(?s)```console\n(.*?)```", page.read_text())
    return re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks))


def without_ids_and_times(text):
    varying = r"\d{8}-\d{6}-[0-9a-f]{6}|[\d,.]+ m?s\b|(?<=recorded )(just now|\d+ \w+ ago)"
    return re.sub(varying, "*", text)


def as_pattern(shown):
    """A line that is only `…` stands for any lines, and a line that ends in ` …` was cut."""
    pattern = re.escape(without_ids_and_times(shown))
    pattern = pattern.replace(re.escape(" …\n"), r" .*\n")
    return re.sub(r"(?m)^…\\\n", lambda _: r"(?:.*\n)+", pattern)


@contextmanager
def shell(folder, env):
    """Gives a function that types a command into one bash, and returns what it printed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    options = {"cwd": folder, "env": env, "text": True, "start_new_session": True}

    def type_command(command):
        if command.endswith("&"):  # A service is ready once it has printed its address.
            print(command, file=bash.stdin, flush=True)
            return bash.stdout.readline()
        # The subshell restores the exit status, for a following `echo $?`.
        line = f"{command}; status=$?; echo '{END.strip()}'; (exit $status)"
        print(line, file=bash.stdin, flush=True)
        return "".join(iter(lambda: bash.stdout.readline() or END, END))

    def kill():
        with suppress(ProcessLookupError):
            os.killpg(bash.pid, signal.SIGKILL)

    with subprocess.Popen(["bash"], **pipes, **options) as bash:
        watchdog = threading.Timer(300, kill)
        watchdog.start()
        try:
            yield type_command
        finally:
            watchdog.cancel()
            kill()


def test_only_ids_times_and_what_is_marked_as_left_out_may_differ():
    pattern = as_pattern("step 1  8 ms\n…\nspent 5 tokens, …\n")
    printed = "step 1  12 ms\none\ntwo\nspent 5 tokens, saved 0\n"
    assert re.fullmatch(pattern, without_ids_and_times(printed))
    for other in (printed.replace("step 1", "step 2"), printed.replace("5", "6"), printed + "x\n"):
        assert not re.fullmatch(pattern, without_ids_and_times(other))


@pytest.mark.parametrize("name", ["getting-started.md", "changing-a-prompt.md"])
def test_each_command_of_a_guide_prints_what_the_guide_shows(name, project):
    port, clone = str(free_port()), project.path / "clone"
    skipped = shutil.ignore_patterns("cassettes", ".retape", "__pycache__")
    shop = shutil.copytree(ROOT / "examples/shop", clone / "examples/shop", ignore=skipped)
    for file in shop.glob("*.py"):
        file.write_text(file.read_text().replace(PORT_IN_THE_DOCS, port))
    commands = transcript(ROOT / "docs" / name)
    assert any("FAIL" in shown for _, shown in commands)

    with shell(clone, project.env | GIT_USER) as type_command:
        for command, shown in commands:
            printed = type_command(command).replace(f":{port}", f":{PORT_IN_THE_DOCS}")
            is_as_shown = re.fullmatch(as_pattern(shown), without_ids_and_times(printed))
            assert is_as_shown, f"$ {command}\n{printed}\nThe guide shows:\n{shown}"
