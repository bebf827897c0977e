"""Requests that differ on each run in their signature, their boundaries or the order of a list."""

import pytest

SEND = """
    import json, os, secrets, sys, time, urllib.request

    def send(path, data=None, kind="application/json"):
        request = urllib.request.Request(sys.argv[1] + path, data, {"Content-Type": kind})
        urllib.request.urlopen(request).read()

    ORDER = os.environ.get("ORDER", "17")
"""
SIGNED = """
    signed = f"oauth_nonce={secrets.token_hex()}&oauth_timestamp={int(time.time())}"
    signed += f"&oauth_signature={secrets.token_hex()}&oauth_signature_method=HMAC-SHA1"
    send(f"/orders?id={ORDER}&oauth_consumer_key=shop&{signed}")
"""
BATCH = """
    def multipart(part):
        boundary = secrets.token_hex()
        body = f"--{boundary}\\r\\n{part}\\r\\n--{boundary}--\\r\\n"
        return f"multipart/mixed; boundary={boundary}", body

    kind, body = multipart(f"Content-Type: application/http\\r\\n\\r\\nDELETE /orders/{ORDER}")
    kind, body = multipart(f"Content-Type: {kind}\\r\\n\\r\\n{body}")
    send("/batch", body.encode(), kind)
"""
ENUM = """
    values = [ORDER, "open", "paid", "packed", "sent", "lost", "returned", "closed"]
    secrets.SystemRandom().shuffle(values)
    send("/chat", json.dumps({"tools": [{"name": "find", "schema": {"enum": values}}]}).encode())
"""


@pytest.mark.installed
def test_new_signatures_and_boundaries_pass_and_a_changed_value_fails(project, origin):
    agent = [*project.agent(SEND + SIGNED + BATCH), origin.url]
    origin.routes["*"] = lambda call: "ok"
    project.preloaded.record(agent)
    project.replay(agent)
    report = project.replay(agent, "--loose", env={"ORDER": "71"}, status=1).report
    assert report["summary"]["fatal"] == 2


def test_learn_excuses_the_order_of_an_enum_but_not_its_values(project, origin):
    agent = [*project.agent(SEND + ENUM), origin.url]
    origin.routes["*"] = lambda call: "ok"
    project.record(agent)
    assert "unordered = true" in project.retape("learn", "run", "--", *agent).stderr
    project.replay(agent)
    project.replay(agent, env={"ORDER": "71"}, status=1)
