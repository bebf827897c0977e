"""The value of `retape_trace`, with the attributes of `retape.Trace` and `retape.Step`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Step:
    """One line of a trace."""

    run_id: str
    step: int
    tool: str
    args: Any
    output_sha: str
    tokens: int
    ts: str
    kind: Literal["model", "tool", "http"]
    args_sha: str | None
    output: Any
    schema: str | None
    effect: Literal["read", "write", "unknown"]
    parents: tuple[int, ...]
    latency_ms: float | None
    status: int | str | None
    usage: dict[str, Any] | None
    source: Literal["live", "cassette", "miss", "injected"] | None


def _step(line: dict[str, Any]) -> Step:
    line["parents"] = tuple(line["parents"])
    return Step(**{field.name: line[field.name] for field in fields(Step)})


class Trace:
    """The steps that a test has made so far."""

    def __init__(self, read: Callable[..., Any]) -> None:
        """`read` takes the name of an attribute of the worker's trace, and a method's arguments."""
        self._read = read

    @property
    def run_id(self) -> str:
        return str(self._read("run_id"))

    @property
    def steps(self) -> list[Step]:
        return [_step(line) for line in self._read("steps")]

    @property
    def tokens(self) -> int:
        return int(self._read("tokens"))

    @property
    def tools(self) -> list[str]:
        """The name of each tool step, in order."""
        return list(self._read("tools"))

    def calls(self, tool: str) -> list[Step]:
        """The steps of one tool, model or endpoint. `*` stands for any text."""
        return [_step(line) for line in self._read("calls", tool)]

    def __str__(self) -> str:
        return str(self._read("__str__"))

    def __repr__(self) -> str:
        return str(self._read("__repr__"))
