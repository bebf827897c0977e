import html
import re

import pytest

from retape.collector.tokens import SESSION_SECONDS, Tokens
from tests.support.collector import READ_TOKEN, TOKEN, TOKENS, Collector, bearer, step

BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}


def test_a_session_ends_when_it_expires_or_is_altered_or_its_token_changes():
    tokens = Tokens(TOKEN, READ_TOKEN)
    session = tokens.open_session(READ_TOKEN, 1000)
    assert tokens.is_session(session, 999 + SESSION_SECONDS)
    assert not tokens.is_session(session, 1000 + SESSION_SECONDS)
    for altered in ("", ".", "é", "9" + session, session[:-1], TOKEN, "9" * 5000):
        assert not tokens.is_session(altered, 1000)
    assert not Tokens(TOKEN).is_session(session, 1000)
    assert not tokens.may_read(session)
    assert Tokens(TOKEN).open_session("", 1000) is None


@pytest.mark.parametrize("token", ["", READ_TOKEN])
def test_a_read_only_token_needs_a_different_token_for_writing(project, token):
    flags = "--port", 0, "--token", token, "--read-token", READ_TOKEN
    assert "a different token" in project.retape("collector", *flags, status=2).stderr


def test_readers_cannot_write_and_only_browsers_get_pages(project):
    with Collector(project, env=TOKENS) as collector:
        http = collector.http

        def sign_in(token=TOKEN, return_to="/", **headers):
            form = {"token": token, "return_to": return_to}
            answer = http.post("/sign-in", data=form, headers=headers)
            http.cookies.clear()
            return answer

        assert collector.post(step("r", args=[READ_TOKEN]), headers=bearer(TOKEN)).is_success
        cookie = sign_in().headers["Set-Cookie"]
        assert TOKEN not in cookie and "Secure" not in cookie and "Path=/;" in cookie
        for reader in (bearer(READ_TOKEN), {"Cookie": cookie.partition(";")[0]}):
            assert collector.post(step("new"), headers=reader).status_code == 403
            for method in ("PUT", "PATCH", "DELETE"):
                refused = http.request(method, "/v1/runs/r", json={"label": "x"}, headers=reader)
                assert refused.status_code == 403 and "read-only" in refused.json()["error"]
            assert http.get("/v1/runs/r", headers=reader).status_code == 200
        assert http.get("/", auth=("anyone", READ_TOKEN), headers=BROWSER).status_code == 200

        for path, token, status in (
            ("/", "wrong", 401),
            ("/v1/runs", "wrong", 401),
            ("/nowhere", TOKEN, 404),
            ("/v1/runs/absent", TOKEN, 404),
            ("/v1/traces", TOKEN, 405),
            ("/v1/runs?limit=x", TOKEN, 422),
        ):
            for accept, kind in ((BROWSER, "text/html"), ({}, "application/json")):
                answer = http.get(path, headers=bearer(token) | accept)
                assert answer.status_code == status and kind in answer.headers["Content-Type"]
        assert http.get("/v1/runs", headers={"Accept": "text/html, */*"}).json()["error"]

        asked = "/runs/a%2F..%2Fb%23?step=1&page=2"
        field = re.search(r'"return_to" value="(.*?)"', http.get(asked, headers=BROWSER).text)
        assert sign_in(return_to=html.unescape(field[1])).headers["Location"] == asked
        for elsewhere in (
            "https://other.example",
            "//other.example",
            "/\\other.example",
            "/\t/other.example",
            "/\r\nX: y",
            "/../other",
            "/%2E%2e/other",
            "",
        ):
            assert sign_in(return_to=elsewhere).headers["Location"] == "/"
        for prefix in ("//other.example", '/"><b>', "/a; Domain=example", "/.."):
            assert sign_in(**{"X-Forwarded-Prefix": prefix}).headers["Location"] == "/"
        for refused, status in (
            (sign_in("é"), 401),
            (sign_in(""), 401),
            (sign_in("x" * 70_000), 413),
            (sign_in(Origin="https://other.example"), 403),
        ):
            assert refused.status_code == status and "Set-Cookie" not in refused.headers
    assert not project.files_holding(READ_TOKEN)
