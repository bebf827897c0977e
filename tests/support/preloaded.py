"""Runs retape's entry point in a fork of a process that has already imported retape.

Imports are most of what a short command costs. The server is this file run as a program, and each
pytest process starts one. Its input is a socket, and it ends with that input. For each command it
is sent four descriptors: the three standard streams, and a socket on which it reads the command
and answers with the process id and then the exit status.

`setup` is Python source that runs in retape's process before the command does. A fork that names
`modules` comes from another server, which has imported those in place of the whole of retape.
"""

import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

from retape import startup
from retape.cli import script
from retape.cli.commands import COMMANDS, cli

_TIMEOUT_S = 120
_NOT_PRELOADED = ("retape.testing", "retape.collector.server", "retape.proxy.shims")
_server_lock = threading.Lock()


class Fork:
    """The part of `subprocess.Popen` that the tests use. A stream that is not given is a pipe."""

    def __init__(self, arguments, cwd, env, setup="", files=(None, None, None), modules=()):
        self.args, self.returncode = arguments, None
        streams = [_stream(file, mode) for file, mode in zip(files, "wrr", strict=True)]
        (self.stdin, self.stdout, self.stderr), descriptors = zip(*streams, strict=True)
        self._channel, theirs = socket.socketpair()
        with theirs, _server_lock:
            socket.send_fds(_server(*modules), [b"."], [*descriptors, theirs.fileno()])
        for descriptor in descriptors:
            os.close(descriptor)
        self._channel.sendall(json.dumps([arguments, str(cwd), env, setup]).encode())
        self._channel.shutdown(socket.SHUT_WR)
        self.pid = self._receive_number()

    def _receive_number(self):
        number = self._channel.recv(4)
        assert number, "the server of preloaded commands has ended"
        return int.from_bytes(number, signed=True)

    def wait(self, timeout=None):
        if self.returncode is None:
            self._channel.settimeout(timeout)
            self.returncode = self._receive_number()
            self._channel.close()
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, input="", timeout=None):
        pool = ThreadPoolExecutor(2)
        outputs = [pool.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
        pool.shutdown(wait=False)
        with suppress(BrokenPipeError), self.stdin:
            self.stdin.write(input)
        self.wait(timeout)
        return tuple(output.result(timeout) for output in outputs)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for pipe in (self.stdout, self.stderr, self.stdin):
            pipe.close()
        self.wait()


def _stream(file, mode):
    """Our end of a standard stream, if it is a pipe, and the descriptor for the fork."""
    if file:
        return None, os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND)
    reading, writing = os.pipe()
    ours, theirs = (reading, writing) if mode == "r" else (writing, reading)
    return open(ours, mode), theirs


def run(arguments, cwd, env, setup="", input=None, text=True):
    """Like `subprocess.run`, with both outputs captured."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        fork = Fork(arguments, cwd, env, setup, [os.devnull if input is None else None, *outputs])
        if input is not None:
            with suppress(BrokenPipeError), fork.stdin:
                fork.stdin.buffer.write(input.encode() if text else input)
        status = fork.wait()
        captured = [output.read_text() if text else output.read_bytes() for output in outputs]
    return subprocess.CompletedProcess(arguments, status, *captured)


@cache
def _server(*modules):
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__, *modules]
        server = subprocess.Popen(
            command, stdin=theirs, stdout=subprocess.PIPE, env={"LANG": "C.UTF-8"}
        )
    atexit.register(server.wait)
    atexit.register(ours.shutdown, socket.SHUT_WR)
    return ours


def _import_retape_and_pytest():
    import_module("pytest")
    for name in COMMANDS:
        cli.get_command(None, name)
    for name, module in startup._DEFERRED.items():
        if not module.startswith(_NOT_PRELOADED):
            getattr(startup, name)


def _fill_caches():
    """Makes the converters, patterns and built-in rules that each fork would make again."""
    convert, model, layouts, finder, names = (
        import_module(f"retape.cassettes.{name}")
        for name in ("convert", "model", "redaction.layouts", "redaction.finder", "redaction.names")
    )
    # Twice, since cattrs empties its cache when it first meets a kind of mapping.
    for kind in [model.Header, model.Outcome, startup.settings.Settings] * 2:
        convert.converter.get_structure_hook(kind)
        convert.converter.get_unstructure_hook(kind)
    for _, _, pattern in layouts._BY_HINT:
        layouts._compiled(pattern)
    redact = startup.settings.Redact()
    finder.Finder(redact, names.Names(redact))
    rules = import_module("retape.replayer.noise.built_in_rules")
    rules._at("")
    for rule in rules._load():
        rules._compiled(rule.pattern)
    import_module("retape.replayer.net.telemetry").is_upload("GET", "", "/", ())
    import_module("cryptography.hazmat.backends.openssl")


def _serve(modules):
    startup.collect_garbage_rarely()
    for module in modules:
        import_module(module)
    if not modules:
        _import_retape_and_pytest()
        _fill_caches()
    for value in gc.get_objects():
        if type(value) is startup._LazyPattern:
            _ = value.search  # Compiles the pattern, which each fork would otherwise do again.
    gc.freeze()
    commands = socket.socket(fileno=os.dup(0))
    channels = {}
    signal.signal(signal.SIGCHLD, lambda *_: _report_exits(channels, os.WNOHANG))
    while descriptors := socket.recv_fds(commands, 1, 4)[1]:
        streams, channel = descriptors[:3], socket.socket(fileno=descriptors[3])
        # An exit is reported only once the process id has been.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if (pid := os.fork()) == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            for other in commands, *channels.values():
                other.close()
            with channel, channel.makefile() as file:
                command = json.load(file)
            _become_retape(streams, *command)
        for descriptor in streams:
            os.close(descriptor)
        channels[pid] = channel
        _send_number(channel, pid)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _report_exits(channels, 0)


def _report_exits(channels, options):
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, options))[0]:
            with channels.pop(ended[0]) as channel:
                _send_number(channel, os.waitstatus_to_exitcode(ended[1]))


def _send_number(channel, number):
    with suppress(ConnectionError):
        channel.sendall(number.to_bytes(4, signed=True))


def _become_retape(streams, arguments, cwd, env, setup):
    signal.alarm(_TIMEOUT_S)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv = ["retape", *arguments]
    exec(setup, {})
    sys.exit(script())


if __name__ == "__main__":
    _serve(sys.argv[1:])
