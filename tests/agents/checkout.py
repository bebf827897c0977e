"""A small repository with a failing test, and clones of it in which an agent runs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

from tests.agents.agents import WRONG
from tests.agents.installing import programs

TASK = "Fix the failing test."
FILES = {
    "cart.py": f'def total(prices, tax):\n    """What the buyer pays."""\n    return {WRONG}\n',
    "test_cart.py": "from cart import total\n\n\ndef test_total():\n    assert total([2, 3], 1) == 6\n",  # noqa: E501
    ".gitignore": "__pycache__/\n.pytest_cache/\n.aider*\n",
}
CASSETTE = "cassettes/fix.jsonl"
_GIT_CONFIG = "[user]\nname = Dev\nemail = dev@shop.test\n"
_RETAPE = Path(sys.executable).with_name("retape")
_TIMEOUT_S = 300


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, home, *arguments, stdin=b""):
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    command = ["git", *arguments]
    subprocess.run(command, cwd=folder, env=env, input=stdin, check=True, capture_output=True)


def make_repository(folder):
    write(folder, {".gitconfig": _GIT_CONFIG})
    write(folder / "shop", FILES)
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Add the cart"]):
        git(folder / "shop", folder, *command)
    return folder / "shop"


class Checkout:
    """A fresh clone, in a new home."""

    def __init__(self, agent, repository, folder):
        self.agent, self.folder, self.home = agent, folder, folder.parent
        write(self.home, {".gitconfig": _GIT_CONFIG, **agent.home})
        git(self.home, self.home, "clone", str(repository), folder.name)

    def take_cassette(self, other):
        (self.folder / CASSETTE).parent.mkdir()
        shutil.copy(other.folder / CASSETTE, self.folder / CASSETTE)

    def contents(self):
        """Every file and folder, with .git, but for the runs that retape keeps."""
        paths = (p for p in self.folder.rglob("*") if ".retape" not in p.parts)
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def retape(self, log, verb, *options, prefix=(), **how):
        return self.run(log, [*prefix, _RETAPE, verb, "fix", *options, "--"], **how)

    def run(self, log, prefix=(), task=TASK, env=None):
        """Runs the agent after `prefix` with nothing inherited, and returns the exit status."""
        env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([*programs(self.agent), os.defpath]),
            "LANG": "C.UTF-8",
            **self.agent.env,
            **(env or {}),
        }
        command = [*prefix, *self.agent.command, task]
        with (
            log.open("w") as output,
            subprocess.Popen(
                command,
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process,
        ):
            # A wait with a timeout polls, which would add up to 50 ms to a benchmark's figure.
            timer = threading.Timer(_TIMEOUT_S, os.killpg, (process.pid, signal.SIGKILL))
            timer.start()
            try:
                return process.wait()
            finally:
                timer.cancel()
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def replay(self, log, **options):
        """The exit status of `replay --scratch`, and its report."""
        report = log.with_suffix(".json")
        status = self.retape(log, "replay", "--scratch", "--report", report, **options)
        if not report.exists():
            sys.exit(f"The replay wrote no report:\n{log.read_text()}")
        return status, json.loads(report.read_text())
