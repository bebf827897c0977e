"""The text that replaces a secret.

`__REDACTED_API_KEY__` replaces a credential that the agent supplied. Any credential in the same
place of a request matches it.
`__REDACTED_1_ACCESS_TOKEN__` replaces a credential that a response issued. Only that same
credential matches it.
"""

import re
from functools import lru_cache

MARK = "__REDACTED"
ANY = re.compile(r"__REDACTED(?:_[A-Z0-9]+)*__")
SUPPLIED = re.compile(r"__REDACTED(?!_\d)(?:_[A-Z0-9]+)*__")
ANONYMOUS = "__REDACTED__"
"""What every supplied placeholder becomes when requests are compared."""


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name in snake, kebab or camel case, in upper case."""
    return tuple(map(str.upper, re.findall(r"[A-Z0-9]+(?![a-z])|[A-Z]?[a-z0-9]+", name)))


def supplied(name: str) -> str:
    label = "_".join(words(name))
    return f"{MARK}_{label if label[:1].isalpha() else 'SECRET'}__"


def issued(name: str, number: int) -> str:
    return supplied(name).replace(MARK, f"{MARK}_{number}")
