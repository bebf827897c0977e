"""The RETAPE_SHIM_ variables, through which a run tells the shim what to do."""

from __future__ import annotations

import os

# The variables of an in-process run, which apply even if a test clears the environment.
pinned: dict[str, str | None] = {}


def setting(name: str) -> str:
    return pinned.get(name) or os.environ.get(name, "")
