import base64
import json
import re
from itertools import combinations, pairwise
from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from retape.cassettes.http import sse
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from tests.support.builders import URL, exchanges, request, response, stream, written

SECRET = "Zq81xVb20LmNc47KdPw9"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
def store(tmp_path):
    """Writes pairs of request and response. Gives the file's text and its exchanges."""

    def store(*pairs, **options):
        read = written(tmp_path / "a.jsonl", exchanges(pairs), **options)
        assert [path.name for path in tmp_path.rglob("*")] == ["a.jsonl"]
        return (tmp_path / "a.jsonl").read_text(), read.exchanges

    return store


@pytest.mark.parametrize(
    "sent",
    [
        request(headers={"Authorization": f"Bearer {SECRET}"}),
        request(headers={"x-goog-api-key": SECRET}),
        request(headers={"Cookie": f"a=1; sid={SECRET}"}),
        request(url=f"{URL}?token={SECRET}"),
        request(url=f"{URL}?a=1&key={SECRET}"),
        request(url=f"{URL}?X-Amz-Signature={SECRET}"),
        request(url=f"https://me:{SECRET}@api.test/"),
        request({"a": [{"clientSecret": SECRET}]}),
        request(
            {"messages": [{"content": json.dumps({"text": json.dumps({"password": SECRET})})}]}
        ),
        request({"text": str({"api_key": SECRET})}),
        request({"text": f"$ env\nSERVICE_TOKEN={SECRET}\n"}),
        request({"text": f"db:\n  password: {SECRET}\n"}),
        request({"text": f'export API_KEY="{SECRET}"'}),
        request({"text": f"Client(api_key = '{SECRET}')"}),
        request({"text": f"[default]\naws_secret_access_key = {SECRET}"}),
        request({"text": f"> Authorization: Basic {SECRET}"}),
        request(f"<Credentials><SessionToken>{SECRET}</SessionToken></Credentials>".encode()),
        request(f'<wsse:Password Type="text">{SECRET}</wsse:Password>'.encode()),
        request(f"grant_type=authorization_code&a=1&code={SECRET}".encode(), headers=FORM),
        request(url=f"{URL}?code={SECRET}&state=1"),
        request(url=f"{URL}/bot1234567:{SECRET}{SECRET}/send"),
        request(url=f"{URL}/api/webhooks/123456789012/{SECRET}{SECRET}"),
        request({"device_code": SECRET}),
        request({"key": "DB_PASSWORD", "value": SECRET}),
        request({"env": [{"name": "SERVICE_TOKEN", "value": SECRET}]}),
        request({"headers": {"Authorization": [f"Basic {SECRET}"]}}),
        request({"text": json.dumps({"api_keys": ["", SECRET]})}),
        request({"text": f"git clone https://{SECRET}@git.test/a"}),
        request({"text": f"mysql --password {SECRET}"}),
        request({"text": f"use\nsk-{SECRET}"}),
        request({"text": f"ghp_{SECRET}{SECRET}"}),
        request({"text": f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----"}),
        request(f"user=a&password={SECRET}".encode(), headers=FORM),
        request(
            f'--b\r\nContent-Disposition: form-data; name="api_key"\r\n\r\n{SECRET}\r\n'.encode()
        ),
    ],
)
def test_a_secret_is_found_by_its_place_or_shape_and_then_by_its_value(store, sent):
    assert SECRET not in store((sent, response()))[0]
    body = sent.body if isinstance(sent.body, dict | bytes) and sent.body else b""
    echoed = response(body, headers={"X-Url": sent.url, **dict(sent.headers)})
    assert SECRET not in store((request(), echoed))[0]


@pytest.mark.parametrize(
    "body",
    [
        {"max_tokens": 100, "next_page_token": SECRET, "pageToken": SECRET, "id": SECRET},
        {"key": SECRET, "idempotency_key": SECRET, "signature": SECRET, "tokens": SECRET},
        {"reset_password": "true", "is_secret": 1, "token": "0x" + "a1" * 20},
        {"code": "secret: Uint8Array\ntoken = getUserAccessTokenFromRequest2\nlogin <password> -v"},
        {"errors": {"password": ["is too short"]}, "tag": {"name": "commit", "value": SECRET}},
        {"yaml": "secret: my-app-tls-2024-v2", "xml": f"<Key>{SECRET}</Key>"},
        {"url": f"/redeem?code={SECRET}&auth=required", "arn": f"arn:aws:1:secret:{SECRET}"},
        {"logprobs": [{"token": "Implementation"}, {"token": " 2024"}]},
        {"properties": {"password": {"type": "string"}}, "required": ["password"]},
        {"code": "Client(api_key=settings.openai_key2)", "note": "a task-list-of-many-many-things"},
    ],
)
def test_names_that_only_resemble_secrets_are_left_alone(store, body):
    _, (exchange,) = store((request(body), response(body)))
    assert exchange.request.body == json.loads(exchange.response.body) == body


def test_only_secret_looking_variables_are_secret():
    environ = {
        "OPENAI_API_KEY": SECRET,
        "SHORT_TOKEN": "abc",
        "SSH_AUTH_SOCK": "/run/user/1000/agent",
        "KEY_FILE": "keys/production.pem",
        "USE_AUTH": "true",
        "MAX_TOKENS": "100000",
        "TOKEN_URL": "https://api.test/token",
        "SERVICE_CREDENTIALS": "/etc/service/credentials.json",
    }
    redactor = Redactor(Redact(), environ)
    assert list(redactor.variables) == ["OPENAI_API_KEY", "SHORT_TOKEN"]
    text = " ".join(environ.values())
    assert redactor.text(text) == text.replace(SECRET, "__REDACTED_OPENAI_API_KEY__")


def test_a_variable_is_found_in_every_spelling(store):
    value = f'{SECRET}/+= "é'
    basic = base64.b64encode(f"me:{value}".encode()).decode()
    sent = request(
        {"a": value}, f"{URL}/{quote(value, safe='')}", headers={"Authorization": f"Basic {basic}"}
    )
    body = json.dumps([value, json.dumps(value), basic]).encode()
    text, (exchange,) = store((sent, response(body)), environ={"MY_SECRET": value})
    assert SECRET not in text and basic not in text
    assert exchange.request.headers == (("Authorization", "Basic __REDACTED_MY_SECRET__"),)
    assert json.loads(exchange.response.body)[0] == "__REDACTED_MY_SECRET__"


def test_a_value_that_proves_secret_later_is_redacted_and_matches_by_identity(store):
    text, (first, second) = store(
        (request(), response({"value": SECRET})),
        (request(url=f"{URL}/{SECRET}", headers={"Authorization": f"Bearer {SECRET}"}), response()),
    )
    placeholder = json.loads(first.response.body)["value"]
    assert SECRET not in text
    assert re.fullmatch(r"__REDACTED_1_\w+", placeholder)
    assert second.request.url == f"{URL}/{placeholder}"


def test_hundreds_of_issued_tokens_each_keep_their_own_placeholder(store):
    tokens = [f"{SECRET}{n:03}" for n in range(150)]
    text, read = store(
        *[(request(), response({"access_token": token})) for token in tokens],
        *[(request(url=f"{URL}/x{token}y"), response()) for token in tokens],
    )
    issued = [json.loads(e.response.body)["access_token"] for e in read[:150]]
    assert SECRET not in text and len(set(issued)) == 150
    assert [e.request.url for e in read[150:]] == [f"{URL}/x{token}y" for token in issued]


@given(st.lists(st.integers(1, 40), max_size=6), st.integers(1, 30))
def test_a_secret_split_across_deltas_and_chunks_is_found(cuts, size):
    text = f"the key is {SECRET} ok"
    bounds = sorted({0, *cuts, 41})
    deltas = [text[a:b] for a, b in zip(bounds, bounds[1:], strict=False)]  # noqa: RUF007
    body = "".join(f"data: {json.dumps({'content': delta})}\n\n" for delta in deltas).encode()
    parts = [body[at : at + size] for at in range(0, len(body), size)]
    redacted = Redactor(Redact(), {"A_KEY": SECRET}).response(stream(*parts))
    said = "".join(event["content"] for event in sse.payloads(redacted.body))
    assert said == "the key is __REDACTED_A_KEY__ ok"
    assert len(redacted.chunks) == len(deltas)


@given(
    st.text(min_size=6).filter(lambda text: "REDACTED" not in text) | st.text('"\\é', min_size=1),
    st.integers(0, 2),
)
@example("Basic instinct", 0)
@example('""', 2)
@example('password":', 0)
@example("%22after", 2)
@example('"\\', 2)
def test_redaction_keeps_json_whole_and_is_done_once(password, depth):
    body = {"password": password, "after": "kept"}
    for _ in range(depth):
        body = {"text": json.dumps(body)}
    redactor = Redactor(Redact(), {})
    once = redactor.response(response(body))
    assert Redactor(Redact(), {}).response(once) == once
    value = json.loads(once.body)
    for _ in range(depth):
        value = json.loads(value["text"])
    assert value["after"] == "kept"
    assert re.fullmatch(r"__REDACTED_(1_)?PASSWORD__", value["password"])


@pytest.mark.parametrize("cookie", [f'"{SECRET}"', f"%22{SECRET}%22"])
def test_a_quoted_cookie_leaves_json_its_own_quotes(cookie):
    def body(value):
        return {"user": value, "inner": json.dumps({"user": value}), "raw": f'"{value}"'}

    sent = response(body(SECRET), headers={"Set-Cookie": f"sid={cookie}; Path=/"})
    hidden = "__REDACTED_1_SID__"
    assert json.loads(Redactor(Redact(), {}).response(sent).body) == body(hidden) | {"raw": hidden}


def test_a_quoted_secret_is_found_without_its_quotes():
    assert Redactor(Redact(), {"A_KEY": f'"{SECRET}"'}).text(f"/{SECRET}") == "/__REDACTED_A_KEY__"


@pytest.mark.parametrize("text", ['{"password": "x"}', "{'password': 'x'}", '{"token":"x"}'])
@pytest.mark.parametrize("depth", [1, 2])
def test_a_piece_that_stops_before_a_secret_is_left_whole(text, depth):
    for cut in range(text.index("x") + 1):
        for body in ({"piece": text[:cut], "after": "it's"}, {"a": {"b": text[:cut]}, "c": "it's"}):
            for _ in range(depth - 1):
                body = {"text": json.dumps(body), "after": "it's"}
            assert json.loads(Redactor(Redact(), {}).response(response(body)).body) == body


@pytest.mark.parametrize("text", ['{"password":"hunter2","n":1}', "{'password': 'hunter2'}"])
def test_streamed_arguments_stay_json_wherever_they_are_cut(text):
    for cuts in combinations(range(1, len(text)), 2):
        pieces = [text[start:end] for start, end in pairwise([0, *cuts, None])]
        events = (json.dumps({"arguments": piece, "index": "it's"}) for piece in pieces)
        sent = stream(*(f"data: {event}\n\n".encode() for event in events))
        kept = [json.loads(c.data[5:]) for c in Redactor(Redact(), {}).response(sent).chunks]
        joined = "".join(event["arguments"] for event in kept)
        assert re.sub(r"__REDACTED_(1_)?PASSWORD__", "hunter2", joined) == text != joined, pieces
        assert {event["index"] for event in kept} == {"it's"}


def test_a_short_password_is_hidden_only_in_its_place(store):
    _, (exchange,) = store((request({"password": "postgres"}), response({"engine": "postgres"})))
    assert exchange.request.body == {"password": "__REDACTED_PASSWORD__"}
    assert json.loads(exchange.response.body) == {"engine": "postgres"}


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", SECRET],
        [f"--token={SECRET}"],
        ["-H", f"X-Api-Key: {SECRET}"],
        ["-u", f"me:{SECRET}"],
    ],
)
def test_the_command_line_is_redacted(store, words):
    text, _ = store((request({"note": SECRET}), response()), command=("agent", *words))
    assert SECRET not in text


def test_the_settings_extend_and_narrow_redaction(store):
    settings = Redact(("X-Tenant",), ("ssn",), ("CUSTOMER",), (r"acct-(\d+)",), ("password",))
    body = {"a": {"ssn": "078-05"}, "ssn": 78051120, "b": "acct-4711", "c": SECRET, "password": "x"}
    text, (exchange,) = store(
        (request(body, headers={"X-Tenant": "acme"}), response(body)),
        settings=settings,
        environ={"CUSTOMER": SECRET},
    )
    assert [v for v in ("078-05", "78051120", "acct-4711", SECRET, "acme") if v in text] == []
    assert (
        exchange.request.body["password"] == json.loads(exchange.response.body)["password"] == "x"
    )
