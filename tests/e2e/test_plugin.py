import re
import shutil
import sys

import pytest

# In a file of its own, since the SDK takes a second to import.
SDK = """
    import os, openai, pytest

    MODEL = openai.OpenAI(base_url=os.environ["URL"] + "/v1", max_retries=0)

    @pytest.mark.retape
    def test_an_sdk_made_at_import_time(retape_trace):
        MODEL.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
        assert retape_trace.tools == ["weather"] and retape_trace.tokens > 0
        assert retape_trace.calls("weather")[0].args == {"city": "Oslo"}
"""
SUITE = """
    import asyncio, os, subprocess, httpx, pytest, requests

    URL = os.environ["URL"]
    EARLY = httpx.Client()
    PAGE = int(os.environ.get("PAGE", 1))

    def test_unmarked_before():
        assert EARLY.get(URL + "/live").status_code == 200

    @pytest.mark.retape
    def test_a_client_made_at_import_time(retape_trace):
        assert EARLY.get(URL + "/early").json() == {"path": "/early"}
        assert len(retape_trace.steps) == 1

    @pytest.mark.retape("named")
    @pytest.mark.parametrize("word", ["a/b", "a_b"])
    def test_parametrised(word):
        assert requests.get(URL + "/word", params={"w": word}).ok

    @pytest.mark.retape
    @pytest.mark.asyncio
    async def test_async():
        async with httpx.AsyncClient() as client:
            await asyncio.gather(*(client.get(f"{URL}/{n}") for n in range(3)))

    @pytest.fixture
    def account():
        requests.post(URL + "/account")
        yield
        requests.delete(URL + "/account")

    class TestGroup:
        @pytest.mark.retape
        def test_subprocess_and_fixture(self, account, monkeypatch, tmp_path):
            monkeypatch.chdir(tmp_path)
            assert b"/child" in subprocess.check_output(["curl", "-sS", URL + "/child"])

    KEPT = []

    @pytest.mark.retape
    def test_swallows():
        KEPT.append(httpx.Client())
        KEPT[0].get(URL + "/search", params={"page": PAGE})

    def test_unmarked_after():
        assert "HTTPS_PROXY" not in os.environ
        for client in (EARLY, *KEPT):
            assert client.get(URL + "/live").json() == {"path": "/live"}
"""


@pytest.fixture
def run(project, origin, tmp_path_factory):
    from tests.support.models import routes, turns

    origin.routes |= routes(turns([("weather", {"city": "Oslo"})]))
    origin.routes["*"] = lambda call: {"path": call.path}
    # A project's own modules of these names must not get in the way.
    project.write("proxy.py", "raise SystemExit('ours')")
    project.write("cassettes/__init__.py", "")
    project.write("pytest.ini", "[pytest]\nretape_keys = OPENAI_API_KEY")
    project.env["URL"] = origin.url

    def run(*arguments, new_process=False, **variables):
        origin.calls.clear()
        arguments += (f"--basetemp={tmp_path_factory.mktemp('pytest')}",)
        options = {"env": variables, "status": None}
        if new_process:
            done = project.run(sys.executable, "-m", "pytest", *arguments, **options)
        else:
            done = project.pytest(*arguments, **options)
        lines = done.stdout.splitlines(), done.stderr.splitlines()
        return pytest.RunResult(done.returncode, *lines, duration=0)

    return run


def test_a_suite_records_replays_offline_and_fails_on_a_change(run, project, origin):
    project.write("test_suite.py", SUITE)
    missing = run("-k", "swallows")
    missing.assert_outcomes(failed=1)
    missing.stdout.fnmatch_lines(["*pytest test_suite.py::test_swallows --retape=record"])
    assert origin.calls == []

    key = {"OPENAI_API_KEY": "sk-test-0123456789abcdefghijklmn"}
    sdk = project.write("test_sdk.py", SDK)
    run("--retape=record", **key).assert_outcomes(passed=9)
    names = sorted(p.name for p in (project.path / "cassettes").rglob("*.jsonl"))
    assert len(names) == 7 and "named[a_b].jsonl" in names

    run().assert_outcomes(passed=9)
    sdk.unlink()
    shutil.rmtree(project.path / "cassettes/test_sdk")
    assert [path for _, path, _ in origin.calls] == ["/live"] * 3

    changed = run("-n", "1", "-k", "not unmarked", PAGE="2")
    changed.assert_outcomes(passed=5, failed=1)
    changed.stdout.fnmatch_lines(["fatal  changed  step 1*", '*$.page: "1" -> "2"'])
    assert origin.calls == []

    stale = project.path / "cassettes/test_suite/test_gone.jsonl"
    (project.path / "cassettes/test_suite/test_swallows.jsonl").rename(stale)
    listed = re.findall(r"\S+\.jsonl", run("--retape-unused", "-k", "async").stdout.str())
    assert listed == ["cassettes/test_suite/test_gone.jsonl"]
    run("--retape=new", "-k", "not unmarked", **key).assert_outcomes(passed=6)
    assert [path for _, path, _ in origin.calls] == ["/search?page=1"]
    run("--retape=off", "-k", "swallows or import", **key).assert_outcomes(passed=1, skipped=1)
    assert len(origin.calls) == 1


STRICT_SUITE = """
    import os, unittest, urllib.request, pytest
    from unittest import mock

    pytestmark = pytest.mark.retape
    URL, BROKEN = os.environ["URL"], "BROKEN" in os.environ

    def get(path):
        urllib.request.urlopen(URL + path).close()

    class TestCases(unittest.TestCase):
        def test_fails(self):
            with urllib.request.urlopen(URL + "/case" + os.environ.get("MORE", "")):
                self.assertFalse(BROKEN)

        def test_skips(self):
            get("/skip")
            if BROKEN:
                self.skipTest("not today")

    @pytest.fixture
    def fragile():
        yield
        assert not BROKEN

    def test_teardown(fragile):
        get("/teardown")

    def test_cleared_environment():
        with mock.patch.dict(os.environ, clear=True):
            get("/cleared")
"""


def test_a_test_keeps_its_cassette_and_report_however_it_ends(run, project, origin):
    project.write("test_strict.py", STRICT_SUITE)
    suite = "test_strict.py", "-p", "no:asyncio"
    recorded = run(*suite, "--retape=record", "-W", "error", new_process=True)
    recorded.assert_outcomes(passed=4)
    assert recorded.ret == 0
    good = {file: file.read_bytes() for file in project.path.glob("cassettes/*/*.jsonl")}

    broken = run(*suite, "--retape=record", "-k", "not cleared", BROKEN="1")
    broken.assert_outcomes(passed=1, failed=1, skipped=1, errors=1)
    assert len(good) == 4 and good == {file: file.read_bytes() for file in good}

    changed = run(*suite, MORE="?page=2")
    changed.assert_outcomes(passed=3, failed=1)
    changed.stdout.fnmatch_lines(["fatal  changed  step 1*"])
    assert origin.calls == []


def test_an_unused_plugin_loads_nothing_of_the_engine(project):
    source = """
        import sys

        def test_it():
            ours = {name for name in sys.modules if name.startswith("retape")}
            errors = {"retape.cassettes", "retape.cassettes.errors"}
            others = {name for name in ours if not name.startswith("retape.testing")}
            assert others == {"retape", "retape.startup", *errors}
    """
    project.write("test_it.py", source)
    assert "1 passed" in project.run("pytest").stdout


def test_the_api_records_replays_and_compares(project, origin):
    origin.routes["*"] = lambda call: call.query
    project.run(
        sys.executable,
        project.write(
            "use.py",
            f"""
        import pathlib, urllib.error, urllib.request
        import retape

        def fetch(*pages):
            return [urllib.request.urlopen(f"{origin.url}/s?page={{n}}").read() for n in pages]

        with retape.record("run") as recorded:
            answers = fetch(1, 1)
            assert len(recorded.trace.steps) == 2
        with retape.replay(pathlib.Path("cassettes/run.jsonl")) as replayed:
            assert fetch(1, 1) == answers
        assert replayed.report.passed and retape.diff("run", replayed.trace).passed
        assert [f.pattern for f in retape.check(retape.load("run")).findings] == ["repeat"]

        try:
            with retape.replay("run"):
                fetch(1)
        except retape.ReplayError as error:
            assert error.report.findings[0].pattern == "missing" and "FAIL" in str(error)
        else:
            raise SystemExit("a missing call passed")
        try:
            with retape.replay("run"):
                fetch(2)
        except urllib.error.HTTPError as error:
            assert '$.page: "1" -> "2"' in error.__notes__[0]
        try:
            with retape.replay("run"):
                raise SystemExit(0)
        except retape.ReplayError:
            pass
        try:
            retape.load("rum")
        except retape.RetapeError as error:
            assert "Did you mean run?" in str(error)
        fetch(3)
    """,
        ),
    )
    assert [path for _, path, _ in origin.calls] == ["/s?page=1", "/s?page=1", "/s?page=3"]


def test_a_secret_that_a_test_sets_itself_is_redacted(run, project):
    source = """
        import os, pytest, urllib.request

        @pytest.mark.retape
        def test_it(monkeypatch):
            monkeypatch.setenv("SHOP_TOKEN", "Zq81xVb20Lm" * 2)
            urllib.request.urlopen(os.path.expandvars("$URL/hook/$SHOP_TOKEN"))
    """
    project.write("test_it.py", source)
    for flags in (["--retape=record"], []):
        run(*flags).assert_outcomes(passed=1)
    assert not [p for p in project.path.rglob("*.jsonl") if "Zq81xVb20Lm" in p.read_text()]
