"""Everything that retape does only to start quickly. docs/benchmarks.md has the measurements.

A replay binds its port, starts the agent, and loads the engine while the agent starts. Every other
import stands at the top of its file. tests/e2e/test_startup.py checks what each stage loads.
"""

import re
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

# Each of these loads on first use, as `startup.NAME`.
if TYPE_CHECKING:
    import jsonpath_rfc9535 as jsonpath_rfc9535

_DEFERRED = {
    "jsonpath_rfc9535": "jsonpath_rfc9535",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _DEFERRED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(_DEFERRED[name])


class _LazyPattern:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(re.compile(self.pattern), name))
        return getattr(self, name)


def lazy_pattern(text: str) -> re.Pattern[str]:
    """A regular expression that compiles on first use. Only for one that takes milliseconds."""
    return cast("re.Pattern[str]", _LazyPattern(text))
