"""The one set-up of a run, whether it records or replays, and however its agent is attached.

child_process.py, in_process.py and service.py each make an `Endpoint` for their kind of agent, and
start the run's session on it. A replay's agent waits for this module, so it loads no engine.
"""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from retape import settings_file, startup
from retape.cassettes.diagnostics import Diagnostics
from retape.cassettes.files import outline
from retape.history import folder as runs_folder
from retape.proxy.agent import environment
from retape.proxy.agent.network_namespace import NetworkNamespace
from retape.proxy.agent.ports import Ports
from retape.proxy.mcp.link import WrapperSocket
from retape.replayer.net.authority import Authority, home

if TYPE_CHECKING:
    from retape.cassettes.settings import Settings
    from retape.proxy.outbound.policy import OutboundPolicy
    from retape.replayer.net.access import AccessRules
    from retape.replayer.net.sockets import ConnectionHandler
    from retape.replayer.server.what_if import Plan

NOTHING_CAPTURED = (
    "the agent made no call through the proxy. If it did make calls, its HTTP client probably "
    "ignores HTTPS_PROXY and went direct; docs/clients.md lists the clients that do."
)


class Options(NamedTuple):
    record: bool = False
    loose: bool = False
    strict: bool = False
    pace: bool = False
    isolate: bool = False
    plan: "Plan | None" = None
    """What a what-if sends live or injects."""
    trace: Path | None = None
    """Where to write a copy of the trace."""
    stored: bool = True
    """Whether the run will be stored in .retape/runs."""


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


class Setup:
    """Checks all that can be checked before the agent starts, and fixes the paths and variables.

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
        self._stated = settings
        if settings:
            startup.routes.Routes(settings.network)  # Refuses a bad entry before the agent acts.
        if options.stored:
            runs_folder.prepare(self.folder)
        self.authority = Authority(home(self.environ))

    @cached_property
    def settings(self) -> "Settings":
        return self._stated or startup.config.DEFAULTS

    @cached_property
    def outbound(self) -> "OutboundPolicy":
        return startup.policy.OutboundPolicy(self.environ, self.folder)

    @property
    def shims(self) -> bool:
        return self._stated is None or self._stated.network.shims

    def variables(self, url: str, shims: bool = True) -> dict[str, str | None]:
        """What to set in the environment of an agent whose proxy is `url`; None to remove."""
        stated, plan = self._stated, self.options.plan
        offline = not (self.options.record or (stated and stated.network.passthrough))
        changes = environment.overrides(
            self.environ, url, self.authority, shims and self.shims, offline
        )
        if self.options.record:
            return changes | environment.hash_seed(self.environ)
        if self.outline is None:
            return changes
        # An agent whose calls may go live keeps the keys that it has.
        recorded = self.outline
        if plan and plan.dials:
            recorded = recorded._replace(placeholders=set())
        listed = stated.redact.env if stated else ()
        return changes | environment.replay_variables(self.environ, recorded, listed)
