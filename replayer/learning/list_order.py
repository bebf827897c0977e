"""Finds the lists that hold the same items in another order."""

from collections.abc import Iterator
from typing import NamedTuple

from retape.cassettes import jsons
from retape.cassettes.model import Json

_CONVERSATION_FIELDS = frozenset({"role", "tool_use_id", "call_id", "functionResponse"})


class Reordering(NamedTuple):
    path: jsons.Path
    order: str
    """The new order, as text that is equal for equal orders."""

    @property
    def is_schema_set(self) -> bool:
        """Whether the list is one of those in a JSON Schema that are sets by definition."""
        keyword, parents = self.path[-1], self.path[:-1]
        in_schema = any(
            part in ("properties", "parameters") or str(part).lower().endswith("schema")
            for part in parents
        )
        return in_schema and keyword in ("enum", "required")


def reorderings(old: Json, new: Json, path: jsons.Path = ()) -> Iterator[Reordering]:
    """Leaves out the turns of a conversation, whose order is part of their meaning."""
    if old is new or old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in old if key in new):
            yield from reorderings(old[key], new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        if not any(isinstance(item, dict) and _CONVERSATION_FIELDS & item.keys() for item in old):
            before, after = list(map(_order_free, old)), list(map(_order_free, new))
            if before != after and sorted(before) == sorted(after):
                yield Reordering(path, repr(after))
                moved = dict(zip(after, new, strict=True))
                new = [moved[key] for key in before]
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from reorderings(*pair, (*path, index))


def _order_free(value: Json) -> str:
    if isinstance(value, dict):
        fields = (f"{jsons.spell(key)}:{_order_free(item)}" for key, item in value.items())
        return f"{{{','.join(sorted(fields))}}}"
    if isinstance(value, list):
        return f"[{','.join(sorted(map(_order_free, value)))}]"
    return jsons.spell(value)
