"""The limits and rules that the settings put on a run."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from msgspec.structs import asdict

from retape.cassettes.settings import Invariants, matches_glob
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.findings import cost_limit, unread_traffic
from retape.replayer.findings.patterns import Calls, Occurrence, tools_per_turn
from retape.replayer.report import Detail, Finding

_MESSAGES = {
    "max_tokens": "The run used {size:,} tokens; the limit is {limit:,}.",
    "max_steps": "The run took {size:,} steps; the limit is {limit:,}.",
    "max_calls": "The tool was called {size:,} times; the limit is {limit:,}.",
    "max_repeats": "One call was made again {size:,} times; the limit is {limit:,}.",
    "max_fanout": "One turn asked for {size:,} tools; the limit is {limit:,}.",
    "forbidden": "{step.tool} is forbidden, and was called.",
    "required": "{subject} is required, and run {run_id} never called it.",
    "order": 'Step {step.step} breaks the rule "{subject}".',
    "may_write": "{subject} writes, and is not among the tools that may.",
}


class BrokenInvariant(Detail, frozen=True):
    setting: str
    subject: Hashable
    """The tool, rule or call that the setting was applied to. None for the whole run."""
    run_id: str
    step: Step | None
    """The first step that breaks the invariant."""
    size: int
    limit: int | None

    def describe(self) -> tuple[str, str]:
        fix = f"Change the agent, or invariants.{self.setting} if this is intended."
        return _MESSAGES[self.setting].format_map(asdict(self)), fix


def occurrences(
    run: Run, groups: Calls, rules: Invariants, baseline: Run | None = None
) -> Iterator[Occurrence]:
    if rules == Invariants():
        return
    by_tool: dict[str, list[Step]] = defaultdict(list)
    for step in run.counted:
        by_tool[step.tool].append(step)
    yield from unread_traffic.occurrences(run, rules)
    yield from _budgets(run, groups, by_tool, rules)
    if rules.max_cost_usd is not None:
        yield from cost_limit.occurrences(run, rules.max_cost_usd, baseline)
    yield from _rules(run, by_tool, rules)


def _broken(
    run: Run,
    setting: str,
    subject: Hashable,
    steps: list[Step],
    size: int,
    limit: int | None = None,
) -> Occurrence:
    detail = BrokenInvariant(setting, subject, run.id, steps[0] if steps else None, size, limit)
    tool = steps[0].tool if steps else subject if isinstance(subject, str) else None
    finding = Finding("invariant" if limit is None else "budget", "fatal", tool, steps, detail)
    return Occurrence(finding, (setting, subject), size)


def _budgets(
    run: Run, groups: Calls, by_tool: dict[str, list[Step]], rules: Invariants
) -> Iterator[Occurrence]:
    def over(
        setting: str, limit: int | None, size: int, subject: Hashable, steps: list[Step]
    ) -> Iterator[Occurrence]:
        if limit is not None and size > limit:
            yield _broken(run, setting, subject, steps, size, limit)

    yield from over("max_tokens", rules.max_tokens, sum(s.tokens for s in run.steps), None, [])
    yield from over("max_steps", rules.max_steps, len(run.counted), None, [])
    for pattern, limit in rules.max_calls.items():
        for tool, steps in by_tool.items():
            if matches_glob(pattern, tool):
                yield from over("max_calls", limit, len(steps), tool, steps[limit:])
    for key, steps in groups.items() if rules.max_repeats is not None else ():
        yield from over("max_repeats", rules.max_repeats, len(steps) - 1, key, steps)
    if turns := tools_per_turn(run):
        widest = max(turns, key=turns.__getitem__)
        yield from over("max_fanout", rules.max_fanout, turns[widest], None, [run.numbered[widest]])


def _rules(run: Run, by_tool: dict[str, list[Step]], rules: Invariants) -> Iterator[Occurrence]:
    def matching(pattern: str) -> list[Step]:
        steps = (
            step
            for tool in by_tool
            if matches_glob(pattern.strip(), tool)
            for step in by_tool[tool]
        )
        return sorted(steps, key=lambda step: step.step)

    for pattern in rules.forbidden:
        if steps := matching(pattern):
            yield _broken(run, "forbidden", pattern, steps, len(steps))
    for pattern in rules.required:
        if not matching(pattern):
            yield _broken(run, "required", pattern, [], 1)
    for rule in rules.order:
        first, then = map(matching, rule.split(" before "))
        if early := [step for step in then if not first or step.step < first[0].step]:
            yield _broken(run, "order", rule, early, len(early))
    for tool, steps in by_tool.items() if rules.may_write is not None else ():
        writes = [
            s for s in steps if s.effect == "write" and _is_forbidden_write(run, s, rules.may_write)
        ]
        if writes:
            yield _broken(run, "may_write", tool, writes, len(writes))


def _is_forbidden_write(run: Run, step: Step, allowed: tuple[str, ...] | None) -> bool:
    """A call made by a tool that writes is not checked, because the tool itself is."""
    owner = run.numbered.get(step.within) if step.within is not None else None
    covered = owner is not None and owner.effect == "write"
    return not covered and not any(matches_glob(pattern, step.tool) for pattern in allowed or ())
