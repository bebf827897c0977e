"""Runs an agent against a cassette. What loads before the agent starts must stay light."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from retape import config
from retape.cassettes.files import outline
from retape.history import store
from retape.proxy.agent import environment, process
from retape.proxy.mcp.link import WrapperSocket
from retape.replayer.net.authority import Authority, home

if TYPE_CHECKING:
    from retape.cassettes.settings import Settings
    from retape.replayer.report import Report
    from retape.replayer.server.what_if import Plan
    from retape.runner.replaying import Replay


class Replayed(NamedTuple):
    session: "Replay"
    report: "Report"
    status: int
    """The agent's; negative for a signal."""
    warnings: list[str]


def replay(
    path: Path,
    command: Sequence[str],
    *,
    settings: "Settings | None" = None,
    loose: bool = False,
    strict: bool = False,
    pace: bool = False,
    isolate: bool = False,
    fail_on: str = "fatal",
    trace: Path | None = None,
    plan: "Plan | None" = None,
) -> Replayed:
    """Runs `command` to its end, offline unless `plan` says otherwise.

    `settings` replace those of the project.
    """
    cassette = outline.outline(path)
    settings = settings or (config.load() if config.find() else None)
    process.check_command(command, os.environ)
    store.prepare()
    authority = Authority(home(os.environ))
    if settings:
        from retape.replayer.net.routes import Routes

        Routes(settings.network)  # A bad entry is refused before the agent can act.

    def load() -> "Replay":
        from retape.runner.replaying import Replay

        return Replay(path, settings or config.load(), os.environ, loose, strict, plan)

    if plan and plan.dials:
        cassette.placeholders.clear()  # The agent keeps the keys that it has.
    session = load() if plan else None  # A plan is checked against the recording first.

    with ExitStack() as stack:
        namespace = None
        if isolate:
            from retape.proxy.agent.network_namespace import NetworkNamespace

            namespace = stack.enter_context(NetworkNamespace())
        listener = stack.enter_context(namespace.listen() if namespace else process.listen())
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        shims = settings.network.shims if settings else True
        offline = not (settings and settings.network.passthrough)
        changes = environment.overrides(os.environ, url, authority, shims, offline)
        changes |= environment.as_recorded(
            os.environ, cassette, settings.redact.env if settings else ()
        )
        environ = environment.applied(os.environ, changes)
        door = stack.enter_context(WrapperSocket())
        running = stack.enter_context(
            process.Agent(command, environ, namespace.enter if namespace else None)
        )
        # The engine loads while the agent starts. Early connections wait in the backlog.
        from retape.runner import replaying

        session = session or load()
        session.redactor.command(command)
        server = session.serve(listener, authority, pace, running.pid, namespace)
        # A thread that serves gives way at each system call, and must not wait long for this one.
        usual = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)
        from retape.proxy.mcp.host import McpHost

        redact = session.player.settings.redact
        host = McpHost(door, redact, os.environ, environ, server.warnings)
        host.replay(server.stage)
        session.warm_up()
        sys.setswitchinterval(usual)
        status = running.wait()
        host.stop()
        report = session.finish(status, fail_on, trace)
    old, new = report.runs
    silent = [replaying.NOTHING_CAPTURED] if old.steps and not new.steps else []
    warnings = [session.redactor.text(warning) for warning in list(server.warnings)]
    return Replayed(session, report, status, warnings or silent)
