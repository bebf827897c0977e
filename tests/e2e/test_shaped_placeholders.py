import base64

import pytest

from tests.cassettes.redaction.test_shapes import AZURE, FERNET, SECRET, jwt

AGENT = """
    import base64, hmac, json, os, sys
    from urllib.request import Request, urlopen

    def call(path, **headers):
        return json.load(urlopen(Request(os.environ["SERVICE"] + path, headers=headers)))

    def subject(token):
        return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["sub"]

    own = base64.b64decode(os.environ["STORAGE_KEY"], validate=True)
    assert len(own) == 64
    mine = os.environ["SERVICE_JWT"]
    mac = hmac.new(own, b"login", "sha256").hexdigest()
    given = call(f"/login?as={subject(mine)}", Authorization=f"Bearer {mine}", X_Signature=mac)
    assert len(base64.urlsafe_b64decode(given["encryption_key"])) == 32
    token = given["tokens"][int(os.environ.get("WHICH", 0))]["access_token"]
    call(f"/users/{subject(token)}", Authorization=f"Bearer {token}")
"""


def test_an_agent_that_decodes_its_credentials_replays_without_them(project, origin):
    tokens = [{"access_token": jwt(SECRET + end)} for end in "ab"]
    origin.routes["/login"] = lambda call: {"tokens": tokens, "encryption_key": FERNET}
    origin.routes["/users/u7"] = lambda call: {"name": "seven"}
    agent, env = project.agent(AGENT), {"SERVICE": origin.url}
    keys = {"STORAGE_KEY": AZURE, "SERVICE_JWT": jwt(sub="service-1")}
    project.record(agent, env=env | keys)
    for secret in (SECRET, AZURE, FERNET):
        assert not project.files_holding(secret)
    project.retape("check", "--secrets", env=keys)
    project.replay(agent, env=env)
    rotated = {"STORAGE_KEY": base64.b64encode(bytes(64)).decode()}
    project.replay(agent, env=env | keys | rotated)
    # The other token has the same claims, and is still another credential.
    project.replay(agent, env=env | {"WHICH": "1"}, status=1)


@pytest.mark.installed
def test_a_cassette_that_was_fixed_still_replays(project, origin):
    origin.routes["/login"] = lambda call: {
        "tokens": [{"access_token": jwt()}],
        "encryption_key": FERNET,
    }
    origin.routes["/users/u7"] = lambda call: {"name": "seven"}
    agent = project.agent(AGENT)
    env = {"SERVICE": origin.url, "STORAGE_KEY": AZURE, "SERVICE_JWT": jwt("other" + SECRET[::-1])}
    kept = '["access_token", "jwt", "bearer", "authorization", "encryption_key"]'
    settings = project.write("retape.toml", f"[redact]\nkeep = {kept}")
    project.preloaded.record(agent, env=env)
    settings.unlink()
    assert SECRET in project.cassette().read_text()
    project.retape("check", "--secrets", "run", status=1)
    project.retape("check", "--secrets", "--fix")
    assert SECRET not in project.cassette().read_text()
    assert FERNET not in project.cassette().read_text()
    project.preloaded.replay(agent, env={"SERVICE": origin.url})
