"""Parses the body of a PUT or a PATCH into validated, redacted and bounded fields of a run."""

from itertools import accumulate, takewhile
from typing import Any

import msgspec

from retape.cassettes import jsons
from retape.collector import batches
from retape.collector.contract import (
    FINDINGS_BYTES,
    LABEL_CHARS,
    SCENARIO_CHARS,
    Changes,
    Ending,
    RefusedError,
)
from retape.collector.redaction import StepRedactor

_TEXT_CHARS = {"label": LABEL_CHARS, "cause": LABEL_CHARS, "scenario": SCENARIO_CHARS}


def parse(body: bytes, kind: type[Ending | Changes], redactor: StepRedactor) -> dict[str, Any]:
    """The fields to store, by name. An `Ending` gives all of its fields, `Changes` those sent."""
    try:
        sent = msgspec.json.Decoder(kind, float_hook=jsons.number).decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        status = 422 if isinstance(error, msgspec.ValidationError) else 400
        reason, names = redactor.text(str(error))[:200], ", ".join(kind.__struct_fields__)
        raise RefusedError(status, f"{reason}. Send a JSON object with any of {names}.") from None
    fields = {k: v for k, v in msgspec.structs.asdict(sent).items() if v is not msgspec.UNSET}
    for name in fields.keys() & _TEXT_CHARS:
        # Redaction comes first, because a secret that is cut in two is not recognised.
        fields[name] = redactor.text(fields[name])[: _TEXT_CHARS[name]]
    if fields.get("baseline") is not None:
        batches.check_run_id(fields["baseline"], field="baseline")
    if "findings" in fields:
        fields["findings"] = _findings(fields["findings"], redactor)
    return fields


def _findings(findings: list[Any], redactor: StepRedactor) -> list[Any]:
    if jsons.too_deep(findings):
        raise RefusedError(422, "findings are nested too deeply.")
    totals = accumulate(len(jsons.encode(finding)) + 1 for finding in findings)
    fitting = sum(1 for _ in takewhile(lambda total: total <= FINDINGS_BYTES, totals))
    return list(redactor.value(findings[:fitting]))
