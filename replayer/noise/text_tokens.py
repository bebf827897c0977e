"""Finds the tokens that their spelling marks: credentials, clock readings and named ids."""

import re
from collections.abc import Iterator
from functools import lru_cache

from retape.cassettes.identifiers import REQUEST_ID_NAME
from retape.cassettes.placeholders import ANONYMOUS
from retape.replayer.noise.substitutions import Difference, Substitution, Token
from retape.startup import lazy_pattern

ID_FIELD = lazy_pattern(rf"(?i)(?:\?|header:|x-|x_|client[-_]?|amzn-|ms-)*(?:{REQUEST_ID_NAME})")
ID_IN_TEXT = lazy_pattern(
    # In prose, "pull request id a1b2c3" and "request id 100234" name things that exist already.
    r"(?i)(?<![a-z_])(?<!pull[ -])(?<!merge[ -])(?![a-z]+ id(?: is|:)? \d+(?![\w-]))"
    rf"(?:x[-_])?(?:{REQUEST_ID_NAME})\\*[\"']?(?: ?[:=] ?| is | )\\*[\"']?"
    r"((?=[\w-]{0,64}\d)[\w-]{6,})"
)
_CREDENTIAL = lazy_pattern(r"[^\s\"'&]{1,4096}")
# A whole field may hold line breaks, as a key read from a file does. With a space it is prose.
_WHOLE_CREDENTIAL = lazy_pattern(r"(?=.*\S)[^ \"'&]{1,4096}", re.DOTALL)
_WINDOW_CHARS = 160


def credentials(difference: Difference) -> Iterator[Token]:
    """A credential in the new text, where the old text has a placeholder."""
    old, new, at, shift, _ = difference
    start = old.find(ANONYMOUS, max(0, at - len(ANONYMOUS) + 1), at + len(ANONYMOUS))
    if old == ANONYMOUS and _WHOLE_CREDENTIAL.fullmatch(new):
        yield Token(0, Substitution(ANONYMOUS, new, "credential"))
    elif start >= 0 and (match := _CREDENTIAL.match(new, start + shift)):
        follows = _CREDENTIAL.match(old, start + len(ANONYMOUS))
        if value := match[0].rpartition(follows[0][:8])[0] if follows else match[0]:
            yield Token(start, Substitution(ANONYMOUS, value, "credential"))


def matches(
    pattern: re.Pattern[str], group: int, difference: Difference
) -> Iterator[tuple[int, str, str]]:
    """The start and both texts of each match that begins at the same place on both sides."""
    old, new, at, shift, _ = difference
    for start, end in _near(pattern, group, old, at).items():
        if start <= at <= end:
            stop = _near(pattern, group, new, at + shift).get(start + shift)
            if stop is not None:
                yield start, old[start:end], new[start + shift : stop]


# A recorded text is compared with many requests, and they often differ from it at one place.
@lru_cache(2048)
def _near(pattern: re.Pattern[str], group: int, text: str, at: int) -> dict[int, int]:
    """The start and end of each match around `at`."""
    found = pattern.finditer(text, max(0, at - _WINDOW_CHARS), at + _WINDOW_CHARS)
    return dict(match.span(group) for match in found)
