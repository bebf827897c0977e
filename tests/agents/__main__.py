"""`python -m tests.agents [NAME...]` records and replays real coding agents, and shows a table."""

import shutil
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path

from tests.agents import checks, installing
from tests.agents.network import leave_the_network


def row(name, cells):
    padded = (
        f"{cell:{max(len(title), 7)}}" for cell, title in zip(cells, checks.CHECKS, strict=True)
    )
    print(f"{name:16}{'  '.join(padded)}".rstrip(), flush=True)


def main(names):
    installing.libfaketime()
    agents = installing.agents(names)
    leave_the_network()
    folder = Path(tempfile.mkdtemp(prefix="agents-"))
    failures = []
    row("agent", checks.CHECKS)
    for agent in agents:
        results = list(zip_longest(checks.CHECKS, checks.run(agent, folder / agent.name)))
        row(agent.name, [{"": "ok", None: "not run"}.get(found, "FAILED") for _, found in results])
        failures += [f"{agent.name}, {check}: {found}" for check, found in results if found]
    if failures:
        sys.exit("\n".join(["", *failures, f"The logs and the checkouts are in {folder}."]))
    shutil.rmtree(folder)


main(sys.argv[1:])
