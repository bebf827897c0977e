"""Starts `retape pytest-worker`, and exchanges lines of JSON with it."""

import json
import os
import select
import shlex
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from typing import Any

from pytest_retape.shared import protocol

_INSTALL = (
    "Install it apart from this project, with `pipx install` or `uv tool install` and retape's "
    "wheel or git URL. If it is not on PATH, name it in RETAPE_COMMAND."
)
# The worker has a Python of its own, which must not import the project's packages.
_PROJECT_VARIABLES = ("PYTHONHOME", "PYTHONPATH")
_START_TIMEOUT_S = 120
_STOP_TIMEOUT_S = 10


class WorkerError(Exception):
    """The worker cannot be used, or has reported an error. The message is for the user."""


def _command() -> list[str]:
    given = os.environ.get("RETAPE_COMMAND", "").strip()
    try:
        words = [given] if os.path.isfile(given) else shlex.split(given) or ["retape"]
    except ValueError as error:
        raise WorkerError(f"RETAPE_COMMAND is not a command line: {error}.") from None
    if program := shutil.which(os.path.expanduser(words[0])):
        return [os.path.abspath(program), *words[1:]]
    if given:
        raise WorkerError(f"RETAPE_COMMAND names {words[0]}, which is not a program. {_INSTALL}")
    raise WorkerError(f"no `retape` command was found. {_INSTALL}")


class Worker:
    """Thread-safe."""

    def __init__(self) -> None:
        command = _command()
        self._name = shlex.join(command)
        self._lock = threading.Lock()
        self._last_id = 0
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115  `stop` closes it.
        try:
            self._process = subprocess.Popen(
                [*command, "pytest-worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                env={k: v for k, v in os.environ.items() if k not in _PROJECT_VARIABLES},
                start_new_session=True,  # After Ctrl-C, fixtures still make calls as they end.
            )
        except OSError as error:
            self._stderr.close()
            raise WorkerError(f"cannot run {self._name}: {error.strerror}. {_INSTALL}") from None
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        try:
            self.shim_file: str = self._greeting()["shim"]
        except BaseException:
            self.stop()
            raise

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def _greeting(self) -> Any:
        greeting = None
        if select.select([self._replies], [], [], _START_TIMEOUT_S)[0]:
            with suppress(ValueError):
                greeting = json.loads(self._replies.readline())
        if not (isinstance(greeting, dict) and isinstance(greeting.get("protocol"), int)):
            raise WorkerError(
                f"{self._name} did not start its pytest worker{self._last_words()}. "
                "It may be older than pytest-retape. Upgrade retape."
            )
        if (theirs := greeting["protocol"]) != protocol.VERSION:
            older = "retape" if theirs < protocol.VERSION else "pytest-retape"
            raise WorkerError(
                f"{self._name} (retape {greeting.get('version')}) speaks protocol {theirs}, and "
                f"pytest-retape speaks {protocol.VERSION}. Upgrade {older}."
            )
        return greeting

    def call(self, method: str, **arguments: object) -> Any:
        with self._lock:
            self._last_id += 1
            request = {"id": self._last_id, "method": method, "arguments": arguments}
            with suppress(OSError, ValueError):
                self._requests.write(json.dumps(request, default=repr).encode() + b"\n")
                self._requests.flush()
            for line in () if self._replies.closed else self._replies:
                # A call that a signal interrupted leaves its reply, or a part of it, in the pipe.
                if line.startswith(b'{"id": %d,' % self._last_id) and line.endswith(b"\n"):
                    reply = json.loads(line)
                    if "error" in reply:
                        raise WorkerError(reply["error"])
                    return reply["value"]
        raise WorkerError(f"{self._name} ended unexpectedly{self._last_words()}.")

    def _last_words(self) -> str:
        if self._stderr.closed:
            return ""
        self._stderr.seek(0)
        lines = self._stderr.read().decode(errors="replace").strip().splitlines()
        return f" ({lines[-1][:300]!r})" if lines else ""

    def stop(self) -> None:
        # Closing the pipe is not enough, since a forked child of a test may hold it open.
        with suppress(OSError), self._requests:
            self._requests.write(b"\n")
        try:
            self._process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._replies.close()
        self._stderr.close()
