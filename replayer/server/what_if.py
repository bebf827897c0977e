"""Decides which calls of a replay go to the real service, and which get an injected answer.

A replay that does either (--live, --live-from, --fault, --answer) is called a what-if.
"""

from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from http import HTTPStatus
from urllib.parse import unquote

import attrs

from retape.cassettes import jsons
from retape.cassettes.dialects import DIALECTS
from retape.cassettes.dialects.openai_responses import followed_id
from retape.cassettes.dialects.resemblance import looks_like_model_call
from retape.cassettes.errors import RetapeError
from retape.cassettes.http import intake, jsonrpc, sse
from retape.cassettes.http.canonical import Call, Canonicalizer
from retape.cassettes.kinds import kind_of
from retape.cassettes.model import Chunk, Effect, Exchange, Failure, Json, Request, Response
from retape.cassettes.settings import Match, Settings, matches_glob
from retape.cassettes.traces import cost
from retape.cassettes.traces.steps import Run, Step
from retape.cassettes.traces.tools import Tools, evident_effect
from retape.replayer.matching import answers
from retape.replayer.matching.matcher import Hit, Miss
from retape.replayer.report import Report

_TIMEOUT_MS = 600_000


@attrs.frozen
class Injection:
    """A failure (--fault) or a response body (--answer) that replaces one recorded response."""

    target: str
    """A step's number, or a tool's name."""
    fault: str | None = None
    """A status, "timeout" or "disconnect"."""
    answer: bytes = b""

    @property
    def error_message(self) -> str:
        """The message of an injected status; empty for any other injection."""
        if self.fault is None or self.fault in ("timeout", "disconnect"):
            return ""
        return f"retape: injected {int(self.fault)} {_phrase(int(self.fault))}".strip()

    def exchange(self, request: Request) -> Exchange:
        return _injected(self, request)


@attrs.frozen
class Plan:
    live: frozenset[str] = frozenset()
    """Any of "model", "tools" and "misses"."""
    live_from: int | None = None
    """The number of the first step that goes live."""
    writes: bool = False
    """Whether calls that are known to change something may go live too."""
    only: tuple[str, ...] = ()
    """Limits "tools" in `live` to these tools. Empty means all tools."""
    injections: tuple[Injection, ...] = ()
    updates: bool = False
    """Whether the run will update its cassette. Its agent keeps the recorded clock, and any call
    that is not known to be a read counts as a write."""

    @property
    def dials(self) -> bool:
        """Whether the plan may connect to real services."""
        return bool(self.live) or self.live_from is not None


class WhatIfPolicy:
    """Carries out a plan. Raises RetapeError if the plan names a step that was not recorded."""

    def __init__(self, plan: Plan, baseline: Run, settings: Settings) -> None:
        self.plan = plan
        self.held_back: list[str] = []
        """The names of the writes that were not sent live, because the plan allows no writes."""
        self._run, self._tools = baseline, Tools(settings.tools)
        self._steps = {index: baseline.numbered[n] for n, index in baseline.exchanges.items()}
        self._by_name: dict[str, list[Step]] = {}
        for step in self._steps.values():
            self._by_name.setdefault(step.tool, []).append(step)
        if plan.live_from is not None and plan.live_from > len(baseline.steps) + 1:
            raise RetapeError(f"--live-from {plan.live_from}: {self._step_range_hint()}")
        self._before_live = {
            i for i, step in self._steps.items() if step.step < (plan.live_from or 0)
        }
        """The positions of the exchanges that come before the step of `--live-from`."""
        self._unplayed_before_live = set(self._before_live)
        self._notes: list[str] = []
        self._reached_live_from = False
        self._pending_injections = [
            (injection, self._targets(injection)) for injection in plan.injections
        ]

    def _step_range_hint(self) -> str:
        return f"the recording has steps 1 to {len(self._run.steps)}. `retape show` lists them."

    def _targets(self, injection: Injection) -> set[int]:
        """The positions of the exchanges that an injection may replace."""
        target = injection.target
        flag = f"--{'fault' if injection.fault else 'answer'} {target}"
        named = [
            s for s in self._run.steps if target == str(s.step) or matches_glob(target, s.tool)
        ]
        if not named:
            close = get_close_matches(target, {step.tool for step in self._run.steps}, n=1)
            hint = f"Did you mean {close[0]}?" if close else "`retape show` lists them."
            reason = (
                self._step_range_hint() if target.isdecimal() else f"no step has that tool. {hint}"
            )
            raise RetapeError(f"{flag}: {reason}")
        numbers = {step.step for step in named}
        found = {i for i, step in self._steps.items() if numbers & {step.step, step.within}}
        if not found:
            raise RetapeError(
                f"{flag}: {named[0].tool} runs inside the agent and makes no call, so retape "
                "cannot answer for it. Choose a step that is a request."
            )
        return found

    def injection(self, match: Hit | Miss, call: Call, live: bool) -> Injection | None:
        """The injection that is due for the request, if any. Each injection is used once."""
        if isinstance(match, Hit):
            recording = match.recording
        elif live and match.nearest and match.nearest.call.tool == call.tool:
            recording = match.nearest
        else:
            return None
        for position, (injection, targets) in enumerate(self._pending_injections):
            if recording.index in targets:
                del self._pending_injections[position]
                if injection.fault:
                    # The agent's retry of a step before --live-from still uses the cassette.
                    self._unplayed_before_live |= self._before_live & {recording.index}
                elif is_model(call) and _streams(recording.exchange) != _is_sse(injection.answer):
                    form = "events (data: …)" if _streams(recording.exchange) else "one JSON body"
                    self._notes.append(
                        f"--answer {injection.target}: the model answered with {form} and the "
                        "file does not, so an SDK may have read nothing from it"
                    )
                return injection
        return None

    def goes_live(self, request: Request, call: Call, match: Hit | Miss) -> bool:
        recording = match.recording if isinstance(match, Hit) else match.nearest
        name = self._tool_name(request, call)
        recorded_steps = self._by_name.get(name, [])
        if isinstance(match, Hit) and match.recording.index in self._steps:
            recorded_steps = [self._steps[match.recording.index]]
        tool_names = {name, *(self._run.owner(step).tool for step in recorded_steps)}

        if kind_of(request).supports_tools(request):
            return "tools" in self.plan.live
        is_unread_model = looks_like_model_call(call.tool, call.args) and name == call.tool
        if is_model(call) or is_unread_model or followed_id(call.tool):
            wanted = "model" in self.plan.live
        else:
            chosen = any(matches_glob(only, tool) for only in self.plan.only for tool in tool_names)
            wanted = "tools" in self.plan.live and (chosen or not self.plan.only)
        wanted |= "misses" in self.plan.live and not (isinstance(match, Hit) and not match.changes)
        if self.plan.live_from is not None:
            early = recording is not None and recording.index in self._unplayed_before_live
            if isinstance(match, Hit) and early:
                self._unplayed_before_live.discard(match.recording.index)
            else:
                self._reached_live_from |= isinstance(match, Hit) or not early
                wanted |= self._reached_live_from or not self._unplayed_before_live
        if not wanted or self.plan.writes:
            return wanted
        if self._is_write(call, name, tool_names, recorded_steps) or (
            self.plan.updates
            and not (is_model(call) or is_unread_model)
            and not self._is_read(call, name, tool_names)
        ):
            self.held_back.append(name)
            return False
        # An update has failed once a call is held back, so further live calls would be wasted.
        return not (self.plan.updates and self.held_back)

    def add_to_report(self, report: Report) -> None:
        """Adds to the report the tokens spent and saved, and notes on live and injected calls."""
        steps = report.runs[-1].steps
        spent, saved = (sum(s.tokens for s in steps if s.source == w) for w in ("live", "cassette"))
        report.extra.update(tokens_spent=spent, tokens_saved=saved, writes_held_back=self.held_back)
        spending = cost.spending(report.runs[-1])
        report.extra.update(spending.to_json())
        for name in dict.fromkeys(self.held_back):
            verb = "may be" if self.plan.updates else "is"
            report.notes.append(f"{name} {verb} a write, and was not sent; --writes sends it")
        live_calls = (
            s for s in steps if s.source == "live" and s.call_id is None and s.kind != "model"
        )
        owners = map(report.runs[-1].owner, live_calls)
        for name in dict.fromkeys(owner.tool for owner in owners if owner.effect == "unknown"):
            report.notes.append(
                f"{name} went live and may be a write; state its effect in the settings"
            )
        for injection, _ in self._pending_injections:
            report.notes.append(f"nothing was injected at {injection.target}: it was not called")
        report.notes.extend(self._notes)
        if unanswered := sum(s.source == "live" and s.status == "disconnect" for s in steps):
            report.notes.append(f"{unanswered} of the live calls got no answer: is the service up?")
        report.notes.append(f"{spent:,} tokens spent, {saved:,} saved{spending.suffix()}")

    def _tool_name(self, request: Request, call: Call) -> str:
        if named := self._tools.named(call):
            return named[0]
        name = kind_of(request).tool_name(request)
        return call.tool if name is None else name

    def _is_read(self, call: Call, name: str, tool_names: set[str]) -> bool:
        if stated := self._tools.stated_effect(name):
            return stated == "read"
        owners = set(map(self._tools.stated_effect, tool_names - {name}))
        hinted = self._hinted_effects.get((call.tool, name))
        return "read" in (evident_effect(call), hinted) or (owners == {"read"} and not hinted)

    @cached_property
    def _hinted_effects(self) -> dict[tuple[str, str], Effect]:
        """By endpoint and name, the effects that the recorded lists of MCP tools declare."""
        found: dict[tuple[str, str], Effect] = {}
        for exchange in self._run.cassette.exchanges if self._run.cassette else ():
            if (kind := kind_of(exchange)).is_listing(exchange.request):
                call = Canonicalizer(Match()).call(exchange.request)
                output = kind.output(exchange)
                declared = kind.step(exchange, call, output, missed=False).declared_effects
                found |= {(call.tool, name): effect for name, effect in declared.items()}
        return found

    def _is_write(
        self, call: Call, name: str, tool_names: set[str], recorded_steps: list[Step]
    ) -> bool:
        if is_model(call):
            return False
        if stated := self._tools.stated_effect(name):
            return stated == "write"
        if self._hinted_effects.get((call.tool, name)) == "write":
            return True
        # A call inherits the effect that the settings give to the tool that makes it. A call that
        # was never recorded also inherits from the tools that called a similar endpoint.
        similar = [
            s
            for s in self._steps.values()
            if not recorded_steps and _is_similar_endpoint(s.tool, name)
        ]
        inherited = set(
            map(self._tools.stated_effect, tool_names | {self._run.owner(s).tool for s in similar})
        )
        evident = evident_effect(call)
        recorded_as_write = any(
            step.effect == "write" and step.kind == "tool" for step in recorded_steps
        )
        return (
            evident == "write" or recorded_as_write or ("write" in inherited and evident != "read")
        )


def _is_similar_endpoint(old: str, new: str) -> bool:
    """Whether two calls have the same method and host, and differ in one path segment at most."""
    left, right = old.split("/"), new.split("/")
    return left[0] == right[0] and len(left) == len(right) and sum(map(str.__ne__, left, right)) < 2


def is_model(call: Call) -> bool:
    path = "/" + unquote(call.tool.partition("/")[2])
    for dialect in DIALECTS if call.tool.startswith("POST ") else ():
        with suppress(Exception):
            if dialect.recognises(path, call.args):
                return True
    return False


def _injected(injection: Injection, request: Request) -> Exchange:
    if injection.fault == "timeout":
        return Exchange(request, error=Failure("abandoned", "injected"), latency_ms=_TIMEOUT_MS)
    if injection.fault == "disconnect":
        return Exchange(request, error=Failure("disconnect", "injected"))
    if injection.fault is None:
        return Exchange(request, _answer(injection.answer, request))
    status = int(injection.fault)
    phrase, message = _phrase(status), injection.error_message
    if not kind_of(request).is_http:
        return Exchange(request, answers.error_response(request, message))
    body = {"type": "error", "message": message, "error": {"type": "injected", "message": message}}
    headers = (("Content-Type", "application/json"),)
    return Exchange(request, Response(status, phrase, headers, intake.whole(jsons.dumps(body))))


def _phrase(status: int) -> str:
    return HTTPStatus(status).phrase if status in HTTPStatus else ""


def _is_sse(data: bytes) -> bool:
    return data.lstrip().startswith((b"data:", b"event:"))


def _streams(exchange: Exchange) -> bool:
    return exchange.response is not None and _is_sse(exchange.response.body)


def _answer(data: bytes, request: Request) -> Response:
    kind = sse.MEDIA_TYPE if _is_sse(data) else "application/json"
    try:
        value: Json = jsons.loads(data)
    except ValueError:
        kind = kind if kind == sse.MEDIA_TYPE else "text/plain; charset=utf-8"
    else:
        if (ids := jsonrpc.ids(request.body)) and isinstance(value, dict):
            reply = value if "jsonrpc" in value else {"jsonrpc": "2.0", "result": value}
            data = jsons.dumps(reply | {"id": ids[0]})
    return intake.response("GET", 200, "OK", (("Content-Type", kind),), [Chunk(data)])
