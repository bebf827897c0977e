"""A recording or a replay, from the moment its port is served to its result."""

import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from retape import store
from retape.cassettes import reader
from retape.cassettes.canonical import Canon
from retape.cassettes.model import Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.steps import Run
from retape.cassettes.trace import trace
from retape.cassettes.writer import Writer
from retape.proxy.ports import Ports
from retape.replayer.authority import Authority
from retape.replayer.detours import Carrier, Detours
from retape.replayer.evidence import local_offset
from retape.replayer.findings import Report, report
from retape.replayer.judgement import judge
from retape.replayer.player import Player
from retape.replayer.server import ReplayServer

if TYPE_CHECKING:
    from retape.proxy.isolate import Namespace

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
        offset = round(local_offset().total_seconds() / 60)
        header = Header(store.new_id(), now(), tuple(command), seed, secrets, offset)
        self.writer = Writer(path, header, redactor)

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
        self,
        path: Path,
        settings: Settings,
        environ: Mapping[str, str],
        loose: bool,
        strict: bool = False,
    ) -> None:
        self._path = path
        self._settings = settings
        self._environ = dict(environ)
        self._detours: Detours | None = None
        self._header = Header(store.new_id(), now())
        self._cassette = reader.read(path, outlined=True)
        self.redactor = Redactor(settings.redact, environ)
        self.player = Player(self._cassette, str(path), settings, self.redactor, now, loose, strict)

    def serve(
        self,
        listener: socket.socket,
        authority: Authority,
        pace: bool,
        root: int | None = None,
        namespace: "Namespace | None" = None,
    ) -> ReplayServer:
        """Servers in the tree of the process `root` are the agent's own. With None, none is."""

        def tunnel() -> Carrier:
            from retape.proxy.tunnel import Tunnel

            new_socket = namespace.new_socket if namespace else socket.socket
            return Tunnel(self._environ, authority, new_socket)

        ports = Ports(root, f"http://127.0.0.1:{listener.getsockname()[1]}")
        self._detours = Detours(
            self._settings.network, self._cassette.exchanges, ports.holder, tunnel, bool(namespace)
        )
        server = ReplayServer(self.player, authority, self._detours, pace)
        server.start(listener)
        return server

    def finish(self, exit_code: int | None, fail_on: str, copy: Path | None = None) -> Report:
        if self._detours:
            self._detours.settle()
        judged = judge(self.player, self._header, Outcome(exit_code, now()))
        store.save(judged.run, "replay", self._path, copy)
        runs = [self.player.baseline, judged.run]
        result = report(judged.findings, runs, fail_on, self._settings.severity)
        if self._detours:
            self._detours.account(result, self.redactor.text)
        return result
