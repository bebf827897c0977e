"""Replays of request bodies, with the folders and generated values of each run given."""

import json
from types import SimpleNamespace

import attrs

from retape.cassettes.model import Header, Outcome
from retape.cassettes.settings import Settings
from retape.replayer.findings.judgement import judge
from retape.replayer.noise import traffic
from retape.replayer.report import report
from tests.support.builders import NOON, URL, cassette, playing, request, response


class Log:
    def __init__(self, values):
        self._values = values

    def events(self, kind, start=0):
        return [[value] for value in self._values[start:]] if kind == "generated" else []


def recorded(bodies, answers=None, folders=None, values=(), run_id="run"):
    """By default each answer repeats its request."""
    answers = answers or [response(body) for body in bodies]
    made = cassette(zip(map(request, bodies), answers, strict=True), run_id)
    outcome = traffic.noted(made.outcome, made.exchanges, folders or {}, values)
    return attrs.evolve(made, outcome=outcome)


def replayed(made, bodies, folders=None, values=(), rules=(), **options):
    settings = Settings(rules=tuple(rules))
    player = playing(made, settings, folders=folders, shim_log=Log(values), **options)
    answers = [player.answer("POST", URL, (), json.dumps(body).encode()) for body in bodies]
    judged = judge(player, Header("new", NOON), Outcome(0))
    return SimpleNamespace(
        passed=report(judged.findings, [judged.run], "fatal").passed,
        changes=[c for f in judged.findings if f.pattern == "changed" for c in f.changes],
        responses=[answer.response for answer in answers],
        answers=[answer.response.body.decode() for answer in answers],
        run=judged.run,
        baseline=player.baseline,
    )
