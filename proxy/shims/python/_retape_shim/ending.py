"""Logs how a Python process ends: with which uncaught exception, if any.

The event is `ended`, with the process id, the exception's type, and its message in hexadecimal.
"""

from __future__ import annotations

import atexit
import os
import sys

from . import log

_MESSAGE_CHARS = 65536


def install() -> None:
    atexit.unregister(_log_ending)
    atexit.register(_log_ending)


def _log_ending() -> None:
    # Python sets these whichever `sys.excepthook` the agent has installed. pytest sets them too,
    # for an exception that it caught, whose traceback does not begin at the outermost frame.
    error, traceback = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    if error is None or (traceback and traceback.tb_frame.f_back):
        log.write("ended", os.getpid(), "", "")
        return
    message = _message(error)[:_MESSAGE_CHARS].encode("utf-8", "backslashreplace")
    log.write("ended", os.getpid(), " ".join(type(error).__name__.split()), message.hex())


def _message(error: BaseException) -> str:
    try:
        if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
            # A group's own message is the same whatever failed.
            members = error.exceptions  # type: ignore[attr-defined]
            return "; ".join(sorted({f"{type(e).__name__}: {_message(e)}" for e in members}))
        return str(error)
    except Exception:  # The agent's own `__str__` failed.
        return ""
