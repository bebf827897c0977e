"""Applies the rules, the user's and the built-in ones, which name values that may differ."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

import attrs

from retape import startup
from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.cassettes.settings import Rule, matches_glob
from retape.replayer.noise import built_in_rules
from retape.replayer.noise.built_in_rules import BuiltInPattern

if TYPE_CHECKING:
    from jsonpath_rfc9535 import JSONPathQuery


@attrs.frozen
class Scope:
    """What a rule's `tool` and `host` are compared with."""

    tools: Collection[str]
    host: str | None = None
    """None if unknown, as for a model step of a trace. Rules for any host then apply."""

    def admits(self, rule: Rule) -> bool:
        if rule.host and self.host is not None:
            hosts = self.host, self.host.rpartition(":")[0]
            if not any(matches_glob(rule.host.lower(), host) for host in hosts):
                return False
        return rule.tool is None or any(matches_glob(rule.tool, tool) for tool in self.tools)


def host_of(endpoint: str) -> str | None:
    """The host in the name of a plain HTTP step."""
    return endpoint.partition(" ")[2].partition("/")[0] or None


class Applicable:
    """The rules for one call, given its arguments in each run."""

    def __init__(self, rules: Sequence[Rule], scope: Scope, *args: Json) -> None:
        self.rules = [rule for rule in rules if scope.admits(rule)]
        self._args = args
        self._root = () if args or scope.host else (built_in_rules.TOOL_OUTPUT,)
        self.any = bool(self.rules)
        """Whether any of the user's rules applies. A built-in rule always has a pattern."""

    @cached_property
    def _selected(self) -> dict[str, set[jsons.Path]]:
        return {
            rule.path: {
                tuple(node.location) for args in self._args for node in _query(rule.path).find(args)
            }
            for rule in self.rules
            if rule.path
        }

    @cached_property
    def unordered(self) -> set[jsons.Path]:
        """The paths of the lists whose order does not count."""
        queries = [rule.path for rule in self.rules if rule.unordered and rule.path]
        return {path for query in queries for path in self._selected[query]}

    @property
    def args(self) -> Sequence[Json]:
        return self._args

    def selects_within(self, path: jsons.Path) -> bool:
        """Whether a rule's path selects the value at `path`, or a part of it."""
        return any(p[: len(path)] == path for paths in self._selected.values() for p in paths)

    def selects_in_field(self, name: str | int) -> bool:
        """`selects_within` for a field of the arguments, in constant time."""
        return name in self._selected_fields

    @cached_property
    def _selected_fields(self) -> set[str | int]:
        return {path[0] for paths in self._selected.values() for path in paths if path}

    def at(self, path: jsons.Path | str, built_in: bool = True) -> Iterator[Rule]:
        """The rules for `path`. With no arguments (a tool's output), patterns apply everywhere.

        `built_in` says whether the rules that come with retape are among them.
        """
        for rule in self.rules:
            if rule.path is None or (rule.pattern and not self._args):
                yield rule
            elif isinstance(path, tuple):
                selected = self._selected[rule.path]
                if any(path[:length] in selected for length in range(len(path) + 1)):
                    yield rule
        if built_in and path != "url":
            inside = path if isinstance(path, tuple) else ()
            yield from built_in_rules.at((*self._root, *inside))


def spans(pattern: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the pattern's groups are in `text`, or else where the whole pattern is."""
    if isinstance(pattern, BuiltInPattern):
        yield from pattern.spans(text)
        return
    for match in re.finditer(pattern, text):
        groups = range(1, match.re.groups + 1) or (0,)
        yield from (match.span(group) for group in groups if match.start(group) >= 0)


@cache
def _query(path: str) -> "JSONPathQuery":
    return startup.jsonpath_rfc9535.compile(path)
