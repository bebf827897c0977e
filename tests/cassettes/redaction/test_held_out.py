"""Two labelled sets that were written without sight of the rules."""

import json
import shlex

import pytest

from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from tests.cassettes.redaction.held_out import held_out, held_out_again
from tests.cassettes.redaction.test_finder import FORM, sent
from tests.support.builders import response


def redaction(case):
    if case.place == "response":
        before = response(case.text.encode())
        return before.body.decode(), Redactor(Redact(), {}).response(before).body.decode()
    if case.place == "command":
        words = tuple(shlex.split(case.text))
        return words, Redactor(Redact(), {}).command(words)
    if case.place == "header":
        return sent(headers={case.name: case.text})
    if case.place == "url":
        return sent(url=case.text)
    if case.place == "form":
        return sent(case.text.encode(), headers=FORM)
    environ = {case.name: case.value} if case.place == "env" else {}
    return sent({"messages": [{"role": "tool", "content": case.text}]}, environ)


def strings(value):
    if isinstance(value, dict | list | tuple):
        return "\n".join(map(strings, value.values() if isinstance(value, dict) else value))
    return value.decode() if isinstance(value, bytes) else str(value)


def leaks(case):
    """Whether the value, or 12 characters of its last third, can still be read."""
    output, tail = strings(redaction(case)[1]), case.value[-max(12, len(case.value) // 3) :]
    parts = [tail[at : at + 12] for at in range(max(1, len(tail) - 11))]
    return any(part in output or json.dumps(part)[1:-1] in output for part in parts)


def is_touched(case):
    before, after = redaction(case)
    return before != after


@pytest.mark.parametrize("labelled", [held_out, held_out_again])
def test_at_least_98_percent_of_the_secrets_are_hidden(labelled):
    cases = labelled.secrets()
    failed = [case.label for case in cases if leaks(case)]
    assert len(failed) <= 0.02 * len(cases) > 0, failed


@pytest.mark.parametrize("labelled", [held_out, held_out_again])
def test_at_most_1_percent_of_the_look_alikes_are_touched(labelled):
    cases = labelled.look_alikes()
    failed = [case.label for case in cases if is_touched(case)]
    assert len(failed) <= 0.01 * len(cases) > 0, failed
