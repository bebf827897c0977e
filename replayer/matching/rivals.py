"""Decides, once for each edit, whether any other recording could come closer to an edited request.

A recording that differs from a request only at places where no recording has a closer value is the
nearest one of its length, and recordings of other lengths are further away. So a loose replay need
not search the cassette again for each turn that repeats an edit.
"""

from collections.abc import Callable, Hashable, Iterable

from retape.cassettes import jsons
from retape.cassettes.http.canonical import Call
from retape.cassettes.model import Json
from retape.replayer import text_changes
from retape.replayer.json_changes import ABSENT, Change, similarity

_MAX_VALUES_AT_FIRST_SIGHT = 32
"""An edit at a place with more recorded values than this is examined only once it is repeated."""
_MAX_NOISE_CHECKS = 300


class Rivals:
    """A rival is another recorded value, at the place of an edit, that fits the request as well."""

    def __init__(self, recorded: Callable[[str], Iterable[Call]]) -> None:
        """`recorded` gives the recorded calls of an endpoint."""
        self._recorded = recorded
        self._values: dict[tuple[str, jsons.Path], list[Json]] = {}
        self._seen: dict[Hashable, Change] = {}  # A key may hold ids, which the change keeps valid.
        self._verdicts: dict[Hashable, bool] = {}

    def may_exist(self, call: Call, edit: Change, is_noise: Callable[[Change], bool]) -> bool:
        """`edit` is a real change from the recorded `call` to a request."""
        if isinstance(path := edit.path, str):
            return True
        own = _value_at(call.args, path)
        # A text that also holds noise may be a new text in each turn, with the same words replaced.
        has_noise = type(own) is type(edit.old) is type(edit.new) is str and own != edit.old
        what = text_changes.edits(edit.old, edit.new) if has_noise else (id(edit.old), id(edit.new))
        key = call.tool, path, what
        if key not in self._verdicts:
            others = [v for v in self._values_at(call.tool, path) if not jsons.same(v, own)]
            is_repeated = key in self._seen
            self._seen[key] = edit
            if len(others) > _MAX_VALUES_AT_FIRST_SIGHT and not is_repeated:
                return True
            # With noise, the other turns of the same conversation may fit equally well.
            fit = similarity(edit.old, edit.new)
            fits = (similarity(value, edit.new) for value in others)
            self._verdicts[key] = any(f > fit if has_noise else f >= fit for f in fits) or any(
                is_noise(Change(path, value, edit.new)) for value in others[:_MAX_NOISE_CHECKS]
            )
        return self._verdicts[key]

    def _values_at(self, tool: str, path: jsons.Path) -> list[Json]:
        if (tool, path) not in self._values:
            # A conversation that has not reached the place yet is further away for its length.
            calls = (call for call in self._recorded(tool) if _reaches(call.args, path))
            values = (_value_at(call.args, path) for call in calls)
            self._values[tool, path] = list({id(value): value for value in values}.values())
        return self._values[tool, path]


def _reaches(args: dict[str, Json], path: jsons.Path) -> bool:
    """False if `path` leads into an item beyond the end of one of the call's lists."""
    if len(path) < 3 or not isinstance(path[1], int):
        return True
    return _value_at(args, path[:2]) is not ABSENT


def _value_at(value: Json, path: jsons.Path) -> Json:
    for part in path:
        if isinstance(part, str):
            value = value.get(part, ABSENT) if type(value) is dict else ABSENT
        else:
            value = value[part] if type(value) is list and part < len(value) else ABSENT
    return value
