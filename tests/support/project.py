"""A user's folder, in which retape's commands run."""

import copy
import json
import os
import subprocess
import sys
import textwrap
from contextlib import chdir
from pathlib import Path

from click.testing import CliRunner

from retape.cli.commands import cli
from tests.support import preloaded

RETAPE = str(Path(sys.executable).with_name("retape"))

REPLAYS = int(os.environ.get("RETAPE_REPLAYS", 1))
"""How often each replay with no flags that should pass is run, to count flaky failures."""

ALWAYS_INSTALLED = bool(os.environ.get("RETAPE_INSTALLED"))
"""Whether every command starts the installed program, as if each test were marked `installed`."""

NO_TELEMETRY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}

# pip would compile every file that it installs, also in the environments that it makes for a build.
NO_BYTECODE = {"PIP_COMPILE": "false"}

# Plugins of our other dependencies, which would triple the time that a project's pytest takes.
UNRELATED_PLUGINS = ("anyio", "huggingface_hub", "hypothesispytest", "langsmith_plugin")

_PYTEST_INSTEAD = """
    import sys, pytest, retape.startup
    sys.argv[0] = "pytest"
    retape.startup.exit_quickly(status := pytest.main())
    sys.exit(status)
"""


def _checked(result, status):
    assert status in (None, result.returncode), f"{result.stdout}\n{result.stderr}"
    return result


def _program(setup):
    """The command that starts retape in a new process, after the Python source `setup`."""
    if not setup:
        return [RETAPE]
    return [sys.executable, "-P", "-c", f"{setup}\nfrom retape.cli import script\nscript()"]


class Project:
    def __init__(self, path, home, certificate):
        self.path = path
        self.is_preloaded = False
        self.env = {
            "PATH": f"{Path(RETAPE).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "SSL_CERT_FILE": str(certificate),
            "PYTEST_ADDOPTS": " ".join(f"-pno:{name}" for name in UNRELATED_PLUGINS),
            **NO_TELEMETRY,
        }

    @property
    def preloaded(self):
        """The same folder, in which `retape`, `record` and `replay` skip retape's imports.

        The `project` fixture is like this already, unless its test is marked `installed`. Such a
        test uses this property for the commands that only prepare it.
        """
        other = copy.copy(self)
        other.is_preloaded = not ALWAYS_INSTALLED
        return other

    def at(self, path):
        """Another folder of the same user."""
        other = copy.copy(self)
        other.path = path
        return other

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def agent(self, source, name="agent.py"):
        """Writes a Python agent, and returns the command that runs it."""
        self.write(name, source)
        return [sys.executable, name]

    def run(self, *command, env=None, status=0, **options):
        """Runs a command and checks its exit status, unless `status` is None."""
        options = {"text": True, "timeout": 120, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        result = subprocess.run(
            [str(word) for word in command],
            cwd=self.path,
            env=self.env | (env or {}),
            capture_output=True,
            **options,
        )
        return _checked(result, status)

    def _can_fork(self, env):
        # A fork's interpreter has already started, so Python's own variables would do nothing.
        return self.is_preloaded and not any(name.startswith("PYTHON") for name in env or ())

    def retape(self, *arguments, env=None, status=0, setup="", **options):
        """`setup` is Python source that runs in retape's process before the command does."""
        setup = textwrap.dedent(setup)
        if options.keys() - {"input", "text"} or not self._can_fork(env):
            return self.run(*_program(setup), *arguments, env=env, status=status, **options)
        arguments, env = list(map(str, arguments)), self.env | (env or {})
        return _checked(preloaded.run(arguments, self.path, env, setup, **options), status)

    def pytest(self, *arguments, env=None, status=0):
        """Runs the project's tests, in a fork unless the calling test is marked `installed`."""
        if not self._can_fork(env):
            return self.run("pytest", *arguments, env=env, status=status)
        return self.retape(*arguments, env=env, status=status, setup=_PYTEST_INSTEAD)

    def fork(self, *arguments, env=None, setup=""):
        """Like `start`, but preloaded unless the test is marked `installed`."""
        if not self._can_fork(env):
            return self.start(*arguments, env=env, setup=setup)
        return preloaded.Fork(list(map(str, arguments)), self.path, self.env | (env or {}), setup)

    def start(self, *arguments, env=None, setup="", **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [*_program(setup), *map(str, arguments)],
            cwd=self.path,
            env=self.env | (env or {}),
            **{"text": True, **pipes, **options},
        )

    def record(self, command, *flags, name="run", **options):
        return self.retape("record", name, *flags, "--", *command, **options)

    def replay(self, command, *flags, name="run", **options):
        """Replays. The result's `report` is the JSON report, if one was written."""
        report = self.path / "report.json"
        report.unlink(missing_ok=True)
        arguments = "replay", name, "--report", report, *flags, "--", *command
        for _ in range(1 if flags or "status" in options else REPLAYS):
            result = self.retape(*arguments, **options)
        result.report = json.loads(report.read_text()) if report.exists() else None
        return result

    def steps(self, run="last"):
        """From `retape show --json`, run in this process since so many tests look at a trace."""
        with chdir(self.path):
            shown = CliRunner().invoke(cli, ["show", str(run), "--json"], catch_exceptions=False)
        assert shown.exit_code == 0, shown.output
        return [json.loads(line) for line in shown.stdout.split("\n") if line]

    def cassette(self, name="run"):
        return self.path / "cassettes" / f"{name}.jsonl"

    def files_holding(self, text):
        """The files, other than agents, that hold `text`."""
        return [
            str(file.relative_to(self.path))
            for file in self.path.rglob("*")
            if file.is_file() and file.suffix != ".py" and text.encode() in file.read_bytes()
        ]
