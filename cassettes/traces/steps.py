"""What a trace holds. docs/traces.md describes each field."""

from functools import cached_property
from typing import Any, Literal

import attrs
import msgspec

from retape.cassettes.model import Cassette, Effect, Outcome

type Kind = Literal["model", "tool", "http"]
type Source = Literal["live", "cassette", "miss", "injected"]

_SUCCESS = frozenset({"ok", "success", "succeeded", "completed", "done", "200", "201", "204"})


# A Struct where other models use attrs: traces run to millions of lines, and msgspec reads and
# checks a Struct in a fraction of the time that building it from a dict takes.
class Step(msgspec.Struct, frozen=True, gc=False):
    run_id: str
    step: int
    tool: str
    args: Any
    output_sha: str
    tokens: int = 0
    ts: str = ""
    kind: Kind = "tool"
    args_sha: str | None = None
    output: Any = msgspec.UNSET
    schema: str | None = None
    effect: Effect = "unknown"
    parents: tuple[int, ...] = ()
    latency_ms: float | None = None
    status: int | str | None = None
    usage: dict[str, Any] | None = None
    source: Source | None = None
    within: int | None = None
    call_id: str | None = None
    api: str | None = None

    @property
    def failed(self) -> bool:
        status = self.status
        return (
            status >= 400 if isinstance(status, int) else (status or "ok").lower() not in _SUCCESS
        )


class Billing(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the price of a model call depends on, besides its step."""

    url: str = ""
    """The host and path, as an https URL."""
    cache_written: int = 0
    cache_written_1h: int = 0


class Excused(msgspec.Struct, frozen=True):
    """What a replay accepted as noise."""

    baseline: str
    """The id of the recorded run."""
    substitutions: tuple[tuple[str, str, str, bool], ...]
    """The old value, the new value, the kind of noise, and whether the pair is bound."""
    steps: dict[int, tuple[str, str]]
    """By step number, the `args_sha` and `output_sha` that a step has without its noise."""
    unchecked: tuple[str, ...] = ()
    """The tools whose results differed, and were allowed to."""


@attrs.frozen
class Run:
    id: str
    steps: list[Step]
    """In order."""
    outcome: Outcome | None = None
    replayed: bool = False
    whole_args: dict[int, Any] = attrs.Factory(dict)
    """Full arguments by step number, as `Step.args` omits history. Empty for a trace file."""
    exchanges: dict[int, int] = attrs.Factory(dict)
    """The position of each step's exchange in the cassette. Empty for a trace file.

    No two steps share an exchange, so the model calls within a WebSocket are not listed."""
    utc_offset_minutes: int = 0
    """The offset of local time on the machine of the run, when a cassette gives it."""
    excused: Excused | None = None
    cassette: Cassette | None = attrs.field(default=None, eq=False, repr=False)
    """The cassette that the run was traced from, which has the request headers."""
    callers: dict[int, str] = attrs.Factory(dict)
    """The thread or task that made each call, by step number. Empty for a trace file."""
    knows_callers: bool = True
    """False for a cassette whose recorder did not tell parallel callers apart."""
    whole_outputs: dict[int, Any] = attrs.field(factory=dict, eq=False, repr=False)
    """Full outputs by step number, as `Step.output` may be a summary. Empty for a trace file."""
    billing: dict[int, Billing] = attrs.Factory(dict)
    """By step number. Empty for a trace file."""

    @cached_property
    def numbered(self) -> dict[int, Step]:
        return {step.step: step for step in self.steps}

    @cached_property
    def counted(self) -> list[Step]:
        """The steps, less each MCP call that only carries out the model's tool of the same name."""
        owners = self.numbered
        return [
            step
            for step in self.steps
            if step.within is None
            or step.within not in owners
            or (owners[step.within].tool, "tool") != (step.tool, step.kind)
        ]

    @cached_property
    def has_misses(self) -> bool:
        return any(step.source == "miss" for step in self.steps)

    @cached_property
    def is_what_if(self) -> bool:
        """Whether the run is a replay in which some request got a live or an injected answer."""
        sources = (step.source for step in self.steps if step.call_id is None)
        return self.replayed and any(source in ("live", "injected") for source in sources)

    def owner(self, step: Step) -> Step:
        """The tool that made the step's call, or else the step itself."""
        return self.numbered.get(step.within or 0, step)

    def args(self, step: Step) -> Any:
        return self.whole_args.get(step.step, step.args)
