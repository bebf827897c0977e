"""Compares the cassettes in the working tree with those at a commit, as a suite's results."""

import filecmp
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import attrs

from retape import config
from retape.cassettes import jsons
from retape.cassettes.errors import RetapeError
from retape.cassettes.files import reader
from retape.cassettes.http.canonical import Canonicalizer
from retape.cassettes.model import Cassette
from retape.cassettes.settings import matches_glob
from retape.cassettes.traces.trace import trace
from retape.history.git import Commit, Versions
from retape.replayer.diff.behaviour import behaviour
from retape.reports import comparison
from retape.suite.causes import causes
from retape.suite.result import Result, Status

_ACCEPTED = "has newly accepted answers, which the model gave to other requests"


def compare(ref: str, names: Sequence[str], fail_on: str) -> list[Result]:
    """A result for each cassette that `names` choose, or for all in the repository."""
    commit = Commit(ref)
    with tempfile.TemporaryDirectory(prefix="retape-") as scratch:
        found = commit.cassettes(Path(scratch))
        if not found:
            raise RetapeError(
                f"there is no cassette at {ref} or in the working tree. "
                "Record one, and check that git does not ignore it."
            )
        for name in names:
            if not any(_is_named(versions, name) for versions in found):
                raise RetapeError(f"no cassette is called {name}, at {ref} or in the working tree.")
        chosen = (v for v in found if not names or any(_is_named(v, name) for name in names))
        return [_result(versions, ref, fail_on) for versions in chosen]


def _is_named(versions: Versions, name: str) -> bool:
    """`name` is a cassette's name, its file, or a folder above it. It may hold `*`."""
    as_path = os.path.relpath(os.path.realpath(name or os.devnull))
    return any(
        matches_glob(name, _name(path))
        or matches_glob(as_path, os.path.relpath(path))
        or path.is_relative_to(os.path.abspath(as_path))
        or ("cassettes" in path.parts and matches_glob(name, _below_cassettes(path)))
        for path in (versions.old, versions.new)
        if path
    )


def _below_cassettes(path: Path) -> str:
    return path.with_suffix("").as_posix().rpartition("/cassettes/")[2]


def _name(path: Path) -> str:
    """What the other commands call the cassette in the current folder."""
    folder = Path.cwd() / "cassettes"
    if path.is_relative_to(folder) and path.suffix == ".jsonl":
        return path.relative_to(folder).with_suffix("").as_posix()
    return os.path.relpath(path)


def _result(versions: Versions, ref: str, fail_on: str) -> Result:
    old, new, copy = attrs.astuple(versions)
    result = Result(_name(new or old), os.path.relpath(new or old), "unchanged")
    if new is None:
        return attrs.evolve(result, status="deleted", message=f"only at {ref}")
    notes = [f"renamed from {_name(old)}"] if old and old != new else []
    if old and (copy is None or filecmp.cmp(copy, new, shallow=False)):
        return attrs.evolve(result, status="renamed", message=notes[0]) if notes else result
    try:
        after = reader.read(Path(result.cassette))
        if old is None:
            notes = [f"not at {ref}", *[_ACCEPTED] * bool(_accepted(after))]
            return attrs.evolve(result, status="added", message="; ".join(notes))
        return _compared(result, reader.read(copy), after, notes, fail_on)
    except RetapeError as error:
        message = str(error).replace(str(copy), f"{_name(old)} at {ref}") if copy else str(error)
        return attrs.evolve(result, status="error", message=message)


def _compared(
    result: Result, before: Cassette, after: Cassette, notes: list[str], fail_on: str
) -> Result:
    settings = config.load(Path(os.path.abspath(result.cassette)).parent)
    if (run_id := before.header.run_id) == after.header.run_id:
        # An update keeps the id, and a report tells runs apart by their ids.
        before = attrs.evolve(before, header=attrs.evolve(before.header, run_id=f"{run_id}-before"))
    old, new = (trace(c, Canonicalizer(settings.match), settings) for c in (before, after))
    found = comparison.compare(old, new, settings, fail_on).requiring_steps()
    # A review shows what changed, whether or not the change fails the command.
    shown = causes(found if fail_on == "expected" else attrs.evolve(found, fail_on="suspicious"))
    behaved = behaviour(old, new, settings.rules)
    if _accepted(after) - _accepted(before):
        notes = [*notes, _ACCEPTED]
    if not (shown or behaved):
        notes = [*notes, "the same behaviour, and no difference worse than expected"]
    status: Status = "changed" if found.passed else "failed"
    return attrs.evolve(
        result,
        status=status,
        message="; ".join(notes),
        report=found.to_json(),
        behaviour=behaved or None,
        causes=tuple(shown),
    )


def _accepted(cassette: Cassette) -> set[tuple[float, str]]:
    """A key for each request whose answer was recorded for another."""
    return {(e.order, jsons.sha(repr(e.request.body))) for e in cassette.exchanges if e.accepted}
