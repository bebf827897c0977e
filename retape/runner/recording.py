"""Runs a recording: starts the proxy, writes the cassette and stores the trace."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from retape import startup
from retape.cassettes.errors import RetapeError
from retape.cassettes.files.writer import Writer
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import FEATURES, Cassette, Header, Outcome
from retape.cassettes.redaction.names import Names
from retape.cassettes.traces.steps import Run
from retape.cassettes.traces.trace import trace
from retape.cassettes.workspace import Workspace
from retape.history import store
from retape.proxy.agent import clock, process, randomness
from retape.proxy.writers import SingleWriter, Writers
from retape.replayer.net.access import AccessControl
from retape.replayer.net.routes import Routes
from retape.runner.function_recorder import FunctionRecorder
from retape.runner.session import Session, now, utc_offset_minutes
from retape.runner.setup import Endpoint, Setup

if TYPE_CHECKING:
    from retape.proxy.mitm.live_proxy import LiveProxy


class Recorded(NamedTuple):
    path: Path
    """Where the cassette was saved. A failed, empty or incomplete run is saved beside an existing
    cassette instead of replacing it."""
    run: Run


def start_proxy(setup: Setup, endpoint: Endpoint, writers: Writers) -> "LiveProxy":
    proxy = startup.live_proxy.LiveProxy(
        endpoint.listener.dup() if endpoint.hand_over else endpoint.listener,
        setup.authority,
        setup.outbound,
        writers,
        Routes(setup.settings.network, endpoint.ports.holder),
        setup.diagnostics,
        endpoint.access and AccessControl(endpoint.access),
        endpoint.shim_log,
    )
    proxy.start()
    return proxy


class Recording(Session):
    """One cassette being written. Whoever makes it calls `finish`, or discards its writer."""

    def __init__(self, setup: Setup, endpoint: Endpoint, target: Path | None = None) -> None:
        """`target` is by default the set-up's cassette."""
        super().__init__(setup, endpoint, endpoint.environ)
        target = target or setup.cassette
        assert target
        header = Header(
            run_id=store.new_id(),
            recorded_at=now(),
            command=tuple(endpoint.command),
            hash_seed=endpoint.environ.get("PYTHONHASHSEED"),
            secrets=tuple(sorted(self.redactor.variables)),
            utc_offset_minutes=utc_offset_minutes(),
            features=FEATURES,
            time_zone=clock.zone(endpoint.environ),
            random_seed=randomness.seed(endpoint.environ),
        )
        self.writer = Writer(target, header, self.redactor)
        self._proxy: LiveProxy | None = None

    @classmethod
    def start(cls, setup: Setup, endpoint: Endpoint) -> "Recording":
        """A recording of every call that reaches the endpoint."""
        # Imports mitmproxy first, so that the header's time is close to the agent's start.
        _ = startup.live_proxy
        recording = cls(setup, endpoint)
        try:
            recording._proxy = start_proxy(setup, endpoint, SingleWriter(recording.writer))
        except BaseException:
            recording.writer.discard()
            raise
        functions = FunctionRecorder(recording.function_names, recording.writer, setup.diagnostics)
        recording.serve_shims({"function": functions.handle})
        recording.serve_mcp_wrappers(lambda host: host.recorder(recording.writer))
        return recording

    def stop(self) -> None:
        if self._proxy:
            self._proxy.stop()
        super().stop()
        self.check_function_hooks()
        for escape in self.escapes():
            self.setup.diagnostics.warn(escape.warning())
        if self.setup.diagnostics.first_error:
            self.writer.lose(None)

    def learn(self, environ: Mapping[str, str]) -> None:
        """Redacts the secret variables that code in this process has set since the run began."""
        self.writer.learn(Names(self.setup.settings.redact).variables(environ))

    def trace(self) -> Run:
        """The trace of the run so far."""
        return self._traced(self.writer.so_far())

    def finish(
        self,
        exit_code: int | None,
        force: bool = False,
        cleanup_from: int | None = None,
        workspace: Workspace | None = None,
    ) -> Recorded:
        if cleanup_from and all(e.order < cleanup_from for e in self.writer.so_far().exchanges):
            cleanup_from = None
        outcome = Outcome(exit_code, now(), cleanup_from=cleanup_from, workspace=workspace)
        # A secret that only the output gives away must be known before the last redaction.
        saved = self.writer.finish(self.ended(outcome), force, self.noted)
        run = self._traced(saved.cassette)
        copy = self.setup.options.trace if self.writer.target == self.setup.cassette else None
        store.save(run, "record", saved.path, copy, self.setup.folder)
        return Recorded(saved.path, run)

    def shortcoming(self, exit_code: int = 0) -> str:
        """Why a finished run may not replace a good cassette, as in "made no call"."""
        if exit_code:
            return process.describe_exit(exit_code)
        return "lost a call" if self.writer.lost else "made no call"

    def raise_own_error(self) -> None:
        """Raises RetapeError if retape itself failed during the run."""
        if error := self.setup.diagnostics.first_error:
            raise RetapeError(self.redactor.text(error))

    def _traced(self, cassette: Cassette) -> Run:
        return trace(cassette, Canonicalizer(self.setup.settings.match), self.setup.settings)
