"""A recording or a replay, from the moment its port is served to its result."""

import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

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
from retape.replayer import age
from retape.replayer.authority import Authority
from retape.replayer.detours import Carrier, Detours
from retape.replayer.evidence import local_offset
from retape.replayer.findings import Report, report
from retape.replayer.judgement import Judgement, judge
from retape.replayer.player import Player
from retape.replayer.server import ReplayServer

if TYPE_CHECKING:
    from retape.proxy.isolate import Namespace
    from retape.replayer.what_if import Plan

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
        plan: "Plan | None" = None,
    ) -> None:
        self._path = path
        self._settings = settings
        self._environ = dict(environ)
        self._detours: Detours | None = None
        self._header = Header(store.new_id(), now())
        self._cassette = reader.read(path, outlined=True)
        self.redactor = Redactor(settings.redact, environ)
        self.player = Player(
            self._cassette, str(path), settings, self.redactor, now, loose, strict, plan
        )
        self.judgement: Judgement | None = None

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
        relay = None
        if self.player.director and self.player.director.plan.dials:
            from retape.relay import Relay

            relay = Relay(self.player, self._environ, self._detours.warnings)
        server = ReplayServer(self.player, authority, self._detours, pace, relay)
        server.start(listener)
        return server

    def finish(self, exit_code: int | None, fail_on: str, copy: Path | None = None) -> Report:
        if self._detours:
            self._detours.settle()
        judged = self.judgement = judge(self.player, self._header, Outcome(exit_code, now()))
        store.save(judged.run, "replay", self._path, copy)
        runs = [self.player.baseline, judged.run]
        header = self._cassette.header
        findings = judged.findings + age.findings(header, now(), str(self._path), self._settings)
        result = report(findings, runs, fail_on, self._settings.severity)
        result.notes.append(f"{self._path}, {age.describe(header, now())}")
        if self.player.director:
            self.player.director.account(result)
        if self._detours:
            self._detours.account(result, self.redactor.text)
        return result

    def save(self, target: Path, command: Sequence[str]) -> int:
        """Keeps the finished run as a cassette, less its misses. Returns its number of calls."""
        assert self.judgement
        old, run = self._cassette.header, self.judgement.cassette
        header = attrs.evolve(
            run.header,
            command=tuple(command),
            hash_seed=old.hash_seed,
            secrets=tuple(sorted({*old.secrets, *self.redactor.variables})),
            utc_offset_minutes=round(local_offset().total_seconds() / 60),
        )
        pairs = zip(run.exchanges, self.player.played, strict=False)
        kept = [exchange for exchange, played in pairs if played.source != "miss"]
        with self.player.lock:
            writer = Writer(target, header, self.redactor)
            for exchange in kept:
                writer.add(exchange)
            writer.finish(run.outcome, force=True)
        return len(kept)
