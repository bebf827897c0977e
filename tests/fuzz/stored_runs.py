"""The target for .retape/runs: a replay's trace, metadata and findings, and their large values."""

import json
from contextlib import chdir
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import attrs
from click.testing import CliRunner

from retape.cassettes.errors import RetapeError
from retape.cassettes.model import Crash, Outcome, Output
from retape.cli import browse, prune
from retape.history import store, verdicts
from retape.replayer.findings.comparison import diff
from retape.replayer.report import report
from tests.fuzz import bodies, mutate, uses
from tests.fuzz.conversations import RESULT, conversations
from tests.support import builders

RUN = "20260302-120000-ab12cd"
_COMMANDS = [
    (browse.runs, []),
    (browse.show, [RUN]),
    (browse.diff, [RUN, "baseline-"]),
    (prune.prune, ["--keep", "1"]),
    (prune.prune, ["--keep", "0", "--dry-run"]),
]


@cache
def files():
    """The content of each file, by its path in the project."""
    seed = conversations()[0]
    messages = [*seed.request["messages"][:-1], RESULT | {"content": "A long result. " * 300}]
    changed = bodies.sound_conversation(
        seed._replace(request=seed.request | {"messages": messages})
    )
    outcome = Outcome(1, builders.NOON, output=Output("done"), crash=Crash("KeyError", "'a'"))
    header = attrs.evolve(changed.header, run_id=RUN)
    run = uses.traced(attrs.evolve(changed, header=header, outcome=outcome))
    baseline = uses.traced(bodies.sound_conversation(seed))
    found = report(diff(baseline, run, uses.SETTINGS), [baseline, run], "fatal", ())
    with TemporaryDirectory() as folder, chdir(folder):
        verdict = verdicts.of_report(found, "changed", baseline, str)
        store.save(run, "replay", Path("c.jsonl"), verdict=verdict)
        return {str(path): path.read_bytes() for path in store.FOLDER.rglob("*") if path.is_file()}


def write(contents):
    for path, content in contents.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)


def make_stored(random):
    """The first line names the file that is damaged."""
    name = random.choice(sorted(name for name in files() if ".json" in name))
    lines = [json.loads(line) for line in files()[name].splitlines()]

    def encode(lines):
        return "\n".join(json.dumps(line, separators=(",", ":")) for line in lines).encode()

    return name.encode() + b"\n" + mutate.encoded(random, lines, encode)


def use_stored(data, folder):
    name, _, damaged = data.partition(b"\n")
    errors = []
    with TemporaryDirectory(dir=folder) as project, chdir(project):
        write(files() | {name.decode(): damaged})
        store.findings(RUN)
        for command, arguments in _COMMANDS:
            error = CliRunner().invoke(command, arguments).exception
            if isinstance(error, RetapeError):
                errors.append(error)  # The other commands must still work.
            elif error and not isinstance(error, SystemExit):
                raise error
    if errors:
        raise errors[0]
