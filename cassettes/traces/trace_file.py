"""Reads and writes traces, ours and other programs'."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path

import msgspec

from retape.cassettes import exact_numbers, jsons
from retape.cassettes.convert import moment, timestamp
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import lines
from retape.cassettes.limits import NESTING
from retape.cassettes.model import Json
from retape.cassettes.traces.steps import Run, Step

VALUES_APART = b'{"values_apart":true,'
"""How a line of a stored run starts if its large values are in files of their own."""
_DECODER = msgspec.json.Decoder(Step, float_hook=jsons.number)


def encode(steps: Iterable[Step]) -> bytes:
    return msgspec.json.Encoder(enc_hook=exact_numbers.raw).encode_lines(steps)


def decode(line: bytes) -> Step:
    """Raises ValueError for a line that is not a step."""
    if line.startswith(VALUES_APART):
        raise ValueError("its large values are stored apart (`retape show RUN --json` has them)")
    try:
        try:
            step = _DECODER.decode(line)
        except msgspec.ValidationError:
            step = msgspec.convert(_normalised(jsons.loads(line)), Step, strict=False)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise ValueError(_common_mistake(line) or str(error).replace("`", "")) from None
    if len(line) > 2 * NESTING and jsons.too_deep([step.args, step.output], 2 * NESTING):
        raise ValueError("it is nested too deeply")
    return step


def _common_mistake(line: bytes) -> str:
    """Names a common mistake in the line, or gives "". The parser gives only a byte position."""
    if line.lstrip().startswith(b"["):
        return "it starts a JSON array (`jq -c '.[]'` makes lines of one)"
    if line.strip() == b"{":
        return "it starts an object of several lines (`jq -c .` joins them)"
    with suppress(ValueError, RecursionError):
        constants: list[str] = []
        json.loads(line, parse_constant=constants.append)
        return f"{constants[0]} is not JSON; write null" if constants else ""
    return ""


def _normalised(data: Json) -> Json:
    """Accepts what other programs write: nulls, numeric ids, epoch times and capitals."""
    if not isinstance(data, dict):
        return data
    data = {k.lower(): v for k, v in data.items() if v is not None or k in ("args", "output")}
    if type(data.get("run_id")) is int:
        data["run_id"] = str(data["run_id"])
    if isinstance(seconds := data.get("ts"), int | float):
        try:
            data["ts"] = timestamp(
                datetime.fromtimestamp(seconds / (1000 if seconds > 1e11 else 1), UTC)
            )
        except (OverflowError, OSError):
            raise ValueError("ts is out of range") from None
    for key in ("kind", "effect", "source"):
        if isinstance(data.get(key), str):
            data[key] = data[key].lower()
    return data


def read(
    path: Path,
    warn: Callable[[str], object] | None = None,
    restore: Callable[[bytes], bytes] = bytes,
) -> list[Run]:
    """The runs in a trace file, in the order of their first lines.

    A step whose `ts` is no time is kept, and `warn` is told where the first such step is.
    `restore` puts back into a line the values that are stored apart.
    """
    untimed: list[int] = []
    runs: dict[str, dict[int, Step]] = {}
    for number, line in lines.numbered(path):
        try:
            step = decode(restore(line))
            steps = runs.get(step.run_id) or runs.setdefault(step.run_id, {})
            if steps.setdefault(step.step, step) != step:
                raise ValueError(f"run {step.run_id} already has another step {step.step}")
        except ValueError as error:
            raise RetapeError(
                f"{path}, line {number} is not a trace step: {error}. Each line is a JSON object "
                "with run_id, step, tool, args, output_sha, tokens and ts."
            ) from None
        if warn and step.ts and not _is_time(step.ts):
            untimed.append(number)
    if warn and untimed:
        more = f" (and {len(untimed) - 1:,} more)" if untimed[1:] else ""
        warn(
            f"{path}, line {untimed[0]}{more}: ts is not a time, so the step is read without one. "
            "Write it as in 2026-03-02T09:30:00Z."
        )
    return [assemble(run_id, steps.values()) for run_id, steps in runs.items()]


def _is_time(text: str) -> bool:
    try:
        moment(text)
    except ValueError:
        return False
    return True


def assemble(run_id: str, steps: Iterable[Step]) -> Run:
    ordered = sorted(steps, key=attrgetter("step"))
    return Run(run_id, ordered, replayed=any(s.source in ("cassette", "miss") for s in ordered))
