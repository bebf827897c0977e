# ruff: noqa: RUF001, RUF002
"""Held-out cases for a secret redactor.

The set is model-labelled and was written without sight of the redactor's code.
All secret values are made up, generated at run time from a seeded random.Random.
"""

import base64
import random
import re
import string
import uuid
from collections import namedtuple

from tests.cassettes.redaction.held_out.held_out_look_alikes import LOOK_ALIKES
from tests.cassettes.redaction.held_out.held_out_secrets import SECRETS

Case = namedtuple("Case", "label place name text value")
ALNUM = string.ascii_letters + string.digits
ALPHABETS = {
    "a": ALNUM,
    "h": "0123456789abcdef",
    "d": string.digits,
    "u": ALNUM + "-_",
    "b": ALNUM + "+/",
    "U": string.ascii_uppercase + "234567",
    "l": string.ascii_lowercase + string.digits,
}
WORDS = [
    "maple",
    "otter",
    "cobalt",
    "harbor",
    "velvet",
    "tundra",
    "walnut",
    "falcon",
    "ember",
    "pickle",
    "glacier",
]


def _b64(text):
    return base64.b64encode(text.encode()).decode()


def _fill(rng, text):
    """Expand each ‹kind›, and drop the ¦ that splits a vendor's prefix into parts."""

    def make(match):
        kind = match[1]
        one, two, three = rng.sample(WORDS, 3)
        number = rng.randrange(10, 9999)
        word = f"{one.title()}{two}{number}"
        if kind == "w":
            return word
        if kind == "p":
            return f"{one.title()}{rng.choice('!@#%*^')}{two}{number}{rng.choice('!?*')}"
        if kind == "phrase":
            return f"{one} {two} {three} {number}"
        if kind == "id":
            return str(uuid.UUID(int=rng.getrandbits(128), version=4))
        if kind == "basic":
            return _b64("deploy:" + word)
        if kind == "jwt":
            parts = ['{"alg":"HS256","typ":"JWT"}', f'{{"sub":"{number}","exp":1900000000}}']
            return ".".join(_b64(p).rstrip("=") for p in parts) + _fill(rng, ".‹u43›")
        if kind == "pem64":
            return _b64(_fill(rng, "-----BEGIN RSA PRIV¦ATE KEY-----\nMIIE‹b60›\n‹b64›\n"))
        return "".join(rng.choices(ALPHABETS[kind[0]], k=int(kind[1:])))

    return re.sub("‹(.+?)›", make, text).replace("¦", "").replace("¶", "\n")


def _printed(text, style):
    forms = ("{n:6}\t{line}", "deploy/notes.txt:{n}:{line}", "+{line}", "{n}: {line}")
    lines = enumerate(text.split("\n"), 12)
    return "\n".join(forms[style].format(n=n, line=line) for n, line in lines)


def _cases(table, seed):
    rng, cases, place, group = random.Random(seed), [], "", ""
    for index, row in enumerate(table.strip().split("\n")):
        if row.startswith("== "):
            _, place, group = row.split()
            continue
        name = ""
        if place in ("header", "env"):
            name, row = row.split(" ", 1)
        styles = [None, index % 4, (index + 1) % 4] if place == "output" else [None]
        for style in styles:
            text = _fill(rng, row)
            if style is not None:
                text = _printed(text, style)
            marked = re.search("«(.+?)»", text)
            text = text.replace("«", "").replace("»", "")
            suffix = "" if style is None else "/" + ("cat-n", "grep", "diff", "numbered")[style]
            label = f"{group}-{index}{suffix}"
            cases.append(Case(label, place, name, text, marked[1] if marked else ""))
    return cases


def secrets():
    """Cases whose value must not remain readable."""
    return _cases(SECRETS, 7411)


def look_alikes():
    """Cases whose text must come out unchanged."""
    return _cases(LOOK_ALIKES, 9203)
