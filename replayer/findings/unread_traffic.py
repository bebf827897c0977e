"""Says when a run's model calls cannot be read, and fails the invariants that need them."""

from collections.abc import Iterable, Iterator

from retape.cassettes.dialects.resemblance import looks_like_model_call
from retape.cassettes.settings import Invariants
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.findings.patterns import Occurrence
from retape.replayer.report import Detail, Finding

_NEED_MODEL_CALLS = (
    "max_tokens", "max_cost_usd", "forbidden", "required", "max_calls", "order", "may_write",
    "max_fanout",
)  # fmt: skip


class UnreadModelCall(Detail, frozen=True):
    settings: tuple[str, ...]
    step: int

    def describe(self) -> tuple[str, str]:
        return (
            f"{', '.join(self.settings)} cannot be checked: step {self.step} looks like a model "
            "call, in an API whose tokens and tool calls retape cannot read.",
            "Call the model through an API that retape reads, such as an OpenAI-compatible one, "
            "or remove those invariants. If the call is a tool, name it under [tools].",
        )


class NoUsage(Detail, frozen=True):
    setting: str
    step: int

    def describe(self) -> tuple[str, str]:
        return (
            f"{self.setting} cannot be checked: the answer at step {self.step} states no usage.",
            'Ask for it, as "stream_options": {"include_usage": true} does in an OpenAI stream, '
            f"and record again. Or remove invariants.{self.setting}.",
        )


def _unread(run: Run, steps: Iterable[Step]) -> list[Step]:
    return [s for s in steps if s.kind == "http" and looks_like_model_call(s.tool, run.args(s))]


def notes(run: Run, findings: Iterable[Finding] = ()) -> Iterator[str]:
    """One line if the run has model calls that cannot be read, unless a finding says so."""
    unread = _unread(run, (step for step in run.steps if not step.failed))
    if unread and not any(isinstance(finding.detail, UnreadModelCall) for finding in findings):
        more = f", as do {len(unread) - 1} more" * (len(unread) > 1)
        yield (
            f"step {unread[0].step} looks like a model call{more}, in an API that retape cannot "
            "read. Such a call replays, but its tokens and tool calls are not in the trace."
        )


def occurrences(run: Run, rules: Invariants) -> Iterator[Occurrence]:
    """One for each cause, whatever its size, so that a replay finds it known from the recording."""
    unset = Invariants()
    settings = tuple(n for n in _NEED_MODEL_CALLS if getattr(rules, n) != getattr(unset, n))
    answered = [step for step in run.steps if not step.failed] if settings else []
    if unread := _unread(run, answered):
        detail = UnreadModelCall(settings, unread[0].step)
        yield Occurrence(Finding("invariant", "fatal", unread[0].tool, unread, detail), "unread")
    uncounted = [s for s in answered if s.kind == "model" and not (s.usage or s.tokens)]
    if uncounted and rules.max_tokens is not None:
        first = uncounted[0]
        no_usage = NoUsage("max_tokens", first.step)
        finding = Finding("invariant", "fatal", first.tool, uncounted, no_usage)
        yield Occurrence(finding, "no usage")
