"""Answers the shim's calls of listed functions, and checks the results of those that run."""

import json
import time
from collections.abc import Iterator, Mapping
from functools import cached_property

import attrs

from retape.cassettes import jsons
from retape.cassettes.errors import RetapeError
from retape.cassettes.http import bodies
from retape.cassettes.kinds import function
from retape.cassettes.model import LONGEST_WAIT_MS, Exchange
from retape.cassettes.traces.steps import Run
from retape.replayer.diff import drift
from retape.replayer.json_changes import changes
from retape.replayer.noise.noise_free_key import scope
from retape.replayer.noise.rules import Applicable
from retape.replayer.report import Finding
from retape.replayer.server.played import Played
from retape.replayer.server.player import Player
from retape.replayer.shim_socket import Message, ShimConnection

_CANCELLATION_GRACE_S = 10
"""How much longer than in the recording an agent is given to cancel a call."""


class FunctionPlayer:
    def __init__(self, names: Mapping[str, str], player: Player) -> None:
        """`names` gives the tool's name for each `function` in the settings."""
        self._names, self._player = names, player
        self._recorded = function.names(player.cassette.exchanges)
        self._inside: dict[int, list[int]] = {}
        for inner, outer in function.enclosing_calls(player.cassette.exchanges).items():
            self._inside.setdefault(outer, []).append(inner)
        self._ran: set[Played] = set()
        self.notes: dict[str, str] = {}
        """For the report, by the name of the function."""

    def handle(self, call: Message, connection: ShimConnection) -> None:
        player, name = self._player, self._names[call["target"]]
        if name not in self._recorded and name in self._asked_by_model:
            connection.send({"action": "pass"})  # Its result is in the model's next request.
            return
        if "problem" in call:
            self._fail(name, call["problem"])
            connection.send({"action": "refuse", "message": f"retape: {name}: {call['problem']}"})
            return
        body = jsons.spell(call["arguments"]).encode()
        may_run = bool(player.what_if and player.what_if.plan.dials)
        with player.lock:
            player.decide(
                function.METHOD, function.url(name), function.HEADERS, body, may_run, call["caller"]
            )
            played = player.played[-1]
            is_served = player.tool_modes.serves_function(name)
            if played.source == "cassette" and played.hit and is_served:
                self._play_inner_calls(played.hit.recording.index)
        if played.source == "live" or (played.source == "cassette" and not is_served):
            self._run(name, played, connection)
            return
        connection.send(self._answer(name, played))
        if last := connection.receive():
            self._fail(name, last["problem"])
            connection.send({})

    def findings(self, run: Run) -> Iterator[Finding]:
        """The drift of each function that ran in place of being served."""
        player = self._player
        recorded_steps = set(player.baseline.exchanges.values())
        for number, index in run.exchanges.items():
            played, step = player.played[index], run.numbered[number]
            hit = played.hit
            if played not in self._ran or not hit or hit.recording.index not in recorded_steps:
                continue
            old, new = _ending(hit.recording.exchange), _ending(played.exchange)
            rules = Applicable(player.settings.rules, scope(run, step))
            found = list(changes(old[1], new[1])) or list(changes(old[0], new[0]))
            if found := player.matcher.noise.split(found, rules)[0]:
                before = player.step_of(hit.recording.index)
                finding = drift.drift(before, step, found)
                is_checked = player.tool_modes.stated(step.tool) == "run"
                finding.severity = "fatal" if is_checked else "expected"
                yield finding

    @cached_property
    def _asked_by_model(self) -> set[str]:
        return {step.tool for step in self._player.baseline.steps if step.call_id is not None}

    def _play_inner_calls(self, outer: int) -> None:
        """Counts the calls that a served function made as played, since it will not make them."""
        waiting, inside = [outer], []
        while waiting:
            found = self._inside.get(waiting.pop(), [])
            waiting += found
            inside += found
        for index in sorted(inside):
            self._player.count_as_played(index)

    def _run(self, name: str, played: Played, connection: ShimConnection) -> None:
        player, clock, last = self._player, time.monotonic(), None
        try:
            connection.send({"action": "run"})
            last = connection.receive()
        finally:
            response, error = function.ending(last)
            if played.source == "live":
                player.complete(played, response, error, round(1000 * (time.monotonic() - clock)))
            else:
                with player.lock:
                    ended = attrs.evolve(played.exchange, response=response, error=error)
                    played.exchange = player.redactor.exchange(ended)
                    # Only an inexact match is redacted again for a secret that is learned later.
                    played.hit = played.hit and attrs.evolve(played.hit, exact=False)
                    self._ran.add(played)
        if last is not None:
            if "problem" in last:
                self._fail(name, last["problem"])
            connection.send({})

    def _answer(self, name: str, played: Played) -> Message:
        exchange, message = played.exchange, played.error_message
        if played.source == "miss" and name not in self._recorded:
            message = (
                f"{self._player.name} holds no call of the function {name}. If it was recorded "
                f"before `function` was set under [tools.{name}], record again."
            )
            self.notes[name] = message
            message = f"retape: {message}"
        if message:
            return {"action": "refuse", "message": message}
        if exchange.response is None:
            is_cancelled = exchange.status == "abandoned"
            return {
                "action": "wait" if is_cancelled else "refuse",
                "seconds": min(exchange.latency_ms, LONGEST_WAIT_MS) / 1000 + _CANCELLATION_GRACE_S,
                "message": f"retape: this call of {name} has no result ({exchange.status}).",
            }
        key = "result" if exchange.response.status == function.RETURNED else "exception"
        return {"action": "answer", key: _ending(exchange)[1]}

    def _fail(self, name: str, problem: str) -> None:
        self._player.diagnostics.fail(f"a call of {name} was not replayed", RetapeError(problem))


def _ending(exchange: Exchange) -> tuple[int | str, object]:
    if exchange.response is None:
        return exchange.status, None
    try:
        return exchange.status, json.loads(exchange.response.body)
    except (ValueError, RecursionError):  # `--answer` may give any text.
        return exchange.status, bodies.content(exchange.response)
