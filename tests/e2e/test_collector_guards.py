import re
import sys

import pytest

from tests.support.collector import TOKEN, Collector, step
from tests.support.programs import free_port

BEARER = {"Authorization": f"Bearer {TOKEN}"}


def test_without_a_token_foreign_hosts_and_cross_site_writes_are_refused(project):
    with Collector(project) as collector:
        http = collector.http
        for host in ("evil.example", "127.0.0.1.evil.example", "a@localhost", "[", ""):
            for path in ("/", "/v1/runs"):
                assert http.get(path, headers={"Host": host}).status_code == 403, host
        assert http.get("/", headers={"Host": "localhost:1"}).status_code == 200

        own = {"Origin": collector.url, "Sec-Fetch-Site": "same-origin"}
        assert collector.post(step("kept"), headers=own).status_code == 200
        for foreign in (
            {"Origin": "https://evil.example"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert collector.post(step("forged"), headers=foreign).status_code == 403
            assert http.delete("/v1/runs/kept", headers=foreign).status_code == 403
        assert collector.ids() == ["kept"]

        page = http.get("/docs").text
        for path, methods in http.get("/openapi.json").json()["paths"].items():
            assert all(f"{method.upper()} {path}<" in page for method in methods)
        assert "output_sha" in page and not re.search(r"<script|//", page)
    assert (project.path / ".retape" / "collector.db").exists()


def test_a_token_guards_the_api_and_the_pages_and_is_never_stored(project):
    with Collector(project, env={"RETAPE_COLLECTOR_TOKEN": TOKEN}) as collector:
        http = collector.http
        assert collector.post(step("r")).status_code == 401
        assert collector.post(step("r", args=[f"saw {TOKEN}"]), headers=BEARER).status_code == 200
        for path in ("/", "/runs/r", "/diff?a=r&b=r", "/docs", "/openapi.json", "/v1/runs/r"):
            assert http.get(path).headers["WWW-Authenticate"].startswith("Basic")
            assert http.get(path, auth=("anyone", TOKEN)).status_code == 200
        for wrong in (
            f"Bearer {TOKEN}x",
            "Bearer",
            "Basic !",
            TOKEN,
            b"Basic \xff",
            b"Bearer \xff",
        ):
            assert http.get("/v1/runs", headers={"Authorization": wrong}).status_code == 401
        assert http.get("/healthz").json() == {"status": "ok"}
        assert http.get("/", headers=BEARER | {"Host": "traces.example"}).status_code == 200
        forged = BEARER | {"Sec-Fetch-Site": "cross-site"}
        assert http.delete("/v1/runs/r", headers=forged).status_code == 403
    assert project.files_holding("saw __REDACTED") and not project.files_holding(TOKEN)


def test_beyond_loopback_it_will_not_start_without_a_token(project):
    # No address at all, so that nothing would listen even if the check were gone.
    said = project.retape("collector", "--host", "no:address", status=2).stderr
    assert "beyond loopback" in said and "RETAPE_COLLECTOR_TOKEN" in said


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--token", "short"], "16 or more"),
        (["--db", "notes.txt"], "not a database"),
        (["--db", "sqlite://"], "SQLite file or a PostgreSQL"),
        (["--db", "postgresql://me:hunter2@127.0.0.1:{port}/runs"], "cannot use"),
    ],
)
def test_a_bad_start_is_one_line_without_the_password(project, flags, words):
    project.write("notes.txt", "Some notes. " * 100)
    flags = [flag.format(port=free_port()) for flag in flags]
    [line] = project.retape("collector", "--port", 0, *flags, status=2).stderr.splitlines()
    assert words in line and "hunter2" not in line


@pytest.mark.parametrize(("absent", "extra"), [("fastapi", "collector"), ("psycopg", "postgres")])
def test_a_missing_extra_is_named(project, absent, extra):
    script = f"import sys; sys.modules['{absent}'] = None; from retape.cli import main; main()"
    flags = "--port", 0, "--db", f"postgresql://127.0.0.1:{free_port()}/runs"
    said = project.run(sys.executable, "-c", script, "collector", *flags, status=2).stderr
    assert f"pipx install -f '.[{extra}]'" in said
