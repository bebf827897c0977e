"""Patterns that compile on first use. Most runs need few of them, and a replay must start fast."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> Any:
        method = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, method)
        return method


def lazy[T: (str, bytes)](source: T, flags: int = 0) -> re.Pattern[T]:
    return cast(re.Pattern[T], _LazyPattern(source, flags))
