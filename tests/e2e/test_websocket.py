import ssl
import threading

import pytest
from websockets.sync.server import serve

SECRET = "Zq81xVb20LmNc47KdPw9"
AGENT = """
    import asyncio, json, os, sys, uuid
    from websockets.asyncio.client import connect

    async def talk(word):
        async with connect(sys.argv[1], subprotocols=["chat"]) as ws:
            sent = {"say": word, "request_id": str(uuid.uuid4()), "api_key": os.environ["MY_KEY"]}
            await ws.send(json.dumps(sent))
            assert json.loads(await ws.recv())["request_id"] == sent["request_id"]
            heard = [ws.subprotocol, await ws.recv()]
            await ws.send(b"\\xff" + word.encode())
            heard += [message async for message in ws]
            return heard + [ws.close_code, ws.close_reason]

    async def main(words):
        return sorted(await asyncio.gather(*map(talk, words)), key=str)

    print(asyncio.run(main(sys.argv[2:])))
"""


@pytest.fixture(params=["ws", pytest.param("wss", marks=pytest.mark.installed)])
def server(request, certificate):
    def handler(ws):
        connections.append(ws)
        first = ws.recv()
        ws.send(first)
        ws.send(first.split('"')[3].upper())
        ws.send(ws.recv() * 2)
        ws.close(1001, "bye")

    tls, connections = None, []
    if request.param == "wss":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with serve(handler, "127.0.0.1", 0, ssl=tls, subprotocols=["chat"]) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"{request.param}://localhost:{listening.socket.getsockname()[1]}/talk", connections


def test_conversations_replay_by_content_and_a_changed_message_is_a_miss(project, server):
    url, connections = server
    agent = [*project.agent(AGENT), url]
    recorded = project.preloaded.record([*agent, "one", "two"], env={"MY_KEY": SECRET})
    assert "'ONE', b'\\xffone\\xffone', 1001, 'bye'" in recorded.stdout
    assert project.files_holding(SECRET) == []

    replayed = project.replay([*agent, "two", "one"])
    assert replayed.stdout == recorded.stdout
    assert {f["severity"] for f in replayed.report["findings"]} == {"expected"}

    changed = project.preloaded.replay([*agent, "one", "three"], status=1)
    said = [c for f in changed.report["findings"] for c in f["changes"] if c["new"] == "three"]
    assert said[0]["path"] == "$.messages[0].say"
    assert len(connections) == 2
