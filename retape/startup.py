"""Everything that retape does only to start quickly. docs/benchmarks.md has the measurements.

A replay binds its port, starts the agent, and loads the engine while the agent starts. Every other
import stands at the top of its file. tests/e2e/test_startup.py checks what each stage loads.
"""

import atexit
import gc
import os
import re
import sys
import threading
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

# Each of these modules loads on first use, as `startup.NAME`.
_DEFERRED = {
    # Loaded once garbage is collected rarely.
    "commands": "retape.cli.commands",
    "output": "retape.cli.output",
    # Not needed before a replay's agent starts.
    "settings": "retape.cassettes.settings",
    "difflib": "difflib",
    "openssl": "_ssl",  # Importing `ssl` takes four times as long.
    "shell_completion": "click.shell_completion",
    "traceback": "traceback",
    "urls": "urllib.parse",
    "config": "retape.config",
    "replaying": "retape.runner.replaying",
    "routes": "retape.replayer.net.routes",
    # Not needed for a replay's first answer, so they load while the agent works.
    "text_tools": "retape.cassettes.dialects.text_tools",
    "dialect_types": "retape.cassettes.dialects.base",
    "dialects": "retape.cassettes.dialects",
    "noise_free_key": "retape.replayer.noise.noise_free_key",
    "store": "retape.history.store",
    "report": "retape.replayer.report",
    "age": "retape.replayer.findings.age",
    "escapes": "retape.replayer.findings.escapes",
    "judgement": "retape.replayer.findings.judgement",
    "unread_traffic": "retape.replayer.findings.unread_traffic",
    "terminal": "retape.reports.terminal",
    "trace": "retape.cassettes.traces.trace",
    # Needed by few replays.
    "folder_name": "retape.replayer.findings.folder_name",
    "leftovers": "retape.replayer.findings.leftovers",
    "mcp_player": "retape.replayer.mcp.mcp_player",
    "streamable_http": "retape.replayer.mcp.streamable_http",
    "served_tools": "retape.replayer.server.served_tools",
    "writer": "retape.cassettes.files.writer",
    "scrubbing": "retape.reports.scrubbing",
    "shapes": "retape.replayer.noise.shapes",
    "brotli": "brotli",
    "mcp_host": "retape.proxy.mcp.host",
    "call_ids": "retape.replayer.server.call_ids",
    "revising": "retape.runner.revising",
    "zoneinfo": "zoneinfo",
    "certifi": "certifi",
    "certificates": "retape.replayer.net.certificates",
    "explain": "retape.reports.explain",
    "jsonpath_rfc9535": "jsonpath_rfc9535",
    "function_player": "retape.replayer.server.function_player",
    "shim_functions": "retape.proxy.shims.python._retape_shim.functions",
    "pages": "retape.pages.rendering",
    "policy": "retape.proxy.outbound.policy",
    "price_list": "retape.cassettes.traces.price_list",
    "readers": "retape.cassettes.formats.readers",
    "recording": "retape.runner.recording",
    "relay": "retape.proxy.outbound.relay",
    "report_files": "retape.reports.files",
    "scenarios": "retape.runner.scenarios",
    "shipping": "retape.collector.shipping",
    "tunnel": "retape.proxy.outbound.tunnel",
    "websocket": "retape.replayer.server.websocket",
    "v1_redactor": "retape.cassettes.redaction.v1_redactor",
    "what_if": "retape.replayer.server.what_if",
    "workspace": "retape.runner.workspace",
    # pytest loads the plugin in every project that has retape installed, with or without a marker.
    "marked_run": "retape.testing.marked_run",
    "placeholders": "retape.cassettes.placeholders",
    "shim": "retape.proxy.shims.python._retape_shim",
    # A replay never loads mitmproxy, and the collector's packages are an optional extra.
    "live_proxy": "retape.proxy.mitm.live_proxy",
    "collector": "retape.collector.server",
    "collector_pruning": "retape.collector.pruning",
}
if TYPE_CHECKING:
    import _ssl as openssl
    import difflib as difflib
    import traceback as traceback
    import zoneinfo as zoneinfo
    from urllib import parse as urls

    import brotli as brotli
    import certifi as certifi
    import jsonpath_rfc9535 as jsonpath_rfc9535
    from click import shell_completion as shell_completion

    from retape import config as config
    from retape.cassettes import dialects as dialects
    from retape.cassettes import placeholders as placeholders
    from retape.cassettes import settings as settings
    from retape.cassettes.dialects import base as dialect_types
    from retape.cassettes.dialects import text_tools as text_tools
    from retape.cassettes.files import writer as writer
    from retape.cassettes.formats import readers as readers
    from retape.cassettes.redaction import v1_redactor as v1_redactor
    from retape.cassettes.traces import price_list as price_list
    from retape.cassettes.traces import trace as trace
    from retape.cli import commands as commands
    from retape.cli import output as output
    from retape.collector import pruning as collector_pruning
    from retape.collector import server as collector
    from retape.collector import shipping as shipping
    from retape.history import store as store
    from retape.pages import rendering as pages
    from retape.proxy.mcp import host as mcp_host
    from retape.proxy.mitm import live_proxy as live_proxy
    from retape.proxy.outbound import policy as policy
    from retape.proxy.outbound import relay as relay
    from retape.proxy.outbound import tunnel as tunnel
    from retape.proxy.shims.python import _retape_shim as shim
    from retape.proxy.shims.python._retape_shim import functions as shim_functions
    from retape.replayer import report as report
    from retape.replayer.findings import age as age
    from retape.replayer.findings import escapes as escapes
    from retape.replayer.findings import folder_name as folder_name
    from retape.replayer.findings import judgement as judgement
    from retape.replayer.findings import leftovers as leftovers
    from retape.replayer.findings import unread_traffic as unread_traffic
    from retape.replayer.mcp import mcp_player as mcp_player
    from retape.replayer.mcp import streamable_http as streamable_http
    from retape.replayer.net import certificates as certificates
    from retape.replayer.net import routes as routes
    from retape.replayer.noise import noise_free_key as noise_free_key
    from retape.replayer.noise import shapes as shapes
    from retape.replayer.server import call_ids as call_ids
    from retape.replayer.server import function_player as function_player
    from retape.replayer.server import served_tools as served_tools
    from retape.replayer.server import websocket as websocket
    from retape.replayer.server import what_if as what_if
    from retape.reports import explain as explain
    from retape.reports import files as report_files
    from retape.reports import scrubbing as scrubbing
    from retape.reports import terminal as terminal
    from retape.runner import recording as recording
    from retape.runner import replaying as replaying
    from retape.runner import revising as revising
    from retape.runner import scenarios as scenarios
    from retape.runner import workspace as workspace
    from retape.testing import marked_run as marked_run

    __all__ = [
        "collector",
        "collector_pruning",
        "dialect_types",
        "mcp_host",
        "openssl",
        "pages",
        "report_files",
        "shim",
        "shim_functions",
        "urls",
    ]
else:

    def __getattr__(name):
        if name not in _DEFERRED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(_DEFERRED[name])


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        method = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, method)
        return method


def lazy_pattern[T: (str, bytes)](source: T, flags: int = 0) -> re.Pattern[T]:
    """Like `re.compile`, but compiles on first use: a run needs few of a module's patterns.

    Call the result's own methods. The functions of `re` do not accept it.
    """
    return cast(re.Pattern[T], _LazyPattern(source, flags))


def collect_garbage_rarely() -> None:
    """For a command: nearly all that it makes lives until it ends, so few cycles are garbage."""
    gc.set_threshold(200_000)


def collect_garbage_often() -> None:
    """For a command that records: mitmproxy leaves cycles, which hold whole request bodies."""
    gc.freeze()  # What is loaded by now lives until the end.
    gc.set_threshold(2000)


def exit_quickly(status: int) -> None:
    """Exits without freeing every object first. Returns if a thread must still be waited for."""
    if all(thread.daemon for thread in threading.enumerate()[1:]):
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
