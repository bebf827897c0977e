"""Decides whether two clock readings differ only because the runs took place at different times."""

import re

from retape.replayer.noise import clocks
from retape.replayer.noise.evidence import Evidence

_SUBSECOND_TIME = re.compile(r":\d\d[.,]\d{3}|^1\d{9}\.?\d{3}")


def explains(old: str, new: str, old_run: Evidence, new_run: Evidence) -> bool:
    spelling = clocks.spelling(old)
    if spelling != clocks.spelling(new):
        return False
    if not (old_run.span.holds(old) and (new_run.span.holds(new) or old_run.span.holds(new))):
        return False
    if spelling == "uuid":
        return True
    # A date or a whole second may be in an earlier response by chance. A time with
    # milliseconds that is in a response was copied from there.
    issued = old_run.issued(old), new_run.issued(new)
    return not (all(issued) or (any(issued) and _SUBSECOND_TIME.search(old if issued[0] else new)))
