"""Counts the tools inside the agent that a replay ran or served, and warns of their writes."""

from collections import Counter
from collections.abc import Mapping

import attrs

from retape.cassettes.dialects import text_tools
from retape.cassettes.settings import Tool
from retape.cassettes.traces.steps import Run, Step
from retape.cassettes.traces.tools import Tools
from retape.cassettes.wording import listed
from retape.replayer.local_tools import local_tools
from retape.startup import lazy_pattern

_WRITING_VERB = lazy_pattern(
    r"(?:^|\.|__)(?i:send|create|delete|refund|remove|update|insert|write|charge|cancel|publish"
    r"|deploy|upload|transfer|pay|notify|submit|drop|save|edit)(?![a-z])"
)
_MOST_NAMES = 5


@attrs.frozen
class ToolUse:
    ran: int
    served: int
    no_result: int
    """Calls that were not served, and show neither a result nor a request. They may have run."""
    writes: dict[str, int]
    """How often each tool that is stated to be a write ran, or may have run."""
    possible_writes: dict[str, int]
    """The same for the tools of unknown effect whose names say that they write."""

    def warnings(self) -> list[str]:
        advice = "--tools recorded serves a Python agent's tools without running them."
        ran = "was left to run for real" if self.no_result else "ran for real"
        kinds = (("a write", self.writes), ("a tool that may be a write", self.possible_writes))
        return [
            f"warning: {kind} {ran}: {_listed(names)}. {advice}" for kind, names in kinds if names
        ]


def tool_use(run: Run, settings: Mapping[str, Tool]) -> ToolUse:
    steps, tools = local_tools(run), Tools(settings)
    callers = {step.within for step in run.steps}
    # A call that retape refused or withheld is a miss or has no source, and did not run.
    unserved = [step for step in steps if step.source in ("live", "injected")]
    writes: Counter[str] = Counter()
    possible: Counter[str] = Counter()
    for step in unserved:
        if (stated := settings.get(step.tool)) and stated.replay == "run":
            continue  # The user has chosen to run this very tool.
        # A tool that made calls has their effect in the trace, but those calls were replayed.
        effect = tools.stated_effect(step.tool) or (
            "unknown" if step.step in callers else step.effect
        )
        if effect == "write":
            writes[step.tool] += 1
        elif effect == "unknown" and _WRITING_VERB.search(step.tool) and not _is_answer(run, step):
            possible[step.tool] += 1
    ran = sum(step.status is not None or step.step in callers for step in unserved)
    served = sum(step.source == "cassette" for step in steps)
    return ToolUse(ran, served, len(unserved) - ran, dict(writes), dict(possible))


def _is_answer(run: Run, step: Step) -> bool:
    asker = run.numbered.get(step.parents[0]) if step.parents else None
    return bool(asker and text_tools.gives_answer(step.tool, run.args(asker)))


def _listed(counts: dict[str, int]) -> str:
    names = [f"{name[:80]} ({n:,} times)" if n > 1 else name[:80] for name, n in counts.items()]
    return listed(names, _MOST_NAMES)
