import html
import re
import ssl

import httpx
import pytest

from retape.collector.tokens import SESSION_SECONDS, Tokens
from tests.support.collector import TOKEN, Collector, postgres_server, step
from tests.support.nginx import reverse_proxy

READ_TOKEN = "fedcba9876543210-reader"
TOKENS = {"RETAPE_COLLECTOR_TOKEN": TOKEN, "RETAPE_COLLECTOR_READ_TOKEN": READ_TOKEN}
BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
MARKUP = '</header><a href="/x">link</a><script>document.title="ran"</script>'


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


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


@pytest.mark.installed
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


@pytest.mark.slow
def test_a_browser_signs_in_and_reads_postgresql_behind_nginx_under_a_prefix(
    project, certificate, browser
):
    trust = ssl.create_default_context(cafile=certificate)
    with (
        browser.new_page(ignore_https_errors=True) as page,  # nginx's certificate is self-signed.
        postgres_server() as database,
        Collector(project, "--db", f"{database}/postgres", env=TOKENS) as collector,
        reverse_proxy(collector.url, "/team/retape", certificate) as url,
        httpx.Client(base_url=url, verify=trust, trust_env=False, headers=bearer(TOKEN)) as api,
    ):
        for run in ("old", "new #1"):
            line = step(run, args={"q": run}, output=MARKUP)
            assert api.post("/v1/traces", json=line).status_code == 200
        judged = {"verdict": "fail", "baseline": "old"}
        assert api.patch("/v1/runs/new%20%231", json=judged).is_success

        def sign_in(token):
            page.get_by_label("Token").fill(token)
            with page.expect_navigation():
                page.get_by_role("button", name="Sign in").click()

        asked = f"{url}/runs/new%20%231?step=1"
        assert page.goto(asked).status == 401
        sign_in("not the token")
        assert "wrong" in page.get_by_role("alert").inner_text()
        sign_in(TOKEN)
        assert page.url == asked and "new #1" in page.locator("h1").inner_text()
        assert MARKUP in page.locator("main").inner_text()

        [cookie] = page.context.cookies()
        assert cookie["httpOnly"] and cookie["secure"] and cookie["sameSite"] == "Lax"
        assert cookie["path"] == "/team/retape" and cookie["expires"] > 0
        assert page.request.delete(f"{url}/v1/runs/old").status == 403

        page.set_viewport_size({"width": 360, "height": 700})
        targets = set()
        for path in ("/docs", "/no/where", "/scenarios", "/runs/old", "/diff?a=old&b=old", "/"):
            assert page.goto(url + path).status == (404 if path == "/no/where" else 200)
            assert page.locator("h1").count() == 1 and page.locator("script").count() == 0
            targets |= set(page.evaluate("[...document.links].map(link => link.href)"))
            targets |= set(page.evaluate("[...document.forms].map(form => form.action)"))
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert {f"{url}/docs", f"{url}/openapi.json", f"{url}/runs/old"} <= targets
        assert all(target.startswith(f"{url}/") for target in targets), targets
        assert "FAIL" in page.locator("tr", has_text="new #1").inner_text().upper()
        page.get_by_role("link", name="Latest diff").click()
        page.wait_for_url(f"{url}/diff")
        assert page.locator("h1").inner_text().startswith("FAIL")

        with page.expect_navigation():
            page.get_by_role("button", name="Sign out").click()
        assert page.context.cookies() == []
        assert page.goto(f"{url}/runs/old").status == 401
        sign_in(READ_TOKEN)
        assert page.url == f"{url}/runs/old" and "old" in page.locator("h1").inner_text()
