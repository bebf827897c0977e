"""Finds the calls that may change one resource, were made in turn, and have changed places."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple
from urllib.parse import unquote

from retape.cassettes import jsons
from retape.cassettes.convert import moment
from retape.cassettes.identifiers import looks_like_id
from retape.cassettes.placeholders import MARK
from retape.cassettes.traces.mcp_steps import is_housekeeping
from retape.cassettes.traces.steps import Run, Step
from retape.replayer.diff.alignment import Alignment
from retape.replayer.diff.resources import PAGING, url_path
from retape.replayer.noise.text_tokens import ID_FIELD
from retape.startup import lazy_pattern

_NEIGHBOURS = 64
"""How many calls with a shared name, on each side of a moved call, it is compared with."""
_MOST_ARGUMENTS = 200
_ID_KEY = lazy_pattern(r"(?:(.*)_)?(?:u?u?ids?|number|no|ref|reference|key|slug|sku)")
_NAME_KEY = lazy_pattern(r"(.*_)?(path|file|filename|name|uri|url)")
_THINGS = lazy_pattern(
    r"order|invoice|ticket|issue|customer|user|account|payment|charge|booking|cart|item|product"
    r"|subscription|shipment|job|task|document|record|device|branch|table|resource"
)
# These say where or how a call is made, and independent calls share them.
_SCOPE = lazy_pattern(
    r"(.*_)?(tenant|org|organi[sz]ation|workspace|project|team|session|client|app|api|model|region"
    r"|location|version|run|callback|webhook|redirect|return)(_ur[il]|_name)?"
)
_STATE_KEY = lazy_pattern(r"state|status|action|enabled|active|value|mode|op|operation|command")
_PREFIXED_ID = lazy_pattern(r"[A-Za-z]+[_-](?=\w*\d\d)\w+")
_VERSION = lazy_pattern(r"v\d[\w.]*|\d\.\d+|\d{4}-\d\d(-\d\d)?")


class _Name(NamedTuple):
    kind: str
    """What is named, such as "order". Empty if the call does not say."""
    value: str


def swapped_writes(alignment: Alignment, moved: Iterable[Step]) -> dict[int, Step]:
    """For each of the old run's `moved` steps that passed such a call, that call."""
    old, new, partners = alignment.old, alignment.new, alignment.partners
    writes = [step for step in old.steps if step.step in partners and _may_write(old, step)]
    names = {step.step: set(_names(step)) for step in writes}
    keys = {s.step: [*sorted(name.value for name in names[s.step]), url_path(s)] for s in writes}
    index: dict[object, list[Step]] = defaultdict(list)
    for step in writes:
        for key in filter(None, keys[step.step]):
            index[key].append(step)

    def is_swapped(first: Step, second: Step) -> bool:
        later, earlier = partners[first.step], partners[second.step]
        return (
            earlier.step < later.step
            and _same_resource(first, second, names[first.step], names[second.step])
            and _made_in_turn(old, first, second)
            # A replayed step has its recording's duration, which says nothing of an overlap.
            and (new.replayed or _made_in_turn(new, earlier, later))
        )

    found = {}
    for step in moved:
        for key in keys.get(step.step, ()):
            at = bisect_left(index[key], step.step, key=lambda other: other.step)
            near = index[key][max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
            for other in near if step.step not in found else ():
                if is_swapped(*((step, other) if step.step < other.step else (other, step))):
                    found[step.step] = other
                    break
    return found


def _may_write(run: Run, step: Step) -> bool:
    is_call = step.call_id is None and step.kind != "model" and not is_housekeeping(step)
    return is_call and "read" not in (step.effect, run.owner(step).effect)


def _made_in_turn(run: Run, first: Step, second: Step) -> bool:
    if run.callers.get(first.step) != run.callers.get(second.step):
        return False
    in_one_tool = first.within is not None and first.within == second.within
    turn = _model_turn(run, first)
    if turn is not None and turn == _model_turn(run, second) and not in_one_tool:
        return False
    try:
        gap_ms = (moment(second.ts) - moment(first.ts)).total_seconds() * 1000
    except (ValueError, OverflowError):
        return True
    # Starts and durations are each rounded to a millisecond.
    return gap_ms + (gap_ms > 0) >= (first.latency_ms or 0)


def _model_turn(run: Run, step: Step) -> int | None:
    """The model call whose tools were running when `step` was made."""
    owner = run.owner(step)
    parent = run.numbered.get(owner.parents[0]) if owner.parents else None
    return parent.step if parent and parent.kind == "model" else None


def _same_resource(one: Step, other: Step, names: set[_Name], others: set[_Name]) -> bool:
    for kind in {name.kind for name in names} & {name.kind for name in others}:
        ours, theirs = ({n.value for n in side if n.kind == kind} for side in (names, others))
        tells_apart = one.tool == other.tool or not _NAME_KEY.fullmatch(kind)
        if tells_apart and ours.isdisjoint(theirs):
            return False
    paths = url_path(one), url_path(other)
    if paths[0] and paths[0] == paths[1] and _sets_state(one, other):
        return True
    if paths[0][:1] == paths[1][:1] and paths[0][-1:] == paths[1][-1:] and paths[0] != paths[1]:
        return False  # One action on two things, as in /repos/acme/api/hooks and .../web/hooks.
    return any(
        a.kind == b.kind or not (a.kind and b.kind) or looks_like_id(a.value)
        for a in names
        for b in others
        if a.value == b.value
    )


def _sets_state(one: Step, other: Step) -> bool:
    """Whether two calls to one URL change the thing at that URL, and do not merely add to it."""
    if any(step.tool.startswith(("PUT ", "PATCH ", "DELETE ")) for step in (one, other)):
        return True
    if not (isinstance(one.args, dict) and isinstance(other.args, dict)):
        return False
    differing = [key for key in one.args | other.args if one.args.get(key) != other.args.get(key)]
    return bool(differing) and all(_STATE_KEY.fullmatch(_plain(key)) for key in differing)


def _names(step: Step) -> Iterator[_Name]:
    found = (*_names_in_path(step), *_names_in_arguments(step))
    return (n for n in found if n.value and MARK not in n.value and not _SCOPE.fullmatch(n.kind))


def _names_in_path(step: Step) -> Iterator[_Name]:
    segments = ["", *map(unquote, url_path(step)[1:])]
    for at, (before, segment) in enumerate(pairwise(segments), 2):
        value = segment.partition(":")[0].removesuffix(".json")
        is_action = at == len(segments) and step.tool.startswith("POST ") and ":" not in segment
        is_numbered = re.search(r"\d", value) and not _VERSION.fullmatch(value)
        if before.endswith("s") and (is_numbered or not (is_action or _VERSION.fullmatch(value))):
            yield _Name(_singular(before), value)
        elif is_numbered and (value.isdecimal() or looks_like_id(value) or "-" in value):
            yield _Name(before if _THINGS.fullmatch(before) else "", value)


def _names_in_arguments(step: Step) -> Iterator[_Name]:
    collection = [segment for segment in url_path(step)[1:][-1:] if segment.endswith("s")]
    for path, leaf in islice(jsons.leaves(step.args), _MOST_ARGUMENTS):
        fields = [part for part in path if isinstance(part, str)]
        if type(leaf) not in (str, int) or not fields or fields[-1].startswith("header:"):
            continue
        key, value = _plain(fields[-1]), str(leaf)
        if ID_FIELD.fullmatch(fields[-1]) or PAGING.fullmatch(key):
            continue
        if match := _ID_KEY.fullmatch(key):
            owners = [_singular(owner) for owner in (*collection, *fields[:-1])]
            things = [owner for owner in owners if _THINGS.fullmatch(owner)]
            yield _Name((match[1] or "".join(things[-1:])).rpartition("_")[2], value)
        elif _NAME_KEY.fullmatch(key) or _PREFIXED_ID.fullmatch(value) or _is_thing(key, value):
            yield _Name(key, value)


def _is_thing(key: str, value: str) -> bool:
    return bool(_THINGS.fullmatch(key)) and value.lower() not in ("asc", "desc")


def _plain(key: str) -> str:
    """`key` in snake case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", key).strip("_").lower()


def _singular(word: str) -> str:
    return re.sub(r"ies$", "y", _plain(word)).removesuffix("s")
