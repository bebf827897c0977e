"""Compares how two runs ended: the exception that ended each, and what each printed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.model import Crash, Output
from retape.cassettes.settings import Rule
from retape.cassettes.traces.steps import Run
from retape.replayer.diff.details import Compared
from retape.replayer.diff.noise_findings import Noise
from retape.replayer.json_changes import Change, changes
from retape.replayer.noise.classifier import NoiseChanges, NoiseClassifier
from retape.replayer.noise.rules import Applicable, Scope
from retape.replayer.noise.substitutions import substitutions_in
from retape.replayer.report import Finding

STDOUT = "stdout"
"""The `tool` of a rule for the agent's output."""
EXCEPTION = "exception"
"""The `tool` of a rule for the message of an uncaught exception."""

_SPARE_PAIRINGS = 5000
_CUT_MESSAGE_SHARE = 0.9


class OtherCrash(Compared, frozen=True):
    status: int

    def describe(self) -> tuple[str, str]:
        return (
            f"The agent failed in another way than in the {self.baseline}, though with the same "
            f"exit status, {self.status}.",
            "See the agent's own output.",
        )


class OtherOutput(Compared, frozen=True):
    only_order: bool = False

    def describe(self) -> tuple[str, str]:
        if self.only_order:
            return (
                f"The agent printed the {self.baseline}'s lines in another order.",
                "Print them in a fixed order or, if any order is right, add a rule with "
                f'tool = "{STDOUT}", path = "$" and unordered = true.',
            )
        return (
            f"The agent printed something else than in the {self.baseline}.",
            "Undo the change, or record again with --output if it is intended. If the text "
            "varies by itself, `retape learn` writes a rule for it.",
        )


def findings(
    old: Run, new: Run, rules: Sequence[Rule], noise: NoiseClassifier, earlier: Sequence[Finding]
) -> list[Finding]:
    """A difference is put under the first of the `earlier` findings that could have caused it."""
    before, after = old.outcome, new.outcome
    if before is None or after is None:
        return []
    found: list[Finding] = []
    if before.crash and after.crash and after.exit_code and before.exit_code == after.exit_code:
        found += _crash(before.crash, after.crash, after.exit_code, rules, noise)
    if before.output and after.output:
        found += _output(old, _comparable(before.output, after.output), rules, noise)
    causes = [f for f in earlier if f.severity != "expected"]
    causes += [f for f in earlier if f.pattern in ("drift", "outcome")]
    for finding in found:
        if finding.pattern != "noise":
            finding.caused_by = (causes[0].caused_by or causes[0]) if causes else None
            causes.append(finding)
    return found


def _crash(
    old: Crash, new: Crash, status: int, rules: Sequence[Rule], noise: NoiseClassifier
) -> Iterator[Finding]:
    if not (old.type and new.type) and (old.in_child or new.in_child):
        return  # The child may have been a tool, whose failure the agent survived.
    real = [Change(EXCEPTION, _described(old), _described(new))]
    if old.type == new.type:
        texts = old.message, new.message
        real, noted = _split(EXCEPTION, *texts, rules, noise)
        if real and old.cut and new.cut:
            # Noise of another length moves the cut, so the very ends need not agree.
            size = int(len(real[0].old) * _CUT_MESSAGE_SHARE)
            real = [change for change in real if change.old[:size] != change.new[:size]]
        yield from _noise(EXCEPTION, noted, noise)
    if real:
        yield Finding("outcome", "fatal", None, [], OtherCrash(status), real)


def _described(crash: Crash) -> str:
    return ": ".join(filter(None, (crash.type, crash.message))) or "(none)"


def _comparable(old: Output, new: Output) -> tuple[str, str]:
    """Noise of another length moves a cut, so two cut outputs are compared by whole lines."""
    if not (old.cut and new.cut):
        return old.text + "\n…" * old.cut, new.text + "\n…" * new.cut
    olds, news = old.text.split("\n"), new.text.split("\n")
    return "\n".join(olds[: len(news)]), "\n".join(news[: len(olds)])


def _output(
    baseline: Run, texts: tuple[str, str], rules: Sequence[Rule], noise: NoiseClassifier
) -> Iterator[Finding]:
    real, noted = _split(STDOUT, *texts, rules, noise)
    own_rules = [rule for rule in rules if rule.tool == STDOUT and rule.path]
    if real and own_rules and (as_json := _noise_as_json(*texts, rules, noise)) is not None:
        real, noted = [], as_json
    only_order = bool(real) and _same_lines(*texts, rules, noise)
    if only_order and any(rule.unordered and rule.path == "$" for rule in own_rules):
        yield Finding("noise", "expected", STDOUT, [], Noise(("order",), 1), real)
    elif real:
        finding = Finding("output", "fatal", STDOUT, [], OtherOutput(only_order), real)
        if only_order and _has_parallel_calls(baseline):
            finding.severity = "suspicious"
        yield finding
    yield from _noise(STDOUT, noted, noise)


def _split(
    name: str, old: str, new: str, rules: Sequence[Rule], noise: NoiseClassifier
) -> tuple[list[Change], NoiseChanges]:
    if old == new:
        return [], {}
    return noise.split([Change(name, old, new)], Applicable(rules, Scope((name,), host="")))


def _noise_as_json(
    old: str, new: str, rules: Sequence[Rule], noise: NoiseClassifier
) -> NoiseChanges | None:
    """The noise between two JSON documents. None if more differs, or if they are not JSON."""
    try:
        values = jsons.loads(old.encode()), jsons.loads(new.encode())
    except (ValueError, RecursionError):
        return None
    applicable = Applicable(rules, Scope((STDOUT,), host=""), *values)
    real, noted = noise.split(list(changes(*values)), applicable)
    return None if real else noted


def _same_lines(old: str, new: str, rules: Sequence[Rule], noise: NoiseClassifier) -> bool:
    """Whether each old line has a new line of its own that is equal up to noise."""
    before, after = Counter(old.split("\n")), Counter(new.split("\n"))
    olds, news = list((before - after).elements()), list((after - before).elements())
    if len(olds) != len(news):
        return False
    spare = _SPARE_PAIRINGS
    for line in reversed(olds):
        for index in reversed(range(len(news))):
            real, noted = _split(STDOUT, line, news[index], rules, noise)
            if not real:
                noise.accept(substitutions_in(noted))
                del news[index]
                break
            if (spare := spare - 1) < 0:
                return False
        else:
            return False
    return True


def _has_parallel_calls(run: Run) -> bool:
    spans = []
    for step in run.steps:
        with suppress(ValueError, OverflowError):
            if step.call_id is None:
                start = moment(step.ts)
                # Times are rounded to milliseconds, so calls in a row may seem to overlap by one.
                spans.append((start, start + timedelta(milliseconds=(step.latency_ms or 0) - 2)))
    return any(start < end for (_, end), (start, _) in pairwise(sorted(spans)))


def _noise(name: str, noted: NoiseChanges, noise: NoiseClassifier) -> Iterator[Finding]:
    swaps = substitutions_in(noted)
    noise.accept(swaps)
    if kinds := tuple(sorted({swap.kind for swap in swaps})):
        shown = [Change(name, "(hidden)", "(hidden)")] if "credential" in kinds else list(noted)
        yield Finding("noise", "expected", name, [], Noise(kinds, 1), shown)
