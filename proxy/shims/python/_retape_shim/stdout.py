"""Makes Python print line by line into retape's pipe, as it does at a terminal."""

import os
import sys

from .settings import setting


def install() -> None:
    pipe = setting("RETAPE_SHIM_STDOUT")
    try:
        if pipe and str(os.fstat(1).st_ino) == pipe:
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    except (OSError, AttributeError):  # The process has no standard output, or has replaced it.
        pass
