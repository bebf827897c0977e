"""Reruns an agent offline until the rules for its generated values are known."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from retape import config
from retape.cassettes.settings import Rule
from retape.replayer.learning import reruns
from retape.runner.child_process import Replayed, replay
from retape.runner.setup import Options, Setup

_MOST_ROUNDS = 5


class Learned(NamedTuple):
    rules: Sequence[Rule]
    unexplained: list[str]
    proof: Replayed
    """The last replay, which ran with the new rules."""


def learn(cassette: Path, command: Sequence[str]) -> Learned:
    settings = config.load()
    known = len(settings.rules)
    # A rule can let the agent get further, and so show more: a path that the model sends back.
    for _ in range(_MOST_ROUNDS):
        pair = [replay(Setup(cassette, Options(loose=True), settings), command) for _ in range(2)]
        found = reruns.learn(pair[0].session.player, pair[1].session.player)
        settings = attrs.evolve(settings, rules=(*settings.rules, *found.rules))
        stopped_early = any(f.pattern == "missing" for f in pair[0].report.findings)
        proof = replay(Setup(cassette, Options(), settings), command)
        if proof.report.passed or not found.rules or not (stopped_early or found.unexplained):
            break
    return Learned(settings.rules[known:], found.unexplained, proof)
