"""Finds the folders of an agent that its traffic may name."""

import os
from collections.abc import Mapping
from pathlib import Path

from retape.replayer.noise.folders import LINK


def find(cwd: Path | None, environ: Mapping[str, str]) -> dict[str, str]:
    """Each folder's real path by role, and also the path through a link, if the agent has one."""
    if cwd is None:
        return {}
    real = Path(os.path.realpath(cwd))
    shell_folder = environ.get("PWD", "")
    is_current = os.path.isabs(shell_folder) and os.path.realpath(shell_folder) == str(real)
    given = Path(shell_folder) if is_current else cwd.absolute()
    paths = {"cwd": str(given)}
    if root := next((p for p in (real, *real.parents) if os.path.exists(p / ".git")), None):
        linked = (p for p in (given, *given.parents) if os.path.realpath(p) == str(root))
        paths["repository"] = str(next(linked, root))
    paths["home"] = environ.get("HOME") or os.path.expanduser("~")
    paths["temp"] = next(filter(None, map(environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
    found = {}
    for role, path in paths.items():
        if os.path.isabs(path):
            found[role] = os.path.realpath(path)
            if os.path.normpath(path) != found[role]:
                found[role + LINK] = os.path.normpath(path)
    return found
