"""A replay, from the moment its port is served to its result.

The agent's first call waits for this module, so what only the result needs is imported later.
"""

import os
import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from retape.cassettes.files import reader
from retape.cassettes.model import Cassette, Header, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.traces.steps import Run
from retape.history import store
from retape.proxy.agent.ports import Ports
from retape.replayer.net.access import AccessControl
from retape.replayer.net.authority import Authority
from retape.replayer.net.routes import Routes
from retape.replayer.noise.evidence import local_offset
from retape.replayer.server.http_server import ReplayServer
from retape.replayer.server.passthrough import Carrier, Passthrough
from retape.replayer.server.player import Player

if TYPE_CHECKING:
    from retape.proxy.agent.network_namespace import NetworkNamespace
    from retape.replayer.findings.judgement import Judgement
    from retape.replayer.report import Report
    from retape.replayer.server.what_if import Plan

NOTHING_CAPTURED = (
    "the agent made no call through the proxy. If it did make calls, its HTTP client probably "
    "ignores HTTPS_PROXY and went direct; docs/clients.md lists the clients that do."
)


def now() -> datetime:
    return datetime.now(UTC)


class Replay:
    def __init__(
        self,
        path: Path | None,
        settings: Settings,
        environ: Mapping[str, str],
        loose: bool,
        strict: bool = False,
        plan: "Plan | None" = None,
    ) -> None:
        """With no `path`, the cassette is empty."""
        self._name = (
            os.path.relpath(path)
            if path and path.is_absolute()
            else str(path or "a missing cassette")
        )
        self._settings = settings
        self._environ = dict(environ)
        self._detours: Passthrough | None = None
        self._header = Header(store.new_id(), now())
        self._cassette = (
            reader.read(path, outlined=True) if path else Cassette(self._header, (), Outcome())
        )
        self.redactor = Redactor(settings.redact, environ)
        self.player = Player(
            Routes(settings.network).playable(self._cassette),
            self._name,
            settings,
            self.redactor,
            now,
            loose,
            strict,
            plan,
        )
        self.judgement: Judgement | None = None

    def serve(
        self,
        listener: socket.socket,
        authority: Authority,
        pace: bool,
        root: int | None = None,
        namespace: "NetworkNamespace | None" = None,
        gate: AccessControl | None = None,
    ) -> ReplayServer:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = self.server(url, authority, pace, root, namespace, gate)
        server.start(listener)
        return server

    def server(
        self,
        url: str,
        authority: Authority,
        pace: bool = False,
        root: int | None = None,
        namespace: "NetworkNamespace | None" = None,
        gate: AccessControl | None = None,
    ) -> ReplayServer:
        """Servers in the tree of the process `root` are the agent's own. With None, none is."""

        def tunnel() -> Carrier:
            from retape.proxy.outbound.tunnel import Tunnel

            new_socket = namespace.new_socket if namespace else socket.socket
            return Tunnel(self._environ, authority, new_socket)

        holder = Ports(root, url).holder
        self._detours = Passthrough(
            self._settings.network, self._cassette.exchanges, holder, tunnel, bool(namespace)
        )
        relay = None
        if self.player.what_if and self.player.what_if.plan.dials:
            from retape.proxy.outbound.relay import Relay

            relay = Relay(self.player, self._environ, self._detours.warnings)
        return ReplayServer(self.player, authority, self._detours, pace, relay, gate)

    def warm_up(self) -> None:
        """Does, while the agent works, what the result will need."""
        for module in (
            "replayer.findings.judgement",
            "cassettes.traces.trace_file",
            "reports.terminal",
        ):
            import_module(f"retape.{module}")
        _ = self.player.baseline

    def trace(self) -> Run:
        """Of the run so far."""
        from retape.replayer.findings.judgement import so_far

        return so_far(self.player, self._header, Outcome())[1]

    def review(self, exit_code: int | None, fail_on: str, before_cleanup: bool = False) -> "Report":
        """`before_cleanup` excuses the calls that a test made only after it had run."""
        from retape.replayer.findings import age
        from retape.replayer.findings.judgement import judge
        from retape.replayer.report import report

        if self._detours:
            self._detours.settle()
        judged = self.judgement = judge(
            self.player, self._header, Outcome(exit_code, now()), before_cleanup
        )
        header = self._cassette.header
        findings = judged.findings + age.findings(header, now(), self._name, self._settings)
        runs = [self.player.baseline, judged.run]
        result = report(findings, runs, fail_on, self._settings.severity)
        result.notes.append(f"{self._name}, {age.describe(header, now())}")
        if self.player.what_if:
            self.player.what_if.account(result)
        if self._detours:
            self._detours.account(result, self.redactor.text)
        return result

    def keep(self, copy: Path | None = None) -> None:
        """Stores the trace that was last reviewed."""
        assert self.judgement
        store.save(self.judgement.run, "replay", Path(self._name), copy)

    def finish(self, exit_code: int | None, fail_on: str, copy: Path | None = None) -> "Report":
        result = self.review(exit_code, fail_on)
        self.keep(copy)
        return result

    def save(self, target: Path, command: Sequence[str]) -> int:
        """Keeps the finished run as a cassette, less its misses. Returns its number of calls."""
        from retape.cassettes.files.writer import Writer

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
