"""Collector processes and a PostgreSQL server, on loopback."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support import preloaded
from tests.support.programs import free_port

_MODULES = (
    "psycopg",
    "retape.cli.collector",
    "retape.collector.server",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
)
_LIFETIME = "import signal; signal.alarm(600)"  # One collector may serve a whole file of tests.

TOKEN = "0123456789abcdef-collector"
READ_TOKEN = "fedcba9876543210-reader"
TOKENS = {"RETAPE_COLLECTOR_TOKEN": TOKEN, "RETAPE_COLLECTOR_READ_TOKEN": READ_TOKEN}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def step(run_id, number=1, **fields):
    minimal = {"tool": "search", "args": {"q": number}, "output_sha": "ab12", "tokens": 10}
    return {"run_id": run_id, "step": number, **minimal, "ts": "2025-03-01T09:00:00Z", **fields}


def jsonl(*steps):
    return "".join(json.dumps(step) + "\n" for step in steps)


class Collector:
    """Starts at once. Entering waits until it listens, and leaving kills it."""

    def __init__(self, project, *flags, port=0, env=None):
        arguments = [str(word) for word in ("collector", "--port", port, *flags)]
        if project.is_preloaded:
            env = project.env | (env or {})
            self.process = preloaded.Fork(arguments, project.path, env, _LIFETIME, modules=_MODULES)
        else:
            self.process = project.start(*arguments, env=env)

    def __enter__(self):
        self.said = self.process.stderr.readline()
        assert self.said.startswith("collecting"), self.said + self.process.stderr.read()
        self.url = re.search(r"http://\S+", self.said)[0]
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.kill()
        assert "Traceback" not in (said := self.process.communicate()[1]), said

    def post(self, *steps, **options):
        return self.http.post("/v1/traces", content=jsonl(*steps), **options)

    def ids(self, **query):
        return [run["run_id"] for run in self.http.get("/v1/runs", params=query).json()["runs"]]


@contextmanager
def postgres_server():
    """Gives the URL of a new server, less a database's name."""
    initdb = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if not initdb:
        pytest.skip("PostgreSQL's initdb is neither on PATH nor in /usr/lib/postgresql")
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:  # pytest's folders are closed to other users.
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            done = subprocess.run(command, cwd=folder, user=user, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

        run("initdb", "-U", "retape", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", options)
        try:
            yield f"postgresql://retape@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
