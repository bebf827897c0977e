"""Runs an agent against a cassette. What loads before the agent starts must stay light."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from retape import config, store
from retape.cassettes import outline
from retape.proxy import agent, environment
from retape.replayer.authority import Authority, home

if TYPE_CHECKING:
    from retape.cassettes.settings import Settings
    from retape.replayer.findings import Report
    from retape.sessions import Replay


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
    fail_on: str = "fatal",
    trace: Path | None = None,
) -> Replayed:
    """Runs `command` to its end, offline. `settings` replace those of the project."""
    cassette = outline.outline(path)
    settings = settings or (config.load() if config.find() else None)
    agent.check_command(command, os.environ)
    store.prepare()
    authority = Authority(home(os.environ))
    listener = agent.listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    changes = environment.overrides(os.environ, url, authority)
    changes |= environment.as_recorded(
        os.environ, cassette, settings.redact.env if settings else ()
    )

    with listener, agent.Agent(command, environment.applied(os.environ, changes)) as running:
        # The engine loads while the agent starts. Early connections wait in the backlog.
        from retape import sessions

        session = sessions.Replay(path, settings or config.load(), os.environ, loose, strict)
        session.redactor.command(command)
        server = session.serve(listener, authority, pace)
        status = running.wait()
        report = session.finish(status, fail_on, trace)
    old, new = report.runs
    silent = [sessions.NOTHING_CAPTURED] if old.steps and not new.steps else []
    return Replayed(session, report, status, list(server.warnings) or silent)
