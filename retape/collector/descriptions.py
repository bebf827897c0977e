"""What the API's reference says about each field of a run and of a step."""

from retape.cassettes.limits import MIB
from retape.collector.contract import FINDINGS_BYTES, LABEL_CHARS, RUN_ID_BYTES, SCENARIO_CHARS

RUN_FIELDS = {
    "exit_code": "The agent's exit status, or null if it is not known.",
    "replayed": "Whether the run is a replay.",
    "label": f"The run's name in lists, of at most {LABEL_CHARS} characters.",
    "verdict": "How a replay was judged. Null for a run that has no verdict.",
    "cause": f"The first root cause of a failure, cut at {LABEL_CHARS} characters.",
    "baseline": "The id of the run that this one was judged against, or null.",
    "scenario": f"The name of the run's cassette, cut at {SCENARIO_CHARS} characters.",
    "findings": "The findings of a replay's JSON report. The first ones are kept, up to "
    f"{FINDINGS_BYTES // MIB} MiB.",
}

STEP_FIELDS = {
    "run_id": f"The id of the step's run, of 1 to {RUN_ID_BYTES} bytes.",
    "step": "The step's position in its run, by start order.",
    "tool": "The name of the tool or model. For plain HTTP, the method, host and path.",
    "args": "The call's arguments. For a model call, what is new since the call it continues.",
    "output_sha": "The SHA-256 of the output. An abbreviated hash compares by prefix.",
    "tokens": "The tokens that the provider reported, or else 0.",
    "ts": "When the step started, in RFC 3339.",
    "kind": "Whether the step is a model call, a tool call or plain HTTP.",
    "args_sha": "The SHA-256 of the tool's name and its whole arguments.",
    "output": "The parsed response, or a summary of one that is binary or large.",
    "schema": "A fingerprint of the output's shape, then @ and the API's version if it is known.",
    "effect": "Whether the call reads or writes.",
    "parents": "The numbers of the steps that this one depends on.",
    "latency_ms": "How long the call took, in milliseconds.",
    "status": "The HTTP status, ok, error, or the kind of failure.",
    "usage": "The counts of input, output, cached and reasoning tokens.",
    "source": "Where the answer came from.",
    "within": "The number of the tool step during which this call was made.",
    "call_id": "The id that a model gave to the tool call that it asked for.",
    "api": "A model call's dialect.",
}
