import json
import random
import shlex

import pytest

from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from tests.cassettes.redaction import made_up
from tests.support.builders import request, response

LINE_PREFIXES = ("", "{:6}\t", "{:4}→", "config/app.conf:{}:", "+")
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def sent(body=b"", environ=None, **options):
    before = request(body, **options)
    after = Redactor(Redact(), environ or {}).request(before)
    return [(before.url, before.headers, before.body), (after.url, after.headers, after.body)]


def received(body):
    before = response(body)
    return [json.loads(r.body) for r in (before, Redactor(Redact(), {}).response(before))]


def redactions(place, text):
    """What went into the redactor and what came out, for each way in which `text` may arrive."""
    if place == "file":
        for prefix in LINE_PREFIXES:
            printed = "\n".join(
                prefix.format(n) + line for n, line in enumerate(text.split("\n"), 9)
            )
            for content in (printed, json.dumps({"stdout": printed + "\n", "code": 0})):
                yield sent({"messages": [{"role": "tool", "content": content}]})
                yield received({"content": content})
    elif place == "json":
        yield sent(json.loads(text))
        yield received(json.loads(text))
        yield sent({"messages": [{"role": "tool", "content": text}]})
    elif place == "header":
        yield sent(headers=dict([text.split(": ")]))
    elif place == "form":
        yield sent(text.encode(), headers=FORM)
    elif place == "url":
        yield sent(url=text)
    elif place == "variable":
        name, value = text.split("=")
        yield sent({"note": f"it is {value}"}, {name: value})
    else:
        words = tuple(shlex.split(text))
        yield words, Redactor(Redact(), {}).command(words)


def is_readable(secret, output):
    """Whether any 8 characters of the secret's second half are left. A JWT keeps its claims."""
    tail = secret[-max(8, len(secret) // 3) :]
    return any(tail[at : at + 8] in output for at in range(max(1, len(tail) - 7)))


def leaks(seed):
    cases = list(made_up.cases("secrets", seed))
    return len(cases), [
        text
        for place, text, secrets in cases
        if any(is_readable(s, str(after)) for _, after in redactions(place, text) for s in secrets)
    ]


def touched(seed):
    cases = list(made_up.cases("look_alikes", seed))
    return len(cases), [
        text for place, text, _ in cases if any(a != b for a, b in redactions(place, text))
    ]


def test_at_least_99_percent_of_the_labelled_secrets_are_hidden_however_they_arrive():
    count, failed = leaks(seed=1)
    assert count >= 300
    assert len(failed) <= count * 0.01, failed


def test_no_labelled_look_alike_is_touched():
    count, failed = touched(seed=1)
    assert count >= 300
    assert failed == []


@pytest.mark.parametrize("field", ["secret", "token", "card_token"])
def test_a_change_to_a_name_under_a_secret_looking_field_stays_visible(field):
    assert sent({field: "staging/db"})[1] != sent({field: "prod/db"})[1]


@pytest.mark.parametrize("form", ["SESSION_TOKEN={}\n", "/a?access_token={}&b=1", "token: {}"])
def test_a_long_value_is_hidden_to_its_end(form):
    value = made_up.value("alnum3000", random.Random(1))
    assert value[-12:] not in Redactor(Redact(), {}).text(form.format(value))
