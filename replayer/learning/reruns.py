"""Writes rules for what differs between two offline reruns of one cassette.

The cassette fixes every response, so whatever differs between the reruns comes from the agent.
A value that differs only from the recording is a real change, and no rule is learned for it.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import attrs

from retape.cassettes import jsons
from retape.cassettes.http.canonical import Call
from retape.cassettes.kinds import kind_of
from retape.cassettes.settings import Rule
from retape.replayer.json_changes import Change, changes
from retape.replayer.noise import clocks, shapes
from retape.replayer.noise.evidence import Served
from retape.replayer.noise.rules import Applicable, Scope, host_of
from retape.replayer.noise.shapes import VaryingToken
from retape.replayer.server.player import Player


@attrs.frozen
class LearnedRules:
    rules: list[Rule]
    unexplained: list[str]
    """The nondeterminism that no rule should hide: a race, or a random choice."""


def learn(first: Player, second: Player) -> LearnedRules:
    """`first` and `second` are finished loose replays of the same cassette."""
    learned = LearnedRules([], [])
    served = Served()
    noise = first.matcher.noise.between(second.matcher.noise)
    sent = [dict(_sent_calls(player)) for player in (first, second)]
    seen: set[tuple[str, str]] = set()
    traced = set(first.baseline.exchanges.values())  # A repeated MCP list request has no step.
    for position in sorted(p for p in sent[0].keys() | sent[1].keys() if p[0] in traced):
        step = first.step_of(position[0])
        if position not in sent[0] or position not in sent[1]:
            learned.unexplained.append(
                f"step {step.step}, {step.tool}: only one rerun made this call"
            )
            continue
        (recorded, call1), (_, call2) = sent[0][position], sent[1][position]
        found = [Change("url", call1.tool, call2.tool)] * (call1.tool != call2.tool)
        scope = Scope({step.tool, call1.tool}, host_of(call1.tool))
        for change in found + list(changes(call1.args, call2.args)):
            if (identity := (repr(change.old), repr(change.new))) in seen:
                continue  # Each request of a conversation repeats the earlier messages.
            seen.add(identity)
            # Add one rule at a time: the value that a rule binds may explain the next token.
            while True:
                applicable = Applicable((*first.settings.rules, *learned.rules), scope, call1.args)
                real, explained = noise.split([change], applicable)
                noise.accept(list(chain.from_iterable(explained.values())))
                tokens = shapes.varying(change) if real else []
                new_rules = [
                    rule
                    for token in tokens or ()
                    if not noise.explains(token.first, token.second)
                    and _is_learnable(token, recorded, served)
                    and (rule := _rule(change, token, step.tool, call1, call2)) not in learned.rules
                ]
                if not new_rules:
                    break
                learned.rules.append(new_rules[0])
            if real:
                learned.unexplained.append(f"step {step.step}, {step.tool}: {change}")
        served.add(first.cassette.exchanges[position[0]].response)
    return learned


def _sent_calls(player: Player) -> Iterator[tuple[tuple[int, int], tuple[Call, Call]]]:
    """Yields ((recording index, message number), (recorded call, the rerun's call))."""
    for played in player.played:
        if played.hit:
            recording = played.hit.recording
            sides = [
                map(player.canon.call, kind_of(exchange).agent_requests(exchange, player.parser))
                for exchange in (recording.exchange, played.exchange)
            ]
            for number, pair in enumerate(zip(sides[0], sides[1], strict=False)):
                yield (recording.index, number), pair


def _is_learnable(token: VaryingToken, recorded: Call, served: Served) -> bool:
    values = token.first, token.second
    if token.shape is None:
        return False
    if not token.is_id:
        return not all(clocks.spelling(value) and served.holds(value) for value in values)
    # An id that is in a response or in the recording was selected by the agent, not generated.
    text = recorded.tool + jsons.spell(recorded.args)
    return not any(served.holds(value) or (len(value) > 5 and value in text) for value in values)


def _rule(change: Change, token: VaryingToken, tool: str, call1: Call, call2: Call) -> Rule:
    host = re.sub(r":\d+$", "", host_of(call1.tool) or "")
    scope: dict[str, Any] = {"tool": tool} if " " not in tool else {"host": host}
    if call1.tool == call2.tool and " " in tool:
        scope = {"tool": re.sub(r":\d+/", ":*/", tool, count=1)}
    path = None
    if isinstance(change.path, tuple):
        path = re.sub(r"\[\d+\]", "[*]", jsons.jsonpath(change.path))
    if not isinstance(change.old, str):
        return Rule(path=path, **scope)
    # The constant words next to the token keep the rule from matching other tokens of that shape.
    words = re.search(r"[A-Za-z_]{2,20}[^\w\n]{0,6}\Z|[^\w\n]{1,6}\Z", token.before)
    prefix = shapes.escape(words[0]) if words else "" if token.before else "^"
    unit = re.match(r" ?[a-zµ]+", token.after) if not token.is_id else None
    suffix = shapes.escape(unit[0]) if unit else "" if token.after else "$"
    return Rule(path=path, pattern=f"{prefix}({token.shape}){suffix}", **scope)
