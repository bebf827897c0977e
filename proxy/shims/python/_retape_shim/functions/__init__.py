"""Records and replays the functions that RETAPE_SHIM_FUNCTIONS lists, as `module:name`.

Import this package only when that variable is set. The modules that store values load at the first
call of a listed function.
"""

from __future__ import annotations

import atexit

from ..settings import setting
from .discovery import Discovery

_discovery: Discovery | None = None


def activate(at_start_up: bool = False) -> None:
    """Hooks the listed functions that exist, and each of the others when it is defined."""
    global _discovery
    deactivate()
    _discovery = Discovery(setting("RETAPE_SHIM_FUNCTIONS").split())
    _discovery.start(at_start_up)
    if at_start_up:
        atexit.register(report)


def report() -> None:
    """Tells the run why each listed function that is not hooked is not."""
    if _discovery:
        _discovery.report()


def deactivate() -> None:
    """Gives every function its own code back."""
    global _discovery
    if _discovery:
        _discovery.stop()
    _discovery = None
