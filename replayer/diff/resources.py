"""Decides whether two steps touch the same resource, such as one order or one file."""

import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

from retape.cassettes import jsons
from retape.cassettes.identifiers import names_resource
from retape.cassettes.traces.steps import Step
from retape.startup import lazy_pattern

PAGING = lazy_pattern(
    r"(?i)\??(page(_?(token|number|size|num))?|per_?page|(\w+_?)?cursor|offset|skip|limit|after"
    r"|before|start(ing)?(_?(after|at|index))?|next(_?\w*token)?|marker|continuation(_?token)?)"
)
_GENERIC = lazy_pattern(
    r"(?i)type|kind|format|status|state|sort|order|lang(uage)?|mode|version|action"
)


def identifiers(step: Step) -> dict[str, str]:
    """The arguments that may say which resource a call is about."""
    found = {}
    for path, value in islice(jsons.leaves(step.args), 50):
        key = str(path[-1]).lstrip("?") if path else ""
        if type(value) in (str, int) and not (PAGING.fullmatch(key) or _GENERIC.fullmatch(key)):
            found[key] = str(value)
    return found


def resource_ids(step: Step) -> frozenset[str]:
    return frozenset(value for key, value in identifiers(step).items() if names_resource(key))


def url_path(step: Step) -> tuple[str, ...]:
    """The host and path segments of a plain HTTP step. Empty for any other step."""
    return tuple(step.tool.partition(" ")[2].rstrip("/").split("/")) if step.kind == "http" else ()


def same_resource(write: Step, other: Step) -> bool:
    write_args, other_args = identifiers(write), identifiers(other)
    ids = [
        {k: v for k, v in args.items() if names_resource(k)} for args in (write_args, other_args)
    ]
    if any(ids[0][key] != ids[1][key] for key in ids[0].keys() & ids[1].keys()):
        return False
    paths = url_path(write), url_path(other)
    if all(paths):
        if paths[0][0] != paths[1][0]:
            return False
        if all(map(str.__eq__, *paths)) and (paths[0] == paths[1] or min(map(len, paths)) > 1):
            return True
    shared = not _differ_at_id(*paths) and any(
        write_args[key] == other_args[key] and " " not in write_args[key]
        for key in write_args.keys() & other_args.keys()
    )
    # `order_id` in one call is plain `id`, or a segment of the path, in another.
    named = [set(side.values()) for side in ids]
    bare = [{side.get("id"), *path[1:]} for side, path in zip(ids, paths, strict=True)]
    return shared or bool(named[0] & bare[1] or named[1] & bare[0])


def _differ_at_id(*paths: tuple[str, ...]) -> bool:
    """Whether two paths first differ at an id, and so name two resources of one kind."""
    fork = next((pair for pair in zip(*paths, strict=False) if pair[0] != pair[1]), ())
    return bool(fork) and all(re.search(r"\d", part) and part[0] != "v" for part in fork)


class Writes:
    """Write steps, indexed so that the writes to a resource are found without a full scan."""

    def __init__(self, steps: Iterable[Step] = ()) -> None:
        self._index: dict[Hashable, list[Step]] = {}
        for step in steps:
            self.add(step)

    def add(self, write: Step) -> None:
        for key in _index_keys(write):
            self._index.setdefault(key, []).append(write)

    def touching(self, step: Step) -> Iterator[Step]:
        """The recent writes to the resource that `step` touches."""
        if self._index:
            for key in _index_keys(step):
                recent = self._index.get(key, [])[:-33:-1]
                yield from (write for write in recent if same_resource(write, step))


def _index_keys(step: Step) -> list[Hashable]:
    path = url_path(step)
    return [*identifiers(step).values(), *reversed(path[1:]), *[path] * (len(path) == 1)]
