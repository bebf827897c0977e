"""What differs at each step of two aligned runs, before any cause is sought."""

import re
from collections.abc import Hashable, Sequence

from retape.cassettes import dialects
from retape.cassettes.model import Json
from retape.cassettes.settings import Rule, Severity
from retape.cassettes.traces.steps import Step
from retape.replayer.diff import drift
from retape.replayer.diff.alignment import Alignment
from retape.replayer.diff.noise_findings import NoiseFindings
from retape.replayer.diff.resources import PAGING, Writes, same_resource
from retape.replayer.json_changes import Change, changes
from retape.replayer.matching.nearest import differences, nearest
from retape.replayer.noise.classifier import NoiseClassifier
from retape.replayer.noise.noise_free_key import call_key, scope
from retape.replayer.noise.rules import Applicable
from retape.replayer.noise.shapes import LEARN, looks_like_noise
from retape.replayer.report import Finding

_UNDO = "Undo the change, or record again if it is intended."
_MOST_EXPLAINED = 20
_SAID_BY_MODEL = ("function_call", "custom_tool_call", "reasoning")
# What a provider makes up for each answer, and the agent sends back.
_PROVIDER_ID = re.compile(
    r"(?i)id|(tool_?)?(call|use)_?id|previous_response_id|(thought_?)?signature|encrypted_content"
)


class Differences:
    """Call `at` for each step of the new run, in order."""

    def __init__(
        self,
        alignment: Alignment,
        noise: NoiseClassifier,
        rules: Sequence[Rule],
        noted: NoiseFindings,
    ) -> None:
        self._noise, self._rules, self._noted = noise, rules, noted
        self._pairs = alignment.pairs
        self._old, self._new = alignment.old, alignment.new
        self._departed = any(step.source in ("live", "injected") for step in self._new.steps)
        # In a what-if, differing is the point. Only a miss is then fatal for being different.
        self._severity: Severity = (
            "fatal" if self._new.replayed and not self._departed else "suspicious"
        )
        self._played: dict[Hashable, Step] = {}
        self._explained = 0
        self._history: dict[int, list[Change]] = {}
        self._writes = Writes()
        self._has_misses = any(step.source == "miss" for step in self._new.steps)
        self.echoes: dict[Finding, Step] = {}
        """For each echo, the write behind it."""
        self.repeats: dict[int, Step] = {}
        """For each miss that repeats a call, the step that used up its recording."""
        self.inherited: set[Finding] = set()
        """Model calls that differ only in the history that they resend."""

    def at(self, step: Step) -> list[Finding]:
        before = self._pairs.get(step.step)
        found = self._added(step) if before is None else self._compared(before, step)
        if found and step.effect == "write":
            self._writes.add(step)
        if self._has_misses and step.source != "miss":
            self._played[call_key(step)] = step
        return found

    def missing(self, step: Step) -> Finding:
        if step.effect == "write":
            self._writes.add(step)
        message = f"Step {step.step} of the baseline did not happen."
        return Finding("missing", self._severity, step.tool, [step], message, _UNDO)

    def _added(self, step: Step) -> list[Finding]:
        if step.source == "injected":
            return []  # A fault, whose recording went to the retry.
        message = f"Step {step.step} is a call that the baseline does not have."
        finding = Finding("added", self._severity, step.tool, [step], message, _UNDO)
        if step.source != "miss":
            return [_mutation(step)] if step.effect == "write" else [finding]
        if not self._note_repeat(finding, step) and self._explained < _MOST_EXPLAINED:
            self._explained += 1
            old, target = self._old, (step.tool, self._new.args(step))
            calls = (other for other in old.steps if other.call_id is None)
            recorded = [o for o in calls if (o.kind == "model") == (step.kind == "model")]
            if closest := nearest(target, recorded, lambda other: (other.tool, old.args(other))):
                finding.steps.append(closest)
                finding.changes = differences((closest.tool, old.args(closest)), target)
                finding.message += f" The nearest is its step {closest.step}, {closest.tool}."
        return [finding, _mutation(step)] if step.effect == "write" else [finding]

    def _note_repeat(self, finding: Finding, step: Step) -> bool:
        first = self._played.get(call_key(step)) if step.source == "miss" else None
        if first is None or first.args_sha != step.args_sha:
            return False
        self.repeats[step.step] = first
        keys = [str(change.path[-1]) for change in finding.changes if change.path]
        what = "is not in the cassette"
        if keys and all(map(PAGING.fullmatch, keys)):
            what, finding.fix = f"sends a stale {keys[0].lstrip('?')}", "Pass the new value on."
        finding.message = (
            f"Step {step.step} {what}: it repeats step {first.step}, "
            "whose recording was already played."
        )
        return True

    def _compared(self, before: Step, step: Step) -> list[Finding]:
        found, fresh = self._argument_changes(before, step)
        if fresh and step.kind == "model" and self._is_the_tools(step, fresh):
            return self._answers(before, step)
        if not found and step.source != "miss":
            return self._answers(before, step)
        message = f"Step {step.step} differs from step {before.step} of the baseline."
        finding = Finding(
            "changed", self._severity, step.tool, [step, before], message, _UNDO, fresh or found
        )
        if found and not fresh:
            self.inherited.add(finding)
        if self._is_replayed(step) and looks_like_noise(finding.changes):
            finding.fix = f"{LEARN} If not, undo the change or record again."
        self._note_repeat(finding, step)
        elsewhere = before.effect != "write" or (
            not same_resource(before, step) and before.tool != step.tool
        )
        return [finding, _mutation(step)] if step.effect == "write" and elsewhere else [finding]

    def _argument_changes(self, before: Step, step: Step) -> tuple[list[Change], list[Change]]:
        """All of them, and those that the conversation's previous turn did not have already."""
        if step.args_sha and (step.tool, step.args_sha) == (before.tool, before.args_sha):
            return [], []
        if step.kind == "model" and not self._is_replayed(step):
            found = differences((before.tool, before.args), (step.tool, step.args))
            found = [change for change in found if not self._is_the_providers(step, change)]
            found = self._real(step, found, before.args, step.args)
            return found, found
        old, new = self._old, self._new
        whole = old.whole_args and new.whole_args
        args = (old.args(before), new.args(step)) if whole else (before.args, step.args)
        found = differences((before.tool, args[0]), (step.tool, args[1]))
        found = self._real(step, found, *args)
        if step.kind != "model":
            return found, found
        self._history[step.step] = found
        seen = self._history.get(step.parents[0], []) if step.parents else []
        return found, [change for change in found if change not in seen]

    def _is_replayed(self, step: Step) -> bool:
        return self._new.replayed and step.source != "live"

    def _real(self, step: Step, found: list[Change], *args: Json) -> list[Change]:
        """`found` without its noise. With no `args`, these are changes to an output."""
        if not found:
            return found
        real, noted = self._noise.split(
            found, Applicable(self._rules, scope(self._new, step), *args)
        )
        self._noise.accept([swap for swaps in noted.values() for swap in swaps])
        if args and step.call_id is None and step.source != "miss":
            self._noted.add(self._new, step, noted)
        return real

    def _is_the_providers(self, step: Step, change: Change) -> bool:
        """Whether a change only echoes the model's last answer, which is compared by itself."""
        if isinstance(change.path, str) or not change.path:
            return False
        if _PROVIDER_ID.fullmatch(str(change.path[-1])):
            return True
        try:
            item = step.args[change.path[0]][change.path[1]]
            by_model = item.get("role") in ("assistant", "model")
            return bool(step.parents) and (by_model or item.get("type") in _SAID_BY_MODEL)
        except (LookupError, TypeError, AttributeError):
            return False

    def _is_the_tools(self, step: Step, found: list[Change]) -> bool:
        """Whether a model call differs only inside results, which their own steps report."""
        whole = self._is_replayed(step) and self._old.whole_args
        args = self._new.args(step) if whole else step.args
        if not all(isinstance(c.path, tuple) and dialects.in_result(args, c.path) for c in found):
            return False
        parents = (self._new.numbered.get(number) for number in step.parents)
        tools = [tool for tool in parents if tool and tool.call_id is not None]
        # A live model may ask for its tools in another order, which only moves their results.
        if tools and not self._is_replayed(step):
            return True
        return any(
            self._real(tool, list(changes(self._pairs[tool.step].output, tool.output)))
            for tool in tools
            if tool.step in self._pairs
        )

    def _answers(self, before: Step, step: Step) -> list[Finding]:
        in_agent = step.call_id is not None
        if step.source == "miss" or (in_agent and None in (before.status, step.status)):
            return []
        found = drift.step_changes(before, step)
        if in_agent or step.kind == "model":
            found = self._real(step, found)
        else:  # A service's own values are not the agent's noise; only its echoes are.
            found = [c for c in found if not self._noise.only_echoes(c)]
        # The cassette has no answer for a model call that carries another result.
        breaks_replay = in_agent and self._new.replayed and before.output_sha != step.output_sha
        if breaks_replay and (self._has_misses or not self._departed) and step.source == "cassette":
            found = self._real(step, list(changes(before.output, step.output)))
            if not found:
                return []
            finding = drift.drift(before, step, found)
            finding.severity = "fatal"
            finding.fix = LEARN if looks_like_noise(found) else finding.fix
            return [finding]
        if not found:
            return []
        # Such an answer is ours, so it says nothing about the service.
        if step.source == "injected" or before.source in ("injected", "miss"):
            message = f"Step {step.step} got an injected answer."
            if step.source != "injected":
                what = "was a miss" if before.source == "miss" else "got an injected answer"
                message = f"Step {step.step} {what} in the baseline."
            return [Finding("drift", "expected", step.tool, [step, before], message, "", found)]
        write = next(self._writes.touching(step), None) if step.effect != "write" else None
        if write is None or step.kind == "model":
            return [drift.drift(before, step, found)]
        finding = drift.echo(before, step, found, write)
        self.echoes[finding] = write
        return [finding]


def _mutation(step: Step) -> Finding:
    message = f"Step {step.step} is a write that the baseline did not make."
    fix = "Remove the write, or record again if it is intended."
    return Finding("mutation", "fatal", step.tool, [step], message, fix)
