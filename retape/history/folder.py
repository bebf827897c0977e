"""Creates the folder of stored runs. It has few imports, as a replay's agent waits for them."""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from retape.cassettes.errors import file_errors

FOLDER = Path(".retape", "runs")
BASELINES = FOLDER / "baselines"
FINDINGS = FOLDER / "findings"
VALUES = FOLDER / "values"
UNSENT = FOLDER.parent / "unsent"
"""Holds a note for each run that a collector has yet to receive."""
_LOCK = FOLDER / ".lock"
_OUTPUTS = FOLDER / ".outputs"
_MOST_OUTPUTS = 100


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


@contextmanager
def locked_for_storing(project: Path) -> Iterator[None]:
    """Keeps `retape prune` waiting. Any number of runs can be stored at once."""
    with ExitStack() as stack:
        with suppress(OSError):  # Where a lock cannot be had, pruning refuses to start.
            stack.enter_context(_locked(project / _LOCK, os.O_RDONLY, fcntl.LOCK_SH))
        yield


@contextmanager
def locked_for_pruning() -> Iterator[None]:
    """Waits for the runs that are being stored, and keeps others waiting."""
    with ExitStack() as stack:
        with file_errors("write", _LOCK):
            stack.enter_context(_locked(_LOCK, os.O_RDWR, fcntl.LOCK_EX))
        yield


@contextmanager
def _locked(path: Path, access: int, kind: int) -> Iterator[None]:
    descriptor = os.open(path, access | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


def outputs(project: Path) -> list[Path]:
    """The reports and traces that runs in `project` were told to write."""
    with suppress(OSError):
        names = (project / _OUTPUTS).read_bytes().split(b"\0")
        return [Path(os.fsdecode(name)) for name in names if name]
    return []


def note_outputs(project: Path, files: Iterable[Path | None]) -> None:
    """Remembers reports and traces, so that `--scratch` can tell them from the user's files."""
    if named := [file for file in files if file]:
        known = outputs(project)
        if new := [file for file in named if file not in known]:
            names = map(os.fsencode, [*known, *new][-_MOST_OUTPUTS:])
            with file_errors("write", FOLDER):
                (project / _OUTPUTS).write_bytes(b"\0".join(names))
