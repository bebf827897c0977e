"""Leaves the middle of each long run of numbers, such as a vector, out of a search for secrets.

Every built-in rule starts from a name, a prefix or a mark, and a run of numbers holds none.
"""

from bisect import bisect_right
from itertools import accumulate

_NUMBER_BYTES = b"0123456789.,+-eE \t\r\n"
_MASK = bytes(ord("x" if byte in _NUMBER_BYTES else " ") for byte in range(256))
_KEPT_BYTES = 1024
"""At least this much stays at each end of a run, so that the rules see how it starts and ends."""
MIN_BYTES = 3 * _KEPT_BYTES
"""A shorter run stays whole."""
_LONG_RUN = b"x" * MIN_BYTES


class Shortened:
    def __init__(self, data: bytes) -> None:
        starts, parts = [0], []
        mask = data.translate(_MASK)
        run = mask.find(_LONG_RUN)
        while run >= 0:
            end = mask.find(b" ", run)
            end = len(data) if end < 0 else end
            # The cuts are at commas, since a rule may judge one long number by its length.
            middle = run + _KEPT_BYTES, end - _KEPT_BYTES
            first, last = data.find(b",", *middle), data.rfind(b",", *middle)
            if first < last:
                parts.append(data[starts[-1] : first])
                starts.append(last)
            run = mask.find(_LONG_RUN, end)
        parts.append(data[starts[-1] :])
        self.text = b"".join(parts)
        self._starts_in_data = starts
        self._starts_in_text = [0, *accumulate(map(len, parts[:-1]))]

    def original(self, start: int, end: int) -> tuple[int, int] | None:
        """Where a span of `text` lies in the whole data. None if it lies in a shortened run,
        whose middle may then hold more of that secret, or more secrets like it."""
        part = bisect_right(self._starts_in_text, max(0, start - _KEPT_BYTES)) - 1
        if part != bisect_right(self._starts_in_text, end + _KEPT_BYTES) - 1:
            return None
        shift = self._starts_in_data[part] - self._starts_in_text[part]
        return start + shift, end + shift
