"""The runs stored in .retape/runs. Each has a trace, ID.jsonl, and metadata, ID.json."""

import json
import time
from pathlib import Path
from typing import Any

import attrs
import msgspec

from retape.cassettes.errors import RetapeError, file_errors
from retape.cassettes.model import Crash, Outcome, Output
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.steps import Billing, Excused, Run
from retape.history.folder import FOLDER as FOLDER
from retape.history.folder import new_id as new_id
from retape.history.folder import prepare


class _Noise(msgspec.Struct):
    """The part of the metadata that says what may differ, how the run ended, and who served it."""

    folders: dict[str, str] = {}
    generated: tuple[str, ...] = ()
    excused: Excused | None = None
    output: Output | None = None
    crash: Crash | None = None
    billing: dict[int, Billing] = {}


def save(
    run: Run, mode: str, cassette: Path, copy: Path | None = None, project: Path = Path()
) -> None:
    """Stores the run under `project`, and also writes its trace to `copy`."""
    trace = trace_file.encode(run.steps)
    metadata = {
        "version": 1,
        "run_id": run.id,
        "mode": mode,
        "cassette": str(cassette),
        "saved_at": time.time(),
        "steps": len(run.steps),
        "tokens": sum(step.tokens for step in run.steps),
        "exit_code": run.outcome and run.outcome.exit_code,
        "folders": run.outcome.folders if run.outcome else {},
        "generated": run.outcome.generated if run.outcome else (),
        "output": msgspec.to_builtins(run.outcome and run.outcome.output),
        "crash": msgspec.to_builtins(run.outcome and run.outcome.crash),
        "excused": msgspec.to_builtins(run.excused),
        "billing": msgspec.to_builtins(run.billing),
    }
    prepare(project)
    for path, data in (
        (project / FOLDER / f"{run.id}.jsonl", trace),
        (project / FOLDER / f"{run.id}.json", json.dumps(metadata).encode()),
        (copy, trace),
    ):
        if path:
            with file_errors("write", path):
                path.write_bytes(data)


def listing() -> list[dict[str, Any]]:
    """The metadata of each run, newest first."""
    found = [metadata for path in FOLDER.glob("*.json") if (metadata := _read_metadata(path))]
    return sorted(found, key=lambda metadata: -metadata["saved_at"])


def load(run_id: str) -> Run:
    runs = trace_file.read(FOLDER / f"{run_id}.jsonl") or [Run(run_id, [])]
    metadata = _read_metadata(FOLDER / f"{run_id}.json")
    if not metadata:
        return runs[0]
    replayed = runs[0].replayed or metadata["mode"] == "replay"
    try:
        noise = msgspec.convert(metadata, _Noise, str_keys=True)
    except msgspec.ValidationError:
        noise = _Noise()  # The run can still be compared, and a diff then reports its noise.
    outcome = Outcome(metadata["exit_code"], folders=noise.folders, generated=noise.generated)
    outcome = attrs.evolve(outcome, output=noise.output, crash=noise.crash)
    return attrs.evolve(
        runs[0], outcome=outcome, replayed=replayed, excused=noise.excused, billing=noise.billing
    )


def has(run_id: str) -> bool:
    return (FOLDER / f"{run_id}.jsonl").is_file()


def label(run_id: str) -> str:
    """The run's mode and cassette, such as `replay cassettes/triage.jsonl`."""
    metadata = _read_metadata(FOLDER / f"{run_id}.json")
    return f"{metadata['mode']} {metadata['cassette']}" if metadata else ""


def find(prefix: str) -> str | None:
    """The id of the one run whose id starts or ends with `prefix`."""
    ids = [path.stem for path in FOLDER.glob("*.jsonl")]
    matches = [i for i in ids if i.startswith(prefix) or i.endswith(f"-{prefix}")]
    if len(matches) > 1 and prefix not in matches:
        raise RetapeError(f"{len(matches)} run ids start with {prefix}. Give more of the id.")
    return min(matches, key=len, default=None)


def _read_metadata(path: Path) -> dict[str, Any] | None:
    """A run's metadata, or None if a crash or a full disk left the file incomplete."""
    kinds = {"run_id": str, "mode": str, "cassette": str, "saved_at": float, "steps": int}
    try:
        metadata: dict[str, Any] = json.loads(path.read_bytes())
        complete = all(isinstance(metadata[key], kind) for key, kind in kinds.items())
        return metadata if complete and {"tokens", "exit_code"} <= metadata.keys() else None
    except (OSError, ValueError, LookupError, TypeError):
        return None
