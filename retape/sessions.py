"""A recording or a replay, from the moment its port is served to its result."""

import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from retape import store
from retape.cassettes import reader
from retape.cassettes.canonical import Canon
from retape.cassettes.model import Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.steps import Run
from retape.cassettes.trace import trace
from retape.cassettes.writer import Writer
from retape.replayer.authority import Authority
from retape.replayer.diff import diff
from retape.replayer.findings import Report, report
from retape.replayer.player import Player
from retape.replayer.server import ReplayServer

NOTHING_CAPTURED = (
    "the agent made no call through the proxy. If it did make calls, its HTTP client probably "
    "ignores HTTPS_PROXY and went direct; docs/clients.md lists the clients that do."
)


def now() -> datetime:
    return datetime.now(UTC)


class Recording:
    def __init__(
        self, path: Path, settings: Settings, environ: Mapping[str, str], command: Sequence[str]
    ) -> None:
        self._settings = settings
        redactor = self.redactor = Redactor(settings.redact, environ)
        secrets = tuple(sorted(redactor.variables))
        seed = environ.get("PYTHONHASHSEED")
        self.writer = Writer(
            path, Header(store.new_id(), now(), tuple(command), seed, secrets), redactor
        )

    def finish(
        self, exit_code: int | None, force: bool = False, copy: Path | None = None
    ) -> tuple[Path, Run]:
        """Where the cassette went, and its trace."""
        saved = self.writer.finish(Outcome(exit_code, now()), force)
        run = trace(saved.cassette, Canon(self._settings.match), self._settings)
        store.save(run, "record", saved.path, copy)
        return saved.path, run


class Replay:
    def __init__(
        self, path: Path, settings: Settings, environ: Mapping[str, str], loose: bool
    ) -> None:
        self._path = path
        self._settings = settings
        self._header = Header(store.new_id(), now())
        self._cassette = reader.read(path, outlined=True)
        self._canon = Canon(settings.match)
        self.redactor = Redactor(settings.redact, environ)
        self.player = Player(self._cassette, str(path), self._canon, self.redactor, now, loose)

    def serve(self, listener: socket.socket, authority: Authority, pace: bool) -> ReplayServer:
        server = ReplayServer(self.player, authority, pace)
        server.start(listener)
        return server

    def finish(self, exit_code: int | None, fail_on: str, copy: Path | None = None) -> Report:
        cassette, sources = self.player.result(self._header, Outcome(exit_code, now()))
        old, new = (
            trace(self._cassette, self._canon, self._settings),
            trace(cassette, self._canon, self._settings, sources),
        )
        store.save(new, "replay", self._path, copy)
        return report(diff(old, new, self._settings), [old, new], fail_on, self._settings.severity)
