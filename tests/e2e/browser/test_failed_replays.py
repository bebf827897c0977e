import shutil
import sys
import threading
from contextlib import chdir

from retape.history import store
from retape.pages.local import Server


def test_a_browser_finds_the_failed_replays_of_a_suite_the_api_and_pytest(project, origin, page):
    origin.routes["*"] = lambda call: {"answer": 42}
    call = f'urllib.request.urlopen("{origin.url}/answer?q=" + os.environ.get("Q", "old"))'
    project.record(project.agent(f"import os, urllib.request\n{call}"))
    shutil.rmtree(project.path / ".retape")
    project.write("retape.toml", f"[scenarios.run]\ncommand = {[sys.executable, 'agent.py']}")
    project.write(
        "test_agent.py",
        f"""
        import os, urllib.request, pytest, retape

        @pytest.mark.retape("cassettes/run.jsonl")
        def test_marked():
            {call}

        def test_api():
            with retape.replay("run"):
                {call}
        """,
    )
    project.retape("test", env={"Q": "new"}, status=1)
    project.pytest(env={"Q": "new"}, status=1)
    with chdir(project.path), Server(0) as server:
        runs = store.listing()
        assert [(run["verdict"], bool(run["cause"])) for run in runs] == [("fail", True)] * 3
        assert len({run["baseline"] for run in runs}) == 1
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_address[1]}/?verdict=fail&scenario=run")
        assert page.locator("td.name a").count() == 3
        page.locator("td.name a").first.click()
        assert "FAIL" in page.get_by_label("Verdict").inner_text()
        page.get_by_role("link", name="Diff against its baseline").click()
        assert runs[0]["baseline"] in page.url
        assert "FAIL" in page.locator("h1").inner_text()
        server.shutdown()
