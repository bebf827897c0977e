"""Parses the body of a request into validated, redacted steps."""

import gzip
import io
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.limits import MIB
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.steps import Step
from retape.collector.contract import BODY_BYTES, LARGEST_INTEGER, RUN_ID_BYTES, RefusedError
from retape.collector.redaction import StepRedactor

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BOM = b"\xef\xbb\xbf"
_ANY_JSON = msgspec.json.Decoder(msgspec.Raw)


class Line(NamedTuple):
    """A redacted step, kept as JSON text, which takes far less memory than the parsed objects."""

    number: int
    run_id: str
    step: int
    tool: str
    tokens: int
    started_us: int | None
    text: bytes


def check_size(size: int) -> None:
    if size > BODY_BYTES:
        raise RefusedError(
            413, f"the body is over the limit of {BODY_BYTES // MIB} MiB. Send smaller batches."
        )


def check_run_id(run_id: str, line: int | None = None, field: str = "run_id") -> None:
    # Clients resolve dots in a URL's path, so such a run could never be fetched.
    if run_id in ("", ".", "..") or len(run_id.encode()) > RUN_ID_BYTES:
        raise RefusedError(422, f"{field} should be 1 to {RUN_ID_BYTES} bytes, not . or ..", line)


def decompress(body: bytes, encoding: str) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "x-gzip"):
        raise RefusedError(415, "the only Content-Encoding understood is gzip.")
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise RefusedError(400, "the body is not whole gzip data.") from None
    check_size(len(body))
    return body


def parse(body: bytes, redactor: StepRedactor) -> list[Line]:
    """Raises RefusedError for the first line that is not a step."""
    lines = []
    for number, text in _numbered_lines(body.removeprefix(_BOM)):
        try:
            step = trace_file.decode(text)
        except ValueError as error:
            raise RefusedError(
                422 if _is_json(text) else 400,
                f"not a trace step: {redactor.text(str(error))[:200]}. Each line is a JSON "
                "object with run_id, step, tool, args, output_sha, tokens and ts.",
                number,
            ) from None
        check_run_id(step.run_id, number)
        if max(abs(step.step), abs(step.tokens)) > LARGEST_INTEGER:
            raise RefusedError(422, "step and tokens should each fit in 64 bits.", number)
        if step.usage and jsons.too_deep(step.usage):
            raise RefusedError(422, "usage is nested too deeply.", number)
        step = redactor.step(step)
        encoded = jsons.encode(step)
        lines.append(
            Line(number, step.run_id, step.step, step.tool, step.tokens, _time_us(step), encoded)
        )
    if not lines:
        raise RefusedError(400, "the body is empty. Send JSON Lines, or one JSON object.")
    return lines


def same_step(left: bytes, right: bytes) -> bool:
    """Whether two stored lines are the same step, ignoring key order and time zone."""

    def canonical(text: bytes) -> bytes:
        step = trace_file.decode(text)
        us = _time_us(step)
        fields = msgspec.to_builtins(step, enc_hook=repr)
        return jsons.dumps(fields | {"ts": step.ts if us is None else us})

    return left == right or canonical(left) == canonical(right)


def microseconds(time: datetime) -> int:
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - EPOCH) // timedelta.resolution


def _time_us(step: Step) -> int | None:
    try:
        return microseconds(moment(step.ts).astimezone(UTC))
    except (ValueError, OverflowError):
        return None


def _numbered_lines(body: bytes) -> Iterator[tuple[int, bytes]]:
    if _is_json(body):  # The body is a single object, which may span several lines.
        yield body.count(b"\n", 0, len(body) - len(body.lstrip())) + 1, body
        return
    for number, line in enumerate(io.BytesIO(body), 1):
        if text := line.removeprefix(_BOM).strip():
            yield number, text


def _is_json(text: bytes) -> bool:
    try:
        _ANY_JSON.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return True
