"""Writes rules for what differs between two offline reruns of one cassette.

The cassette pins the model and the tools, so whatever differs between the reruns is the agent's
own doing. What differs only from the recording is a change, and is never learned.
"""

import re
from collections.abc import Iterator

import attrs

from retape.cassettes import jsons
from retape.cassettes.http.canonical import Call
from retape.cassettes.model import Message, Request
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import Change, changes
from retape.replayer.noise import clocks, shapes
from retape.replayer.noise.evidence import Served
from retape.replayer.noise.rules import Applicable, Scope, host_of
from retape.replayer.noise.shapes import Varying
from retape.replayer.server.player import Player


@attrs.frozen
class Lesson:
    rules: list[Rule]
    unexplained: list[str]
    """The nondeterminism that no rule should hide: a race, or a random choice."""


def learn(first: Player, second: Player) -> Lesson:
    """Both are finished loose replays."""
    lesson = Lesson([], [])
    given = Served()
    noise = first.matcher.noise.between(second.matcher.noise)
    sent = [dict(_sent(player)) for player in (first, second)]
    seen: set[tuple[str, str]] = set()
    traced = set(first.baseline.exchanges.values())  # An MCP list that is fetched again is no step.
    for place in sorted(p for p in sent[0].keys() | sent[1].keys() if p[0] in traced):
        step = first.step_of(place[0])
        if place not in sent[0] or place not in sent[1]:
            lesson.unexplained.append(
                f"step {step.step}, {step.tool}: only one rerun made this call"
            )
            continue
        (recorded, one), (_, other) = sent[0][place], sent[1][place]
        found = [Change("url", one.tool, other.tool)] * (one.tool != other.tool)
        scope = Scope({step.tool, one.tool}, host_of(one.tool))
        for change in found + list(changes(one.args, other.args)):
            if (identity := (repr(change.old), repr(change.new))) in seen:
                continue  # A resent history.
            seen.add(identity)
            # One rule at a time, since the value that it binds may explain the next token.
            while True:
                applicable = Applicable((*first.settings.rules, *lesson.rules), scope, one.args)
                real, noted = noise.split([change], applicable)
                noise.accept([swap for swaps in noted.values() for swap in swaps])
                tokens = shapes.varying(change) if real else []
                fresh = [
                    rule
                    for token in tokens or ()
                    if not noise.explains(token.first, token.second)
                    and _is_learnable(token, recorded, given)
                    and (rule := _rule(change, token, step.tool, one, other)) not in lesson.rules
                ]
                if not fresh:
                    break
                lesson.rules.append(fresh[0])
            if real:
                lesson.unexplained.append(f"step {step.step}, {step.tool}: {change}")
        given.add(first.cassette.exchanges[place[0]].response)
    return lesson


def _sent(player: Player) -> Iterator[tuple[tuple[int, int], tuple[Call, Call]]]:
    """By recording and message: what was recorded there, and what this rerun sent."""

    def said(request: Request, messages: tuple[Message, ...]) -> list[Call]:
        own = [m.data for m in messages if m.is_said]
        url = request.url.partition("?")[0]
        requests = [request, *(Request("GET", url, (), player.parser.parse(data)) for data in own)]
        return [player.canon.call(one) for one in requests]

    for played in player.played:
        if played.hit:
            recording = played.hit.recording
            sides = [said(e.request, e.messages) for e in (recording.exchange, played.exchange)]
            for number, pair in enumerate(zip(sides[0], sides[1], strict=False)):
                yield (recording.index, number), pair


def _is_learnable(token: Varying, recorded: Call, given: Served) -> bool:
    values = token.first, token.second
    if token.shape is None:
        return False
    if not token.is_id:
        return not all(clocks.spelling(value) and given.holds(value) for value in values)
    # An id that a response gave, or that the recording has too, was chosen and not made up.
    text = recorded.tool + jsons.spell(recorded.args)
    return not any(given.holds(value) or (len(value) > 5 and value in text) for value in values)


def _rule(change: Change, token: Varying, tool: str, one: Call, other: Call) -> Rule:
    host = re.sub(r":\d+$", "", host_of(one.tool) or "")
    scope = {"tool": tool} if " " not in tool else {"host": host}
    if one.tool == other.tool and " " in tool:
        scope = {"tool": re.sub(r":\d+/", ":*/", tool, count=1)}
    path = None
    if isinstance(change.path, tuple):
        path = re.sub(r"\[\d+\]", "[*]", jsons.jsonpath(change.path))
    if not isinstance(change.old, str):
        return Rule(path=path, **scope)
    # The constant words next to the token keep the rule from matching others of its shape.
    words = re.search(r"[A-Za-z_]{2,20}[^\w\n]{0,6}\Z|[^\w\n]{1,6}\Z", token.before)
    lead = shapes.escape(words[0]) if words else "" if token.before else "^"
    unit = re.match(r" ?[a-zµ]+", token.after) if not token.is_id else None
    tail = shapes.escape(unit[0]) if unit else "" if token.after else "$"
    return Rule(path=path, pattern=f"{lead}({token.shape}){tail}", **scope)
