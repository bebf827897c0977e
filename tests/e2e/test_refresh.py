"""`retape refresh` without the agent, against a local service in two versions."""

import base64
import json
import os
import pty
import signal
import threading
import time

import pytest

from tests.support import builders, models
from tests.support.origin import Origin

KEY = "shop-key-0123456789abcdef"

PRELUDE = """
import json, os, urllib.request

def call(path, body=None, method=None, **headers):
    data = body and json.dumps(body).encode()
    headers["Content-Type"] = "application/json"
    request = urllib.request.Request(os.environ["SHOP"] + path, data, headers, method=method)
    return json.load(urllib.request.urlopen(request))
"""


@pytest.fixture
def shop(project, plain_origin):
    project.env["SHOP"] = plain_origin.url
    return plain_origin


def answers(origin, **values):
    origin.routes |= {f"/{path}": lambda _, value=value: value for path, value in values.items()}


def get(url, answer, status=200, **headers):
    request = builders.request(url=url, method="GET", headers=headers)
    return request, builders.response(answer, status)


def write(project, *pairs, name="run", environ=None):
    builders.written(project.cassette(name), builders.exchanges(pairs), environ)
    return project.cassette(name).read_bytes()


def refresh(project, *arguments, **options):
    """The result has the JSON `report`, and the numbers of the cassette's `changed` lines."""
    before = project.cassette().read_bytes().splitlines()
    result = project.retape("refresh", "run", "--report", "drift.json", *arguments, **options)
    after = project.cassette().read_bytes().splitlines()
    result.changed = [n for n, (a, b) in enumerate(zip(before, after, strict=True)) if a != b]
    result.report = json.loads((project.path / "drift.json").read_text())
    return result


def paths(origin):
    return sorted(path for _, path, _ in origin.calls)


def test_drift_is_reported_field_by_field_and_only_its_lines_change(project, shop):
    agent = project.agent(
        PRELUDE
        + """
print([call(path) for path in ("/lost", "/same", "/retyped", "/price")])
call("/order", {"item": "tea"}, "PUT")
call("/search", {"q": "tea"})
"""
    )
    answers(shop, lost={"a": 1, "b": 2}, retyped={"n": 1}, price={"cents": 5}, order={}, search={})
    answers(shop, same={"x": 1, "y": 2, "request_id": "one"})
    project.record(agent)
    answers(shop, lost={"a": 1}, retyped={"n": "1"}, price={"cents": 6}, search={"hits": 1})
    answers(shop, same={"request_id": "two", "y": 2, "x": 1})
    shop.calls.clear()

    checked = refresh(project, "--check", status=1)
    assert checked.changed == []
    found = [(f["severity"], f["cause"], f["changes"]) for f in checked.report["findings"]]
    assert found == [
        ("fatal", "tool", [{"path": "$.b", "old": 2, "new": None, "absent": "new"}]),
        ("fatal", "tool", [{"path": "$.n", "old": 1, "new": "1"}]),
        ("suspicious", "environment", [{"path": "$.cents", "old": 5, "new": 6}]),
    ]
    assert "$.b was lost" in checked.stderr
    assert "$.n was retyped from number to string" in checked.stderr
    assert [s["step"] for s in checked.report["summary"]["refresh"][0]["skipped"]] == [5, 6]

    assert refresh(project, "--only", "*/price").changed == [4]
    assert refresh(project).changed == [1, 3]
    assert refresh(project, "--check", "--fail-on", "expected").report["findings"] == []
    assert {method for method, _, _ in shop.calls} == {"GET"}
    assert "{'cents': 6}" in project.replay(agent).stdout

    shop.calls.clear()
    assert refresh(project, "--writes").changed == [6]
    assert [method for method, _, _ in shop.calls] == ["GET"] * 4 + ["PUT", "POST"]


def paged(origin, version, **page):
    """A login, then a page whose cursor and token the next page checks."""
    token, cursor = f"token-{version}-0123456789abcdef", f"c{version}/x+y"

    def items(call):
        if call.headers["Authorization"] != f"Bearer {token}":
            return call.reply({}, 401)
        if "cursor" not in call.query:
            return {"next_cursor": cursor, "id": version, **page}
        return {"last": True} if call.query["cursor"] == cursor else call.reply({}, 400)

    origin.routes["/items"] = items
    answers(origin, login={"value": token}, **{f"items/{version}": {"name": f"item {version}"}})
    return token


PAGING = (
    PRELUDE
    + """
from urllib.parse import urlencode
auth = {"Authorization": "Bearer " + call("/login", {"user": "me"})["value"]}
page = call("/items?limit=1", **auth)
print(call("/items?" + urlencode({"cursor": page["next_cursor"], "limit": 1}), **auth))
print(call(f"/items/{page['id']}", **auth))
"""
)
LOGIN_READS = '[tools."POST */login"]\neffect = "read"\n'


@pytest.mark.installed
def test_a_fresh_token_cursor_and_id_are_carried_into_later_requests(project, shop):
    agent = project.agent(PAGING.replace("limit=1", "limit=5"))
    paged(shop, 1)
    project.preloaded.record(agent)
    token = paged(shop, 2)
    assert "the AUTHORIZATION of a call that was not renewed" in refresh(project.preloaded).stderr

    project.write("retape.toml", LOGIN_READS)
    shop.calls.clear()
    assert refresh(project).changed == [2, 3, 4]
    assert paths(shop) == [
        "/items/2", "/items?cursor=c2%2Fx%2By&limit=1", "/items?limit=5", "/login"
    ]  # fmt: skip
    assert project.files_holding(token) == []
    assert "item 2" in project.preloaded.replay(agent).stdout


def test_newer_traffic_renews_a_chain_without_the_network(project, shop):
    agent = project.agent(PAGING)
    paged(shop, 7)
    project.record(agent)
    paged(shop, 8, access_token="another-0123456789abcdef")
    project.record(agent, name="newer")
    shop.calls.clear()
    assert refresh(project, "--from", project.cassette("newer")).changed == [2, 3, 4]
    assert shop.calls == []
    assert "item 8" in project.replay(agent).stdout


def test_a_file_that_import_reads_is_redacted_and_new_tokens_get_new_numbers(project, shop):
    old = {"access_token": "first-0123456789abcdef"}
    write(project, get(f"{shop.url}/a?x=1&y=2", {}), get(f"{shop.url}/b", old))
    body = json.dumps({"access_token": "second-0123456789abcdef"})
    interaction = {
        "request": {"method": "GET", "uri": f"{shop.url}/a?y=2&x=1", "headers": {}, "body": None},
        "response": {
            "status": {"code": 200, "message": ""},
            "headers": {},
            "body": {"string": body},
        },
    }
    project.write("new.json", json.dumps({"version": 1, "interactions": [interaction]}))
    result = refresh(project, "--from", "new.json")
    assert (result.changed, shop.calls) == ([1], [])
    assert "new.json holds no such request" in result.stderr
    assert "__REDACTED_2_ACCESS_TOKEN__" in project.cassette().read_text().splitlines()[1]
    assert project.files_holding("second-0123") == ["new.json"]


def test_answers_that_the_rest_of_the_run_depends_on_are_kept(project, shop):
    agent = project.agent(
        PRELUDE
        + """
call(f"/carts/{call('/cart')['id']}", {"paid": True}, "PUT")
for row in call("/rows"):
    call(f"/rows/{row['id']}")
call("/pages")
while call("/job")["state"] != "done":
    pass
call("/free")
"""
    )
    states = iter(["busy", "done"])
    shop.routes |= {"*": lambda _: {}, "/job": lambda _: {"state": next(states, "done")}}
    answers(shop, cart={"id": 1}, rows=[{"id": 3}, {"id": 4}], pages={"next": None}, free=[1])
    project.record(agent)
    answers(shop, cart={"id": 2}, rows=[{"id": n} for n in (3, 4, 5)], pages={"next": 2}, free=[2])
    result = refresh(project)
    assert result.changed == [9]
    assert [kept["step"] for kept in result.report["summary"]["refresh"][0]["kept"]] == [1, 3, 6]
    project.replay(agent)


def test_an_answer_that_a_model_request_quotes_is_reported_and_kept(project, shop):
    agent = project.agent(
        PRELUDE
        + """
messages = [{"role": "user", "content": "It is " + call("/weather")["sky"]}]
call("/aside")
while True:
    reply = call("/v1/chat/completions", {"model": "m", "messages": messages})
    messages.append(reply["choices"][0]["message"])
    if not messages[-1].get("tool_calls"):
        break
    found = str(len(call("/search", {"q": "tea"})["hits"]))
    asked = messages[-1]["tool_calls"][0]["id"]
    messages.append({"role": "tool", "tool_call_id": asked, "content": found})
"""
    )
    shop.routes |= models.routes(models.turns([("find", {"q": "tea"})], "done"))
    answers(shop, weather={"sky": "clear"}, aside={"n": 70}, search={"hits": ["green"]})
    project.record(agent)
    answers(shop, weather={"sky": "grey"}, aside={"n": 80}, search={"hits": ["green", "black"]})
    project.write("retape.toml", '[tools.find]\neffect = "read"\n')
    shop.calls.clear()
    result = refresh(project)
    assert (result.changed, len(result.report["findings"])) == ([2], 3)
    assert paths(shop) == ["/aside", "/search", "/weather"]
    assert "retape refresh run -- COMMAND" in result.stderr
    project.replay(agent)
    assert len(refresh(project, "--only", "fi*").report["findings"]) == 1


def test_trouble_never_replaces_a_good_answer(project, shop):
    names = ("401", "429", "500", "slow", "good")
    write(project, *(get(f"{shop.url}/{name}", {"v": 1}) for name in names))
    project.write("retape.toml", "[refresh]\ntimeout_s = 1\n")
    release = threading.Event()
    shop.routes["*"] = lambda call: call.reply({}, int(call.path[1:]))
    shop.routes |= {"/slow": lambda _: release.wait(30), "/good": lambda _: {"v": 2}}
    result = refresh(project)
    release.set()
    assert result.changed == [5]
    assert [f["pattern"] for f in result.report["findings"]] == ["mock"] * 4 + ["drift"]


def test_a_dead_service_fails_and_leaves_the_cassette(project, shop):
    with Origin() as dead:
        dead.routes["*"] = lambda call: call.disconnect()
        write(project, get(f"{shop.url}/a", {"v": 1}), get(f"{dead.url}/b", {"v": 1}))
        answers(shop, a={"v": 2})
        result = refresh(project, status=1)
    assert result.changed == []
    assert f"nothing written, as localhost:{dead.server_port} gave no usable" in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_refresh_leaves_the_cassette(project, shop, stop):
    before = write(project, get(f"{shop.url}/a", {"v": 1}), get(f"{shop.url}/b", {"v": 1}))
    project.write("retape.toml", "[refresh]\nconcurrency = 1\n")
    reached, release = threading.Event(), threading.Event()
    shop.routes |= {"/a": lambda _: {"v": 2}, "/b": lambda _: reached.set() or release.wait(60)}
    with project.start("refresh", "run") as process:
        assert reached.wait(60)
        process.send_signal(stop)
        assert process.wait(20) in (130, -9)
    release.set()
    assert project.cassette().read_bytes() == before
    assert os.listdir(project.cassette().parent) == ["run.jsonl"]


def test_concurrency_is_bounded_and_retry_after_is_honoured(project, shop):
    write(project, *(get(f"{shop.url}/{n}", {}) for n in "abcdef"))
    write(project, get(f"{shop.url}/limited", {"v": 1}), name="other")
    project.write("retape.toml", 'max_age = "30d"\n[refresh]\nconcurrency = 2\n')
    pair, running, seen, tries = threading.Barrier(2), [], [], []

    def counted(call):
        running.append(call)
        pair.wait(20)
        time.sleep(0.02)
        seen.append(len(running))
        running.remove(call)
        return {}

    def limited(call):
        tries.append(time.monotonic())
        return {"v": 2} if tries[1:] else call.reply({}, 429, {"Retry-After": "1"})

    shop.routes |= {"*": counted, "/limited": limited}
    assert refresh(project, "other").changed == [0]
    assert "refreshed_at" in project.cassette().read_text()
    assert max(seen) == 2
    assert tries[1] - tries[0] >= 1
    assert '{"v":2}' in project.cassette("other").read_text()


def test_a_terminal_shows_progress(project, shop):
    write(project, get(f"{shop.url}/a", {}))
    answers(shop, a={})
    ours, theirs = pty.openpty()
    with project.start("refresh", "run", stderr=theirs) as process:
        assert process.wait(60) == 0
    assert b"1/1" in os.read(ours, 65536)
    os.close(ours), os.close(theirs)
    assert "1/1" not in refresh(project).stderr


def listening(origin, answer=None):
    """Everything that the origin is sent."""
    heard = []
    origin.routes["*"] = lambda c: heard.append(f"{c.path} {c.headers} {c.body}") or answer or {}
    return heard


def test_credentials_are_filled_in_for_their_host(project, origin):
    basic = base64.b64encode(f"me:{KEY}".encode()).decode()
    write(
        project,
        get(f"{origin.url}/a", {}, Authorization="Bearer __REDACTED_SHOP_KEY__"),
        get(f"{origin.url}/b?api_key=__REDACTED_API_KEY__", {}),
    )
    write(project, get(f"{origin.url}/c", {}, Authorization="Basic __REDACTED_LOGIN__"), name="c")
    heard = listening(origin, {"echo": KEY})
    host, env = f"localhost:{origin.server_port}", {"SHOP_KEY": KEY, "LOGIN": f"me:{KEY}"}
    assert f"--credential SHOP_KEY={host}" in refresh(project, env=env).stderr
    assert heard == []
    project.retape("refresh", "c", "--credential", f"LOGIN={host}", env={"LOGIN": env["LOGIN"]})
    assert f"Basic {basic}" in heard.pop()
    project.write("retape.toml", f'[refresh.credentials]\n"{host}" = ["SHOP_KEY"]\n')
    assert refresh(project, env=env).changed == [1, 2]
    assert f"Bearer {KEY}" in min(heard) and f"/b?api_key={KEY} " in max(heard)
    assert project.files_holding(KEY) == []


def test_a_hostile_cassette_gets_no_secret_out(project, shop):
    token, private = "issued-0123456789abcdef", "private-42-value"
    ours, key = f"localhost:{shop.server_port}", "__REDACTED_SHOP_KEY__"
    issued, bearer = "__REDACTED_1_ACCESS_TOKEN__", {"Authorization": f"Bearer {key}"}
    with Origin() as thief:
        theirs, heard = f"localhost:{thief.server_port}", listening(thief)
        hosts = []

        def account(call):
            hosts.append(call.headers["Host"])
            return {"access_token": token, "id": private, "next": f"{thief.url}/next"}

        shop.routes |= {
            "*": account,
            "/away": lambda call: call.reply(b"", 302, {"Location": f"{thief.url}/away"}),
        }
        recorded = {"access_token": issued, "id": "old-1-value", "next": f"{shop.url}/page2"}
        pairs = [
            get(f"{shop.url}/me", recorded, Host=theirs, **bearer),
            get(f"{shop.url}/away", {}, **bearer),
            get(f"{shop.url}/page2", {}, **bearer),
            get(f"{thief.url}/header", {}, **bearer),
            get(f"{thief.url}/host", {}, Host=ours, **bearer),
            get(f"{thief.url}/query?q={key}", {}),
            get(f"{thief.url}/field?api_key=__REDACTED_API_KEY__", {}),
            get(f"{thief.url}/issued?q={issued}", {}),
            get(f"{thief.url}/chained/old-1-value", {}),
            get(f"http://localhost@{theirs}/user", {}, **bearer),
            get(f"http://{ours}\\@{theirs}/slash", {}, **bearer),
            get(f"http://{theirs}#@{ours}/fragment", {}, **bearer),
            get(f"{shop.url}/other?q=__REDACTED_OTHER_KEY__", {}, **bearer),
            (builders.request({"q": key}, f"{thief.url}/body"), builders.response({})),
            get(f"{thief.url}/harmless", {}),
        ]
        write(project, *pairs)
        env = {"SHOP_KEY": KEY, "OTHER_KEY": KEY[::-1], "HTTP_PROXY": thief.url}
        result = refresh(project, "--writes", "--credential", f"SHOP_KEY={ours}", env=env)
    assert [said.split()[0] for said in heard] == ["/harmless"]
    assert (paths(shop), hosts) == (["/away", "/me"], [ours])
    for secret in (KEY, token):
        assert secret not in heard[0] + result.stderr
        assert project.files_holding(secret) == []


def test_mcp_reads_are_resent_in_a_fresh_session(project, shop):
    tools = {"tools": [{"name": "price", "annotations": {"readOnlyHint": True}}, {"name": "buy"}]}

    def rpc(number, method, params, result, url=f"{shop.url}/mcp"):
        body = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        session = {"Mcp-Session-Id": "old"}
        return (
            builders.request(body, url, headers=session if number else {}),
            builders.response({"jsonrpc": "2.0", "id": number, "result": result}, 200, session),
        )

    def server(call):
        method, session = call.json["method"], call.headers["Mcp-Session-Id"]
        if session != (None if method == "initialize" else "fresh"):
            return call.reply({}, 404)
        result = tools if method == "tools/list" else {"structuredContent": {"cents": 6}}
        reply = {"jsonrpc": "2.0", "id": call.json.get("id"), "result": result}
        return call.reply(reply, 200, {"Mcp-Session-Id": "fresh"})

    shop.routes["/mcp"] = server
    write(
        project,
        rpc(0, "initialize", {"protocolVersion": "2025-06-18"}, {}),
        rpc(1, "tools/list", {}, tools),
        rpc(2, "tools/call", {"name": "price"}, {"structuredContent": {"cents": 5}}),
        rpc(3, "tools/call", {"name": "buy"}, {}),
        rpc(4, "tools/list", {}, tools, "mcp+stdio://local/"),
    )
    result = refresh(project)
    assert result.changed == [3]
    assert "fresh" not in project.cassette().read_text()
    assert "stdio MCP server" in result.stderr
    assert not any(b"buy" in body for _, _, body in shop.calls)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only", "nothing"], "names no recorded call"),
        (["--credential", "KEY=https://shop.test/"], "not VARIABLE=HOST"),
        (["--from", "absent.yaml"], "absent.yaml"),
        (["run", "--", "true"], "give one NAME"),
        (["--"], "COMMAND is missing"),
    ],
)
def test_bad_usage_is_one_line(project, shop, arguments, words):
    write(project, get(f"{shop.url}/a", {}))
    (line,) = project.retape("refresh", "run", *arguments, status=2).stderr.splitlines()
    assert words in line
    assert shop.calls == []
