"""The limits, errors and types that the collector and its clients share."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import attrs
import msgspec
from msgspec import UNSET, Meta, UnsetType

from retape.cassettes.errors import RetapeError
from retape.cassettes.limits import MIB
from retape.cassettes.model import Outcome
from retape.cassettes.traces import trace_file
from retape.cassettes.traces.steps import Run, Step

TOKEN_VARIABLE = "RETAPE_COLLECTOR_TOKEN"
READ_TOKEN_VARIABLE = "RETAPE_COLLECTOR_READ_TOKEN"
BODY_BYTES = 16 * MIB
"""The limit on a request's body, both as sent and after decompression."""
RUN_ID_BYTES = 1024
LABEL_CHARS = 1000
SCENARIO_CHARS = 255
FINDINGS_BYTES = 2 * MIB
LARGEST_INTEGER = 2**63 - 1

_ExitCode = Annotated[int, Meta(ge=-(2**32), le=2**32)]
_Label = Annotated[str, Meta(max_length=LABEL_CHARS)]


class RefusedError(RetapeError):
    """The collector refused a request. `status` is the HTTP status of the refusal."""

    def __init__(self, status: int, message: str, line: int | None = None) -> None:
        super().__init__(message if line is None else f"line {line}: {message}")
        self.status, self.line = status, line


class Ending(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The facts about a finished run that a trace has no field for."""

    exit_code: _ExitCode | None = None
    replayed: bool = False
    label: _Label = ""


class Changes(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """New values for some of a run's fields. A field that is left out keeps its value."""

    exit_code: _ExitCode | UnsetType | None = UNSET
    replayed: bool | UnsetType = UNSET
    label: _Label | UnsetType = UNSET
    verdict: Literal["pass", "fail"] | UnsetType | None = UNSET
    cause: str | UnsetType = UNSET
    baseline: str | UnsetType | None = UNSET
    scenario: str | UnsetType = UNSET
    findings: list[dict[str, Any]] | UnsetType = UNSET


def assemble(run_id: str, steps: Iterable[Step], ending: Ending | None) -> Run:
    run = trace_file.assemble(run_id, steps)
    if ending is None:
        return run
    replayed = run.replayed or ending.replayed
    return attrs.evolve(run, outcome=Outcome(ending.exit_code), replayed=replayed)
