import threading

import pytest
from websockets.sync.server import serve

TOKENS = {"ana": "a8f3k2m9x7q1w5z4r6t0", "bo": "b7e2j1n8y6p0v4u3s5d9"}
AGENT = """
    import sys, httpx
    from websockets.sync.client import connect

    url, socket_url, *wrong = sys.argv[1:]
    clients = {user: httpx.Client(base_url=url) for user in ("ana", "bo")}
    logins = {user: client.post("/login", json={"user": user}) for user, client in clients.items()}
    tokens = {user: login.json()["access_token"] for user, login in logins.items()}
    user = lambda place: "bo" if place in wrong else "ana"
    bearer = lambda place: {"Authorization": "Bearer " + tokens[user(place)]}

    plain = httpx.Client(base_url=url)
    clients[user("cookie")].delete("/cookie")
    plain.delete("/basic", auth=("x", tokens[user("basic")]))
    plain.post("/charge", headers={"Stripe-Account": user("account")})
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "wipe"}}
    plain.post("/mcp", json=call, headers=bearer("mcp"))
    try:
        with connect(socket_url, additional_headers=bearer("socket")) as socket:
            socket.send("hello")
            socket.recv()
    except Exception as error:
        print(error)
"""


@pytest.fixture
def socket_url():
    with serve(lambda socket: socket.send(socket.recv()), "127.0.0.1", 0) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"ws://localhost:{listening.socket.getsockname()[1]}/talk"


@pytest.mark.installed
def test_acting_as_another_user_fails_on_every_transport(project, plain_origin, socket_url):
    def login(call):
        token = TOKENS[call.json["user"]]
        call.reply({"access_token": token}, headers={"Set-Cookie": f"session={token[::-1]}"})

    result = {"jsonrpc": "2.0", "id": 1, "result": {"content": []}}
    plain_origin.routes |= {"/login": login, "/mcp": lambda _: result, "*": lambda _: {}}
    agent = [*project.agent(AGENT), plain_origin.url, socket_url]
    project.record(agent)
    assert project.files_holding(TOKENS["ana"]) == []
    assert project.replay(agent).report["findings"] == []

    changed = project.replay([*agent, "cookie", "basic", "account", "mcp", "socket"], status=1)
    assert changed.report["summary"]["requests"]["miss"] == 5
    fatal = [finding for finding in changed.report["findings"] if finding["severity"] == "fatal"]
    paths = [change["path"] for finding in fatal for change in finding["changes"]]
    assert sorted(path for path in paths if "header:" in path) == [
        *['$["header:authorization"]'] * 3,
        '$["header:cookie"]',
        '$["header:stripe-account"]',
    ]
