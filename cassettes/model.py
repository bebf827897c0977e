"""What a cassette holds.

Nothing here is ever changed in place, JSON values included: the requests of one conversation
share their history as the same objects, and later stages remember their work by identity.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

import attrs

from retape.cassettes.workspace import Workspace

type Json = Any
type Headers = tuple[tuple[str, str], ...]
type Sender = Literal["client", "server"]
type Effect = Literal["read", "write", "unknown"]
type Body = dict[str, Json] | list[Json] | bytes

FORM = "application/x-www-form-urlencoded"

LONGEST_WAIT_MS = 10**9
"""The most that a replay makes of a recorded time. A larger one could overflow a timer."""

SECRETS_V2 = "secrets-v2"
"""The feature of a cassette that was not redacted by the first release's rules."""
FEATURES: tuple[str, ...] = ("callers", "exact-numbers", "headers", SECRETS_V2)
"""The kinds of evidence that this version records and that an older cassette may lack."""


def header(headers: Headers, name: str) -> str:
    """The values of the header `name` (in lower case) joined by commas, or ""."""
    return ", ".join(value for key, value in headers if key.lower() == name)


def media_type(headers: Headers) -> str:
    return header(headers, "content-type").partition(";")[0].strip().lower()


def without(headers: Iterable[tuple[str, str]], names: frozenset[str]) -> Headers:
    return tuple((key, value) for key, value in headers if key.lower() not in names)


@attrs.frozen
class Request:
    method: str
    url: str
    headers: Headers = ()
    body: Body = b""
    """Decompressed; parsed when it is a JSON object or array."""


@attrs.frozen
class Chunk:
    data: bytes
    at_ms: int = 0
    """When the chunk arrived, counted from the start of the exchange."""


@attrs.frozen
class Response:
    status: int
    reason: str = ""
    headers: Headers = ()
    chunks: tuple[Chunk, ...] = ()
    """Decompressed. A stream has a chunk for each event; any other body has one chunk at most."""
    streamed: bool = False
    trailers: Headers = ()
    """The fields that followed a chunked body."""

    @property
    def body(self) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks)

    @property
    def is_passing_trouble(self) -> bool:
        """Whether the status reports an outage, a limit or a bad credential, and is no answer."""
        return self.status in (401, 403, 407, 408, 429) or self.status >= 500


@attrs.frozen
class Message:
    """One WebSocket message."""

    sender: Sender
    data: bytes
    kind: Literal["text", "binary", "close"] = "text"
    """The data of a close is its code, a space and its reason."""
    at_ms: int = 0

    @property
    def is_client_data(self) -> bool:
        """Whether the client sent the message, and the message is not a close."""
        return self.sender == "client" and self.kind != "close"


@attrs.frozen
class Failure:
    kind: Literal["disconnect", "abandoned", "omitted"]
    """The origin failed; the agent stopped waiting; or a body was past the limit."""
    message: str = ""


STOPPED_WAITING = Failure("abandoned", "the agent stopped waiting")
STILL_OPEN = Failure("abandoned", "still open when the run ended")


@attrs.frozen
class Exchange:
    """One request with its response, its failure, or the part of a response before a failure."""

    request: Request
    response: Response | None = None
    error: Failure | None = None
    order: float = 0
    """Sorts exchanges by their start. A fraction puts a new exchange between two others."""
    started: datetime | None = None
    latency_ms: int = 0
    messages: tuple[Message, ...] = ()
    caller: str = ""
    """Names the thread or task that made the call, in a way that is the same on every run."""
    accepted: bool = False
    """Whether `--accept` changed the request, so that the answer was given to another text."""

    @property
    def status(self) -> int | str:
        """The response's status, or else the kind of failure."""
        # An agent may stop reading a stream once it has what it wants, which is not a failure.
        if self.response and (self.error is None or self.error.kind == "abandoned"):
            return self.response.status
        return self.error.kind if self.error else "disconnect"


@attrs.frozen
class Header:
    run_id: str
    recorded_at: datetime
    command: tuple[str, ...] = ()
    hash_seed: str | None = None
    secrets: tuple[str, ...] = ()
    """The names of the secret variables that were set."""
    utc_offset_minutes: int = 0
    """The offset of the recording machine's local time, which a request may contain."""
    refreshed_at: datetime | None = None
    time_zone: str | None = None
    """The recording machine's time zone, as a value for the variable TZ."""
    random_seed: str | None = None
    features: tuple[str, ...] = ()
    """The names in FEATURES that the recorder had. A check that needs an absent one is lenient."""


@attrs.frozen
class Output:
    """What the agent printed to its standard output, as it would stay on a screen."""

    text: str
    cut: bool = False
    """Whether the agent printed more than the limit, so that `text` is only the start."""


@attrs.frozen
class Crash:
    """The uncaught exception that ended a failed agent."""

    type: str
    """Empty if the agent was seen to exit without one."""
    message: str = ""
    in_child: bool = False
    """Whether the exception ended a process that the agent started, and not the agent's own."""
    cut: bool = False
    """Whether `message` is only the start."""


@attrs.frozen
class Outcome:
    exit_code: int | None = None
    """Negative for a signal. None when retape did not start the agent, or did not see it end."""
    ended_at: datetime | None = None
    interrupted: bool = False
    """retape itself was stopped before the run ended."""
    cleanup_from: int | None = None
    """The `order` from which exchanges belong to a test's teardown."""
    folders: dict[str, str] = attrs.Factory(dict)
    """The agent's folders that its traffic names, by role: cwd, repository, home and temp."""
    generated: tuple[str, ...] = ()
    """The random ids and temporary names, or the parts of them, that the agent made and sent."""
    workspace: Workspace | None = None
    output: Output | None = None
    """None unless the run was recorded with `--output`, or replays such a recording."""
    crash: Crash | None = None
    """None if the agent passed, or if nothing is known of how it failed."""
    shapes: dict[str, str] = attrs.Factory(dict)
    """The shape of each secret variable that a client may decode, without its value."""

    @property
    def passed(self) -> bool:
        return not self.exit_code and not self.interrupted


@attrs.frozen
class Cassette:
    header: Header
    exchanges: tuple[Exchange, ...]
    """In start order."""
    outcome: Outcome
