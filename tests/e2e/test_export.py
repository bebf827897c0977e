import base64
import json
from pathlib import Path

import httpx
import pytest
import requests
import vcr
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from retape.cassettes.files import reader
from retape.cassettes.model import Exchange, Failure
from tests.support.builders import exchanges, request, response, stream, written

SAMPLE = Path(__file__).parents[2] / "cassettes" / "samples" / "triage.jsonl"
KEY = "k7Qm2xV9pL4zR8tW1nB6"


def spans_in(text):
    """Parsed by OpenTelemetry's own classes. OTLP spells ids in hex, and protobuf in base64."""

    def ids(item):
        for key in item.keys() & {"traceId", "spanId", "parentSpanId"}:
            assert len(item[key]) == (32 if key == "traceId" else 16)
            item[key] = base64.b64encode(bytes.fromhex(item[key])).decode()
        return item

    parsed = json_format.ParseDict(json.loads(text, object_hook=ids), ExportTraceServiceRequest())
    return list(parsed.resource_spans[0].scope_spans[0].spans)


def facts(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


def foreign_trace(project, steps):
    line = {"run_id": "1", "tool": "find", "args": {"api_key": KEY}, "output_sha": "ab"}
    line |= {"tokens": 0, "ts": "2026-03-02T12:00:00Z", "output": f"sent {KEY}"}
    project.write("t.jsonl", "\n".join(json.dumps(line | {"step": n + 1}) for n in range(steps)))


@pytest.mark.installed
def test_vcrpy_replays_an_export_with_body_matching(project, plain_origin):
    url, kind = f"{plain_origin.url}/a", {"Content-Type": "application/json"}
    items = exchanges(
        [
            (request({"q": "é"}, url, headers=kind), response(b"\xff\x00")),
            (request({"q": 2}, url, headers=kind), stream(b"data: 1\n\n", b"data: 2\n\n")),
        ]
    )
    written(project.cassette(), [*items, Exchange(request(), error=Failure("disconnect"), order=3)])
    result = project.retape("export", "run", "--format", "vcr", "-o", "out/run.yaml")
    assert "no whole response: left out (1 exchange)" in result.stderr

    options = {"record_mode": "none", "match_on": ["method", "uri", "body"]}
    for client in (requests, httpx):
        with vcr.use_cassette(project.path / "out/run.yaml", **options):
            assert client.post(url, json={"q": 2}).text == "data: 1\n\ndata: 2\n\n"
            with pytest.raises(vcr.errors.CannotOverwriteExistingCassetteException):
                client.post(url, json={"q": 3})
            assert client.post(url, json={"q": "é"}).content == b"\xff\x00"
    assert plain_origin.calls == []


def test_an_export_never_replaces_a_cassette(project):
    before = written(project.cassette(), exchanges([(request(), response())]))
    result = project.retape("export", "run", "--format", "har", "-o", project.cassette(), status=2)
    assert "is a cassette" in result.stderr
    assert reader.read(project.cassette()) == before


@pytest.mark.installed
def test_spans_carry_the_genai_names_and_the_graph(project):
    text = project.retape("export", SAMPLE, "--format", "otlp").stdout
    assert text == project.preloaded.retape("export", SAMPLE, "--format", "otlp").stdout
    assert "arguments" not in text
    (root, *spans), steps = spans_in(text), project.steps(SAMPLE)
    number = {span.span_id: n for n, span in enumerate([root, *spans])}
    assert len(number) == len(steps) + 1 and not root.parent_span_id
    assert {step["kind"] for step in steps} == {"model", "tool", "http"}
    for step, span in zip(steps, spans, strict=True):
        parent, links = number[span.parent_span_id], {number[k.span_id] for k in span.links}
        assert links == set(step["parents"]) - {parent}
        assert root.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        if step["kind"] == "model":
            assert (span.name, parent) == (f"chat {step['tool']}", 0)
            assert facts(span)["gen_ai.usage.input_tokens"] == step["usage"]["input"]
            assert facts(span)["gen_ai.provider.name"] == "openai"
        elif step["kind"] == "tool":
            assert (span.name, parent) == (f"execute_tool {step['tool']}", step["parents"][0])
            assert facts(span)["gen_ai.tool.call.id"] == step["call_id"]
        else:
            assert parent == step["within"]


def test_another_programs_trace_is_posted_in_batches_redacted(project, plain_origin):
    foreign_trace(project, 600)
    teams = []
    plain_origin.routes["/v1/traces"] = lambda call: teams.append(call.headers["X-Team"]) or {}
    command = ("export", "t.jsonl", "--format", "otlp", "--content", "--endpoint", plain_origin.url)
    result = project.retape(*command, env={"OTEL_EXPORTER_OTLP_HEADERS": "a=b, x-team=red%20one"})
    assert (result.stdout, result.stderr, teams) == ("", "sent 601 spans\n", ["red one"] * 2)
    spans = [span for _, _, body in plain_origin.calls for span in spans_in(body)]
    assert len(spans) == 601 and KEY not in str(plain_origin.calls)
    assert facts(spans[1])["gen_ai.tool.call.result"] == '"sent __REDACTED_API_KEY__"'


@pytest.mark.parametrize(
    ("status", "body", "saying"),
    [
        (401, {"message": f"bad key {KEY}x"}, "OTEL_EXPORTER_OTLP_HEADERS"),
        (200, {"partialSuccess": {"rejectedSpans": "2", "errorMessage": "old"}}, "rejected 2"),
    ],
)
def test_refused_spans_are_an_error_of_one_line(project, plain_origin, status, body, saying):
    project.write("t.jsonl", '{"run_id":"1","step":1,"tool":"t","args":{},"output_sha":"ab"}')
    plain_origin.routes["/own"] = lambda call: call.reply(body, status)
    command = ("export", "t.jsonl", "--format", "otlp", "--endpoint", f"{plain_origin.url}/own")
    headers = {"OTEL_EXPORTER_OTLP_HEADERS": f"authorization=Bearer%20{KEY}x"}
    (line,) = project.retape(*command, env=headers, status=2).stderr.splitlines()
    assert saying in line and KEY not in line


def test_a_folder_is_imported_as_a_tree_past_its_bad_files(project):
    def tape(url):
        return json.dumps([{"request": {"method": "GET", "uri": url}, "response": {"status": 200}}])

    project.write("old/a/bad.yaml", "interactions: 'half")
    for name in ("a/one.yaml", "b/one.yaml", "twin.yaml", "twin.json"):
        project.write(f"old/{name}", tape("https://shop.test/?api_key=REDACTED"))
    project.write("old/b/blank.yml", tape("https://shop.test/users/<REDACTED>/cart"))
    project.write("old/notes.txt", "no cassette")

    said = project.retape("import", "old", status=2).stderr
    made = sorted(str(f.relative_to(project.path)) for f in project.path.rglob("*.jsonl"))
    assert made == ["cassettes/a/one.jsonl", "cassettes/b/blank.jsonl", "cassettes/b/one.jsonl"]
    assert said.endswith("imported 3 files with 3 exchanges -> cassettes; 3 failed\n")
    assert "bad.yaml, line 1" in said and said.count("would become") == 2
    assert said.count("can never match") == 1

    project.retape("import", "old/b", "--beside")
    assert (project.path / "old/b/one.jsonl").exists()
