"""Runs many scenarios in parallel, and finds the cassettes that belong to none."""

import json
import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from retape import startup
from retape.proxy.agent import process
from retape.replayer.net.authority import Authority, home
from retape.runner.scenarios import Scenario
from retape.suite.result import Result
from retape.suite.scenario_run import Request, ScenarioRun, without_report
from retape.suite.workers import Workers


def run(
    scenarios: Sequence[Scenario], request: Request, jobs: int, on_result: Callable[[Result], None]
) -> tuple[list[Result], int]:
    """A result for each scenario, in their order, and the signal that interrupted them, or 0."""
    _load_engine(any(map(request.records, scenarios)))
    results = [without_report(scenario, "interrupted") for scenario in scenarios]
    with Workers(jobs) as workers:
        for number, data, status in workers.run([partial(_job, s, request) for s in scenarios]):
            if status == 0:
                results[number] = Result.from_json(json.loads(data))
            elif not workers.signal:
                message = f"retape's process for the scenario {process.describe_exit(status)}."
                results[number] = without_report(scenarios[number], "error", message)
            on_result(results[number])
    return results, workers.signal


def _job(scenario: Scenario, request: Request, interrupted: threading.Event) -> bytes:
    return json.dumps(ScenarioRun(scenario, request, interrupted).result().to_json()).encode()


def _load_engine(records: bool) -> None:
    """Does once what every worker would otherwise do for itself."""
    Authority(home(os.environ))
    _ = startup.judgement, startup.store, startup.age, startup.escapes, startup.mcp_host
    _ = startup.workspace, startup.noise_free_key, startup.trace, startup.routes
    if records:
        _ = startup.recording, startup.live_proxy, startup.policy


def unused_cassettes(scenarios: Sequence[Scenario]) -> list[str]:
    """The cassettes beside the settings that neither one of `scenarios` nor a pytest test has."""
    folder = scenarios[0].folder
    cassettes = folder / "cassettes"
    used = {scenario.cassette for scenario in scenarios}
    quoted = _quoted_in_tests(folder)
    unused = []
    for path in sorted(set(cassettes.rglob("*.jsonl")) - used):
        relative = path.relative_to(cassettes)
        top, name = relative.parts[0], str(relative).removesuffix(".jsonl").partition("[")[0]
        is_pytests = (folder / f"{top}.py").exists() or {name, f"cassettes/{name}.jsonl"} & quoted
        if not (is_pytests or any(part.startswith(".") for part in relative.parts)):
            unused.append(str(path.relative_to(folder)))
    return unused


def _quoted_in_tests(folder: Path) -> set[str]:
    """The strings in the test modules of `folder`, where a marker may name its cassette."""
    found: set[str] = set()
    for module in (*folder.glob("test_*.py"), *folder.glob("*_test.py")):
        with suppress(OSError):
            text = module.read_text(encoding="utf-8", errors="replace")
            found.update(re.findall(r"""["']([\w ./+-]+)["']""", text))
    return found
