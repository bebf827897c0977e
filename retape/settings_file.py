"""Finds the settings file. A replay does this before its agent starts, so no parser is loaded."""

import os
import re
from pathlib import Path

from retape.cassettes.errors import file_errors

_OUR_TABLE = r"(?m)^\s*(\[+\s*tool\s*\.\s*\"?retape\b|(tool\.)?retape\s*[.=]\s*[{a-z])"


def find(start: Path | None = None) -> Path | None:
    """The nearest retape.toml, or pyproject.toml with [tool.retape], up to the repository's top."""
    here = start or Path.cwd()
    for folder in (here, *here.parents):
        own, shared = folder / "retape.toml", folder / "pyproject.toml"
        if os.path.isfile(own):
            return Path(os.path.relpath(own))
        if os.path.isfile(shared) and re.search(_OUR_TABLE, read(shared)):
            return Path(os.path.relpath(shared))
        if os.path.exists(folder / ".git"):
            break
    return None


def read(path: Path) -> str:
    with file_errors("read", path):
        return path.read_text(encoding="utf-8-sig")
