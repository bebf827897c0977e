"""Checks that a mock still answers each tool call as the real tool did."""

import asyncio
import copy
import hashlib
import importlib
import inspect
import json
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout, suppress
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import attrs
from msgspec import UNSET

from retape.cassettes import jsons, placeholders
from retape.cassettes.errors import RetapeError
from retape.cassettes.model import Json
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Settings
from retape.cassettes.traces.outputs import is_summary
from retape.cassettes.traces.steps import Run, Step
from retape.history import lookup
from retape.replayer.diff.drift import output_changes, same_hash
from retape.replayer.json_changes import Change
from retape.replayer.report import Detail, Finding
from retape.reports.one_step import is_unanswered

_FUNCTION = re.compile(r"(.+\.py|[\w.]+):([\w.]+)")


@attrs.frozen
class _Answer:
    output: Json
    """UNSET where only a hash is known."""
    hashes: list[str]
    status: int | str | None = None


class _NoAnswer(Exception):
    """The mock gave no answer. The text is a predicate, such as "raised KeyError"."""


class MockMismatch(Detail, frozen=True):
    failure: str | None = None
    """Why the mock gave no answer. None if the mock gave a different answer."""

    def describe(self) -> tuple[str, str]:
        problem = self.failure or "answers differently from the trace"
        return f"The mock {problem}.", "Refresh the mock."


type _Mock = Callable[[str, Json], list[_Answer]]


def check(runs: Sequence[Run], spec: str, settings: Settings) -> tuple[list[Finding], int]:
    """The `mock` findings, and the number of unique calls, each of which is made once.

    A call with several traced outputs, such as a poll, may match any of them.
    """
    calls: dict[tuple[str, str], list[tuple[Json, Step]]] = {}
    for run in runs:
        for step in filter(_is_tool_call, run.steps):
            args = run.args(step)
            calls.setdefault((step.tool, jsons.spell(args)), []).append((args, step))
    redactor = Redactor(settings.redact, os.environ)
    findings = []
    with _open_mock(spec, settings) as mock:
        for (tool, _), made in calls.items():
            steps = list({step.output_sha: step for _, step in reversed(made)}.values())
            steps.sort(key=lambda step: (step.failed, step.step))
            try:
                changes, failure = _mismatch(steps, mock(tool, made[0][0]), redactor), None
            except _NoAnswer as reason:
                changes, failure = [], redactor.text(str(reason))[:400].rstrip(".")
            if changes or failure:
                detail = MockMismatch(failure)
                findings.append(Finding("mock", "suspicious", tool, steps, detail, changes))
    return findings, len(calls)


def has_answers(runs: Sequence[Run]) -> bool:
    """Whether `check` has any traced output to compare a mock with."""
    return any(_is_tool_call(step) and _was_answered(step) for run in runs for step in run.steps)


def _is_tool_call(step: Step) -> bool:
    return step.kind == "tool" or (step.kind == "http" and step.within is None)


def _was_answered(step: Step) -> bool:
    """A replay may miss, and a run may end before a tool's result goes back to the model."""
    return step.source != "miss" and not is_unanswered(step)


def _mismatch(steps: list[Step], answers: list[_Answer], redactor: Redactor) -> list[Change]:
    """How the first answer differs from the first step, unless some answer matches some step."""
    first: list[Change] = []
    for step in filter(_was_answered, steps):
        for answer in answers:
            changes = _output_changes(step, answer, redactor)
            statuses = step.status, answer.status
            if all(isinstance(s, int) for s in statuses) and step.status != answer.status:
                changes.insert(0, Change("status", *statuses))
            if not changes:
                return []
            first = first or changes
    return first


def _output_changes(step: Step, answer: _Answer, redactor: Redactor) -> list[Change]:
    if any(same_hash(step.output_sha, digest) for digest in answer.hashes):
        return []
    old, new = _whole_output(step), answer.output
    if old is UNSET or new is UNSET:
        return [Change("output_sha", step.output_sha[:12], answer.hashes[0][:12])]
    if isinstance(new, str) and not isinstance(old, str):
        new = jsons.parsed(new)
    elif isinstance(old, str) and step.call_id is not None and old in (str(new), jsons.spell(new)):
        return []  # An agent hands a result to the model as text.
    changes = output_changes(redactor.value(old), redactor.value(new))
    return [change for change in changes if not _only_secrets(change)]


def _whole_output(step: Step) -> Json:
    summarised = is_summary(step.output)
    return UNSET if summarised else step.output


def _only_secrets(change: Change) -> bool:
    """A trace does not know a secret's value, so any value in its place matches."""
    old, new = change.old, change.new
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    blank = placeholders.ANY.sub
    return bool(placeholders.ANY.fullmatch(old)) or blank("\0", old) == blank("\0", new)


@contextmanager
def _open_mock(spec: str, settings: Settings) -> Iterator[_Mock]:
    if os.path.exists(spec) and not (os.path.isdir(spec) or spec.endswith(".py")):
        yield _mock_from_runs(lookup.runs(spec, settings))
    elif match := _FUNCTION.fullmatch(spec):
        # What the mock prints must not end up in a JSON report on stdout.
        with redirect_stdout(sys.stderr), closing(asyncio.Runner()) as runner:
            function = _import_function(spec, match[1], match[2])
            yield lambda tool, args: [_call_function(function, tool, args, runner)]
    elif not spec or spec.endswith(".py") or (":" in spec and not spec.endswith(".jsonl")):
        raise RetapeError(f"--mock {spec}: write a cassette, module:function or file.py:function.")
    else:
        yield _mock_from_runs(lookup.runs(spec, settings))


def _mock_from_runs(runs: list[Run]) -> _Mock:
    answers: dict[tuple[str, str], dict[str, _Answer]] = {}
    for run in runs:
        for step in run.steps:
            if step.kind != "model":
                answer = _Answer(_whole_output(step), [step.output_sha], step.status)
                # A trace file holds a long request abridged, where a cassette holds all of it.
                for args in {jsons.spell(step.args), jsons.spell(run.args(step))}:
                    known = answers.setdefault((step.tool, args), {})
                    known.setdefault(f"{step.status} {step.output_sha}", answer)

    def mock(tool: str, args: Json) -> list[_Answer]:
        if found := answers.get((tool, jsons.spell(args))):
            return list(found.values())
        raise _NoAnswer("has no recording of this call")

    return mock


def _import_function(spec: str, source: str, name: str) -> Callable[..., object]:
    is_file = source.endswith(".py")
    folders = [str(Path(source).resolve().parent)] * is_file + [os.getcwd()]
    sys.path[:0] = folders  # Never removed, as the function may import when it is called.
    try:
        if is_file and (found := spec_from_file_location("retape_mock", source)) and found.loader:
            module = sys.modules[found.name] = module_from_spec(found)
            found.loader.exec_module(module)
        else:
            module = importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise RetapeError(
            f"--mock {spec}: cannot import {source} ({_error_text(error)}). "
            "Check that it imports from this folder, in the Python that runs retape."
        ) from None
    function: object = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        raise RetapeError(f"--mock {spec}: {source} has no function {name}. Check its name.")
    try:
        with suppress(ValueError):  # A built-in may have no signature.
            inspect.signature(function).bind("tool", {})
    except TypeError:
        raise RetapeError(f"--mock {spec}: define it as {name}(tool, args).") from None
    return function


def _call_function(
    function: Callable[..., object], tool: str, args: Json, runner: asyncio.Runner
) -> _Answer:
    try:
        result = function(tool, copy.deepcopy(args))
        if inspect.isawaitable(result):
            result = runner.run(_awaited(result))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        raise _NoAnswer(f"raised {_error_text(error)}") from None
    try:
        output = jsons.loads(jsons.encode(result))
    except (TypeError, ValueError, RecursionError) as error:
        raise _NoAnswer(f"returned a value that is not JSON ({error})") from None
    # A trace from another program may hash the raw text, or the output of `json.dumps`.
    texts = [result, jsons.spell(jsons.parsed(result))] if isinstance(result, str) else []
    with suppress(TypeError, ValueError):
        texts.append(json.dumps(result, sort_keys=True))
    hashes = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    return _Answer(output, [jsons.sha(output), *hashes])


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
