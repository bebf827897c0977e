"""Runs retape's entry point in a fork of a process that has already imported retape.

Imports are most of what a short command costs. The server is this file run as a program. It takes
one command on each line of its input, and ends with its input. A pytest process starts one server,
and another only when its threads run commands at the same time.
"""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from retape import startup
from retape.cli import script
from retape.cli.commands import COMMANDS, cli

_TIMEOUT_S = 120
_NOT_PRELOADED = ("retape.testing", "retape.collector.server", "retape.proxy.shims")
_idle_servers = []


def run(arguments, cwd, env):
    """Like `subprocess.run`, with no input and with both outputs captured as text."""
    try:
        server = _idle_servers.pop()
    except IndexError:
        server = _start_server()
    with tempfile.TemporaryDirectory() as folder:
        outputs = [str(Path(folder, name)) for name in ("stdout", "stderr")]
        print(json.dumps([arguments, str(cwd), env, outputs]), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        texts = [Path(output).read_text() for output in outputs]
    _idle_servers.append(server)
    return subprocess.CompletedProcess(arguments, status, *texts)


def _start_server():
    server = subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={"LANG": "C.UTF-8"},
        text=True,
    )
    atexit.register(server.communicate)
    return server


def _serve():
    startup.collect_garbage_rarely()
    for name in COMMANDS:
        cli.get_command(None, name)
    for name, module in startup._DEFERRED.items():
        if not module.startswith(_NOT_PRELOADED):
            getattr(startup, name)
    for value in gc.get_objects():
        if type(value) is startup._LazyPattern:
            _ = value.search  # Compiles the pattern, which each fork would otherwise do again.
    gc.freeze()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            _become_retape(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _become_retape(arguments, cwd, env, outputs):
    signal.alarm(_TIMEOUT_S)
    for number, (name, mode) in enumerate(zip([os.devnull, *outputs], "raa", strict=True)):
        with open(name, mode) as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv = ["retape", *arguments]
    sys.exit(script())


if __name__ == "__main__":
    _serve()
