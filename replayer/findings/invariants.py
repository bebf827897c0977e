"""The limits and rules that the settings put on a run."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from retape.cassettes.settings import Invariants, Pattern, names
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.findings.patterns import Calls, Occurrence, widths
from retape.replayer.report import Finding


def occurrences(run: Run, groups: Calls, rules: Invariants) -> Iterator[Occurrence]:
    if rules == Invariants():
        return
    by_tool: dict[str, list[Step]] = defaultdict(list)
    for step in run.counted:
        by_tool[step.tool].append(step)
    yield from _budgets(run, groups, by_tool, rules)
    yield from _rules(run, by_tool, rules)


def _broken(
    pattern: Pattern, setting: str, subject: Hashable, steps: list[Step], text: str, size: int
) -> Occurrence:
    fix = f"Change the agent, or invariants.{setting} if this is intended."
    tool = steps[0].tool if steps else subject if isinstance(subject, str) else None
    return Occurrence(Finding(pattern, "fatal", tool, steps, text, fix), (setting, subject), size)


def _budgets(
    run: Run, groups: Calls, by_tool: dict[str, list[Step]], rules: Invariants
) -> Iterator[Occurrence]:
    def over(
        setting: str, limit: int | None, size: int, what: str, subject: Hashable, steps: list[Step]
    ) -> Iterator[Occurrence]:
        if limit is not None and size > limit:
            text = f"{what.format(f'{size:,}')}; the limit is {limit:,}."
            yield _broken("budget", setting, subject, steps, text, size)

    tokens = sum(step.tokens for step in run.steps)
    yield from over("max_tokens", rules.max_tokens, tokens, "The run used {} tokens", None, [])
    taken = len(run.counted)
    yield from over("max_steps", rules.max_steps, taken, "The run took {} steps", None, [])
    for pattern, limit in rules.max_calls.items():
        for tool, steps in by_tool.items():
            if names(pattern, tool):
                what = "The tool was called {} times"
                yield from over("max_calls", limit, len(steps), what, tool, steps[limit:])
    for key, steps in groups.items() if rules.max_repeats is not None else ():
        what = "One call was made again {} times"
        yield from over("max_repeats", rules.max_repeats, len(steps) - 1, what, key, steps)
    if turns := widths(run):
        widest = max(turns, key=turns.__getitem__)
        what, steps = "One turn asked for {} tools", [run.numbered[widest]]
        yield from over("max_fanout", rules.max_fanout, turns[widest], what, None, steps)


def _rules(run: Run, by_tool: dict[str, list[Step]], rules: Invariants) -> Iterator[Occurrence]:
    def matching(pattern: str) -> list[Step]:
        steps = (step for tool in by_tool if names(pattern.strip(), tool) for step in by_tool[tool])
        return sorted(steps, key=lambda step: step.step)

    for pattern in rules.forbidden:
        if steps := matching(pattern):
            text = f"{steps[0].tool} is forbidden, and was called."
            yield _broken("invariant", "forbidden", pattern, steps, text, len(steps))
    for pattern in rules.required:
        if not matching(pattern):
            text = f"{pattern} is required, and run {run.id} never called it."
            yield _broken("invariant", "required", pattern, [], text, 1)
    for rule in rules.order:
        first, then = map(matching, rule.split(" before "))
        if early := [step for step in then if not first or step.step < first[0].step]:
            text = f'Step {early[0].step} breaks the rule "{rule}".'
            yield _broken("invariant", "order", rule, early, text, len(early))
    for tool, steps in by_tool.items() if rules.may_write is not None else ():
        writes = [s for s in steps if s.effect == "write" and _is_barred(run, s, rules.may_write)]
        if writes:
            text = f"{tool} writes, and is not among the tools that may."
            yield _broken("invariant", "may_write", tool, writes, text, len(writes))


def _is_barred(run: Run, step: Step, allowed: tuple[str, ...] | None) -> bool:
    """A tool answers for the calls that it makes."""
    owner = run.numbered.get(step.within) if step.within is not None else None
    covered = owner is not None and owner.effect == "write"
    return not covered and not any(names(pattern, step.tool) for pattern in allowed or ())
