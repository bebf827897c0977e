"""Replays an agent repeatedly to learn matching rules for values that change on every run."""

import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import attrs

from retape.cassettes.settings import Rule, Settings
from retape.history import folder as runs_folder
from retape.replayer.learning import printed, reruns
from retape.replayer.report import Finding
from retape.replayer.server.player import Player
from retape.runner.child_process import replay
from retape.runner.setup import Options, Setup

_MAX_ROUNDS = 6
_MIN_RERUNS = 3
_MAX_RERUNS_IN_A_ROUND = 6


class Learned(NamedTuple):
    rules: Sequence[Rule]
    unexplained: list[str]
    """Descriptions of the differences between reruns that no rule covers."""


def learn(
    cassette: Path,
    command: Sequence[str],
    options: Options,
    settings: Settings,
    say: Callable[[str], None],
) -> Learned:
    """The rules to add to `settings`. No rerun is stored, since the next could see its files."""
    options = options._replace(loose=True, stored=False)
    runs_folder.prepare()  # The recorded agent saw this folder too.
    existing_rule_count, rerun_count = len(settings.rules), 0
    # A new rule can let the agent run further and reveal more changing values, such as a temporary
    # path that the model repeats in its answer. So learning goes on until a round finds no rule.
    for _ in range(_MAX_ROUNDS):
        players: list[Player] = []
        findings: list[list[Finding]] = []
        process_ids: list[range] = []
        while len(players) < _MAX_RERUNS_IN_A_ROUND:
            say(f"retape: rerun {rerun_count + 1}, to see what varies")
            first_id = _next_process_id()
            replayed = replay(Setup(cassette, options, settings), command)
            players.append(replayed.session.player)
            findings.append(replayed.report.findings)
            process_ids.append(range(first_id, _next_process_id()))
            rerun_count += 1
            if len(players) > 1:
                found = reruns.learn(*players, process_ids=process_ids)
                printed.learn(players[0], findings, found)
                if found.rules or (rerun_count >= _MIN_RERUNS and not found.undecided):
                    break
        if not found.rules:
            break
        settings = attrs.evolve(settings, rules=(*settings.rules, *found.rules))
    return Learned(settings.rules[existing_rule_count:], found.unexplained)


def _next_process_id() -> int:
    """Linux numbers threads and processes from one rising sequence. Elsewhere this gives 0."""
    if sys.platform != "linux":
        return 0
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(threading.get_native_id).result()
