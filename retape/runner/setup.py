"""The options, settings and environment that every recording and replay starts from.

child_process.py, in_process.py and service.py each make an `Endpoint` for their kind of agent, and
start the run's session on it. This module is imported before a replay's agent starts, so it must
not import the replay server or mitmproxy.
"""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from retape import settings_file, startup
from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.files import outline
from retape.history import folder as runs_folder
from retape.proxy.agent import clock, environment, randomness
from retape.proxy.agent.network_namespace import NetworkNamespace
from retape.proxy.agent.ports import Ports
from retape.proxy.mcp.link import WrapperSocket
from retape.replayer.net.authority import Authority, home
from retape.replayer.shim_log import ShimLog
from retape.replayer.shim_socket import ShimSocket

if TYPE_CHECKING:
    from retape.cassettes.settings import Settings
    from retape.proxy.agent.stdout_capture import StdoutCapture
    from retape.proxy.outbound.policy import OutboundPolicy
    from retape.replayer.net.access import AccessRules
    from retape.replayer.net.sockets import ConnectionHandler
    from retape.replayer.server.what_if import Plan

_IN_SETTINGS = ("clock", "random", "scratch", "strict", "pace", "tools")
NOTHING_CAPTURED = (
    "the agent made no call through the proxy. It may have ended early or used a cache, or its "
    "HTTP client ignores HTTPS_PROXY and went direct; docs/clients.md lists the clients that do."
)


class Options(NamedTuple):
    """An option that is None takes its value from `[replay]` in the settings."""

    record: bool = False
    loose: bool = False
    strict: bool | None = None
    pace: bool | None = None
    isolate: bool = False
    plan: "Plan | None" = None
    """What a what-if sends live or injects."""
    trace: Path | None = None
    """Where to write a copy of the trace."""
    stored: bool = True
    """Whether the run will be stored in .retape/runs."""
    clock: str | None = None
    random: str | None = None
    scratch: bool | None = None
    tools: str | None = None
    """What a replay does with the tools that run inside the agent: run, recorded or unchecked."""
    output: bool = False
    """Whether a recording keeps the agent's standard output."""
    cwd: Path | None = None
    """Where a child process starts, if not in the run's folder."""


class Endpoint(NamedTuple):
    """Where the agent reaches a run, and what is known of the agent."""

    listener: socket.socket
    url: str
    environ: Mapping[str, str]
    """The agent's variables, with retape's among them."""
    command: Sequence[str] = ()
    ports: Ports = Ports(None)
    wrappers: WrapperSocket | None = None
    """The socket for `retape mcp`. A service has none, since its agent is not its descendant."""
    namespace: NetworkNamespace | None = None
    access: "AccessRules | None" = None
    hand_over: "Callable[[ConnectionHandler], None] | None" = None
    """Takes a replay's connection handler, when something else accepts the connections."""
    shim_log: ShimLog = ShimLog()
    cwd: Path | None = None
    """The agent's working folder. None for a service, which does not know its agent."""
    shim_socket: ShimSocket | None = None
    """None unless the run serves tools or records functions."""
    stdout: "StdoutCapture | None" = None
    """The agent's standard output, if the run keeps it."""
    host_pid: int | None = None
    """The process that the agent runs in, if that process was there before the run."""


class Setup:
    """Validates a run before its agent starts, and captures the current folder and environment.

    An agent in this process may change its folder or its environment while the run is open.
    """

    def __init__(
        self,
        cassette: Path | None,
        options: Options,
        settings: "Settings | None" = None,
        folder: Path | None = None,
    ) -> None:
        """A replay of no `cassette` misses every call. Runs are stored under `folder`."""
        self.cassette, self.options = cassette, options
        self.folder = folder or Path.cwd()
        self.environ = dict(os.environ)
        self.diagnostics = Diagnostics(self.environ)
        self.outline = outline.outline(cassette) if cassette and not options.record else None
        if settings is None and settings_file.find(self.folder):
            settings = startup.config.load(self.folder)
        self._explicit_settings = settings
        if settings:
            self.options = _with_defaults(options, settings)
            startup.routes.Routes(settings.network)  # Refuses a bad entry before the agent acts.
            dials = options.record or (options.plan and options.plan.dials)
            if dials and settings.network.client_certificates:
                self.outbound.check_certificates()
        if options.stored:
            runs_folder.prepare(self.folder)
        self.authority = Authority(home(self.environ))

    @cached_property
    def settings(self) -> "Settings":
        return self._explicit_settings or startup.settings.Settings()

    @cached_property
    def outbound(self) -> "OutboundPolicy":
        certificates = self.settings.network.client_certificates
        return startup.policy.OutboundPolicy(self.environ, self.folder, certificates)

    @property
    def shims(self) -> bool:
        return self._explicit_settings is None or self._explicit_settings.network.shims

    @property
    def sets_clock(self) -> bool:
        """Whether the agent gets the recorded clock. A live call may be signed with the time."""
        options, stated = self.options, self._explicit_settings
        plan = options.plan
        may_go_live = (plan and plan.dials and not plan.updates) or (
            stated and stated.network.passthrough
        )
        return bool(self.outline) and self.shims and options.clock != "now" and not may_go_live

    @property
    def serves_tools(self) -> bool:
        """Whether a tool that runs inside the agent may get its result from the cassette."""
        tools = self._explicit_settings.tools.values() if self._explicit_settings else ()
        named = any(tool.replay == "recorded" or tool.function for tool in tools)
        return not self.options.record and (self.options.tools == "recorded" or named)

    @property
    def functions(self) -> dict[str, str]:
        """The `function` of each tool in the settings that has one."""
        tools = self._explicit_settings.tools if self._explicit_settings else {}
        return {name: tool.function for name, tool in tools.items() if tool.function}

    def open_shim_socket(self, stack: ExitStack) -> ShimSocket | None:
        needed = self.shims and (self.serves_tools or self.functions)
        return stack.enter_context(ShimSocket()) if needed else None

    def shim_socket_variables(self, shim_socket: ShimSocket | None) -> dict[str, str | None]:
        """Without a socket the variables are removed, since an enclosing run may have set them."""
        functions = " ".join(dict.fromkeys(self.functions.values()))
        return {
            "RETAPE_SHIM_SOCKET": shim_socket.path if shim_socket else None,
            "RETAPE_SHIM_TOOLS": "1" if shim_socket and self.serves_tools else None,
            "RETAPE_SHIM_FUNCTIONS": functions if shim_socket and functions else None,
        }

    def variables(
        self, url: str, shims: bool = True, shim_log: str | None = None
    ) -> dict[str, str | None]:
        """What to set in the environment of an agent whose proxy is `url`; None to remove."""
        explicit, plan = self._explicit_settings, self.options.plan
        offline = not (self.options.record or (explicit and explicit.network.passthrough))
        changes = environment.overrides(
            self.environ, url, self.authority, shims and self.shims, offline
        )
        changes["RETAPE_SHIM_LOG"] = shim_log if self.shims else None
        if shims:
            header = self.outline.header if self.outline else {}
            changes |= clock.variables(header if self.sets_clock else None)
            seed = header.get("random_seed") if self.options.random != "fresh" else None
            changes |= randomness.variables(self.options.record, seed)
        if self.options.record:
            return changes | environment.hash_seed(self.environ)
        if self.outline is None:
            return changes
        # Live calls need the real API keys, so those variables are not set to placeholders.
        recorded = self.outline
        if plan and plan.dials:
            recorded = recorded._replace(placeholders=set())
        listed = explicit.redact.env if explicit else ()
        return changes | environment.replay_variables(self.environ, recorded, listed)


def _with_defaults(options: Options, settings: "Settings") -> Options:
    if options.record:
        return options
    unset = [name for name in _IN_SETTINGS if getattr(options, name) is None]
    return options._replace(**{name: getattr(settings.replay, name) for name in unset})
