"""A conversation with parallel tool calls, spelled in each dialect, and its replay."""

import json
from types import SimpleNamespace

from retape.cassettes.model import Header, Outcome
from retape.cassettes.settings import Settings
from retape.replayer.findings.judgement import judge
from retape.replayer.report import report
from tests.support.builders import NOON, cassette, playing, request, response

# A call is (id, name, arguments). A result is (id, name, content, whether it is an error).


def _chat(calls, results):
    asked = [
        {"id": i, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for i, name, args in calls
    ]
    message = {"role": "assistant", "tool_calls": asked}
    items = [{"role": "tool", "tool_call_id": i, "content": value} for i, _, value, _ in results]
    return {"choices": [{"message": message}]}, [message, *items]


def _responses(calls, results):
    asked = [
        {"type": "function_call", "call_id": i, "name": name, "arguments": json.dumps(args)}
        for i, name, args in calls
    ]
    items = [
        {"type": "function_call_output", "call_id": i, "output": value}
        | ({"status": "failed"} if failed else {})
        for i, _, value, failed in results
    ]
    return {"output": asked}, [*asked, *items]


def _anthropic(calls, results):
    asked = [{"type": "tool_use", "id": i, "name": name, "input": args} for i, name, args in calls]
    blocks = [
        {"type": "tool_result", "tool_use_id": i, "content": value}
        | ({"is_error": True} if failed else {})
        for i, _, value, failed in results
    ]
    message = {"role": "assistant", "content": asked}
    return message, [message, {"role": "user", "content": blocks}]


def _gemini(calls, results):
    asked = [{"functionCall": {"name": name, "args": args}} for _, name, args in calls]
    parts = [
        {"functionResponse": {"name": name, "response": {"error" if failed else "result": value}}}
        for _, name, value, failed in results
    ]
    message = {"role": "model", "parts": asked}
    return {"candidates": [{"content": message}]}, [message, {"role": "user", "parts": parts}]


def _bedrock(calls, results):
    asked = [{"toolUse": {"toolUseId": i, "name": name, "input": args}} for i, name, args in calls]
    blocks = [
        {
            "toolResult": {"toolUseId": i, "content": [{"json": value}]}
            | ({"status": "error"} if failed else {})
        }
        for i, _, value, failed in results
    ]
    message = {"role": "assistant", "content": asked}
    return {"output": {"message": message}}, [message, {"role": "user", "content": blocks}]


DIALECTS = {
    "chat": ("/v1/chat/completions", "messages", _chat),
    "responses": ("/v1/responses", "input", _responses),
    "anthropic": ("/v1/messages", "messages", _anthropic),
    "gemini": ("/v1/models/m:generateContent", "contents", _gemini),
    "bedrock": ("/model/m/converse", "messages", _bedrock),
}


def conversation(turns, dialect="chat", prompt="help"):
    """(URL, request body, answer) for each model call. A turn is (calls, results)."""
    path, field, spell = DIALECTS[dialect]
    history, found = [{"role": "user", "content": prompt}], []
    for calls, results in [*turns, ([], [])]:
        answer, items = spell(calls, results)
        found.append((f"https://model.test{path}", {"model": "m", field: history}, answer))
        history = [*history, *items]
    return found


def recording(calls):
    return cassette((request(body, url), response(answer)) for url, body, answer in calls)


def replay(recorded, sent, settings=None, exit_code=0, **options):
    """The agent stops at its first miss."""
    settings = settings or Settings()
    player = playing(recording(recorded), settings, **options)
    for url, body, _ in sent:
        if player.answer("POST", url, (), json.dumps(body).encode()).response.status != 200:
            break
    judged = judge(player, Header("new", NOON), Outcome(exit_code))
    runs = [player.baseline, judged.run]
    result = report(judged.findings, runs, "fatal", tools=settings.tools)
    found = [(f.pattern, f.severity, f.tool) for f in result.findings if not f.caused_by]
    return SimpleNamespace(report=result, roots=found, runs=runs, player=player)
