"""Tells the run what happens inside the agent, by appending to the file in RETAPE_SHIM_LOG."""

import os

from .settings import setting


def write(kind: str, *fields: object) -> None:
    """Appends one event. No field may hold a tab or a line break."""
    path = setting("RETAPE_SHIM_LOG")
    if not path:
        return
    line = "\t".join([kind, *map(str, fields)]) + "\n"
    try:
        # Opened for each event, since an agent may close descriptors that it does not know.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    except OSError:  # The run has ended, and this process outlived it.
        return
    try:
        os.write(descriptor, line.encode("utf-8", "backslashreplace"))
    except OSError:  # A full disk must not break the agent's own call.
        pass
    finally:
        os.close(descriptor)
