"""Creates the folder of stored runs. It has few imports, as a replay's agent waits for them."""

import os
import time
from pathlib import Path

from retape.cassettes.errors import file_errors

FOLDER = Path(".retape", "runs")


def new_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def prepare(project: Path = Path()) -> None:
    """Makes the folder in `project`, so that a run which could not be stored does not start."""
    runs = project / FOLDER
    with file_errors("write", FOLDER):
        runs.mkdir(parents=True, exist_ok=True)
        ignore = runs.parent / ".gitignore"
        # If the folder is read-only, writing in it raises the error that stops the run.
        if not ignore.exists() or not os.access(runs, os.W_OK):
            ignore.write_text("*\n")
            (runs / ".gitignore").write_text("*\n")
