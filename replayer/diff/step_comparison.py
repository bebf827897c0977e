"""Finds what differs at each step of two aligned runs. `causes` groups the results."""

from collections.abc import Hashable, Sequence

from retape.cassettes import dialects
from retape.cassettes.model import Json
from retape.cassettes.settings import Rule, Severity
from retape.cassettes.traces.steps import Step
from retape.replayer.diff import details, drift, tool_output
from retape.replayer.diff.alignment import Alignment
from retape.replayer.diff.noise_findings import NoiseFindings
from retape.replayer.diff.resources import PAGING, Writes, same_resource
from retape.replayer.json_changes import Change, Piece, changes, changes_in, differing_pieces
from retape.replayer.matching.nearest import differences, nearest
from retape.replayer.matching.unchecked import UncheckedResults
from retape.replayer.noise.classifier import NoiseChanges, NoiseClassifier
from retape.replayer.noise.noise_free_key import call_key, scope
from retape.replayer.noise.repeated_noise import RepeatedNoise
from retape.replayer.noise.rules import Applicable
from retape.replayer.noise.shapes import looks_like_noise
from retape.replayer.noise.substitutions import substitutions_in
from retape.replayer.report import Detail, Finding
from retape.startup import lazy_pattern

_MOST_NEAREST_SEARCHES = 20
_MODEL_ITEM_TYPES = ("function_call", "custom_tool_call", "reasoning")
# Fields whose values a provider generates for each answer, and the agent sends back.
_PROVIDER_ID = lazy_pattern(
    r"(?i)id|(tool_?)?(call|use)_?id|previous_response_id|(thought_?)?signature|encrypted_content"
)


class StepComparison:
    """Call `compare` for each step of the new run, in order."""

    def __init__(
        self,
        alignment: Alignment,
        noise: NoiseClassifier,
        rules: Sequence[Rule],
        noted: NoiseFindings,
        unchecked: UncheckedResults,
    ) -> None:
        self._unchecked = unchecked
        self._noise, self._rules, self._noted = noise, rules, noted
        self._repeated = RepeatedNoise(noise.accepted)
        self._pairs = alignment.pairs
        self._old, self._new = alignment.old, alignment.new
        # A what-if run is meant to differ, so a difference is fatal there only if it is a miss.
        self._severity: Severity = (
            "fatal" if self._new.replayed and not self._new.is_what_if else "suspicious"
        )
        self._played: dict[Hashable, Step] = {}
        self._nearest_searches = 0
        self._conversation_changes: dict[int, list[Change]] = {}
        self._writes = Writes()
        self.echoes: dict[Finding, Step] = {}
        """For each echo finding, the write that changed what was read."""
        self.repeats: dict[int, Step] = {}
        """For each miss that repeats a call, the step that used up its recording."""
        self.inherited: set[Finding] = set()
        """The findings of model calls that differ only in the history that they resend."""

    def compare(self, step: Step) -> list[Finding]:
        before = self._pairs.get(step.step)
        found = self._added(step) if before is None else self._compare_pair(before, step)
        if found and step.effect == "write":
            self._writes.add(step)
        if self._new.has_misses and step.source != "miss":
            self._played[call_key(step)] = step
        return found

    def missing(self, step: Step) -> Finding:
        if step.effect == "write":
            self._writes.add(step)
        detail = details.Missing(step=step.step)
        return Finding("missing", self._severity, step.tool, [step], detail)

    def _added(self, step: Step) -> list[Finding]:
        if self._source(step) == "injected":
            return []  # An injected fault has no pair, because the agent's retry got the recording.
        finding = Finding("added", self._severity, step.tool, [step], details.Added(step=step.step))
        if step.source != "miss":
            return [_new_write(step)] if step.effect == "write" else [finding]
        if repeat := self._already_played(step, []):
            finding.detail = repeat
        elif self._nearest_searches < _MOST_NEAREST_SEARCHES:
            self._nearest_searches += 1
            old, target = self._old, (step.tool, self._new.args(step))
            calls = (other for other in old.steps if other.call_id is None)
            recorded = [o for o in calls if (o.kind == "model") == (step.kind == "model")]
            if closest := nearest(target, recorded, lambda other: (other.tool, old.args(other))):
                finding.steps.append(closest)
                found = differences((closest.tool, old.args(closest)), target)
                rules = self._applicable(step, old.args(closest), target[1])
                finding.changes = self._noise.split(found, rules)[0]
                finding.detail = details.Added((closest.step, closest.tool), step=step.step)
        return [finding, _new_write(step)] if step.effect == "write" else [finding]

    def _already_played(
        self, step: Step, found: list[Change], like_noise: bool = False
    ) -> Detail | None:
        """The detail for a miss that repeats an earlier call. Adds such a miss to `repeats`."""
        first = self._played.get(call_key(step)) if step.source == "miss" else None
        if first is None or first.args_sha != step.args_sha:
            return None
        self.repeats[step.step] = first
        keys = [str(change.path[-1]) for change in found if change.path]
        stale = keys[0].lstrip("?") if keys and all(map(PAGING.fullmatch, keys)) else None
        return details.AlreadyPlayed(first.step, stale, like_noise, step=step.step)

    def _compare_pair(self, before: Step, step: Step) -> list[Finding]:
        found, introduced = self._argument_changes(before, step)
        if introduced and step.kind == "model" and self._only_tool_results_differ(step, introduced):
            return self._compare_answers(before, step)
        if not found and step.source != "miss":
            return self._compare_answers(before, step)
        shown = introduced or found
        like_noise = self._is_replayed(step) and looks_like_noise(shown)
        repeat = self._already_played(step, shown, like_noise)
        missed = step.source == "miss"
        detail = repeat or details.Changed(before.step, like_noise, missed, step=step.step)
        finding = Finding("changed", self._severity, step.tool, [step, before], detail, shown)
        if found and not introduced:
            self.inherited.add(finding)
        is_new_write = step.effect == "write" and (
            before.effect != "write"
            or (not same_resource(before, step) and before.tool != step.tool)
        )
        return [finding, _new_write(step)] if is_new_write else [finding]

    def _argument_changes(self, before: Step, step: Step) -> tuple[list[Change], list[Change]]:
        """All changes to the arguments, and those that the previous model turn did not have."""
        if step.args_sha and (step.tool, step.args_sha) == (before.tool, before.args_sha):
            return [], []
        if step.kind == "model" and not self._is_replayed(step):
            found = differences((before.tool, before.args), (step.tool, step.args))
            found = [change for change in found if not self._repeats_model_answer(step, change)]
            found = self._unchecked.checked(found, before.args, step.args)
            found = self.without_noise(step, found, before.args, step.args)
            return found, found
        old, new = self._old, self._new
        whole = old.whole_args and new.whole_args
        args = (old.args(before), new.args(step)) if whole else (before.args, step.args)
        applicable = self._applicable(step, *args)
        pieces: list[Piece] = []
        if step.kind == "model" and before.tool == step.tool and all(type(a) is dict for a in args):
            pieces += self._repeated.to_compare(differing_pieces(*args), applicable)
            found = changes_in(pieces)
        else:
            found = differences((before.tool, args[0]), (step.tool, args[1]))
        found, noise = self._noise.split(self._unchecked.checked(found, *args), applicable)
        self._repeated.remember(pieces, applicable, noise)
        self._accept(step, noise, in_arguments=True)
        if step.kind != "model":
            return found, found
        self._conversation_changes[step.step] = found
        seen = set(self._conversation_changes.get(step.parents[0], ()) if step.parents else ())
        return found, [change for change in found if change not in seen]

    def _is_replayed(self, step: Step) -> bool:
        return self._new.replayed and self._source(step) != "live"

    def _source(self, step: Step) -> str | None:
        """Where a step's answer came from; for a tool call, the answer that asked for the tool."""
        is_asked = step.call_id is not None and step.parents
        return (self._new.numbered.get(step.parents[0], step) if is_asked else step).source

    def without_noise(self, step: Step, found: list[Change], *args: Json) -> list[Change]:
        """`args` are both steps' arguments. Leave them out for changes to an output."""
        if not found:
            return found
        applicable = self._applicable(step, *args)
        if args:
            real, noted = self._noise.split(found, applicable)
        else:
            real, noted = tool_output.split(self._noise, found, applicable)
        self._accept(step, noted, in_arguments=bool(args))
        return real

    def _accept(self, step: Step, noise: NoiseChanges, in_arguments: bool) -> None:
        self._noise.accept(substitutions_in(noise))
        if in_arguments and step.call_id is None and step.source != "miss":
            self._noted.add(self._new, step, noise)

    def _applicable(self, step: Step, *args: Json) -> Applicable:
        return Applicable(self._rules, scope(self._new, step), *args)

    def _repeats_model_answer(self, step: Step, change: Change) -> bool:
        """Whether a change only resends the model's last answer, which is compared separately."""
        if isinstance(change.path, str) or not change.path:
            return False
        if _PROVIDER_ID.fullmatch(str(change.path[-1])):
            return True
        try:
            item = step.args[change.path[0]][change.path[1]]
            by_model = item.get("role") in ("assistant", "model")
            return bool(step.parents) and (by_model or item.get("type") in _MODEL_ITEM_TYPES)
        except (LookupError, TypeError, AttributeError):
            return False

    def _only_tool_results_differ(self, step: Step, found: list[Change]) -> bool:
        """Whether a model call differs only in tool results, which the tools' steps report."""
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
            self.without_noise(tool, list(changes(self._pairs[tool.step].output, tool.output)))
            for tool in tools
            if tool.step in self._pairs and not self._unchecked.covers(self._pairs[tool.step])
        )

    def _compare_answers(self, before: Step, step: Step) -> list[Finding]:
        in_agent = step.call_id is not None
        if step.source == "miss" or (in_agent and None in (before.status, step.status)):
            return []
        if in_agent and self._unchecked.covers(before):
            return []
        found = drift.step_changes(before, step)
        if in_agent or step.kind == "model":
            found = self.without_noise(step, found)
        else:  # In a service's answer, only values copied from a request count as noise.
            found = [c for c in found if not self._noise.repeats_accepted_noise(c)]
        # The cassette has no answer for a model call that carries a different tool result.
        breaks_replay = in_agent and self._new.replayed and before.output_sha != step.output_sha
        if (
            breaks_replay
            and (self._new.has_misses or not self._new.is_what_if)
            and self._source(step) == "cassette"
        ):
            found = self.without_noise(step, list(changes(before.output, step.output)))
            if not found:
                return []
            finding = drift.drift(before, step, found, in_replay=True)
            finding.severity = "fatal"
            return [finding]
        if not found:
            return []
        # An answer that retape made up says nothing about the service.
        if self._source(step) == "injected" or before.source in ("injected", "miss"):
            in_baseline = self._source(step) != "injected"
            missed = in_baseline and before.source == "miss"
            detail = details.SyntheticAnswer(in_baseline, missed, step=step.step)
            return [Finding("drift", "expected", step.tool, [step, before], detail, found)]
        write = next(self._writes.touching(step), None) if step.effect != "write" else None
        if write is None or step.kind == "model":
            return [drift.drift(before, step, found)]
        finding = drift.echo(before, step, found, write)
        self.echoes[finding] = write
        return [finding]


def _new_write(step: Step) -> Finding:
    return Finding("mutation", "fatal", step.tool, [step], details.NewWrite(step=step.step))
