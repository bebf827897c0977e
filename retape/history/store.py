"""The runs stored in .retape/runs. Each has a trace, ID.jsonl, and metadata, ID.json.

A replay's findings are in findings/ID.json. The traces of cassettes that replays were judged
against are in baselines/, where they are runs that no listing shows. The large values of
traces and metadata are in values/, where all runs share them.
"""

import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import attrs
import msgspec

from retape.cassettes import jsons
from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.model import Crash, Outcome, Output
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.steps import Billing, Excused, Run
from retape.history import large_values
from retape.history import verdicts as verdicts
from retape.history.folder import BASELINES, FINDINGS, VALUES, locked_for_storing, prepare
from retape.history.folder import FOLDER as FOLDER
from retape.history.folder import new_id as new_id

CONTENT_ID = re.compile(r"baseline-[0-9a-f]{16}")
_FILE_NAME = re.compile(r"[^/\\\0]+")
_REQUIRED: dict[str, Any] = {
    **dict.fromkeys(("run_id", "mode", "cassette"), str),
    "saved_at": float,
    "steps": int,
    "tokens": int,
    "exit_code": int | None,
}
"""The metadata that every release has written, with its types."""


class _Noise(msgspec.Struct):
    """The part of the metadata that says what may differ, how the run ended, and who served it."""

    folders: dict[str, str] = {}
    generated: tuple[str, ...] = ()
    excused: Excused | None = None
    output: Output | None = None
    crash: Crash | None = None
    billing: dict[int, Billing] = {}


class _LaterFields(msgspec.Struct):
    """The part of the metadata that the first release did not write."""

    verdict: Literal["pass", "fail"] | None = None
    cause: str = ""
    baseline: str | None = None
    started: str | None = None
    tools: list[str] | None = None


class _StepName(msgspec.Struct):
    run_id: str


class _Finding(msgspec.Struct):
    steps: list[_StepName]


class _StepOutline(msgspec.Struct, gc=False):
    tool: str
    ts: str = ""


_OUTLINES = msgspec.json.Decoder(_StepOutline)


def save(
    run: Run,
    mode: str,
    cassette: Path,
    copy: Path | None = None,
    project: Path = Path(),
    verdict: verdicts.Verdict | None = None,
) -> None:
    """Stores the run under `project`, and also writes its trace to `copy`."""
    prepare(project)
    with locked_for_storing(project):
        trace = _store(run, mode, cassette, project, verdict)
    if copy:
        with file_errors("write", copy):
            copy.write_bytes(trace)


def _store(
    run: Run, mode: str, cassette: Path, project: Path, verdict: verdicts.Verdict | None = None
) -> bytes:
    """Returns the whole trace. The metadata is written last, since it makes the run visible."""
    trace, metadata = trace_file.encode(run.steps), _metadata(run, mode, cassette)
    if verdict:
        findings = verdict.findings
        metadata |= {"verdict": verdict.word, "cause": verdict.cause}
        if verdict.baseline:
            metadata["baseline"] = _save_baseline(verdict.baseline, cassette, project)
            findings = verdicts.with_run_renamed(
                findings, verdict.baseline.id, metadata["baseline"]
            )
        if findings:
            _write(project / FINDINGS / f"{run.id}.json", jsons.encode(findings))
    for suffix, content in (("jsonl", trace), ("json", json.dumps(metadata).encode())):
        _write(project / _file(run.id, suffix), _store_values(content, project))
    return trace


def _store_values(lines: bytes, project: Path) -> bytes:
    """Stores the large values that are missing or damaged. Returns the lines that refer to them."""
    lines, values = large_values.split(lines)
    for name, value in values.items():
        path = project / VALUES / name
        with suppress(OSError):
            if path.read_bytes() == value:
                continue
        _write(path, value)
    return lines


def under_content_id(run: Run) -> Run:
    """The run under an id that its content decides, and so is the same in every clone.

    A cassette keeps its own id when it is refreshed, updated or accepted.
    """
    content = trace_file.encode(run.steps).decode(errors="replace")
    run_id = f"baseline-{jsons.sha([content, _ending(run)])[:16]}"
    steps = [msgspec.structs.replace(step, run_id=run_id) for step in run.steps]
    return attrs.evolve(run, id=run_id, steps=steps)


def _save_baseline(run: Run, cassette: Path, project: Path) -> str:
    """Returns the id of a stored run with this content: the recording, or else a baseline."""
    if _is_stored(run, project):
        return run.id
    run = under_content_id(run)
    if not _is_stored(run, project):
        _store(run, "record", cassette, project)
    return run.id


def _is_stored(run: Run, project: Path) -> bool:
    """Whether a run with this id and content is stored. Stores again any value that it has lost."""
    with suppress(OSError, ValueError):
        if _FILE_NAME.fullmatch(run.id):  # The id comes from a cassette.
            metadata = _read_metadata(project / _file(run.id, "json")) or {}
            trace = (project / _file(run.id, "jsonl")).read_bytes()
            is_same_ending = json.loads(json.dumps(_ending(run))).items() <= metadata.items()
            whole = trace_file.encode(run.steps)
            # An earlier release stored the whole trace.
            return is_same_ending and (trace == whole or trace == _store_values(whole, project))
    return False


def _metadata(run: Run, mode: str, cassette: Path) -> dict[str, Any]:
    return {
        "version": 1,
        "run_id": run.id,
        "mode": mode,
        "cassette": str(cassette),
        "saved_at": time.time(),
        "started": run.steps[0].ts if run.steps else "",
        "steps": len(run.steps),
        "tokens": sum(step.tokens for step in run.steps),
        "tools": sorted({step.tool for step in run.steps}),
        "verdict": None,
        "cause": "",
        "baseline": None,
        **_ending(run),
        "excused": msgspec.to_builtins(run.excused),
        "billing": msgspec.to_builtins(run.billing),
    }


def _ending(run: Run) -> dict[str, Any]:
    return {
        "exit_code": run.outcome and run.outcome.exit_code,
        "folders": run.outcome.folders if run.outcome else {},
        "generated": list(run.outcome.generated) if run.outcome else [],
        "output": msgspec.to_builtins(run.outcome and run.outcome.output),
        "crash": msgspec.to_builtins(run.outcome and run.outcome.crash),
    }


def _write(path: Path, data: bytes) -> None:
    """Replaces the file in one step, since parallel replays may store the same baseline.

    Unlike `atomic.write`, it does not sync to the disk, which each replay would wait for several
    times. `pruning` recognises a draft that a crash left by its name.
    """
    draft = path.with_name(f".{new_id()}.part")
    with file_errors("write", path):
        path.parent.mkdir(exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _file(run_id: str, suffix: str) -> Path:
    return (BASELINES if CONTENT_ID.fullmatch(run_id) else FOLDER) / f"{run_id}.{suffix}"


def files(run_id: str) -> list[Path]:
    """The files that only this run may have, with its metadata first."""
    return [_file(run_id, "json"), _file(run_id, "jsonl"), FINDINGS / f"{run_id}.json"]


def listing() -> list[dict[str, Any]]:
    """The metadata of each run, newest first."""
    found = [metadata for path in FOLDER.glob("*.json") if (metadata := _read_metadata(path))]
    return sorted(found, key=lambda metadata: -metadata["saved_at"])


def read_trace(path: Path, warn: Callable[[str], object] | None = None) -> list[Run]:
    """The runs in any trace file. It may be a stored run's, of this project or of another."""
    return trace_file.read(path, warn, lambda line: large_values.restored(line, path))


def load(run_id: str) -> Run:
    runs = read_trace(_file(run_id, "jsonl")) or [Run(run_id, [])]
    metadata = about(run_id)
    if not metadata:
        return runs[0]
    replayed = runs[0].replayed or metadata["mode"] == "replay"
    try:
        noise = msgspec.convert(metadata, _Noise, str_keys=True)
    except (msgspec.ValidationError, UnicodeError):
        noise = _Noise()  # The run can still be compared, and a diff then reports its noise.
    outcome = Outcome(metadata["exit_code"], folders=noise.folders, generated=noise.generated)
    outcome = attrs.evolve(outcome, output=noise.output, crash=noise.crash)
    return attrs.evolve(
        runs[0], outcome=outcome, replayed=replayed, excused=noise.excused, billing=noise.billing
    )


def has(run_id: str) -> bool:
    """Whether the run is stored. An id that is a path names no run."""
    return bool(_FILE_NAME.fullmatch(run_id)) and os.path.isfile(_file(run_id, "jsonl"))


def about(run_id: str) -> dict[str, Any] | None:
    """The run's metadata."""
    return _read_metadata(_file(run_id, "json")) if _FILE_NAME.fullmatch(run_id) else None


def tools_and_start(run_id: str) -> dict[str, Any]:
    """The fields that the first release left out of the metadata, from a skim of the trace."""
    steps: list[_StepOutline] = []
    # The run's own page says what is wrong with a damaged trace.
    with suppress(OSError, ValueError, msgspec.DecodeError, RecursionError):
        steps = _OUTLINES.decode_lines(_file(run_id, "jsonl").read_bytes())
    return {"tools": sorted({step.tool for step in steps}), "started": steps[0].ts if steps else ""}


def findings(run_id: str) -> list[Any]:
    """The findings that a replay reported. A missing or damaged file gives none."""
    with suppress(OSError, ValueError, RecursionError):
        if has(run_id):
            found: Any = jsons.loads((FINDINGS / f"{run_id}.json").read_bytes())
            msgspec.convert(found, list[_Finding])
            return list(found)
    return []


def label(run_id: str) -> str:
    metadata = about(run_id)
    return label_of(metadata) if metadata else ""


def label_of(metadata: dict[str, Any]) -> str:
    """A run's mode and cassette, such as `replay cassettes/triage.jsonl`."""
    return f"{metadata['mode']} {metadata['cassette']}"


def scenario(cassette: str) -> str:
    """The name by which commands know the cassette at this path."""
    path = Path(cassette)
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_posix().removeprefix("cassettes/").removesuffix(".jsonl")


def find(prefix: str) -> str | None:
    """The id of the one run whose id starts or ends with `prefix`."""
    folders = (FOLDER, BASELINES) if prefix.startswith("baseline-") else (FOLDER,)
    ids = [path.stem for folder in folders for path in folder.glob("*.jsonl")]
    matches = [i for i in ids if i.startswith(prefix) or i.endswith(f"-{prefix}")]
    if len(matches) > 1 and prefix not in matches:
        raise RetapeError(f"{len(matches)} run ids start with {prefix}. Give more of the id.")
    return min(matches, key=len, default=None)


def _read_metadata(path: Path) -> dict[str, Any] | None:
    """A run's metadata, or None if a crash or a full disk left the file incomplete."""
    try:
        metadata: dict[str, Any] = json.loads(large_values.restored(path.read_bytes(), path))
        if not all(isinstance(metadata[key], kind) for key, kind in _REQUIRED.items()):
            return None
        time.localtime(metadata["saved_at"])  # Raises for a time that no list could show.
    except (
        OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError, RetapeError
    ):  # fmt: skip
        return None
    try:
        later = msgspec.convert(metadata, _LaterFields)
    except (msgspec.ValidationError, UnicodeError):
        later = _LaterFields()
    return metadata | msgspec.structs.asdict(later)
