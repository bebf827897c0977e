"""Pairs the values that a diff by position and key cannot: reordered items, and renamed keys."""

from collections.abc import Callable, Collection, Sequence

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.replayer.json_changes import ABSENT, Change, changes, similarity
from retape.replayer.noise.rules import Applicable
from retape.replayer.noise.substitutions import NoiseChanges, Substitution

_MAX_CANDIDATES = 32
"""How many unpaired items or keys each one is compared with."""


def without_order(
    found: Sequence[Change], applicable: Applicable, noise: NoiseChanges
) -> Sequence[Change]:
    """`found` as it would be if each unordered list had its new order. Adds those to `noise`."""
    if len(applicable.args) != 2 or not (found and applicable.unordered):
        return found
    unordered = applicable.unordered
    result: list[Change] = []
    lists: dict[jsons.Path, list[Json] | None] = {}
    for change in found:
        path = change.path if isinstance(change.path, tuple) else ()
        outer = next((path[:n] for n in range(len(path)) if path[:n] in unordered), None)
        if outer is not None and outer not in lists:
            lists[outer] = pair = _values_at(outer, applicable.args)
            if pair:
                reordered = _in_order_of(pair[0], pair[1], outer, unordered)
                result += changes(reordered, pair[1], outer)
                if not jsons.same(reordered, pair[0]):
                    noise[Change(outer, pair[0], reordered)] = [Substitution("", "", "order")]
        if outer is None or not lists[outer]:
            result.append(change)
    return result


def without_renamed_keys(
    found: Sequence[Change], explain: Callable[[str, str], list[Substitution]], noise: NoiseChanges
) -> Sequence[Change]:
    """`found`, with the values compared of two keys whose difference `explain` accounts for."""
    added: dict[jsons.Path, list[Change]] = {}
    for change in found:
        if change.old is ABSENT and (place := _parent_and_key(change)):
            added.setdefault(place[0], []).append(change)
    replaced: dict[Change, Sequence[Change]] = {}
    for change in found if added else ():
        if change.new is not ABSENT or not (place := _parent_and_key(change)):
            continue
        parent, old_key = place
        for other in added.get(parent, [])[:_MAX_CANDIDATES]:
            new_key = str(other.path[-1])
            if substitutions := explain(old_key, new_key):
                noise[Change(parent, old_key, new_key)] = substitutions
                inner = list(changes(change.old, other.new, (*parent, new_key)))
                replaced[change], replaced[other] = without_renamed_keys(inner, explain, noise), ()
                added[parent].remove(other)
                break
    return [c for change in found for c in replaced.get(change, (change,))] if replaced else found


def spelled_in_order(value: Json, path: jsons.Path, unordered: Collection[jsons.Path]) -> str:
    """A text that is equal for two values that differ only in the order of unordered lists."""
    if isinstance(value, dict):
        fields = {k: spelled_in_order(v, (*path, k), unordered) for k, v in value.items()}
        return "{" + ",".join(f"{jsons.spell(key)}:{fields[key]}" for key in sorted(fields)) + "}"
    if isinstance(value, list):
        items = [spelled_in_order(item, (*path, n), unordered) for n, item in enumerate(value)]
        return f"[{','.join(sorted(items) if path in unordered else items)}]"
    return jsons.spell(value)


def _parent_and_key(change: Change) -> tuple[jsons.Path, str] | None:
    path = change.path
    if isinstance(path, tuple) and path and isinstance(path[-1], str):
        return path[:-1], path[-1]
    return None


def _values_at(path: jsons.Path, args: Sequence[Json]) -> list[Json] | None:
    """Each run's value at `path`; None if one has none, or a list on the way changed in length."""
    old, new = args
    try:
        for part in path:
            if isinstance(part, int) and len(old) != len(new):
                return None
            old, new = old[part], new[part]
    except (LookupError, TypeError):
        return None
    return [old, new]


def _in_order_of(old: Json, new: Json, path: jsons.Path, unordered: Collection[jsons.Path]) -> Json:
    """`old`, with the items of each unordered list in the order of their partners in `new`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {k: _in_order_of(v, new.get(k), (*path, k), unordered) for k, v in old.items()}
    if not (isinstance(old, list) and isinstance(new, list)):
        return old
    pairs = {n: n for n in range(min(len(old), len(new)))}
    if path in unordered:
        pairs = _partners(old, new, path, unordered)
    paired = [_in_order_of(old[pairs[n]], new[n], (*path, n), unordered) for n in sorted(pairs)]
    return paired + [old[n] for n in sorted(set(range(len(old))) - set(pairs.values()))]


def _partners(
    old: list[Json], new: list[Json], path: jsons.Path, unordered: Collection[jsons.Path]
) -> dict[int, int]:
    """The old index for each new one: of an equal item, or else of the most similar one left."""
    waiting: dict[str, list[int]] = {}
    for n in reversed(range(len(old))):
        waiting.setdefault(spelled_in_order(old[n], (*path, n), unordered), []).append(n)
    pairs, unpaired = {}, []
    for n, item in enumerate(new):
        if equal := waiting.get(key := spelled_in_order(item, (*path, n), unordered)):
            pairs[n] = equal.pop()
        else:
            unpaired.append((key, n))
    # Sorting puts an item near its partner, when the two differ only in noise.
    left = [n for key in sorted(waiting, reverse=True) for n in waiting[key]]
    for _, n in sorted(unpaired)[: len(left)]:
        nearby = range(len(left) - 1, max(-1, len(left) - 1 - _MAX_CANDIDATES), -1)
        pairs[n] = left.pop(max(nearby, key=lambda at: similarity(old[left[at]], new[n])))
    return pairs
