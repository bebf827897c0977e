"""`retape mcp`: what an MCP client starts in place of a stdio server.

The wrapper sends every message to the run, which decides what is forwarded and whether the real
server starts.
"""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, NoReturn

from retape.cassettes.errors import RetapeError
from retape.proxy.mcp.link import CLIENT, CLOSE, EXEC, EXIT, SERVER, START, Link, find


def wrap(command: Sequence[str], name: str | None) -> NoReturn:
    found = find()
    if found is None:
        _exec(command, os.environ)
    link, between = found
    hello = {"command": command, "name": name, "folder": os.getcwd(), "environ": {**os.environ}}
    link.send(START, json.dumps(hello | {"pid": os.getpid(), "between": between}).encode())

    # Not sys.stdin and sys.stdout, whose locks would stall the interpreter's exit.
    client = _Pipe(open(1, "wb", closefd=False))  # noqa: SIM115
    server: _Pipe | None = None
    for count, (kind, line) in enumerate(link):
        if kind == EXEC:
            _exec(command, json.loads(line))
        if count == 0:
            threading.Thread(target=_forward_stdin, args=(link,), daemon=True).start()
        if kind == START and server is None:
            server = _start(command, json.loads(line), link)
        elif kind == CLIENT and line.strip():
            client.write(line)
        elif kind == SERVER and server:
            server.write(line)
        elif kind == CLOSE and server:
            server.close()
        elif kind == EXIT:
            client.close().join()
            os._exit(int(line) if int(line) >= 0 else 128 - int(line))
    raise RetapeError(f"the run that stood in for {command[0]} has ended. See its own output.")


def _exec(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python's SIG_IGN would survive exec.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), environ)
    except (OSError, ValueError) as error:
        raise _cannot_run(command, error) from error


def _cannot_run(command: Sequence[str], error: Exception) -> RetapeError:
    reason = getattr(error, "strerror", error)
    return RetapeError(f"cannot run {command[0]}: {reason}. Check its spelling and your PATH.")


def _forward_stdin(link: Link) -> None:
    with suppress(OSError), open(0, "rb", closefd=False) as lines:
        for line in lines:
            link.send(CLIENT, line)
    link.send(CLOSE)


def _start(command: Sequence[str], environ: Mapping[str, str], link: Link) -> "_Pipe":
    try:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, env=environ, stdin=pipe, stdout=pipe, close_fds=False)
    except OSError as error:
        raise _cannot_run(command, error) from error
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: process.send_signal(number))

    def relay() -> None:
        for line in process.stdout or ():
            link.send(SERVER, line)

    def watch() -> None:
        status = process.wait()
        reader.join(1)  # A child of the server may keep the pipe open.
        link.send(EXIT, b"%d" % status)

    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    threading.Thread(target=watch, daemon=True).start()
    assert process.stdin
    return _Pipe(process.stdin)


class _Pipe:
    """Writes in a thread, so that a slow reader cannot block the other direction."""

    def __init__(self, file: IO[bytes]) -> None:
        self._lines: SimpleQueue[bytes] = SimpleQueue()
        self._thread = threading.Thread(target=self._drain, args=(file,), daemon=True)
        self._thread.start()

    def write(self, line: bytes) -> None:
        self._lines.put(line)

    def close(self) -> threading.Thread:
        self._lines.put(b"")
        return self._thread

    def _drain(self, file: IO[bytes]) -> None:
        with suppress(OSError), file:
            while line := self._lines.get():
                file.write(line)
                file.flush()
