"""Records or replays the calls of the current process and its child processes, or those of a
`RemoteAgent` whose folder and environment this process has taken on."""

import os
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import attrs

from retape import startup
from retape.cassettes.diagnostics import Notice
from retape.cassettes.errors import RetapeError
from retape.proxy.agent import environment
from retape.proxy.mcp.link import WrapperSocket
from retape.proxy.shims.python import _retape_shim
from retape.proxy.shims.python._retape_shim import own_process
from retape.replayer.shim_log import ShimLog
from retape.reports.text import notice_lines
from retape.runner import in_process_proxy
from retape.runner.replaying import Replay
from retape.runner.setup import Endpoint, Options, Setup


@attrs.define
class RemoteAgent:
    """An agent in another process, which applies the run's variables and the shim to itself."""

    pid: int
    variables: Mapping[str, str | None] = attrs.Factory(dict)
    """Set when the run opens, as is `shims`."""
    shims: bool = False


def replay_options(
    loose: bool, strict: bool | None, clock: str | None, random: str | None, tools: str | None
) -> Options:
    """Checks the options of `retape.replay` and of the marker. None stands for the setting."""
    for name, value, other in (("clock", clock, "now"), ("random", random, "fresh")):
        if value not in (None, "recorded", other):
            raise RetapeError(f'{name} is {value!r}. Use "recorded" or "{other}".')
    if tools not in (None, "run", "recorded", "unchecked"):
        raise RetapeError(f'tools is {tools!r}. Use "run", "recorded" or "unchecked".')
    return Options(loose=loose, strict=strict, clock=clock, random=random, tools=tools)


@contextmanager
def recording(
    setup: Setup, remote: RemoteAgent | None = None
) -> "Iterator[startup.recording.Recording]":
    """After the block, the caller finishes the recording or discards it."""
    with _attached(setup, remote) as endpoint:
        session = startup.recording.Recording.start(setup, endpoint)
        try:
            yield session
        finally:
            session.learn(os.environ)
            session.stop()


@contextmanager
def replaying(setup: Setup, remote: RemoteAgent | None = None) -> Iterator[Replay]:
    with _attached(setup, remote) as endpoint:
        yield Replay(setup, endpoint)


def show(notices: Iterable[Notice], stacklevel: int = 1) -> None:
    """Issues warnings and errors as Python warnings, and prints debug lines."""
    for notice in notices:
        for line in notice_lines(*notice):
            if notice.level == "debug":
                print(f"retape: debug: {line}", file=sys.stderr)
            else:
                warnings.warn(f"retape: {line}", stacklevel=stacklevel + 1)


@contextmanager
def _attached(setup: Setup, remote: RemoteAgent | None = None) -> Iterator[Endpoint]:
    proxy = in_process_proxy.shared()
    pid = remote.pid if remote else os.getpid()
    if setup.shims and not remote:
        _retape_shim.install()
    with ShimLog() as log, ExitStack() as stack:
        shim_socket = setup.open_shim_socket(stack)
        variables = setup.variables(proxy.url, shim_log=log.path)
        variables |= setup.shim_socket_variables(shim_socket)
        with ExitStack() as after, proxy.reserved(variables), WrapperSocket(pid) as wrappers:
            if remote:
                remote.variables, remote.shims = variables, setup.shims
                time.tzset()  # The engine reads times in the agent's zone.
            elif setup.shims:
                own_process.activate(after)
            environ = environment.with_changes(setup.environ, variables)
            yield Endpoint(
                proxy.listener,
                proxy.url,
                environ,
                wrappers=wrappers,
                hand_over=proxy.serve,
                shim_log=log,
                shim_socket=shim_socket,
                cwd=Path.cwd(),
                host_pid=pid,
            )
