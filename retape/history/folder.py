"""The folder of stored runs. A replay prepares it before its agent starts, so little is loaded."""

import os
from pathlib import Path

from retape.cassettes.errors import file_errors

FOLDER = Path(".retape", "runs")


def prepare(project: Path = Path()) -> None:
    """Makes the folder in `project`, so that a run which could not be stored does not start."""
    runs = project / FOLDER
    with file_errors("write", FOLDER):
        runs.mkdir(parents=True, exist_ok=True)
        ignore = runs.parent / ".gitignore"
        if not ignore.exists() or not os.access(runs, os.W_OK):
            ignore.write_text("*\n")
            (runs / ".gitignore").write_text("*\n")
