import ssl

import httpx
import pytest

from tests.support.collector import READ_TOKEN, TOKEN, TOKENS, Collector, bearer, step
from tests.support.nginx import reverse_proxy

MARKUP = '</header><a href="/x">link</a><script>document.title="ran"</script>'


@pytest.mark.slow
def test_a_browser_signs_in_and_reads_postgresql_behind_nginx_under_a_prefix(
    project, certificate, browser, new_postgresql_database
):
    trust = ssl.create_default_context(cafile=certificate)
    with (
        browser.new_page(ignore_https_errors=True) as page,  # nginx's certificate is self-signed.
        Collector(project, "--db", new_postgresql_database(), env=TOKENS) as collector,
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
