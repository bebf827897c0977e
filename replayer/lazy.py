"""Regular expressions that compile on first use. A replay's first call waits for every import."""

import re
from typing import Any, cast


class _Lazy:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(re.compile(self.pattern), name))
        return getattr(self, name)


def pattern(text: str) -> re.Pattern[str]:
    return cast("re.Pattern[str]", _Lazy(text))
