"""Gives the agent's tools their recorded results, when RETAPE_SHIM_TOOLS is set.

Before a replay gives the agent an answer that asks for a served tool, it asks a thread in each
Python process to hook that tool. A hooked tool asks the replay for its result when it is called.
"""

from __future__ import annotations

import _thread
import os
import traceback
from contextlib import suppress
from typing import Any

from ..link import Link
from . import patches, workers
from .finder import Finder

_listener: _Listener | None = None
_inherited: list[_Listener] = []
"""Kept after a fork, since freeing one would wait for a lock that its lost thread holds."""


class _Listener:
    def __init__(self) -> None:
        self.link = Link("tools")
        self.finder = Finder()
        self.busy = _thread.allocate_lock()
        # Not a `threading.Thread`, which an agent that joins all its threads would wait for.
        _thread.start_new_thread(self._listen, ())

    def _listen(self) -> None:
        with suppress(OSError, ValueError):
            while True:
                order = self.link.receive()
                with self.busy:
                    if _listener is not self:
                        break
                    try:
                        self.link.send(found=self.finder.hook(order["tools"], order["now"]))
                    except Exception:
                        self.link.send(error=traceback.format_exc(limit=-1))
        self.link.close()


def activate() -> None:
    global _listener
    with suppress(OSError):  # The run has ended, and this process outlived it.
        _listener = _listener or _Listener()


def deactivate() -> None:
    """Removes every hook. The listening thread ends when the run closes its connection."""
    global _listener
    listener, _listener = _listener, None
    if listener:
        with listener.busy:
            listener.finder.close()
            patches.undo()
            with suppress(OSError):
                listener.link.send(leaving=True)


def _after_fork() -> None:
    global _listener
    if _listener:
        _inherited.append(_listener)
        os.close(_listener.link._socket.detach())  # Or the run would not see the parent end.
        _listener = None
        activate()


def _hook_all(tools: dict[str, Any]) -> None:
    if listener := _listener:
        with listener.busy:
            listener.finder.search(tools, list(tools))


os.register_at_fork(after_in_child=_after_fork)
workers.install(_hook_all)
