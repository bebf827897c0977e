"""Recorded text made safe and short for display."""

from retape.cassettes.wording import cut
from retape.startup import lazy_pattern

# Control and text-direction characters, with which recorded text could redraw the terminal.
_UNSAFE = lazy_pattern(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: str, width: int | None = None) -> str:
    """`text` on one line, cut to `width`, with unprintable characters escaped."""
    text = text if width is None else cut(text, width)
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def notice_lines(level: str, text: str) -> list[str]:
    """A notice as safe lines. Only a debug notice, which may be a traceback, has several."""
    return [plain(line, 500) for line in (text.splitlines() if level == "debug" else [text])]
