import gzip
import json
import threading

import pytest

from retape.cassettes.settings import Explain, Settings
from retape.cassettes.traces.steps import Step
from retape.proxy.outbound import client
from retape.proxy.outbound.policy import OutboundPolicy
from retape.replayer.json_changes import Change
from retape.replayer.report import Advice, Finding, Text, report
from retape.reports.explain import explain, input_tokens

KEY = "k3y-of-the-endpoint-91"
LABEL = {"id": 0, "pattern": "stale", "severity": "expected", "fix": "Pass the page on."}


def finding(tool="search", args=None, changes=(), message="It changed.", **more):
    step = Step("run", 1, tool, args or {}, "00")
    return Finding("changed", "fatal", tool, [step], Text(message), list(changes), **more)


def completion(content):
    text = content if isinstance(content, str) else json.dumps({"findings": content})
    return {"choices": [{"message": {"content": text}}], "usage": {"total_tokens": 1234}}


def explained(server, route, findings=None, environ=None, **options):
    server.routes["/v1/chat/completions"] = route
    result = report([finding()] if findings is None else findings, [], "fatal")
    settings = Settings(explain=Explain(f"{server.url}/v1", "small", "LLM", **options))
    return result, explain(result, settings, {"LLM": KEY, **(environ or {})})


def question(server):
    [(_, _, body)] = server.calls
    return [message["content"] for message in json.loads(body)["messages"]]


@pytest.mark.parametrize(
    "wrapping", ["%s", "Here [1] it is:\n```json\n%s\n```", '<think>{"id": 0}</think>%s']
)
def test_labels_are_shown_with_their_cost_and_leave_the_verdict_alone(plain_origin, wrapping):
    def route(call):
        assert call.headers["Authorization"] == f"Bearer {KEY}"
        return completion(wrapping % json.dumps({"findings": [LABEL]}))

    result, warning = explained(plain_origin, route)
    assert warning is None
    assert result.findings[0].advice == Advice("stale", "expected", "Pass the page on.")
    assert result.notes == ["1 of 1 finding model-labelled by small, 1,234 tokens spent"]
    assert result.to_json()["summary"]["explain"]["tokens"] == 1234
    assert not result.passed


def test_each_label_is_validated_redacted_and_cut(plain_origin):
    faults = [{"pattern": "fine"}, {"severity": ["fatal"]}, {"fix": 3}, {"id": -1}, {"id": 99}]
    labels = [LABEL | {"id": n} | fault for n, fault in enumerate(faults)]
    labels.append(LABEL | {"id": 5, "fix": f"\x1b[2J\ud800 {KEY} " + "and so on " * 900})
    findings = [finding() for _ in range(6)]
    _, warning = explained(plain_origin, lambda _: completion(labels), findings)
    assert "5 of 6" in warning
    assert [f.advice for f in findings[:5]] == [None] * 5
    fix = findings[5].advice.fix
    assert fix.isprintable() and len(fix) <= 300 and KEY not in fix


def test_no_secret_is_sent_whole_or_in_part(plain_origin):
    token, late = "ghp_" + "aB3dE6gH9j" * 3 + "kL2mN5", "q7Zp2Lx9Vt4Rb8Nc"
    findings = [
        finding(message=f"Sent {late}.", changes=[Change(("password",), "hunter2", "hunter3")]),
        finding(args={"api_key": late}, changes=[Change(("a",), 1, ["x" * 140 + " " + token])]),
        finding(message="x" * 380 + f" {KEY}"),
    ]
    explained(plain_origin, lambda _: completion([]), findings)
    sent = question(plain_origin)[1]
    assert len(sent.split("\n")) == 3
    assert [part for part in ("hunter", token[:10], late, KEY[:8]) if part in sent] == []


def test_the_budget_goes_to_root_causes_first(plain_origin):
    first = finding("first", message="é" * 5000)
    findings = [first, *(finding("later", caused_by=first) for _ in range(300)), finding("last")]
    result, _ = explained(plain_origin, lambda _: completion([]), findings, max_input_tokens=500)
    prompt, sent = question(plain_origin)
    assert len((prompt + sent).encode()) <= 1500
    tools = [json.loads(line)["tool"] for line in sent.split("\n")]
    assert tools[:3] == ["first", "last", "later"]
    assert f"{302 - len(tools)} did not fit" in result.notes[0]


BAD_ENDPOINTS = {
    "answered 401": lambda call: call.reply({"error": {"message": f"bad key {KEY}"}}, 401),
    "answered 307": lambda call: call.reply(b"", 307, {"Location": "/elsewhere"}),
    "answered 503": lambda call: call.reply(b"", 503, {"Retry-After": "0"}),
    "not a chat completion": lambda call: call.reply(b"<html>"),
    "longer than": lambda call: call.stream(iter(lambda: b"x" * 65536, None)),
    "closed connection": lambda call: call.disconnect(),
    "no valid label": lambda _: completion("Well, " + "[" * 100_000),
}


@pytest.mark.parametrize("reason", BAD_ENDPOINTS)
def test_a_bad_endpoint_costs_one_call_and_one_warning(plain_origin, reason):
    result, warning = explained(plain_origin, BAD_ENDPOINTS[reason])
    assert reason in warning and KEY not in warning
    assert len(plain_origin.calls) == 1
    assert result.findings[0].advice is None


@pytest.mark.parametrize("start", [b"X-Slow: ", b"Content-Length: 99999\r\n\r\n"])
def test_the_deadline_holds_against_a_trickle(plain_origin, start):
    over = threading.Event()

    def route(call):
        call.wfile.write(b"HTTP/1.1 200 OK\r\n" + start)
        while not over.wait(0.02):
            call.wfile.write(b" ")
        call.disconnect()

    _, warning = explained(plain_origin, route, timeout_s=0.3)
    over.set()
    assert "within 0.3 s" in warning


def test_no_call_is_made_without_findings_settings_or_the_key(plain_origin):
    assert explained(plain_origin, None, [])[1] is None
    assert "Set LLM" in explained(plain_origin, None, environ={"LLM": ""})[1]
    assert "url and model" in explain(report([finding()], [], "fatal"), Settings(), {})
    assert plain_origin.connections == 0


def test_tls_is_verified_against_ssl_cert_file(origin, certificate):
    def warning(**environ):
        return explained(origin, lambda _: completion([LABEL]), environ=environ)[1]

    assert "certificate verify failed" in warning()
    assert "SSL_CERT_FILE" in warning(SSL_CERT_FILE=str(certificate.with_name("absent")))
    assert origin.calls == []
    assert warning(SSL_CERT_FILE=str(certificate)) is None


def test_requests_follow_the_proxy_variables_and_bodies_come_back_raw(plain_origin):
    packed, signed = gzip.compress(b"hello"), []

    def route(call):
        signed.append(call.headers["Proxy-Authorization"])
        call.reply(packed, 201, {"Content-Encoding": "gzip"})

    plain_origin.routes["*"] = route
    url = f"{plain_origin.url}/a"
    proxied = {"HTTP_PROXY": plain_origin.url.replace("//", "//u:p@")}
    for environ in (proxied, proxied | {"NO_PROXY": "other.test, localhost"}):
        response = client.Client(OutboundPolicy(environ)).send("GET", url, (), b"", timeout_s=30)
        assert (response.status, response.reason, response.body) == (201, "Created", packed)
    assert [path for _, path, _ in plain_origin.calls] == [url, "/a"]
    assert signed == ["Basic dTpw", None]


@pytest.mark.installed
def test_the_command_shows_advice_and_keeps_its_exit_status(project, origin):
    step = {"run_id": "r", "tool": "search", "args": {}, "output_sha": "ab", "tokens": 0, "ts": ""}
    project.write("t.jsonl", "\n".join(json.dumps(step | {"step": n}) for n in (1, 2)))
    project.write("retape.toml", f'[explain]\nurl = "{origin.url}/v1"\nmodel = "small"')
    origin.routes["*"] = lambda _: completion([LABEL])
    shown = project.retape("check", "t.jsonl", "--explain", status=1).stdout
    assert "Pass the page on." in shown and "1,234 tokens spent" in shown

    origin.routes["*"] = lambda call: call.reply(b"", 500)
    result = project.retape("check", "t.jsonl", "--explain", "--json", "--fail-on", "fatal")
    assert result.stderr.count("warning") == 1
    assert json.loads(result.stdout)["verdict"] == "pass"


def test_the_default_budget_leaves_room_for_the_answer_in_the_context_of_ollama():
    ollama = "http://localhost:11434/v1"
    assert input_tokens(Explain(ollama)) == 2400
    assert input_tokens(Explain(ollama, max_input_tokens=20_000)) == 20_000
    assert input_tokens(Explain("https://example.com/v1")) == 6000
