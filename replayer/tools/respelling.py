"""Recognises a served result that the agent has spelled otherwise than in the recording.

A cassette holds a result after the agent formatted it, and the agent formats the served value once
more. What that adds is undone before matching. A result that lost or gained content is left alone.
"""

import ast
import re
from contextlib import suppress

from retape.cassettes import jsons
from retape.cassettes.model import Json
from retape.replayer.tools.results import Spelled

_ERROR = re.compile("error|exception|fail|traceback", re.IGNORECASE)
_ERROR_WITHIN = 30


def is_respelling(sent: Spelled, served: Spelled, by_framework: bool) -> bool:
    new, old = sent.text, served.text
    # Most APIs have no mark for an error, so only the wording shows that a tool raised.
    raised = served.failed or bool(_ERROR.search(old[:_ERROR_WITHIN]))
    if sent.failed and not served.failed:
        return False
    value = _value(old)
    if jsons.same(_value(new), value) or _value(new) == old:
        return True
    forms = {old, jsons.spell(old), jsons.spell(old)[1:-1], repr(old), str(value)}
    for form in filter(None, forms):
        before, found, after = new.partition(form)
        # The agent's wording around a result is in the recording too. An error may take
        # another path through the agent than the exception did, and get other wording.
        repeated = old.startswith(before) and old.endswith(after)
        if found and (repeated or by_framework or raised):
            return True
    return _is_wrapped_again(_value(new), value)


def _is_wrapped_again(new: Json, old: Json) -> bool:
    """Whether `new` is the object `old` with `old` itself in one of its fields."""
    if not (isinstance(new, dict) and isinstance(old, dict) and new.keys() == old.keys()):
        return False
    changed = [value for key, value in new.items() if not jsons.same(value, old[key])]
    return len(changed) == 1 and old in (changed[0], _value(str(changed[0])))


def _value(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        return jsons.loads(text.encode(errors="replace"))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text[:1] in "{[(TFN":
            return jsons.loads(jsons.dumps(ast.literal_eval(text)))
    return text


def restored(value: Json, path: jsons.Path, sent: Spelled, served: Spelled) -> Json:
    """A copy of `value` in which the object at `path` has the served result, not the sent one."""
    if not path:
        return {k: v for k, v in value.items() if k not in sent.fields} | served.fields
    copy = value.copy()
    copy[path[0]] = restored(value[path[0]], path[1:], sent, served)
    return copy
