"""One call of a replay: what the agent got, and where that came from."""

import attrs

from retape import startup
from retape.cassettes.model import Exchange
from retape.cassettes.traces.steps import Source
from retape.replayer.matching.headers import UNCHANGED, HeaderChanges
from retape.replayer.matching.matcher import Hit, Miss
from retape.replayer.matching.recordings import Recording


@attrs.define(eq=False)
class Played:
    exchange: Exchange
    """What the agent sent and got."""
    source: Source
    hit: Hit | None = None
    secrets_known: int = 0
    """How many secrets the redactor knew when it redacted the request."""
    refusal: str = ""
    """Why the request missed, when the cause is a limit or an internal error and not a change."""
    withheld: "startup.report.Detail | None" = None
    """Why a recorded answer was not given: it asks for a tool that cannot be served."""
    error_message: str = ""
    """The message in the error response, for a miss or an injected status."""
    headers: HeaderChanges = UNCHANGED
    """How the request's headers differ from those of the recording, or of the nearest one."""
    replaces: Recording | None = None
    """In an update, the recorded model call whose place a live one takes."""

    @property
    def as_recorded(self) -> bool:
        """Whether the request matched exactly, so that the exchange is the cassette's own."""
        return self.hit is not None and self.hit.exact and self.source == "cassette"


def debug_reason(source: Source, match: Hit | Miss | None) -> str:
    """For a debug line: where an answer came from, and why. Names paths, never values."""
    if match is None:
        return source
    paths = ", ".join(change.where for change in match.changes[:10])
    if isinstance(match, Miss):
        if match.times_played or match.nearest is None:
            return f"miss, {'already played' if match.nearest else 'the cassette is empty'}"
        return f"miss, the nearest is exchange {match.nearest.index + 1}, which differs at {paths}"
    noise = ", ".join(change.where for change in list(match.noise)[:10])
    how = f"loosely: it differs at {paths}" if paths else f"with noise at {noise}" if noise else ""
    return f"{source}, matches exchange {match.recording.index + 1} {how or 'exactly'}"
