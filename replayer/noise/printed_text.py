"""Recovers what a tool printed from the text in which an agent quotes it."""

import re
from bisect import bisect_right

from retape.startup import lazy_pattern

_ENCODING = lazy_pattern(
    r"""(?=[\\\x1b\r"'])(?:
      (?P<dropped> (?:\x1b|(?<!\\)\\++(?:u001[bB]|x1b))\[[\d;]*m | \r(?=\n) | (?<!\\)\\++r(?=\\+n) )
    | (?P<edge> (?:(?<=["']:)|(?<=["']:\ ))\\*+["'] | (?<!\\)\\*+["'](?=\}|,\s*\\*["']|\n\s*\}) )
    | (?<!\\)\\++(?P<escape> [nt"/] | u[0-9a-fA-F]{4} )
    )""",
    re.VERBOSE,
)
_ESCAPED = {"n": "\n", "t": "\t"}


class PrintedText:
    """A text with JSON's escapes decoded, at any depth, and without colours or carriage returns.

    The quotes around a JSON value become line breaks, since the output begins and ends there.
    """

    def __init__(self, quoted: str) -> None:
        parts, consumed = [], 0
        self._starts, self._quoted_starts = [0], [0]
        for match in _ENCODING.finditer(quoted):
            if escape := match["escape"]:
                plain = chr(int(escape[1:], 16)) if escape[1:] else _ESCAPED.get(escape, escape)
            else:
                plain = "\n" if match["edge"] else ""
            parts.append(quoted[consumed : match.start()] + plain)
            consumed = match.end()
            self._starts.append(self._starts[-1] + len(parts[-1]))
            self._quoted_starts.append(consumed)
        self.text = "".join(parts) + quoted[consumed:]

    def quoted_span(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` is in the quoted text."""
        stop = self._quoted_index(end - 1) + 1 if end else 0
        return min(self._quoted_index(start), stop), stop

    def _quoted_index(self, index: int) -> int:
        part = bisect_right(self._starts, index) - 1
        return self._quoted_starts[part] + index - self._starts[part]
