"""The agent's live objects, among which its tools are looked for."""

from __future__ import annotations

import gc
from itertools import compress, repeat
from operator import is_not
from typing import Any


class Heap:
    """Holds every object that is not frozen, so it must be dropped soon."""

    def __init__(self) -> None:
        # Python cannot finish building a tuple while another thread holds it.
        objects = gc.get_objects()
        objects = list(compress(objects, map(is_not, map(type, objects), repeat(tuple))))
        self._objects = objects
        self._type_ids = list(map(id, map(type, objects)))  # A class may not be hashable.
        self._distinct = dict(zip(self._type_ids, map(type, objects)))  # noqa: B905
        self._found: dict[type, list[Any]] = {}

    def instances(self, base: type) -> list[Any]:
        """Runs none of the objects' own code, which a lazy proxy would take for its first use."""
        if base not in self._found:
            kinds = {
                key for key, kind in self._distinct.items() if type.__subclasscheck__(base, kind)
            }
            chosen = map(kinds.__contains__, self._type_ids)
            self._found[base] = list(compress(self._objects, chosen)) if kinds else []
        return self._found[base]
