"""What a recording and a replay have in common."""

import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from retape import startup
from retape.cassettes.diagnostics import Notice
from retape.cassettes.errors import RetapeError
from retape.cassettes.model import Exchange, Outcome
from retape.cassettes.redaction.redactor import Redactor
from retape.proxy.agent.ports import Ports
from retape.replayer import shim_socket
from retape.replayer.net.sockets import ConnectionHandler, accept_connections
from retape.replayer.noise import traffic
from retape.replayer.noise.evidence import local_offset
from retape.runner import agent_ending, agent_folders
from retape.runner.setup import Endpoint, Setup


def now() -> datetime:
    return datetime.now(UTC)


def utc_offset_minutes() -> int:
    return round(local_offset().total_seconds() / 60)


def new_redactor(setup: Setup, endpoint: Endpoint, environ: Mapping[str, str]) -> Redactor:
    """A redactor that knows the secrets in `environ`, and the endpoint's own token."""
    redactor = Redactor(setup.settings.redact, environ)
    if endpoint.access and endpoint.access.token:
        redactor.learn(endpoint.access.token, "retape_token")
    return redactor


class Session:
    def __init__(self, setup: Setup, endpoint: Endpoint, environ: Mapping[str, str]) -> None:
        self.setup, self.endpoint = setup, endpoint
        self.redactor = new_redactor(setup, endpoint, environ)
        self.folders = agent_folders.find(endpoint.cwd, endpoint.environ)
        self._mcp_host: startup.mcp_host.McpHost | None = None

    def serve_shims(self, handlers: Mapping[str, shim_socket.Handler]) -> None:
        """Answers the shim's connections, each with the handler for its kind."""
        if listening := self.endpoint.shim_socket:
            handle = partial(shim_socket.dispatch, handlers)
            accept_connections(listening.listener, handle, self.setup.diagnostics)

    @cached_property
    def function_names(self) -> dict[str, str]:
        """For each `function` in the settings, the name of the first tool that lists it."""
        return {target: name for name, target in reversed(self.setup.functions.items())}

    def check_function_hooks(self) -> None:
        """Reports each listed function that the shim could not hook, or did not find."""
        diagnostics, log = self.setup.diagnostics, self.endpoint.shim_log
        if self.function_names and self.endpoint.hand_over and self.setup.shims:
            startup.shim_functions.report()
        for target, name in self.function_names.items():
            states = {e[1]: e[2] for e in log.events("function") if len(e) == 3 and e[0] == target}
            what = f'function = "{target}" under [tools.{name}] is neither recorded nor replayed'
            if "failed" in states:
                diagnostics.fail(what, RetapeError(f"{states['failed']}. See docs/functions.md."))
            elif not states.keys() & {"hooked", "unused"}:
                reason = states.get("absent", "no Python process with the shim found its module")
                diagnostics.warn(f"{what}: {reason}. See docs/functions.md.")

    def ended(self, outcome: Outcome) -> Outcome:
        """`outcome` with the agent's output and crash. The redactor learns the secrets in them."""
        known = self.redactor.learned
        outcome = agent_ending.noted(outcome, self.endpoint, self.redactor.text)
        if self.redactor.learned > known:  # A secret in the one may be readable in the other.
            outcome = agent_ending.noted(outcome, self.endpoint, self.redactor.text)
        return outcome

    def noted(self, outcome: Outcome, exchanges: Sequence[Exchange]) -> Outcome:
        """`outcome` with the agent's folders and generated values that the run holds."""
        values = [fields[0] for fields in self.endpoint.shim_log.events("generated") if fields]
        return traffic.noted(self.ended(outcome), exchanges, self.folders, values)

    def escapes(self) -> "list[startup.escapes.Escape]":
        """The connections that the agent has opened outside retape so far."""
        endpoint = self.endpoint
        # An agent that retape did not start may have started its servers before the run.
        ports = Ports(endpoint.host_pid)
        return startup.escapes.read(
            endpoint.shim_log,
            self.redactor.text,
            lambda port: ports.holder(port) == "agent",
            isolated=endpoint.namespace is not None,
        )

    def serve_mcp_wrappers(
        self, handler: "Callable[[startup.mcp_host.McpHost], ConnectionHandler]"
    ) -> None:
        """Answers `retape mcp`. The host is made when the first wrapper connects."""
        setup, endpoint = self.setup, self.endpoint
        if endpoint.wrappers is None:
            return
        if endpoint.wrappers.listener is None:
            setup.diagnostics.warn(
                "/tmp cannot be written, so `retape mcp` runs its server live, unrecorded."
            )
            return
        lock = threading.Lock()

        @cache
        def start_host() -> ConnectionHandler:
            self._mcp_host = startup.mcp_host.McpHost(
                setup.settings.redact, setup.environ, endpoint.environ, setup.diagnostics
            )
            return handler(self._mcp_host)

        def serve(connection: socket.socket) -> None:
            with connection:
                with lock:
                    handle = start_host()
                handle(connection)

        accept_connections(endpoint.wrappers.listener, serve, setup.diagnostics)

    def stop(self) -> None:
        """Ends the calls that are still open. Call it once the agent has ended."""
        if self.endpoint.stdout:
            self.endpoint.stdout.finish()
        if self._mcp_host:
            self._mcp_host.stop()

    def notices(self) -> list[Notice]:
        """The warnings, errors and debug lines that have not been taken yet, redacted."""
        return self.setup.diagnostics.take(self.redactor.text)
