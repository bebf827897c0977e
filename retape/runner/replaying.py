"""Runs a replay: answers calls from a cassette, then compares the run with the recording."""

import os
import socket
from functools import cached_property
from pathlib import Path

import attrs

from retape import startup
from retape.cassettes.diagnostics import Notice
from retape.cassettes.files import reader
from retape.cassettes.http import mcp
from retape.cassettes.model import SECRETS_V2, Cassette, Header, Outcome
from retape.cassettes.traces.steps import Run
from retape.history import folder as runs_folder
from retape.proxy.agent import clock, environment, randomness
from retape.replayer.net.access import AccessControl
from retape.replayer.net.routes import Routes
from retape.replayer.net.sockets import accept_connections
from retape.replayer.server.http_server import ReplayServer
from retape.replayer.server.passthrough import Forwarder, Passthrough
from retape.replayer.server.player import Player
from retape.replayer.shim_socket import Handler
from retape.runner.agent_ending import OUTPUT_CUT
from retape.runner.session import Session, now, utc_offset_minutes
from retape.runner.setup import NOTHING_CAPTURED, Endpoint, Setup


class Replay(Session):
    def __init__(self, setup: Setup, endpoint: Endpoint) -> None:
        """Reads the cassette, and begins to answer the calls that reach the endpoint."""
        super().__init__(setup, endpoint, setup.environ)
        path, settings, options = setup.cassette, setup.settings, setup.options
        self.name = str(path or "a missing cassette")
        if path and path.is_absolute():
            self.name = os.path.relpath(path, setup.folder)
        self._header = Header(runs_folder.new_id(), now())
        self.cassette = (
            reader.read(path, outlined=True) if path else Cassette(self._header, (), Outcome())
        )
        if self.cassette.exchanges and SECRETS_V2 not in self.cassette.header.features:
            self._use_first_redaction_rules()
        self.redactor.learn_shapes(self.cassette.outcome.shapes)
        self.redactor.command(endpoint.command)  # Learns the secrets on the command line.
        self.player = Player(
            Routes(settings.network).playable(self.cassette),
            self.name,
            settings,
            self.redactor,
            now,
            setup.diagnostics,
            options.loose,
            bool(options.strict),
            options.plan,
            endpoint.shim_log,
            setup.sets_clock,
            self.folders,
            options.tools,
        )
        self._passthrough = Passthrough(
            settings.network,
            self.cassette.exchanges,
            endpoint.ports.holder,
            self._tunnel,
            setup.diagnostics,
            isolated=endpoint.namespace is not None,
            rules=settings.rules,
        )
        self.judgement: startup.judgement.Judgement | None = None
        """The result of the latest call to `review`."""
        self._report: startup.report.Report | None = None
        self.was_interrupted = False
        """Whether retape was asked to end, which an agent may answer with a status of 0."""
        names = self.function_names
        self._functions = (
            startup.function_player.FunctionPlayer(names, self.player) if names else None
        )
        self._serve()

    def _use_first_redaction_rules(self) -> None:
        """Prepares to match a cassette that the first release's rules redacted."""
        setup, access = self.setup, self.endpoint.access
        self.redactor = redactor = startup.v1_redactor.V1Redactor(
            setup.settings.redact, setup.environ, self.cassette.header.secrets
        )
        if access and access.token:
            redactor.learn(access.token, "retape_token")
        self.cassette = redactor.comparable(self.cassette)

    def _serve(self) -> None:
        setup, endpoint, player = self.setup, self.endpoint, self.player
        pace, plan = bool(setup.options.pace), setup.options.plan
        handlers = []
        if not player.tools_are_live and any(
            mcp.is_mcp(e.request) for e in self.cassette.exchanges
        ):
            handlers = [
                startup.streamable_http.StreamableHttpHandler(self._mcp_player, pace).handle
            ]
        recorded = (exchange.request.url for exchange in player.cassette.exchanges)
        tools = self._serve_tools()
        server = ReplayServer(
            player,
            setup.authority,
            self._passthrough,
            pace,
            startup.relay.Relay(player, setup.outbound) if plan and plan.dials else None,
            endpoint.access and AccessControl(endpoint.access, recorded),
            handlers,
            lambda: endpoint.host_pid or endpoint.ports.root,
        )
        if endpoint.hand_over:
            endpoint.hand_over(server.handle)
        else:
            accept_connections(endpoint.listener, server.handle, setup.diagnostics)
        functions = {"function": self._functions.handle} if self._functions else {}
        self.serve_shims(tools | functions)
        self.serve_mcp_wrappers(lambda host: host.replayer(self._mcp_player))

    @cached_property
    def _mcp_player(self) -> "startup.mcp_player.McpPlayer":
        return startup.mcp_player.McpPlayer(self.player)

    def _serve_tools(self) -> dict[str, Handler]:
        if not self.setup.serves_tools:
            return {}
        endpoint = self.endpoint
        tools = startup.served_tools.start(self.player, endpoint.shim_socket is not None)
        if self.player.tool_modes.uses("recorded") and (warning := tools.warning(endpoint.command)):
            self.setup.diagnostics.warn(warning)
        return tools.handlers

    def _tunnel(self) -> Forwarder:
        namespace = self.endpoint.namespace
        new_socket = namespace.new_socket if namespace else socket.socket
        return startup.tunnel.Tunnel(self.setup.outbound, new_socket)

    def notices(self) -> list[Notice]:
        with self.player.lock:  # A request that is being answered may be using the redactor.
            return super().notices()

    def trace(self) -> Run:
        """The trace of the run so far."""
        return startup.judgement.so_far(self.player, self._header, Outcome())[1]

    def review(
        self, exit_code: int | None, fail_on: str, before_cleanup: bool = False
    ) -> "startup.report.Report":
        """Compares the run so far with the recording. With `before_cleanup`, the calls recorded
        during a test's teardown are not expected yet."""
        player, settings, header = self.player, self.setup.settings, self.cassette.header
        self._passthrough.count_deferred_misses()
        with player.lock:
            outcome = self.ended(Outcome(exit_code, now()))
        judged = startup.judgement.judge(player, self._header, outcome, before_cleanup)
        self.judgement = judged
        findings = judged.findings + startup.age.findings(header, now(), self.name, settings)
        with player.lock:
            escapes = self.escapes()
        findings += [escape.finding() for escape in escapes]
        if self._functions:
            self.check_function_hooks()
            with player.lock:
                findings += self._functions.findings(judged.run)
        result = startup.report.report(
            findings,
            [player.baseline, judged.run],
            fail_on,
            settings.severity,
            tools=settings.tools,
        )
        if escapes:
            result.extra["escapes"] = [escape.to_json() for escape in escapes]
        result.notes.extend(self._functions.notes.values() if self._functions else ())
        result.notes.extend(startup.unread_traffic.notes(judged.run, result.findings))
        if outcome.output and outcome.output.cut:
            result.notes.append(OUTPUT_CUT)
        if exit_code and (note := environment.private_key_note(self.setup.outline)):
            result.notes.append(note)
        result.notes.append(f"{self.name}, {startup.age.describe(header, now())}")
        with player.lock:
            result.notes.extend(player.tools.notes if player.tools else ())
            if player.what_if:
                player.what_if.add_to_report(result)
                result.notes[:] = map(self.redactor.text, result.notes)
            self._passthrough.add_to_report(result, self.redactor.text)
            # A later call may have revealed a secret that the matcher's differences already quote.
            for finding in findings if player.has_late_secrets else ():
                finding.changes = [
                    startup.scrubbing.redacted(c, self.redactor) for c in finding.changes
                ]
            if error := self.setup.diagnostics.first_error:
                objection = f"retape failed: {self.redactor.text(error)}"
                result = attrs.evolve(result, objection=objection)
        if not result.passed:
            startup.folder_name.explain(result, self.setup.folder.name)
        self._report = result
        return result

    def store_trace(self, concluded: "startup.report.Report | None" = None) -> None:
        """Stores the trace that was last reviewed, with its verdict and its baseline. `concluded`
        replaces the report of a run that is already stored."""
        report = concluded or self._report
        assert self.judgement
        assert report
        setup, run, noise = self.setup, self.judgement.run, self.player.matcher.noise
        with self.player.lock:
            shown = self.redactor.text
            folders = {role: path for role, path in self.folders.items() if shown(path) == path}
            sent = tuple(s.new for s in noise.accepted.values() if s.kind == "generated")
            sent = tuple(value for value in sent if shown(value) == value)
            baseline = self.player.baseline if setup.cassette else None
            verdict = startup.store.verdicts.of_report(report, _cause(report), baseline, shown)
        outcome = attrs.evolve(self.judgement.cassette.outcome, folders=folders, generated=sent)
        run = attrs.evolve(run, outcome=outcome)
        copy = None if concluded else setup.options.trace
        startup.store.save(run, "replay", Path(self.name), copy, setup.folder, verdict)

    def finish(self, exit_code: int | None, fail_on: str) -> "startup.report.Report":
        result = self.review(exit_code, fail_on)
        if self.setup.options.stored:
            self.store_trace()
        return result

    def warn_if_no_calls(self) -> None:
        if self.player.baseline.steps and not (self.player.played or self.setup.diagnostics.warned):
            self.setup.diagnostics.warn(NOTHING_CAPTURED)

    def header_of_this_run(self) -> Header:
        """The header of a cassette that holds this run's calls. Its time is the agent's own."""
        old, environ = self.cassette.header, self.endpoint.environ
        header = attrs.evolve(
            self._header,
            command=self.redactor.command(self.endpoint.command),
            hash_seed=old.hash_seed,
            features=old.features,
            secrets=tuple(sorted({*old.secrets, *self.redactor.variables})),
            utc_offset_minutes=utc_offset_minutes(),
            time_zone=clock.zone(environ),
            random_seed=randomness.seed(environ),
        )
        if not self.setup.sets_clock:
            return header
        return attrs.evolve(
            header, recorded_at=old.recorded_at, utc_offset_minutes=old.utc_offset_minutes
        )

    def save(self, target: Path) -> int:
        """Saves the finished run as a cassette, without misses. Returns the number of calls."""
        assert self.judgement
        header, run = self.header_of_this_run(), self.judgement.cassette
        shift = header.recorded_at - run.header.recorded_at
        ended_at = run.outcome.ended_at
        outcome = attrs.evolve(run.outcome, ended_at=ended_at and ended_at + shift)
        pairs = zip(run.exchanges, self.player.played, strict=False)
        answered = [exchange for exchange, played in pairs if played.source != "miss"]
        with self.player.lock:
            writer = startup.writer.Writer(target, header, self.redactor)
            for exchange in answered:
                started = exchange.started
                writer.add(attrs.evolve(exchange, started=started and started + shift))
            writer.finish(outcome, force=True, annotate=self.noted)
        return len(answered)


def _cause(report: "startup.report.Report") -> str:
    """The first root cause of a failure. Empty for a report that passed."""
    if report.objection:
        return report.objection
    for root, followers in report.groups().items():
        if report.gates_any(root, *followers):
            details = [*startup.terminal.change_lines(root, 1), root.message]
            return f"{root.pattern} {root.tool or ''}".rstrip() + f": {details[0]}"
    return ""
