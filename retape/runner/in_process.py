"""Records and replays the calls of this very process, and of those that it starts."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from retape.cassettes.files import outline
from retape.cassettes.settings import Settings
from retape.proxy.agent import environment
from retape.proxy.mcp.host import McpHost
from retape.proxy.mcp.link import WrapperSocket
from retape.proxy.shims.python import _retape_shim
from retape.replayer.net.routes import Routes
from retape.runner import in_process_proxy
from retape.runner.recording import Recording
from retape.runner.replaying import Replay


def _variables(settings: Settings, offline: bool) -> dict[str, str | None]:
    board = in_process_proxy.shared()
    if settings.network.shims:
        _retape_shim.install()
    offline = offline and not settings.network.passthrough
    return environment.overrides(
        os.environ, board.url, board.authority, settings.network.shims, offline
    )


@contextmanager
def replaying(
    path: Path | None, settings: Settings, loose: bool = False, strict: bool = False
) -> Iterator[tuple[Replay, dict[str, None]]]:
    """Gives the replay and its warnings. With no `path`, every call is a miss."""
    board, outer = in_process_proxy.shared(), dict(os.environ)
    variables = _variables(settings, offline=True)
    if path:
        variables |= environment.as_recorded(outer, outline.outline(path), settings.redact.env)
    replay = Replay(path, settings, outer, loose, strict)
    server = replay.server(board.url, board.authority)
    with board.connect(server.attend, variables), WrapperSocket() as door:
        inner = environment.applied(outer, variables)
        McpHost(door, settings.redact, outer, inner, server.warnings).replay(server.stage)
        yield replay, server.warnings


@contextmanager
def recording(path: Path, settings: Settings) -> Iterator[tuple[Recording, dict[str, None]]]:
    """Gives the recording and its warnings. The caller finishes or discards it afterwards."""
    # What mitmproxy's own imports warn of would fail a suite that treats warnings as errors.
    with warnings.catch_warnings(action="ignore"):
        from retape.proxy.mitm.live_proxy import LiveProxy

    board, outer = in_process_proxy.shared(), dict(os.environ)
    variables = _variables(settings, offline=False) | environment.seeded(outer)
    inner = environment.applied(outer, variables)
    with ExitStack() as stack:
        stack.enter_context(board.connect(None, variables))
        door = stack.enter_context(WrapperSocket())
        session = Recording(path, settings, inner, ())
        try:
            routes = Routes(settings.network)
            proxy = LiveProxy(board.listener.dup(), board.authority, outer, session.writer, routes)
            proxy.start()
        except BaseException:
            session.writer.discard()
            raise
        servers = McpHost(door, settings.redact, outer, inner, proxy.warnings)
        stack.callback(servers.stop)
        stack.callback(proxy.stop)
        stack.callback(session.learn, os.environ)
        servers.record(session.writer)
        yield session, proxy.warnings
