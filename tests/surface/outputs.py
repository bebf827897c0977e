"""Facts about the JSON that the commands print, taken from runs in an empty folder."""

import json
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from click.testing import CliRunner

import retape
from retape.cli.commands import cli
from tests.surface import routes

CASSETTE = str(Path(__file__).parents[1] / "formats" / "v1" / "cassette.jsonl")
_RECORDED_DATA = {"args", "output", "old", "new"}
"""Fields whose keys are the agent's, and no part of the surface."""


def facts():
    with TemporaryDirectory() as folder, chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("RETAPE_HOME", folder)
        Path("retape.toml").touch()
        with retape.replay(CASSETTE, fail_on="never") as session:
            pass
        steps = [json.loads(line) for line in _printed("show", CASSETTE).splitlines()]
        _write_run("a", steps[0] | {"args": {"city": "Oslo"}, "args_sha": "a"})
        _write_run("b", steps[0] | {"args": {"city": "Lima", "days": 2}, "args_sha": "b"})
        documents = [
            *(("step", step) for step in steps),
            ("runs", json.loads(_printed("runs"))),
            ("report", session.report.to_json()),
            ("report", json.loads(_printed("diff", "a.jsonl", "b.jsonl"))),
            ("report", json.loads(_printed("check", CASSETTE, "--mock", CASSETTE))),
        ]
        found = [fact for name, data in documents for fact in _fields(data, f"json {name} ")]
        return [*found, *routes.ui(session.trace.run_id)]


def _printed(*arguments):
    return CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False).stdout


def _write_run(name, step):
    Path(f"{name}.jsonl").write_text(json.dumps(step | {"run_id": name}) + "\n")


def _fields(data, name):
    if isinstance(data, list):
        for item in data:
            yield from _fields(item, f"{name}[]")
    elif isinstance(data, dict):
        for key, value in data.items():
            yield f"{name}.{key}"
            if key not in _RECORDED_DATA:
                yield from _fields(value, f"{name}.{key}")
