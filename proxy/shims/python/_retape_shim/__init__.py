"""The code that retape runs inside a Python agent, one module for each concern.

The agent's Python may be 3.9 or newer, so these modules import only the standard library, and at
start-up only what Python has loaded already. They import each other relatively, because the package
is loaded both as `_retape_shim` and, for a run in retape's own process, as a part of `retape`.
"""

from __future__ import annotations

from . import (
    callers,
    clock,
    ending,
    escapes,
    http_clients,
    httpx_contexts,
    randomness,
    retries,
    stdout,
)
from .settings import setting

TYPE_CHECKING = False  # Importing `typing` would slow every Python process of the agent.
if TYPE_CHECKING:
    from collections.abc import Callable


def install() -> None:
    """Patches the modules that are imported already, and the others on import. Idempotent."""
    http_clients.install()
    httpx_contexts.install()
    escapes.install()
    callers.install()
    clock.install()
    randomness.install()
    retries.install()
    ending.install()
    stdout.install()


def serve_tools() -> Callable[[], None]:
    """Begins to serve tools, if the run asks for that. Returns a function that ends it."""
    if not setting("RETAPE_SHIM_TOOLS"):
        return lambda: None
    from . import tools  # It loads much of the standard library.

    tools.activate()
    return tools.deactivate
