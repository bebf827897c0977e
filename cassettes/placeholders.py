"""The text that stands in for a secret.

`__REDACTED_API_KEY__` is a credential that the agent supplied, which matches by its place.
`__REDACTED_1_ACCESS_TOKEN__` is one that a response issued, which matches by identity.
"""

import re
from functools import lru_cache

MARK = "__REDACTED"
ANY = re.compile(r"__REDACTED(?:_[A-Z0-9]+)*__")
SUPPLIED = re.compile(r"__REDACTED(?!_\d)(?:_[A-Z0-9]+)*__")
ANONYMOUS = "__REDACTED__"
"""Every supplied placeholder, in canonical form."""


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name in snake, kebab or camel case, in upper case."""
    return tuple(map(str.upper, re.findall(r"[A-Z0-9]+(?![a-z])|[A-Z]?[a-z0-9]+", name)))


def supplied(name: str) -> str:
    label = "_".join(words(name))
    return f"{MARK}_{label if label[:1].isalpha() else 'SECRET'}__"


def issued(name: str, number: int) -> str:
    return supplied(name).replace(MARK, f"{MARK}_{number}")
