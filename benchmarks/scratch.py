"""Real coding agents replayed with `--scratch` in a large repository, against an instant model.

`python benchmarks/scratch.py [NAME...]` takes the names in tests/agents/agents.py, by default
claude-code. The first run installs the agent, as `make agents` does.
"""

import shutil
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from timing import once, row

sys.path.append(str(Path(__file__).parents[1]))

from tests.agents import checks, installing, scripted_model
from tests.agents.agents import MODEL_PORT, RIGHT
from tests.agents.checkout import FILES, Checkout, git, make_repository, write
from tests.agents.network import leave_the_network
from tests.support.namespaces import REFUSED

SIZE = 50_000
ROUNDS = 9
COMMIT = """commit refs/heads/main
committer Dev <dev@shop.test> 1700000000 +0000
data 12
Add the rest
from refs/heads/main^0
"""
SOURCE = "def step_{0}(value):\n    return value + {0}\n\n\n"


def large_repository(folder):
    # Without `testpaths`, pytest would walk every folder, and its seconds would hide retape's.
    files = {"pytest.ini": "[pytest]\ntestpaths = test_cart.py\n"}
    for n in range(SIZE - len(FILES) - 1):
        files[f"src/part_{n // 1000}/package_{n // 20}/module_{n}.py"] = SOURCE.format(n) * 20
    entries = (f"M 644 inline {path}\ndata {len(text)}\n{text}\n" for path, text in files.items())
    repository = make_repository(folder)
    git(repository, folder, "fast-import", stdin=(COMMIT + "".join(entries)).encode())
    return repository


def settle(checkout):
    """Git reads a file again and again until it has written an index a second after the file."""
    time.sleep(1)
    git(checkout.folder, checkout.home, "status")


def reset(checkout):
    git(checkout.folder, checkout.home, "reset", "--hard", "origin/main")
    git(checkout.folder, checkout.home, "clean", "-fdx", "-e", "cassettes", "-e", ".retape")
    for name in {".claude", ".codex", ".aider"}:
        shutil.rmtree(checkout.home / name, ignore_errors=True)
    write(checkout.home, checkout.agent.home)
    settle(checkout)


def floor(checkout, turns, log):
    file = checkout.folder / "cart.py"
    turns += checkout.agent.script(str(file))
    status = checkout.run(log, env={checkout.agent.key: checks.KEY})
    assert not status and not turns and RIGHT in file.read_text(), log.read_text()


def replay(checkout, log, prefix=()):
    problem = checks.passes(*checkout.replay(log, prefix=prefix))
    assert not problem, problem
    assert ("ran in a copy" in log.read_text()) == bool(prefix), log.read_text()


def timed(job):
    time.sleep(0.3)  # The kernel frees an overlay after its replay, which would slow the next job.
    return once(job)


def measure(agent, repository, folder):
    left, found = (Checkout(agent, repository, folder / name / "shop") for name in ("a", "b"))
    settle(left)
    settle(found)
    log, turns = folder / "log", []
    problem = checks.record(left, log, {})
    assert not problem, problem
    found.take_cassette(left)
    jobs = {
        "replay, in the checkout that the recording edited": partial(replay, left, log),
        "replay, in a clean checkout": partial(replay, found, log),
        "floor": partial(floor, found, turns, log),
    }
    rounds = []
    with scripted_model.serving(MODEL_PORT, turns):
        for _ in range(1 + ROUNDS):  # The first warms up.
            rounds.append({name: timed(job) for name, job in jobs.items()})
            reset(found)  # The floor edits the real files.
    seconds = {name: statistics.median(took[name] for took in rounds[1:]) for name in jobs}
    seconds["replay in a copy, without overlays, once"] = timed(partial(replay, left, log, REFUSED))
    alone = seconds.pop("floor")
    row(f"{agent.name} on an instant model, {SIZE:,} files", f"{alone:.2f} s")
    for name, took in seconds.items():
        row(f"  {name}", f"{took / alone:.2f}")


def main():
    agents = installing.agents(sys.argv[1:] or ["claude-code"])
    leave_the_network()
    with tempfile.TemporaryDirectory() as name:
        repository = large_repository(Path(name, "origin"))
        for agent in agents:
            measure(agent, repository, Path(name, agent.name))


if __name__ == "__main__":
    main()
