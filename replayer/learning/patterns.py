"""Writes the regular expression for a varying token, from the constant words around it."""

import re
from collections.abc import Collection, Iterator

from retape.replayer.noise import shapes
from retape.replayer.noise.shapes import Shape, VaryingToken

_WORD = re.compile(r"[^\W\d][^\d]*")
_LABEL_END = re.compile(r"\\*[\"']? ?[:=]")
_MOST_WORDS = 8


def candidates(token: VaryingToken, shape: Shape, varying: Collection[str]) -> Iterator[str]:
    """Patterns whose group matches `token`. Each later one demands more of the text before it.

    `varying` holds the recorded values that change between runs, which no pattern may quote.
    """
    end = shapes.escape(shape.unit) or "$" * (not token.after)
    for keep_numbers in (False, True):
        for start in _starts(token, shape, varying, keep_numbers):
            yield f"{start}({shape.pattern}){end}"


def _starts(
    token: VaryingToken, shape: Shape, varying: Collection[str], keep_numbers: bool
) -> Iterator[str]:
    parts = [match[0] for match in shapes.TOKEN.finditer(token.before)]
    opens_text = len(token.before) < shapes.BEFORE_CHARS
    parts = parts if opens_text else parts[1:]  # The first token may be cut.
    pattern, text, words = "", "", 0
    while parts and words < _MOST_WORDS:
        part = parts.pop()
        is_word = part not in varying and bool(_WORD.fullmatch(part))
        is_label = bool(_LABEL_END.match(text)) and part.lower() not in ("id", "uuid")
        pattern, text = _context(part, varying, keep_numbers) + pattern, part + text
        words += is_word
        previous = parts[-1] if parts else "\n"
        opens_line = "\n" in previous or previous == r"\n"
        # One word is too common to tell a value by, unless it is a label or there is no other.
        if is_word and (words > 1 or is_label or opens_line or shape.kind == "path"):
            key_quote = '"' * (previous == '"' and is_label)
            yield (key_quote or r"\b" * (not previous[-1].isalnum())) + pattern
    yield "^" * (opens_text and not parts) + pattern


def _context(part: str, varying: Collection[str], keep_numbers: bool) -> str:
    """The pattern for a token that stands before the value."""
    if part in varying or (not keep_numbers and re.search(r"\d", part)):
        return " +".join([r"[\w.:+,-]{1,80}"] * len(part.split())) or r"\s+"
    return " +" if part.strip(" ") == "" and len(part) > 1 else shapes.escape(part)
