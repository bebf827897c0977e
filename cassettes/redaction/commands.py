"""Finds the secrets that a flag marks in the agent's command line."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from retape.cassettes.redaction.finder import Finder
from retape.cassettes.redaction.names import Names, looks_random
from retape.cassettes.redaction.values import is_template, is_words
from retape.startup import lazy_pattern

_USER_AND_GROUP = lazy_pattern(r"\d+:\d+")


def redacted(
    words: Sequence[str],
    names: Names,
    finder: Finder,
    placeholder: Callable[[str, str], str],
    header: Callable[[str, str], str],
) -> Iterator[str]:
    """`placeholder(value, name)` replaces a secret, and `header(name, value)` redacts a header."""
    words = [word.encode(errors="replace").decode() for word in words]
    marked = dict(finder.find_in_command(words))
    for flag, word in pairwise(["", *words]):
        head, value = "", word
        if word.startswith("-") and "=" in word:
            flag, value = word.split("=", 1)
            head = f"{flag}="
        elif flag in ("-H", "--header") and ":" in word and not is_template(word.split()[-1]):
            name, value = word.split(":", 1)
            head, value = f"{name}: ", header(name, value.strip())
        elif flag in ("-u", "--user") and ":" in word and not _USER_AND_GROUP.fullmatch(word):
            user, value = word.split(":", 1)
            head, flag = f"{user}:", "--password"
        if flag.startswith("-") and "=" not in flag and _is_secret_flag(names, flag, value):
            value = placeholder(value, flag)
        elif secret := next((s for s in marked if value.removeprefix("-p") == s), None):
            head += value.removesuffix(secret)
            value = placeholder(secret, marked[secret])
        yield head + value


def _is_secret_flag(names: Names, flag: str, value: str) -> bool:
    if names.field(flag, value, True):
        return True
    # A flag is named as a variable is: --openai-key for OPENAI_KEY.
    is_file = re.search(r"\.[a-z]{2,5}\Z", value)
    is_name = is_file or is_words(value) or value.startswith("-")
    return looks_random(value) and not is_name and bool(names.variables({flag: value}))
