"""Runs the agent so that it behaves as it would without us.

It shares our terminal, streams and process group, so job control works. The price is that a
signal which reaches us may or may not have reached it too. A witness process in the same group
tells which: a signal sent to the group (Ctrl-C) ends it, and one sent to us alone does not.
"""

import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from retape.cassettes.errors import RetapeError

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")


def listen(port: int = 0, host: str = "127.0.0.1") -> socket.socket:
    """A bound socket. Connections wait in its backlog until a server adopts it."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise RetapeError(f"cannot listen on {host}:{port}: {reason}. Choose another.") from error


def check_command(command: Sequence[str], environ: Mapping[str, str]) -> None:
    program = command[0]
    folders = [""] if os.sep in program else os.get_exec_path(environ)
    if any(os.path.isfile(os.path.join(folder, program)) for folder in folders):
        return
    remedy = "Check its spelling and your PATH"
    if os.path.isfile(program):
        remedy = f"Put its interpreter first, or write ./{program}"
    raise RetapeError(f"command not found: {program}. {remedy}.")


class Agent:
    """Starts the agent. It is a context in which signals go to the agent
    and none interrupts our work after it ends."""

    def __init__(
        self,
        command: Sequence[str],
        environ: Mapping[str, str],
        prepare: Callable[[], None] | None = None,
    ) -> None:
        """`prepare` runs in the new process, before the command."""
        self._witness = _witness()
        # A signal that comes while the agent is being started waits here.
        early: list[int] = []
        self._handlers = {
            number: signal.signal(number, lambda number, _: early.append(number))
            for number in (signal.Signals[name] for name in _FORWARDED)
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        try:
            self._process = subprocess.Popen(
                command, env=environ, close_fds=False, preexec_fn=prepare
            )
        except OSError as error:
            self._release()
            raise RetapeError(
                f"cannot run {command[0]}: {error.strerror}. Check that it is executable, "
                "or put its interpreter first."
            ) from error
        except subprocess.SubprocessError as error:
            self._release()
            raise RetapeError(f"cannot isolate {command[0]} here. Drop --isolate.") from error
        self.pid = self._process.pid
        for number in self._handlers:
            signal.signal(number, self._forward)
        for waiting in early:
            self._forward(waiting, None)

    def __enter__(self) -> "Agent":
        return self

    def wait(self) -> int:
        """The exit status; negative for a signal."""
        return self._process.wait()

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()
        self._release()

    def _release(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        with self._witness:
            self._witness.kill()

    def _forward(self, number: int, _: FrameType | None) -> None:
        witness = self._witness
        try:
            witness.wait(0.1)
        except subprocess.TimeoutExpired:
            if self._process.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(self._process.pid, number)
        else:
            with witness:
                self._witness = _witness()


def _witness() -> subprocess.Popen[bytes]:
    quiet = subprocess.DEVNULL
    script = "ulimit -c 0; exec cat"
    return subprocess.Popen(
        ["/bin/sh", "-c", script],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
    )


def ending(status: int) -> str:
    """How the agent ended, in words."""
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def exit_as(status: int) -> NoReturn:
    """Ends this process as the agent ended, by its signal if one killed it."""
    if status < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
