"""Replays an agent repeatedly to learn matching rules for values that change on every run."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import attrs

from retape import config
from retape.cassettes.settings import Rule
from retape.replayer.learning import reruns
from retape.runner.child_process import Replayed, replay
from retape.runner.setup import Options, Setup

_MAX_ROUNDS = 5


class Learned(NamedTuple):
    rules: Sequence[Rule]
    unexplained: list[str]
    """Descriptions of the differences between two replays that no rule covers."""
    proof: Replayed
    """The last replay, whose report shows whether the agent passes with the new rules."""


def learn(cassette: Path, command: Sequence[str]) -> Learned:
    settings = config.load()
    existing_rule_count = len(settings.rules)
    # A new rule can let the agent run further and reveal more changing values, such as a temporary
    # path that the model repeats in its answer. So learning takes several rounds.
    for _ in range(_MAX_ROUNDS):
        pair = [replay(Setup(cassette, Options(loose=True), settings), command) for _ in range(2)]
        found = reruns.learn(pair[0].session.player, pair[1].session.player)
        settings = attrs.evolve(settings, rules=(*settings.rules, *found.rules))
        stopped_early = any(f.pattern == "missing" for f in pair[0].report.findings)
        proof = replay(Setup(cassette, Options(), settings), command)
        if proof.report.passed or not found.rules or not (stopped_early or found.unexplained):
            break
    return Learned(settings.rules[existing_rule_count:], found.unexplained, proof)
