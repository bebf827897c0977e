"""Runs the agent so that it behaves as it would without retape.

The agent shares retape's terminal, streams and process group, so job control works. A signal to
the group (Ctrl-C) reaches the agent directly, and must not be forwarded too. An idle sentinel
process in the group detects that case: a group signal kills it, and a signal to retape does not.
"""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from retape.cassettes.errors import RetapeError
from retape.proxy.agent import process_tree

_FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")


def listen(port: int = 0, host: str = "127.0.0.1") -> socket.socket:
    """A listening socket. Connections wait in the backlog until a server accepts them."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise RetapeError(f"cannot listen on {host}:{port}: {reason}. Choose another.") from error


def check_command(
    command: Sequence[str], environ: Mapping[str, str], cwd: os.PathLike[str] | str = ""
) -> None:
    program = command[0]
    folders = [""] if os.sep in program else os.get_exec_path(environ)
    if any(os.path.isfile(os.path.join(cwd, folder, program)) for folder in folders):
        return
    remedy = "Check its spelling and your PATH"
    if os.path.isfile(os.path.join(cwd, program)):
        remedy = f"Put its interpreter first, or write ./{program}"
    raise RetapeError(f"command not found: {program}. {remedy}.")


class Agent:
    """Starts the agent. Inside this context, signals go to the agent and never interrupt retape."""

    def __init__(
        self,
        command: Sequence[str],
        environ: Mapping[str, str],
        prepare: Callable[[], None] | None = None,
        cwd: str | None = None,
        stdout: int | None = None,
    ) -> None:
        """`prepare` runs in the new process, before the command."""
        self._sentinel = _sentinel()
        # Signals to forward once the agent has started.
        pending: list[int] = []
        self._handlers = {
            number: signal.signal(number, lambda number, _: pending.append(number))
            for number in (signal.Signals[name] for name in _FORWARDED)
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        try:
            self._process = subprocess.Popen(
                command, env=environ, close_fds=False, preexec_fn=prepare, cwd=cwd, stdout=stdout
            )
        except OSError as error:
            self._release()
            raise RetapeError(
                f"cannot run {command[0]}: {error.strerror}. Check that it is executable, "
                "or put its interpreter first."
            ) from error
        except subprocess.SubprocessError as error:
            self._release()
            raise RetapeError(
                f"cannot isolate {command[0]} here. Drop --isolate or --scratch."
            ) from error
        self.pid = self._process.pid
        self.was_ended = False
        self.was_interrupted = False
        """Whether retape got a signal that asks a process to end."""
        for number in self._handlers:
            signal.signal(number, self._forward)
        for received in pending:
            self._forward(received, None)

    def __enter__(self) -> "Agent":
        return self

    def wait(self) -> int:
        """The exit status; negative for a signal."""
        status = self._process.wait()
        if self.was_ended:
            self._ending.join()
        return status

    def end(self) -> None:
        """Begins to end the agent and its descendants, and returns at once."""
        self._ending = threading.Thread(target=process_tree.end, args=[self.pid], daemon=True)
        self._ending.start()
        self.was_ended = True

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()
        self._release()

    def _release(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        with self._sentinel:
            self._sentinel.kill()

    def _forward(self, number: int, _: FrameType | None) -> None:
        self.was_interrupted |= number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        sentinel = self._sentinel
        try:
            sentinel.wait(0.1)
        except subprocess.TimeoutExpired:
            if self._process.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(self._process.pid, number)
        else:
            with sentinel:
                self._sentinel = _sentinel()


def _sentinel() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", "ulimit -c 0; exec cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=shell_environ(),
    )


def shell_environ() -> dict[str, str]:
    """The environment of retape's own shell commands, in which the system's programs come first."""
    return {"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"}


def parent_pid(pid: int) -> int:
    """Returns 0 if the parent is unknown."""
    with suppress(OSError, ValueError, IndexError):
        if sys.platform == "linux":
            with open(f"/proc/{pid}/stat", "rb") as file:
                return int(file.read().rpartition(b")")[2].split()[1])
        command = ["/bin/ps", "-o", "ppid=", "-p", str(pid)]
        return int(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout)
    return 0


def describe_exit(status: int) -> str:
    """How the agent ended, in words."""
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def exit_as(status: int) -> NoReturn:
    """Exits with the agent's status, or by the signal that killed the agent."""
    if status < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
