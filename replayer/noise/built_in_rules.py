"""Loads the rules that come with retape: one file in built_in/ for each agent or tool."""

import os
import re
from collections.abc import Iterator
from functools import cache, lru_cache

import attrs
import msgspec

from retape.cassettes import jsons
from retape.cassettes.settings import Rule
from retape.replayer.noise.clocks import DIGITS_TO_ZERO
from retape.replayer.noise.printed_text import PrintedText

FOLDER = os.path.join(os.path.dirname(__file__), "built_in")
TOOL_OUTPUT = "tool_output"
"""The key under which a rule's path finds the output of a tool step."""

_SEGMENT = r"(\.\.|\.|)(?:(\w+)|\*|\[\*\]|\[('[\w-]+'(?:, ?'[\w-]+')*)\])"


class BuiltInPattern(str):
    """A pattern that is also tried on what a tool printed, where an agent quotes that as JSON."""

    def spans(self, text: str) -> dict[tuple[int, int], bool]:
        """Each group's place, and whether it is to be bound: its name then begins with `id`."""
        return _spans(self, text)


@attrs.frozen
class _ValidatedRule(Rule):
    """A rule that a test has validated, so loading it neither imports JSONPath nor compiles it."""

    path: str | None = None

    def __attrs_post_init__(self) -> None:
        pass


def at(path: jsons.Path) -> tuple[Rule, ...]:
    """The rules that have no path, or whose path selects `path` or a value around it."""
    return _at("".join("/" + (p.replace("/", " ") if isinstance(p, str) else "#") for p in path))


@lru_cache(1024)
def _at(location: str) -> tuple[Rule, ...]:
    return tuple(r for r in _load() if r.path is None or _selector(r.path).match(f"{location}/"))


@cache
def _load() -> list[Rule]:
    rules: list[Rule] = []
    for name in sorted(name for name in os.listdir(FOLDER) if name.endswith(".toml")):
        with open(os.path.join(FOLDER, name), "rb") as file:
            entries = msgspec.toml.decode(file.read())["rules"]
        rules += [
            _ValidatedRule(path=e.get("path"), pattern=BuiltInPattern(e["pattern"]))
            for e in entries
        ]
    return rules


@cache
def _selector(query: str) -> re.Pattern[str]:
    """A JSONPath of names, lists of names, `*` and `..`, as a regular expression for locations.

    Such a query depends on a value's location alone, so no request has to be searched.
    """
    if not re.fullmatch(rf"\$(?:{_SEGMENT})+", query):
        raise ValueError(f"the path {query!r} of a built-in rule may only use names, * and ..")
    parts = []
    for dots, name, names in re.findall(_SEGMENT, query[1:]):
        keys = "|".join(re.findall(r"[\w-]+", name or names)) or "[^/]*"
        parts.append("(?:/[^/]*)*" * (dots == "..") + f"/(?:{keys})")
    return re.compile("".join(parts) + "/")


@lru_cache(256)
def _spans(pattern: str, text: str) -> dict[tuple[int, int], bool]:
    found = dict(_groups(pattern, text))
    if (printed := _printed(text)).text != text:
        found |= {printed.quoted_span(*at): is_id for at, is_id in _groups(pattern, printed.text)}
    return found


_printed = lru_cache(4)(PrintedText)


@lru_cache(4)
def _zeroed(text: str) -> str:
    return text.translate(DIGITS_TO_ZERO)


@lru_cache(2048)
def _occurs(pattern: str, text: str) -> bool:
    return bool(_compiled(pattern).search(text))


def _groups(pattern: str, text: str) -> Iterator[tuple[tuple[int, int], bool]]:
    # No pattern names a digit but 0, so a prompt in which only a clock moves is searched once.
    if not _occurs(pattern, _zeroed(text)):
        return
    for match in _compiled(pattern).finditer(text):
        ids = {number for name, number in match.re.groupindex.items() if name.startswith("id")}
        for group in range(1, match.re.groups + 1) or (0,):
            if match.start(group) >= 0:
                yield match.span(group), group in ids


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(str(pattern))
