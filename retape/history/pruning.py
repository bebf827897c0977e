"""Removes old runs from .retape/runs, and the baselines and large values that no run needs."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import attrs

from retape.cassettes.errors import file_errors
from retape.history import folder, large_values, retention, store
from retape.history.retention import Rule, Selection, StoredRun

# Only files with the names that retape gives are removed. Any other file is the user's.
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_DRAFT = re.compile(rf"\.{_RUN_ID.pattern}\.part")
_VALUE = re.compile(r"[0-9a-f]{64}")


@attrs.frozen
class Pruned:
    runs: Selection
    baselines: int
    values: int
    freed_bytes: int


def prune(rule: Rule, dry_run: bool) -> Pruned:
    """Runs that end meanwhile wait, so that nothing is removed which they have just reused."""
    with nullcontext() if dry_run else folder.locked_for_pruning():
        runs = retention.select(sorted(_runs(), key=lambda run: -run.time), rule)
        needed = {run.baseline for run in runs.kept}
        stored = set(filter(store.CONTENT_ID.fullmatch, _run_ids(folder.BASELINES)))
        ids = [*(run.id for run in retention.removal_order(runs.removed)), *(stored - needed)]
        files = [path for run_id in ids for path in store.files(run_id)]
        used = _used_values(removed=set(files))
        values = [path for path in _named(folder.VALUES, _VALUE) if path.name not in used]
        freed = sum(_remove(path, dry_run) for path in [*files, *values, *_drafts()])
    return Pruned(runs, len(stored - needed), len(values), freed)


def _runs() -> Iterator[StoredRun]:
    unsent = set(_names(folder.UNSENT))
    for run_id in _run_ids(folder.FOLDER) | _run_ids(folder.FINDINGS):
        waits: retention.Reason | None = "unsent" if run_id in unsent else None
        if about := store.about(run_id):
            label = store.label_of(about)
            yield StoredRun(run_id, about["saved_at"], label, about["baseline"], waits)
        elif _RUN_ID.fullmatch(run_id):
            # An earlier release takes no lock, and may be between the trace and the metadata.
            written = max(map(_modified, store.files(run_id)))
            waits = waits or ("unfinished" if _is_recent(written) else None)
            yield StoredRun(run_id, written, "incomplete", protected=waits, is_listed=False)


def _used_values(removed: set[Path]) -> set[str]:
    """The values of every file that stays, which may be the user's own copy of a trace."""
    used: set[str] = set()
    for parent in (folder.FOLDER, folder.BASELINES):
        for path in {parent / name for name in _names(parent)} - removed:
            with file_errors("read", path), suppress(FileNotFoundError):
                used.update(large_values.used_by(path) if path.is_file() else ())
    return used


def _drafts() -> Iterator[Path]:
    """The temporary files that a crash left."""
    for parent in (folder.FOLDER, folder.BASELINES, folder.FINDINGS, folder.VALUES):
        yield from (path for path in _named(parent, _DRAFT) if not _is_recent(_modified(path)))


def _remove(path: Path, dry_run: bool) -> int:
    """Returns the size of the file, which may not exist."""
    with file_errors("write", path), suppress(FileNotFoundError):
        size = path.lstat().st_size
        if not dry_run:
            path.unlink()
        return size
    return 0


def _run_ids(parent: Path) -> set[str]:
    parts = map(os.path.splitext, _names(parent))
    return {stem for stem, suffix in parts if suffix in (".json", ".jsonl")}


def _named(parent: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [parent / name for name in _names(parent) if pattern.fullmatch(name)]


def _names(parent: Path) -> list[str]:
    with file_errors("read", parent), suppress(FileNotFoundError):
        return os.listdir(parent)
    return []


def _modified(path: Path) -> float:
    with suppress(OSError):
        return path.lstat().st_mtime
    return 0


def _is_recent(moment: float) -> bool:
    return time.time() - moment < retention.QUIET_S
