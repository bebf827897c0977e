"""What serving local tools adds to a replay: `--tools recorded` against `run`, on one cassette."""

import os
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from timing import RETAPE, once, process, row

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples/support"
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 9
sys.path.insert(0, str(EXAMPLE))

AGENTS = {
    "a loop by hand": (sys.executable, "by_hand.py"),
    "openai-agents": (sys.executable, "with_openai_agents.py"),
    "LangGraph": (sys.executable, "with_langgraph.py"),
    # Measured once `make frameworks` has installed it.
    "crewAI": (ROOT / "tests/agents/.installed/crewai/bin/python", "with_crewai.py"),
}


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def seconds(job):
    before = cpu_seconds()
    return once(job), cpu_seconds() - before


def added(command, **options):
    """The median differences in elapsed and in CPU time, between replays made in turn."""
    process(RETAPE, "record", "support", "--", *command, **options)()
    run, recorded = (
        process(RETAPE, "replay", "support", "--tools", mode, "--", *command, **options)
        for mode in ("run", "recorded")
    )
    pairs = [(seconds(run), seconds(recorded)) for _ in range(ROUNDS)]
    return [statistics.median(b[clock] - a[clock] for a, b in pairs) for clock in (0, 1)]


def main():
    import services

    for name, (python, agent) in AGENTS.items():
        if not Path(python).exists():
            continue
        with tempfile.TemporaryDirectory() as folder, services.serving() as (variables, mail):
            services.write_database(Path(folder))
            env = {"PATH": os.environ["PATH"], "HOME": folder, "OTEL_SDK_DISABLED": "true"}
            elapsed, cpu = added((python, EXAMPLE / agent), cwd=folder, env=env | variables)
            assert mail.connections == 1 + ROUNDS, "a served tool sent mail"
        row(f"serving tools, {name}: time added", f"{elapsed:+.2f} s")
        row(f"serving tools, {name}: CPU time added", f"{cpu:+.2f} s")


main()
