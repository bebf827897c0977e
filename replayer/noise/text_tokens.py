"""Finds the tokens that their spelling marks: credentials, clock readings and named ids."""

import re
from collections.abc import Iterator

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
_WINDOW_CHARS = 160


def credentials(difference: Difference) -> Iterator[Token]:
    """A credential in the new text, where the old text has a placeholder."""
    old, new, at, shift, _ = difference
    start = old.find(ANONYMOUS, max(0, at - len(ANONYMOUS) + 1), at + len(ANONYMOUS))
    if start >= 0 and (match := _CREDENTIAL.match(new, start + shift)):
        follows = _CREDENTIAL.match(old, start + len(ANONYMOUS))
        if value := match[0].rpartition(follows[0][:8])[0] if follows else match[0]:
            yield Token(start, Substitution(ANONYMOUS, value, "credential"))


def matches(
    pattern: re.Pattern[str], group: int, difference: Difference
) -> Iterator[tuple[int, str, str]]:
    """The start and both texts of each match that begins at the same place on both sides."""
    old, new, at, shift, _ = difference

    def near(text: str, at: int) -> Iterator[tuple[int, int]]:
        found = pattern.finditer(text, max(0, at - _WINDOW_CHARS), at + _WINDOW_CHARS)
        return (match.span(group) for match in found)

    ends = dict(near(new, at + shift))
    for start, end in near(old, at):
        if start <= at <= end and (stop := ends.get(start + shift)) is not None:
            yield start, old[start:end], new[start + shift : stop]
