"""Describes a request body as edits to an earlier body, and applies such edits.

An edit has a `path` and one of: `set` (a value), `remove`, or `at`, `drop` and `add` (a splice of
a list or a string). Edits apply in order.
"""

from collections.abc import Iterator
from difflib import SequenceMatcher

from retape.cassettes import jsons
from retape.cassettes.http.pieces import extends, is_history
from retape.cassettes.limits import NESTING
from retape.cassettes.model import Json

type Edit = dict[str, Json]

_MIN_SHARED_CHARS = 200
"""A changed string is spliced only if this much of it is unchanged. Otherwise it is set whole."""


def between(old: Json, new: Json, path: jsons.Path = ()) -> Iterator[Edit]:
    if old is new:
        return
    if type(old) is dict and type(new) is dict:
        for key in old:
            if key not in new:
                yield {"path": [*path, key], "remove": True}
        for key, value in new.items():
            if key in old:
                yield from between(old[key], value, (*path, key))
            else:
                yield {"path": [*path, key], "set": value}
    elif is_history(old) and is_history(new):
        yield from _between_lists(old, new, path)
    elif not jsons.same(old, new):
        if type(old) is type(new) is str:
            head = jsons.shared_length(old, new)
            tail = jsons.shared_length(old[head:][::-1], new[head:][::-1])
            if head + tail >= _MIN_SHARED_CHARS:
                yield _splice(path, head, len(old) - head - tail, new[head : len(new) - tail])
                return
        yield {"path": list(path), "set": new}


def _between_lists(old: list[Json], new: list[Json], path: jsons.Path) -> Iterator[Edit]:
    if extends(new, old):
        if len(new) > len(old):
            yield _splice(path, len(old), 0, new[len(old) :])
        return
    # Equal items of a top-level list are the same object (see http/pieces.py), so `id` compares
    # them. Deeper items are compared as JSON text.
    key = id if len(path) <= 1 else jsons.spell
    matcher = SequenceMatcher(None, list(map(key, old)), list(map(key, new)))
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        if tag == "equal":
            continue
        paired = min(end - start, new_end - new_start)
        for offset in range(paired):
            index = new_start + offset
            yield from between(old[start + offset], new[index], (*path, index))
        if end - start != new_end - new_start:
            at = new_start + paired
            yield _splice(path, at, end - start - paired, new[at:new_end])


def _splice(path: jsons.Path, at: int, drop: int, add: Json) -> Edit:
    return {"path": list(path), "at": at, **({"drop": drop} if drop else {}), "add": add}


def apply(base: Json, edits: list[Edit]) -> Json:
    """A new value that shares with `base` whatever is unchanged. Raises ValueError."""
    root = [base]
    copies = {id(root): root}
    try:
        for edit in edits:
            path: list[Json] = [0, *edit["path"]]
            *parents, last = path
            node: Json = root
            for part in parents:
                if id(node[part]) not in copies:
                    node[part] = node[part].copy()
                    copies[id(node[part])] = node[part]
                node = node[part]
            # JSON keys must be text. Depth is limited because each line's edits could otherwise
            # nest a body deeper than its base, without end.
            if (type(node) is dict and type(last) is not str) or len(parents) > NESTING + 2:
                raise TypeError
            if "set" in edit:
                node[last] = edit["set"]
            elif "remove" in edit:
                del node[last]
            else:
                at, value = edit["at"], node[last]
                node[last] = value[:at] + edit["add"] + value[at + edit.get("drop", 0) :]
        return root[0]
    except (LookupError, TypeError, AttributeError):
        raise ValueError("its edits do not fit its base request") from None
