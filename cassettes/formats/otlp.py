"""Turns runs into OTLP/JSON spans, with OpenTelemetry's GenAI names."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import msgspec

from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.formats.losses import Losses
from retape.cassettes.http.intake import DEFAULT_PORTS
from retape.cassettes.model import Json
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.traces import mcp_steps
from retape.cassettes.traces.steps import Run, Step

type Span = dict[str, Json]

# Values of OTLP's SpanKind and StatusCode enums.
_INTERNAL, _CLIENT, _ERROR = 1, 3, 2
_MAX_INT64 = 2**63 - 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PROVIDERS = {
    "anthropic": "anthropic",
    "bedrock-converse": "aws.bedrock",
    "cohere-chat": "cohere",
    "cohere-chat-v1": "cohere",
    "gemini": "gcp.gemini",
    "ollama-chat": "ollama",
    "ollama-generate": "ollama",
    "openai-chat": "openai",
    "openai-completions": "openai",
    "openai-responses": "openai",
}
_OPERATIONS = {
    "embeddings": "embeddings",
    "gemini": "generate_content",
    "ollama-generate": "text_completion",
    "openai-completions": "text_completion",
    "rerank": "rerank",
}
_USAGE = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cached": "gen_ai.usage.cache_read.input_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
}


def encode(spans: Iterable[Span], service: str, version: str) -> bytes:
    """One ExportTraceServiceRequest, on one line."""
    scope = {"scope": {"name": "retape", "version": version}, "spans": list(spans)}
    resource = {"attributes": _attributes({"service.name": service})}
    request = {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}
    return jsons.encode(request) + b"\n"


def spans(
    run: Run, redactor: Redactor, content: bool, now: datetime, losses: Losses
) -> Iterator[Span]:
    """A root span, then one for each step. `now` dates a run that has no times of its own."""
    # Another program's trace is unredacted, and a later step may reveal that an earlier value is a
    # secret. So the redactor sees every step before any span is made.
    for step in run.steps:
        redactor.value(
            [step.tool, step.args, None if step.output is msgspec.UNSET else step.output]
        )
    # Other programs number their runs from 1, so the run id alone would merge unrelated traces.
    trace_id = jsons.sha([run.id, [[s.ts, s.output_sha] for s in run.steps[:1]]])[:32]

    def span_id(number: int | None) -> str:
        return jsons.sha([trace_id, number])[:16]

    def span(
        number: int | None, name: str, kind: int, times: tuple[int, int], fields: Span
    ) -> Span:
        fields = {k: redactor.text(v) if isinstance(v, str) else v for k, v in fields.items()}
        return {
            "traceId": trace_id,
            "spanId": span_id(number),
            "name": redactor.text(name),
            "kind": kind,
            "startTimeUnixNano": str(times[0]),
            "endTimeUnixNano": str(times[1]),
            "attributes": _attributes(fields),
            "status": {"code": _ERROR} if fields.get("error.type") else {},
        }

    times = list(_times(run, now, losses))
    periods = times or [(_nanoseconds(now),) * 2]
    fields: Span = {"gen_ai.operation.name": "invoke_agent", "retape.run_id": run.id}
    if run.outcome:
        fields["process.exit.code"] = run.outcome.exit_code
        fields["error.type"] = None if run.outcome.passed else "agent_failed"
    run_period = min(periods)[0], max(end for _, end in periods)
    yield span(None, "invoke_agent", _INTERNAL, run_period, fields)

    counted = {step.step for step in run.counted}
    for step, period in zip(run.steps, times, strict=True):
        name, kind, fields = _describe(step)
        fields |= _address(run, step, content)
        if step.step not in counted:
            del fields["gen_ai.operation.name"]  # The parent span is the same tool call.
        step_span = span(step.step, name, kind, period, fields)
        if content:
            step_span["attributes"] += _attributes(_content(step, redactor))
        else:
            losses.add("arguments and results are left out; --content includes them", "step")
        caller = step.parents[0] if step.call_id is not None and step.parents else None
        # Only an earlier step can be a parent, which rules out cycles.
        earlier = (n for n in (caller, step.within) if n in run.numbered and (n or 0) < step.step)
        parent = next(earlier, None)
        links = [n for n in dict.fromkeys(step.parents) if n != parent and n in run.numbered]
        yield step_span | {
            "parentSpanId": span_id(parent),
            "links": [{"traceId": trace_id, "spanId": span_id(number)} for number in links],
        }


def _describe(step: Step) -> tuple[str, int, Span]:
    """The name, kind and attributes of the step's span."""
    fields: Span = {
        "retape.step": step.step,
        "retape.effect": step.effect,
        "retape.source": step.source,
        "retape.args_sha": step.args_sha,
        "retape.output_sha": step.output_sha,
        "retape.schema": step.schema,
        "retape.tokens": step.tokens or None,
        "http.response.status_code": step.status if isinstance(step.status, int) else None,
        "error.type": str(step.status) if step.failed else None,
    }
    usage = step.usage or {}
    fields |= {name: usage[key] for key, name in _USAGE.items() if type(usage.get(key)) is int}
    is_mcp = step.api == mcp_steps.API
    if step.kind == "model":
        operation = _OPERATIONS.get(step.api or "", "chat")
        fields["gen_ai.operation.name"] = operation
        fields["gen_ai.provider.name"] = _PROVIDERS.get(step.api or "", step.api)
        fields["gen_ai.request.model"] = step.tool
        return f"{operation} {step.tool}", _CLIENT, fields
    if step.kind == "tool":
        fields["gen_ai.operation.name"] = "execute_tool"
        fields["gen_ai.tool.name"] = step.tool
        fields["gen_ai.tool.call.id"] = step.call_id or None
        fields["mcp.method.name"] = "tools/call" if is_mcp else None
        return f"execute_tool {step.tool}", _CLIENT if is_mcp else _INTERNAL, fields
    method, _, target = step.tool.partition(" ")
    if target:
        fields["mcp.method.name" if is_mcp else "http.request.method"] = method
    return step.tool, _CLIENT, fields


def _address(run: Run, step: Step, content: bool) -> Span:
    """Where a call went. The query holds arguments, so it is part of the content."""
    if run.cassette and step.step in run.exchanges:
        url = run.cassette.exchanges[run.exchanges[step.step]].request.url
    elif step.kind == "http" and step.api is None:
        url = "//" + step.tool.partition(" ")[2]  # A trace keeps the host, but not the scheme.
    else:
        return {}
    try:
        parts = urlsplit(url)
        port = parts.port or DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return {}
    if parts.scheme and parts.scheme not in DEFAULT_PORTS:
        return {}
    host, query = parts.netloc.rpartition("@")[2], parts.query if content else ""
    full = parts._replace(netloc=host, query=query, fragment="").geturl() if parts.scheme else None
    return {"server.address": parts.hostname, "server.port": port, "url.full": full}


def _content(step: Step, redactor: Redactor) -> Span:
    # `gen_ai.input.messages` has a schema of its own, which a provider's JSON does not follow.
    prefix = "gen_ai.tool.call" if step.kind == "tool" else "retape"
    values = {f"{prefix}.arguments": step.args, f"{prefix}.result": step.output}
    return {k: jsons.spell(redactor.value(v)) for k, v in values.items() if v is not msgspec.UNSET}


def _times(run: Run, now: datetime, losses: Losses) -> Iterator[tuple[int, int]]:
    """Each step's start and end, in nanoseconds since the epoch."""
    starts = [_start(step) for step in run.steps]
    last = next(filter(None, starts), _nanoseconds(now))
    for step, start in zip(run.steps, starts, strict=True):
        if start is None:
            losses.add(
                "a span needs a time: where `ts` gives none, it has a neighbour's or now", "step"
            )
        last = start or last
        yield last, last + round(min(max(0, (step.latency_ms or 0) * 1e6), 1e18))


def _start(step: Step) -> int | None:
    try:
        start = _nanoseconds(moment(step.ts))
    except (ValueError, OverflowError):
        return None
    return start if 0 < start <= _MAX_INT64 else None


def _nanoseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1) * 1000


def _attributes(fields: Span) -> list[Json]:
    def typed(value: Json) -> Json:
        is_int64 = isinstance(value, int) and abs(value) <= _MAX_INT64
        return {"intValue" if is_int64 else "stringValue": str(value)}

    return [{"key": k, "value": typed(v)} for k, v in fields.items() if v is not None]
