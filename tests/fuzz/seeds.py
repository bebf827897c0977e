"""Sound input, for the mutator to start from."""

import json
import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from retape.cassettes.http import sse
from retape.cassettes.model import FEATURES
from tests.support import models

SAMPLES = Path(__file__).parents[1] / "formats" / "v1"
CASSETTE = SAMPLES / "cassette.jsonl"


def _lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@cache
def cassette():
    """The frozen sample, with the fields that later releases have added."""
    header, *exchanges, last = _lines(CASSETTE)
    header |= {"time_zone": "Europe/Oslo", "random_seed": "17", "features": list(FEATURES)}
    for number, line in enumerate(exchanges):
        line |= {"caller": f"main/{number % 2}", "accepted": number == 2}
    exchanges[1]["response"]["trailers"] = [["X-Checksum", "ab12"]]
    asked = {"method": "CALL", "url": "function:search", "json": {"query": "tea"}}
    called = {"request": asked, "response": {"status": 200, "json": [1]}, "caller": "main"}
    edit = {"before": f"100644 {'a' * 40}", "after": "folder", "modified_ns": 1}
    outcome = last["outcome"] | {
        "exit_code": 1,
        "folders": {"cwd": "/old/shop", "home": "/old"},
        "generated": ["5640bed16a1a1f4bd908198f"],
        "shapes": {"SHOP_API_KEY": "base64"},
        "workspace": {"in_git": True, "branch": "main", "files": {"a.py": edit}},
        "output": {"text": "done in 0.1s", "cut": True},
        "crash": {"type": "KeyError", "message": "'b'", "in_child": False},
    }
    return [header, {"id": "f", "order": 0.5, **called}, *exchanges, {"outcome": outcome}]


@cache
def traces():
    [full] = map(_lines, SAMPLES.glob("runs/*.jsonl"))
    step = {"tool": "search", "output_sha": "ab12", "tokens": 9, "ts": "2026-03-02T12:00:00Z"}
    minimal = [
        {"run_id": run, "step": n, "args": {"page": n // 2, "q": run * (n == 3)}, **step}
        for run in "ab"
        for n in range(1, 5)
    ]
    return full[:5], full[5:], minimal


@cache
def streams():
    """For each dialect, a request's path and the events of its answer."""
    asked = {"model": "m", "messages": [], "input": "", "stream": True}
    call = SimpleNamespace(
        json=asked | {"stream_options": {"include_usage": True}}, stream=b"".join
    )
    found = [
        (path, list(sse.payloads(route(call))))
        for answer in ("It has left.", [("find", {"id": 17}), ("list", {})])
        for path, route in models.routes(models.turns(answer)).items()
    ]
    piece = {"jsonPath": "$.a[0].b", "stringValue": "x"}
    parts = [
        {"text": "Hm.", "thought": True},
        {"functionCall": {"name": "find", "args": {"id": 17}, "willContinue": True}},
        {"functionCall": {"partialArgs": [piece]}},
        {"executableCode": {"code": "1"}},
        {"codeExecutionResult": {"output": "1"}},
    ]
    usage = {"usageMetadata": {"promptTokenCount": 3, "totalTokenCount": 5}}
    gemini = [{"candidates": [{"content": {"parts": [part]}}], **usage} for part in parts]
    blocks = [{"text": "Hm."}, {"toolUse": {"toolUseId": "a", "name": "find", "input": {}}}]
    bedrock = {"output": {"message": {"content": blocks}}, "usage": {"inputTokens": 3}}
    return [*found, ("/models/g:streamGenerateContent", gemini), ("/model/m/converse", [bedrock])]


def _hello(*protocols):
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(protocols)
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="api.test").do_handshake()
    return sent.read()


PAUSE = b"<the client waits for an answer>"
PLACES = [b"[::1]:443", b"[:1", b":443", b"api.test", b"a..test:0", b"x" * 300 + b".test:443",
          b"xn--.test:443", b"u:p@api.test:99999", b"\xc3\xa9.test:443", b"*:80", b"/"]  # fmt: skip
_POST = b"POST /v1/things?a=1 HTTP/1.1\r\nHost: api.test\r\n"
OPENINGS = [
    _hello("http/1.1"),
    _hello("h2"),
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    b"GET /a HTTP/1.1\r\nHost: api.test\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n" * 2,
    _POST + b'Content-Type: application/json\r\nContent-Length: 8\r\n\r\n{"a": 1}',
    _POST + b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
    _POST + b"Content-Encoding: gzip\r\nProxy-Authorization: Basic dTpw\r\n\r\n",
    _POST + b'Content-Length: 40\r\n\r\n{"jsonrpc":"2.0","id":1,"method":"ping"}',
]
